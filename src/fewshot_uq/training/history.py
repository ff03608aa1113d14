"""The epochs so far, and when to stop."""

from collections.abc import Sequence
from typing import NamedTuple


class Epoch(NamedTuple):
    loss: float
    validation_loss: float
    validation_accuracy: float
    seconds: float

    def __str__(self) -> str:
        return (
            f"loss {self.loss:.4g}, validation loss {self.validation_loss:.4g} and accuracy "
            f"{100 * self.validation_accuracy:.2f}"
        )


def best_epoch(history: Sequence[Epoch], stop_on: str) -> int:
    """Counted from 1. Between equal accuracies, the loss decides."""
    costs = [
        (-epoch.validation_accuracy if stop_on == "accuracy" else 0, epoch.validation_loss)
        for epoch in history
    ]
    return costs.index(min(costs)) + 1


class Limits(NamedTuple):
    epochs: int
    patience: int
    stop_on: str

    def stops_after(self, history: Sequence[Epoch]) -> bool:
        waited = len(history) - best_epoch(history, self.stop_on) if history else 0
        return len(history) >= self.epochs or waited >= self.patience

    def are_passed_by(self, history: Sequence[Epoch]) -> bool:
        """Whether training would have stopped earlier."""
        return any(self.stops_after(history[:count]) for count in range(len(history)))
