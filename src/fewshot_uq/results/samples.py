"""What a run keeps of each cell's first episodes: per-image scores, and some pictures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fewshot_uq.metrics.collapse import has_collapsed
from fewshot_uq.metrics.ties import without_rounding_ties
from fewshot_uq.results.pieces import Cell, read_sample
from fewshot_uq.results.provenance import Provenance
from fewshot_uq.runtime.stored import Stored

PICTURES_NAME = "pictures.json"
_SIGNS = {"certainty": 1, "uncertainty": -1}


def stored_score(arrays: dict[str, np.ndarray], name: str) -> np.ndarray | None:
    return arrays.get(f"certainty.{name}", arrays.get(f"uncertainty.{name}"))


def ranking_score(arrays: dict[str, np.ndarray], name: str) -> np.ndarray:
    """As the metrics rank by it: higher means more certain."""
    signed = {}
    for key, values in arrays.items():
        kind, _, score = key.partition(".")
        if kind in _SIGNS:
            signed[score] = _SIGNS[kind] * values
    return without_rounding_ties(signed)[name]


@dataclass(frozen=True)
class Sample:
    """Per-image arrays have shape (episodes, images): the queries, then each OOD set.

    For a transductive head the queries follow again, as they were scored beside each OOD set.
    """

    provenance: Provenance
    cell: Cell
    arrays: dict[str, np.ndarray]

    @cached_property
    def labels(self) -> np.ndarray:
        """(episodes, queries)."""
        in_class_order = np.indices(self.arrays["query"].shape)[1]
        return self.arrays.get("labels", in_class_order.reshape(len(in_class_order), -1))

    @property
    def inside(self) -> slice:
        return slice(0, self.labels.shape[1])

    @property
    def is_transductive(self) -> bool:
        return self.provenance.is_transductive(self.cell.head)

    def beside(self, ood: str) -> slice:
        """The queries, as they were scored with this OOD set."""
        if not self.is_transductive:
            return self.inside
        start = max(x.stop for x in self.outside.values())
        start += list(self.outside).index(ood) * self.inside.stop
        return slice(start, start + self.inside.stop)

    @cached_property
    def outside(self) -> dict[str, slice]:
        places = {}
        start = self.inside.stop
        for number, name in enumerate(self.provenance.data.ood):
            places[name] = slice(start, start + self.arrays[f"ood.{number}"].shape[1])
            start = places[name].stop
        return places

    @property
    def probabilities(self) -> np.ndarray:
        return self.arrays["probabilities"]

    @property
    def is_correct(self) -> np.ndarray:
        return self.probabilities[:, self.inside].argmax(-1) == self.labels

    @property
    def n_collapsed(self) -> int:
        return int(has_collapsed(self.probabilities[:, self.inside], self.labels).sum())

    def score(self, name: str) -> np.ndarray | None:
        return stored_score(self.arrays, name)

    def certainty(self, metric: str) -> np.ndarray:
        """The head's own score for a metric, signed so that higher means more certain."""
        return ranking_score(self.arrays, self.provenance.own_score(self.cell.head, metric))


def sound_sample(
    folders: Sequence[Path], provenance: Provenance, cell: Cell, count: int
) -> Sample | None:
    """Without failed fits. None if no episode is left, or if the folder keeps no scores."""
    if not (arrays := read_sample(folders, cell, count)):
        return None
    is_sound = np.all([np.isfinite(x).reshape(len(x), -1).all(1) for x in arrays.values()], 0)
    kept = {key: x[is_sound] for key, x in arrays.items()}
    return Sample(provenance, cell, kept) if is_sound.any() else None


class Picture(NamedTuple):
    jpeg: str  # in base64
    name: str  # of its class
    note: str = ""


class Pictures(Stored):
    """One episode of a cell, for the page."""

    by_heading: dict[str, list[Picture]]
    by_ood: dict[str, list[Picture]]  # the images with the most evidence
