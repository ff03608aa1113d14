"""Everything that describes the pretraining of a backbone."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from fewshot_uq.config.backbone import CROP, Crop, ImageSize
from fewshot_uq.config.experiment import DATA, CommandConfig
from fewshot_uq.config.networks import (
    AUGMENTATIONS,
    BACKBONE_NETWORKS,
    OWN_NETWORKS,
    Augmentations,
    Decay,
    NetworkName,
)
from fewshot_uq.config.options import LIST, option
from fewshot_uq.config.source import Source
from fewshot_uq.config.specs import Epochs

NETWORK, CLASSIFYING, EPISODIC, TRAINING = "network", "classification", "episodic", "training"
KEYS_OF_OBJECTIVE = {
    CLASSIFYING: {"batch_size", "rotation", "label_smoothing"},
    EPISODIC: {"ways", "shots", "queries", "episodes", "sampler"},
}

_Several = Annotated[tuple[PositiveInt, ...], LIST]
_Two = Annotated[int, Field(ge=2)]


class PretrainConfig(CommandConfig):
    command: ClassVar[str] = "pretrain"

    id: Source = option("the data; its base classes, if it has splits", ..., "SOURCE", DATA)
    val: Source | None = option("chooses the epoch (default: --id at @val)", None, "SOURCE", DATA)

    network: NetworkName = option("conv4, resnet12, wrn28_10 or timm's", ..., "NAME", NETWORK)
    widths: _Several | None = option("of its stages (default: the usual)", None, "C,...", NETWORK)
    image_size: ImageSize | None = option("(default: the images', up to 84)", None, "PX", NETWORK)
    train_size: ImageSize | None = option("a smaller size to train at", None, "PX", NETWORK)
    crop: Crop = option(CROP, "none", "SHARE", NETWORK)

    objective: Literal["classification", "episodic"] = option(
        "what is learnt", CLASSIFYING, group=TRAINING
    )
    epochs: PositiveInt = option("at most", 100, "COUNT", TRAINING)
    patience: PositiveInt | None = option(
        "epochs to wait for a better one", None, "COUNT", TRAINING
    )
    optimizer: Literal["sgd", "adam"] = option("SGD has Nesterov's momentum", "sgd", group=TRAINING)
    learning_rate: PositiveFloat | None = option(
        "(default: 0.1; 0.001 for adam)", None, "RATE", TRAINING
    )
    weight_decay: NonNegativeFloat = option("the L2 penalty", 5e-4, "RATE", TRAINING)
    decay_at: Epochs | None = option(
        "epochs that end a rate (default: a cosine)", None, "EPOCH,...", TRAINING
    )
    decay: Decay = option("the factor there", 0.1, "TIMES", TRAINING)
    augment: Augmentations = option(AUGMENTATIONS, ("flip", "zoom", "colour"), "KIND,...", TRAINING)
    precision: Literal["auto", "float32", "bfloat16", "float16"] = option(
        "auto is mixed on a GPU, and float32 on a CPU", "auto", group=TRAINING
    )

    batch_size: _Two = option("images a step, over all processes", 64, "COUNT", CLASSIFYING)
    rotation: bool = option("also predict each image's quarter turns", False, group=CLASSIFYING)
    label_smoothing: Annotated[float, Field(ge=0, lt=1)] = option(
        "the share that other classes get", 0.0, "SHARE", CLASSIFYING
    )

    ways: _Two = option("classes an episode", 20, "N", EPISODIC)
    shots: PositiveInt = option("support images a class", 5, "K", EPISODIC)
    queries: PositiveInt = option("query images a class", 15, "Q", EPISODIC)
    episodes: PositiveInt = option("an epoch", 100, "COUNT", EPISODIC)
    sampler: Literal["standard", "learn2learn"] = option("draws them", "standard", group=EPISODIC)

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.network in OWN_NETWORKS and self.network not in BACKBONE_NETWORKS:
            raise ValueError(f"{self.network} is for whole networks. Try conv4.")
        for objective, keys in KEYS_OF_OBJECTIVE.items():
            if objective == self.objective:
                continue
            for key in keys:
                if getattr(self, key) != type(self).model_fields[key].default:
                    raise ValueError(f"'{key}' is for the objective {objective}.")
        if self.id.is_held_out or (self.val and self.val.is_held_out):
            raise ValueError("held-out needs a run's episodes. List classes: SET@a,b,c.")
        return self

    @property
    def rate(self) -> float:
        return self.learning_rate or (0.1 if self.optimizer == "sgd" else 1e-3)
