"""Queries whose class shares come from a symmetric Dirichlet (Veilleux et al. 2021)."""

import numpy as np
from scipy.special import betaincc, gammaincinv

from fewshot_uq.runtime.errors import InputError
from fewshot_uq.sampling.episodes import Setting
from fewshot_uq.sampling.sampler import QUERIES, SHARES, Layout, draw_inside, uniforms

_MOST_REDRAWN = 0.01  # of episodes; more would no longer be the distribution that was asked for
_MOST_ATTEMPTS = 1000


def require_room(layout: Layout, setting: Setting, balance: float) -> None:
    """Refuse classes so small that their size, and not `balance`, would decide the shares."""
    room = layout.sizes - setting.n_shot
    if layout.groups is not None:  # the support set takes its groups with it
        rows = draw_inside(layout, setting, 0, range(200))
        barred = layout.groups_in(rows[:, :, : setting.n_shot])
        room = layout.room(layout.labels[rows[:, :, 0]], barred)
    shares = (room / setting.n_queries).clip(0, 1)
    overflows = setting.n_way * betaincc(balance, (setting.n_way - 1) * balance, shares).mean()
    if overflows > _MOST_REDRAWN:
        raise InputError(
            f"{layout.name}: at {setting} with a query balance of {balance:g}, a class would too "
            f"often need more queries than it can give (one can give {room.min()}). "
            "Lower --queries, or raise --query-balance."
        )


def _whole_counts(shares: np.ndarray, total: int) -> np.ndarray:
    """(E, N), rounded by largest remainder."""
    counts, remainders = np.divmod(total * shares / shares.sum(1, keepdims=True), 1)
    ranks = np.argsort(-remainders, kind="stable").argsort()
    return counts.astype(np.int64) + (ranks < total - counts.sum(1, keepdims=True))


def draw_queries(
    layout: Layout,
    setting: Setting,
    seed: int,
    episodes: range,
    balance: float,
    classes: np.ndarray,
    support: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their labels, both (E, N Q) and in class order, beside `support` (E, N, K)."""
    barred = layout.groups_in(support)
    room = layout.room(classes, barred)
    counts = np.zeros_like(classes, np.int64)
    is_pending = np.ones(len(episodes), bool)
    for attempt in range(_MOST_ATTEMPTS):
        drawn = uniforms((seed, SHARES, *setting, attempt), episodes, setting.n_way)[is_pending]
        counts[is_pending] = _whole_counts(gammaincinv(balance, drawn), setting.n_queries)
        is_pending[:] = (counts > room).any(1)
        if not is_pending.any():
            break
    rows = layout.draw_counted((seed, QUERIES, *setting), episodes, classes, counts, barred)
    return rows, np.indices(counts.shape)[1].ravel().repeat(counts.ravel()).reshape(rows.shape)
