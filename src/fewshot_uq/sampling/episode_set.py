"""All the episodes of one setting, produced a stretch at a time."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fewshot_uq.sampling import sampler
from fewshot_uq.sampling.episodes import Episodes, Setting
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

    def __post_init__(self) -> None:
        n_way, n_shot, n_query = self.setting
        if "support" not in self.given:
            purpose = f"{self.setting} with {n_query} queries"
            self.inside.require(n_way, n_shot + n_query, purpose)
        if self.outliers:
            self.outliers.require(1, n_way * n_shot, f"OOD training data for {self.setting}")
        for key, layout in zip(self.ood_keys, self.ood, strict=True):
            if key in self.given:
                continue
            if layout is self.inside:
                layout.require(2 * n_way, n_query, f"{self.setting} with held-out classes as OOD")
            else:
                layout.require(
                    *sampler.ood_shape(layout, self.setting), f"OOD data for {self.setting}"
                )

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
        ood = []
        for key, layout in zip(self.ood_keys, self.ood, strict=True):
            arguments = layout, self.setting, self.seed, episodes
            if key in given:
                ood.append(given[key])
            elif layout is self.inside:
                ood.append(sampler.draw_held_out(*arguments, given["support"]))
            else:
                ood.append(sampler.draw_ood(*arguments))
        outliers = None
        if self.outliers:
            outliers = sampler.draw_outliers(self.outliers, self.setting, self.seed, episodes)
        return Episodes(given["support"], given["query"], tuple(ood), outliers)

    def _stretches(self) -> Iterator[Episodes]:
        for start in range(0, self.count, 1000):
            yield self.take(range(start, min(start + 1000, self.count)))

    def fingerprints(self) -> dict[str, Any]:
        """SHA-256 of each array as little-endian int32 in C order, cut to 16 digits."""
        digests = {key: hashlib.sha256() for key in ("support", "query", *self.ood_keys)}
        for episodes in self._stretches():
            arrays = episodes.support, episodes.query, *episodes.ood
            for digest, rows in zip(digests.values(), arrays, strict=True):
                digest.update(rows.astype("<i4").tobytes())
        return {key: digest.hexdigest()[:16] for key, digest in digests.items()}


def ood_keys(inside: Layout, ood: tuple[Layout, ...]) -> list[str]:
    """Each OOD set's key in an episode file: `held_out`, or `ood`, `ood_2`, ... in order."""
    keys = iter(["ood", *(f"ood_{number}" for number in range(2, len(ood) + 1))])
    return ["held_out" if layout is inside else next(keys) for layout in ood]
