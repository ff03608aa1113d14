"""Carrying out a plan: computing the episodes that the results folder lacks."""

import itertools
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch

from fewshot_uq.benchmark.config_files import config_text
from fewshot_uq.benchmark.features import FeatureSource
from fewshot_uq.benchmark.fitting import Chunk, FeatureBank, run_chunk
from fewshot_uq.benchmark.plan import Plan
from fewshot_uq.progress import log, progress_bar
from fewshot_uq.results import folder as results_folder
from fewshot_uq.results.pieces import GROUP, Cell, Piece, missing_episodes, write_piece
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.solvers import Solver
from fewshot_uq.threads import ordered_map

PIECE = 1000  # episodes a file, unless a chunk is larger
_KERNEL_CHUNK_BYTES = 16 * 2**20  # of gathered features; larger chunks fall out of the cache
_TORCH_CHUNK_BYTES = 256 * 2**20


def _feature_bank(plan: Plan, source: FeatureSource) -> FeatureBank:
    arrays = source.features(plan.inputs, plan.config, plan.device)
    starts = dict(
        zip(plan.inputs.distinct, itertools.accumulate(map(len, arrays), initial=0), strict=False)
    )
    rows = torch.from_numpy(np.concatenate(arrays)).to(
        plan.device, getattr(torch, plan.config.precision)
    )
    return FeatureBank(rows, {label: starts[data] for label, data in plan.inputs.ood.items()})


def _chunk_size(episodes: EpisodeSet, bank: FeatureBank, solver: Solver) -> int:
    """Episodes in flight on one thread: a whole number of groups."""
    n_way, n_shot, n_query = episodes.setting
    support, images = n_way * n_shot, n_way * n_query * (1 + len(episodes.ood))
    size = bank.rows.element_size()
    gathered = (support + images) * bank.rows.shape[1] * size
    if solver.prefers_kernel and bank.rows.is_cpu:
        return max(1, min(PIECE, _KERNEL_CHUNK_BYTES // gathered) // GROUP) * GROUP
    # The history holds 82 numbers a logit, and autograd some 150 more in float64.
    needed = (
        2 * gathered
        + support * (support + 82 * n_way) * size
        + 1200 * n_way * (support + images // 4)
    )
    room = (
        torch.cuda.mem_get_info(bank.rows.device)[0] // 2
        if bank.rows.is_cuda
        else _TORCH_CHUNK_BYTES
    )
    return max(1, room // needed // GROUP) * GROUP


def _stretches(
    is_missing: dict[str, np.ndarray], longest: int
) -> Iterator[tuple[range, list[str]]]:
    """Runs of episodes that the same heads lack, cut at multiples of `longest`."""
    table = np.stack(list(is_missing.values()))
    changes = np.flatnonzero((table[:, 1:] != table[:, :-1]).any(0)) + 1
    cuts = sorted({*changes.tolist(), *range(0, table.shape[1], longest), table.shape[1]})
    for start, stop in itertools.pairwise(cuts):
        if heads := [head for head, lacks in is_missing.items() if lacks[start]]:
            yield range(start, stop), heads


@contextmanager
def _one_thread_an_operation() -> Iterator[int]:
    """Chunks run side by side, each on one thread, so figures cannot depend on the count."""
    threads = torch.get_num_threads()
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)


def _run_setting(
    plan: Plan, backbone: str, bank: FeatureBank, episodes: EpisodeSet, folder: Path
) -> None:
    cells = {head: Cell(backbone, head, *episodes.setting[:2]) for head in plan.heads}
    solver = Solver(plan.config.protocol, plan.config.solver == "auto")
    size = _chunk_size(episodes, bank, solver)
    is_missing = {
        head: missing_episodes([folder], cell, episodes.count) for head, cell in cells.items()
    }
    stretches = list(_stretches(is_missing, max(PIECE, size)))

    def chunks() -> Iterator[Chunk]:
        for numbers, names in stretches:
            drawn, heads = episodes.take(numbers), {name: plan.heads[name] for name in names}
            for start in range(0, len(numbers), size):
                yield Chunk(numbers[start : start + size], drawn[start : start + size], heads)

    total, started = sum(len(numbers) for numbers, _ in stretches), time.perf_counter()
    ends, unwritten = {numbers.stop for numbers, _ in stretches}, []
    with (
        _one_thread_an_operation() as threads,
        progress_bar(str(episodes.setting), total, "episode") as bar,
    ):
        work = partial(run_chunk, bank=bank, solver=solver)
        workers = threads if bank.rows.is_cpu else 1
        for pieces in ordered_map(work, chunks(), workers, partial(torch.set_num_threads, 1)):
            unwritten.append(pieces)
            numbers = next(iter(pieces.values())).episodes
            bar.update(len(numbers))
            if numbers.stop in ends:
                for head in pieces:
                    write_piece(
                        folder, cells[head], Piece.joined([part[head] for part in unwritten])
                    )
                unwritten.clear()
    if total:
        log.info(
            "%s: %s episodes in %.1f s.",
            episodes.setting,
            f"{total:,}",
            time.perf_counter() - started,
        )


def run_plan(plan: Plan, folder: Path) -> None:
    results_folder.claim(folder, plan.provenance(), config_text(plan.resolved_config()))
    for source in plan.sources:
        counts = {cell: n for cell, n in plan.counts.items() if cell.backbone == source.label}
        if not any(missing_episodes([folder], cell, n).any() for cell, n in counts.items()):
            log.info("%s: %s holds these results already.", source.label, folder)
            continue
        bank = _feature_bank(plan, source)
        for episodes in plan.episode_sets:
            _run_setting(plan, source.label, bank, episodes, folder)
    results_folder.write_summary(folder)
