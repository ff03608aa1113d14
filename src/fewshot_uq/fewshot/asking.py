"""What a fitted head is shown of a chunk's images, and in what order."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor

from fewshot_uq.fewshot.measuring import Answers
from fewshot_uq.methods.base import Prediction, Predictor
from fewshot_uq.methods.tasks import TaskBuilder
from fewshot_uq.methods.trial import TriedHead
from fewshot_uq.sampling.sampler import ORDER, uniforms
from fewshot_uq.steps import Step, after_steps

Rows = tuple[Tensor, ...]
"""Some sets of images that are shown together, each as row numbers (E, n)."""


@dataclass
class Queries:
    """A chunk's images to be answered, as row numbers (E, n)."""

    tasks: TaskBuilder
    episodes: range
    clean: Tensor
    ood: dict[str, Tensor]
    shifted: dict[str, Tensor]
    _shared: dict[tuple[int, ...], Tensor] = field(default_factory=dict)

    def _in_class_order(self, predict: Predictor, rows: Rows) -> Prediction:
        """The heads share what is gathered."""
        key = tuple(map(id, rows))
        if key not in self._shared:
            self._shared[key] = self.tasks.take(torch.cat(rows, 1))
        return predict(self._shared[key])

    def _in_no_order(self, predict: Predictor, rows: Rows) -> Prediction:
        """Each episode has an order of its own, so a place tells a plug-in nothing."""
        every = torch.cat(rows, 1)
        order = self.tasks.on_device(uniforms((ORDER,), self.episodes, every.shape[1]).argsort())
        return predict(self.tasks.take(every.gather(1, order))).of_images(order.argsort())

    def answers(self, head: TriedHead, predict: Predictor, steps: Sequence[Step]) -> Answers:
        show = self._in_no_order if head.fits_with_own_code else self._in_class_order

        def ask(*rows: Tensor) -> Prediction:
            return after_steps(show(predict, rows), steps)

        if head.transductive:
            usual = ask(self.clean)
            mixed = {name: ask(self.clean, rows) for name, rows in self.ood.items()}
        else:
            usual = ask(self.clean, *self.ood.values())
            mixed = {}
        return Answers(usual, mixed, {name: ask(rows) for name, rows in self.shifted.items()})
