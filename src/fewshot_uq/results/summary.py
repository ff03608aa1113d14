"""Means and intervals over episodes: the content of `summary.csv`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from fewshot_uq.config.report import Interval
from fewshot_uq.metrics.catalogue import METRICS, Column
from fewshot_uq.results.pieces import Cell, Piece, read_cell
from fewshot_uq.results.provenance import Provenance
from fewshot_uq.results.statistics import estimate


def default_interval(provenance: Provenance, cell: Cell, piece: Piece) -> Interval:
    """Over groups if they shared solver runs. Only a fit made alone says whether it converged."""
    if provenance.data.test:
        return "draws"
    if provenance.experiment.protocol != "paper" or Column("converged") in piece.columns:
        return "episodes"
    return "groups" if provenance.planned[cell].engines else "episodes"


def estimated_as(provenance: Provenance, cell: Cell, piece: Piece, interval: Interval) -> Interval:
    """Episodes that share no image may still share a solver run."""
    is_grouped = interval == "disjoint" and default_interval(provenance, cell, piece) == "groups"
    return "groups" if is_grouped else interval


def cell_rows(
    provenance: Provenance, cell: Cell, piece: Piece, interval: Interval | None = None
) -> Iterator[dict[str, Any]]:
    interval = interval or default_interval(provenance, cell, piece)
    has_failed = piece.has_failed
    setting = provenance.settings[cell.setting]
    lasts = setting.disjoint.ood_counts if setting.disjoint and interval == "disjoint" else {}
    for column, values in zip(piece.columns, piece.values.T, strict=True):
        count = lasts.get(column.ood, len(values))
        metric = METRICS[column.metric]
        found = estimate(metric.factor * values, estimated_as(provenance, cell, piece, interval))
        failed = int(has_failed[:count].sum())
        yield cell._asdict() | {
            "metric": column.metric,
            "score": column.score,
            "mean": found.mean,
            "ci95": found.ci95,
            "n_episodes": found.n_episodes,
            "headline": column.is_headline(provenance.own_score(cell.head, column.metric)),
            "ood": column.ood,
            "n_failed": failed,
            "n_undefined": count - found.n_episodes - failed,
            "interval": interval,
            **metric.direction,
            "protocol": provenance.experiment.protocol,
            "saw_test_classes": provenance.backbones[cell.backbone].saw_test_classes,
            "n_collapsed": piece.count("collapsed", 1),
            "cautions": "; ".join(provenance.cautions(cell, column)),
            "shift": column.shift,
            "transductive": provenance.is_transductive(cell.head),
        }


def summarise(
    folders: Sequence[Path], provenance: Provenance, counts: dict[Cell, int]
) -> pd.DataFrame:
    """One row for each cell and column, in percent."""
    return pd.DataFrame(
        row
        for cell, count in counts.items()
        for row in cell_rows(provenance, cell, read_cell(folders, cell, count))
    )
