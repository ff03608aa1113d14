"""Keeping each data set from leaking into another, or giving itself away."""

from collections.abc import Iterator

from fewshot_uq.config.networks import NetworkConfig
from fewshot_uq.data.data_set import DataSet, ood_part, refuse_overlap
from fewshot_uq.data.giveaways import WIDE, refuse_other_scale
from fewshot_uq.data.groups import rows_of_same_group
from fewshot_uq.data.splits import named_split
from fewshot_uq.networks.loading import Loaded
from fewshot_uq.runtime.errors import InputError, listed


def _origin(data: DataSet) -> object:
    """The same for every split of one source."""
    if data.pool.form.startswith("torchvision"):
        return data.pool.form
    return data.screened.origin or id(data.source.data)


def _class_names(data: DataSet) -> set[str]:
    """A split of unsorted images has one class, which is named after the split."""
    names = data.pool.classes
    return {"unsorted"} if len(names) == 1 and named_split(names[0]) else set(names)


def _refuse_other_split(first: Loaded, second: Loaded, remedy: str) -> None:
    """Another split of one source has other images, but it is no other distribution."""
    if _origin(first) == _origin(second) and (shared := _class_names(first) & _class_names(second)):
        names = listed(sorted(shared))
        raise InputError(f"{first.label} and {second.label} share the class(es) {names}. {remedy}")


def untrained_part(test: Loaded, train: Loaded) -> Loaded:
    """Without the training examples, and the other images of their groups."""
    is_same = test.is_also_in(train)
    is_shared = is_same | (rows_of_same_group(train.pool, test.pool) >= 0)
    what = "are training examples"
    if is_shared.sum() > is_same.sum():
        what = "share a group, such as a patient or an original, with training examples"
    if is_shared.mean() > 0.5:
        raise InputError(
            f"{is_shared.sum():,} of the {len(test.inputs):,} test examples {what} of "
            f"{train.label}. Give it a train and a test folder that keep them apart, or name "
            "other images with --test."
        )
    return test.without(is_shared, f"that {what}")


def outside_part(outside: Loaded, train: Loaded, tests: list[Loaded]) -> Loaded:
    """`tests` are the clean test data and each shift of them."""
    for inside in train, *tests:
        _refuse_other_split(inside, outside, "Choose other classes (SOURCE@a,b,c).")
        outside = ood_part(outside, inside)
    if train.inputs[0].numel() >= WIDE:  # narrower rows may be raw values, with OOD ones far away
        refuse_other_scale(train, outside)
    return outside


def refuse_tested_outliers(outliers: Loaded, others: list[Loaded]) -> None:
    remedy = "OOD training data must be of classes that are not tested: change --outliers."
    for other in others:
        if shared := other.is_also_in(outliers).sum():
            raise InputError(
                f"{shared:,} example(s) of {other.label} are also in {outliers.label}. {remedy}"
            )
        _refuse_other_split(other, outliers, remedy)
        refuse_overlap(other, outliers, remedy)


def has_opposite_background(train: Loaded, other: Loaded) -> bool:
    """Black on white beside white on black is told apart by any network, whatever it shows."""
    return train.inputs.ndim > 2 and abs(train.background - other.background) > 0.9


def refuse_opposite_background(train: Loaded, other: Loaded, config: NetworkConfig) -> None:
    """Unless the config says whether to invert these images, here or in another OOD entry."""
    source = other.source
    same = [x for x in config.ood if x.source == source.source and x.classes == source.classes]
    entries = [source, *(entry for entry in same if entry.data is source.data)]
    is_chosen = any("invert" in entry.model_fields_set for entry in entries)
    if has_opposite_background(train, other) and not is_chosen:
        raise InputError(
            f"{other.label} has the opposite background to the training images, which would "
            f"decide the figures. In a config, give it as {{source: {other.source.source}, "
            "invert: true}, or with invert: false to keep it as it is."
        )


def remarks(train: Loaded, test: Loaded, ood: list[Loaded]) -> Iterator[str]:
    """For captions: what the user chose, and what was left out."""
    if train.pool.origin.saw_test_classes == "yes":
        yield "the features' backbone saw the test classes in pretraining"
    for data in train, test, *ood:
        name = "the test set" if data is test else data.label
        if has_opposite_background(train, data):
            yield f"{name} has the opposite background"
        yield from (f"{name} is without {text}" for text in data.screened.left_out)
        if skipped := data.screened.skipped:
            yield f"{len(skipped)} unreadable image(s) of {data.label} were skipped"
