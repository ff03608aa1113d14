"""One chunk of episodes, from row numbers to every head's metrics."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.heads.base import Head, Task
from fewshot_uq.metrics.evaluation import evaluate
from fewshot_uq.results.pieces import Piece
from fewshot_uq.sampling.episodes import Episodes
from fewshot_uq.solvers import Solver


@dataclass(frozen=True)
class FeatureBank:
    """All the run's features in one tensor on the device, the in-distribution ones first."""

    rows: Tensor  # (n, D)
    ood_offsets: dict[str, int]  # where each OOD set's rows start

    def gather(self, indices: np.ndarray) -> Tensor:
        """(E, n) row numbers -> (E, n, D)."""
        flat = torch.from_numpy(indices.reshape(-1)).to(self.rows.device)
        return self.rows.index_select(0, flat).view(*indices.shape, -1)


@dataclass(frozen=True)
class Chunk:
    numbers: range
    episodes: Episodes
    heads: dict[str, Head]


def run_chunk(chunk: Chunk, bank: FeatureBank, solver: Solver) -> dict[str, Piece]:
    """The heads share the gathered features and the Gram matrices."""
    episodes, device = chunk.episodes, bank.rows.device
    count, n_way, n_shot = episodes.support.shape
    ood = {
        name: rows + start
        for (name, start), rows in zip(bank.ood_offsets.items(), episodes.ood, strict=True)
    }
    classes = torch.arange(n_way, device=device)
    support = bank.gather(episodes.support.reshape(count, -1))
    task = Task(support, classes.repeat_interleave(n_shot), n_way, solver)
    images = bank.gather(np.hstack([episodes.query.reshape(count, -1), *ood.values()]))
    labels = classes.repeat_interleave(episodes.query.shape[2])
    ood_sizes = {name: rows.shape[1] for name, rows in ood.items()}

    pieces = {}
    for name, head in chunk.heads.items():
        with torch.no_grad():
            prediction = head.fit(task)(images)
            certainty = prediction.certainty | {
                key: -x for key, x in prediction.uncertainty.items()
            }
            columns, values = evaluate(prediction.probabilities, certainty, labels, ood_sizes)
        pieces[name] = Piece(chunk.numbers, columns, values.cpu().double().numpy())
    return pieces
