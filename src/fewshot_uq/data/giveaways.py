"""Data that give the answer away, or are otherwise not what they seem."""

import unicodedata
from collections import defaultdict

import numpy as np

from fewshot_uq.data.data_set import DataSet
from fewshot_uq.runtime.errors import InputError, listed

# Of two sets' median lengths. One ResNet's features of photographs and of plain colours reach 2.7.
_LARGEST_RATIO = 5
WIDE = 64  # features, as from a backbone, which leaves so many positive only by design
_SAMPLED = 2000


def refuse_lookalikes(data: DataSet) -> None:
    """Single letters are left alone: a and A are two classes of an alphabet."""
    if data.source.classes == "all" or isinstance(data.source.classes, tuple):
        return
    spellings = defaultdict(list)
    for name in data.pool.classes:
        spellings[unicodedata.normalize("NFKC", name).casefold().strip(". \0")].append(name)
    alike = [names for key, names in spellings.items() if len(names) > 1 and len(key) > 1]
    if alike:
        pairs = listed((" and ".join(map(repr, names)) for names in alike), 3, "; ")
        raise InputError(
            f"{data.label}: the classes {pairs} are spelt almost alike. If they are one class, "
            "spell it one way. If not, add @all to the source, or list its classes."
        )


def _sample(data: DataSet) -> np.ndarray:
    return data.pool.items[:: max(1, len(data.pool.items) // _SAMPLED)].astype(float)


def _difference(first: np.ndarray, second: np.ndarray) -> str | None:
    """A way in which one backbone's features of two sets of images never differ."""
    lengths, other_lengths = (np.linalg.norm(rows, axis=1) for rows in (first, second))
    is_unit = np.allclose(lengths, 1, atol=0.01)
    if is_unit and abs(np.median(other_lengths) - 1) > 0.1:
        return "only one set's rows are scaled to length 1"
    if np.median(lengths) > _LARGEST_RATIO * np.median(other_lengths) > 0:
        ratio = np.median(lengths) / np.median(other_lengths)
        return f"one set's rows are {ratio:.3g} times as long as the other's"
    is_rectified = first.min() == 0 or (first.min() > 0 and first.shape[1] >= WIDE)
    if is_rectified and min((second < 0).mean(), (second > 0).mean()) > 0.05:
        return "only one set has negative values"
    return None


def refuse_other_scale(inside: DataSet, outside: DataSet) -> None:
    """For features files that do not record which backbone made them."""
    pools = inside.pool, outside.pool
    is_recorded = all(pool.origin.fingerprint for pool in pools)
    is_comparable = not inside.pool.has_images and len({x.items.shape[1:] for x in pools}) == 1
    if is_recorded or not is_comparable:
        return
    ours, theirs = _sample(inside), _sample(outside)
    if found := _difference(ours, theirs) or _difference(theirs, ours):
        raise InputError(
            f"The features of {inside.label} and {outside.label} were not made alike: {found}, "
            "which would give the OOD set away. Scale and centre both in the same way, or make "
            "both with fewshot-uq extract."
        )
