"""What a report shows: its options, and the cells and per-episode values that they pick."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import BeforeValidator, field_validator

from fewshot_uq.errors import InputError, suggestion
from fewshot_uq.metrics.catalogue import HEADLINE, METRICS, Column, own_score
from fewshot_uq.options import Options, as_list
from fewshot_uq.report.experiments import Experiment
from fewshot_uq.results.pieces import Cell, Piece
from fewshot_uq.results.statistics import Estimate, Interval, estimate

Names = Annotated[tuple[str, ...], BeforeValidator(as_list)]
Numbers = Annotated[tuple[int, ...], BeforeValidator(as_list)]
WholeNames = Annotated[tuple[str, ...], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]


class ReportOptions(Options):
    """`docs/reports.md` explains each. An empty selection means everything."""

    heads: Names = ()
    backbone: WholeNames = ()
    ood: WholeNames = ()
    ways: Numbers = ()
    shots: Numbers = ()
    metrics: Names = ()  # each `metric` or `metric:score`
    rows: Literal["head", "backbone", "ood"] = "head"
    baseline: str | None = None  # a row's name, or "none"
    interval: Interval = "episodes"
    published: bool = False

    @field_validator("metrics")
    @classmethod
    def _are_known(cls, metrics: tuple[str, ...]) -> tuple[str, ...]:
        for name in (metric.partition(":")[0] for metric in metrics):
            if name not in METRICS:
                raise ValueError(f"there is no metric '{name}'. {suggestion(name, METRICS)}")
        return metrics

    @property
    def columns(self) -> list[tuple[str, str]]:
        """(metric, score), with an empty score for each head's own."""
        default = ("ood_aupr", "ood_auroc", "ood_fpr95") if self.rows == "ood" else HEADLINE
        return [metric.partition(":")[::2] for metric in self.metrics or default]


class Entry(NamedTuple):
    """A finished cell of one experiment."""

    experiment: Experiment
    cell: Cell
    n_episodes: int
    head: str  # its label, with the folder's name if another experiment has the same label

    def read(self, interval: Interval = "episodes") -> Piece:
        return self.experiment.read(self.cell, self.n_episodes, interval)

    @property
    def head_facts(self) -> dict[str, Any]:
        return self.experiment.provenance.heads[self.cell.head]

    def own_score(self, metric: str) -> str:
        return own_score(metric, self.head_facts["confidence_score"], self.head_facts["ood_score"])


@dataclass(frozen=True, eq=False)
class Series:
    """One metric of one cell, in percent for each episode."""

    entry: Entry
    asked: tuple[str, str]  # the (metric, score) of the options
    column: Column
    values: np.ndarray
    interval: Interval

    @cached_property
    def estimate(self) -> Estimate:
        return estimate(self.values, self.interval)

    @property
    def setting(self) -> tuple[int, int]:
        return self.entry.cell.n_way, self.entry.cell.n_shot

    def name_along(self, dimension: str) -> str:
        return {
            "head": self.entry.head,
            "backbone": self.entry.cell.backbone,
            "ood": self.column.ood,
        }[dimension]

    def can_pair_with(self, other: "Series") -> bool:
        """Two OOD sets pair by their support sets and queries alone."""
        ood = self.column.ood if self.column.ood == other.column.ood else ""
        mine, theirs = (
            s.entry.experiment.episode_identity(s.entry.cell, s.entry.n_episodes, s.interval, ood)
            for s in (self, other)
        )
        return mine == theirs

    def minus(self, other: "Series") -> Estimate:
        if not self.can_pair_with(other):
            folders = (series.entry.experiment.folders[0] for series in (self, other))
            raise InputError(
                f"{' and '.join(map(str, folders))} cannot be paired at {self.entry.cell.setting}: "
                "their episode fingerprints differ. Use the same data, seed and episode count."
            )
        return estimate(self.values - other.values, self.interval)


def _require_known(wanted: Sequence[Any], known: Sequence[Any], what: str) -> None:
    for name in wanted:
        if name not in known:
            raise InputError(
                f"These results have no {what} '{name}'. {suggestion(str(name), map(str, known))}"
            )


def _clashes(found: list[Entry]) -> bool:
    """Whether results with one backbone and head label are not all of one method and one run."""
    methods = [
        (
            e.experiment.provenance.experiment["protocol"],
            e.head_facts,
            e.experiment.provenance.backbones[e.cell.backbone].get("fingerprint"),
        )
        for e in found
    ]
    if any(method != methods[0] for method in methods):
        return True
    by_cell = defaultdict(list)
    for entry in found:
        by_cell[entry.cell].append(entry)
    for first, *others in by_cell.values():  # the same fits, scored on other OOD sets, do not clash
        for other in others:
            a, b = first.read(), other.read()
            shared = [column for column in a.columns if column in b.columns]
            mine, theirs = (
                p.values[:, [p.columns.index(column) for column in shared]] for p in (a, b)
            )
            if mine.shape != theirs.shape or not np.allclose(mine, theirs, 0, 1e-9, equal_nan=True):
                return True
    return False


def select_entries(experiments: Sequence[Experiment], options: ReportOptions) -> list[Entry]:
    """The chosen cells, all of which must be whole."""
    entries = [
        Entry(e, cell, n, cell.head) for e in experiments for cell, n in e.provenance.counts.items()
    ]
    _require_known(
        options.ood, [name for e in experiments for name in e.provenance.data["ood"]], "OOD set"
    )
    for field, wanted in zip(
        Cell._fields, (options.backbone, options.heads, options.ways, options.shots), strict=True
    ):
        _require_known(wanted, [getattr(entry.cell, field) for entry in entries], field)
        entries = [entry for entry in entries if not wanted or getattr(entry.cell, field) in wanted]
    if options.heads:
        entries.sort(key=lambda entry: options.heads.index(entry.cell.head))
    namesakes = defaultdict(list)
    for entry in entries:
        entry.experiment.require_whole(entry.cell, entry.n_episodes)
        namesakes[entry.cell[:2]].append(entry)
    clashing = {key for key, found in namesakes.items() if _clashes(found)}
    names = [experiment.folders[0].name for experiment in experiments]

    def told_apart(entry: Entry) -> Entry:
        folder = entry.experiment.folders[0]
        return entry._replace(
            head=f"{entry.head} [{folder.name if names.count(folder.name) == 1 else folder}]"
        )

    return [told_apart(entry) if entry.cell[:2] in clashing else entry for entry in entries]


def _series_of(entry: Entry, options: ReportOptions) -> Iterator[Series]:
    piece = entry.read(options.interval)
    for metric, score in options.columns:
        wanted = metric, score or entry.own_score(metric)
        for column, values in zip(piece.columns, piece.values.T, strict=True):
            if column[:2] == wanted and (not options.ood or column.ood in ("", *options.ood)):
                yield Series(entry, (metric, score), column, 100 * values, options.interval)


def select_series(entries: Sequence[Entry], options: ReportOptions) -> list[Series]:
    found = [series for entry in entries for series in _series_of(entry, options)]
    for metric, score in options.columns:
        if not any(series.asked == (metric, score) for series in found):
            scores = {
                c.score for entry in entries for c in entry.read().columns if c.metric == metric
            }
            hint = f" {suggestion(score, sorted(scores))}" if scores - {""} else ""
            raise InputError(
                f"No head here has the metric '{f'{metric}:{score}'.rstrip(':')}'.{hint}"
            )
    if options.rows == "ood" and not all(series.column.ood for series in found):
        raise InputError("With OOD sets as rows, choose OOD metrics only, such as ood_aupr.")
    return found
