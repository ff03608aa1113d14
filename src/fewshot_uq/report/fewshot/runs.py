"""One entry for the cells that differ only in their seed or in their backbone's weights."""

import re
from collections.abc import Hashable
from copy import copy
from typing import Any

from fewshot_uq.config.report import EpisodeSelection
from fewshot_uq.report.entries import grouped
from fewshot_uq.report.fewshot.labels import data_identity
from fewshot_uq.report.fewshot.series import CellEntry
from fewshot_uq.report.names import distinct
from fewshot_uq.results.provenance import DataDescription
from fewshot_uq.results.store import differences
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.runtime.files import text_digest

# timm's name before its weights' tag, or any name before a checkpoint's.
_NETWORK = re.compile(r"[\w/-]+(?=\.[a-z]| \()")
_OF_FEATURES = {f"{x}_data" for x in ("id", "ood", "shifted", "calibration", "test", "val")}


def _described(data: DataDescription) -> str:
    return f"{data.rows} rows of {listed(data.classes, 2)} ({text_digest(*data.classes)[:6]})"


def _unnamed_data(entry: CellEntry) -> str | None:
    """Its title, where numbers for classes do not show what the data are."""
    return entry.title_of("dataset") if all(map(str.isdecimal, entry.data.classes)) else None


def _facts(entry: CellEntry) -> dict[str, Any]:
    """What runs have in common. Features files change with the weights that made them."""
    provenance = entry.provenance
    free = {"seed", "solver", "device", "cautions", "origin", "disjoint", "n_ood"}
    if not provenance.runs[-1].config.get("backbone"):
        free |= {*_OF_FEATURES, "base", "calibration", "outliers"}
    network = _NETWORK.match(entry.title_of("backbone"))
    stated = {"image_size", "crop", "saw_test_classes", "resolution_matched"}
    return {
        "data": _described(entry.data),
        "data's name": _unnamed_data(entry),
        "test set": entry.test and _described(entry.test),
        "validation set": provenance.data.val and _described(provenance.data.val),
        "OOD data": list(map(_described, provenance.data.ood.values())),
        "OOD images": list(entry.setting_record.n_ood.values()),
        "shifts": entry.shifts,
        "episodes": entry.n_episodes,
        "network": network and network[0],
        "backbone": entry.backbone_record.model_dump(include=stated),
        "head": entry.head_record.model_dump(exclude=free),
        **provenance.experiment.model_dump(exclude=free),
        **entry.setting_record.model_dump(exclude=free),
    }


def _identity(entry: CellEntry) -> tuple[Any, ...]:
    """Equal for one run that was made twice."""
    experiment = entry.provenance.experiment
    episodes = entry.experiment.episode_identity(entry.cell, entry.n_episodes, "episodes", "")
    return experiment.seed, entry.backbone_record.weights, experiment.id_data, episodes[:2]


def _refuse_other_differences(runs: list[CellEntry]) -> None:
    first = runs[0]
    for run in runs[1:]:
        if found := list(differences(_facts(first), _facts(run))):
            raise InputError(
                f"{run.cell} in {run.folder} is not another run of that in {first.folder}: "
                f"{'; '.join(found[:3])}. Runs may differ in their seed and their backbone's "
                "weights. Leave one out, part data sets or backbones by --columns, or --rename "
                "what differs only in name."
            )
    for run, *repeats in grouped(runs, _identity):
        if repeats:
            raise InputError(
                f"{run.cell} in {run.folder} and {repeats[0].cell} in {repeats[0].folder} have one "
                "seed and one backbone, so they are one run. Leave one out."
            )


def _as_one(runs: list[CellEntry], beside: list[CellEntry]) -> CellEntry:
    """It is named after all the backbones and files `beside` it, so that heads stay together."""
    _refuse_other_differences(runs)
    entry = copy(runs[0])
    # In one order for every head and data set, so that the same runs meet.
    features = list(dict.fromkeys(x.provenance.experiment.id_data for x in beside))

    def place(run: CellEntry) -> tuple[Any, ...]:
        seed, weights, data, _ = _identity(run)
        return seed, weights or "", features.index(data)

    entry.runs = sorted(runs, key=place)
    entry.backbone = distinct(x.backbone for x in beside)
    entry.names = dict(entry.names)
    for key in ("backbone", "dataset"):
        if len({x.names[key] for x in beside}) > 1:
            entry.names[key] = distinct(x.title_of(key) for x in beside)
    if len(runs) > 1:
        for number, run in enumerate(runs, 1):
            run.run_number = number
    return entry


def over_runs(entries: list[CellEntry], options: EpisodeSelection) -> list[CellEntry]:
    """Backbones of different names are runs of one, unless any has several runs of its own."""

    def data(entry: CellEntry) -> Hashable:
        return "dataset" in options.columns and (data_identity(entry), _unnamed_data(entry))

    def cell(entry: CellEntry) -> Hashable:
        return entry.title_of("head"), entry.cell.setting

    by_backbone = grouped(entries, lambda x: (data(x), x.title_of("backbone")))
    has_runs = any(len(runs) > 1 for own in by_backbone for runs in grouped(own, cell))
    are_apart = has_runs or "backbone" in (options.rows, *options.columns)
    scopes = by_backbone if are_apart else grouped(entries, data)
    found = [_as_one(runs, scope) for scope in scopes for runs in grouped(scope, cell)]
    if len(found) == len(entries):
        raise InputError(
            "No head was run twice here. For --mean-over run, name folders with another --seed or "
            "other weights."
        )
    return found
