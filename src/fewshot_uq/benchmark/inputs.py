"""A run's data sets: opened, screened, and checked against each other."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fewshot_uq.benchmark.config import Config
from fewshot_uq.data.pool import Pool
from fewshot_uq.data.screening import Screened, screen
from fewshot_uq.data.source import Source
from fewshot_uq.errors import InputError, listed
from fewshot_uq.progress import log
from fewshot_uq.sampling.sampler import Layout


@dataclass(frozen=True, eq=False)
class DataSet:
    label: str
    source: Source
    screened: Screened

    @property
    def pool(self) -> Pool:
        return self.screened.pool

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.label, self.pool.labels, self.pool.classes)

    def description(self) -> dict[str, Any]:
        return {
            "name": self.label,
            "form": self.pool.form,
            "split": self.pool.split,
            "rows": len(self.pool.labels),
            "classes": list(self.pool.classes),
            "resolution": self.screened.resolution,
            "skipped": self.screened.skipped,
            "published_file": self.pool.facts.get("published_file"),
        }


@dataclass(frozen=True)
class Inputs:
    inside: DataSet
    ood: dict[str, DataSet]  # by label; held-out classes are `inside` itself

    @property
    def distinct(self) -> list[DataSet]:
        return list(dict.fromkeys([self.inside, *self.ood.values()]))


def open_data_set(source: Source, config: Config) -> DataSet:
    pool = source.open(config.data_root)
    screened = screen(
        pool.cut_to_smallest_class() if config.equal_class_sizes else pool, config.skip_corrupt
    )
    pool = screened.pool
    size = f"{len(pool.labels):,} rows in {len(pool.classes)} classes"
    log.info("%s: %s; %s; %s.", source.label, pool.form, pool.split, size)
    return DataSet(source.label, source, screened)


def refuse_overlap(first: DataSet, second: DataSet, remedy: str) -> None:
    """Refuse if a class of `second` is mostly made of rows that `first` has too."""
    known = set(first.screened.digests)
    is_shared = np.array([digest in known for digest in second.screened.digests])
    shared = np.bincount(second.pool.labels, is_shared)
    if classes := [
        second.pool.classes[c] for c in np.flatnonzero(2 * shared > second.layout.sizes)
    ]:
        raise InputError(
            f"{first.label} and {second.label} share the class(es) {listed(classes)}. {remedy}"
        )
    if is_shared.any():
        log.warning(
            "%s has %d image(s) that are also in %s.", second.label, is_shared.sum(), first.label
        )


def open_inputs(config: Config) -> Inputs:
    inside = open_data_set(config.id, config)
    ood = {s.label: inside if s.is_held_out else open_data_set(s, config) for s in config.ood}
    inputs = Inputs(inside, ood)
    for outside in inputs.distinct[1:]:
        refuse_overlap(inside, outside, "Choose other classes (SOURCE@a,b,c), or --ood held-out.")
    return inputs
