"""From one head's answers on a chunk of episodes to all its metrics."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from fewshot_uq.methods.base import Prediction, widened
from fewshot_uq.metrics import calibration
from fewshot_uq.metrics.catalogue import METRICS, Column
from fewshot_uq.metrics.collapse import FEWEST_QUERIES
from fewshot_uq.metrics.evaluation import against_shifted, evaluate_marks
from fewshot_uq.metrics.marks import Marks
from fewshot_uq.metrics.pooling import GAP_COLUMNS

Block = tuple[list[Column], Tensor]
"""Columns, and their values (E, columns)."""


def _marks(queries: Prediction, labels: Tensor, with_entropy: bool) -> Marks:
    further = {}
    if queries.sets is not None:
        further["coverage"] = calibration.coverage(widened(queries.sets), labels)
        further["set_size"] = calibration.set_size(widened(queries.sets))
    if with_entropy:
        further["mean_entropy"] = calibration.mean_entropy(widened(queries.probabilities.detach()))
    return Marks.of(queries.probabilities, labels, **further)


class Marked(NamedTuple):
    """What stays of the answers to the queries, and then to whatever came with them."""

    marks: Marks
    certainty: dict[str, Tensor]  # (E, images)
    total: Tensor  # (E,): of all probabilities
    converged: Tensor | None
    kept: Prediction  # of the images that are kept whole

    @classmethod
    def of(
        cls,
        predictions: Iterable[Prediction],
        labels: Tensor,
        with_entropy: bool = False,
        is_kept: Tensor | None = None,
    ) -> Self:
        """From one block of images after another. `is_kept` (images,) is by default all.

        Each is joined at once: small tensors that stay would keep malloc from reusing the large.
        """
        found: Self | None = None
        marks: Marks | None = None
        start = 0
        for prediction in predictions:
            block = slice(start, start + prediction.probabilities.shape[1])
            start = block.stop
            if count := labels[..., block].shape[-1]:
                queries = prediction.of_images(slice(count))
                new = _marks(queries, labels[..., block], with_entropy)
                marks = marks.followed_by(new) if marks else new
            assert marks is not None
            scores = prediction.ranking_scores()
            total = prediction.probabilities.sum((1, 2))
            kept = replace(prediction, alpha=None, sets=None)
            if is_kept is not None:
                kept = kept.of_images(is_kept[block])
            if found:
                scores = {x: torch.cat([found.certainty[x], scores[x]], 1) for x in scores}
                total = found.total + total
                kept = Prediction.joined([found.kept, kept])
            found = cls(marks, scores, total, prediction.converged, kept)
        assert found is not None
        return found

    def evaluated(self, ood_sizes: dict[str, int]) -> Block:
        return evaluate_marks(self.marks, self.certainty, ood_sizes, self.total)


class Answers(NamedTuple):
    usual: Marked  # with every OOD set; for a transductive head, with none
    mixed: dict[str, Marked]  # for a transductive head, with each OOD set
    shifted: dict[str, Marked]

    def per_image(self, n_queries: int) -> dict[str, Tensor]:
        """Of the queries, of each OOD set, and then of the queries as they were in each mix."""
        places = slice(n_queries, None), slice(n_queries)
        mixed = (x.kept.of_images(place) for place in places for x in self.mixed.values())
        whole = Prediction.joined([self.usual.kept, *mixed])
        return {"probabilities": whole.probabilities} | whole.scores_by_kind()


def _single(metric: str, values: Tensor) -> Block:
    return [Column(metric)], values[:, None]


def _of_queries(marks: Marks) -> Iterator[Block]:
    """What `evaluate` leaves out."""
    yield GAP_COLUMNS, marks.gaps
    yield from (_single(name, x) for name, x in marks.means.items() if not METRICS[name].function)


def _of_the_fit(usual: Marked) -> Iterator[Block]:
    marks = usual.marks
    if usual.converged is not None:
        yield _single("converged", usual.converged)
    if marks.labels.shape[1] >= FEWEST_QUERIES * marks.highest.shape[1]:
        yield _single("collapsed", marks.collapsed())


def _of_a_mix(mixed: Marked, ood: str, size: int) -> Block:
    columns, values = mixed.evaluated({ood: size})
    columns[columns.index(Column("accuracy"))] = Column("open_accuracy", ood=ood)
    kept = [place for place, column in enumerate(columns) if column.ood]
    return [columns[place] for place in kept], torch.stack([values[:, x] for x in kept], 1)


def _under_shift(usual: Marked, shifted: Marked) -> Iterator[Block]:
    yield shifted.evaluated({})
    yield from _of_queries(shifted.marks)
    n_queries = usual.marks.labels.shape[1]
    clean = {name: x[:, :n_queries] for name, x in usual.certainty.items()}
    yield against_shifted(clean, shifted.certainty)


def measure(answers: Answers, ood_sizes: dict[str, int]) -> Block:
    """An episode with any non-finite answer is all NaN."""
    blocks = [answers.usual.evaluated({} if answers.mixed else ood_sizes)]
    blocks += (_of_a_mix(x, ood, ood_sizes[ood]) for ood, x in answers.mixed.items())
    blocks += _of_the_fit(answers.usual)
    blocks += _of_queries(answers.usual.marks)
    for shift, shifted in answers.shifted.items():
        for columns, values in _under_shift(answers.usual, shifted):
            blocks.append(([column._replace(shift=shift) for column in columns], values))
    columns = [column for own, _ in blocks for column in own]
    values = torch.cat([widened(values) for _, values in blocks], 1)
    accuracies = [values[:, n] for n, x in enumerate(columns) if x.metric.endswith("accuracy")]
    return columns, values.masked_fill(torch.stack(accuracies).isnan().any(0)[:, None], torch.nan)
