"""What a backbone learns from. Each objective is a module from images and labels to a loss."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from fewshot_uq.backbones.fewshot_networks import MetaLearned
from fewshot_uq.config.pretraining import PretrainConfig
from fewshot_uq.methods.adaptation import Weights, over_episodes
from fewshot_uq.methods.base import Head
from fewshot_uq.methods.maml import MAML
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
        self.body = body
        self.config = config
        self.processes = processes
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
        self.body = body
        self.config = config
        self.layout = layout
        self.processes = processes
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
        rank, size = self.processes.rank, self.processes.size
        rows = self._episodes(epoch, -(-self.config.episodes // size) * size)[rank::size]
        return torch.from_numpy(rows).flatten(1).unbind()

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        n_way, n_shot, n_query = self.setting
        features = self.body(images.contiguous(memory_format=memory_format(self.config)))
        support, query = features.float().unflatten(0, (n_way, -1)).split([n_shot, n_query], 1)
        distances = (query.flatten(0, 1)[:, None] - support.mean(1)).square().sum(-1)
        classes = torch.arange(n_way, device=images.device).repeat_interleave(n_query)
        return cross_entropy(-distances, classes)


def inner_head(config: PretrainConfig) -> MAML:
    return MAML(loss=config.inner_loss, statistics=config.statistics)


class MetaLearning(Episodic):
    """MAML (Finn et al. 2017): the queries' loss, after the steps that the head `maml` takes."""

    body: MetaLearned
    judge: MAML

    def __init__(
        self,
        body: MetaLearned,
        width: int,
        config: PretrainConfig,
        layout: Layout,
        processes: Processes,
    ) -> None:
        super().__init__(body, width, config, layout, processes)
        self.judge = inner_head(config)
        self.judge.check_ways(config.ways)
        nn.init.zeros_(body.classifier.weight)  # a random start is noise to unlearn
        nn.init.zeros_(body.classifier.bias)

    def batches(self, epoch: int) -> Sequence[Tensor]:
        episodes = torch.stack(list(super().batches(epoch)))
        return [rows.flatten() for rows in episodes.split(self.config.meta_batch)]

    def forward(self, images: Tensor, labels: Tensor) -> Tensor:
        n_way, n_shot, n_query = self.setting
        head = self.judge
        start = self.body
        classes = torch.arange(n_way, device=images.device)
        start.eval()  # no dropout, as in the head
        by_class = images.unflatten(0, (-1, n_way, n_shot + n_query))

        def laid_out(part: Tensor) -> Tensor:
            rows = part.flatten(0, 2).contiguous(memory_format=memory_format(self.config))
            return rows.unflatten(0, (len(part), -1))

        def of_episode(support: Tensor, rest: Weights) -> Weights:
            shown = classes.repeat_interleave(n_shot)
            weights = head.adapted(start, support, shown, n_way, self.config.first_order)
            logits = head.query_logits(start.body, weights, rest["query"])
            return {"loss": head.mean_loss(logits, classes.repeat_interleave(n_query))}

        support, query = map(laid_out, by_class.split([n_shot, n_query], 2))
        return over_episodes(of_episode, support, {"query": query})["loss"].mean()


OBJECTIVES: dict[str, type[Classification | Episodic]] = {
    "classification": Classification,
    "episodic": Episodic,
    "maml": MetaLearning,
}
