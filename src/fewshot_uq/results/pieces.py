"""Per-episode metrics on disk: for each cell, files that hold a stretch of episodes each."""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fewshot_uq.metrics.catalogue import Column
from fewshot_uq.metrics.pooling import with_pooled_ece
from fewshot_uq.results.store import CONFIG_NAME, folder_name
from fewshot_uq.runtime.errors import InputError, first_line
from fewshot_uq.runtime.files import replacing
from fewshot_uq.runtime.outputs import METRICS_FOLDER
from fewshot_uq.sampling.episodes import setting_name
from fewshot_uq.solvers.protocols import PAPER

GROUP = PAPER.group_size  # they share a solver run, so a stored group is of use only whole
_SAMPLE = "sample."
# What a row of counts is of. The answer is a class's number for the first, and otherwise 1 for an
# image that was admitted and 0 for one taken for OOD. OOD set n is `OOD_ADMITTED + n`.
ANSWERED, QUERIES_ADMITTED, OOD_ADMITTED = range(3)


class Cell(NamedTuple):
    backbone: str
    head: str
    n_way: int
    n_shot: int

    @property
    def setting(self) -> str:
        return setting_name(self.n_way, self.n_shot)

    def folder_in(self, results: Path) -> Path:
        return results / METRICS_FOLDER / f"{self.setting}-{folder_name(self.backbone, self.head)}"

    def __str__(self) -> str:
        return f"{self.head} at {self.n_way}-way {self.n_shot}-shot on {self.backbone}"


@dataclass(frozen=True)
class Piece:
    """The metrics of consecutive episodes."""

    episodes: range
    columns: list[Column]
    values: np.ndarray  # (episodes, columns), fractions; NaN where undefined or the fit failed
    sample: dict[str, np.ndarray] = field(default_factory=dict)  # per image, for the first few
    engines: dict[str, str] = field(default_factory=dict)  # those used, with why if slow
    counts: np.ndarray | None = None  # (any, 5): episode, kind, class, answer and images

    @property
    def has_failed(self) -> np.ndarray:
        """(episodes,) bool."""
        return np.isnan(self.values[:, self.columns.index(Column("accuracy"))])

    @property
    def n_failed(self) -> int:
        return int(self.has_failed.sum())

    def count(self, metric: str, value: float) -> int | None:
        """The episodes in which a metric without a score has this value, if it was measured."""
        if Column(metric) not in self.columns:
            return None
        return int((self.values[:, self.columns.index(Column(metric))] == value).sum())

    def pooled(self) -> "Piece":
        """As it is reported, which depends on all its episodes at once."""
        columns, values = with_pooled_ece(self.columns, self.values)
        return replace(self, columns=columns, values=values)

    @classmethod
    def joined(cls, pieces: Sequence["Piece"]) -> "Piece":
        episodes = range(pieces[0].episodes.start, pieces[-1].episodes.stop)
        values = np.concatenate([piece.values for piece in pieces])
        sample = _joined_samples([piece.sample for piece in pieces])
        engines = {name: why for piece in pieces for name, why in piece.engines.items()}
        counted = [piece.counts for piece in pieces if piece.counts is not None]
        counts = np.concatenate(counted) if counted else None
        return cls(episodes, pieces[0].columns, values, sample, engines, counts)


def _joined_samples(samples: Sequence[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    return {key: np.concatenate([x[key] for x in samples if x]) for key in samples[0]}


def write_piece(folder: Path, cell: Cell, piece: Piece) -> None:
    name = f"{piece.episodes.start:07}-{piece.episodes.stop:07}.npz"
    arrays: dict[str, Any] = {"columns": json.dumps(piece.columns), "values": piece.values}
    arrays |= {_SAMPLE + key: array for key, array in piece.sample.items()}
    if piece.counts is not None:
        arrays["counts"] = piece.counts
    with replacing(cell.folder_in(folder) / name) as file:
        np.savez(file, allow_pickle=False, **arrays)


def _read_piece(path: Path, episodes: range, whole: bool = False) -> Piece:
    """Only a `whole` one has its sample and counts, which take most of the time."""
    try:
        with np.load(path, allow_pickle=False) as file:
            columns = [Column(*column) for column in json.loads(str(file["columns"]))]
            piece = Piece(episodes, columns, file["values"])
            if whole:
                sample = {k.removeprefix(_SAMPLE): file[k] for k in file if k.startswith(_SAMPLE)}
                piece = replace(piece, sample=sample, counts=file.get("counts"))
        if piece.values.shape != (len(episodes), len(columns)):
            raise ValueError("its size does not match its name")
    except Exception as error:
        raise InputError(
            f"{path} is damaged ({first_line(error)}). Delete it and repeat the run's command."
        ) from error
    return piece


def _stored_files(folder: Path, cell: Cell) -> Iterator[tuple[Path, range]]:
    for path in sorted(cell.folder_in(folder).glob("*.npz")):
        if match := re.fullmatch(r"([0-9]+)-([0-9]+)", path.stem):
            yield path, range(int(match[1]), int(match[2]))


def _usable_pieces(
    folders: Sequence[Path], cell: Cell, count: int
) -> list[tuple[Path, range, range]]:
    """Each stored file, its episodes, and those of them that serve a run of `count` episodes."""
    found = []
    for folder in folders:
        for path, stored in _stored_files(folder, cell):
            end = count if stored.stop == count else min(stored.stop, count) // GROUP * GROUP
            if stored.start < end:
                found.append((path, stored, range(stored.start, end)))
    return found


def first_stored_piece(folder: Path, cell: Cell, most: int) -> Piece | None:
    """Up to `most` episodes of the cell's first file, without their sample."""
    for path, stored in _stored_files(folder, cell):
        piece = _read_piece(path, stored)
        return Piece(stored[:most], piece.columns, piece.values[:most])
    return None


def missing_episodes(folders: Sequence[Path], cell: Cell, count: int) -> np.ndarray:
    """(count,) bool."""
    is_missing = np.ones(count, bool)
    for _, _, usable in _usable_pieces(folders, cell, count):
        is_missing[usable.start : usable.stop] = False
    return is_missing


def _in_order(
    folders: Sequence[Path], cell: Cell, count: int, whole: bool = False
) -> Iterator[tuple[Path, Piece, range]]:
    """The files that give the first `count` episodes once each, with those that each one adds."""
    reached = 0
    files = sorted(_usable_pieces(folders, cell, count), key=lambda file: file[2].start)
    for path, stored, usable in files:
        if reached in usable:
            yield path, _read_piece(path, stored, whole), range(reached, usable.stop)
            reached = usable.stop
    if reached < count:
        raise InputError(f"{folders[0]} lacks episodes of {cell}. Repeat the run's command.")


def read_counts(folders: Sequence[Path], cell: Cell, count: int) -> Iterator[np.ndarray]:
    """`Piece.counts` of the first `count` episodes, a file at a time, without failed fits."""
    for path, piece, added in _in_order(folders, cell, count, whole=True):
        if piece.counts is None:
            raise InputError(
                f"{path.parents[2]} was made before answers were counted by class. Get them by "
                f"`fewshot-uq run {path.parents[2] / CONFIG_NAME}` with a new --out."
            )
        wanted = np.intersect1d(added, np.array(piece.episodes)[~piece.has_failed])
        yield piece.counts[np.isin(piece.counts[:, 0], wanted)].astype(np.int64)


def read_sample(folders: Sequence[Path], cell: Cell, count: int) -> dict[str, np.ndarray]:
    """`Piece.sample` of the first `count` episodes, as far as they have one."""
    samples = []
    for _, piece, added in _in_order(folders, cell, count, whole=True):
        new = slice(added.start - piece.episodes.start, added.stop - piece.episodes.start)
        samples.append({key: array[new] for key, array in piece.sample.items()})
        if not piece.sample:
            break
    return _joined_samples(samples)


def read_cell(folders: Sequence[Path], cell: Cell, count: int) -> Piece:
    """The first `count` episodes, all present. A metric is NaN in those stored without it."""
    by_column: dict[Column, np.ndarray] = defaultdict(lambda: np.full(count, np.nan))
    for path, piece, added in _in_order(folders, cell, count):
        new = slice(added.start - piece.episodes.start, added.stop - piece.episodes.start)
        if not (set(piece.columns) <= by_column.keys() or by_column.keys() <= set(piece.columns)):
            raise InputError(f"{path} holds other metrics than its neighbours. Delete it; rerun.")
        for column, values in zip(piece.columns, piece.values.T, strict=True):
            by_column[column][added.start : added.stop] = values[new]
    values = np.stack(list(by_column.values()), 1)
    return Piece(range(count), list(by_column), values).pooled()
