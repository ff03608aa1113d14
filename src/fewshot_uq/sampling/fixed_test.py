"""CoOp's protocol: every class, a fixed test set as the queries, and only the support set drawn."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fewshot_uq.sampling import sampler
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.sampling.episodes import Episodes, Setting
from fewshot_uq.sampling.sampler import Layout


@dataclass(frozen=True, kw_only=True)
class FixedTest(EpisodeSet):
    """A label is the class's own number. OOD and shifted sets are used whole, like `test`."""

    test: Layout

    @classmethod
    def drawn(cls, n_shot: int, count: int, seed: int, inside: Layout, test: Layout) -> Self:
        """Without shots there is nothing to draw, and so one episode."""
        setting = Setting(len(inside.classes), n_shot, 0)
        inside.require(setting.n_way, n_shot, str(setting))
        support = np.empty((1, setting.n_way, 0), np.int64)
        if n_shot:
            support = inside.draw((seed, sampler.INSIDE, *setting), range(count), setting[:2])
        return cls.of(support, seed, inside, test)

    @classmethod
    def of(cls, support: np.ndarray, seed: int, inside: Layout, test: Layout) -> Self:
        """`support` is (E, N, K), with its classes in any order."""
        count, n_way, n_shot = support.shape
        order = inside.labels[support[:, :, :1]].argsort(1)
        given = {"support": np.take_along_axis(support, order, 1)}
        return cls(Setting(n_way, n_shot, 0), count, seed, inside, (), given=given, test=test)

    def __post_init__(self) -> None:
        if self.outliers:
            size = self.setting.n_way * self.setting.n_shot
            self.outliers.require(1, size, f"OOD training data for {self.setting}")

    @property
    def is_large(self) -> bool:
        return True

    def take(self, episodes: range) -> Episodes:
        def in_each(numbers: np.ndarray) -> np.ndarray:
            return np.tile(numbers, (len(episodes), 1))

        def labels(layout: Layout) -> np.ndarray:
            numbers = np.array([self.inside.classes.index(name) for name in layout.classes])
            return in_each(numbers.repeat(layout.sizes))

        return Episodes(
            classes=in_each(np.arange(self.setting.n_way)),
            support=self.given["support"][episodes.start : episodes.stop].astype(np.int64),
            query=in_each(self.test.rows_by_class)[:, None],
            labels=labels(self.test),
            ood=tuple(in_each(layout.rows_by_class) for layout in self.ood),
            outliers=self._drawn_outliers(episodes),
            shifted=tuple(in_each(layout.rows_by_class) for layout in self.shifted),
            shifted_labels=tuple(map(labels, self.shifted)),
        )
