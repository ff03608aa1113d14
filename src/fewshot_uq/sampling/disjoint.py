"""Episodes that share no image and no group, for an interval that covers new images too."""

from dataclasses import replace

import numpy as np

from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.sampling.sampler import DISJOINT, Layout, ood_shape, uniforms

MOST_EPISODES = 500


def _blocks(layout: Layout, key: tuple[int, ...], size: int) -> dict[int, list[np.ndarray]]:
    """Each class's images dealt into blocks. All get as many, so all stay equally likely."""
    if layout.groups is not None:  # one image stands for each group
        order = uniforms(key, range(1), len(layout.groups))[0].argsort()
        kept = order[np.unique(layout.groups[order], return_index=True)[1]]
        if len(np.unique(layout.labels[kept])) < len(layout.classes):
            return {}
        blocks = _blocks(Layout(layout.name, layout.labels[kept], layout.classes), key, size)
        return {label: [kept[block] for block in its] for label, its in blocks.items()}
    usable = int(layout.sizes.min()) // size * size
    rows = layout.draw(key, range(1), (len(layout.classes), usable))[0] if usable else []
    return {layout.labels[part[0]]: list(part.reshape(-1, size)) for part in rows}


def _deal(
    layout: Layout,
    key: tuple[int, ...],
    blocks: dict[int, list[np.ndarray]],
    classes: int,
    barred: np.ndarray,
) -> list[np.ndarray]:
    """Episodes (classes, size) until the blocks run out: one for each row of barred classes."""
    dealt = []
    for number, unwanted in enumerate(barred, 1):
        order = layout.labels[layout.draw(key, range(number, number + 1), (len(layout.classes), 1))]
        chosen = [c for c in order.ravel() if blocks.get(c) and c not in unwanted][:classes]
        if len(chosen) < classes:
            break
        dealt.append(np.stack([blocks[c].pop() for c in chosen]))
    return dealt


def _held_out(episodes: EpisodeSet, key: tuple[int, ...], rows: np.ndarray) -> list[np.ndarray]:
    """For the first half of the episodes, from the images of the second half."""
    inside = episodes.inside
    half = len(rows) // 2
    blocks: dict[int, list[np.ndarray]] = {}
    for block in rows[half:].reshape(-1, rows.shape[2]):
        blocks.setdefault(inside.labels[block[0]], []).append(block[: episodes.setting.n_query])
    return _deal(inside, key, blocks, episodes.setting.n_way, inside.labels[rows[:half, :, 0]])


def disjoint_twin(episodes: EpisodeSet) -> tuple[EpisodeSet, list[int]] | None:
    """As many episodes as the pool can fill, and for how many of them each OOD set lasts.

    Past that count an episode's OOD rows repeat, and its OOD metrics are not to be used.
    """
    n_way, n_shot, n_query = episodes.setting
    inside = episodes.inside
    is_even = not episodes.is_imbalanced and episodes.n_ood == episodes.setting.n_queries
    if not is_even or any(layout is not inside for layout in episodes.shifted):
        return None  # only the pool and OOD sets are dealt, and into blocks of one size
    if any(layout is not inside and layout.groups is not None for layout in episodes.ood):
        return None  # an OOD set shows the pool's groups
    key = episodes.seed, DISJOINT, *episodes.setting
    free = np.empty((MOST_EPISODES, 0), int)
    rows = np.array(_deal(inside, key, _blocks(inside, key, n_shot + n_query), n_way, free))
    if len(rows) < 2:
        return None
    given = {"support": rows[:, :, :n_shot], "query": rows[:, :, n_shot:]}
    counts = []
    for name, layout in zip(episodes.ood_keys, episodes.ood, strict=True):
        if layout is inside:
            dealt = _held_out(episodes, (*key, 1), rows)
        else:
            classes, size = ood_shape(layout, n_way, episodes.n_ood)
            dealt = _deal(
                layout, (*key, 2), _blocks(layout, (*key, 2), size), classes, free[: len(rows)]
            )
        flat = np.concatenate(dealt).ravel() if dealt else np.zeros(1, int)
        given[name] = np.resize(flat, len(rows) * n_way * n_query).reshape(len(rows), -1)
        counts.append(len(dealt))
    return replace(episodes, count=len(rows), given=given), counts
