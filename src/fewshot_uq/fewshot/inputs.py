"""A run's data sets: opened, screened, and checked against each other."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial

import numpy as np

from fewshot_uq.config.fewshot import Config
from fewshot_uq.config.source import Source
from fewshot_uq.data.data_set import DataSet, ood_part, unseen_part
from fewshot_uq.data.giveaways import refuse_lookalikes, refuse_other_scale
from fewshot_uq.data.groups import MOST_REPEATS, rows_of_same_group
from fewshot_uq.fewshot.shifts import Shifted, copied_rows, open_shifted, whole_shifted
from fewshot_uq.methods.base import Needs
from fewshot_uq.runtime.errors import InputError, MissingSplitError, listed
from fewshot_uq.runtime.progress import log
from fewshot_uq.sampling.sampler import Layout


@dataclass(frozen=True)
class Inputs:
    inside: DataSet
    ood: dict[str, DataSet]  # by label; held-out classes are `inside` itself
    outliers: DataSet | None = None  # OOD training data
    base: DataSet | None = None  # for the base-center transforms, and for heads that learn
    calibration: DataSet | None = None  # for fitted steps, and for heads that learn
    shifted: dict[str, DataSet] = field(default_factory=dict)  # by label
    test: DataSet | None = None  # fixed queries; `inside` then gives the support sets alone
    val: DataSet | None = None  # validation images of the same classes
    named: tuple[DataSet, ...] = ()  # those whose classes' text the heads are given

    @property
    def queried(self) -> DataSet:
        return self.test or self.inside

    @property
    def fixed(self) -> dict[str, DataSet]:
        """By config key."""
        return {key: data for key in ("test", "val") if (data := getattr(self, key))}

    @property
    def unseen(self) -> dict[str, DataSet]:
        """What heads and steps learn from, by config key."""
        return {key: data for key in _UNSEEN if (data := getattr(self, key))}

    @property
    def distinct(self) -> list[DataSet]:
        sets = [self.inside, *self.ood.values(), *self.unseen.values(), *self.shifted.values()]
        return list(dict.fromkeys([*sets, *self.fixed.values()]))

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
        groups = inside.group_of_rows[rows]
        return np.where(rows < 0, len(inside.pool.labels), groups)  # no support image's number

    @property
    def ood_layouts(self) -> tuple[Layout, ...]:
        return tuple(self.layouts[data] for data in self.ood.values())

    @property
    def shifted_layouts(self) -> tuple[Layout, ...]:
        return tuple(
            self.layouts[self.inside if isinstance(data, Shifted) and data.is_row_for_row else data]
            for data in self.shifted.values()
        )


def open_data_set(source: Source, config: Config, part: str | None = None) -> DataSet:
    """`part` is the split by image to take, if the source has such. A test set is never cut."""
    is_cut = config.equal_class_sizes and part in (None, "base")
    data = DataSet.open(source, config.data_root, config.skip_corrupt, is_cut, part)
    log.info("%s", data)
    return data


def _open_same_classes(source: Source, config: Config, inside: DataSet, part: str) -> DataSet:
    """Classes that are listed for `--id` hold here too."""
    if isinstance(config.id.classes, tuple) and source.classes is None:
        source = source.model_copy(update={"classes": inside.pool.classes, "name": source.label})
    data = open_data_set(source, config, part)
    if others := [name for name in data.pool.classes if name not in inside.pool.classes]:
        raise InputError(
            f"{data.label} has the class(es) {listed(others, 3)}, which {inside.label} lacks: it "
            f"has {listed(inside.pool.classes, 3)}. Name them alike, or list some (SOURCE@a,b,c)."
        )
    return data


def _apart_from(data: DataSet, tested: DataSet) -> DataSet:
    """A published split repeats a few images. Those go, so that the test set stays whole."""
    copied = copied_rows(data, tested)
    count = int((copied >= 0).sum())
    if count > MOST_REPEATS * min(len(copied), len(data.pool.labels)):
        raise InputError(
            f"{tested.label} overlaps {data.label}: {count:,} of its images are there too, or "
            "copies of them, or others of their group, such as a patient. Split the images anew."
        )
    groups = data.group_of_rows
    is_shared = np.isin(groups, groups[copied[copied >= 0]])
    is_shared |= data.is_also_in(tested)
    return data.without(is_shared, f"that are also in {tested.label}")


def _with_fixed_test(config: Config, source: Source) -> Inputs:
    inside = open_data_set(config.id, config, "base")
    refuse_lookalikes(inside)
    open_data = partial(_open_same_classes, config=config, inside=inside, part="test")
    test = open_data(source)
    val = open_data(config.val, part="val") if config.val else None
    shifted = {shift.label: whole_shifted(shift, test, open_data) for shift in config.shift}
    named = (shifted[x.label] for x in config.shift if isinstance(x, Source))
    for tested in test, *named:
        inside = _apart_from(inside, tested)
        val = val and _apart_from(val, tested)
    val = val and _apart_from(val, inside)
    ood = {}
    for other in config.ood:
        outside = _open_ood(other, test, config)
        for known in filter(None, [inside, val]):
            is_related = rows_of_same_group(known.pool, outside.pool) >= 0
            outside = outside.without(is_related, f"of a group of {known.label}")
            outside = ood_part(outside, known)
        ood[other.label] = outside
    return Inputs(inside, ood, shifted=shifted, test=test, val=val)


def _with_drawn_queries(config: Config) -> Inputs:
    inside = open_data_set(config.id, config)
    refuse_lookalikes(inside)
    ood = {source.label: _open_ood(source, inside, config) for source in config.ood}
    open_data = partial(open_data_set, config=config)
    shifted = {shift.label: open_shifted(shift, inside, open_data) for shift in config.shift}
    return Inputs(inside, ood, shifted=dict(shifted))


_UNSEEN = {  # by key: its split of the in-distribution source, and what needs it
    "outliers": ("val", "Prior Networks need OOD training data, by default validation classes"),
    "base": ("base", "A head that learns or has base-center needs the base classes"),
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
    if config.test and fits_steps and not config.val:
        raise InputError("With --test, steps are fitted on validation images. Name them: --val.")
    inputs = _with_fixed_test(config, config.test) if config.test else _with_drawn_queries(config)
    tested = replace(inputs, shifted={}).distinct
    needs = needs or Needs()
    fits_steps &= not config.test  # on classes of their own
    is_needed = needs._replace(calibration=needs.calibration or fits_steps)._asdict()
    unseen = {key: _open_unseen(config, key, tested) for key in _UNSEEN if is_needed[key]}
    if fits_steps and needs.outliers:
        remedy = "A Prior Network cannot be calibrated on its outliers: set --outliers SOURCE@base."
        unseen["outliers"] = unseen_part(unseen["outliers"], unseen["calibration"], remedy)
    named = (inputs.inside, unseen["calibration"]) if fits_steps else (inputs.inside,)
    return replace(inputs, **unseen, named=named if needs.text else ())  # type: ignore[arg-type]
