"""The results of a run, as Python sees them."""

from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from fewshot_uq.report.terminal import terminal_table
from fewshot_uq.results.pieces import Cell, read_cell
from fewshot_uq.results.provenance import read_provenance
from fewshot_uq.results.summary import summarise


class Results:
    """A view of a results folder. Get one from `run` or `load_results`."""

    def __init__(self, folder: Path, counts: dict[Cell, int] | None = None) -> None:
        self.folder = folder
        self._provenance = read_provenance(folder)
        self._counts = counts or self._provenance.counts

    @property
    def provenance(self) -> dict[str, Any]:
        """The content of `provenance.json`."""
        return self._provenance.model_dump()

    @cached_property
    def _summary(self) -> pd.DataFrame:
        return summarise([self.folder], self._provenance, self._counts)

    def to_dataframe(self) -> pd.DataFrame:
        """The rows of `summary.csv`: means and intervals, in percent."""
        return self._summary.copy()

    def per_episode(self) -> pd.DataFrame:
        """One row an episode, in percent. Columns are named `metric[:score[:OOD set]]`."""
        frames = []
        for cell, count in self._counts.items():
            piece = read_cell([self.folder], cell, count)
            names = [":".join(filter(None, column)) for column in piece.columns]
            keys = pd.DataFrame(cell._asdict() | {"episode": piece.episodes})
            frames.append(keys.join(pd.DataFrame(100 * piece.values, columns=names)))
        return pd.concat(frames, ignore_index=True)

    def table(self) -> str:
        """The paper's three metrics for every cell, with their caveats."""
        show_published = self._provenance.runs[-1]["config"]["show_published"]
        return terminal_table(self._summary, self._provenance, show_published)

    def __str__(self) -> str:
        return self.table()
