"""What training means for a backbone: its optimiser, schedule, precision and augmentation."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.optim.swa_utils import update_bn

from fewshot_uq.backbones.preprocessing import normalised
from fewshot_uq.backbones.pretrained import BackboneRecord
from fewshot_uq.config.pretraining import MAML, PretrainConfig
from fewshot_uq.methods.base import Prediction, Task
from fewshot_uq.methods.tasks import TaskBuilder
from fewshot_uq.pretraining.data import Images
from fewshot_uq.pretraining.objectives import OBJECTIVES, Classification, Episodic, memory_format
from fewshot_uq.pretraining.validation import judged, validation_episodes
from fewshot_uq.runtime.devices import sent
from fewshot_uq.sampling.episodes import Episodes
from fewshot_uq.training.augmentation import augmented
from fewshot_uq.training.checkpoint import About
from fewshot_uq.training.history import Epoch, Limits
from fewshot_uq.training.loop import Trainer, batches_of, decayed, seeded
from fewshot_uq.training.processes import Processes

_WARM_UP = 0.03  # of a cosine schedule's length
_IMAGES_FOR_STATISTICS = 1024


def rate_at(config: PretrainConfig, progress: float) -> float:
    """The learning rate after this many epochs."""
    if config.decay_at is not None:
        return decayed(config.rate, config.decay_at, config.decay, progress)
    share = progress / config.epochs
    return config.rate * min(1, 0.1 + share / _WARM_UP) * (1 + math.cos(math.pi * share)) / 2


def limits_of(config: PretrainConfig) -> Limits:
    return Limits(config.epochs, config.patience or config.epochs, "accuracy")


def _dtype(config: PretrainConfig, device: torch.device) -> torch.dtype:
    if config.precision != "auto":
        return getattr(torch, config.precision)
    if device.type != "cuda" or config.objective == MAML:  # no scaler guards the inner gradients
        return torch.float32
    is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    return torch.bfloat16 if is_native else torch.float16


class BackboneTrainer(Trainer):
    network: Classification | Episodic

    def __init__(
        self,
        config: PretrainConfig,
        record: BackboneRecord,
        images: tuple[Images, Images],
        processes: Processes,
        device: torch.device,
        on_epoch: Callable[[list[Epoch]], object],
    ) -> None:
        self.config = config
        self.record = record
        self.base, self.val = images
        self.size = config.train_size or record.image_size
        self.on_epoch = on_epoch
        self.dtype = _dtype(config, device)
        self.episodes = validation_episodes(self.val.layout, config)
        with seeded(device, config.seed, "start"):
            body = record.body(self.size)
            network = OBJECTIVES[config.objective](*body, config, self.base.layout, processes)
        network.to(device, memory_format=memory_format(config))  # type: ignore[call-overload]
        self.in_step = processes.in_step(network)
        self.labels = torch.from_numpy(self.base.layout.labels)
        given = network.parameters(), config.rate
        optimizer = (
            torch.optim.SGD(*given, 0.9, weight_decay=config.weight_decay, nesterov=True)
            if config.optimizer == "sgd"
            else torch.optim.Adam(*given, weight_decay=config.weight_decay)
        )
        about = About(record.classes, [3, self.size, self.size], record.recipe.as_json())
        limits = limits_of(config)
        super().__init__(
            config.network, network, optimizer, limits, config.seed, device, about, processes
        )

    def _mixed(self) -> torch.autocast:
        return torch.autocast(self.device.type, self.dtype, self.dtype != torch.float32)

    def _on_device(self, pixels: Tensor) -> Tensor:
        return sent(pixels, self.device).permute(0, 3, 1, 2).float().div_(255)

    def batches(self, epoch: int) -> Sequence[Tensor]:
        # A new one each epoch, so that a checkpoint needs none of its state.
        self.scaler = torch.GradScaler(
            self.device.type, 2.0**10, enabled=self.dtype == torch.float16
        )
        batches = self.network.batches(epoch)
        torch.manual_seed(int(torch.randint(2**62, ())) + self.processes.rank)  # to augment apart
        return batches

    def fetch(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self.base.take(rows, self.device), self.labels[rows]

    def loss(self, batch: tuple[Tensor, Tensor], epoch: int) -> Tensor:
        images = augmented(self._on_device(batch[0]), self.config.augment, self.size)
        images = normalised(images, self.record.mean, self.record.std)
        with self._mixed():
            return self.in_step(images, sent(batch[1], self.device))

    def rate(self, progress: float) -> float:
        return rate_at(self.config, progress)

    def step(self, loss: Tensor) -> None:
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()

    def _inputs(self, images: Images, rows: Tensor) -> Tensor:
        """Row numbers (...) -> normalised images (..., 3, S, S), without augmentation."""
        pixels = self._on_device(images.take(rows.flatten(), self.device))
        return normalised(pixels, self.record.mean, self.record.std).unflatten(0, rows.shape)

    def _adapted(self, drawn: Episodes) -> Prediction:
        """One episode at a time, so that memory does not grow."""
        _, n_way, n_shot = drawn.support.shape
        labels = torch.arange(n_way, device=self.device).repeat_interleave(n_shot)

        def images(rows: np.ndarray) -> Tensor:
            return self._inputs(self.val, torch.tensor(rows).view(1, -1))

        def answer(support: np.ndarray, query: np.ndarray) -> Prediction:
            task = Task(images(support), labels, n_way, backbone=self.network.body)
            return self.network.judge.fit(task)(images(query))

        return Prediction.joined(list(map(answer, drawn.support, drawn.query)), axis=0)

    def validate(self) -> tuple[float, float]:
        body = self.network.body
        head = self.network.judge
        if head.needs_images:  # it has kept no running statistics, which frozen features need
            some = torch.randperm(len(self.base.pixels))[:_IMAGES_FOR_STATISTICS]
            update_bn((self._inputs(self.base, rows) for rows in batches_of(some, 64)), body)
            return judged(self.episodes, self._adapted)
        with self._mixed():
            blocks = torch.arange(len(self.val.pixels)).split(64)
            features = torch.cat([body(self._inputs(self.val, rows)) for rows in blocks])
        tasks = TaskBuilder(features.float())
        return judged(self.episodes, lambda x: head.fit(tasks.task(x.support))(tasks.take(x.query)))

    def after_epoch(self, history: list[Epoch]) -> None:
        if history[-1].seconds > 10:  # drawing takes a second
            self.on_epoch(history)
