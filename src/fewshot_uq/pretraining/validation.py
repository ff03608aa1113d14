"""Judging a backbone by few-shot episodes of classes that it is not trained on."""

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.methods.base import Head
from fewshot_uq.methods.tasks import TaskBuilder
from fewshot_uq.metrics.calibration import accuracy, negative_log_likelihood
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.sampling.episodes import Setting
from fewshot_uq.sampling.sampler import Layout

_WAYS, _SHOTS, _QUERIES, _EPISODES, _EPISODES_AT_ONCE = 5, (1, 5), 15, 1000, 50


def validation_episodes(layout: Layout) -> list[EpisodeSet]:
    """5-way at 1 and 5 shots, or as near as the data allow. Every epoch has the same."""
    if (smallest := int(layout.sizes.min())) < 2:
        name = layout.classes[layout.sizes.argmin()]
        raise InputError(f"The validation class '{name}' needs two images or more.")
    n_way, shots = min(_WAYS, len(layout.classes)), {min(k, smallest // 2) for k in _SHOTS}
    settings = [Setting(n_way, k, min(_QUERIES, smallest - k)) for k in sorted(shots)]
    return [EpisodeSet(setting, _EPISODES, 0, layout, ()) for setting in settings]


def judged(features: Tensor, sets: list[EpisodeSet], head: Head) -> tuple[float, float]:
    """The mean loss and accuracy over all the episodes, from features (n, D)."""
    tasks = TaskBuilder(features)
    found = []
    for episodes in sets:
        n_way, _, n_query = episodes.setting
        labels = torch.arange(n_way, device=features.device).repeat_interleave(n_query)
        for start in range(0, episodes.count, _EPISODES_AT_ONCE):
            drawn = episodes.take(range(start, start + _EPISODES_AT_ONCE))
            predict = head.fit(tasks.task(drawn.support))
            answers = predict(tasks.take(drawn.query)).probabilities.clamp_min(1e-30)
            found.append(
                [float(f(answers, labels).mean()) for f in (negative_log_likelihood, accuracy)]
            )
    loss, share_right = np.mean(found, 0).tolist()
    return loss, share_right
