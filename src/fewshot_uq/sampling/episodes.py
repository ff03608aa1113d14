"""The shape of an episode, and a run of episodes as arrays."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fewshot_uq.runtime.errors import InputError

MAX_EPISODE_IMAGES = 50_000  # N (K + Q)
MAX_SUPPORT_IMAGES = 5_000  # N K, the side of the Gram matrix
MAX_SUPPORT_LOGITS = 1_000_000  # N^2 K, which the solver's memory grows with


class Setting(NamedTuple):
    n_way: int
    n_shot: int
    n_query: int  # 0 with a fixed test set, from which nothing is drawn

    @property
    def name(self) -> str:
        return setting_name(self.n_way, self.n_shot)

    @property
    def n_queries(self) -> int:
        """Of all classes together."""
        return self.n_way * self.n_query

    def __str__(self) -> str:
        return f"{self.n_way}-way {self.n_shot}-shot"


def setting_name(n_way: int, n_shot: int) -> str:
    return f"{n_way}w{n_shot}s"


def parse_setting_name(name: str) -> tuple[int, int] | None:
    match = re.fullmatch(r"([0-9]+)w([0-9]+)s", name)
    return (int(match[1]), int(match[2])) if match else None


def is_large_fit(n_way: int, n_shot: int) -> bool:
    support = n_way * n_shot
    return support > MAX_SUPPORT_IMAGES or n_way * support > MAX_SUPPORT_LOGITS


def make_setting(n_way: int, n_shot: int, n_query: int | None = None) -> Setting:
    """By default with the published protocol's max(15, K) queries a class."""
    setting = Setting(n_way, n_shot, n_query or max(15, n_shot))
    if n_way * (n_shot + setting.n_query) > MAX_EPISODE_IMAGES:
        raise InputError(
            f"{setting} episodes are past the limits: {MAX_EPISODE_IMAGES:,} images an episode. "
            "Use fewer ways, shots or queries."
        )
    return setting


@dataclass(frozen=True)
class Episodes:
    """Row numbers. An image's label is its position on the N axis, unless `labels` give it."""

    classes: np.ndarray  # (E, N): the in-distribution class that each label stands for
    support: np.ndarray  # (E, N, K) into the in-distribution pool
    query: np.ndarray  # (E, N, Q) into the same, or (E, 1, all) into a fixed test set
    ood: tuple[np.ndarray, ...]  # for each OOD set, (E, n) into its pool
    outliers: np.ndarray | None = None  # (E, N K) into the OOD training pool
    labels: np.ndarray | None = None  # (E, N Q), of imbalanced queries
    shifted: tuple[np.ndarray, ...] = ()  # for each shift, the queries' stand-ins in its pool
    shifted_labels: tuple[np.ndarray, ...] = ()  # of each, where they are not the queries'

    def __len__(self) -> int:
        return len(self.support)

    def __getitem__(self, part: slice) -> "Episodes":
        def cut(rows: Any) -> Any:
            return tuple(map(cut, rows)) if isinstance(rows, tuple) else rows[part]

        arrays = {key: cut(x) for key, x in vars(self).items() if x is not None}
        return Episodes(**arrays)
