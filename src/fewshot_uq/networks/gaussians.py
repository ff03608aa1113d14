"""Three Gaussian classes in the plane, after Malinin and Gales (2018)."""

import math
from functools import partial

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.networks.data import Data
from fewshot_uq.networks.outliers import drawn_from
from fewshot_uq.results.networks import DataSet, DataSets

_RADIUS = 4.0  # from the origin to each class's centre
_CLASS_SIZE, _GRID_SIDE = 1000, 120
# In standard deviations from the nearest centre. Test points lie beyond every training outlier.
_OUTLIERS, _OOD = (3.5, 6.0), (6.0, 8.0)
_RING = "a ring round the classes, nearer than the far points"


def _band(random: np.random.RandomState, centres: np.ndarray, near: float, far: float) -> Tensor:
    """Uniform over the points whose nearest centre is between `near` and `far` away."""
    points = random.uniform(-_RADIUS - far, _RADIUS + far, (200 * _CLASS_SIZE, 2))
    distance = np.linalg.norm(points[:, None] - centres, axis=-1).min(1)
    return torch.tensor(points[(near <= distance) & (distance < far)][: 3 * _CLASS_SIZE]).float()


def three_gaussians(spread: float) -> Data:
    """`spread` is each class's standard deviation. The points are the same for every seed."""
    random = np.random.RandomState(0)  # this stream is fixed for good
    angles = math.pi / 2 + 2 * math.pi * np.arange(3) / 3
    centres = _RADIUS * np.stack([np.cos(angles), np.sin(angles)], 1)
    labels = np.arange(3).repeat(_CLASS_SIZE)
    train, test = torch.tensor(random.normal(centres[labels], spread, (2, len(labels), 2))).float()
    outliers, ood = (_band(random, centres, spread * a, spread * b) for a, b in (_OUTLIERS, _OOD))
    reach = _RADIUS + _OOD[0] * spread
    axis = torch.linspace(-reach, reach, _GRID_SIDE)

    described = partial(DataSet, rows=len(labels), fingerprint="three-gaussians")
    classes = ["0", "1", "2"]
    return Data(
        title=f"Gaussians, spread {spread:g}",
        train=train,
        train_labels=torch.tensor(labels),
        test=test,
        test_labels=torch.tensor(labels),
        ood={"far points": ood},
        outliers=lambda _: drawn_from(outliers),
        record=DataSets(
            train=described(name="Gaussian points", classes=classes, commonest_share=1 / 3),
            test=described(name="Gaussian points", classes=classes),
            ood={"far points": described(name="far points", rows=len(ood))},
            outliers=described(name=_RING, rows=len(outliers)),
            cautions=[],
        ),
        spread=spread,
        probes={
            "grid": torch.cartesian_prod(axis, axis).flip(1),
            "points": test,
            # Well inside a class, between the classes, and far from them.
            "examples": torch.tensor([[0, _RADIUS + spread], [0, 0], [0.9 * reach, 0.9 * reach]]),
        },
    )
