"""The folder that `pretrain` writes: weights, and a record of what they were trained on."""

import hashlib
import io
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import safetensors.torch
from pydantic import BaseModel, Field
from torch import nn

from fewshot_uq.backbones.architectures import Architecture
from fewshot_uq.backbones.fewshot_networks import InnerLoop, MetaLearned
from fewshot_uq.backbones.model import Model
from fewshot_uq.config.pretraining import MAML, PretrainConfig
from fewshot_uq.data.data_set import origin_of
from fewshot_uq.data.screening import Screened
from fewshot_uq.data.splits import readable_name
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.files import file_digest, replacing
from fewshot_uq.runtime.outputs import BACKBONE_RECORD
from fewshot_uq.runtime.stored import Stored

WEIGHTS_NAME, IMAGES_NAME = "weights.safetensors", "images.npy"
_WORDNET_ID = re.compile(r"n[0-9]{8}")


class Recipe(BaseModel, extra="forbid"):
    """All that decides the course of training. A field that has no say in it is left unset."""

    seed: int
    network: str
    widths: tuple[int, ...] | None
    image_size: int
    train_size: int | None
    crop: float | str
    objective: str
    epochs: int | None = None
    optimizer: str
    learning_rate: float
    weight_decay: float
    decay_at: tuple[int, ...] | None
    decay: float | None = None
    augment: tuple[str, ...]
    batch_size: int | None = None
    rotation: bool | None = None
    label_smoothing: float | None = None
    ways: int | None = None
    shots: int | None = None
    queries: int | None = None
    episodes: int | None = None
    sampler: str | None = None
    meta_batch: int | None = None
    inner_steps: int | None = None
    inner_rate: float | None = None
    inner_loss: str | None = None
    inner_code: str | None = None  # a digest, if the loss is the user's
    first_order: bool | None = None
    anil: bool | None = None
    shared_classifier: bool | None = None
    statistics: str | None = None
    revision: int
    data: str  # fingerprints
    validation_data: str
    groups: str | None = None

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_unset=True)


class TrainedEpoch(BaseModel):
    loss: float
    validation_loss: float
    validation_accuracy: float
    seconds: float


class Environment(BaseModel):
    """Unset until training has ended."""

    versions: dict[str, str] | None = None
    system: str | None = None
    device: str | None = None
    device_name: str | None = None
    threads: int | None = None


class BackboneRecord(Stored):
    remedy: ClassVar[str] = "Restore it, or delete it and repeat the pretrain command."

    format_version: int = 2
    network: str
    widths: tuple[int, ...] | None
    image_size: int
    crop: float | None
    interpolation: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    recipe: Recipe
    classes: list[str]
    validation_classes: list[str]  # they chose the epoch
    history: list[TrainedEpoch] = Field(default_factory=list)
    best_epoch: int | None = None  # None until training has ended
    digests: dict[str, str] = Field(default_factory=dict)  # SHA-256 of the other files
    environment: Environment = Field(default_factory=Environment)

    def as_json(self) -> dict[str, Any]:
        environment = self.environment.model_dump(exclude_unset=True)
        return super().as_json() | {"recipe": self.recipe.as_json(), "environment": environment}

    def architecture(self, side: int) -> Architecture:
        return Architecture(self.network, (3, side, side), widths=self.widths)

    def body(self, side: int) -> tuple[nn.Module, int]:
        """The untrained network that the folder has weights for, and its features' width."""
        body, width = self.architecture(side).body()
        recipe: Any = self.recipe
        if recipe.objective != MAML:
            return body, width
        inner = InnerLoop(
            steps=recipe.inner_steps,
            rate=recipe.inner_rate,
            anil=recipe.anil,
            loss=recipe.inner_loss,
            ways=recipe.ways,
        )
        rows = 1 if recipe.shared_classifier else recipe.ways
        return MetaLearned(body, width, rows, inner), width


def _short(digests: list[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(digest[:8] for digest in digests), "<u8")


def _spellings(classes: list[str] | tuple[str, ...]) -> set[str]:
    names = (name for given in classes for name in (given, readable_name(given)))
    return {name.casefold().replace("_", " ") for name in names}


@dataclass(frozen=True, eq=False)
class _Seen:
    classes: list[str]
    images: np.ndarray  # digests, of the pixels and of the files
    origins: set[str | None]

    def __call__(self, tested: Screened) -> str:
        """Other names and other images do not show other classes, nor equal numbers the same."""
        is_seen = np.isin(_short(tested.digests), self.images)
        is_seen |= np.isin(_short(tested.identities), self.images)
        count_seen = np.bincount(tested.pool.labels, is_seen)
        is_class_seen = 10 * count_seen > tested.pool.class_sizes  # ImageNet repeats a few images
        shared = _spellings(self.classes) & _spellings(tested.pool.classes)
        if is_class_seen.any() or not all(name.isdecimal() for name in shared):
            return "yes"
        return "no" if not shared and self._has_same_naming(tested) else "unknown"

    def _has_same_naming(self, tested: Screened) -> bool:
        """Whether a class of both would have had one name."""
        names = [*self.classes, *tested.pool.classes]
        if all(map(_WORDNET_ID.fullmatch, names)):
            return True
        is_one_source = tested.origin is not None and self.origins == {tested.origin}
        mixes_numbers_and_words = len({name.isdecimal() for name in names}) > 1
        is_unsorted = len(tested.pool.classes) == 1  # then it may be named after its folder
        return is_one_source and not mixes_numbers_and_words and not is_unsorted


def _origins(folder: Path) -> set[str | None]:
    """Of the data of training and validation."""
    try:
        config = PretrainConfig.load(folder / "config.yaml", {})
    except InputError:  # the weights are of use without it
        return set()
    return {origin_of(source, config.data_root) for source in (config.id, config.val or config.id)}


def save_backbone(folder: Path, record: BackboneRecord, body: nn.Module, seen: list[bytes]) -> None:
    """`seen` are the digests of the images of training and validation."""
    weights = {name: x.detach().cpu().contiguous().clone() for name, x in body.state_dict().items()}
    np.save(images := io.BytesIO(), np.unique(_short(seen)))
    files = {WEIGHTS_NAME: safetensors.torch.save(weights), IMAGES_NAME: images.getvalue()}
    for name, content in files.items():
        with replacing(folder / name) as file:
            file.write(content)
    digests = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    record.model_copy(update={"digests": digests}).write(folder / BACKBONE_RECORD)


def from_pretraining(folder: Path) -> Model:
    record = BackboneRecord.read(folder / BACKBONE_RECORD)
    if record is None or record.best_epoch is None:
        raise InputError(f"{folder} is not trained to its end. Repeat the pretrain command.")
    for name, digest in record.digests.items():
        if not (folder / name).is_file() or file_digest(folder / name) != digest:
            raise InputError(
                f"{folder / name} is missing or changed. Restore it, or repeat pretrain."
            )
    body, _ = record.body(record.image_size)
    body.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS_NAME))
    classes = [*record.classes, *record.validation_classes]
    seen = _Seen(classes, np.load(folder / IMAGES_NAME), _origins(folder))
    preprocessing = record.image_size, record.mean, record.std, record.interpolation
    return Model(body, *preprocessing, is_library_code=True, crop=record.crop, leakage=seen)
