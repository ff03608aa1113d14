"""The cells that a report's options pick, and the metrics that it shows by default."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from fewshot_uq.config.backbone import BackboneSpec
from fewshot_uq.config.report import EpisodeSelection
from fewshot_uq.config.source import Source
from fewshot_uq.config.specs import HeadSpec
from fewshot_uq.metrics.catalogue import HEADLINE, OF_SHIFTS
from fewshot_uq.report.fewshot.experiments import Experiment
from fewshot_uq.report.fewshot.labels import name_as_runs, tell_apart
from fewshot_uq.report.fewshot.series import CellEntry
from fewshot_uq.report.names import require_known, stored_name
from fewshot_uq.results.pieces import Cell
from fewshot_uq.results.provenance import Sweep
from fewshot_uq.runtime.errors import InputError

_SPEC_OF: dict[str, Any] = {"head": HeadSpec, "backbone": BackboneSpec, "ood": Source}


def usual_metrics(entries: Sequence[CellEntry], rows: str, is_of_shifts: bool) -> tuple[str, ...]:
    """Without OOD data, calibration takes its column. Conformal sets add two."""
    if is_of_shifts:
        usual: tuple[str, ...] = "accuracy", "pooled_ece", *OF_SHIFTS
    elif rows == "ood":
        return "ood_aupr", "ood_auroc", "ood_fpr95"
    else:
        usual = HEADLINE if any(x.oods for x in entries) else ("accuracy", "conf_aupr", "ece")
    has_sets = any(step.startswith("conformal") for entry in entries for step in entry.steps)
    return (*usual, "coverage", "set_size") if has_sets else usual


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
        "ood": [name for p in provenances for name in p.data.ood],
    }
    backbones = [stored_name(item, known["backbone"], BackboneSpec) for item in options.backbone]
    named: dict[str, Any] = {"backbone": tuple(backbones)}
    sweeps = [sweep for p in provenances for sweep in p.sweeps]
    meant = [_heads_meant(item, known["head"], sweeps) for item in options.heads]
    named["heads"] = tuple(head for heads in meant for head in heads)
    if options.sweeps is None:
        named["sweeps"] = not meant or len(named["heads"]) > len(meant)
    if options.rows in options.columns:
        raise InputError(f"A {options.rows} cannot be both a row and a column.")
    if options.rows == "ood" and (options.quoted or "ood" in options.mean_over):
        raise InputError("--quoted and --mean-over ood need OOD sets as columns, not as --rows.")
    if "dataset" in options.mean_over and "dataset" not in options.columns:
        named["columns"] = (*options.columns, "dataset")
    if options.rows == "ood" and not options.shift:
        named["shift"] = (Source(source="none"),)
    if isinstance(options.baseline, int | float):  # a sweep's row
        named["baseline"] = f"{options.baseline:.12g}"
    elif options.baseline is not None:
        named["baseline"] = stored_name(
            options.baseline, known[options.rows], _SPEC_OF[options.rows]
        )
    return options.model_copy(update=named)


def select_entries(experiments: Sequence[Experiment], options: EpisodeSelection) -> list[CellEntry]:
    """The chosen cells, all of which must be whole."""
    entries = [
        CellEntry.of(e, cell, n, options.interval)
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
    if "run" in options.mean_over:
        name_as_runs(entries)
    else:
        tell_apart(entries, "dataset" in options.columns)
    return entries


def in_order(values: Iterable[Any]) -> list[Any]:
    """Swept values or tuples of them: numbers rising, and words as they were given."""
    values = list(values)
    with suppress(ValueError):
        return sorted(values, key=lambda x: np.array(x, float, ndmin=1).tolist())
    return values
