"""Classes known by their names alone, and what the heads share that add a support set to that."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import ClassVar

from torch import Tensor

from fewshot_uq.methods.base import (
    Head,
    Prediction,
    Predictor,
    Task,
    ranks_in_class,
    unit_length,
    widened,
)
from fewshot_uq.methods.scaling import has_company

_HELD_OUT_IMAGES = 2000  # more would cost time, and not change the choice
_AT_ONCE = 1024  # validation images


def text_logits(task: Task, images: Tensor) -> Tensor:
    """(E, Q, D) of length 1 -> (E, Q, N)."""
    assert task.text is not None
    return task.text_scale * images @ task.text.mT


def prediction_from(logits: Tensor, task: Task) -> Prediction:
    """With MCM (Ming et al. 2022): the largest softmax of the logits, taken back to cosines."""
    logits = widened(logits)
    mcm = (logits / task.text_scale).softmax(2).amax(2)
    prediction = Prediction.from_probabilities(logits.softmax(2))
    return prediction.with_scores({"mcm": mcm, "max_logit": logits.amax(2)})


def neutral_without_images(logits: Tensor, sizes: Tensor) -> Tensor:
    """(E, Q, N). A class of size 0 gets the others' mean, so that only its name speaks for it."""
    is_shown = sizes > 0
    return logits.where(is_shown, (logits * is_shown).sum(2, keepdim=True) / is_shown.sum())


def _held_out(task: Task) -> Iterator[tuple[Task, Tensor, Tensor]]:
    """Support sets, with images ([1 or E], V, D) outside them and their labels (V,).

    They are the validation images, or else one shot of every class at a time: none at one shot.
    """
    if task.validation:
        blocks = unit_length(task.validation.features).split(_AT_ONCE, 1)
        for images, labels in zip(blocks, task.validation.labels.split(_AT_ONCE), strict=True):
            yield task, images, labels
        return
    ranks = ranks_in_class(task.one_hot) * has_company(task.one_hot)
    for rank in range(1, min(int(ranks.max()), -(-_HELD_OUT_IMAGES // task.n_way)) + 1):
        if (is_out := ranks == rank).any():
            rest = replace(task, support=task.support[:, ~is_out], labels=task.labels[~is_out])
            yield rest, task.support[:, is_out], task.labels[is_out]


def best_candidate(
    task: Task, candidates: Callable[[Task, Tensor], Iterable[Tensor]], count: int
) -> Tensor | None:
    """(E,): which of `count` logits is the first best to add to the text's, on held-out images.

    `candidates` gives them, (E, V, N), for a support set and images. On validation images errors
    count, as for the methods' authors. A support set has too few, so there it is the log loss.
    """
    losses = task.support.new_zeros(count, len(task.support))
    labels = None
    for rest, images, labels in _held_out(task):
        text = text_logits(task, images)
        places = labels.expand(len(text), -1)[..., None]
        for number, logits in enumerate(candidates(rest, images)):
            if task.validation:
                losses[number] += ((text + logits).argmax(2) != labels).sum(1)
            else:
                losses[number] -= (text + logits).log_softmax(2).gather(2, places).sum((1, 2))
    return None if labels is None else losses.argmin(0)


class ZeroShot(Head):
    """Cosine to each class's text embedding (Radford et al. 2021). It ignores the support set."""

    confidence_score: ClassVar[str] = "max_prob"
    ood_score: ClassVar[str] = "mcm"
    needs_text: ClassVar[bool] = True
    needs_support: ClassVar[bool] = False
    takes_any_support: ClassVar[bool] = True

    def support_logits(self, task: Task) -> Callable[[Tensor], Tensor] | None:
        """What the support set adds, as a function of images. All have length 1."""
        return None

    def fit(self, task: Task) -> Predictor:
        task = replace(task, support=unit_length(task.support))
        of_support = self.support_logits(task) if len(task.labels) else None

        def predict(query: Tensor) -> Prediction:
            images = unit_length(query)
            logits = text_logits(task, images)
            return prediction_from(logits + of_support(images) if of_support else logits, task)

        return predict
