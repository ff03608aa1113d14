"""How each class's images were answered, counted for each episode."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from torch import Tensor

from fewshot_uq.fewshot.measuring import Answers
from fewshot_uq.results.pieces import ANSWERED, OOD_ADMITTED, QUERIES_ADMITTED
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.sampling.episodes import Episodes


@dataclass(frozen=True)
class ClassNumbers:
    """As each data set numbers its classes."""

    ways: np.ndarray  # (E, N): of each label
    ood: tuple[np.ndarray, ...]  # for each OOD set, (E, n): of each image

    @classmethod
    def of(cls, episodes: Episodes, source: EpisodeSet) -> Self:
        ood = tuple(x.labels[rows] for x, rows in zip(source.ood, episodes.ood, strict=True))
        return cls(episodes.classes, ood)

    def __getitem__(self, part: slice) -> "ClassNumbers":
        return ClassNumbers(self.ways[part], tuple(x[part] for x in self.ood))


def _counted(kind: int, classes: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Rows of `Piece.counts`, from each image's class and answer (E, images)."""
    shape = len(classes), classes.max() + 1, answers.max() + 1
    episodes = np.arange(len(classes))[:, None]
    keys, counts = np.unique(
        (episodes * shape[1] + classes) * shape[2] + answers, return_counts=True
    )
    episode, truth, answer = np.unravel_index(keys, shape)
    return np.stack([episode, np.full_like(counts, kind), truth, answer, counts], 1)


class Verdicts(NamedTuple):
    """What is counted of a head's answers, still on the device."""

    labels: Tensor  # (E, Q)
    predicted: Tensor  # (E, Q)
    certainty: list[Tensor]  # for each showing with OOD images, (E, images): the queries first

    @classmethod
    def of(cls, answers: Answers, ood_score: str) -> Self:
        marks = answers.usual.marks
        showings = answers.mixed.values() or [answers.usual]
        return cls(marks.labels, marks.answers, [x.certainty[ood_score].detach() for x in showings])

    def _admitted(self) -> Iterator[list[np.ndarray]]:
        """Of the queries and of the rest, at the threshold that admits 95% of the queries."""
        n_queries = self.predicted.shape[1]
        place = n_queries // 20
        for certainty in (x.cpu().numpy() for x in self.certainty):
            threshold = np.partition(certainty[:, :n_queries], place)[:, [place]]
            yield np.split(certainty >= threshold, [n_queries], 1)

    def counts(self, classes: ClassNumbers, episodes: range) -> np.ndarray:
        places = np.arange(len(episodes))[:, None]
        truth = classes.ways[places, self.labels.cpu().numpy()]
        queries, others = zip(*self._admitted(), strict=True)
        tables = [
            _counted(ANSWERED, truth, classes.ways[places, self.predicted.cpu().numpy()]),
            _counted(QUERIES_ADMITTED, np.tile(truth, len(queries)), np.hstack(queries)),
        ]
        outside = np.hstack(others)
        for number, own in enumerate(classes.ood):
            is_admitted, outside = np.split(outside, [own.shape[1]], 1)
            tables.append(_counted(OOD_ADMITTED + number, own, is_admitted))
        counts = np.concatenate(tables)
        counts[:, 0] += episodes.start
        return counts.astype(np.min_scalar_type(counts.max()))
