"""What a network is trained and tested on, held in memory."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.data.groups import rows_of_each
from fewshot_uq.results.networks import DataSets
from fewshot_uq.runtime.errors import InputError

Draw = Callable[[int], Tensor]
"""That many random inputs, on the CPU."""
Outliers = Callable[[Tensor], Draw]
"""OOD training data, given the inputs that are trained on."""


def unit_pixels(inputs: Tensor) -> Tensor:
    """Stored pixels as floats from 0 to 1. Floats stay as they are."""
    return inputs / 255 if inputs.dtype == torch.uint8 else inputs


def in_range(inputs: Tensor, black: float, white: float) -> Tensor:
    return black + (white - black) * unit_pixels(inputs)


@dataclass(frozen=True)
class Data:
    """Inputs are uint8 images (n, C, S, S) or float vectors (n, D)."""

    title: str
    train: Tensor
    train_labels: Tensor
    test: Tensor
    test_labels: Tensor
    ood: dict[str, Tensor]
    outliers: Outliers | None
    record: DataSets
    noise: float = 0.0
    spread: float | None = None  # of Gaussian classes
    clean_ood: frozenset[str] = frozenset()
    pixel_range: tuple[float, float] = (0.0, 1.0)
    shifted: dict[str, tuple[Tensor, Tensor]] = field(default_factory=dict)  # inputs and labels
    probes: dict[str, Tensor] = field(default_factory=dict)  # inputs that figures show
    train_groups: np.ndarray | None = None  # (n,) numbers of the rows that show one thing

    def network_input(self, inputs: Tensor, is_noisy: bool = True) -> Tensor:
        scaled = in_range(inputs, *self.pixel_range)
        if not (is_noisy and self.noise):
            return scaled
        # Drawn on the CPU, so that every device is tested on the same images.
        return scaled + self.noise * torch.randn(scaled.shape).to(scaled.device)

    def split(self, validation_share: float, seed: int) -> tuple[Tensor, Tensor]:
        """Rows of `train` for fitting and for validation, with that share of each class.

        A group goes to one side whole, so a share may be passed.
        """
        labels = self.train_labels.numpy()
        groups = np.arange(len(labels)) if self.train_groups is None else self.train_groups
        order = np.random.PCG64(seed).random_raw(len(labels)).argsort()
        members = rows_of_each(groups)
        sizes = np.bincount(labels, minlength=len(self.record.train.classes))
        left = sizes.copy()
        is_held = np.zeros(len(labels), bool)
        for label, name in enumerate(self.record.train.classes):
            wanted = max(round(validation_share * int(sizes[label])), 1)
            for row in order[labels[order] == label]:
                if sizes[label] - left[label] >= wanted:
                    break
                rows = members[groups[row]]
                taken = np.bincount(labels[rows], minlength=len(sizes))
                if not is_held[row] and (taken < left).all():
                    is_held[rows] = True
                    left -= taken
            if left[label] == sizes[label]:
                what = "examples" if self.train_groups is None else "groups, such as patients"
                raise InputError(f"The class '{name}' needs two {what}: to fit and to validate.")
        return torch.from_numpy(np.flatnonzero(~is_held)), torch.from_numpy(np.flatnonzero(is_held))
