"""Episodes drawn by learn2learn's task transforms, made reproducible.

Its transforms draw from Python's global `random` in order of access. Here that generator is
seeded anew for each episode, and handed back as it was found.
"""

import contextlib
import io
import random
from collections.abc import Iterator
from dataclasses import replace
from types import ModuleType
from typing import Any

import numpy as np
import torch

from fewshot_uq.runtime.errors import InputError, first_line
from fewshot_uq.runtime.files import text_digest
from fewshot_uq.runtime.progress import progress_bar
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.sampling.episodes import make_setting
from fewshot_uq.sampling.sampler import Layout, by_group

_INDEX_TRANSFORMS = {"FusedNWaysKShots", "NWays", "KShots", "LoadData"}
_INDEX_TRANSFORMS |= {"ConsecutiveLabels", "FilterLabels", "RemapLabels"}


def import_learn2learn() -> ModuleType:
    try:
        with contextlib.redirect_stderr(io.StringIO()):  # gym, which it imports, prints an advert
            import learn2learn
    except ImportError as error:
        raise InputError(
            "learn2learn is not installed, and a plain pip install of it fails. From a checkout "
            "of fewshot-uq, run: python scripts/install_learn2learn.py"
        ) from error
    return learn2learn


def _tasks(taskset: Any, key: tuple[int, ...], count: int) -> Iterator[list[int]]:
    episodes = progress_bar("Sampling with learn2learn", count, "episode", iterable=range(count))
    for episode in episodes:
        state = random.getstate()
        random.seed(repr((*key, episode)))
        try:
            description = taskset.sample_task_description()
        except (TypeError, ValueError) as error:
            raise InputError(
                f"learn2learn could not draw a task ({first_line(error)}). On Python 3.11 and "
                "later NWays must come first; FusedNWaysKShots can filter labels too."
            ) from error
        finally:
            random.setstate(state)
        yield [item.index for item in description or ()]


def _by_class(task: list[int], labels: np.ndarray) -> np.ndarray:
    """A task's rows as (N, images), with the classes in order of appearance."""
    rows: dict[int, list[int]] = {}
    for row in task:
        rows.setdefault(labels[row], []).append(row)
    if len(rows) < 2 or len(set(map(len, rows.values()))) > 1 or len(set(task)) < len(task):
        raise InputError(
            "The Taskset's tasks must have two classes or more, of equal size, with no image "
            "twice. Use NWays and KShots (or FusedNWaysKShots) without replacement."
        )
    return np.array(list(rows.values()), np.int32)


def _support_and_query(rows: np.ndarray, n_shot: int) -> dict[str, np.ndarray]:
    return {"support": rows[:, :, :n_shot], "query": rows[:, :, n_shot:]}


def sampled_by_learn2learn(episode_set: EpisodeSet) -> EpisodeSet:
    """The same set with support and query rows from `FusedNWaysKShots`.

    It knows no groups, so where there are some it chooses the classes alone.
    """
    data = import_learn2learn().data
    labels = episode_set.inside.labels
    setting = episode_set.setting
    rows = torch.utils.data.TensorDataset(torch.arange(len(labels)), torch.from_numpy(labels))
    dataset = data.MetaDataset(rows, indices_to_labels=dict(enumerate(labels.tolist())))
    draw = data.transforms.FusedNWaysKShots(dataset, setting.n_way, sum(setting[1:]))
    taskset = data.Taskset(dataset, [draw])
    tasks = _tasks(taskset, (episode_set.seed, *setting), episode_set.count)
    drawn = np.stack([_by_class(task, labels) for task in tasks])
    drawn = by_group(episode_set.inside, setting, episode_set.seed, range(len(drawn)), drawn)
    given = _support_and_query(drawn, setting.n_shot)
    return replace(episode_set, origin="learn2learn", given=given)


def from_taskset(
    taskset: Any,
    positions: np.ndarray,
    n_shot: int,
    count: int,
    seed: int,
    inside: Layout,
    ood: tuple[Layout, ...],
) -> EpisodeSet:
    """The user's tasks. Each class's first `n_shot` images are its support, the rest its queries.

    `positions` gives, for each row of the pool, its index in the Taskset's data set.
    """
    transforms = taskset.task_transforms
    transforms = [transforms] if callable(transforms) else transforms
    for transform in transforms:
        if _INDEX_TRANSFORMS.isdisjoint(kind.__name__ for kind in type(transform).__mro__):
            raise InputError(
                f"The Taskset's {type(transform).__name__} may change images, but features are "
                "extracted once an image. Remove it, or apply it in the data set."
            )
    row_of = {position: row for row, position in enumerate(positions.tolist())}
    try:
        tasks = [[row_of[index] for index in task] for task in _tasks(taskset, (seed,), count)]
    except KeyError as error:
        raise InputError(f"The Taskset draws item {error}, which the run leaves out.") from error
    arrays = [_by_class(task, inside.labels) for task in tasks]
    n_way, size = arrays[0].shape
    if any(array.shape != (n_way, size) for array in arrays):
        raise InputError("The Taskset's tasks differ in size. Give it one NWays and one KShots.")
    if size <= n_shot:
        raise InputError(f"The Taskset has {size} images a class: no queries at {n_shot} shots.")
    rows = np.stack(arrays)
    episodes = EpisodeSet(
        make_setting(n_way, n_shot, size - n_shot),
        count=count,
        seed=seed,
        inside=inside,
        ood=ood,
        origin=f"learn2learn Taskset {text_digest(rows.tobytes())}",
        given=_support_and_query(rows, n_shot),
    )
    episodes.refuse_split_groups("The Taskset")
    return episodes
