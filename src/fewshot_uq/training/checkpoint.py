"""`checkpoint.pt`: all that is needed to go on training after the last whole epoch."""

from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from fewshot_uq.data.safe_loading import load_torch
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.files import replacing
from fewshot_uq.training.history import Epoch

CHECKPOINT_FORMAT = 1


def _on_cpu(value: Any) -> Any:
    """So that a machine without a GPU can open the file."""
    if isinstance(value, dict):
        return {key: _on_cpu(item) for key, item in value.items()}
    return value.cpu() if isinstance(value, Tensor) else value


class About(NamedTuple):
    """The fields of a checkpoint that say what is trained."""

    classes: list[str]
    input_shape: list[int]
    training: dict[str, Any]


class Checkpoint(NamedTuple):
    classes: list[str]  # of the outputs, in order
    input_shape: list[int]
    training: dict[str, Any]  # the experiment's own record of its settings, as JSON
    history: list[Epoch]
    best_weights: dict[str, Tensor]
    weights: dict[str, Tensor]
    optimizer: dict[str, Any]

    def write(self, path: Path) -> None:
        history = [epoch._asdict() for epoch in self.history]
        content = self._asdict() | {"format_version": CHECKPOINT_FORMAT, "history": history}
        with replacing(path) as file:
            torch.save(_on_cpu(content), file)


def read_checkpoint(path: Path) -> Checkpoint | None:
    if not path.exists():
        return None
    try:
        content = load_torch(path)
        if (version := content.pop("format_version")) <= CHECKPOINT_FORMAT:
            history = [Epoch(**epoch) for epoch in content["history"]]
            return Checkpoint(**content | {"history": history})
    except Exception as error:  # torch's reader fails in many ways
        raise InputError(f"{path} is damaged. Delete it to train that network again.") from error
    raise InputError(f"{path} has format {version}, from a newer fewshot-uq. Upgrade to read it.")
