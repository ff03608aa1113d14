"""Few-shot results as Python sees them: data frames, tables and figures."""

import itertools
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fewshot_uq.config.report import EpisodeSelection
from fewshot_uq.metrics.catalogue import METRICS, Column
from fewshot_uq.report.entries import Asked
from fewshot_uq.report.fewshot.averages import require_averages
from fewshot_uq.report.fewshot.classes import class_tables
from fewshot_uq.report.fewshot.comparison import entries_of
from fewshot_uq.report.fewshot.experiments import Experiment
from fewshot_uq.report.fewshot.grouping import by_table, tables_of
from fewshot_uq.report.fewshot.runs import over_runs
from fewshot_uq.report.fewshot.selection import by_stored_names, select_entries, usual_metrics
from fewshot_uq.report.fewshot.series import AVERAGE, CellEntry, Mean, Series
from fewshot_uq.report.fewshot.table import ComparisonTable
from fewshot_uq.report.names import distinct
from fewshot_uq.report.results import Origin, Report
from fewshot_uq.report.selection import Selected
from fewshot_uq.report.table import commonest
from fewshot_uq.results.pieces import Cell
from fewshot_uq.results.summary import cell_rows
from fewshot_uq.runtime.errors import InputError


def _keys(series: Series, options: EpisodeSelection) -> dict[str, Any]:
    """The columns of a data frame that say which figure it is."""
    entry = series.entry
    keys = entry.labels
    if entry.names["dataset"] == AVERAGE:
        keys |= entry.names | {"n_way": series.setting[0] or "all"}
    elif "dataset" in options.columns:
        keys["dataset"] = entry.data.name
    return keys | series.column._asdict()


def _row(series: Series, parts: list[dict[str, Any]], options: EpisodeSelection) -> dict[str, Any]:
    """From its parts' rows of `summary.csv`."""
    row = parts[0] | _keys(series, options)
    if isinstance(series, Mean):
        row |= {"mean": series.estimate.mean, "ci95": series.estimate.ci95}
        row |= {"n_episodes": series.estimate.n_episodes, "interval": series.interval_with(series)}
        row["cautions"] = distinct(filter(None, (part["cautions"] for part in parts)), "; ")
        row["saw_test_classes"] = distinct((part["saw_test_classes"] for part in parts), "; ")
        of_cells = {x.entry: part for x, part in zip(series.parts, parts, strict=True)}.values()
        for key in ("n_failed", "n_undefined", "n_collapsed"):
            row[key] = pd.Series([part[key] for part in of_cells]).sum(min_count=1)
    return row | {"n_runs": series.n_runs} if "run" in options.mean_over else row


class Results(Report):
    """A view of one or more results folders. Get one from `run` or `load_results`."""

    _selection_model = EpisodeSelection
    _page_title = "Few-shot uncertainty report"
    _figure_kinds = (
        *("shots", "sweep", "shift", "differences"),
        *("precision-recall", "roc", "reliability", "risk-coverage", "densities", "simplex"),
        "confusions",
    )

    def __init__(self, experiments: Sequence[Experiment]) -> None:
        self._experiments = experiments

    @property
    def folders(self) -> list[Path]:
        return [folder for experiment in self._experiments for folder in experiment.folders]

    @property
    def provenance(self) -> dict[str, Any]:
        """The content of `provenance.json`, joined over folders if they hold one experiment."""
        if len(self._experiments) > 1:
            raise InputError("These folders hold different experiments. Load one at a time.")
        return self._experiments[0].provenance.model_dump()

    def _selected(self, selection: dict[str, Any]) -> Selected[CellEntry]:
        options = by_stored_names(self._options(selection), self._experiments)
        selected = Selected(select_entries(self._experiments, options), options)
        cells = [cell for x in self._experiments for cell in x.provenance.cells]
        selected.give_titles(name for cell in cells for name in (cell.head, cell.backbone))
        if "run" in options.mean_over:
            selected.entries = over_runs(selected.entries, options)
        return selected

    def _tables_of(self, selected: Selected[CellEntry]) -> Sequence[Any]:
        entries = selected.entries
        options = selected.options
        if options.by_class:
            return list(class_tables(selected))
        tables = []
        shifts_of_tables: list[list[str]] = [[]]  # the clean images come first, alone
        if selected.shifts:
            shifts_of_tables.append(selected.shifts)
        for shifts in shifts_of_tables:
            metrics = options.metrics or usual_metrics(entries, options.rows, bool(shifts))
            selected.require(metrics)
            series = [Series.of(*found) for found in selected.measures(entries, metrics, shifts)]
            tables += tables_of(series, options.model_copy(update={"metrics": metrics}), shifts)
        require_averages([x for table in tables for x in table.measures], options.mean_over)
        return tables

    def _origins(self, tables: Sequence[ComparisonTable]) -> Iterator[Origin]:
        for experiment in self._experiments:
            provenance = experiment.provenance
            run = provenance.runs[-1]
            stated = provenance.experiment
            data = provenance.data.id
            engines = [(c.head, " and ".join(c.engines)) for c in provenance.cells if c.engines]
            lines = {
                "Started": run.started,
                "Fit": f"{stated.protocol} protocol, {stated.precision}, seed {stated.seed}",
                "Engines": commonest(engines) if engines else stated.solver,
                "Data": f"{data.name}: {data.form}, fingerprint {stated.id_data}",
            }
            title = ", ".join(folder.name for folder in experiment.folders)
            yield Origin(title, lines, run, provenance.as_json())

    def _measured(self, selection: dict[str, Any]) -> pd.DataFrame:
        selected = self._selected(selection)
        options = selected.options
        if options.by_class:
            return pd.concat((x.as_frame() for x in class_tables(selected)), ignore_index=True)
        series = [
            Series.of(entry, Asked(column.metric, column.score), column)
            for entry in selected.entries
            for column in filter(selected.lists, entry.columns)
        ]
        series = list(dict.fromkeys(itertools.chain(series, *by_table(series, options))))
        require_averages(series, options.mean_over)
        stored = {
            x: dict(
                zip(x.columns, cell_rows(x.provenance, x.cell, x.piece, x.interval), strict=True)
            )
            for x in entries_of(series)
        }
        frame = pd.DataFrame(
            _row(x, [stored[part.entry][part.column] for part in x.parts], options) for x in series
        )
        same = frame.columns.intersection([*Cell._fields, *Column._fields, "dataset"])
        return frame.drop_duplicates(same, ignore_index=True)

    def per_episode(self, **selection: Any) -> pd.DataFrame:
        """One row an episode, in percent. Columns are named `metric[:score][:OOD set or shift]`."""
        if selection.get("mean_over") or selection.get("by_class"):
            raise InputError("per_episode lists single cells. Leave out mean_over and by_class.")
        frames = []
        for entry in self._selected(selection).entries:
            piece = entry.piece
            names = [":".join(filter(None, column)) for column in piece.columns]
            keys = pd.DataFrame(entry.labels | {"episode": piece.episodes})
            values = piece.values * [METRICS[column.metric].factor for column in piece.columns]
            frames.append(keys.join(pd.DataFrame(values, columns=names)))
        return pd.concat(frames, ignore_index=True)

    def differences(self, **selection: Any) -> pd.DataFrame:
        """Each row of the table less the baseline, on identical episodes, with p-values."""
        if selection.get("by_class"):
            raise InputError("Differences are not given by class. Leave out --by-class.")
        rows = []
        for table in self._tables(selection):
            for (row, place), (estimate, p_holm, _) in table.differences.items():
                series = table.columns[place][row]
                base = table.columns[place][table.baseline]
                found = {
                    "baseline": base.stored_along(table.options.rows),
                    "difference": estimate.mean,
                    "ci95": estimate.ci95,
                    "interval": series.interval_with(base),
                    "n_episodes": estimate.n_episodes,
                    "p": math.nan if math.isnan(p_holm) else estimate.p_value,
                    "p_holm": p_holm,
                }
                rows.append(_keys(series, table.options) | found)
        if not rows:
            raise InputError("Nothing can be paired: no two rows have equal episode fingerprints.")
        frame = pd.DataFrame(rows)  # a table of shifts repeats the clean queries
        return frame.drop_duplicates(frame.columns.drop("p_holm"), ignore_index=True)
