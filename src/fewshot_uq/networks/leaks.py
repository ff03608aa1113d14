"""Checks that no data set leaks into another, or gives itself away."""

from pathlib import Path

from fewshot_uq.data.data_set import DataSet, refuse_overlap
from fewshot_uq.data.recognise import own_split
from fewshot_uq.errors import InputError, listed
from fewshot_uq.networks.loading import Loaded
from fewshot_uq.progress import log


def count_shared(train: Loaded, test: Loaded) -> int:
    known = set(train.screened.digests)
    shared = sum(digest in known for digest in test.screened.digests)
    if 2 * shared > len(test.inputs):
        raise InputError(
            f"{shared:,} of the {len(test.inputs):,} test examples are training examples of "
            f"{train.label}. Give it a train and a test folder, or name other images with --test."
        )
    if shared:
        log.warning("%d test example(s) are also among the training examples.", shared)
    return shared


def _origin(data: DataSet, joins_splits: bool) -> object:
    if data.source.data is not None:
        return id(data.source.data)
    if not (path := Path(data.source.source)).is_absolute():
        return data.pool.form if data.pool.form.startswith("torchvision") else str(path)
    return path.resolve().parent if joins_splits and own_split(path) else path.resolve()


def refuse_same_classes(first: Loaded, second: Loaded, remedy: str, is_strict: bool) -> None:
    """Another split of one source has other images, but it is no other distribution."""
    is_same_source = _origin(first, is_strict) == _origin(second, is_strict)
    if is_same_source and (shared := sorted({*first.pool.classes} & {*second.pool.classes})):
        raise InputError(
            f"{first.label} and {second.label} share the class(es) {listed(shared)}. {remedy}"
        )
    refuse_overlap(first, second, remedy, may_share_names=not is_strict)


def has_opposite_background(train: Loaded, outside: Loaded) -> bool:
    """Black on white beside white on black is told apart by any network, whatever it shows."""
    if train.inputs.ndim == 2 or abs(train.background - outside.background) < 0.9:
        return False
    log.warning(
        "%s and %s have opposite backgrounds, which gives the OOD images away. See 'invert'.",
        train.label,
        outside.label,
    )
    return True
