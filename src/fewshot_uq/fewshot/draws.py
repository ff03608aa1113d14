"""All the episodes that a run uses, setting by setting."""

from typing import NamedTuple

from fewshot_uq.config.fewshot import Config
from fewshot_uq.data.objects import is_taskset
from fewshot_uq.fewshot.episode_plan import calibration_set, episode_sets
from fewshot_uq.fewshot.inputs import Inputs
from fewshot_uq.sampling.disjoint import disjoint_twin
from fewshot_uq.sampling.episode_set import EpisodeSet


class Draw(NamedTuple):
    """The episodes of one setting."""

    test: EpisodeSet
    calibration: EpisodeSet | None  # of other classes, if a step is to be fitted
    disjoint: EpisodeSet | None  # test episodes that share no image
    disjoint_ood_counts: list[int]  # for how many of those each OOD set lasts


def draw_episodes(config: Config, inputs: Inputs, fits_steps: bool = False) -> list[Draw]:
    draws = []
    for test in episode_sets(config, inputs):
        calibration = calibration_set(test, config, inputs) if fits_steps else None
        # A fixed test set has no twin, nor has a Taskset's own choice of classes.
        twin = None if config.test or is_taskset(config.id.data) else disjoint_twin(test)
        disjoint, ood_counts = twin or (None, [])
        draws.append(Draw(test, calibration, disjoint, ood_counts))
    return draws
