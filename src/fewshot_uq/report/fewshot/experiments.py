"""Joining results folders: those of one experiment merge, and others stand side by side."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from fewshot_uq.config.report import Interval
from fewshot_uq.report.entries import join_folders
from fewshot_uq.results.pieces import Cell, Piece, missing_episodes, read_cell
from fewshot_uq.results.provenance import DisjointEpisodes, Provenance
from fewshot_uq.results.shards import WHOLE, Shard
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.runtime.outputs import DISJOINT_FOLDER


@dataclass(eq=False)
class Experiment:
    folders: tuple[Path, ...]
    provenance: Provenance
    kept_apart: str = ""  # why another folder given did not join it

    def obstacles(self, other: Self) -> Iterator[str]:
        yield from self.provenance.differences(other.provenance)
        counts = self.provenance.counts
        for cell, count in other.provenance.counts.items():
            if counts.get(cell, count) != count:
                yield f"{cell} has another episode count"

    def can_join(self, other: Self) -> bool:
        return not any(self.obstacles(other))

    def joined(self, other: Self) -> "Experiment":
        return Experiment(self.folders + other.folders, self.provenance.merged(other.provenance))

    def _why_unfinished(self, cell: Cell, is_missing: np.ndarray) -> str:
        shards = [Shard.parse(run.shard) for run in self.provenance.runs]
        where = listed(self.folders, 3)
        count = len(is_missing)
        if shards[-1] == WHOLE:
            return (
                f"{where} is unfinished: {cell} lacks {is_missing.sum():,} of {count:,} episodes. "
                "Repeat the run's command, or pick finished cells with --heads, --ways or --shots."
            )
        every = [Shard(number, shards[-1].total) for number in range(shards[-1].total)]
        lacking = [shard for shard in every if is_missing[shard.episodes(count)].any()]
        return (
            f"The shards in {where} are not whole. Missing or unfinished: {listed(lacking, 20)}. "
            f"Run them, and name every shard's folder.{self.kept_apart}"
        )

    def require_whole(self, cell: Cell, count: int) -> None:
        if (is_missing := missing_episodes(self.folders, cell, count)).any():
            raise InputError(self._why_unfinished(cell, is_missing))

    def disjoint(self, cell: Cell) -> DisjointEpisodes:
        if episodes := self.provenance.settings[cell.setting].disjoint:
            return episodes
        raise InputError(
            f"{self.folders[0]} has no episodes that share no image for {cell}: "
            "they need balanced episodes, no second source of queries, and data that fill two. "
            "Choose another --interval."
        )

    def read(self, cell: Cell, count: int, interval: Interval | None = None) -> Piece:
        if interval != "disjoint":
            return read_cell(self.folders, cell, count)
        episodes = self.disjoint(cell)
        piece = read_cell([path / DISJOINT_FOLDER for path in self.folders], cell, episodes.count)
        for column, values in zip(piece.columns, piece.values.T, strict=True):
            values[episodes.ood_counts.get(column.ood, len(values)) :] = np.nan
        return piece

    def episode_identity(
        self, cell: Cell, count: int, interval: Interval, ood: str
    ) -> tuple[Any, ...]:
        """Equal for two results only if they are on the same episodes, and so can be paired."""
        if interval == "disjoint":
            prints = self.disjoint(cell).fingerprints
        else:
            prints = self.provenance.episode_fingerprints[cell.setting][str(count)]
        data = self.provenance.data
        identity = prints["support"], prints["query"], tuple(data.id.classes)
        if not ood:
            return identity
        key = list(prints)[2 + list(data.ood).index(ood)]
        return *identity, prints[key], tuple(data.ood[ood].classes)


def _refuse_repeated_shards(first: Experiment, second: Experiment) -> None:
    ours, theirs = ({run.shard for run in x.provenance.runs} for x in (first, second))
    is_same_work = first.provenance.counts == second.provenance.counts and second.can_join(first)
    if is_same_work and (repeated := sorted((ours & theirs) - {str(WHOLE)})):
        where = f"{first.folders[0]} and {second.folders[0]}"
        raise InputError(f"Shard {listed(repeated)} is repeated: in {where}.")


def read_experiments(folders: Sequence[Path]) -> list[Experiment]:
    parts = [Experiment((folder,), Provenance.of(folder)) for folder in folders]
    for first, second in itertools.combinations(parts, 2):
        _refuse_repeated_shards(first, second)
    experiments = join_folders(parts)
    for own, other in itertools.permutations(experiments, 2):
        if obstacle := next(own.obstacles(other), None):
            own.kept_apart = f" {other.folders[0]} is another experiment: {obstacle}."
    return experiments
