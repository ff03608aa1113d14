"""The one place that builds a `Task`, from row numbers and whatever the heads need."""

import copy
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.backbones.backbone import Backbone
from fewshot_uq.backbones.factory import Pooled
from fewshot_uq.methods.base import Classes, Head, Learned, Task, Validation
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.threads import seeded_alone
from fewshot_uq.solvers.solver import Solver

_EMBEDDED_AT_ONCE = 4096


@dataclass(frozen=True, eq=False)
class TaskBuilder:
    features: Tensor  # (n, D): the rows of every data set, one after another
    solver: Solver = field(default_factory=Solver)
    base_mean: Tensor | None = None  # (D,)
    learned: Learned = field(default_factory=dict)
    may_assume_balance: bool = True
    text: Tensor | None = None  # (classes, D)
    text_scale: float = 100.0
    validation: tuple[np.ndarray, np.ndarray] | None = None  # row numbers (V,), and their labels

    def to(self, device: torch.device) -> Self:
        mean = None if self.base_mean is None else self.base_mean.to(device)
        learned = {name: x.to(device) for name, x in self.learned.items()}
        text = None if self.text is None else self.text.to(device)
        features = self.features.to(device)
        return replace(self, features=features, base_mean=mean, learned=learned, text=text)

    def for_head(self, head: Head, learned: Learned) -> Self:
        """With what the head has learned, and with the features as it embeds them."""
        dtype = self.features.dtype
        learned = {key: x.to(dtype) if x.is_floating_point() else x for key, x in learned.items()}
        if type(head).embed is Head.embed:
            return replace(self, learned=learned)
        with torch.no_grad():
            blocks = [
                head.embed(x.clone(), learned) for x in self.features.split(_EMBEDDED_AT_ONCE)
            ]
        features = torch.cat(blocks)
        if head.keeps_features:
            features = torch.cat([features, self.features], 1)
        return replace(self, features=features, learned=learned)

    def with_random_rows(self, count: int) -> Self:
        """In place of its own: `count` ordinary ones, and then as many very different ones."""
        generator = torch.Generator().manual_seed(0)
        usual = torch.rand(count, self.features.shape[1], generator=generator)
        return replace(self, features=torch.cat([usual, 5 * usual**8 - 1]), base_mean=usual.mean(0))

    def on_device(self, numbers: np.ndarray | Tensor) -> Tensor:
        return torch.as_tensor(numbers, device=self.features.device)

    def take(self, rows: np.ndarray | Tensor) -> Tensor:
        """Row numbers (E, ...) -> features (E, m, D), which are the caller's to change."""
        chosen = self.features.index_select(0, self.on_device(rows).flatten())
        return chosen.view(len(rows), len(chosen) // len(rows), self.features.shape[1])

    def task(
        self,
        support: np.ndarray,
        labels: np.ndarray | None = None,
        outliers: np.ndarray | None = None,
        classes: np.ndarray | None = None,
    ) -> Task:
        """`support` is row numbers (E, N, K), or (E, M) with the `labels` (M,).

        `classes` (E, N) are rows of `text`, by default all. With text, a class may have no image.
        """
        if labels is None:
            _, n_way, n_shot = support.shape
            labels = np.repeat(np.arange(n_way), n_shot)
        else:
            n_way = int(labels.max()) + 1 if self.text is None else len(self.text)
        text = validation = None
        if self.text is not None:
            chosen = np.tile(np.arange(n_way), (len(support), 1)) if classes is None else classes
            text = self.text[self.on_device(chosen)]
            if self.validation:
                rows, truth = self.validation
                validation = Validation(self.take(rows[None]), self.on_device(truth))
        return Task(
            support=self.take(support),
            labels=self.on_device(labels.copy()),
            n_way=n_way,
            outliers=None if outliers is None else self.take(outliers),
            solver=self.solver.anew(),
            base_mean=self.base_mean,
            learned=self.learned,
            may_assume_balance=self.may_assume_balance,
            text=text,
            text_scale=self.text_scale,
            validation=validation,
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ImageTaskBuilder(TaskBuilder):
    """For a head that sees images. `features` has no rows: it gives the width, dtype and device."""

    pixels: tuple[np.ndarray, ...]  # each data set's (n, S, S, 3). They stay on the host.
    backbone: Backbone

    def with_random_rows(self, count: int) -> Self:
        generator = torch.Generator().manual_seed(0)
        coarse = torch.randint(256, (count, 4, 4, 3), generator=generator, dtype=torch.uint8)
        cells = np.arange(self.backbone.image_size) * 4 // self.backbone.image_size
        pixels = coarse.numpy()[:, cells][:, :, cells]
        return replace(self, pixels=(pixels, pixels // 8))

    def take(self, rows: np.ndarray | Tensor) -> Tensor:
        """Row numbers (E, ...) -> normalised images (E, m, C, S, S)."""
        numbers = torch.as_tensor(rows).flatten().cpu().numpy()
        chosen = np.empty((len(numbers), *self.pixels[0].shape[1:]), np.uint8)
        for pixels in self.pixels:
            is_here = (numbers >= 0) & (numbers < len(pixels))
            chosen[is_here] = pixels[numbers[is_here]]
            numbers = numbers - len(pixels)
        images = self.backbone.inputs(self.on_device(chosen))
        return images.to(self.features.dtype).unflatten(0, (len(rows), len(images) // len(rows)))

    def task(
        self,
        support: np.ndarray,
        labels: np.ndarray | None = None,
        outliers: np.ndarray | None = None,
        classes: np.ndarray | None = None,
    ) -> Task:
        """With a backbone of its own, since a head may change it while other threads work."""
        own = Pooled(copy.deepcopy(self.backbone.module), self.backbone.spec.label).eval()
        own.to(self.features, memory_format=self.backbone.memory_format)  # type: ignore[call-overload]
        task = super().task(support, labels, outliers, classes)
        return replace(task, backbone=own.requires_grad_())


def learn(head: Head, base: Classes | None, calibration: Classes | None, seed: int) -> Learned:
    """On one thread of the CPU and from the seed, so that every shard learns the same."""

    def own(classes: Classes | None, is_needed: bool) -> Classes | None:
        """A plug-in may write into what the other heads read."""
        return (
            replace(classes, features=classes.features.clone()) if classes and is_needed else None
        )

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with seeded_alone(seed), torch.enable_grad():
            learned = head.learn(
                own(base, head.needs_base), own(calibration, head.needs_calibration)
            )
    finally:
        torch.set_num_threads(threads)
    name = type(head).__name__
    if not isinstance(learned, dict) or not all(
        isinstance(key, str) and isinstance(x, Tensor) for key, x in learned.items()
    ):
        raise InputError(f"The head '{name}': learn must return a dictionary of tensors, by name.")
    if not all(x.isfinite().all() for x in learned.values()):
        raise InputError(f"The head '{name}' has learned NaN or infinity. Lower its learning rate.")
    return {key: x.detach().cpu().contiguous().clone() for key, x in learned.items()}
