"""A dry run: fitting a plug-in to a tiny task, which shows its faults and how it must be run."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.methods.base import Head, Prediction, Predictor, Task, unit_length
from fewshot_uq.methods.evidential import EvidentialHead
from fewshot_uq.methods.registry import is_built_in
from fewshot_uq.methods.tasks import TaskBuilder
from fewshot_uq.runtime.errors import InputError, first_line, listed
from fewshot_uq.runtime.threads import seeded_alone
from fewshot_uq.solvers.solver import Solver

_IMAGES, _COMPARED = 150, slice(40, 100)  # a dry run's, and those whose answers are compared
_REPEATS = 8  # to learn how far a random head's answers scatter


@dataclass(frozen=True)
class TriedHead:
    """A head, with what it declares or else a dry run has shown of it."""

    head: Head
    transductive: bool = False
    mixes_episodes: bool = False
    is_random: bool = False
    ignores_seeds: bool = False  # it is random, and has a generator of its own

    @property
    def fits_with_own_code(self) -> bool:
        """Whether the user wrote `fit`, and not only a loss."""
        return not is_built_in(self.head) and type(self.head).fit is not EvidentialHead.fit

    def fit(self, task: Task) -> Predictor:
        if not self.fits_with_own_code:
            return self.head.fit_transformed(task)
        if not self.mixes_episodes:
            return self.head.fit_transformed(_copied(task, slice(None)))
        episodes = [slice(n, n + 1) for n in range(len(task.support))]
        predictors = []
        for one in episodes:
            own = replace(_copied(task, one), backbone=copy.deepcopy(task.backbone))
            predictors.append(self.head.fit_transformed(own))

        def predict(query: Tensor) -> Prediction:
            pairs = zip(predictors, episodes, strict=True)
            return Prediction.joined([own(query[one]) for own, one in pairs], axis=0)

        return predict


TriedHeads = dict[tuple[str, str], TriedHead]
"""By the head's label and the setting's name."""


def _copied(task: Task, episodes: slice) -> Task:
    """A plug-in may write into what the other heads read. A task's backbone is its own already."""
    outliers = None if task.outliers is None else task.outliers[episodes]
    text = None if task.text is None else task.text[episodes]
    validation = copy.deepcopy(task.validation)
    support = task.support[episodes]
    part = replace(task, support=support, outliers=outliers, text=text, validation=validation)
    copies: Any = {key: x.clone() for key, x in vars(part).items() if isinstance(x, Tensor)}
    learned = {key: x.clone() for key, x in task.learned.items()}
    return replace(part, **copies, learned=learned)


def _check_prediction(prediction: Any, head: Head, name: str, shape: tuple[int, ...]) -> None:
    if not isinstance(prediction, Prediction):
        raise InputError(f"The head '{name}': fit must return a function that gives a Prediction.")
    probabilities = prediction.probabilities
    scores = prediction.signed_scores()
    if probabilities.shape != shape or any(score.shape != shape[:2] for score in scores.values()):
        raise InputError(f"The head '{name}' must give probabilities (E, Q, N) and scores (E, Q).")
    if (probabilities < 0).any() or ((probabilities.sum(-1) - 1).abs() > 1e-3).any():
        raise InputError(f"The head '{name}' gives probabilities below 0, or that do not sum to 1.")
    check_scores(prediction, head, name)


def check_scores(prediction: Prediction, head: Head, name: str) -> None:
    scores = [*prediction.certainty, *prediction.uncertainty]
    if not {head.confidence_score, head.ood_score} <= set(scores):
        raise InputError(
            f"The head '{name}' must set confidence_score and ood_score to scores that it gives: "
            f"{listed(scores) or 'none so far'}."
        )


def _answering(
    head: Head, name: str, labels: np.ndarray, n_way: int, blank: TaskBuilder
) -> Callable[..., list[Tensor]]:
    """A function that gives some answers of the first of two episodes, in varied company."""
    size = 2 * len(labels) + _IMAGES
    width = blank.features.shape[1]
    tasks = replace(
        blank.with_random_rows(2 * size),
        solver=Solver(prefers_kernel=False),  # nothing is compiled for a dry run
        text=unit_length(torch.eye(n_way, width) + 0.1) if head.needs.text else None,
    ).for_head(head, blank.learned)

    def answers(other_images: bool = False, other_episode: bool = False) -> list[Tensor]:
        rows = np.arange(2 * size).reshape(2, size)
        if other_episode:
            rows[1] += rows.size
        support, outliers, images = np.split(rows, [len(labels), 2 * len(labels)], axis=1)
        compared = _COMPARED
        if other_images:
            images = np.hstack([images[:, :20] + rows.size, images[:, _COMPARED]])
            compared = slice(20, None)
        try:
            with torch.no_grad():
                predict = TriedHead(head).fit(tasks.task(support, labels, outliers))
                prediction = predict(tasks.take(images))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The head '{name}' fails in a dry run: {first_line(error)}"
            ) from error
        _check_prediction(prediction, head, name, (*images.shape, n_way))
        found = prediction.of_images(compared)
        return [x[0].nan_to_num() for x in (found.probabilities, *found.signed_scores().values())]

    return answers


def _differ(first: list[Tensor], second: list[Tensor], *repeats: list[Tensor]) -> bool:
    """By more than rounding does, and than `repeats` of the first do."""
    for ours, theirs, *same in zip(first, second, *repeats, strict=True):
        noise = max(((ours - x).abs().mean() for x in same), default=0)
        rounding = 1e-3 * ours.std() + 1e-6 * ours.abs().mean()
        if (ours - theirs).abs().mean() > 4 * noise + rounding:
            return True
    return False


def try_out(
    head: Head, name: str, labels: np.ndarray, n_way: int, blank: Callable[[], TaskBuilder]
) -> TriedHead:
    """On support sets with these `labels` (M,), so that faults show now and not hours later.

    `blank` gives a builder with what the head has learned. Its rows are not used.
    """
    head.check_ways(n_way)
    declared = TriedHead(head, head.transductive)
    # A built-in head is tried only where the backbone has not been, for its use of the batch.
    if not (declared.fits_with_own_code or head.sets_statistics):
        return declared
    answers = _answering(head, name, labels, n_way, blank())
    with seeded_alone():
        first = answers()
        is_random = _differ(first, answers())
        repeats = [answers() for _ in range(_REPEATS)] if is_random else []
        uses_other_images = _differ(first, answers(other_images=True), *repeats)
        mixes_episodes = _differ(first, answers(other_episode=True), *repeats)
    with seeded_alone():
        ignores_seeds = is_random and _differ(first, answers())
    transductive = head.transductive or uses_other_images
    return TriedHead(head, transductive, mixes_episodes, is_random, ignores_seeds)
