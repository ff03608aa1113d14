"""Storing one episode of each cell as pictures, so that a report needs no data."""

import base64
import functools
import io
from collections.abc import Callable
from pathlib import Path

import numpy as np

from fewshot_uq.data.data_set import DataSet
from fewshot_uq.data.images import decode
from fewshot_uq.data.splits import readable_name
from fewshot_uq.fewshot.inputs import Inputs
from fewshot_uq.results.pieces import GROUP, missing_episodes
from fewshot_uq.results.provenance import Provenance
from fewshot_uq.results.samples import PICTURES_NAME, Picture, Pictures, Sample, sound_sample

_SHOWN, _MOST_SHOTS, _MOST_WAYS, _PIXELS = 8, 5, 20, 112


def _picture(data: DataSet, row: int) -> Picture:
    pool = data.pool
    file = io.BytesIO()
    decode(pool.items[row]).resize((_PIXELS, _PIXELS)).save(file, "JPEG", quality=88)
    name = readable_name(pool.classes[pool.labels[row]])
    return Picture(base64.b64encode(file.getvalue()).decode(), name)


def _first_episode(
    sample: Sample, inputs: Inputs, picture: Callable[[DataSet, int], Picture]
) -> Pictures:
    inside = inputs.inside
    support = sample.arrays["support"][0]
    query = sample.arrays["query"][0]
    classes = (
        sample.arrays["classes"][0]
        if "classes" in sample.arrays
        else inside.pool.labels[support[:, 0]]
    )
    names = [readable_name(inside.pool.classes[label]) for label in classes]

    def surest(data: DataSet, rows: np.ndarray, images: np.ndarray, metric: str) -> list[Picture]:
        """`rows` are in the data set, and `images` their places in the episode."""
        order = np.argsort(-sample.certainty(metric)[0, images])[:_SHOWN]
        return [
            picture(data, row)._replace(note=f"taken for {names[p.argmax()]} ({p.max():.0%})")
            for row, p in zip(rows[order], sample.probabilities[0, images[order]], strict=True)
        ]

    shown = support[:_MOST_WAYS, :_MOST_SHOTS]
    heading = "Support set"
    if shown.size < support.size:
        heading += f" ({shown.size} of {support.size})"
    wrong = np.flatnonzero(~sample.is_correct[0])
    errors = surest(inputs.queried, query.ravel()[wrong], wrong, "conf_aupr")
    by_heading = {heading: [picture(inside, row) for row in shown.flat]} if shown.size else {}
    by_ood = {
        ood: surest(data, sample.arrays[f"ood.{n}"][0], np.r_[sample.outside[ood]], "ood_aupr")
        for n, (ood, data) in enumerate(inputs.ood.items())
        if data.pool.has_images
    }
    return Pictures(by_heading=by_heading | {"Most confident errors": errors}, by_ood=by_ood)


def store_pictures(folder: Path, provenance: Provenance, inputs: Inputs) -> None:
    """For those cells that lack them, and whose first group of episodes the folder has."""
    if not (inputs.inside.pool.has_images and inputs.queried.pool.has_images):
        return
    picture = functools.cache(_picture)  # the heads share their images
    for cell, count in provenance.counts.items():
        path = cell.folder_in(folder) / PICTURES_NAME
        first = min(count, GROUP)
        if path.exists() or missing_episodes([folder], cell, first).any():
            continue
        if sample := sound_sample([folder], provenance, cell, first):
            _first_episode(sample, inputs, picture).write(path)
