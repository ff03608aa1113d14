"""Carrying out a plan: computing the episodes that the results folder lacks."""

import functools
import itertools
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from fewshot_uq.benchmark.config_files import config_text
from fewshot_uq.benchmark.features import FeatureSource
from fewshot_uq.benchmark.fitting import Chunk, Fitting
from fewshot_uq.benchmark.plan import Plan
from fewshot_uq.progress import log, progress_bar
from fewshot_uq.results import folder as results_folder
from fewshot_uq.results.pieces import (
    DISJOINT_FOLDER,
    GROUP,
    Cell,
    Piece,
    missing_episodes,
    read_cell,
    write_piece,
)
from fewshot_uq.results.shards import WHOLE, Shard
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.solvers.solver import Solver

PIECE = 1000  # episodes a file, unless a chunk is larger
KERNEL_CHUNK_BYTES = 24 * 2**20  # of gathered features; larger chunks fall out of the cache
TORCH_CHUNK_BYTES = 256 * 2**20


def prepare_fitting(plan: Plan, source: FeatureSource) -> Fitting:
    inputs, config = plan.inputs, plan.config
    arrays = source.features(inputs, config, plan.device, plan.executor)
    starts = dict(
        zip(inputs.distinct, itertools.accumulate(map(len, arrays), initial=0), strict=False)
    )
    rows = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
    return Fitting(
        torch.from_numpy(rows).to(getattr(torch, config.precision)),
        {label: starts[data] for label, data in inputs.ood.items()},
        starts[inputs.outliers] if inputs.outliers else 0,
        plan.heads,
        Solver(config.protocol, config.solver == "auto"),
    )


def _chunk_size(plan: Plan, fitting: Fitting, episodes: EpisodeSet) -> int:
    """Episodes in flight on one thread or GPU: a whole number of groups."""
    n_way, n_shot, n_query = episodes.setting
    support = n_way * n_shot * (2 if episodes.outliers else 1)
    images, size = n_way * n_query * (1 + len(episodes.ood)), fitting.features.element_size()
    gathered = (support + images) * fitting.features.shape[1] * size
    needs_torch = any(head.uses_torch_solver(fitting.solver) for head in fitting.heads.values())
    if plan.device.type == "cpu" and not needs_torch:
        return max(1, min(PIECE // 4, KERNEL_CHUNK_BYTES // gathered) // GROUP) * GROUP
    # The history holds 82 numbers a logit, and autograd some 150 more in float64.
    needed = (
        2 * gathered
        + support * (support + 82 * n_way) * size
        + 1200 * n_way * (support + images // 4)
    )
    is_gpu = plan.device.type == "cuda"
    room = plan.executor.free_gpu_memory(plan.device) // 2 if is_gpu else TORCH_CHUNK_BYTES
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


def computed_pieces(
    plan: Plan, fitting: Fitting, episodes: EpisodeSet, is_missing: dict[str, np.ndarray]
) -> Iterator[tuple[str, Piece]]:
    """The missing episodes of each head, a file's worth at a time."""
    size = _chunk_size(plan, fitting, episodes)
    stretches = list(_stretches(is_missing, max(PIECE, size)))

    def chunks() -> Iterator[Chunk]:
        for numbers, heads in stretches:
            whole = Chunk(numbers, episodes.take(numbers), heads)
            yield from (whole[start : start + size] for start in range(0, len(numbers), size))

    total = sum(len(numbers) for numbers, _ in stretches)
    results = plan.executor.map(fitting, chunks(), plan.device)
    with closing(results), progress_bar(str(episodes.setting), total, "episode") as bar:
        for numbers, heads in stretches:
            parts = []
            for start in range(0, len(numbers), size):
                parts.append(next(results))
                bar.update(len(numbers[start : start + size]))
            yield from ((head, Piece.joined([part[head] for part in parts])) for head in heads)


def _to_do(folder: Path, cell: Cell, count: int, shard: Shard) -> np.ndarray:
    is_missing, share = missing_episodes([folder], cell, count), shard.episodes(count)
    is_missing[: share.start] = is_missing[share.stop :] = False
    return is_missing


def _fill(
    plan: Plan,
    fitting: Callable[[], Fitting],
    cells: list[Cell],
    episodes: EpisodeSet,
    folder: Path,
    shard: Shard,
) -> int:
    """Compute and store what the folder lacks of one setting's cells. Returns how many fits."""
    to_do = {cell.head: _to_do(folder, cell, episodes.count, shard) for cell in cells}
    if fits := sum(map(np.count_nonzero, to_do.values())):
        for head, piece in computed_pieces(plan, fitting(), episodes, to_do):
            cell = cells[0]._replace(head=head)
            write_piece(folder, cell, piece)
            is_first = episodes is plan.episode_sets[0] and piece.episodes.start == 0
            if is_first and shard == WHOLE and len(piece.episodes) < episodes.count:
                log.info(
                    "So far at %s: %s",
                    episodes.setting,
                    results_folder.headline(folder, cell, piece),
                )
    return fits


def _run_source(plan: Plan, source: FeatureSource, folder: Path, shard: Shard) -> None:
    fitting = functools.cache(lambda: prepare_fitting(plan, source))  # no extraction unless needed
    for episodes in plan.episode_sets:
        cells = [Cell(source.label, head, *episodes.setting[:2]) for head in plan.heads]
        if shard.number == 0 and (twin := plan.disjoint_twins[episodes.setting.name]):
            _fill(
                plan,
                lambda: replace(fitting(), keeps_sample=False),
                cells,
                twin[0],
                folder / DISJOINT_FOLDER,
                WHOLE,
            )
        fits = _fill(plan, fitting, cells, episodes, folder, shard)
        log.info("%s, %s: computed %s fits.", source.label, episodes.setting, f"{fits:,}")
        for cell in cells if shard == WHOLE else ():
            log.info(
                "  %s",
                results_folder.headline(folder, cell, read_cell([folder], cell, episodes.count)),
            )


def run_plan(plan: Plan, folder: Path, shard: Shard = WHOLE) -> None:
    results_folder.claim(folder, plan.provenance(shard), config_text(plan.resolved_config()))
    try:
        for source in plan.sources:
            _run_source(plan, source, folder, shard)
    except OSError:
        raise  # the same command can succeed later
    except Exception:
        results_folder.withdraw(folder, plan.counts)
        raise
    results_folder.write_summary(folder)
