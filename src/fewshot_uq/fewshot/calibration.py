"""Fitting each head's steps on episodes of validation classes."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch

from fewshot_uq.config.specs import StepSpec
from fewshot_uq.fewshot.draws import Draw
from fewshot_uq.fewshot.fitting import Fitting, Purpose
from fewshot_uq.fewshot.stream import Batch, finished_pieces, joined
from fewshot_uq.results.folder import record
from fewshot_uq.results.pieces import Cell
from fewshot_uq.results.provenance import PlannedCell, Provenance
from fewshot_uq.runtime.executors import Workers
from fewshot_uq.runtime.progress import log
from fewshot_uq.steps import Step, build_steps, check_calibration, fit_steps


def stored_steps(planned: PlannedCell, steps: Sequence[Step]) -> Sequence[Step]:
    """The cell's own, if it has had them fitted, and else the run's."""
    return build_steps(map(StepSpec.model_validate, planned.steps)) or steps


def with_steps(
    fitting: Fitting,
    steps: Sequence[Step],
    draws: list[Draw],
    workers: Workers,
    *,
    folder: Path,
    backbone: str,
) -> Fitting:
    """Fitted steps are stored, so that a cell keeps its own when its run is resumed."""
    provenance = Provenance.of(folder)
    planned = provenance.planned
    by_head: dict[tuple[str, str], Sequence[Step]] = {}
    batches: dict[Cell, Batch] = {}  # one cell each, since all its probabilities are held at once
    for draw in draws:
        setting = draw.test.setting
        for head in (head for head, name in fitting.heads if name == setting.name):
            cell = Cell(backbone, head, *setting[:2])
            by_head[head, cell.setting] = stored_steps(planned[cell], steps)
            if draw.calibration and not planned[cell].steps:
                batches[cell] = Batch.whole(draw.calibration, [head], Purpose.CALIBRATION)

    stream = finished_pieces(fitting, batches.values(), workers)
    by_batch = itertools.groupby(stream, lambda finished: finished.batch)
    for cell, (_, pieces) in zip(batches, by_batch, strict=True):
        sample = joined(pieces)[cell.head].sample
        probabilities, labels = (torch.from_numpy(sample[x]) for x in ("probabilities", "labels"))
        if provenance.data.test:
            # The draws share their queries, so it is the images that are exchangeable.
            is_sound = probabilities.isfinite().flatten(1).all(1)
            if is_sound.any():
                probabilities, labels = probabilities[is_sound].transpose(0, 1), labels[is_sound].T
                check_calibration(steps, len(labels), "validation images")
        fitted = fit_steps(steps, probabilities, labels, str(cell))
        by_head[cell.head, cell.setting] = fitted
        record(folder, cell, steps=list(map(str, fitted)))
        log.info("%s: %s.", cell, ", then ".join(map(str, fitted)))
    return replace(fitting, steps=by_head)
