"""One chunk of episodes, from row numbers to every head's metrics, on one device."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.heads.base import Head, Prediction, Task
from fewshot_uq.heads.registry import is_built_in
from fewshot_uq.metrics.catalogue import Column
from fewshot_uq.metrics.evaluation import evaluate
from fewshot_uq.results.pieces import GROUP, Piece
from fewshot_uq.sampling.episodes import Episodes
from fewshot_uq.solvers.solver import Solver

SAMPLE_IMAGES = 10_000  # of each cell keep their scores, for figures


@dataclass(frozen=True)
class Chunk:
    numbers: range
    episodes: Episodes
    heads: list[str]

    def __getitem__(self, part: slice) -> "Chunk":
        return Chunk(self.numbers[part], self.episodes[part], self.heads)


def _sample(prediction: Prediction, chunk: Chunk) -> dict[str, np.ndarray]:
    """The per-image arrays of those of the chunk's episodes that are among the cell's first."""
    count = max(1, SAMPLE_IMAGES // prediction.probabilities.shape[1]) - chunk.numbers.start
    if count <= 0:
        return {}
    tensors = {"probabilities": prediction.probabilities}
    tensors |= {f"certainty.{name}": x for name, x in prediction.certainty.items()}
    tensors |= {f"uncertainty.{name}": x for name, x in prediction.uncertainty.items()}
    first = chunk.episodes[:count]
    rows = {"support": first.support, "query": first.query} | {
        f"ood.{n}": x for n, x in enumerate(first.ood)
    }
    arrays = {name: x[:count].detach().float().cpu().numpy() for name, x in tensors.items()}
    return arrays | {name: x.astype(np.int32) for name, x in rows.items()}


@dataclass(frozen=True)
class Fitting:
    features: Tensor  # (n, D): every data set's rows, the in-distribution ones first
    ood_offsets: dict[str, int]  # where each OOD set's rows start
    outlier_offset: int
    heads: dict[str, Head]
    solver: Solver
    keeps_sample: bool = True

    def to(self, device: torch.device) -> Self:
        return replace(self, features=self.features.to(device))

    def __call__(self, chunk: Chunk) -> dict[str, Piece]:
        """Each head's metrics. A chunk that runs out of memory is done in halves."""
        half = -(-len(chunk.numbers) // (2 * GROUP)) * GROUP
        try:
            with torch.no_grad():
                return self._fit(chunk)
        except torch.OutOfMemoryError:
            if half >= len(chunk.numbers):
                raise
        # Out here the traceback, and with it the failed attempt's tensors, has been let go.
        first, second = self(chunk[:half]), self(chunk[half:])
        return {name: Piece.joined([first[name], second[name]]) for name in chunk.heads}

    def _gather(self, rows: np.ndarray) -> Tensor:
        """(E, ...) row numbers -> (E, n, D)."""
        flat = torch.from_numpy(rows.reshape(-1)).to(self.features.device)
        return self.features.index_select(0, flat).view(len(rows), -1, self.features.shape[1])

    def _fit(self, chunk: Chunk) -> dict[str, Piece]:
        """The heads share the gathered features and the Gram matrices."""
        episodes = chunk.episodes
        count, n_way, n_shot = episodes.support.shape
        ood = {
            name: rows + start
            for (name, start), rows in zip(self.ood_offsets.items(), episodes.ood, strict=True)
        }
        classes = torch.arange(n_way, device=self.features.device)
        outliers = (
            None
            if episodes.outliers is None
            else self._gather(episodes.outliers + self.outlier_offset)
        )
        task = Task(
            self._gather(episodes.support),
            classes.repeat_interleave(n_shot),
            n_way,
            outliers,
            self.solver,
        )
        images = self._gather(np.hstack([episodes.query.reshape(count, -1), *ood.values()]))
        labels = classes.repeat_interleave(episodes.query.shape[2])
        ood_sizes = {name: rows.shape[1] for name, rows in ood.items()}

        pieces = {}
        for name in chunk.heads:
            head = self.heads[name]
            if not is_built_in(head):  # it may write into what the other heads read
                own = replace(task, support=task.support.clone(), labels=task.labels.clone())
                prediction = head.fit_transformed(own)(images.clone())
            else:
                prediction = head.fit_transformed(task)(images)
            columns, values = evaluate(
                prediction.probabilities, prediction.signed_scores(), labels, ood_sizes
            )
            if prediction.converged is not None:
                columns = [*columns, Column("converged")]
                converged = prediction.converged.to(values).where(~values[:, 0].isnan(), torch.nan)
                values = torch.column_stack([values, converged])
            sample = _sample(prediction, chunk) if self.keeps_sample else {}
            pieces[name] = Piece(chunk.numbers, columns, values.cpu().double().numpy(), sample)
        return pieces
