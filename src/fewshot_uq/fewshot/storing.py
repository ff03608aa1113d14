"""Which episodes a results folder lacks, and writing them into it as they are finished."""

from collections import defaultdict
from collections.abc import Collection
from pathlib import Path

from fewshot_uq.fewshot.draws import Draw
from fewshot_uq.fewshot.fitting import Purpose
from fewshot_uq.fewshot.stream import Batch, Finished
from fewshot_uq.results.folder import record
from fewshot_uq.results.pieces import Cell, missing_episodes, write_piece
from fewshot_uq.results.shards import WHOLE, Shard
from fewshot_uq.runtime.outputs import DISJOINT_FOLDER
from fewshot_uq.sampling.episode_set import EpisodeSet


def _place(folder: Path, purpose: Purpose) -> Path:
    return folder if purpose is Purpose.RESULTS else folder / DISJOINT_FOLDER


def missing_batches(
    folder: Path, backbone: str, heads: Collection[str], draws: list[Draw], shard: Shard
) -> list[Batch]:
    """The shard's share of them. The first shard also takes the episodes that share no image."""

    def missing(episodes: EpisodeSet, purpose: Purpose, shard: Shard) -> Batch:
        share = shard.episodes(episodes.count)
        is_wanted = {}
        for head in heads:
            cell = Cell(backbone, head, *episodes.setting[:2])
            is_missing = missing_episodes([_place(folder, purpose)], cell, episodes.count)
            is_missing[: share.start] = is_missing[share.stop :] = False
            is_wanted[head] = is_missing
        return Batch(episodes, is_wanted, purpose)

    batches = []
    for draw in draws:
        if draw.disjoint and shard.number == 0:
            batches.append(missing(draw.disjoint, Purpose.METRICS, WHOLE))
        batches.append(missing(draw.test, Purpose.RESULTS, shard))
    return [batch for batch in batches if batch.n_fits]


class PieceWriter:
    """Writes one backbone's pieces, each once the folder's record names its engines."""

    def __init__(self, folder: Path, backbone: str) -> None:
        self._folder = folder
        self._backbone = backbone
        self._recorded: defaultdict[Cell, set[str]] = defaultdict(set)

    def store(self, finished: Finished) -> None:
        batch, head, piece = finished
        cell = Cell(self._backbone, head, *batch.episodes.setting[:2])
        if new := set(piece.engines) - self._recorded[cell]:
            record(self._folder, cell, engines=new)  # locks the folder and reads its record
            self._recorded[cell] |= new
        write_piece(_place(self._folder, batch.purpose), cell, piece)
