"""A backbone ready for use: frozen, tried out, and fingerprinted."""

import copy
import hashlib
import io
import re
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import cloudpickle  # type: ignore[import-untyped]
import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from fewshot_uq.backbones.factory import pooled
from fewshot_uq.backbones.folding import fold_batch_norm
from fewshot_uq.backbones.models import build_model
from fewshot_uq.backbones.precision import (
    LARGEST_DEPARTURE,
    computing_in,
    departure,
    sample_photographs,
)
from fewshot_uq.backbones.preprocessing import normalised, rgb_to_grey, square_pixels
from fewshot_uq.backbones.text_tower import TextTower
from fewshot_uq.config.backbone import BackboneSpec, Precision
from fewshot_uq.data.feature_origin import BackboneIdentity, FeatureOrigin
from fewshot_uq.data.screening import Screened
from fewshot_uq.data.splits import synsets
from fewshot_uq.runtime.errors import InputError, first_line
from fewshot_uq.runtime.executors import exact_arithmetic
from fewshot_uq.runtime.files import text_digest
from fewshot_uq.runtime.plugins import MODULE_PREFIX, source_digest
from fewshot_uq.runtime.probes import outline
from fewshot_uq.runtime.progress import log

_LARGEST_DEFAULT_SIZE = 224
_LIBRARIES = ("torch.", "torchvision.", "timm.", "transformers.", "open_clip.", "fewshot_uq.")


def _bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().cpu().reshape(-1).view(torch.uint8).numpy().data


def _describe(part: nn.Module) -> str:
    """What a layer computes, beyond its weights."""
    kind = type(part)
    if kind.__module__.startswith(_LIBRARIES):
        return kind.__name__ + re.sub(r"0x[0-9a-f]+", "", part.extra_repr())
    settings = {k: x for k, x in vars(part).items() if isinstance(x, bool | int | float | str)}
    return f"{kind.__name__} {source_digest(kind)} {settings}"


@dataclass
class Backbone:
    spec: BackboneSpec
    module: nn.Module
    image_size: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    interpolation: str
    saw_imagenet: bool
    is_library_code: bool
    crop: float | None = None
    squash: bool = False
    leakage: Callable[[Screened], str] | None = None
    correction: str | None = None
    text_tower: TextTower | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process cannot import the user's file, so its code goes along."""
        plugins = [x for name, x in list(sys.modules.items()) if name.startswith(MODULE_PREFIX)]
        for plugin in plugins:
            cloudpickle.register_pickle_by_value(plugin)
        torch.save(vars(self), content := io.BytesIO(), pickle_module=cloudpickle)
        folders = {str(Path(plugin.__file__ or "").parent) for plugin in plugins}
        return _unpickled, (sorted(folders), content.getvalue())

    @property
    def memory_format(self) -> torch.memory_format:
        """Channels last is faster, but breaks code that calls `view`, as a user's own may."""
        is_safe = self.is_library_code and not any(
            "NaFlex" in type(x).__name__ for x in self.module.modules()
        )
        return torch.channels_last if is_safe else torch.contiguous_format

    def resized(self, image: Image.Image, resolution: tuple[int, int] | None) -> np.ndarray:
        """(size, size, 3); first down to `resolution`, if given."""
        return square_pixels(
            image, self.image_size, self.interpolation, self.crop, self.squash, resolution
        )

    def needed_limit(
        self, screened: Screened, resolution: tuple[int, int] | None
    ) -> tuple[int, int] | None:
        """None if no image is sharper, or if the backbone's own resizing takes more away."""
        if self.spec.open_clip and resolution and min(resolution) >= self.image_size:
            return None  # its own preprocessing, which its text was trained with, stays whole
        kept = screened.largest if self.crop else np.minimum(screened.largest, self.image_size)
        return None if resolution and np.less_equal(kept, resolution).all() else resolution

    def inputs(self, pixels: Tensor) -> Tensor:
        """uint8 (B, size, size, 3) -> float32 (B, C, size, size), as the module takes them."""
        images = pixels.permute(0, 3, 1, 2).float().div_(255)
        images = rgb_to_grey(images) if len(self.mean) == 1 else images
        return normalised(images, self.mean, self.std).contiguous(memory_format=self.memory_format)

    @torch.inference_mode()
    def features(self, pixels: Tensor) -> Tensor:
        """uint8 (B, size, size, 3) on the module's device -> float32 (B, D)."""
        return pooled(self.module(self.inputs(pixels)), self.spec.label).float()

    @property
    def precision(self) -> Precision:
        return self.spec.extraction_precision or "float32"

    def _streamlined(self, precision: Precision) -> "Backbone":
        """The same function in less time. A user's own code is left as it is."""
        layers = list(self.module.modules())
        has_batch_norm = any(isinstance(layer, nn.BatchNorm2d) for layer in layers)
        quick = replace(self, spec=self.spec.defaulting_to(precision), text_tower=None)
        if not self.is_library_code:
            return quick
        if has_batch_norm:
            images = self._probe_images()
            folded = replace(quick, module=copy.deepcopy(self.module))
            with exact_arithmetic():
                fold_batch_norm(folded.module, self.inputs(images))
                if are_alike(self.probe, folded.features(images).numpy()):
                    quick = folded
        if precision == "bfloat16":  # or autocast would round the weights anew for every batch
            quick = replace(quick, module=copy.deepcopy(quick.module))
            for layer in quick.module.modules():
                if type(layer) in (nn.Conv2d, nn.Linear):
                    layer.bfloat16()
        return quick

    @cached_property
    def for_extraction(self) -> "Backbone":
        return self._streamlined(self.precision)

    def departure_in(self, precision: Precision) -> float | None:
        """How far features then lie from float32's. None if the code fails in it."""
        pixels = torch.from_numpy(np.stack([self.resized(x, None) for x in sample_photographs()]))
        quick = self._streamlined(precision)
        with exact_arithmetic():
            exact = self.features(pixels)
            try:
                with computing_in(precision, pixels.device):
                    return departure(exact, quick.features(pixels))
            except (RuntimeError, TypeError):
                return None

    def _probe_images(self) -> Tensor:
        count = 2 * self.image_size**2 * 3
        pattern = (torch.arange(count) ** 2 // 97 % 256).to(torch.uint8)
        return pattern.view(2, self.image_size, self.image_size, 3)

    @cached_property
    def probe(self) -> np.ndarray:
        """Features of two fixed images. They show changes of code that no fingerprint sees."""
        label = self.spec.label
        colours = "grey" if len(self.mean) == 1 else "RGB"
        images = self._probe_images()
        try:
            with exact_arithmetic():
                first, second = (self.features(images).numpy() for _ in range(2))
        except InputError:
            raise
        except Exception as error:
            raise InputError(
                f"The backbone '{label}' fails on {colours} images of {self.image_size} px "
                f"({first_line(error)}). Check --image-size."
            ) from error
        if len(first) != 2 or not np.isfinite(first).all():
            raise InputError(f"The backbone '{label}' does not give one finite row an image.")
        if not are_alike(first, second):
            raise InputError(f"The backbone '{label}' is random in eval mode. Turn that off.")
        return first

    @cached_property
    def fingerprint(self) -> str:
        """Covers the weights, the layers as their library describes them, and preprocessing."""
        weights = hashlib.sha256()
        for name, tensor in [*self.module.named_parameters(), *self.module.named_buffers()]:
            if not name.endswith("num_batches_tracked"):
                weights.update(_bytes(tensor))
        layers = [_describe(part) for part in self.module.modules()]
        preprocessing = self.image_size, self.mean, self.std, self.interpolation
        cropping = [(self.crop, self.squash)] if self.crop else []
        return text_digest(weights.hexdigest(), layers, preprocessing, *cropping)

    @cached_property
    def weights(self) -> str:
        """Like `fingerprint`, less what a library's next version may name or order otherwise."""
        statistics = (x for name, x in self.module.named_buffers() if ".running_" in f".{name}")
        tensors = sorted(
            hashlib.sha256(_bytes(x)).digest() for x in [*self.module.parameters(), *statistics]
        )
        own = [
            _describe(x)
            for x in self.module.modules()
            if not type(x).__module__.startswith(_LIBRARIES)
        ]
        preprocessing = (
            self.image_size,
            self.mean,
            self.std,
            self.interpolation,
            self.crop,
            self.squash,
        )
        corrections = [self.correction] if self.correction else []
        if self.text_tower:
            corrections.append(self.text_tower.weights)
        return text_digest(tensors, own, preprocessing, self.spec.layer, *corrections)

    def _saw(self, data: Screened) -> str:
        if self.leakage:
            return self.leakage(data)
        has_seen = self.saw_imagenet and not synsets("imagenet").isdisjoint(data.pool.classes)
        return "yes" if has_seen else "unknown"

    @property
    def identity(self) -> BackboneIdentity:
        return BackboneIdentity(
            fingerprint=self.fingerprint,
            weights=self.weights,
            probe=outline(self.probe),
            extraction_precision=self.precision,
        )

    def origin(self, data: Screened) -> FeatureOrigin:
        """What results and features files record about features of these images."""
        return FeatureOrigin(
            **dict(self.identity),
            backbone=self.spec.label,
            image_size=self.image_size,
            mean=list(self.mean),
            std=list(self.std),
            crop=self.crop,
            saw_test_classes=self.spec.saw_test_classes or self._saw(data),
        )


def _unpickled(folders: list[str], content: bytes) -> Backbone:
    sys.path += [x for x in folders if x not in sys.path]  # for what the user's file imports
    backbone = object.__new__(Backbone)
    vars(backbone).update(torch.load(io.BytesIO(content), "cpu", weights_only=False))
    return backbone


def are_alike(first: np.ndarray, second: np.ndarray, tolerance: float = 1e-4) -> bool:
    """Equal up to the rounding that differs between thread counts and processors."""
    if first.shape != second.shape:
        return False
    return abs(first - second).max() <= tolerance * abs(first).max()


def _refuse_batch_statistics(backbone: Backbone) -> None:
    """Frozen features must be each image's own, and those that the network was trained to give."""
    label = backbone.spec.label
    images = backbone._probe_images()
    dull = images // 4 + 64
    with exact_arithmetic():
        alone = backbone.features(dull)
        # In another order, and behind an image of another range.
        in_company = backbone.features(torch.cat([images[:1], dull.flip(0)]))[1:].flip(0)
    if not are_alike(alone.numpy(), in_company.numpy(), tolerance=1e-3):
        raise InputError(
            f"The backbone '{label}' gives an image features that depend on the other images "
            "of its batch, as batch norm without running statistics does. Estimate those on "
            "its training images, and use them in eval mode."
        )
    for name, layer in backbone.module.named_modules():
        state = dict(layer.named_buffers(recurse=False)) | dict(
            layer.named_parameters(recurse=False)
        )
        if not {"running_mean", "running_var"} <= state.keys():
            continue
        is_initial = not state["running_mean"].any() and (state["running_var"] == 1).all()
        is_trained = "bias" in state and state["bias"].any()
        if is_initial and is_trained:
            raise InputError(
                f"The batch norm '{name}' of '{label}' was trained but kept no running statistics, "
                "as in MAML. Estimate them on its training images, or run only the head maml."
            )


def _checked_precision(backbone: Backbone, wished: Precision) -> Precision:
    """The one named, if the backbone runs in it. Else the wished one, if that is harmless."""
    named = backbone.spec.extraction_precision
    precision = named or wished
    if precision == "float32":
        return precision
    label = backbone.spec.label
    found = backbone.departure_in(precision)
    if named and found is None:
        raise InputError(f"'{label}' fails in {named}. Use --extraction-precision float32.")
    if named or (found is not None and found <= LARGEST_DEPARTURE):
        return precision
    log.info("%s stays in float32, since %s would change its features.", label, precision)
    return "float32"


def _takes_rgb(module: nn.Module, size: int) -> bool:
    """A network of one channel may make its input grey itself."""
    with suppress(Exception), torch.inference_mode():
        module(torch.zeros(2, 3, size, size))
        return True
    return False


def load_backbone(
    spec: BackboneSpec,
    image_size: int | None,
    resolution: tuple[int, int] | None,
    needs_statistics: bool = True,  # False if every head computes those of batch norm itself
    precision: Precision = "float32",  # unless the spec names one, or the features would suffer
) -> Backbone:
    """The input size is the spec's, else `image_size`, else the model's own, else the images'."""
    image_size = spec.image_size or image_size
    model = build_model(spec, image_size)
    images_own = min([*(resolution or ()), _LARGEST_DEFAULT_SIZE])
    chosen: dict[str, Any] = {
        "module": model.module.eval().float().cpu(),
        "image_size": image_size or model.image_size or images_own,
        "mean": spec.mean or model.mean,
        "std": spec.std or model.std,
    }
    first = next((x for x in model.module.modules() if isinstance(x, nn.Conv2d)), None)
    if (
        first is not None
        and first.in_channels == 1
        and not _takes_rgb(chosen["module"], chosen["image_size"])
    ):
        chosen |= {key: (sum(chosen[key]) / len(chosen[key]),) for key in ("mean", "std")}
        about = "takes one channel, so it gets grey images, with mean %.3g and deviation %.3g"
        log.info(f"%s {about}.", spec.label, *chosen["mean"], *chosen["std"])
    else:
        chosen |= {key: (chosen[key] * 3)[:3] for key in ("mean", "std")}
    if spec.crop:
        chosen |= {"crop": None if spec.crop == "none" else spec.crop, "squash": False}
    backbone = Backbone(spec, **vars(model) | chosen)
    _ = backbone.fingerprint, backbone.weights, backbone.probe
    if needs_statistics:
        _refuse_batch_statistics(backbone)
    backbone.spec = spec.defaulting_to(_checked_precision(backbone, precision))
    return backbone
