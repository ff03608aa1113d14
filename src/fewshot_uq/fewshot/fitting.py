"""One chunk of episodes, from row numbers to every head's metrics, on one device."""

import itertools
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cache
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.fewshot.asking import Queries
from fewshot_uq.fewshot.counting import ClassNumbers, Verdicts
from fewshot_uq.fewshot.features import Offsets
from fewshot_uq.fewshot.measuring import Answers, measure
from fewshot_uq.methods.base import widened
from fewshot_uq.methods.dry_run import TriedHeads
from fewshot_uq.methods.tasks import TaskBuilder
from fewshot_uq.metrics.catalogue import Column
from fewshot_uq.results.pieces import GROUP, Piece
from fewshot_uq.runtime.threads import seeded_alone
from fewshot_uq.sampling.episodes import Episodes, setting_name
from fewshot_uq.steps import Step

SAMPLE_IMAGES = 10_000  # of each cell keep their scores, for figures


class Purpose(Enum):
    RESULTS = auto()  # metrics, counts by class, and per-image scores for a cell's first episodes
    METRICS = auto()  # metrics alone
    SIGNATURE = auto()  # metrics alone, with the global generators seeded
    CALIBRATION = auto()  # every query's probabilities and label, on the calibration classes


@dataclass(frozen=True)
class Chunk:
    numbers: range
    episodes: Episodes
    heads: list[str]
    purpose: Purpose = Purpose.METRICS
    classes: ClassNumbers | None = None  # without them, nothing is counted by class
    is_large: bool = False  # see `EpisodeSet.is_large`

    def __getitem__(self, part: slice) -> "Chunk":
        classes = self.classes[part] if self.classes else None
        return replace(
            self, numbers=self.numbers[part], episodes=self.episodes[part], classes=classes
        )

    @property
    def setting(self) -> str:
        return setting_name(*self.episodes.support.shape[1:])

    @property
    def n_images(self) -> int:
        """An episode's queries and OOD images."""
        return self.episodes.query[0].size + sum(rows.shape[1] for rows in self.episodes.ood)

    @property
    def stride(self) -> int:
        """Between those of them that are kept whole."""
        is_thinned = self.is_large and self.purpose is not Purpose.CALIBRATION
        return -(-self.n_images // SAMPLE_IMAGES) if is_thinned else 1


class _Outcome(NamedTuple):
    """What a `Piece` holds, still on the device."""

    columns: list[Column]
    values: Tensor
    sample: dict[str, Tensor]
    verdicts: Verdicts | None = None

    def as_piece(self, chunk: Chunk, engines: dict[str, str]) -> Piece:
        sample = {name: x.cpu().numpy() for name, x in self.sample.items()}
        values = self.values.cpu().double().numpy()
        counts = None
        if self.verdicts and chunk.classes:
            counts = self.verdicts.counts(chunk.classes, chunk.numbers)
        return Piece(chunk.numbers, self.columns, values, sample, engines, counts)


def _sample(answers: Answers, chunk: Chunk) -> dict[str, Tensor]:
    """The per-image arrays of those of the chunk's episodes that are among the cell's first."""
    count = max(1, SAMPLE_IMAGES // chunk.n_images) - chunk.numbers.start
    if count <= 0:
        return {}
    first = chunk.episodes[:count]
    rows = {"query": first.query}
    rows |= {f"ood.{n}": x for n, x in enumerate(first.ood)}
    if first.labels is not None:
        rows["labels"] = first.labels
    if chunk.is_large:
        rows["labels"] = answers.usual.marks.labels.cpu().numpy()
        rows["query"] = first.query.reshape(len(first), 1, -1)
        rows = {name: x[..., :: chunk.stride] for name, x in rows.items()}
    if not first.support.size:
        rows["classes"] = first.classes
    rows["support"] = first.support
    tensors = answers.per_image(rows["query"][0].size)
    # Scores keep their precision, so that curves rank the images as the metrics did.
    kept = {name: widened(x[:count].detach()).clone() for name, x in tensors.items()}
    kept["probabilities"] = kept["probabilities"].float()
    return kept | {name: torch.from_numpy(x).int() for name, x in rows.items()}


def _outcome(answers: Answers, ood_sizes: dict[str, int], chunk: Chunk, ood_score: str) -> _Outcome:
    if chunk.purpose is Purpose.CALIBRATION:
        probabilities = widened(answers.usual.kept.probabilities.detach())
        sample = {"probabilities": probabilities, "labels": answers.usual.marks.labels}
        return _Outcome([], probabilities[:, 0, :0], sample)
    columns, values = measure(answers, ood_sizes)
    if chunk.purpose is not Purpose.RESULTS:
        return _Outcome(columns, values, {})
    verdicts = Verdicts.of(answers, ood_score)
    return _Outcome(columns, values, _sample(answers, chunk), verdicts)


@dataclass(frozen=True)
class Fitting:
    """What all chunks share. A worker gets it once."""

    tasks: TaskBuilder
    offsets: Offsets
    heads: TriedHeads
    # Both with the keys of `heads`.
    own_tasks: Mapping[tuple[str, str], TaskBuilder] = field(default_factory=dict)
    steps: Mapping[tuple[str, str], Sequence[Step]] = field(default_factory=dict)

    def to(self, device: torch.device) -> Self:
        moved = cache(lambda tasks: tasks.to(device))
        own = {key: moved(tasks) for key, tasks in self.own_tasks.items()}
        return replace(self, tasks=moved(self.tasks), own_tasks=own)

    def tasks_of(self, head: str, setting: str) -> TaskBuilder:
        return self.own_tasks.get((head, setting), self.tasks)

    def __call__(self, chunk: Chunk) -> dict[str, Piece]:
        """Each head's piece. A chunk that runs out of memory is done in halves."""
        half = -(-len(chunk.numbers) // (2 * GROUP)) * GROUP
        seeding = seeded_alone() if chunk.purpose is Purpose.SIGNATURE else nullcontext()
        try:
            with torch.no_grad(), seeding:
                return self._fit(chunk)
        except torch.OutOfMemoryError:
            if half >= len(chunk.numbers):
                raise
        # Out here the traceback, and with it the failed attempt's tensors, has been let go.
        first, second = self(chunk[:half]), self(chunk[half:])
        return {name: Piece.joined([first[name], second[name]]) for name in chunk.heads}

    def _queries(self, tasks: TaskBuilder, chunk: Chunk, episodes: Episodes) -> Queries:
        on_device = self.tasks.on_device
        labels = self._labels(episodes)
        shifted_labels = list(map(on_device, episodes.shifted_labels)) or itertools.repeat(labels)
        shifted = zip(
            (on_device(x).flatten(1) for x in episodes.shifted), shifted_labels, strict=False
        )
        return Queries(
            tasks=tasks,
            episodes=chunk.numbers,
            clean=on_device(episodes.query).flatten(1),
            labels=labels,
            ood=dict(zip(self.offsets.ood, map(on_device, episodes.ood), strict=False)),
            shifted=dict(zip(self.offsets.shifted, shifted, strict=False)),
            is_large=chunk.is_large,
            stride=chunk.stride,
        )

    def _labels(self, episodes: Episodes) -> Tensor:
        """Of the queries: (Q,), or (E, Q) if they are imbalanced."""
        if episodes.labels is not None:
            return self.tasks.on_device(episodes.labels).flatten(1)
        _, n_way, n_query = episodes.query.shape
        return self.tasks.on_device(np.repeat(np.arange(n_way), n_query))

    def _fit(self, chunk: Chunk) -> dict[str, Piece]:
        """The heads share the gathered features and the Gram matrices."""
        episodes = self.offsets.applied(chunk.episodes, chunk.purpose is Purpose.CALIBRATION)
        builders = {name: self.tasks_of(name, chunk.setting) for name in chunk.heads}
        distinct = dict.fromkeys(builders.values())
        tasks = {
            x: x.task(episodes.support, outliers=episodes.outliers, classes=episodes.classes)
            for x in distinct
        }
        predictors, engines = {}, {}
        for name, builder in builders.items():
            task = tasks[builder]
            task.solver.used.clear()
            predictors[name] = self.heads[name, chunk.setting].fit(task)
            engines[name] = dict(task.solver.used)

        # Gathered only now, so that they are still in the cache when they are read.
        queries = {x: self._queries(x, chunk, episodes) for x in distinct}
        sizes = [rows.shape[1] for rows in episodes.ood]
        ood_sizes = dict(zip(self.offsets.ood, sizes, strict=False))
        outcomes = {}
        for name, predict in predictors.items():
            key = name, chunk.setting
            tried = self.heads[key]
            answers = queries[builders[name]].answers(tried, predict, self.steps.get(key, ()))
            outcomes[name] = _outcome(answers, ood_sizes, chunk, tried.head.ood_score)
        # Only now does the host wait for a GPU, which has had every head's work queued.
        return {name: x.as_piece(chunk, engines[name]) for name, x in outcomes.items()}
