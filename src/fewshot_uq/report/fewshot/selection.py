"""The cells and per-episode values that a report's options pick."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fewshot_uq.config.backbone import BackboneSpec
from fewshot_uq.config.report import EpisodeSelection
from fewshot_uq.config.source import Source
from fewshot_uq.config.specs import HeadSpec
from fewshot_uq.metrics.catalogue import HEADLINE, METRICS, OF_SHIFTS, POOLED, Column
from fewshot_uq.report.fewshot.experiments import Experiment
from fewshot_uq.report.fewshot.labels import with_labels
from fewshot_uq.report.fewshot.series import Entry, Series
from fewshot_uq.report.names import require_known, shifts_meant, stored_name
from fewshot_uq.results.pieces import Cell, Piece
from fewshot_uq.results.provenance import Sweep
from fewshot_uq.results.summary import default_interval
from fewshot_uq.runtime.errors import InputError, suggestion

_SPEC_OF: dict[str, Any] = {"head": HeadSpec, "backbone": BackboneSpec, "ood": Source}
_NEEDS = {
    **dict.fromkeys(["coverage", "set_size"], "--steps conformal"),
    **dict.fromkeys(OF_SHIFTS, "--shift"),
    "open_accuracy": "a transductive head and OOD data",
    "pooled_ece": "each episode's confidence gaps",
}


def asked_columns(options: EpisodeSelection) -> list[tuple[str, str]]:
    """(metric, score), with an empty score for each head's own."""
    return [metric.partition(":")[::2] for metric in options.metrics]


def chosen_shifts(options: EpisodeSelection, entries: Sequence[Entry]) -> list[str]:
    if options.rows == "ood" and not options.shift:
        return []
    return shifts_meant(options.shift, (x for entry in entries for x in entry.provenance.shifts))


def with_metrics(
    options: EpisodeSelection, entries: Sequence[Entry], is_of_shifts: bool = False
) -> EpisodeSelection:
    """Without OOD data, calibration takes its column. Conformal sets add two."""
    has_ood = any(entry.provenance.data["ood"] for entry in entries)
    usual: tuple[str, ...] = HEADLINE if has_ood else ("accuracy", "conf_aupr", "ece")
    usual = ("ood_aupr", "ood_auroc", "ood_fpr95") if options.rows == "ood" else usual
    usual = ("accuracy", "pooled_ece", *OF_SHIFTS) if is_of_shifts else usual
    has_sets = any(step.startswith("conformal") for entry in entries for step in entry.steps)
    sets = ("coverage", "set_size") * (has_sets and options.rows != "ood")
    return options.model_copy(update={"metrics": options.metrics or (*usual, *sets)})


def _heads_meant(given: Any, known: Sequence[str], sweeps: Sequence[Sweep]) -> list[str]:
    """One, or a sweep's members."""
    if (name := stored_name(given, known, HeadSpec)) not in known:
        with suppress(InputError):
            spec = HeadSpec.checked(given, "Report")
            if swept := spec.swept():
                return [member.label for member in spec.members(swept)]
        name = stored_name(given, [sweep.of for sweep in sweeps], HeadSpec)
        return [head for sweep in sweeps if sweep.of == name for head in sweep.values] or [name]
    return [name]


def by_stored_names(
    options: EpisodeSelection, experiments: Sequence[Experiment]
) -> EpisodeSelection:
    """With whatever is given as a run took it replaced by its name in the results."""
    provenances = [experiment.provenance for experiment in experiments]
    known = {
        "head": [cell.head for p in provenances for cell in p.cells],
        "backbone": [cell.backbone for p in provenances for cell in p.cells],
        "ood": [name for p in provenances for name in p.data["ood"]],
    }
    named: dict[str, Any] = {
        key: tuple(stored_name(item, known[kind], _SPEC_OF[kind]) for item in getattr(options, key))
        for key, kind in (("backbone", "backbone"), ("ood", "ood"))
    }
    sweeps = [sweep for p in provenances for sweep in p.sweeps]
    meant = [_heads_meant(item, known["head"], sweeps) for item in options.heads]
    named["heads"] = tuple(head for heads in meant for head in heads)
    if options.sweeps is None:
        named["sweeps"] = not meant or len(named["heads"]) > len(meant)
    if options.rows in options.columns:
        raise InputError(f"A {options.rows} cannot be both a row and a column.")
    require_known(named["ood"], known["ood"], "OOD set")
    if isinstance(options.baseline, int | float):  # a sweep's row
        named["baseline"] = f"{options.baseline:.12g}"
    elif options.baseline is not None:
        named["baseline"] = stored_name(
            options.baseline, known[options.rows], _SPEC_OF[options.rows]
        )
    return options.model_copy(update=named)


def select_entries(experiments: Sequence[Experiment], options: EpisodeSelection) -> list[Entry]:
    """The chosen cells, all of which must be whole."""
    entries = [
        Entry(e, cell, n, cell.head, cell.backbone)
        for e in experiments
        for cell, n in e.provenance.counts.items()
    ]
    for field, wanted in zip(
        Cell._fields, (options.backbone, options.heads, options.ways, options.shots), strict=True
    ):
        require_known(wanted, [getattr(entry.cell, field) for entry in entries], field)
        entries = [entry for entry in entries if not wanted or getattr(entry.cell, field) in wanted]
    if not entries:
        raise InputError(f"{experiments[0].folders[0]} holds no results: its run failed.")
    if options.backbone:
        entries.sort(key=lambda entry: options.backbone.index(entry.cell.backbone))
    if options.heads:
        entries.sort(key=lambda entry: options.heads.index(entry.cell.head))
    for entry in entries:
        entry.experiment.require_whole(entry.cell, entry.n_episodes)
    return with_labels(entries)


def _series_of(
    entry: Entry, piece: Piece, options: EpisodeSelection, pooled: dict[str, str]
) -> Iterator[Series]:
    interval = options.interval or default_interval(entry.provenance, entry.cell, piece)
    for asked in asked_columns(options):
        metric = pooled.get(asked[0], asked[0])
        wanted = metric, asked[1] or entry.provenance.own_score(entry.cell.head, metric)
        for column, values in zip(piece.columns, piece.values.T, strict=True):
            if column[:2] == wanted and (not options.ood or column.ood in ("", *options.ood)):
                shown = METRICS[column.metric].factor * values
                yield Series(entry, asked, column, shown, interval, piece)


def select_series(entries: Sequence[Entry], options: EpisodeSelection) -> list[Series]:
    pieces = [entry.read(options.interval) for entry in entries]
    can_pool = all(Column("pooled_ece") in piece.columns for piece in pieces)
    found = [
        series
        for entry, piece in zip(entries, pieces, strict=True)
        for series in _series_of(entry, piece, options, POOLED if can_pool else {})
    ]
    for metric, score in asked_columns(options):
        if not any(series.asked == (metric, score) for series in found):
            scores = {c.score for e in entries for c in e.read().columns if c.metric == metric}
            hint = f" {suggestion(score, sorted(scores))}" if scores - {""} else ""
            need = "OOD data" if METRICS[metric].is_ood else _NEEDS.get(metric)
            if need and not scores:
                raise InputError(f"{metric} needs {need}, and these results were run without.")
            raise InputError(
                f"No head here has the metric '{metric}{':' * bool(score)}{score}'.{hint}"
            )
    if options.rows == "ood" and not all(series.column.ood for series in found):
        raise InputError("With OOD sets as rows, choose OOD metrics only, such as ood_aupr.")
    return found


def in_order(values: Iterable[Any]) -> list[Any]:
    """Swept values or tuples of them: numbers rising, and words as they were given."""
    values = list(values)
    with suppress(ValueError):
        return sorted(values, key=lambda x: np.array(x, float, ndmin=1).tolist())
    return values
