"""Knowing a plug-in by what it computes, so that a folder never serves an older one's figures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from fewshot_uq.fewshot.calibration import stored_steps
from fewshot_uq.fewshot.draws import Draw
from fewshot_uq.fewshot.fitting import Fitting, Purpose
from fewshot_uq.fewshot.stream import PIECE, Batch, finished_pieces
from fewshot_uq.methods.dry_run import TriedHeads
from fewshot_uq.methods.evidential import EvidentialHead
from fewshot_uq.methods.registry import code_digest, is_built_in
from fewshot_uq.results.folder import refuse_other_experiment
from fewshot_uq.results.pieces import GROUP, Cell, Piece, first_stored_piece
from fewshot_uq.results.provenance import PlannedCell, Provenance, Signature
from fewshot_uq.results.store import EPISODES
from fewshot_uq.runtime.executors import Workers
from fewshot_uq.runtime.outputs import DISJOINT_FOLDER
from fewshot_uq.runtime.probes import outline
from fewshot_uq.runtime.threads import seeded_alone
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.sampling.episodes import Setting
from fewshot_uq.solvers.cpu.engine import CpuEngine
from fewshot_uq.solvers.solver import Solver
from fewshot_uq.solvers.traced import by_autograd, probe_blocks
from fewshot_uq.steps import Step

_SIGNED_EPISODES = 5 * GROUP
_SMOOTH = ("nll", "brier")  # no tie that rounding breaks can move these, so they count tenfold


def _of_loss(
    head: EvidentialHead, setting: Setting, solver: Solver, kl_weights: Sequence[float]
) -> Signature:
    objective = head.objective(setting.n_way, setting.n_shot)
    blocks = probe_blocks(objective, setting.n_way)
    values: list[float] = []
    with seeded_alone():
        for kl_weight in kl_weights:
            found = by_autograd(objective, blocks, kl_weight).nan_to_num(0, 0, 0)
            values += outline(found[0].asinh().numpy()) + outline(found[1:].asinh().numpy())
    on_cpu = torch.empty(0, device="cpu")
    engine, _ = solver.choose(objective, setting.n_way, on_cpu, solver.protocol == "converged")
    formula = engine.loss.digest if isinstance(engine, CpuEngine) else ""
    return Signature(kind="loss", digest=formula, values=values)


def _of_answers(piece: Piece) -> Signature:
    weights = [10 if column.metric in _SMOOTH else 1 for column in piece.columns]
    means = np.nan_to_num(piece.values, nan=-1, posinf=-2).mean(0)
    return Signature(kind="answers", values=(means * weights).tolist())


def _are_alike(old: Piece, new: Piece) -> bool:
    if not set(old.columns) <= set(new.columns):
        return False
    values = new.values[:, [new.columns.index(column) for column in old.columns]]
    is_smooth = [column.metric in _SMOOTH for column in old.columns]
    each_is_alike = np.allclose(
        values[:, is_smooth], old.values[:, is_smooth], rtol=1e-3, atol=1e-4, equal_nan=True
    )
    return each_is_alike and _of_answers(old).matches(_of_answers(replace(old, values=values)))


@dataclass(frozen=True)
class Plugins:
    heads: TriedHeads
    solver: Solver
    fitting_on: Callable[[str], Fitting]  # a backbone; called only where features are needed
    workers: Workers

    def signature(self, backbone: str, label: str, episodes: EpisodeSet) -> Signature | None:
        """None for a built-in head, unless it has a loss of the user's, or has learned."""
        tried = self.heads[label, episodes.setting.name]
        head = tried.head
        if is_built_in(head) and not head.learns:
            loss, kl_weight = head.inner_loss() or (None, 0)
            if loss and not is_built_in(loss):
                return _of_loss(loss, episodes.setting, self.solver, [kl_weight])
            return None
        if isinstance(head, EvidentialHead) and not tried.fits_with_own_code:
            return _of_loss(head, episodes.setting, self.solver, self.solver.kl_weights)
        if tried.ignores_seeds:
            return Signature(kind="code", digest=code_digest(head) or "")
        count = min(episodes.count, _SIGNED_EPISODES) if episodes.given else _SIGNED_EPISODES
        batch = Batch.whole(replace(episodes, count=count), [label], Purpose.SIGNATURE)
        return _of_answers(self._fitted(self.fitting_on(backbone), batch))

    def _fitted(self, fitting: Fitting, batch: Batch) -> Piece:
        """Of a batch with one head."""
        return Piece.joined([x.piece for x in finished_pieces(fitting, [batch], self.workers)])

    def _gives_what_is_stored(
        self, planned: PlannedCell, folder: Path, episodes: EpisodeSet, steps: Sequence[Step]
    ) -> bool:
        """Fits some of the cell's stored episodes again."""
        key = planned.head, planned.cell.setting
        old = first_stored_piece(folder, planned.cell, most=PIECE)
        if old is None:
            disjoint = first_stored_piece(folder / DISJOINT_FOLDER, planned.cell, most=1)
            return disjoint is None and not planned.steps
        if self.heads[key].is_random:  # no fit can be repeated, which leaves the source
            source = Signature(kind="code", digest=code_digest(self.heads[key].head) or "")
            return source.matches(planned.signature)
        if episodes.given and old.episodes.stop > episodes.count:
            return False
        is_wanted = np.arange(old.episodes.stop) >= old.episodes.start
        batch = Batch(replace(episodes, count=old.episodes.stop), {planned.head: is_wanted})
        fitting = replace(
            self.fitting_on(planned.backbone), steps={key: stored_steps(planned, steps)}
        )
        return _are_alike(old, self._fitted(fitting, batch))

    def sign(
        self, provenance: Provenance, folder: Path, draws: list[Draw], steps: Sequence[Step]
    ) -> list[Cell]:
        """Give each cell its signature. Returns the folder's cells that have another one there,
        and yet give the figures that are stored.
        """
        stored = Provenance.read(folder / EPISODES.record)
        if stored:
            refuse_other_experiment(folder, stored.stated_differences(provenance))
        tests = {draw.test.setting.name: draw.test for draw in draws}
        for planned in provenance.cells:
            episodes = tests[planned.cell.setting]
            planned.signature = self.signature(planned.backbone, planned.head, episodes)
        if not stored:
            return []
        return [
            cell
            for cell in stored.edited(provenance)
            if self._gives_what_is_stored(stored.planned[cell], folder, tests[cell.setting], steps)
        ]
