"""All the episodes of one setting, produced a stretch at a time."""

import hashlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fewshot_uq.runtime.errors import InputError
from fewshot_uq.sampling import imbalance, sampler
from fewshot_uq.sampling.episodes import MAX_EPISODE_IMAGES, Episodes, Setting, is_large_fit
from fewshot_uq.sampling.sampler import Layout


@dataclass(frozen=True)
class EpisodeSet:
    """Rows that are `given` are used as they are. The standard sampler draws the rest."""

    setting: Setting
    count: int
    seed: int
    inside: Layout
    ood: tuple[Layout, ...]  # `inside` itself stands for held-out classes
    origin: str = f"standard sampler {sampler.SAMPLER_VERSION}"
    given: dict[str, np.ndarray] = field(default_factory=dict)  # by key in an episode file
    outliers: Layout | None = None  # OOD training data, as a single class
    query_balance: float | None = None  # the Dirichlet's concentration, for imbalanced queries
    ood_share: float = 0.5  # of the queries and one OOD set's images
    shifted: tuple[Layout, ...] = ()  # with the classes of `inside`, which itself stands for copies

    def __post_init__(self) -> None:
        n_way, n_shot, n_query = self.setting
        if "support" not in self.given:
            purpose = f"{self.setting} with {n_query} queries"
            self.inside.require(n_way, n_shot + n_query, purpose)
            if self.inside.groups is not None and n_shot:  # refuses a class that has too few
                each = np.arange(len(self.inside.classes))[:, None]
                self.inside.draw_support((), range(len(each)), each, self.setting)
        if self.query_balance and "query_labels" not in self.given:
            imbalance.require_room(self.inside, self.setting, self.query_balance)
        for layout in (x for x in self.shifted if x is not self.inside):
            layout.require(n_way, n_query, f"shifted queries for {self.setting}")
        if not 1 <= self.n_ood <= MAX_EPISODE_IMAGES:
            raise InputError(
                f"An OOD share of {self.ood_share:g} means {self.n_ood:,} OOD images at "
                f"{self.setting}. There must be 1 to {MAX_EPISODE_IMAGES:,}."
            )
        if self.outliers:
            self.outliers.require(1, n_way * n_shot, f"OOD training data for {self.setting}")
        for key, layout in zip(self.ood_keys, self.ood, strict=True):
            if key in self.given:
                continue
            classes, images = sampler.ood_shape(layout, n_way, self.n_ood)
            if layout is self.inside:
                layout.require(2 * n_way, images, f"{self.setting} with held-out classes as OOD")
            else:
                layout.require(classes, images, f"OOD data for {self.setting}")

    @property
    def n_ood(self) -> int:
        """The images that are drawn from each OOD set."""
        return round(self.setting.n_queries * self.ood_share / (1 - self.ood_share))

    @property
    def is_large(self) -> bool:
        """Then episodes are fitted one at a time, and their images are answered in blocks."""
        return is_large_fit(*self.setting[:2])

    @property
    def is_imbalanced(self) -> bool:
        return bool(self.query_balance) or "query_labels" in self.given

    @property
    def ood_keys(self) -> list[str]:
        return ood_keys(self.inside, self.ood)

    def take(self, episodes: range) -> Episodes:
        given = {
            key: x[episodes.start : episodes.stop].astype(np.int64) for key, x in self.given.items()
        }
        if "support" not in given:
            rows = sampler.draw_inside(self.inside, self.setting, self.seed, episodes)
            given["support"], given["query"] = np.split(rows, [self.setting.n_shot], axis=2)
        support, query = given["support"], given["query"]
        classes = self.inside.labels[(support if support.size else query)[:, :, 0]]
        labels = given.get("query_labels")
        if self.query_balance and labels is None:
            query, labels = imbalance.draw_queries(
                self.inside, self.setting, self.seed, episodes, self.query_balance, classes, support
            )
        ood = []
        for key, layout in zip(self.ood_keys, self.ood, strict=True):
            if key in given:
                ood.append(given[key])
            else:
                ood.append(self._drawn_ood(layout, episodes, classes, support))
        outliers = self._drawn_outliers(episodes)
        shifted = tuple(
            query if x is self.inside else self._stand_ins(x, episodes, classes, support, labels)
            for x in self.shifted
        )
        query = query.reshape(*support.shape[:2], -1)
        return Episodes(classes, support, query, tuple(ood), outliers, labels, shifted)

    def _drawn_ood(
        self, layout: Layout, episodes: range, classes: np.ndarray, support: np.ndarray
    ) -> np.ndarray:
        """(E, n_ood) beside `support` (E, N, K). Held-out images are not of `classes` (E, N)."""
        is_held_out = layout is self.inside
        key = self.seed, sampler.HELD_OUT if is_held_out else sampler.OOD, *self.setting
        shape = sampler.ood_shape(layout, self.setting.n_way, self.n_ood)
        rows = layout.draw(key, episodes, shape, excluded=classes if is_held_out else None)
        if layout.groups is not None:
            barred = self.inside.groups_in(support)
            rows = sampler.redrawn(layout, (*key, sampler.GROUPED), episodes, rows, barred)
        # Where there are too many, the last classes give up one image each.
        order = np.arange(shape[0])[:, None] + shape[0] * np.arange(shape[1])
        return rows[:, order < self.n_ood].copy()

    def _drawn_outliers(self, episodes: range) -> np.ndarray | None:
        """(E, N K): as many as the support set has."""
        if self.outliers is None:
            return None
        key = self.seed, sampler.OUTLIERS, *self.setting
        shape = 1, self.setting.n_way * self.setting.n_shot
        return self.outliers.draw(key, episodes, shape)[:, 0]

    def _stand_ins(
        self,
        layout: Layout,
        episodes: range,
        classes: np.ndarray,
        support: np.ndarray,
        labels: np.ndarray | None,
    ) -> np.ndarray:
        """(E, N Q): for each query, an image of its class from another source."""
        counts = np.full_like(classes, self.setting.n_query)
        if labels is not None:
            counts = (labels[:, None] == np.arange(self.setting.n_way)[:, None]).sum(2)
        key = self.seed, sampler.SHIFTED, *self.setting
        barred = self.inside.groups_in(support)
        if layout.groups is None:  # it shows nothing of the support set: bar a number it lacks
            barred = np.full((len(support), 1), len(layout.labels))
        return layout.draw_counted(key, episodes, classes, counts, barred)

    def refuse_split_groups(self, where: object) -> None:
        """For episodes that were drawn elsewhere."""
        layouts = {"query": self.inside} | dict(zip(self.ood_keys, self.ood, strict=True))
        for key, layout in layouts.items():
            if layout.groups is None or key not in self.given:
                continue
            for number in range(self.count):
                support = self.inside.group_of_rows[self.given["support"][number]]
                if np.isin(layout.groups[self.given[key][number]], support).any():
                    raise InputError(
                        f"{where}: episode {number} has images of one group of {self.inside.name}, "
                        "such as a patient or the copies of one original, in both 'support' and "
                        f"'{key}'. Let fewshot-uq draw the episodes, which keeps groups apart."
                    )

    def fingerprints(self) -> dict[str, Any]:
        """SHA-256 of each array as little-endian int32 in C order, cut to 16 digits."""
        digests = {key: hashlib.sha256() for key in ("support", "query", *self.ood_keys)}
        for start in range(0, self.count, 1000):
            episodes = self.take(range(self.count)[start : start + 1000])
            arrays = episodes.support, episodes.query, *episodes.ood
            for digest, rows in zip(digests.values(), arrays, strict=True):
                digest.update(rows.astype("<i4").tobytes())
        return {key: digest.hexdigest()[:16] for key, digest in digests.items()}


def ood_keys(inside: Layout, ood: tuple[Layout, ...]) -> list[str]:
    """Each OOD set's key in an episode file: `held_out`, or `ood`, `ood_2`, ... in order."""
    keys = iter(["ood", *(f"ood_{number}" for number in range(2, len(ood) + 1))])
    return ["held_out" if layout is inside else next(keys) for layout in ood]
