"""A run's data sets: opened, screened, and checked against each other."""

from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from fewshot_uq.config.fewshot import Config
from fewshot_uq.config.source import Source
from fewshot_uq.data.data_set import DataSet, ood_part, unseen_part
from fewshot_uq.data.giveaways import refuse_lookalikes, refuse_other_scale
from fewshot_uq.data.groups import rows_of_same_group
from fewshot_uq.fewshot.shifts import Shifted, open_shifted
from fewshot_uq.methods.base import Needs
from fewshot_uq.runtime.errors import InputError, MissingSplitError
from fewshot_uq.runtime.progress import log
from fewshot_uq.sampling.sampler import Layout


@dataclass(frozen=True)
class Inputs:
    inside: DataSet
    ood: dict[str, DataSet]  # by label; held-out classes are `inside` itself
    outliers: DataSet | None = None  # OOD training data
    base: DataSet | None = None  # for the base-center transforms, and for heads that learn
    calibration: DataSet | None = None  # for fitted steps, and for heads that learn
    shifted: dict[str, Shifted] = field(default_factory=dict)  # by label

    @property
    def unseen(self) -> dict[str, DataSet]:
        """What heads and steps learn from, by config key."""
        return {key: data for key in _UNSEEN if (data := getattr(self, key))}

    @property
    def distinct(self) -> list[DataSet]:
        sets = [self.inside, *self.ood.values(), *self.unseen.values(), *self.shifted.values()]
        return list(dict.fromkeys(sets))

    @cached_property
    def layouts(self) -> dict[DataSet, Layout]:
        """One object for each data set: sampling knows held-out classes by that identity."""
        return {
            data: Layout(data.label, data.pool.labels, data.pool.classes, self._groups(data))
            for data in self.distinct
        }

    def _groups(self, data: DataSet) -> np.ndarray | None:
        """Its own, if episodes are drawn from it. Else the in-distribution ones that it shows."""
        inside = self.inside
        if data in (inside, self.base, self.calibration):
            return data.groups
        if isinstance(data, Shifted) and not data.is_row_for_row:
            rows = data.originals
        elif data in self.ood.values():
            rows = rows_of_same_group(inside.pool, data.pool)
        else:
            return None
        if (rows < 0).all():
            return None
        groups = rows if inside.groups is None else inside.groups[rows]
        return np.where(rows < 0, len(inside.pool.labels), groups)  # no support image's number

    @property
    def ood_layouts(self) -> tuple[Layout, ...]:
        return tuple(self.layouts[data] for data in self.ood.values())

    @property
    def shifted_layouts(self) -> tuple[Layout, ...]:
        sets = (self.inside if x.is_row_for_row else x for x in self.shifted.values())
        return tuple(self.layouts[data] for data in sets)


def open_data_set(source: Source, config: Config) -> DataSet:
    data = DataSet.open(source, config.data_root, config.skip_corrupt, config.equal_class_sizes)
    log.info("%s", data)
    return data


_UNSEEN = {  # by key: its split of the in-distribution source, and what needs it
    "outliers": ("val", "Prior Networks need OOD training data, by default validation classes"),
    "base": ("base", "A head needs the base classes"),
    "calibration": ("val", "A step or a head learns on other classes, by default validation ones"),
}


def _open_unseen(config: Config, key: str, tested: list[DataSet]) -> DataSet:
    split, need = _UNSEEN[key]
    given = getattr(config, key)
    try:
        unseen = open_data_set(given or config.id.at_split(split), config)
    except MissingSplitError as error:
        if given:
            raise
        raise InputError(f"{need}, but {error.fact} Name them with --{key}.") from error
    remedy = f"What is learnt from must be unseen in tests: set --{key}."
    for data in tested:
        unseen = unseen_part(unseen, data, remedy)
    return unseen


def _open_ood(source: Source, inside: DataSet, config: Config) -> DataSet:
    if source.is_held_out:
        return inside
    outside = ood_part(open_data_set(source, config), inside)
    refuse_other_scale(inside, outside)
    return outside


def open_inputs(config: Config, needs: Needs | None = None, fits_steps: bool = False) -> Inputs:
    inside = open_data_set(config.id, config)
    refuse_lookalikes(inside)
    ood = {source.label: _open_ood(source, inside, config) for source in config.ood}
    tested = Inputs(inside, ood).distinct
    needs = needs or Needs()
    is_needed = needs._replace(calibration=needs.calibration or fits_steps)._asdict()
    unseen = {key: _open_unseen(config, key, tested) for key in _UNSEEN if is_needed[key]}
    if fits_steps and needs.outliers:
        remedy = "A Prior Network cannot be calibrated on its outliers: set --outliers SOURCE@base."
        unseen["outliers"] = unseen_part(unseen["outliers"], unseen["calibration"], remedy)
    open_data = partial(open_data_set, config=config)
    shifted = {shift.label: open_shifted(shift, inside, open_data) for shift in config.shift}
    return Inputs(inside, ood, **unseen, shifted=shifted)
