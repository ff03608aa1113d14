"""Episodes shaped like a user's own support set, from other classes."""

import numpy as np

from fewshot_uq.runtime.errors import InputError
from fewshot_uq.sampling.episodes import Setting
from fewshot_uq.sampling.sampler import Layout, draw_inside

_MOST_QUERIES = 15  # of a class


def episodes_like(sizes: np.ndarray, layout: Layout, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Support rows (E, M), `sizes[n]` for class n in turn, and query rows (E, N, Q)."""
    n_way = len(sizes)
    n_shot = int(sizes.max())
    if len(layout.classes) < n_way or layout.sizes.min() <= n_shot:
        raise InputError(
            f"Calibration needs episodes like the support set: {n_way} classes or more, each with "
            f"over {n_shot} examples. There are {len(layout.classes)}, and the smallest has "
            f"{layout.sizes.min()}."
        )
    setting = Setting(n_way, n_shot, min(_MOST_QUERIES, int(layout.sizes.min()) - n_shot))
    support, query = np.split(draw_inside(layout, setting, 0, range(count)), [n_shot], 2)
    return support[:, np.arange(n_shot) < sizes[:, None]], query
