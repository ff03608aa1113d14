"""Telling namesakes from different folders apart."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from fewshot_uq.report.entries import grouped, told_apart
from fewshot_uq.report.fewshot.series import CellEntry


def _contents(entry: CellEntry) -> Hashable:
    return entry.provenance.experiment.id_data, entry.provenance.experiment.test_data


def _differ_in_features(found: list[CellEntry]) -> bool:
    """Whether results under one backbone label rest on different data or weights."""
    provenances = [entry.provenance for entry in found]
    first, *others = (p.backbones[found[0].cell.backbone] for p in provenances)
    is_other = len(set(map(_contents, found))) > 1
    is_other |= not all(map(first.is_same_backbone, others))
    for key in ("ood_data", "shifted_data"):
        sets = {pair for p in provenances for pair in getattr(p.experiment, key)}
        is_other |= len(sets) > len({name for name, _ in sets})
    return is_other


def _differ_in_method(found: list[CellEntry]) -> bool:
    """Whether results under one backbone and head label are not of one method and one run."""
    methods = [(e.protocol, e.steps, e.head_record) for e in found]
    if any(method != methods[0] for method in methods):
        return True
    # The same fits, scored on other OOD sets, do not clash.
    for first, *others in grouped(found, lambda entry: entry.cell):
        for other in others:
            a, b = first.piece, other.piece
            shared = [column for column in a.columns if column in b.columns]
            mine, theirs = (p.values[:, list(map(p.columns.index, shared))] for p in (a, b))
            if mine.shape != theirs.shape or not np.allclose(mine, theirs, 0, 1e-9, equal_nan=True):
                return True
    return False


def data_identity(entry: CellEntry) -> Hashable:
    """Equal for the features that several backbones make of one data set."""
    return tuple(entry.data.classes), entry.data.rows, entry.test and entry.test.rows


def _differ_in_data(found: list[CellEntry]) -> bool:
    """Whether data of one name have other classes, or other rows under one backbone."""
    contents = {(e.cell.backbone, _contents(e)) for e in found}
    return len(set(map(data_identity, found))) > 1 or len(contents) > len(dict(contents))


def _backbones_and_heads(
    entries: list[CellEntry], scopes: Sequence[Hashable]
) -> Iterable[tuple[str, str]]:
    backbones = told_apart(entries, [x.cell.backbone for x in entries], scopes, _differ_in_features)
    within = list(zip(scopes, backbones, strict=True))
    heads = told_apart(entries, [x.cell.head for x in entries], within, _differ_in_method)
    return zip(backbones, heads, strict=True)


def name_as_runs(entries: list[CellEntry]) -> None:
    """Namesakes stay so, unless they are other data."""
    names = [entry.data.name for entry in entries]
    data = told_apart(entries, names, names, lambda x: len(set(map(data_identity, x))) > 1)
    for entry, dataset in zip(entries, data, strict=True):
        entry.names = {"dataset": dataset, "backbone": entry.backbone, "head": entry.label}


def tell_apart(entries: list[CellEntry], has_data_as_columns: bool) -> None:
    """Labels differ among all entries, for data frames. Names need only within one data set."""
    everywhere = [None] * len(entries)
    data = [entry.data.name for entry in entries]
    scopes: Sequence[Hashable] = list(map(data_identity, entries))
    if has_data_as_columns:
        scopes = data = told_apart(entries, data, everywhere, _differ_in_data)
    for entry, labels in zip(entries, _backbones_and_heads(entries, everywhere), strict=True):
        entry.backbone, entry.label = labels
    names = _backbones_and_heads(entries, scopes)
    for entry, dataset, (backbone, head) in zip(entries, data, names, strict=True):
        entry.names = {"dataset": dataset, "backbone": backbone, "head": head}
