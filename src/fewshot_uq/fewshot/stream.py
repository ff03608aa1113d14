"""All fitting is one stream: batches of episodes go in, and finished pieces come out in order."""

import itertools
from collections import defaultdict
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from fewshot_uq.fewshot.counting import ClassNumbers
from fewshot_uq.fewshot.fitting import Chunk, Fitting, Purpose
from fewshot_uq.methods.evidential import EvidentialHead
from fewshot_uq.methods.tasks import ImageTaskBuilder
from fewshot_uq.results.pieces import GROUP, Piece
from fewshot_uq.runtime.executors import Workers
from fewshot_uq.sampling.episode_set import EpisodeSet

PIECE = 1000  # episodes a file, unless a chunk is larger
KERNEL_CHUNK_BYTES = 32 * 2**20  # of gathered features; larger chunks fall out of the cache
TORCH_CHUNK_BYTES = 256 * 2**20
IMAGE_CHUNK_BYTES = 8 * 2**20  # of pixels on a CPU; a network's activations are many times that


@dataclass(frozen=True, eq=False)
class Batch:
    """What is to be computed of one set of episodes."""

    episodes: EpisodeSet
    is_wanted: dict[str, np.ndarray]  # for each head, (episodes,) bool
    purpose: Purpose = Purpose.METRICS

    @classmethod
    def whole(
        cls, episodes: EpisodeSet, heads: Iterable[str], purpose: Purpose = Purpose.METRICS
    ) -> Self:
        return cls(episodes, dict.fromkeys(heads, np.ones(episodes.count, bool)), purpose)

    @property
    def n_fits(self) -> int:
        return sum(int(wanted.sum()) for wanted in self.is_wanted.values())


class Finished(NamedTuple):
    batch: Batch
    head: str
    piece: Piece


class _Stretch(NamedTuple):
    """Consecutive episodes that the same heads lack: one piece for each."""

    batch: Batch
    numbers: range
    heads: list[str]
    chunk_size: int

    @property
    def starts(self) -> range:
        return range(0, len(self.numbers), self.chunk_size)

    def chunks(self) -> list[Chunk]:
        episodes = self.batch.episodes.take(self.numbers)
        classes = ClassNumbers.of(episodes, self.batch.episodes)
        whole = Chunk(
            numbers=self.numbers,
            episodes=episodes,
            heads=self.heads,
            purpose=self.batch.purpose,
            classes=classes,
            is_large=self.batch.episodes.is_large,
        )
        return [whole[start : start + self.chunk_size] for start in self.starts]


def _needs_torch(fitting: Fitting, batch: Batch) -> bool:
    setting = batch.episodes.setting
    solver = fitting.tasks.solver
    heads = (fitting.heads[name, setting.name].head for name in batch.is_wanted)
    objectives = (x.objective(*setting[:2]) for x in heads if isinstance(x, EvidentialHead))
    converges = solver.protocol == "converged"
    like = fitting.tasks.features
    choices = (solver.choose(x, setting.n_way, like, converges) for x in objectives)
    return not solver.prefers_kernel or any(choice.reason for choice in choices)


def _chunk_size(fitting: Fitting, batch: Batch, workers: Workers) -> int:
    """Episodes in flight on one thread or GPU: whole groups, unless they are large or of images."""
    episodes = batch.episodes
    if episodes.is_large:
        return 1
    n_way, n_shot, n_query = episodes.setting
    support = n_way * n_shot * (2 if episodes.outliers else 1)
    images = n_way * n_query * (1 + len(episodes.shifted)) + episodes.n_ood * len(episodes.ood)
    if any(fitting.heads[name, episodes.setting.name].transductive for name in batch.is_wanted):
        images += n_way * n_query * len(episodes.ood)  # the queries are in every mix
    builders = {fitting.tasks_of(name, episodes.setting.name) for name in batch.is_wanted}
    is_signature = batch.purpose is Purpose.SIGNATURE  # its draws must not depend on the machine
    if pixels := sum(x.pixels[0][0].nbytes for x in builders if isinstance(x, ImageTaskBuilder)):
        room = IMAGE_CHUNK_BYTES * (1 if workers.device.type == "cpu" or is_signature else 8)
        return max(1, min(GROUP, room // ((support + images) * pixels)))
    if is_signature:
        return GROUP
    features = fitting.tasks.features
    gathered = (support + images) * sum(x.features[0].nbytes for x in builders)
    if workers.device.type == "cpu" and not _needs_torch(fitting, batch):
        return max(1, min(PIECE // 4, KERNEL_CHUNK_BYTES // gathered) // GROUP) * GROUP
    # Torch's history holds 82 numbers a logit, and autograd some 150 more in float64. The CUDA
    # engine needs less.
    fit = support * (support + 82 * n_way) * features.element_size()
    needed = 2 * gathered + fit + 1200 * n_way * (support + images // 4)
    room = TORCH_CHUNK_BYTES
    if workers.device.type == "cuda":
        room = workers.executor.free_gpu_memory(workers.device) // 2
    return max(1, room // needed // GROUP) * GROUP


def _stretches(fitting: Fitting, batch: Batch, workers: Workers) -> Iterator[_Stretch]:
    """Heads that see images come last and in small pieces, since they are slow."""
    for sees_images in (False, True):
        is_wanted = {
            name: wanted
            for name, wanted in batch.is_wanted.items()
            if fitting.heads[name, batch.episodes.setting.name].head.needs_images == sees_images
        }
        if not is_wanted:
            continue
        chunk_size = _chunk_size(fitting, replace(batch, is_wanted=is_wanted), workers)
        piece_size = GROUP if sees_images or batch.episodes.is_large else max(PIECE, chunk_size)
        table = np.stack(list(is_wanted.values()))
        count = table.shape[1]
        changes = np.flatnonzero((table[:, 1:] != table[:, :-1]).any(0)) + 1
        cuts = sorted({*changes.tolist(), *range(0, count, piece_size), count})
        for start, stop in itertools.pairwise(cuts):
            if heads := [head for head, wanted in is_wanted.items() if wanted[start]]:
                yield _Stretch(batch, range(start, stop), heads, chunk_size)


def finished_pieces(
    fitting: Fitting, batches: Iterable[Batch], workers: Workers
) -> Generator[Finished, None, None]:
    """A worker gives each chunk to `Fitting.__call__`.

    They run ahead, also into the next batch, and so never wait for drawing or storing.
    """
    stretches = [x for batch in batches for x in _stretches(fitting, batch, workers)]
    chunks = (chunk for stretch in stretches for chunk in stretch.chunks())
    with closing(workers.executor.map(fitting, chunks, workers.device)) as results:
        for stretch in stretches:
            parts = [next(results) for _ in stretch.starts]
            for head in stretch.heads:
                yield Finished(stretch.batch, head, Piece.joined([part[head] for part in parts]))


def joined(stream: Iterable[Finished]) -> dict[str, Piece]:
    """Of one batch: each head's pieces as one."""
    by_head = defaultdict(list)
    for _, head, piece in stream:
        by_head[head].append(piece)
    return {head: Piece.joined(pieces) for head, pieces in by_head.items()}
