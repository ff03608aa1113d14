"""When an image is "none of these". The constants were chosen on validation classes alone.

No score of distance can reject junk by itself: a blank image lies amid the features of real ones.
So a regression also tells the support set from examples of junk.
"""

from typing import NamedTuple, Self

import numpy as np
import torch
from PIL import Image
from scipy import stats
from sklearn.metrics.pairwise import rbf_kernel

from fewshot_uq.classifier.fitting import FittedHead
from fewshot_uq.methods.density import embedded
from fewshot_uq.runtime.errors import InputError

_REJECTED = 0.05  # of real images, by the threshold; and at most as many again by the filter
_FOLDS = 5
_MOST_ROWS = 1024  # of the support set, and of junk
_POWER = 0.75
_RIDGE = 0.3


def automatic_threshold(fitted: FittedHead, device: str) -> float:
    folds = min(_FOLDS, int(fitted.class_sizes.min()))
    if folds < 2:
        raise InputError("The threshold 'auto' needs two examples a class. Give a number.")
    scores = fitted.cross_validated_scores(folds, device)
    return float(np.quantile(scores, _REJECTED, method="weibull"))


def patterns(side: int) -> np.ndarray:
    """(128, side, side, 3): fills and gradients, noise, curves, and blotches. Half are grey."""
    rng = np.random.default_rng(0)

    def field(cells: int, is_grey: bool) -> np.ndarray:
        coarse = Image.fromarray(rng.integers(256, size=(cells, cells, 3), dtype=np.uint8))
        coarse = coarse.getchannel(0).convert("RGB") if is_grey else coarse
        return np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))

    images = []
    for n in range(32):
        is_grey = n % 2 == 1
        halvings = n // 2 % 4
        is_curve = abs(field(int(rng.integers(3, 6)), True) - 128.0) < 6
        is_blotch = field(int(rng.integers(3, 24)), True) > 128
        images += [
            field(1 + halvings % 2, is_grey),
            field(max(1, side >> halvings), is_grey),
            np.where(is_curve == is_grey, 255, 0),
            np.where(is_blotch, field(1, is_grey), field(1, is_grey)),
        ]
    return np.array(images, np.uint8)


def _directions(rows: np.ndarray) -> np.ndarray:
    return embedded(torch.tensor(rows), _POWER).numpy()


class JunkFilter(NamedTuple):
    """Kernel ridge regression, to 1 on the support set and to 0 on junk."""

    centres: np.ndarray  # (n, D)
    weights: np.ndarray  # (n,)
    gamma: float
    offset: float  # the intercept, less the output below which an image is junk

    @classmethod
    def of(cls, support: np.ndarray, junk: np.ndarray) -> Self:
        rng = np.random.default_rng(0)
        support, junk = (rng.permutation(rows)[:_MOST_ROWS] for rows in (support, junk))
        size = len(support)
        centres = _directions(np.concatenate([support, junk]))
        gamma = 1 / max(centres[:size].var(0).sum(), 1e-6)
        kernel = rbf_kernel(centres, gamma=gamma) + _RIDGE * np.eye(len(centres))
        system = np.pad(kernel, (0, 1), constant_values=1)  # the last row is the intercept's
        system[-1, -1] = 0
        inverse = np.linalg.inv(system)
        solution = inverse[:, :size].sum(1)

        # A prediction bound for a new real image, from each one's output in a fit without it.
        left_out = 1 - solution[:size] / inverse.diagonal()[:size]
        spread = left_out.std(ddof=1) * np.sqrt(1 + 1 / size)
        bound = left_out.mean() + stats.t.ppf(_REJECTED, size - 1) * spread
        return cls(centres, solution[:-1], float(gamma), float(solution[-1] - min(bound, 0.5)))

    def lowered(self, scores: np.ndarray, rows: np.ndarray, threshold: float) -> np.ndarray:
        """The scores (n,) of features (n, D), with those of junk brought below the threshold."""
        kernel = rbf_kernel(_directions(rows), self.centres, self.gamma)
        margins = kernel @ self.weights + self.offset
        return np.where(margins < 0, np.minimum(scores, threshold + margins), scores)
