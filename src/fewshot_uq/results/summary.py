"""Means and intervals over episodes: the content of `summary.csv`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fewshot_uq.metrics.catalogue import HEADLINE, METRICS, Column, own_score
from fewshot_uq.results.pieces import Cell, Piece, read_cell
from fewshot_uq.results.provenance import Provenance


def mean_and_interval(values: np.ndarray) -> tuple[float, float]:
    """The mean and 1.96 s / sqrt(n), or NaN where there are too few values."""
    if len(values) < 2 or not np.isfinite(values).all():
        return float(values.mean()) if len(values) else np.nan, np.nan
    return float(values.mean()), float(1.96 * values.std(ddof=1) / np.sqrt(len(values)))


def is_headline(column: Column, head: dict[str, Any]) -> bool:
    score = own_score(column.metric, head["confidence_score"], head["ood_score"])
    return column.metric in HEADLINE and column.score == score


def cell_rows(provenance: Provenance, cell: Cell, piece: Piece) -> Iterator[dict[str, Any]]:
    has_failed = np.isnan(piece.values[:, piece.columns.index(Column("accuracy"))])
    for column, values in zip(piece.columns, piece.values.T, strict=True):
        defined = 100 * values[~np.isnan(values)]
        mean, interval = mean_and_interval(defined)
        metric = METRICS[column.metric]
        yield cell._asdict() | {
            "metric": column.metric,
            "score": column.score,
            "mean": mean,
            "ci95": interval,
            "n_episodes": len(defined),
            "headline": is_headline(column, provenance.heads[cell.head]),
            "ood": column.ood,
            "n_failed": int(has_failed.sum()),
            "n_undefined": len(values) - len(defined) - int(has_failed.sum()),
            "higher_is_better": metric.higher_is_better,
            "positive": metric.positive,
            "protocol": provenance.experiment["protocol"],
            "saw_test_classes": provenance.backbones[cell.backbone]["saw_test_classes"],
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


def as_csv(frame: pd.DataFrame, float_format: str = "%.6f") -> str:
    """With an apostrophe before any text that a spreadsheet would run as a formula."""

    def as_text(value: Any) -> Any:
        return (
            f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
        )

    return frame.map(as_text).to_csv(index=False, float_format=float_format, lineterminator="\n")
