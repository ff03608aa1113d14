"""Reading whole-network folders: each method with its trained networks, joined over folders."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np

from fewshot_uq.metrics.catalogue import Column
from fewshot_uq.report.entries import Entry, Measure, Point, join_folders, told_apart
from fewshot_uq.report.names import data_title, method_title, shift_title
from fewshot_uq.results import networks as stored
from fewshot_uq.results.statistics import Spread, spread
from fewshot_uq.runtime.errors import InputError, first_line


class Trained(NamedTuple):
    folder: Path
    result: stored.Result

    def arrays(self) -> dict[str, np.ndarray]:
        path = self.folder / stored.SCORES_NAME
        try:
            with path.open("rb") as file:
                return dict(np.load(file, allow_pickle=False))
        except Exception as error:  # zip and numpy fail in many ways
            raise InputError(
                f"{path} cannot be read ({first_line(error)}). Delete it and repeat the "
                "experiment's command, which tests that network again."
            ) from error


@dataclass(eq=False, kw_only=True)
class NetworkEntry(Entry):
    plan: stored.Row
    record: stored.NetworkRecord
    trained: dict[int, Trained]  # by seed
    planned: set[int]
    notes: list[str]

    @property
    def title(self) -> str:
        return self.titled(self.label)

    @property
    def data(self) -> stored.DataSets:
        return self.record.data[self.plan.data]

    @property
    def first(self) -> Trained:
        return self.trained[min(self.trained)]

    @property
    def columns(self) -> list[Column]:
        return list(self.first.result.by_column)

    def usual_titles(self) -> dict[str, str]:
        training = self.plan.training
        sets = [self.plan.data, self.data.train.name, self.data.test.name, *self.oods]
        return (
            {name: data_title(name) for name in sets}
            | {name: shift_title(name) for name in self.shifts}
            | {training.network: training.network}
            | {self.label: method_title(self.label, training.method)}
        )

    def ood_counts(self, ood: str) -> tuple[int, int]:
        return self.data.test.rows, self.data.ood[ood].rows

    def spread(self, column: Column) -> Spread:
        return spread([100 * each.result.by_column[column] for each in self.trained.values()])

    def can_join(self, other: Self) -> bool:
        ours, theirs = (x.plan.model_dump_json(exclude={"seeds", "note"}) for x in (self, other))
        return ours == theirs

    def joined(self, other: Self) -> Self:
        """A repeated seed counts once."""
        new = {seed: x for seed, x in other.trained.items() if seed not in self.trained}
        return replace(
            self,
            trained=self.trained | new,
            planned=self.planned | other.planned,
            notes=list(dict.fromkeys(self.notes + other.notes)),
        )

    def require_finished(self) -> None:
        if seeds := self.planned - self.trained.keys():
            raise InputError(
                f"{self.folder} is unfinished: {stored.Key(self.plan.data, self.label, min(seeds))}"
                " is not done. Repeat the experiment's command, or pick finished methods with "
                "--methods."
            )


class OverSeeds(Measure[NetworkEntry]):
    @property
    def point(self) -> Point:
        return Point(*self.entry.spread(self.column)[:2])


def _entries_in(folder: Path) -> Iterator[NetworkEntry]:
    record = stored.NetworkRecord.of(folder)
    for plan in record.rows:
        trained = {}
        for key in plan.networks:
            if result := stored.finished_result(plan, key.folder_in(folder)):
                trained[key.seed] = Trained(key.folder_in(folder), result)
        yield NetworkEntry(
            folder=folder,
            label=plan.method,
            confidence_score=plan.confidence_score,
            ood_score=plan.ood_score,
            oods=list(plan.testing.ood),
            shifts=list(plan.testing.shift),
            steps=plan.testing.steps,
            shows_published=record.config.show_published,
            plan=plan,
            record=record,
            trained=trained,
            planned=set(plan.seeds),
            notes=[plan.note] if plan.note else [],
        )


def network_entries(folders: Sequence[Path]) -> list[NetworkEntry]:
    entries = join_folders(entry for folder in folders for entry in _entries_in(folder))
    scopes = [(x.plan.training.network, x.plan.data) for x in entries]
    labels = told_apart(entries, [x.label for x in entries], scopes, lambda same: len(same) > 1)
    for entry, label in zip(entries, labels, strict=True):
        entry.label = label
    return entries
