"""Everything that describes the pretraining of a backbone."""

from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    NonNegativeFloat,
    PositiveFloat,
    PositiveInt,
    model_validator,
)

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
from fewshot_uq.runtime.plugins import absolute_code

NETWORK, CLASSIFYING, EPISODIC, TRAINING = "network", "classification", "episodic", "training"
MAML, CROSS_ENTROPY = "maml", "cross-entropy"
_OF_EPISODES = {"ways", "shots", "queries", "episodes", "sampler"}
_OF_INNER_LOOP = {"inner_steps", "inner_rate", "inner_loss", "first_order", "anil", "statistics"}
_KEYS_OF_OBJECTIVE = {
    CLASSIFYING: {"batch_size", "rotation", "label_smoothing"},
    EPISODIC: _OF_EPISODES,
    MAML: _OF_EPISODES | _OF_INNER_LOOP | {"meta_batch", "shared_classifier"},
}
_MAML_DEFAULTS = {"ways": 5, "shots": 1, "optimizer": "adam", "weight_decay": 0.0}

Loss = Annotated[str, AfterValidator(absolute_code)]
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

    objective: Literal["classification", "episodic", "maml"] = option(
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

    meta_batch: PositiveInt = option("episodes a step, in each process", 4, "COUNT", MAML)
    inner_steps: PositiveInt = option("on a support set", 5, "COUNT", MAML)
    inner_rate: PositiveFloat = option("their learning rate", 0.01, "RATE", MAML)
    inner_loss: Loss = option("or an evidential head's", CROSS_ENTROPY, "LOSS", MAML)
    first_order: bool = option("leave out second derivatives", False, group=MAML)
    anil: bool = option("adapt only the classifier", False, group=MAML)
    shared_classifier: bool = option("one start for all classes, so any ways", False, group=MAML)
    statistics: Literal["support", "queries"] = option(
        "what batch norm takes for the queries", "support", group=MAML
    )

    @model_validator(mode="before")
    @classmethod
    def _with_defaults_of_objective(cls, values: Any) -> Any:
        is_maml = isinstance(values, dict) and values.get("objective") == MAML
        return _MAML_DEFAULTS | values if is_maml else values

    @property
    def unused_keys(self) -> dict[str, str]:
        """Those of other objectives, each with one that takes it."""
        own = _KEYS_OF_OBJECTIVE[self.objective]
        return {k: name for name, keys in reversed(_KEYS_OF_OBJECTIVE.items()) for k in keys - own}

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.network in OWN_NETWORKS and self.network not in BACKBONE_NETWORKS:
            raise ValueError(f"{self.network} is for whole networks. Try conv4.")
        for key, objective in self.unused_keys.items():
            if getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"'{key}' is for the objective {objective}.")
        if self.objective == MAML and self.network not in BACKBONE_NETWORKS:
            raise ValueError(f"maml takes one of these networks: {', '.join(BACKBONE_NETWORKS)}.")
        if self.objective == MAML and self.train_size:
            raise ValueError("maml learns a start for one size. Use --image-size.")
        if self.id.is_held_out or (self.val and self.val.is_held_out):
            raise ValueError("held-out needs a run's episodes. List classes: SET@a,b,c.")
        return self

    @property
    def rate(self) -> float:
        return self.learning_rate or (0.1 if self.optimizer == "sgd" else 1e-3)
