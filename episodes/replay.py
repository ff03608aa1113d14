"""The standard episodes in plain Python, to copy into other code. README.md explains the rules."""

MASK = 2**64 - 1
INSIDE, OOD, HELD_OUT = 0, 1, 2


def splitmix64(state):
    while True:
        z = state = (state + 0x9E3779B97F4A7C15) & MASK
        z = ((z ^ z >> 30) * 0xBF58476D1CE4E5B9) & MASK
        z = ((z ^ z >> 27) * 0x94D049BB133111EB) & MASK
        yield z ^ z >> 31


def choose(numbers, items, count):
    items = list(items)
    for i in range(count):
        j = i + next(numbers) % (len(items) - i)
        items[i], items[j] = items[j], items[i]
    return items[:count]


def draw(rows_by_class, key, classes, images):
    """For each of `classes` classes, `images` of its rows. `key` is (seed, stream, N, K, Q, i)."""
    state = 0
    for value in key:
        state = next(splitmix64(state ^ value))
    numbers = splitmix64(state)
    return [choose(numbers, rows, images) for rows in choose(numbers, rows_by_class, classes)]


def episode(id_rows_by_class, ood_rows_by_class, n_way, n_shot, i, seed=0):
    """Episode i's support (N x K), query (N x Q) and OOD (N Q) rows."""
    n_query = max(15, n_shot)
    setting = n_way, n_shot, n_query
    inside = draw(id_rows_by_class, (seed, INSIDE, *setting, i), n_way, n_shot + n_query)
    outside = draw(ood_rows_by_class, (seed, OOD, *setting, i), n_way, n_query)
    support, query = [rows[:n_shot] for rows in inside], [rows[n_shot:] for rows in inside]
    return support, query, [row for rows in outside for row in rows]
