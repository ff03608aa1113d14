"""A module with what its makers say about its input and its training."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import nn

from fewshot_uq.backbones.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from fewshot_uq.backbones.text_tower import TextTower
from fewshot_uq.data.screening import Screened
from fewshot_uq.runtime.errors import InputError

ADAPTER_CONFIG = "adapter_config.json"  # PEFT's


@dataclass(frozen=True)
class Model:
    module: nn.Module
    image_size: int | None = None
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    interpolation: str = "bicubic"
    saw_imagenet: bool = False  # known to have; False means not known
    is_library_code: bool = False
    crop: float | None = None
    squash: bool = False  # whether an image is made square before it is cropped
    leakage: Callable[[Screened], str] | None = None  # where the training data are known
    correction: str | None = None  # what is built otherwise than its name says
    text_tower: TextTower | None = None


def described(
    module: nn.Module, saw_imagenet: bool = False, is_library_code: bool = False
) -> Model:
    """With the input settings that it carries in timm's manner, if it does."""
    about = getattr(module, "pretrained_cfg", None) or {}
    size = about["input_size"][-1] if "input_size" in about else None
    return Model(
        module,
        image_size=size,
        mean=tuple(about.get("mean", IMAGENET_MEAN)),
        std=tuple(about.get("std", IMAGENET_STD)),
        interpolation=about.get("interpolation", "bicubic"),
        saw_imagenet=saw_imagenet,
        is_library_code=is_library_code,
    )


def holds_adapter(name: str) -> InputError:
    return InputError(
        f"'{name}' holds a PEFT adapter, without which another model would be measured. Merge it "
        "with peft's merge_and_unload(), and save the model and its processor to a new folder."
    )


def no_projection(name: str) -> InputError:
    return InputError(f"'{name}' has no projection of CLIP's. Drop --projected.")
