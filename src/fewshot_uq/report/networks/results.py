"""Whole-network results as Python sees them: data frames, tables and figures."""

from collections.abc import Iterator, Sequence
from copy import copy
from typing import Any

import pandas as pd

from fewshot_uq.config.report import NetworkSelection
from fewshot_uq.config.specs import MethodSpec
from fewshot_uq.metrics.catalogue import HEADLINE, METRICS, OF_SHIFTS, Column
from fewshot_uq.report.entries import Asked, grouped
from fewshot_uq.report.names import require_known, stored_name
from fewshot_uq.report.networks.rows import NetworkEntry, OverSeeds
from fewshot_uq.report.networks.table import NetworkTable
from fewshot_uq.report.results import Origin, Report
from fewshot_uq.report.selection import Selected
from fewshot_uq.training.history import best_epoch


def _table(
    selected: Selected, entries: list[NetworkEntry], metrics: list[str], shifts: list[str]
) -> NetworkTable:
    first = entries[0]
    names = first.plan.training.network, first.plan.data
    title = " on ".join(map(first.titled, names))
    oods = [name for name in selected.options.ood or first.oods if name in first.oods]
    return NetworkTable(
        title=f"{title}, under shift" if shifts else title,
        stem=" on ".join(names),
        entries=entries,
        measures=[OverSeeds(*found) for found in selected.measures(entries, metrics, shifts)],
        options=selected.options.model_copy(update={"metrics": metrics, "ood": oods}),
        shifts=shifts,
        noise=first.plan.training.noise,
    )


class NetworkResults(Report):
    """A view of whole-network folders. Get one from `run_network` or `load_network_results`."""

    _selection_model = NetworkSelection
    _page_title = "Whole-network report"
    _figure_kinds = ("learning", "roc", "densities", "maps", "simplex", "shift")

    def __init__(self, entries: Sequence[NetworkEntry]) -> None:
        self._entries = entries

    def _selected(self, selection: dict[str, Any]) -> Selected[NetworkEntry]:
        options = self._options(selection)
        known = [entry.label for entry in self._entries]
        labels = [stored_name(method, known, MethodSpec) for method in options.methods] or known
        require_known(labels, known, "method")
        entries = [copy(entry) for entry in self._entries if entry.label in labels]
        for entry in entries:
            entry.require_finished()
        return Selected(sorted(entries, key=lambda entry: labels.index(entry.label)), options)

    def _tables_of(self, selected: Selected[NetworkEntry]) -> list[NetworkTable]:
        selected.give_titles(name for entry in self._entries for name in entry.usual_titles())
        tables = []
        for entries in grouped(selected.entries, lambda x: (x.plan.setup, x.plan.data)):
            named = selected.options.metrics or entries[0].record.config.metrics or HEADLINE
            if metrics := [x for x in named if Asked.parse(x).metric not in OF_SHIFTS]:
                tables.append(_table(selected, entries, metrics, []))
            named = selected.options.metrics or ("accuracy", "ece", *OF_SHIFTS)
            metrics = [x for x in named if not METRICS[Asked.parse(x).metric].is_ood]
            if metrics and (shifts := [x for x in selected.shifts if x in entries[0].shifts]):
                tables.append(_table(selected, entries, metrics, shifts))
        return tables

    def _origins(self, tables: Sequence[NetworkTable]) -> Iterator[Origin]:
        for folder, entry in {x.folder: x for table in tables for x in table.entries}.items():
            lines = {"Data": f"{entry.data.train.name}, fingerprint {entry.data.train.fingerprint}"}
            machine = entry.first.result.environment
            yield Origin(folder.absolute().name, lines, machine, entry.record.as_json())

    def _listed(self, selection: dict[str, Any]) -> Iterator[tuple[NetworkEntry, Column, Any]]:
        """With the first columns of their rows in a data frame."""
        selected = self._selected(selection)
        for entry in selected.entries:
            training = entry.plan.training
            names = {"network": training.network, "data": entry.plan.data, "noise": training.noise}
            for column in filter(selected.lists, entry.columns):
                yield entry, column, names | {"method": entry.label} | column._asdict()

    def _measured(self, selection: dict[str, Any]) -> pd.DataFrame:
        return pd.DataFrame(
            keys
            | entry.spread(column)._asdict()
            | {"headline": column.is_headline(entry.own_score(column.metric))}
            | METRICS[column.metric].direction
            | {"most_epochs": entry.plan.limits.epochs, "note": " ".join(entry.notes)}
            for entry, column, keys in self._listed(selection)
        )

    def per_seed(self, **selection: Any) -> pd.DataFrame:
        """One row for each trained network and metric, in percent."""
        return pd.DataFrame(
            keys
            | {"seed": seed, "value": 100 * result.by_column[column], "epochs": len(result.history)}
            | {"best_epoch": best_epoch(result.history, entry.plan.limits.stop_on)}
            for entry, column, keys in self._listed(selection)
            for seed, (_, result) in entry.trained.items()
        )
