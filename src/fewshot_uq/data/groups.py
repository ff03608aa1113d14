"""Rows that show one thing: a patient's images, an original's altered copies, and duplicates."""

import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from os.path import commonprefix
from pathlib import PurePath

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from fewshot_uq.data.images import IMAGE_SUFFIXES
from fewshot_uq.data.pool import Pool
from fewshot_uq.data.screening import Screened
from fewshot_uq.runtime.files import text_digest

# Of the rows. ImageNet repeats a few images, and its standard episodes allow for that.
MOST_REPEATS = 0.01

_SEPARATOR = r"[-_. ]+"
_NUMBERED_COPY = r"(?:aug(?:ment[a-z]*)?|copy|rotat[a-z]+)"
_ALTERATION = (
    rf"(?:{_NUMBERED_COPY}|orig(?:inal)?|[0-9]+deg[a-z]*"
    r"|(?:[hv]?flip|mirror|rot|blur|nois|bright|jitter|shear|zoom|crop)"
    r"(?:[pr]?ed|e|y|ness|lr|ud|tb|h|v)?)[0-9]*"
)
_PREFIX = rf"(?:copy of|{_ALTERATION}){_SEPARATOR}"
_SUFFIX = rf"{_SEPARATOR}\(?(?:{_NUMBERED_COPY}[-_ ]\(?[0-9]+|{_ALTERATION})\)?"
_ALTERED = re.compile(rf"(?:{_PREFIX})*(.+?)(?:{_SUFFIX})*")
_ROBOFLOW = re.compile(r"(.+)\.rf\.[0-9a-z]{16,}")
_SUBJECT = re.compile(
    r"(?<![a-z])((?:patient|subject|subj?|participant|person|case|lesion|video)[-_ ]?[0-9]+)[-_. ]"
    r"|^(.*[0-9].*?)[-_. ]+(?:slice|frame|patch|tile|view)[-_ ]?[0-9]"
)
_MOST_WORDS = 4  # of a name's beginning or end that are tried as its group
_MOST_TRIED = 200  # images of a class
_LEAST_LIKENESS = 0.3

Keys = Sequence[Hashable | None]
"""One for each row. Rows with equal keys belong together, and None stands alone."""


def file_stems(pool: Pool) -> list[str] | None:
    """In lower case. None for rows that are not files."""
    if not pool.has_images:
        return None
    paths = [PurePath(image.name.casefold()) for image in pool.items]
    if sum(path.suffix in IMAGE_SUFFIXES for path in paths) < len(paths) / 2:
        return None
    return [path.stem for path in paths]


def rows_of_each(numbers: np.ndarray) -> list[np.ndarray]:
    """Of each class or group, given each row's number from 0."""
    return np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])


def _numbered(*linked: Keys) -> np.ndarray:
    """(n,) numbers from 0. Two rows get the same if any chain of equal keys joins them."""
    count = len(linked[0])
    firsts = []
    for keys in linked:
        first: dict[Hashable, int] = {}
        firsts += [n if key is None else first.setdefault(key, n) for n, key in enumerate(keys)]
    edges = np.tile(np.arange(count), len(linked)), firsts
    graph = coo_array((np.ones(len(firsts), bool), edges), (count, count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def _originals(stems: list[str], classes: list[str]) -> Keys:
    """For `img7_flip`, `aug3_img7` and Roboflow's `img7_jpg.rf.HASH`, and `img7` beside them."""
    present = set(zip(classes, stems, strict=True))
    originals, altered = [], set()
    for name, stem in zip(classes, stems, strict=True):
        export = _ROBOFLOW.fullmatch(stem)
        match = export or _ALTERED.fullmatch(stem)
        original = match[1] if match else stem
        # Without a number, what is left may be the name of the class, as in cat_aug7.
        is_one_image = export or (name, original) in present or re.search("[0-9]", original)
        if original != stem and is_one_image:
            altered.add((name, original))
        originals.append((name, original))
    return [key if key in altered else None for key in originals]


def _subjects(stems: list[str], classes: list[str]) -> Keys:
    """For `patient12_left` and `p12_slice3`, unless the subjects are the classes themselves."""
    subjects = [match and match[match.lastindex or 0] for match in map(_SUBJECT.search, stems)]
    is_the_class = len(set(zip(classes, subjects, strict=True))) == len(set(classes))
    return [None] * len(stems) if is_the_class else subjects


def _by_known_names(stems: list[str], classes: list[str]) -> np.ndarray:
    """(n,) group numbers, from names whose words say that they belong together."""
    return _numbered(_originals(stems, classes), _subjects(stems, classes))


def _name_parts(stems: list[str], labels: np.ndarray) -> Iterator[np.ndarray]:
    """Group numbers (n,) by each way in which names of a class may begin or end alike."""
    words = [re.split(_SEPARATOR, stem) for stem in stems]
    # Words with which a whole class begins, as in `scan_site_a_2020_`, tell nothing and are free.
    by_class = ([words[n] for n in rows] for rows in rows_of_each(labels))
    shared = [len(commonprefix(names)) for names in by_class]  # noqa: RUF071, by whole words
    pairs = list(zip(labels.tolist(), words, strict=True))
    for count in range(1, min(_MOST_WORDS + 1, max(map(len, words)))):
        yield _numbered([(label, *its[: shared[label] + count]) for label, its in pairs])
        yield _numbered([(label, *its[-count:]) for label, its in pairs])


def comparable_rows(screened: Screened, is_sorted: bool = False) -> np.ndarray:
    """(n, D) of length 1, without what a common offset or scale, or an image's exposure, adds.

    With its pixels sorted, an image is the same when it is flipped or turned.
    """
    rows = screened.vectors
    if screened.pool.has_images:
        rows = (rows - rows.mean(1, keepdims=True)) / rows.std(1, keepdims=True).clip(1)
    if is_sorted:
        rows = np.sort(rows.reshape(len(rows), -1, 3), 1).reshape(rows.shape)
    rows = rows - rows.mean(0)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(1e-30)


def _likeness(
    units: np.ndarray, groups: np.ndarray, known: np.ndarray, classes: list[np.ndarray]
) -> float:
    """How often a row's nearest neighbour in its class is of its group, beyond chance and luck.

    Rows that are `known` to belong together are no evidence.
    """
    gains: list[float] = []
    for rows in classes:
        tried = rows[:: -(-len(rows) // _MOST_TRIED)]
        is_new = known[tried, None] != known[rows]
        is_mate = is_new & (groups[tried, None] == groups[rows])
        nearest = np.where(is_new, units[tried] @ units[rows].T, -np.inf).argmax(1)
        chance = is_mate.sum(1) / is_new.sum(1).clip(1)
        gains += list((is_mate[np.arange(len(tried)), nearest] - chance)[chance > 0])
    return float(np.mean(gains) - len(gains) ** -0.5) if gains else 0.0


def _by_other_names(screened: Screened, stems: list[str], known: np.ndarray) -> Keys:
    """For names such as `7_left` and `7_right`, which only the pixels can bear out."""
    labels = screened.pool.labels
    by_class = rows_of_each(labels)
    found: Keys = [None] * len(labels)
    best = _LEAST_LIKENESS
    for groups in _name_parts(stems, labels):
        has_mates = np.bincount(groups)[groups] > 1
        divided = [
            rows
            for rows in by_class
            if has_mates[rows].mean() >= 0.5 and len(np.unique(groups[rows])) >= 3
        ]
        if not divided:
            continue
        views = (comparable_rows(screened, is_sorted) for is_sorted in (False, True))
        if (likeness := max(_likeness(units, groups, known, divided) for units in views)) > best:
            best = likeness
            is_divided = np.isin(labels, [labels[rows[0]] for rows in divided])
            found = [x if is_in else None for x, is_in in zip(groups, is_divided, strict=True)]
    return found


def _is_declared_ungrouped(pool: Pool) -> bool:
    """As by `@group=none`."""
    return pool.groups is not None and not any(pool.groups)


def find_groups(screened: Screened) -> np.ndarray | None:
    """The pool's own groups, joined with those that its names and duplicates show."""
    pool = screened.pool
    count = len(pool.labels)
    listed = [""] * count if pool.groups is None else pool.groups.tolist()
    linked: list[Keys] = [[name or None for name in listed]]
    if not _is_declared_ungrouped(pool) and (stems := file_stems(pool)):
        known = _by_known_names(stems, pool.class_of_rows.tolist())
        linked.append(known.tolist())
        if pool.groups is None:
            linked.append(_by_other_names(screened, stems, known))
    has_groups = count > _numbered(*linked).max() + 1
    if not has_groups and count - len(set(screened.identities)) <= MOST_REPEATS * count:
        return pool.groups

    numbers = _numbered(*linked, screened.identities).tolist()
    # A group that was not listed goes by its content, so that no other set has its name by chance.
    names = {n: x.hex()[:16] for n, x in zip(numbers, screened.identities, strict=True)}
    names = {n: names[n] if size > 1 else "" for n, size in Counter(numbers).items()}
    names |= {n: name for n, name in zip(numbers, listed, strict=True) if name}
    return np.array([names[n] for n in numbers])


def groups_digest(*numbers: np.ndarray) -> str:
    """For records, so that work done under other groups, or none, is not continued."""
    return text_digest(*(x.astype("<i8").tobytes() for x in numbers))[:12]


def group_numbers(pool: Pool) -> np.ndarray | None:
    """(n,) from 0, or None if every row stands alone."""
    if pool.groups is None:
        return None
    numbers = _numbered([name or None for name in pool.groups.tolist()])
    return numbers if numbers.max() + 1 < len(numbers) else None


def rows_of_same_group(pool: Pool, other: Pool) -> np.ndarray:
    """For each row of `other`, one of `pool` that is in its group, or -1."""
    found = np.full(len(other.labels), -1)
    ours, theirs = file_stems(pool), file_stems(other)
    if ours and theirs and not _is_declared_ungrouped(pool):
        classes = [*pool.class_of_rows.tolist(), *other.class_of_rows.tolist()]
        names = list(zip(classes, ours + theirs, strict=True))
        # Where both have a file of one name, each has numbered its own images.
        if set(names[: len(ours)]).isdisjoint(names[len(ours) :]):
            numbers = _by_known_names(ours + theirs, classes).tolist()
            found = rows_with(numbers[: len(ours)], numbers[len(ours) :])
    if pool.groups is not None and other.groups is not None:
        listed = rows_with(pool.groups.tolist(), [name or None for name in other.groups.tolist()])
        found = np.where(listed >= 0, listed, found)
    return found


def rows_with(keys: Keys, wanted: Keys) -> np.ndarray:
    """For each wanted key, a row that has it, or -1."""
    row_of = {key: row for row, key in enumerate(keys)}
    return np.array([row_of.get(key, -1) for key in wanted])
