"""A finished cell, and one of its metrics episode by episode."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from fewshot_uq.config.report import Interval
from fewshot_uq.config.specs import HeadSpec
from fewshot_uq.metrics.catalogue import Column
from fewshot_uq.report.fewshot.experiments import Experiment
from fewshot_uq.results.pieces import Cell, Piece
from fewshot_uq.results.provenance import Provenance
from fewshot_uq.results.samples import Sample, sound_sample
from fewshot_uq.results.statistics import Estimate, estimate
from fewshot_uq.results.summary import shares_solver_runs
from fewshot_uq.runtime.errors import InputError

_LEAST_COLLAPSED_SHARE = 0.01


class Entry(NamedTuple):
    """A finished cell of one experiment."""

    experiment: Experiment
    cell: Cell
    n_episodes: int
    head: str  # its label, with the folder's name if another experiment has the same label
    backbone: str  # likewise
    names: Mapping[str, str] = {}  # of its head, backbone and dataset, told apart within a table
    titles: Mapping[str, str] = {}  # what tables call each name

    def read(self, interval: Interval | None = None) -> Piece:
        return self.experiment.read(self.cell, self.n_episodes, interval)

    @property
    def labels(self) -> dict[str, Any]:
        return self.cell._replace(backbone=self.backbone, head=self.head)._asdict()

    @property
    def folder_suffix(self) -> str:
        """What tells its head from a namesake in the same table."""
        return self.names["head"].removeprefix(self.cell.head)

    @property
    def head_facts(self) -> dict[str, Any]:
        return self.provenance.heads[self.cell.head]

    @property
    def backbone_facts(self) -> dict[str, Any]:
        return self.provenance.backbones[self.cell.backbone]

    @property
    def provenance(self) -> Provenance:
        return self.experiment.provenance

    @property
    def protocol(self) -> str:
        return self.provenance.experiment["protocol"]

    @property
    def steps(self) -> list[str]:
        return self.provenance.experiment.get("steps", [])

    @property
    def is_transductive(self) -> bool:
        return self.provenance.is_transductive(self.cell.head)

    @property
    def setting_facts(self) -> dict[str, Any]:
        return self.provenance.settings[self.cell.setting]

    @property
    def data(self) -> dict[str, Any]:
        return self.provenance.data["id"]

    @property
    def head_spec(self) -> HeadSpec:
        facts = self.head_facts
        return HeadSpec(
            **{key: facts[key] for key in ("head", "options", "per_setting") if key in facts}
        )

    def sample(self) -> Sample | None:
        return sound_sample(self.provenance, self.cell, self.read().sample)


@dataclass(frozen=True, eq=False)
class Series:
    """One metric of one cell, in percent for each episode."""

    entry: Entry
    asked: tuple[str, str]  # the (metric, score) of the options
    column: Column
    values: np.ndarray
    interval: Interval
    piece: Piece  # all of its cell's metrics

    @cached_property
    def estimate(self) -> Estimate:
        return estimate(self.values, self.interval)

    @property
    def is_converged_anyway(self) -> bool:
        """Its head is solved to convergence, though the protocol is not."""
        return self.entry.protocol != "converged" and Column("converged") in self.piece.columns

    @property
    def is_stopped(self) -> bool:
        """Whether the paper protocol stopped its fits early."""
        return shares_solver_runs(self.entry.provenance, self.entry.cell, self.piece)

    @cached_property
    def collapsed_share(self) -> float:
        """Of its fits; 0 if they are too few to matter, as bad luck gives some on a hard task."""
        count, total = self.piece.count("collapsed", 1), len(self.values)
        if count is None:  # it was not measured, so the first episodes' answers must tell
            sample = self.entry.sample()
            count, total = (sample.n_collapsed, len(sample.labels)) if sample else (0, total)
        share = count / total
        return share if share >= _LEAST_COLLAPSED_SHARE and (count > 1 or share > 0.25) else 0

    @property
    def is_flagged(self) -> bool:
        """Then its mean may look good because fits gave up, so it is neither ranked nor tested."""
        return bool(self.collapsed_share or self.piece.n_failed)

    @property
    def setting(self) -> tuple[int, int]:
        return self.entry.cell.n_way, self.entry.cell.n_shot

    def stored_along(self, dimension: str) -> str:
        return self.column.ood if dimension == "ood" else getattr(self.entry, dimension)

    def title_along(self, dimension: str) -> str:
        name = self.column.ood if dimension == "ood" else self.entry.names[dimension]
        return self.entry.titles.get(name, name)

    @property
    def ood_counts(self) -> tuple[int, int]:
        """The queries and the OOD images of one episode."""
        facts = self.entry.setting_facts
        inside = self.entry.cell.n_way * facts["n_query"]
        return inside, inside if self.interval == "disjoint" else facts["n_ood"][self.column.ood]

    @property
    def shift_title(self) -> str:
        return self.entry.titles[self.column.shift] if self.column.shift else "Clean"

    def can_pair_with(self, other: "Series") -> bool:
        """Two OOD sets pair by their support sets and queries alone."""
        ood = self.column.ood if self.column.ood == other.column.ood else ""
        mine, theirs = (
            s.entry.experiment.episode_identity(s.entry.cell, s.entry.n_episodes, s.interval, ood)
            for s in (self, other)
        )
        return mine == theirs

    def interval_with(self, other: "Series") -> Interval:
        """Differences come in groups if either's episodes do."""
        return "groups" if other.interval == "groups" else self.interval

    def minus(self, other: "Series") -> Estimate:
        if not self.can_pair_with(other):
            folders = (series.entry.experiment.folders[0] for series in (self, other))
            raise InputError(
                f"{' and '.join(map(str, folders))} cannot be paired at {self.entry.cell.setting}: "
                "their episode fingerprints differ. Use the same data, seed and episode count."
            )
        return estimate(self.values - other.values, self.interval_with(other))
