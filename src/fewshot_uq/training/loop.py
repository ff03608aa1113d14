"""Training a network epoch by epoch, from wherever its checkpoint left off."""

import copy
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from fewshot_uq.dirichlet.special import widest_float
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.files import text_digest
from fewshot_uq.runtime.progress import log, progress_bar
from fewshot_uq.runtime.threads import ordered_map
from fewshot_uq.training.checkpoint import About, Checkpoint
from fewshot_uq.training.history import Epoch, Limits, best_epoch
from fewshot_uq.training.processes import ALONE, Processes

_STEPS_A_LOOK = 16  # at the loss, which makes the host wait for a GPU


class NotFiniteError(InputError):
    """One network's loss or answers are NaN or infinite. The others may still be trained."""


@contextmanager
def seeded(device: torch.device, *key: object) -> Iterator[None]:
    """Random draws that depend on the key alone, so resuming needs no generator's state."""
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        torch.manual_seed(int(text_digest(*key)[:15], 16))
        yield


def batches_of(rows: Tensor, size: int) -> Sequence[Tensor]:
    """Batch norm cannot take one row, so a last single row joins the batch before it."""
    batches = rows.split(size)
    return (*batches[:-2], torch.cat(batches[-2:])) if len(batches[-1]) == 1 else batches


def decayed(rate: float, decay_at: Sequence[int], decay: float, progress: float) -> float:
    """The learning rate after `progress` epochs."""
    return rate * decay ** sum(progress >= epoch for epoch in decay_at)


@dataclass
class Trainer(ABC):
    """An experiment says what a batch is, what it costs, and how an epoch is judged."""

    title: str
    network: nn.Module
    optimizer: torch.optim.Optimizer
    limits: Limits
    seed: int
    device: torch.device
    about: About
    processes: Processes = ALONE

    @abstractmethod
    def batches(self, epoch: int) -> Sequence[Tensor]:
        """This process's row numbers. torch's generator is seeded for the epoch."""

    def fetch(self, rows: Tensor) -> Any:
        """What `loss` takes. It runs ahead on a thread of its own, so it must draw nothing."""
        return rows

    @abstractmethod
    def loss(self, batch: Any, epoch: int) -> Tensor:
        """The batch's mean."""

    @abstractmethod
    def rate(self, progress: float) -> float:
        """The learning rate after this many epochs."""

    def step(self, loss: Tensor) -> None:
        loss.backward()
        self.optimizer.step()

    def after_epoch(self, history: list[Epoch]) -> None:  # noqa: B027
        """Called by the process that has just written the checkpoint."""

    @abstractmethod
    def validate(self) -> tuple[float, float]:
        """Loss and accuracy."""

    def _finite(self, loss: float, epoch: int) -> float:
        if not math.isfinite(loss):
            raise NotFiniteError(
                f"{self.title}: the loss diverged to {loss} in epoch {epoch + 1}. Try a learning "
                f"rate below {self.optimizer.defaults['lr']:g}."
            )
        return loss

    def _fit_epoch(self, epoch: int) -> float:
        self.network.train()
        batches = self.batches(epoch)
        total = torch.zeros((), dtype=widest_float(self.device), device=self.device)
        title = f"{self.title}, epoch {epoch + 1}/{self.limits.epochs}"
        fetched = ordered_map(self.fetch, batches, 1)
        for n, batch in enumerate(progress_bar(title, len(batches), "batch", iterable=fetched)):
            loss = self.loss(batch, epoch)
            total += loss.detach().to(total) * len(batches[n])
            if n % _STEPS_A_LOOK == 0:
                self._finite(self.processes.mean(total), epoch)
            self.optimizer.zero_grad()
            self.optimizer.param_groups[0]["lr"] = self.rate(epoch + n / len(batches))
            self.step(loss)
        return self._finite(self.processes.mean(total / sum(map(len, batches))), epoch)

    def _epoch(self, epoch: int) -> Epoch:
        started = time.perf_counter()
        with seeded(self.device, self.seed, "epoch", epoch):
            loss = self._fit_epoch(epoch)
        self.network.eval()
        with seeded(self.device, self.seed, "validation"), torch.no_grad():
            held_loss, accuracy = self.processes.by_the_first(self.validate)
        return Epoch(loss, self._finite(held_loss, epoch), accuracy, time.perf_counter() - started)

    def train(self, path: Path, earlier: Checkpoint | None) -> list[Epoch]:
        """Leaves the network with its best epoch's weights, and a checkpoint at `path`."""
        history, best = (earlier.history, earlier.best_weights) if earlier else ([], {})
        if earlier:
            self.network.load_state_dict(earlier.weights)
            self.optimizer.load_state_dict(earlier.optimizer)
        while not self.limits.stops_after(history):
            history.append(self._epoch(len(history)))
            weights = self.network.state_dict()
            if best_epoch(history, self.limits.stop_on) == len(history):
                best = copy.deepcopy(weights)
            if not self.processes.is_first:
                continue
            Checkpoint(
                **self.about._asdict(),
                history=history,
                best_weights=best,
                weights=weights,
                optimizer=self.optimizer.state_dict(),
            ).write(path)
            self.after_epoch(history)
            if history[-1].seconds > 2:
                log.info("%s, epoch %d: %s.", self.title, len(history), history[-1])
        self.network.eval().load_state_dict(best)
        chosen = best_epoch(history, self.limits.stop_on)
        outcome = f"best of {len(history)} epochs is {chosen}, with {history[chosen - 1]}"
        log.info("%s: %s.", self.title, outcome)
        return history
