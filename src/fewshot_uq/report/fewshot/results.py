"""Few-shot results as Python sees them: data frames, tables and figures."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fewshot_uq.config.report import EpisodeSelection
from fewshot_uq.metrics.catalogue import METRICS
from fewshot_uq.report.fewshot.experiments import Experiment
from fewshot_uq.report.fewshot.grouping import tables_of
from fewshot_uq.report.fewshot.selection import by_stored_names, select_entries, usual_metrics
from fewshot_uq.report.fewshot.series import CellEntry, Series
from fewshot_uq.report.fewshot.table import ComparisonTable
from fewshot_uq.report.results import Origin, Report
from fewshot_uq.report.selection import Selected
from fewshot_uq.report.table import commonest
from fewshot_uq.results.summary import cell_rows
from fewshot_uq.runtime.errors import InputError


def _data_column(entry: CellEntry, options: EpisodeSelection) -> dict[str, str]:
    return {"dataset": entry.data.name} if "dataset" in options.columns else {}


class Results(Report):
    """A view of one or more results folders. Get one from `run` or `load_results`."""

    _selection_model = EpisodeSelection
    _page_title = "Few-shot uncertainty report"
    _figure_kinds = (
        *("shots", "sweep", "shift", "differences"),
        *("precision-recall", "roc", "reliability", "risk-coverage", "densities", "simplex"),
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
        return Selected(select_entries(self._experiments, options), options)

    def _tables_of(self, selected: Selected[CellEntry]) -> list[ComparisonTable]:
        entries, options = selected.entries, selected.options
        cells = [cell for x in self._experiments for cell in x.provenance.cells]
        selected.give_titles(name for cell in cells for name in (cell.head, cell.backbone))
        tables = []
        for shifts in [[], selected.shifts] if selected.shifts else [[]]:
            metrics = options.metrics or usual_metrics(entries, options.rows, bool(shifts))
            selected.require(metrics)
            series = [Series(*found) for found in selected.measures(entries, metrics, shifts)]
            tables += tables_of(series, options.model_copy(update={"metrics": metrics}), shifts)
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

    def to_dataframe(self, **selection: Any) -> pd.DataFrame:
        """The rows of `summary.csv`: means and intervals, in percent."""
        selected = self._selected(selection)
        rows = []
        for entry in selected.entries:
            keys = entry.labels | _data_column(entry, selected.options)
            found = cell_rows(entry.provenance, entry.cell, entry.piece, entry.interval)
            rows += [
                row | keys
                for column, row in zip(entry.columns, found, strict=True)
                if selected.lists(column)
            ]
        same = ["backbone", "head", "n_way", "n_shot", "metric", "score", "ood", "shift"]
        return pd.DataFrame(rows).drop_duplicates(same, ignore_index=True)

    def per_episode(self, **selection: Any) -> pd.DataFrame:
        """One row an episode, in percent. Columns are named `metric[:score][:OOD set or shift]`."""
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
        rows = []
        for table in self._tables(selection):
            for (row, place), (estimate, p_holm) in table.differences.items():
                series, base = table.columns[place][row], table.columns[place][table.baseline]
                found = {
                    "baseline": base.stored_along(table.options.rows),
                    "difference": estimate.mean,
                    "ci95": estimate.ci95,
                    "interval": series.interval_with(base),
                    "n_episodes": estimate.n_episodes,
                    "p": math.nan if math.isnan(p_holm) else estimate.p_value,
                    "p_holm": p_holm,
                }
                keys = series.entry.labels | _data_column(series.entry, table.options)
                rows.append(keys | series.column._asdict() | found)
        if not rows:
            raise InputError("Nothing can be paired: no two rows have equal episode fingerprints.")
        frame = pd.DataFrame(rows)  # a table of shifts repeats the clean queries
        return frame.drop_duplicates(frame.columns.drop("p_holm"), ignore_index=True)
