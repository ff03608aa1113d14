"""One network to train and test: a method, on some data, from a seed."""

from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import PurePath

import numpy as np
import torch
from torch import Tensor

from fewshot_uq.backbones.architectures import Architecture, Network
from fewshot_uq.config.backbone import is_code
from fewshot_uq.config.networks import NetworkConfig
from fewshot_uq.config.specs import MethodSpec
from fewshot_uq.methods.custom import OwnLossNetwork
from fewshot_uq.methods.network import InNetwork
from fewshot_uq.methods.registry import build_in_network
from fewshot_uq.networks.data import Data
from fewshot_uq.results import networks as stored
from fewshot_uq.runtime.plugins import definition, load_object, source_digest
from fewshot_uq.runtime.probes import outline, rounded_outline
from fewshot_uq.steps import Step, build_steps
from fewshot_uq.training.history import Limits
from fewshot_uq.training.loop import seeded

# Raise one when a correction changes what that step gives, so that old and new figures never mix.
TRAINING_REVISION, TESTING_REVISION = 1, 1


def own_model(architecture: Architecture) -> stored.OwnModel | None:
    """None for a built-in network."""
    if not is_code(architecture.name):
        return None
    with seeded(torch.device("cpu"), "probe"):
        network = architecture.build(3)
        inputs = torch.rand(4, *architecture.shape)
        outputs = network.eval()(inputs).detach().numpy()
        in_training = network.train()(inputs)
        in_training.square().sum().backward()
    gradients = torch.cat([x.grad.flatten() for x in network.parameters() if x.grad is not None])
    return stored.OwnModel(
        code=source_digest(definition(load_object(architecture.name))),
        outputs=rounded_outline(outputs),
        probes=[
            y
            for x in (outputs, in_training.detach().numpy(), gradients.numpy())
            for y in outline(x)
        ],
    )


def architecture_of(config: NetworkConfig, data: Data) -> Architecture:
    return Architecture(config.network, tuple(data.train.shape[1:]), config.pretrained)


@dataclass(frozen=True, eq=False)
class Job:
    config: NetworkConfig
    data: Data
    spec: MethodSpec
    seed: int
    model: stored.OwnModel | None = None  # if the network is the user's
    earlier: stored.Training | None = None  # as the folder records this method

    @property
    def key(self) -> stored.Key:
        return stored.Key(self.data.title, self.spec.label, self.seed)

    def __str__(self) -> str:
        return str(self.key)

    @cached_property
    def method(self) -> InNetwork:
        return build_in_network(self.spec)

    @cached_property
    def steps(self) -> list[Step]:
        return build_steps(self.config.steps)

    def build(self, class_sizes: Tensor) -> Network:
        return self.method.build(architecture_of(self.config, self.data), class_sizes)

    @cached_property
    def row(self) -> stored.Row:
        """What the folder records of it, and of the same method's other seeds."""
        config, head = self.config, self.method.head
        setting = partial(config.setting_of, self.spec)
        outliers = self.data.record.outliers if head.needs_outliers else None
        return stored.Row(
            data=self.data.title,
            method=self.spec.label,
            seeds=list(range(config.seed, config.seed + setting("seeds"))),
            limits=Limits(setting("epochs"), setting("patience"), config.stop_on),
            training=self._training(outliers),
            testing=self._testing(),
            outliers=outliers.name if outliers else None,
            confidence_score=head.confidence_score,
            ood_score=head.ood_score,
            note=config.note,
        )

    def _training(self, outliers: stored.DataSet | None) -> stored.Training:
        config, method = self.config, self.method
        decay_at = sorted(config.setting_of(self.spec, "decay_at"))
        training = stored.Training(
            network=PurePath(config.network).name if self.model else config.network,
            pretrained=config.pretrained,
            stop_on=config.stop_on,
            validation_share=config.validation_share,
            batch_size=config.batch_size,
            revision=TRAINING_REVISION,
            data=self.data.record.train.fingerprint,
            outliers=outliers.fingerprint if outliers else None,
            pixel_range=list(self.data.pixel_range),
            noise=self.data.noise,
            augment=sorted(set(config.augment)),
            method=self.spec.method,
            options=method.option_facts(),
            learning_rate=config.setting_of(self.spec, "learning_rate"),
            spread=self.data.spread,
            decay_at=decay_at,
            decay=config.decay if decay_at else None,
            model=self.model
            and self.model.or_earlier(self.earlier.model if self.earlier else None),
        )
        if isinstance(method, OwnLossNetwork):
            training.method = f"<{type(method.head).__name__}>"  # never a published method's name
            n_classes = len(self.data.record.train.classes)
            halfway = method.probe(n_classes, method.annealing_epochs / 2)
            stages = (method.probe(n_classes, x) for x in range(method.annealing_epochs + 1))
            training.loss = stored.OwnLoss(
                code=source_digest(definition(type(method.head).function)),
                values=rounded_outline(halfway[:, 0]),
                probes=[x for stage in stages for x in outline(np.arcsinh(np.nan_to_num(stage)))],
            ).or_earlier(self.earlier.loss if self.earlier else None)
        return training

    def _testing(self) -> stored.Testing:
        data = self.data.record
        return stored.Testing(
            revision=TESTING_REVISION,
            test=data.test.fingerprint,
            test_classes=data.test.classes,
            ood={name: outside.fingerprint for name, outside in data.ood.items()},
            without_noise=sorted(self.data.clean_ood),
            shift={name: shifted.fingerprint for name, shifted in data.shift.items()},
            steps=list(map(str, self.steps)),
        )
