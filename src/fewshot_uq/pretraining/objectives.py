"""What a backbone learns from. Each objective is a module from images and labels to a loss."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fewshot_uq.config.pretraining import PretrainConfig
from fewshot_uq.methods.base import Head
from fewshot_uq.methods.protonet import ProtoNet
from fewshot_uq.methods.prototype import Prototype
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.sampling.episode_set import EpisodeSet
from fewshot_uq.sampling.episodes import make_setting
from fewshot_uq.sampling.learn2learn import sampled_by_learn2learn
from fewshot_uq.sampling.sampler import Layout
from fewshot_uq.training.processes import Processes


def memory_format(config: PretrainConfig) -> torch.memory_format:
    """Channels last is quicker, but torch's strided 1 x 1 convolution of few can crash on a CPU."""
    is_narrow = config.network == "wrn28_10" and min(config.widths or [8]) < 8
    return torch.contiguous_format if is_narrow else torch.channels_last


class Classification(nn.Module):
    """Cross-entropy over the base classes; with rotation, as in Gidaris et al. (2019)."""

    judge: Head = Prototype()  # of the validation episodes

    def __init__(
        self,
        body: nn.Module,
        width: int,
        config: PretrainConfig,
        layout: Layout,
        processes: Processes,
    ) -> None:
        super().__init__()
        self.body, self.config, self.processes = body, config, processes
        self.classes = nn.Linear(width, len(layout.classes))
        self.count = len(layout.labels)
        self.turns = nn.Linear(width, 4) if config.rotation else None
        self.size = min(config.batch_size, self.count)
        if self.size < 2 * processes.size:
            raise InputError(f"Each of {processes.size} processes needs two images of a batch.")

    def batches(self, epoch: int) -> Sequence[Tensor]:
        """Whole ones only: the images that are left over differ from epoch to epoch."""
        size = self.size - self.size % self.processes.size
        rows = torch.randperm(self.count)[: self.count - self.count % size]
        return rows.view(-1, self.processes.size, size // self.processes.size)[
            :, self.processes.rank
        ].unbind()

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        if self.turns is not None:  # a batch is in random order already
            parts = images.tensor_split(4)
            turns = torch.cat([labels.new_full([len(part)], k) for k, part in enumerate(parts)])
            images = torch.cat([part.rot90(k, (2, 3)) for k, part in enumerate(parts)])
        features = self.body(images.contiguous(memory_format=memory_format(self.config)))
        smoothing = self.config.label_smoothing
        loss = cross_entropy(self.classes(features).float(), labels, label_smoothing=smoothing)
        if self.turns is None:
            return loss
        return (loss + cross_entropy(self.turns(features).float(), turns)) / 2


class Episodic(nn.Module):
    """Prototypical Networks (Snell et al. 2017): one episode a step in each process."""

    judge: Head = ProtoNet()

    def __init__(
        self,
        body: nn.Module,
        width: int,
        config: PretrainConfig,
        layout: Layout,
        processes: Processes,
    ) -> None:
        super().__init__()
        self.body, self.config, self.layout, self.processes = body, config, layout, processes
        self.setting = make_setting(config.ways, config.shots, config.queries)
        self._episodes(0, 1)  # what cannot be drawn is refused now

    def _episodes(self, epoch: int, count: int) -> np.ndarray:
        """Rows (count, N, K + Q)."""
        seed = int(np.random.SeedSequence([self.config.seed, epoch]).generate_state(1)[0])
        episodes = EpisodeSet(self.setting, count, seed, self.layout, ())
        if self.config.sampler == "learn2learn":
            episodes = sampled_by_learn2learn(episodes)
        drawn = episodes.take(range(count))
        return np.concatenate([drawn.support, drawn.query], 2)

    def batches(self, epoch: int) -> Sequence[Tensor]:
        rank, size = self.processes
        rows = self._episodes(epoch, -(-self.config.episodes // size) * size)[rank::size]
        return torch.from_numpy(rows).flatten(1).unbind()

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        n_way, n_shot, n_query = self.setting
        features = self.body(images.contiguous(memory_format=memory_format(self.config)))
        support, query = features.float().unflatten(0, (n_way, -1)).split([n_shot, n_query], 1)
        distances = (query.flatten(0, 1)[:, None] - support.mean(1)).square().sum(-1)
        classes = torch.arange(n_way, device=images.device).repeat_interleave(n_query)
        return cross_entropy(-distances, classes)


OBJECTIVES: dict[str, type[Classification | Episodic]] = {
    "classification": Classification,
    "episodic": Episodic,
}
