"""Refusing a mistyped setting or name at once, before the command loads torch."""

from collections.abc import Iterable
from typing import Any

from fewshot_uq.cli.flags import as_settings
from fewshot_uq.cli.outlines import step_outlines
from fewshot_uq.config.fewshot import Config
from fewshot_uq.config.networks import NetworkConfig
from fewshot_uq.config.pretraining import PretrainConfig
from fewshot_uq.config.specs import StepSpec
from fewshot_uq.methods.catalogue import check_head, check_method
from fewshot_uq.metrics.catalogue import check_metrics
from fewshot_uq.runtime.errors import unknown


def _check_steps(specs: Iterable[StepSpec] | None) -> None:
    for spec in specs or ():
        if spec.step not in (known := step_outlines()):
            raise unknown("step", spec.step, known)


def refuse_mistakes(command: str, arguments: dict[str, Any]) -> None:
    """The command would find the same ones, later."""
    flags = {key: x for key, x in arguments.items() if key not in ("out", "shard", "ray")}
    file = flags.pop("config", None)
    if command == "run":
        run = Config.load(file, as_settings(file, flags))
        for head in run.heads:
            check_head(head.head)
        _check_steps(run.steps)
    elif command == "network":
        network = NetworkConfig.load(file, as_settings(file, flags))
        _check_steps(network.steps)
        check_metrics(network.metrics)
        for method in network.methods:
            check_method(method)
    elif command == "pretrain":
        PretrainConfig.load(file, flags)
