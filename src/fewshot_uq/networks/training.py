"""What training means for one job: Adam on its method's loss, judged on held-out examples."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor

from fewshot_uq.backbones.architectures import Network
from fewshot_uq.dirichlet.losses import OOD_LABEL
from fewshot_uq.networks.data import Draw, unit_pixels
from fewshot_uq.networks.job import Job
from fewshot_uq.training.augmentation import augmented
from fewshot_uq.training.checkpoint import About
from fewshot_uq.training.loop import Trainer, batches_of, decayed, seeded


class JobTrainer(Trainer):
    network: Network

    def __init__(self, job: Job, device: torch.device) -> None:
        self.job = job
        self.fitted, self.held = job.data.split(job.config.validation_share, job.seed)
        with seeded(device, job.seed, "start"):
            network = job.build(job.data.train_labels[self.fitted].bincount()).to(device)
        training = job.row.training
        super().__init__(
            title=str(job),
            network=network,
            optimizer=torch.optim.Adam(network.parameters(), training.learning_rate, fused=True),
            limits=job.row.limits,
            seed=job.seed,
            device=device,
            about=About(
                job.data.record.train.classes, list(job.data.train.shape[1:]), training.as_json()
            ),
        )

    @cached_property
    def _draw_outliers(self) -> Draw | None:
        if not (self.job.method.head.needs_outliers and self.job.data.outliers):
            return None
        with seeded(self.device, self.seed, "outliers"):
            return self.job.data.outliers(self.job.data.train[self.fitted])

    def _loss_and_hits(self, rows: Tensor, epoch: float) -> tuple[Tensor, Tensor]:
        """The mean loss of these rows, plus that of as many outliers, and the correct answers."""
        job, data = self.job, self.job.data
        inputs, labels = unit_pixels(data.train[rows].to(self.device)), data.train_labels[rows]
        if self._draw_outliers:
            inputs = torch.cat([inputs, self._draw_outliers(len(rows)).to(self.device)])
            labels = torch.cat([labels, torch.full_like(labels, OOD_LABEL)])
        inputs = augmented(inputs, job.config.augment) if self.network.training else inputs
        outputs = self.network(data.network_input(inputs))
        labels = labels.to(self.device)
        loss = job.method.loss(outputs, labels, epoch).sum() / len(rows)
        return loss, (outputs.argmax(-1) == labels).sum()

    def batches(self, epoch: int) -> Sequence[Tensor]:
        return batches_of(self.fitted[torch.randperm(len(self.fitted))], self.job.config.batch_size)

    def loss(self, batch: Tensor, epoch: int) -> Tensor:
        return self._loss_and_hits(batch, epoch)[0]

    def rate(self, progress: float) -> float:
        training = self.job.row.training
        return decayed(training.learning_rate, training.decay_at, self.job.config.decay, progress)

    def validate(self) -> tuple[float, float]:
        """The loss is fully annealed, so that epochs compare."""
        total, correct = 0.0, 0
        for rows in self.held.split(self.job.config.batch_size):
            loss, hits = self._loss_and_hits(rows, math.inf)
            total += loss.item() * len(rows)
            correct += int(hits)
        return total / len(self.held), correct / len(self.held)
