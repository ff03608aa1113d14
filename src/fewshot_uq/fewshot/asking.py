"""What a fitted head is shown of a chunk's images, and in what order."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fewshot_uq.fewshot.measuring import Answers, Marked
from fewshot_uq.methods.base import Prediction, Predictor
from fewshot_uq.methods.dry_run import TriedHead, check_scores
from fewshot_uq.methods.tasks import TaskBuilder
from fewshot_uq.sampling.sampler import ORDER, uniforms
from fewshot_uq.steps import Step, after_steps

Rows = tuple[Tensor, ...]
"""Some sets of images that are shown together, each as row numbers (E, n)."""

BLOCK, BLOCK_OF_PIXELS = 1024, 64  # images of a large episode that are answered at once


@dataclass
class Queries:
    """A chunk's images to be answered, as row numbers (E, n)."""

    tasks: TaskBuilder
    episodes: range
    clean: Tensor
    labels: Tensor  # ([E,] Q)
    ood: dict[str, Tensor]
    shifted: dict[str, tuple[Tensor, Tensor]]  # with their labels
    is_large: bool = False
    stride: int = 1  # between the images of a set whose answers are kept whole
    _shared: dict[tuple[int, ...], Tensor] = field(default_factory=dict)

    def _in_no_order(self, predict: Predictor, rows: Tensor) -> Prediction:
        """Each episode has an order of its own, so a place tells a plug-in nothing."""
        order = self.tasks.on_device(uniforms((ORDER,), self.episodes, rows.shape[1]).argsort())
        return predict(self.tasks.take(rows.gather(1, order))).of_images(order.argsort())

    def _predictions(self, head: TriedHead, predict: Predictor, sets: Rows) -> Iterator[Prediction]:
        every = torch.cat(sets, 1)
        size = BLOCK_OF_PIXELS if head.head.needs_images else BLOCK
        is_split = self.is_large and not head.transductive
        blocks = every.split(size, 1) if is_split else [every]
        for rows in blocks:
            if head.fits_with_own_code:
                yield self._in_no_order(predict, rows)
            elif self.is_large:
                yield predict(self.tasks.take(rows))
            else:  # the heads share what is gathered
                if (key := tuple(map(id, sets))) not in self._shared:
                    self._shared[key] = self.tasks.take(rows)
                yield predict(self._shared[key])

    def answers(self, head: TriedHead, predict: Predictor, steps: Sequence[Step]) -> Answers:
        def finished(prediction: Prediction) -> Prediction:
            check_scores(prediction, head.head, type(head.head).__name__)
            return after_steps(prediction, steps)

        def ask(labels: Tensor, *sets: Tensor) -> Marked:
            is_kept = None
            if self.stride > 1:
                places = torch.cat([torch.arange(rows.shape[1]) for rows in sets])
                is_kept = self.tasks.on_device(places % self.stride == 0)
            predictions = map(finished, self._predictions(head, predict, sets))
            return Marked.of(predictions, labels, bool(self.shifted), is_kept)

        if head.transductive:
            usual = ask(self.labels, self.clean)
            mixed = {name: ask(self.labels, self.clean, rows) for name, rows in self.ood.items()}
        else:
            usual = ask(self.labels, self.clean, *self.ood.values())
            mixed = {}
        shifted = {name: ask(labels, rows) for name, (rows, labels) in self.shifted.items()}
        return Answers(usual, mixed, shifted)
