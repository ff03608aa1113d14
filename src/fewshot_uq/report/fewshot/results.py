"""Few-shot results as Python sees them: data frames, tables and figures."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fewshot_uq.config.report import EpisodeSelection
from fewshot_uq.metrics.catalogue import METRICS
from fewshot_uq.report.captions import commonest
from fewshot_uq.report.fewshot.comparison import Comparison
from fewshot_uq.report.fewshot.experiments import Experiment
from fewshot_uq.report.fewshot.grouping import comparisons
from fewshot_uq.report.fewshot.labels import with_titles
from fewshot_uq.report.fewshot.selection import (
    by_stored_names,
    chosen_shifts,
    select_entries,
    select_series,
    with_metrics,
)
from fewshot_uq.report.fewshot.series import Entry
from fewshot_uq.report.fewshot.table import ComparisonTable
from fewshot_uq.report.results import Origin, Report
from fewshot_uq.results.summary import cell_rows
from fewshot_uq.runtime.errors import InputError


def _data_column(entry: Entry, options: EpisodeSelection) -> dict[str, str]:
    return {"dataset": entry.data["name"]} if "dataset" in options.columns else {}


class Results(Report):
    """A view of one or more results folders. Get one from `run` or `load_results`."""

    _selection_model, _page_title = EpisodeSelection, "Few-shot uncertainty report"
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

    def _entries(self, selection: dict[str, Any]) -> tuple[list[Entry], EpisodeSelection]:
        options = by_stored_names(self._options(selection), self._experiments)
        return select_entries(self._experiments, options), options

    def _tables(self, selection: dict[str, Any]) -> list[ComparisonTable]:
        entries, options = self._entries(selection)
        entries, shifts = with_titles(entries, options), chosen_shifts(options, entries)
        found: list[Comparison] = []
        for shown in [[], shifts] if shifts else [[]]:
            own = with_metrics(options, entries, is_of_shifts=bool(shown))
            series = [x for x in select_series(entries, own) if x.column.shift in ("", *shown)]
            found += comparisons(series, own, shown)
        if not found:
            raise InputError("These metrics are of shifted queries. Choose a --shift.")
        return list(map(ComparisonTable, found))

    def _plots(self, table: ComparisonTable, kinds: Sequence[str]) -> Iterator[Any]:
        from fewshot_uq.report.fewshot.figures import comparison_plots

        return comparison_plots(table.comparison, kinds)

    def _pictured_episode(self, table: ComparisonTable) -> Any:
        from fewshot_uq.report.fewshot.figures import pictured_episode

        return None if table.comparison.shifts else pictured_episode(table.comparison)

    def _origins(self, tables: Sequence[ComparisonTable]) -> Iterator[Origin]:
        for experiment in self._experiments:
            provenance = experiment.provenance
            run, facts, data = provenance.runs[-1], provenance.experiment, provenance.data["id"]
            engines = [(c.head, " and ".join(c.engines)) for c in provenance.cells if c.engines]
            lines = {
                "Started": run["started"],
                "Fit": "{protocol} protocol, {precision}, seed {seed}".format(**facts),
                "Engines": commonest(engines) if engines else facts["solver"],
                "Data": f"{data['name']}: {data['form']}, fingerprint {facts['id_data']}",
            }
            title = ", ".join(folder.name for folder in experiment.folders)
            yield Origin(title, lines, run, provenance.as_json())

    def to_dataframe(self, **selection: Any) -> pd.DataFrame:
        """The rows of `summary.csv`: means and intervals, in percent."""
        (entries, options), rows = self._entries(selection), []
        for entry in entries:
            piece = entry.read(options.interval)
            found = cell_rows(entry.provenance, entry.cell, piece, options.interval)
            rows += [row | entry.labels | _data_column(entry, options) for row in found]
        frame = pd.DataFrame(rows).drop_duplicates(
            ["backbone", "head", "n_way", "n_shot", "metric", "score", "ood", "shift"]
        )
        frame = frame[frame["shift"].isin(["", *chosen_shifts(options, entries)])]
        if options.metrics:
            select_series(entries, options)  # refuses a score that no head has
            named = frame.metric.isin(options.metrics) | (frame.metric + ":" + frame.score).isin(
                options.metrics
            )
            frame = frame[named]
        return frame[frame.ood.isin(["", *(options.ood or frame.ood)])].reset_index(drop=True)

    def per_episode(self, **selection: Any) -> pd.DataFrame:
        """One row an episode, in percent. Columns are named `metric[:score][:OOD set or shift]`."""
        (entries, options), frames = self._entries(selection), []
        for entry in entries:
            piece = entry.read(options.interval)
            names = [":".join(filter(None, column)) for column in piece.columns]
            keys = pd.DataFrame(entry.labels | {"episode": piece.episodes})
            values = piece.values * [METRICS[column.metric].factor for column in piece.columns]
            frames.append(keys.join(pd.DataFrame(values, columns=names)))
        return pd.concat(frames, ignore_index=True)

    def differences(self, **selection: Any) -> pd.DataFrame:
        """Each row of the table less the baseline, on identical episodes, with p-values."""
        rows = []
        for comparison in (table.comparison for table in self._tables(selection)):
            for (row, place), (estimate, p_holm) in comparison.differences.items():
                series, base = (
                    comparison.columns[place][x] for x in (row, comparison.baseline or "")
                )
                p = math.nan if math.isnan(p_holm) else estimate.p_value
                rows.append(
                    series.entry.labels
                    | _data_column(series.entry, comparison.options)
                    | series.column._asdict()
                    | {
                        "baseline": base.stored_along(comparison.options.rows),
                        "difference": estimate.mean,
                    }
                    | {"ci95": estimate.ci95, "interval": series.interval_with(base)}
                    | {"n_episodes": estimate.n_episodes, "p": p, "p_holm": p_holm}
                )
        if not rows:
            raise InputError("Nothing can be paired: no two rows have equal episode fingerprints.")
        frame = pd.DataFrame(rows)  # a table of shifts repeats the clean queries
        return frame.drop_duplicates(frame.columns.drop("p_holm"), ignore_index=True)
