"""The standard sampler: episode i depends on the seed, the setting, the class sizes and i alone."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.sampling.draw import draw_counted, draw_grouped_support, draw_rows, draw_uniforms
from fewshot_uq.sampling.episodes import Setting

SAMPLER_VERSION = 1
# Independent streams of random numbers.
INSIDE, OOD, HELD_OUT, OUTLIERS, DISJOINT, SHARES, QUERIES, SHIFTED, ORDER, GROUPED = range(10)
_GROUPS_REMEDY = (
    "Images of one group, such as a patient or the copies of one original, never stand on both "
    "sides. Add groups, list other classes (SOURCE@a,b,c), or lower --shots or --queries."
)


@dataclass(frozen=True)
class Layout:
    """Which rows each class has: all that sampling needs to know of a pool.

    `groups` (n,) numbers the rows that show one thing. An OOD or shifted set has them only if it
    shows something of the in-distribution set, and then uses that set's numbers.
    """

    name: str
    labels: np.ndarray
    classes: tuple[str, ...]
    groups: np.ndarray | None = None

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.bincount(self.labels)

    @cached_property
    def rows_by_class(self) -> np.ndarray:
        return np.argsort(self.labels, kind="stable")

    @cached_property
    def starts(self) -> np.ndarray:
        """Where each class begins in `rows_by_class`, and where the last one ends."""
        return np.concatenate([[0], self.sizes.cumsum()])

    @cached_property
    def group_of_rows(self) -> np.ndarray:
        return np.arange(len(self.labels)) if self.groups is None else self.groups

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(self.labels.astype("<i8").tobytes()).hexdigest()[:24]

    def require(self, classes: int, images: int, purpose: str) -> None:
        if len(self.classes) < classes:
            raise InputError(
                f"{self.name} has {len(self.classes)} class(es) ({listed(self.classes, 5)}), "
                f"but {purpose} needs {classes}. Use more classes or fewer --ways."
            )
        pairs = zip(self.classes, self.sizes, strict=True)
        if short := [f"'{name}' has {size}" for name, size in pairs if size < images]:
            raise InputError(
                f"{self.name}: {purpose} needs {images} images a class, but {listed(short, 5)}. "
                "Add images, list the classes to use (SOURCE@a,b,c), or lower --shots or --queries."
            )

    def draw(
        self,
        key: tuple[int, ...],
        episodes: range,
        shape: tuple[int, int],
        excluded: np.ndarray | None = None,
    ) -> np.ndarray:
        """Distinct rows (E, classes, images) for `shape` = (classes, images)."""
        if excluded is None:
            excluded = np.empty((len(episodes), 0), np.int64)
        self.require(shape[0] + excluded.shape[1], shape[1], "an episode")
        drawn = np.empty((len(episodes), *shape), np.int64)
        excluded = np.ascontiguousarray(excluded, np.int64)
        draw_rows(
            np.array(key, np.uint64),
            episodes.start,
            self.rows_by_class,
            self.starts,
            excluded,
            drawn,
        )
        return drawn

    def draw_support(
        self, key: tuple[int, ...], episodes: range, classes: np.ndarray, setting: Setting
    ) -> np.ndarray:
        """(E, N, K) from `classes` (E, N), such that the other groups can supply the queries."""
        groups = self.group_of_rows
        drawn = np.empty((*classes.shape, setting.n_shot), np.int64)
        failed = draw_grouped_support(
            np.array(key, np.uint64),
            episodes.start,
            rows=self.rows_by_class,
            starts=self.starts,
            groups=groups,
            group_labels=self.labels[np.argsort(groups)].astype(np.int64),
            group_starts=np.concatenate([[0], np.bincount(groups).cumsum()]),
            classes=np.ascontiguousarray(classes, np.int64),
            n_query=setting.n_query,
            drawn=drawn,
        )
        if failed >= 0:
            count = len(np.unique(groups[self.labels == failed]))
            raise InputError(
                f"{self.name}: the {self.sizes[failed]} images of '{self.classes[failed]}' are in "
                f"{count} group(s), too few for {setting.n_shot} shot(s) and {setting.n_query} "
                f"queries. {_GROUPS_REMEDY}"
            )
        return drawn

    def room(self, classes: np.ndarray, barred: np.ndarray) -> np.ndarray:
        """(E, N): the rows that each of `classes` has outside the groups `barred` (E, any)."""
        groups = self.group_of_rows
        count = max(groups.max(), barred.max()) + 1
        sizes = csr_array((np.ones_like(groups), (groups, self.labels)), (count, len(self.classes)))
        episodes = np.indices(barred.shape)[0]
        marks = np.ones(barred.size, bool), (episodes.ravel(), barred.ravel())
        taken = csr_array(marks, (len(barred), count)) @ sizes
        return self.sizes[classes] - taken[episodes[:, :1], classes].toarray()

    def draw_counted(
        self,
        key: tuple[int, ...],
        episodes: range,
        classes: np.ndarray,
        counts: np.ndarray,
        barred: np.ndarray,
    ) -> np.ndarray:
        """(E, total): `counts` (E, N) rows of `classes`, of no group in `barred` (E, any)."""
        if (is_short := counts > self.room(classes, barred)).any():
            name = self.classes[classes[is_short][0]]
            fault = f"{self.name}: '{name}' has too few images for {counts[is_short][0]} queries"
            if self.groups is None:
                raise InputError(f"{fault}.")
            raise InputError(f"{fault} outside the support set's groups. {_GROUPS_REMEDY}")
        wanted = (np.ascontiguousarray(x, np.int64) for x in (classes, counts, barred))
        stream = np.array(key, np.uint64), episodes.start
        return draw_counted(*stream, self.rows_by_class, self.starts, self.group_of_rows, *wanted)

    def groups_in(self, rows: np.ndarray) -> np.ndarray:
        """(E, any), of rows (E, ...). No rows at all get a number that no group has."""
        if not rows.size:
            return np.full((len(rows), 1), len(self.labels) + 1)
        return self.group_of_rows[rows].reshape(len(rows), -1)


def uniforms(key: tuple[int, ...], episodes: range, count: int) -> np.ndarray:
    """(E, count), strictly between 0 and 1."""
    drawn = np.empty((len(episodes), count))
    draw_uniforms(np.array(key, np.uint64), episodes.start, drawn)
    return drawn


def draw_inside(layout: Layout, setting: Setting, seed: int, episodes: range) -> np.ndarray:
    """(E, N, K + Q): each class's support rows, then its queries."""
    shape = setting.n_way, setting.n_shot + setting.n_query
    rows = layout.draw((seed, INSIDE, *setting), episodes, shape)
    return by_group(layout, setting, seed, episodes, rows)


def by_group(
    layout: Layout, setting: Setting, seed: int, episodes: range, rows: np.ndarray
) -> np.ndarray:
    """`rows` (E, N, K + Q), or where there are groups, others of the same classes."""
    if layout.groups is None or setting.n_shot == 0:
        return rows
    classes = layout.labels[rows[:, :, 0]]
    support = layout.draw_support((seed, GROUPED, *setting), episodes, classes, setting)
    key = seed, QUERIES, *setting
    query = redrawn(layout, key, episodes, rows[:, :, setting.n_shot :], layout.groups_in(support))
    return np.concatenate([support, query], 2)


def redrawn(
    layout: Layout, key: tuple[int, ...], episodes: range, rows: np.ndarray, barred: np.ndarray
) -> np.ndarray:
    """As many rows (E, classes, images) of the same classes, of no group in `barred` (E, any)."""
    classes = layout.labels[rows[:, :, 0]]
    counts = np.full_like(classes, rows.shape[2])
    return layout.draw_counted(key, episodes, classes, counts, barred).reshape(rows.shape)


def ood_shape(layout: Layout, n_way: int, count: int) -> tuple[int, int]:
    """N classes that hold `count` images, or all from a set that is not divided into classes."""
    return (1, count) if len(layout.classes) == 1 else (n_way, -(-count // n_way))
