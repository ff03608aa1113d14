"""The data that stand in for the queries under each shift, and which images they are copies of."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from fewshot_uq.config.shift import Corruption
from fewshot_uq.config.source import Source
from fewshot_uq.data.corruptions import corrupted
from fewshot_uq.data.data_set import DataSet
from fewshot_uq.data.groups import (
    comparable_rows,
    file_stems,
    rows_of_each,
    rows_of_same_group,
    rows_with,
)
from fewshot_uq.runtime.errors import InputError, listed

_BY_CHANCE = 0.05  # the share of new images that pass for copies
_NEARLY_ALL = 0.9
_AT_ONCE = 1000  # rows that are compared with their class


@dataclass(frozen=True, eq=False)
class Shifted(DataSet):
    originals: np.ndarray  # (n,) the in-distribution row that each row shows, or -1
    is_row_for_row: bool  # then each query is replaced by its own copy


def _with_the_classes_of(inside: DataSet, other: DataSet) -> DataSet:
    if missing := [name for name in inside.pool.classes if name not in other.pool.classes]:
        raise InputError(
            f"Shifted queries need the classes of {inside.label}, but {other.label} lacks "
            f"{listed(missing, 3)}. It has {listed(other.pool.classes, 3)}."
        )
    return other.take(np.flatnonzero(np.isin(other.pool.class_of_rows, inside.pool.classes)))


def _class_rows(inside: DataSet, other: DataSet) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    return zip(rows_of_each(inside.pool.labels), rows_of_each(other.pool.labels), strict=True)


def _nearest(inside: DataSet, other: DataSet) -> tuple[np.ndarray, np.ndarray]:
    """Each row's nearest in its class, and that distance over the next group's (Lowe 2004).

    If `other` is `inside`, a row's own group is passed over, as if the row were a new image.
    """
    ours, theirs = comparable_rows(inside.screened), comparable_rows(other.screened)
    groups = inside.group_of_rows
    nearest = np.empty(len(theirs), int)
    ratios = np.empty(len(theirs))
    for known, new in _class_rows(inside, other):
        for rows in np.split(new, range(_AT_ONCE, len(new), _AT_ONCE)):
            distances = (1 - theirs[rows] @ ours[known].T).clip(1e-6)  # at most 2
            if other is inside:
                distances[groups[rows, None] == groups[known]] = 2
            nearest[rows] = known[distances.argmin(1)]
            rivals = np.where(groups[nearest[rows], None] == groups[known], 2, distances)
            ratios[rows] = distances.min(1) / rivals.min(1)
    return nearest, ratios


def _by_content(inside: DataSet, other: DataSet) -> np.ndarray:
    """For rows that are far nearer to one original than a new image would be. Else -1."""
    found = np.full(len(other.pool.labels), -1)
    if inside.pool.items.shape[1:] != other.pool.items.shape[1:]:
        return found  # images beside features
    nearest, ratios = _nearest(inside, other)
    is_clear = ratios < np.quantile(_nearest(inside, inside)[1], _BY_CHANCE)
    luck = 2 / min(len(inside.pool.labels), len(found)) ** 0.5
    return np.where(is_clear, nearest, found) if is_clear.mean() > 2 * _BY_CHANCE + luck else found


def _by_position(inside: DataSet, other: DataSet) -> list[np.ndarray]:
    """If it repeats the whole set, as CIFAR-10-C does for each severity, or each image in turn."""
    stacked, interleaved = np.empty((2, len(other.pool.labels)), int)
    for known, new in _class_rows(inside, other):
        stacked[new] = np.resize(known, len(new))
        interleaved[new] = known[np.arange(len(new)) * len(known) // len(new)]
    return [stacked, interleaved]


def _by_name(inside: DataSet, other: DataSet) -> np.ndarray:
    """Names that recur from class to class only count the files."""
    ours, theirs = file_stems(inside.pool), file_stems(other.pool)
    if not (ours and theirs) or len(set(ours)) < len(ours):
        return np.full(len(other.pool.labels), -1)
    return rows_with(ours, theirs)


def _guessed_originals(inside: DataSet, other: DataSet) -> np.ndarray:
    """What names and order suggest holds unless the content says otherwise."""
    groups = inside.group_of_rows
    named = _by_name(inside, other)
    in_order = _by_position(inside, other)
    seen = _by_content(inside, other)
    if not (is_clear := seen >= 0).any():
        times = other.pool.class_sizes / inside.pool.class_sizes
        is_multiple = (times == round(times[0])).all()
        return in_order[0] if is_multiple and not (named >= 0).all() else named
    for guess in named, *in_order:
        is_borne_out = (guess >= 0) & (groups[guess] == groups[seen])
        is_contradicted = is_clear & ~is_borne_out
        if is_contradicted.mean() <= 2 * _BY_CHANCE and is_borne_out[is_clear].mean() > 0.5:
            return guess
    if is_clear.mean() >= _NEARLY_ALL:
        return _nearest(inside, other)[0]
    raise InputError(
        f"{other.label} holds altered copies of the images of {inside.label}, but not all can be "
        "matched to their originals, so a query could be a copy of a support image. Store the "
        "copies in their originals' order, or under their names."
    )


def _known_originals(inside: DataSet, other: DataSet) -> np.ndarray:
    """For rows of equal content, or of a shared group. Else -1."""
    same = rows_with(inside.screened.identities, other.screened.identities)
    return np.where(same >= 0, same, rows_of_same_group(inside.pool, other.pool))


def _originals(inside: DataSet, other: DataSet) -> np.ndarray:
    """What is known overrules a guess."""
    known = _known_originals(inside, other)
    is_known = known >= 0
    guessed = (
        _by_position(inside, other)[0] if is_known.all() else _guessed_originals(inside, other)
    )
    groups = inside.group_of_rows
    is_overruled = is_known & ((guessed < 0) | (groups[guessed] != groups[known]))
    return np.where(is_overruled, known, guessed)


def copied_rows(inside: DataSet, other: DataSet) -> np.ndarray:
    """For each row of `other`, the one of `inside` that it repeats, alters or shares a group with.

    Else -1. Unlike for a shift, nothing is guessed from names or order.
    """
    found = _known_originals(inside, other)
    groups = inside.group_of_rows
    fewest = min(len(set(groups[rows])) for rows in rows_of_each(inside.pool.labels))
    if inside.pool.classes != other.pool.classes or fewest < 3:
        return found  # nothing shows how near a new image comes
    return np.where(found >= 0, found, _by_content(inside, other))


def whole_shifted(
    shift: Corruption | Source, test: DataSet, open_data: Callable[[Source], DataSet]
) -> DataSet:
    """In place of a fixed test set. It has labels of its own, so its size does not matter."""
    if isinstance(shift, Corruption):
        return corrupted(test, shift)
    return open_data(shift.model_copy(update={"name": shift.label}))


def open_shifted(
    shift: Corruption | Source, inside: DataSet, open_data: Callable[[Source], DataSet]
) -> Shifted:
    rows = np.arange(len(inside.pool.labels))
    if isinstance(shift, Corruption):
        other = corrupted(inside, shift)
        return Shifted(other.label, other.source, other.screened, rows, is_row_for_row=True)

    whole = shift.model_copy(update={"classes": shift.classes or "all", "name": shift.label})
    other = _with_the_classes_of(inside, open_data(whole))
    originals = _originals(inside, other)
    order = np.argsort(originals)
    is_one_each = np.array_equal(originals[order], rows)
    if is_one_each and np.array_equal(other.pool.labels[order], inside.pool.labels):
        screened = other.screened.take(order)
        return Shifted(other.label, other.source, screened, rows, is_row_for_row=True)
    return Shifted(other.label, other.source, other.screened, originals, is_row_for_row=False)
