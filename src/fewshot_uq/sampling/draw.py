"""Drawing rows with a generator of our own, so that no library's version can change an episode.

`episodes/README.md` defines what is drawn. Changing anything here changes every standard set.
"""

import numpy as np

from fewshot_uq.compiled import allocating, entry, loop

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)
_MULTIPLIERS = np.uint64(0xBF58476D1CE4E5B9), np.uint64(0x94D049BB133111EB)
_ATTEMPTS = 1000  # at one episode's support set
_UNDECIDED, _SUPPORT, _QUERY = range(3)  # the side that a group stands on


@loop
def _next(state: np.ndarray) -> np.uint64:
    """SplitMix64 (Steele, Lea and Flood 2014)."""
    state[0] += _GOLDEN
    z = state[0]
    z = (z ^ (z >> np.uint64(30))) * _MULTIPLIERS[0]
    z = (z ^ (z >> np.uint64(27))) * _MULTIPLIERS[1]
    return z ^ (z >> np.uint64(31))


@loop
def _start(state: np.ndarray, key: np.ndarray, episode: int) -> None:
    state[0] = 0
    for i in range(len(key) + 1):
        state[0] ^= key[i] if i < len(key) else np.uint64(episode)
        state[0] = _next(state)


@allocating
def _choose(state: np.ndarray, items: np.ndarray, chosen: np.ndarray) -> None:
    """Fill `chosen` by a Fisher-Yates shuffle cut short. `items` ends as it began."""
    partners = np.empty(len(chosen), np.int64)
    for i in range(len(chosen)):
        j = partners[i] = i + np.int64(_next(state) % np.uint64(len(items) - i))
        items[i], items[j] = items[j], items[i]
        chosen[i] = items[i]
    for i in range(len(chosen) - 1, -1, -1):
        items[i], items[partners[i]] = items[partners[i]], items[i]


@entry
def draw_rows(
    key: np.ndarray,
    first: int,
    rows: np.ndarray,
    starts: np.ndarray,
    excluded: np.ndarray,
    drawn: np.ndarray,
) -> None:
    """Fill `drawn` (E, classes, images a class) for episodes `first`, `first` + 1, ...

    Class c has the rows `rows[starts[c]:starts[c + 1]]`. `excluded` (E, any) holds classes
    that an episode may not draw.
    """
    rows, state = rows.copy(), np.zeros(1, np.uint64)
    classes = np.empty(drawn.shape[1], np.int64)
    for e in range(len(drawn)):
        _start(state, key, first + e)
        is_allowed = np.ones(len(starts) - 1, np.bool_)
        for c in excluded[e]:
            is_allowed[c] = False
        _choose(state, np.nonzero(is_allowed)[0], classes)
        for n, c in enumerate(classes):
            _choose(state, rows[starts[c] : starts[c + 1]], drawn[e, n])


@allocating
def _claim(labels: np.ndarray, left: np.ndarray, n_query: int) -> int:
    """The side of a group whose rows have these labels. `left` counts each class's free rows."""
    for c in labels:
        left[c] -= 1
    if left[labels].min() >= n_query:
        return _SUPPORT
    for c in labels:
        left[c] += 1
    return _QUERY


@entry
def draw_grouped_support(
    key: np.ndarray,
    first: int,
    rows: np.ndarray,
    starts: np.ndarray,
    groups: np.ndarray,
    group_labels: np.ndarray,
    group_starts: np.ndarray,
    classes: np.ndarray,
    n_query: int,
    drawn: np.ndarray,
) -> int:
    """Fill `drawn` (E, N, K) from `classes` (E, N), leaving each class `n_query` free rows.

    Group g's rows have the labels `group_labels[group_starts[g]:group_starts[g + 1]]`.
    Returns a class for which that failed, or -1.
    """
    rows = rows.copy()
    state = np.zeros(1, np.uint64)
    n_shot = drawn.shape[2]
    for e in range(len(drawn)):
        _start(state, key, first + e)
        for _ in range(_ATTEMPTS):
            side = np.full(len(group_starts), _UNDECIDED, np.int8)
            left = starts[1:] - starts[:-1]
            failed = -1
            for n, c in enumerate(classes[e]):
                shuffled = np.empty(starts[c + 1] - starts[c], np.int64)
                _choose(state, rows[starts[c] : starts[c + 1]], shuffled)
                filled = 0
                for row in shuffled:
                    g = groups[row]
                    if side[g] == _UNDECIDED:
                        labels = group_labels[group_starts[g] : group_starts[g + 1]]
                        side[g] = _claim(labels, left, n_query)
                    if side[g] == _SUPPORT:
                        drawn[e, n, filled] = row
                        filled += 1
                    if filled == n_shot:
                        break
                if filled < n_shot:
                    failed = c
            if failed < 0:
                break
        if failed >= 0:
            return failed
    return -1


@entry
def draw_counted(
    key: np.ndarray,
    first: int,
    rows: np.ndarray,
    starts: np.ndarray,
    groups: np.ndarray,
    classes: np.ndarray,
    counts: np.ndarray,
    barred: np.ndarray,
) -> np.ndarray:
    """(E, total): `counts` (E, N) rows of each of `classes`, of no group in `barred` (E, any)."""
    drawn = np.empty((len(counts), counts[0].sum()), np.int64)
    state = np.zeros(1, np.uint64)
    is_free = np.ones(max(groups.max(), barred.max()) + 1, np.bool_)
    for e in range(len(drawn)):
        _start(state, key, first + e)
        is_free[barred[e]] = False
        filled = 0
        for n, c in enumerate(classes[e]):
            own = rows[starts[c] : starts[c + 1]]
            _choose(state, own[is_free[groups[own]]], drawn[e, filled : filled + counts[e, n]])
            filled += counts[e, n]
        is_free[barred[e]] = True
    return drawn


@entry
def draw_uniforms(key: np.ndarray, first: int, drawn: np.ndarray) -> None:
    """Fill `drawn` (E, any) with numbers strictly between 0 and 1."""
    state = np.zeros(1, np.uint64)
    for e in range(len(drawn)):
        _start(state, key, first + e)
        for i in range(drawn.shape[1]):
            drawn[e, i] = ((_next(state) >> np.uint64(12)) + 0.5) / 2.0**52
