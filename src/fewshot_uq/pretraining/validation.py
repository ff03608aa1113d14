"""Judging a backbone by few-shot episodes of classes that it is not trained on."""

from collections.abc import Callable

import numpy as np
import torch

from fewshot_uq.config.pretraining import MAML, PretrainConfig
from fewshot_uq.methods.base import Prediction
from fewshot_uq.metrics.calibration import accuracy, negative_log_likelihood
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.sampling.episodes import Episodes, Setting
from fewshot_uq.sampling.sampler import Layout

_WAYS, _SHOTS, _QUERIES, _EPISODES, _EPISODES_AT_ONCE = 5, (1, 5), 15, 1000, 50
_ADAPTED_QUERIES, _ADAPTED_EPISODES = 5, 400  # each has its own network, so no features are shared


def validation_episodes(layout: Layout, config: PretrainConfig) -> list[EpisodeSet]:
    """5-way at 1 and 5 shots, or as near as the data allow. Every epoch has the same."""
    if (smallest := int(layout.sizes.min())) < 2:
        name = layout.classes[layout.sizes.argmin()]
        raise InputError(f"The validation class '{name}' needs two images or more.")
    n_way = min(_WAYS, len(layout.classes))
    if config.objective == MAML:
        n_shot = min(config.shots, smallest - 1)
        n_query = min(_ADAPTED_QUERIES, smallest - n_shot)
        setting = Setting(n_way if config.shared_classifier else config.ways, n_shot, n_query)
        episodes = EpisodeSet(setting, _ADAPTED_EPISODES, 0, layout, ())
        episodes.take(range(1))  # what cannot be drawn is refused now
        return [episodes]
    shots = {min(k, smallest // 2) for k in _SHOTS}
    settings = [Setting(n_way, k, min(_QUERIES, smallest - k)) for k in sorted(shots)]
    return [EpisodeSet(setting, _EPISODES, 0, layout, ()) for setting in settings]


def judged(sets: list[EpisodeSet], answer: Callable[[Episodes], Prediction]) -> tuple[float, float]:
    """The mean loss and accuracy over all the episodes."""
    found = []
    for episodes in sets:
        n_way, _, n_query = episodes.setting
        for start in range(0, episodes.count, _EPISODES_AT_ONCE):
            drawn = episodes.take(range(start, start + _EPISODES_AT_ONCE))
            answers = answer(drawn).probabilities.clamp_min(1e-30)
            labels = torch.arange(n_way, device=answers.device).repeat_interleave(n_query)
            found.append(
                [float(f(answers, labels).mean()) for f in (negative_log_likelihood, accuracy)]
            )
    loss, share_right = np.mean(found, 0).tolist()
    return loss, share_right
