"""A run's data and episodes, without any fit."""

from typing import NamedTuple

from fewshot_uq.config.fewshot import Config
from fewshot_uq.fewshot.episode_plan import episode_sets
from fewshot_uq.fewshot.inputs import Inputs, open_inputs


class Drawn(NamedTuple):
    inputs: Inputs
    episode_sets: list


def drawn(settings):
    config = Config.load(None, settings)
    inputs = open_inputs(config)
    return Drawn(inputs, episode_sets(config, inputs))
