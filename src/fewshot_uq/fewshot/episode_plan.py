"""Which episodes a config asks for."""

import itertools
from dataclasses import replace

import numpy as np

from fewshot_uq.config.fewshot import (
    CALIBRATION_EPISODES,
    DEFAULT_EPISODES,
    DEFAULT_SHOTS,
    DEFAULT_WAYS,
    FIXED_TEST_EPISODES,
    FIXED_TEST_SHOTS,
    Config,
)
from fewshot_uq.data.groups import groups_digest
from fewshot_uq.data.objects import is_taskset
from fewshot_uq.fewshot.inputs import Inputs
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.sampling.episodes import make_setting
from fewshot_uq.sampling.files import read_episodes, stored_settings
from fewshot_uq.sampling.fixed_test import FixedTest
from fewshot_uq.sampling.learn2learn import from_taskset, import_learn2learn, sampled_by_learn2learn
from fewshot_uq.sampling.sampler import Layout

_MOST_CALIBRATION_NUMBERS = 50_000_000  # probabilities that are held at once


def wanted_settings(config: Config, n_classes: int | None = None) -> list[tuple[int, int]]:
    """Each (N, K), but those of all ways only once `n_classes` is known.

    It needs no data, so what it refuses is refused at once.
    """
    if config.sampler == "learn2learn":
        import_learn2learn()
    named = config.ways or (["all"] if config.test else [])
    numbers = (n if isinstance(n, int) else n_classes for n in named)
    ways = list(dict.fromkeys(filter(None, numbers)))
    if named and not ways:
        return []
    shots = config.shots or (FIXED_TEST_SHOTS if config.test else DEFAULT_SHOTS)
    pairs = list(itertools.product(ways or DEFAULT_WAYS, shots))
    if config.episodes_from and not (ways and config.shots):
        stored = stored_settings(config.episodes_from)
        chosen = [(n, k) for n, k in stored if n in (ways or [n]) and k in (config.shots or [k])]
        has_ways = set(ways) <= {n for n, _ in chosen}
        has_shots = set(config.shots or ()) <= {k for _, k in chosen}
        if has_ways and has_shots:  # else reading names the file that is missing
            pairs = chosen
    if not config.test:
        for n_way, n_shot in pairs:
            make_setting(n_way, n_shot, config.queries)
    return pairs


def _on_fixed_test(config: Config, inputs: Inputs, n_way: int, n_shot: int) -> EpisodeSet:
    inside, test = inputs.layouts[inputs.inside], inputs.layouts[inputs.queried]
    if n_way != len(inside.classes):
        raise InputError(
            f"A fixed test set is answered with all {len(inside.classes)} classes, not {n_way}. "
            "Use --ways all, or list the classes of --id (SOURCE@a,b,c)."
        )
    if config.episodes_from and n_shot:
        wanted = n_way, n_shot, config.episodes, config.seed
        episodes = read_episodes(config.episodes_from, *wanted, inside, (), test)
    else:
        count = config.episodes or FIXED_TEST_EPISODES
        episodes = FixedTest.drawn(n_shot, count, config.seed, inside, test)
    return replace(episodes, ood=inputs.ood_layouts)


def _from_users_taskset(config: Config, inputs: Inputs) -> list[EpisodeSet]:
    if config.shots is None:
        raise InputError("With a Taskset, set shots: how many of a class's images are support.")
    taskset = config.id.data
    count = config.episodes or (taskset.num_tasks if taskset.num_tasks > 0 else DEFAULT_EPISODES)
    rows = inputs.inside.pool.positions
    layouts = inputs.layouts[inputs.inside], inputs.ood_layouts
    return [from_taskset(taskset, rows, k, count, config.seed, *layouts) for k in config.shots]


def episode_sets(config: Config, inputs: Inputs) -> list[EpisodeSet]:
    layouts = inputs.layouts[inputs.inside], inputs.ood_layouts
    inputs.layouts[inputs.inside].require(2, 0, "an episode")
    pairs = wanted_settings(config, len(inputs.inside.pool.classes))
    count = config.episodes or DEFAULT_EPISODES
    if inputs.test:
        return [_completed(_on_fixed_test(config, inputs, *x), config, inputs) for x in pairs]
    if folder := config.episodes_from:
        if not all(n_shot for _, n_shot in pairs):
            raise InputError(
                "An episode file holds support sets. Draw 0-shot episodes without one."
            )
        sets = [read_episodes(folder, *x, config.episodes, config.seed, *layouts) for x in pairs]
    elif is_taskset(config.id.data):
        sets = _from_users_taskset(config, inputs)
    else:
        settings = [make_setting(*pair, config.queries) for pair in pairs]
        share = config.ood_share or 0.5  # here already, so that only its images are required
        sets = [EpisodeSet(x, count, config.seed, *layouts, ood_share=share) for x in settings]
        if config.sampler == "learn2learn":
            sets = list(map(sampled_by_learn2learn, sets))
    for n_way, _, n_query in (episode_set.setting for episode_set in sets):
        has_other_ways = config.ways and n_way not in dict(pairs)
        if config.queries not in (None, n_query) or has_other_ways:
            raise InputError(f"These episodes have {n_way} ways and {n_query} queries, no others.")
    return [_completed(episodes, config, inputs) for episodes in sets]


def _completed(episodes: EpisodeSet, config: Config, inputs: Inputs) -> EpisodeSet:
    """With what is drawn in the same way, wherever the support sets came from."""
    data = inputs.outliers
    shares = {key: x for key in ("query_balance", "ood_share") if (x := getattr(config, key))}
    origin = [episodes.origin, *(f"{key} {x:g}" for key, x in shares.items())]
    if groups := [x.groups for x in inputs.layouts.values() if x.groups is not None]:
        origin.append(f"groups {groups_digest(*groups)} kept apart")
    return replace(
        episodes,
        outliers=Layout(data.label, np.zeros_like(data.pool.labels), ("all",)) if data else None,
        shifted=inputs.shifted_layouts,
        origin=", ".join(origin),
        **shares,
    )


def calibration_set(episodes: EpisodeSet, config: Config, inputs: Inputs) -> EpisodeSet:
    """Episodes of the same shape and balance, from the calibration classes.

    With a fixed test set they are the same support sets, with the validation images as queries.
    """
    setting = episodes.setting
    if isinstance(episodes, FixedTest):
        assert inputs.val is not None
        count = min(episodes.count, FIXED_TEST_EPISODES)
        return replace(episodes, count=count, test=inputs.layouts[inputs.val], ood=(), shifted=())
    assert inputs.calibration is not None
    count = config.calibration_episodes or CALIBRATION_EPISODES
    if count * setting.n_queries * setting.n_way > _MOST_CALIBRATION_NUMBERS:
        most = _MOST_CALIBRATION_NUMBERS // (setting.n_queries * setting.n_way)
        raise InputError(f"At {setting}, --calibration-episodes is limited to {most:,}. Lower it.")
    layout = inputs.layouts[inputs.calibration]
    return replace(episodes, count=count, inside=layout, ood=(), given={}, shifted=())
