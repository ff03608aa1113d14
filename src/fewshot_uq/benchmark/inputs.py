"""A run's data sets: opened, screened, and checked against each other."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from fewshot_uq.benchmark.config import Config
from fewshot_uq.data.pool import Pool
from fewshot_uq.data.screening import Screened, screen
from fewshot_uq.data.source import Source
from fewshot_uq.errors import InputError, MissingSplitError, listed
from fewshot_uq.progress import log
from fewshot_uq.sampling.sampler import Layout

# Unrelated data sets often share names such as "cat", but not ImageNet's or CUB's.
_IDENTIFYING_NAME = re.compile(r"n[0-9]{8}|[0-9]{3}\..+")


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
    outliers: DataSet | None = None  # OOD training data

    @property
    def distinct(self) -> list[DataSet]:
        return list(filter(None, dict.fromkeys([self.inside, *self.ood.values(), self.outliers])))


def open_data_set(source: Source, config: Config) -> DataSet:
    pool = source.open(config.data_root)
    screened = screen(
        pool.cut_to_smallest_class() if config.equal_class_sizes else pool, config.skip_corrupt
    )
    pool = screened.pool
    size = f"{len(pool.labels):,} rows in {len(pool.classes)} classes"
    log.info("%s: %s; %s; %s.", source.label, pool.form, pool.split, size)
    return DataSet(source.label, source, screened)


def _shared_names(first: DataSet, second: DataSet) -> set[str]:
    """Numbers say nothing, since each file counts from 0; nor does an unsorted folder's name."""
    if (
        min(len(first.pool.classes), len(second.pool.classes)) == 1
        and first.source.source != second.source.source
    ):
        return set()
    return {name for name in {*first.pool.classes} & {*second.pool.classes} if not name.isdecimal()}


def refuse_overlap(
    first: DataSet, second: DataSet, remedy: str, may_share_names: bool = False
) -> None:
    """Refuse if `second` has one of `first`'s classes, by name or by most of its images."""
    known = set(first.screened.digests)
    is_shared = np.array([digest in known for digest in second.screened.digests])
    shared = np.bincount(second.pool.labels, is_shared)
    classes = {second.pool.classes[c] for c in np.flatnonzero(2 * shared > second.layout.sizes)}
    alike = _shared_names(first, second)
    classes |= set(filter(_IDENTIFYING_NAME.fullmatch, alike)) if may_share_names else alike
    if classes:
        names = listed(sorted(classes))
        raise InputError(f"{first.label} and {second.label} share the class(es) {names}. {remedy}")
    if alike:
        log.warning(
            "%s and %s both have the class(es) %s.",
            first.label,
            second.label,
            listed(sorted(alike)),
        )
    if is_shared.any():
        log.warning(
            "%s has %d image(s) that are also in %s.", second.label, is_shared.sum(), first.label
        )


def _open_outliers(config: Config, tested: list[DataSet]) -> DataSet:
    if config.outliers is not None:
        outliers = open_data_set(config.outliers, config)
    else:
        try:
            outliers = open_data_set(
                config.id.model_copy(update={"classes": "val", "name": None}), config
            )
        except MissingSplitError as error:
            raise InputError(
                "Prior Networks need OOD training data, by default validation classes, but "
                f"{error.fact} Name it with --outliers."
            ) from error
    for data in tested:
        refuse_overlap(data, outliers, "OOD training data must be unseen in tests: set --outliers.")
    return outliers


def open_inputs(config: Config, needs_outliers: bool = False) -> Inputs:
    inside = open_data_set(config.id, config)
    ood = {s.label: inside if s.is_held_out else open_data_set(s, config) for s in config.ood}
    tested = Inputs(inside, ood).distinct
    for outside in tested[1:]:
        # Another source may show the same things in another style, which is a kind of OOD too.
        is_other = outside.source.source != inside.source.source
        refuse_overlap(
            inside, outside, "Choose other classes (SOURCE@a,b,c), or --ood held-out.", is_other
        )
    return Inputs(inside, ood, _open_outliers(config, tested) if needs_outliers else None)
