"""What the user is told while the stream runs."""

import itertools
import logging
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from fewshot_uq.fewshot.fitting import Purpose
from fewshot_uq.fewshot.stream import Finished
from fewshot_uq.metrics.catalogue import METRICS
from fewshot_uq.results.pieces import Cell, Piece, missing_episodes, read_cell
from fewshot_uq.results.provenance import Provenance
from fewshot_uq.results.summary import cell_rows
from fewshot_uq.runtime.progress import log, progress_bar

_TIMED_SECONDS = 20  # before an estimate is given


def _with_estimates(stream: Iterable[Finished]) -> Iterator[Finished]:
    """One batch's pieces. A log has no bar, so it is told once how long a slow head will take."""
    first: dict[str, tuple[float, int]] = {}  # when each head's first piece came, and what was left
    told = set()
    for finished in stream:
        batch, head, piece = finished
        left = int(batch.is_wanted[head][piece.episodes.stop :].sum())
        started, left_then = first.setdefault(head, (time.monotonic(), left))
        seconds = time.monotonic() - started
        if seconds > _TIMED_SECONDS and head not in told:
            told.add(head)
            if (minutes := seconds / 60 * left / (left_then - left)) > 1.5:
                log.info("%s, %s: about %.0f more minutes.", head, batch.episodes.setting, minutes)
        yield finished


@dataclass
class Progress:
    _explained: set[str] = field(default_factory=set)

    def bars(self, stream: Iterable[Finished]) -> Iterator[Finished]:
        """The same stream, with a bar for each batch, and once each reason for a slow fit."""
        for batch, group in itertools.groupby(stream, lambda finished: finished.batch):
            with progress_bar(str(batch.episodes.setting), batch.n_fits, "fit") as bar:
                for finished in _with_estimates(group):
                    bar.update(len(finished.piece.episodes))
                    self._explain_engines(finished)
                    yield finished

    def _explain_engines(self, finished: Finished) -> None:
        name = finished.head.partition("(")[0]
        for reason in filter(None, finished.piece.engines.values()):
            message = f"{name} is fitted by the slower torch engine, since {reason}."
            if message not in self._explained:
                self._explained.add(message)
                log.warning("%s", message)


def _headline(provenance: Provenance, cell: Cell, piece: Piece) -> str:
    rows = [row for row in cell_rows(provenance, cell, piece.pooled()) if row["headline"]]
    means = ", ".join(f"{METRICS[row['metric']].title} {row['mean']:.2f}" for row in rows)
    line = f"{cell.head}, {len(piece.episodes):,} episodes: {means}"
    collapsed = piece.count("collapsed", 1) or 0
    return f"{line} ({collapsed:,} collapsed)" if 20 * collapsed >= len(piece.episodes) else line


def log_headline(finished: Finished, folder: Path, provenance: Provenance, backbone: str) -> None:
    """For a piece that is stored: the run's first figures early, and a cell's once it is whole."""
    batch, head, piece = finished
    if batch.purpose is not Purpose.RESULTS or not log.isEnabledFor(logging.INFO):
        return
    setting, count = batch.episodes.setting, batch.episodes.count
    cell = Cell(backbone, head, setting.n_way, setting.n_shot)
    is_last = not batch.is_wanted[head][piece.episodes.stop :].any()
    if is_last and not missing_episodes([folder], cell, count).any():
        whole = read_cell([folder], cell, count)
        log.info("%s, %s: %s", backbone, setting, _headline(provenance, cell, whole))
    elif piece.episodes.start == 0 and cell.setting == provenance.cells[0].cell.setting:
        log.info("So far at %s: %s", setting, _headline(provenance, cell, piece))
