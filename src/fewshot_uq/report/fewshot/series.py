"""A finished cell, and one of its metrics episode by episode."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np

from fewshot_uq.config.report import Interval
from fewshot_uq.config.specs import HeadSpec
from fewshot_uq.data import published
from fewshot_uq.metrics.catalogue import METRICS, Column
from fewshot_uq.report.entries import Asked, Entry, Measure, Point
from fewshot_uq.report.fewshot.combining import Term, combined
from fewshot_uq.report.fewshot.experiments import Experiment
from fewshot_uq.report.names import data_title, method_title, setting_of, shift_title
from fewshot_uq.results.pieces import Cell, Piece
from fewshot_uq.results.provenance import (
    BackboneRecord,
    DataDescription,
    HeadRecord,
    Provenance,
    SettingRecord,
)
from fewshot_uq.results.samples import Sample, sound_sample
from fewshot_uq.results.statistics import Estimate, estimate
from fewshot_uq.results.summary import default_interval, estimated_as
from fewshot_uq.runtime.errors import InputError

AVERAGE = "Average"  # in place of the name of an OOD set, a shift or a data set
RUNS = "runs"  # in place of an interval's name
_LEAST_COLLAPSED_SHARE = 0.01


@dataclass(eq=False, kw_only=True)
class CellEntry(Entry):
    """A finished cell of one experiment. Tables learn what its provenance says from here."""

    experiment: Experiment
    cell: Cell
    n_episodes: int
    asked_interval: Interval | None
    backbone: str  # like `label`
    protocol: str
    has_published_files: bool
    names: dict[str, str] = field(default_factory=dict)  # by dimension, told apart within a table
    runs: "list[CellEntry]" = field(default_factory=list)  # if it stands for their mean
    run_number: int = 0  # from 1 as they were given, if it is one of several

    @classmethod
    def of(cls, experiment: Experiment, cell: Cell, count: int, interval: Interval | None) -> Self:
        provenance = experiment.provenance
        head = provenance.heads[cell.head]
        data = provenance.data
        if interval and data.test and interval != "draws":
            raise InputError(
                f"{experiment.folders[0]} has a fixed test set, so its few episodes are draws of "
                "the support set. Leave out --interval."
            )
        if interval == "draws" and not data.test:
            raise InputError("--interval draws needs a fixed test set. Choose another.")
        files = [x.published_file for x in (data.id, *data.ood.values())]
        has_published_files = files == [published.ID_FILE, published.OOD_FILE]
        return cls(
            folder=experiment.folders[0],
            label=cell.head,
            confidence_score=head.confidence_score,
            ood_score=head.ood_score,
            oods=list(data.ood),
            shifts=provenance.shifts,
            steps=provenance.experiment.steps,
            shows_published=has_published_files or provenance.runs[-1].config["show_published"],
            experiment=experiment,
            cell=cell,
            n_episodes=count,
            asked_interval=interval,
            backbone=cell.backbone,
            protocol=provenance.experiment.protocol,
            has_published_files=has_published_files,
        )

    @cached_property
    def piece(self) -> Piece:
        return self.experiment.read(self.cell, self.n_episodes, self.asked_interval)

    @property
    def columns(self) -> list[Column]:
        """Of several runs, those that all have."""
        own = self.piece.columns
        if not self.runs:
            return own
        return [x for x in own if all(self.column_in(run, x) in run.columns for run in self.runs)]

    def column_in(self, run: "CellEntry", column: Column) -> Column:
        """A run may have other names for its files of OOD features."""
        return column._replace(ood=column.ood and run.oods[self.oods.index(column.ood)])

    @cached_property
    def interval(self) -> Interval:
        return self.asked_interval or default_interval(self.provenance, self.cell, self.piece)

    @cached_property
    def estimated_as(self) -> Interval:
        return estimated_as(self.provenance, self.cell, self.piece, self.interval)

    def episode_identity(self, ood: str = "") -> Hashable:
        return self.experiment.episode_identity(self.cell, self.n_episodes, self.interval, ood)

    def title_of(self, dimension: str) -> str:
        return self.titled(self.names[dimension])

    @property
    def labels(self) -> dict[str, Any]:
        return self.cell._replace(backbone=self.backbone, head=self.label)._asdict()

    @property
    def folder_suffix(self) -> str:
        """What tells its head from a namesake in the same table."""
        return self.names["head"].removeprefix(self.cell.head)

    @property
    def head_record(self) -> HeadRecord:
        return self.provenance.heads[self.cell.head]

    @property
    def backbone_record(self) -> BackboneRecord:
        return self.provenance.backbones[self.cell.backbone]

    @property
    def provenance(self) -> Provenance:
        return self.experiment.provenance

    @property
    def is_transductive(self) -> bool:
        return self.head_record.transductive

    @property
    def setting_record(self) -> SettingRecord:
        return self.provenance.settings[self.cell.setting]

    @property
    def data(self) -> DataDescription:
        return self.provenance.data.id

    @property
    def test(self) -> DataDescription | None:
        return self.provenance.data.test

    @property
    def is_undrawn(self) -> bool:
        """Zero shots on a fixed test set leave nothing to chance."""
        return bool(self.test) and not self.cell.n_shot

    @property
    def head_spec(self) -> HeadSpec:
        head = self.head_record
        return HeadSpec(head=head.head, options=head.options, per_setting=head.per_setting or None)

    def usual_titles(self) -> dict[str, str]:
        sweeps = [sweep for sweep in self.provenance.sweeps if self.cell.head in sweep.values]
        heads = [self.names["head"], *(sweep.of for sweep in sweeps)]
        built_in = None if self.head_record.code else self.head_record.head
        plain = [self.names["backbone"], *(option for x in sweeps for option in x.options)]
        return (
            {name: name for name in plain}
            | {name: data_title(name) for name in [self.names["dataset"], *self.oods]}
            | {name: shift_title(name) for name in self.shifts}
            | {name: method_title(name, built_in) for name in heads}
        )

    def ood_counts(self, ood: str) -> tuple[int, int]:
        inside = self.test.rows if self.test else self.cell.n_way * self.setting_record.n_query
        return inside, inside if self.interval == "disjoint" else self.setting_record.n_ood[ood]

    def chance(self, column: Column) -> str:
        if column.metric.endswith("accuracy"):
            return f"{100 / self.cell.n_way:.3g} at {self.cell.n_way}-way"
        return super().chance(column)

    def sample(self) -> Sample | None:
        """Of the usual episodes: disjoint ones keep no scores."""
        return sound_sample(self.experiment.folders, self.provenance, self.cell, self.n_episodes)

    @cached_property
    def collapsed_share(self) -> float:
        """Of its fits; 0 if they are too few to matter, as bad luck gives some on a hard task."""
        count = self.piece.count("collapsed", 1)
        total = len(self.piece.episodes)
        if count is None:  # it was not measured, so the first episodes' answers must tell
            sample = self.sample()
            count, total = (sample.n_collapsed, len(sample.labels)) if sample else (0, total)
        share = count / total
        return share if share >= _LEAST_COLLAPSED_SHARE and (count > 1 or share > 0.25) else 0

    @cached_property
    def is_flagged(self) -> bool:
        """Then a mean may look good because fits gave up, so it is neither ranked nor tested."""
        return bool(self.collapsed_share or self.piece.n_failed)


class Series(Measure[CellEntry]):
    """One metric of one cell, in percent for each episode."""

    @staticmethod
    def of(entry: CellEntry, asked: Asked, column: Column) -> "Series":
        """Or their mean, if the entry has runs."""
        if not entry.runs:
            return Series(entry, asked, column)
        runs = [Series(run, asked, entry.column_in(run, column)) for run in entry.runs]
        return Mean(entry, asked, column, [(1, runs)])

    @property
    def terms(self) -> "Terms":
        return [(1, [self])]

    @property
    def parts(self) -> "list[Series]":
        """The single cells' series that it is made of."""
        return [part for _, runs in self.terms for part in runs]

    @cached_property
    def values(self) -> np.ndarray:
        stored = self.entry.piece.values[:, self.entry.columns.index(self.column)]
        return METRICS[self.column.metric].factor * stored

    @cached_property
    def estimate(self) -> Estimate:
        return estimate(self.values, self.entry.estimated_as)

    @property
    def is_flagged(self) -> bool:
        return any(part.entry.is_flagged for part in self.parts)

    @property
    def point(self) -> Point:
        return Point(self.estimate.mean, self.estimate.ci95, self.is_flagged)

    @property
    def setting(self) -> tuple[int, int]:
        return setting_of(self.entry.provenance, self.entry.cell)

    @property
    def n_runs(self) -> int:
        return len(self.terms[0][1])

    def stored_along(self, dimension: str) -> str:
        if dimension in Column._fields:
            return getattr(self.column, dimension)
        return (self.entry.names | self.entry.labels)[dimension]

    def title_along(self, dimension: str) -> str:
        if dimension in Column._fields:
            return self.entry.titled(self.stored_along(dimension))
        return self.entry.title_of(dimension)

    def _episodes(self, with_ood: bool) -> list[list[Hashable]]:
        """For each term, those of each run, or once if the runs share them."""
        found = []
        for _, runs in self.terms:
            own = [x.entry.episode_identity(x.column.ood if with_ood else "") for x in runs]
            found.append(own if len(set(own)) > 1 else own[:1])
        return found

    def can_pair_with(self, other: "Series") -> bool:
        """Two OOD sets pair by their support sets and queries alone."""
        with_ood = self.column.ood == other.column.ood
        return self._episodes(with_ood) == other._episodes(with_ood)

    def interval_with(self, other: "Series") -> str:
        if max(self.n_runs, other.n_runs) > 1:
            return RUNS
        return _widest([part.entry.interval for part in (*self.parts, *other.parts)])

    def minus(self, other: "Series") -> Estimate:
        if not self.can_pair_with(other):
            raise InputError(
                f"{self.entry.folder} and {other.entry.folder} cannot be paired at "
                f"{self.entry.cell.setting}: their episode fingerprints differ. Use the same data, "
                "seed and episode count."
            )
        if len(parts := [*self.parts, *other.parts]) == 2:
            interval = _widest([part.entry.estimated_as for part in parts])
            return estimate(parts[0].values - parts[1].values, interval)
        return _combined([*self.terms, *((-weight, runs) for weight, runs in other.terms)])


Terms = list[tuple[float, list[Series]]]
"""Each a weight, and the runs whose mean it weighs."""


def _widest(kinds: list[Interval]) -> Interval:
    """A sum or a difference comes in groups if the episodes of any part do."""
    return "groups" if "groups" in kinds else kinds[0]


def _combined(terms: Terms) -> Estimate:
    found = []
    for weight, runs in terms:
        episodes = {run.entry.episode_identity() for run in runs}
        is_shared = len(runs) == 1 or len(episodes) < len(runs)
        found.append(Term(weight, [run.values for run in runs], is_shared))
    return combined(found, _widest([run.entry.estimated_as for _, runs in terms for run in runs]))


@dataclass(frozen=True, eq=False)
class Mean(Series):
    """Over runs, OOD sets, shifts or data sets. Only its parts have values for each episode."""

    _terms: Terms

    @property
    def terms(self) -> Terms:
        return self._terms

    @cached_property
    def estimate(self) -> Estimate:
        return _combined(self.terms)
