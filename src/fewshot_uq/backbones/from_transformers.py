"""A vision model of Hugging Face's, with the colours and the pooling that it was made for."""

import inspect
import re
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from fewshot_uq.backbones.checkpoint import ADAPTER, load_checkpoint, not_of_heads, refuse_left_out
from fewshot_uq.backbones.from_timm import wants_quick_gelu
from fewshot_uq.backbones.model import Model, holds_adapter, no_projection
from fewshot_uq.config.backbone import BackboneSpec
from fewshot_uq.runtime.errors import InputError, first_line, import_extra, listed

_SAW_IMAGENET = re.compile(
    r"in(1|12|21|22)k|lvd1(42|689)m|facebook/(dino|vit-m(ae|sn))|[-_](1|22)k\b"
)
_CLASS_TOKEN = re.compile(r"(cls_token|class_embedding|class_token)$")
_COLOURS = np.array([[0, 0, 0], [255, 255, 255], [250, 30, 120]], np.uint8)


class _Pooled(nn.Module):
    """From RGB pixels to one vector an image. Fingerprints hold this class's name."""

    def __init__(self, model: Any, has_trained_pooler: bool, is_bgr: bool) -> None:
        super().__init__()
        self.model = model
        self.has_trained_pooler = has_trained_pooler
        self.is_bgr = is_bgr
        takes = inspect.signature(model.forward).parameters
        self.options = (
            {"interpolate_pos_encoding": True} if "interpolate_pos_encoding" in takes else {}
        )
        self.lacks_class_token = not any(
            _CLASS_TOKEN.search(x) for x, _ in model.named_parameters()
        )
        self.patch_size = 0  # of a model that would shuffle its patches
        if model.config.model_type == "vit_mae":
            model.config.mask_ratio = 0.0
            self.patch_size = model.config.patch_size

    def extra_repr(self) -> str:
        """Version 1 got these wrong, so its features must not be taken for today's."""
        is_averaged = self.lacks_class_token and self.model.config.model_type in (
            "ijepa",
            "aimv2_vision_model",
        )
        return "corrected" if is_averaged or self.is_bgr or self.patch_size else ""

    def forward(self, pixels: Tensor) -> Tensor:
        options: dict[str, Any] = dict(self.options)
        if self.patch_size:  # it sorts the patches by this noise
            count = (pixels.shape[-1] // self.patch_size) ** 2
            options["noise"] = torch.arange(count, device=pixels.device).expand(len(pixels), -1)
        output = self.model(pixel_values=pixels.flip(1) if self.is_bgr else pixels, **options)
        if self.has_trained_pooler and output.get("pooler_output") is not None:
            return output["pooler_output"]
        hidden = output["last_hidden_state"]
        if hidden.ndim != 3:
            return hidden
        return hidden.mean(1) if self.lacks_class_token else hidden[:, 0]


def _input_size(processor: Any) -> int | None:
    size: Any = getattr(
        processor, "crop_size" if getattr(processor, "do_center_crop", 0) else "size", {}
    )
    sides = (
        [size.get(key) for key in ("height", "shortest_edge")] if hasattr(size, "get") else [size]
    )
    return next(filter(None, sides), None)


def _colours(processor: Any, name: str) -> tuple[Any, Any, bool]:
    """Mean, deviation and whether it is BGR, from what the processor does to plain images."""
    images = [Image.new("RGB", (64, 64), tuple(colour.tolist())) for colour in _COLOURS]
    pixels = processor(images=images, return_tensors="pt").get("pixel_values")
    if getattr(pixels, "ndim", 0) == 4 and pixels.shape[1] == 3:
        found = pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2].double().numpy()
        for is_bgr in (False, True):
            black, white, mixed = found[:, ::-1] if is_bgr else found
            std = 1 / (white - black)
            if np.allclose((mixed - black) * std, _COLOURS[2] / 255, atol=5e-3):
                normalises = getattr(processor, "do_normalize", True)
                stated: Any = [getattr(processor, key, None) for key in ("image_mean", "image_std")]
                stated = stated if normalises and None not in stated else [(0.0,) * 3, (1.0,) * 3]
                measured = [(-black * std).round(6).tolist(), std.round(6).tolist()]
                is_stated = np.shape(stated) == (2, 3) and np.allclose(stated, measured, atol=1e-4)
                mean, deviation = map(tuple, stated if is_stated else measured)
                return mean, deviation, is_bgr
    raise InputError(
        f"The processor of '{name}' does more than resize an image and scale its colours. Wrap "
        "both in a module of your own, and give that as --backbone file.py:factory."
    )


def _loaded(spec: BackboneSpec) -> tuple[Any, Any, dict[str, Any]]:
    """The model, its processor, and which weights the files lack or have to spare."""
    transformers = import_extra("transformers", f"The model '{spec.model}'")
    folder = Path(spec.model).expanduser()
    name = str(folder) if folder.is_dir() else spec.model
    if not folder.is_dir() and (name.startswith((".", "~")) or folder.is_absolute()):
        raise InputError(f"The model folder {name} does not exist.")
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # what it reports is checked by the caller
    transformers.logging.disable_progress_bar()
    options = {"trust_remote_code": False}
    remedy = "The folder needs config.json and the weights, as save_pretrained writes them."
    try:
        if transformers.utils.find_adapter_config_file(name):
            raise holds_adapter(spec.model)
        about = transformers.AutoConfig.from_pretrained(name, **options)
        # AutoModel would drop the projection from a checkpoint of the vision side alone.
        is_projected = spec.projected and about.model_type == "clip_vision_model"
        kind = (
            transformers.CLIPVisionModelWithProjection if is_projected else transformers.AutoModel
        )
        model, report = kind.from_pretrained(name, output_loading_info=True, **options)
        remedy = "Save its image processor there too, with the processor's save_pretrained."
        processor = transformers.AutoImageProcessor.from_pretrained(name, **options)
    except InputError:
        raise
    except Exception as error:
        if not folder.is_dir():
            remedy = "Check the name on huggingface.co first, then the connection."
        cause = first_line(error).partition(" If you were trying")[0]  # what follows is of the hub
        raise InputError(
            f"transformers could not load '{spec.model}' as a vision model ({cause}). {remedy}"
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)
    return model, processor, report


def _left_out(model: Any, unexpected: list[str]) -> list[str]:
    """Of the file's tensors that the model has no place for, those that are of no head."""
    prefix = f"{model.base_model_prefix}."
    saved_as = model.config.architectures or [type(model).__name__]
    if type(model).__name__ not in saved_as:  # a task's class keeps its head outside the prefix
        inside = (prefix, *(f"{name}." for name, _ in model.named_children()))
        unexpected = [x for x in unexpected if x.startswith(inside) or ADAPTER.search(x)]
    names = [x.removeprefix(prefix) for x in sorted(unexpected)]
    buffers = dict(model.named_buffers())
    return not_of_heads([x for x in names if x not in buffers], model.state_dict(), model)


def from_transformers(spec: BackboneSpec) -> Model:
    model, processor, report = _loaded(spec)
    untrained = sorted(report["missing_keys"])
    refuse_left_out(_left_out(model, report["unexpected_keys"]), f"'{spec.model}'")
    if model.config.model_type == "timm_wrapper":
        tag = getattr(model.config, "pretrained_cfg", {}).get("tag")
        if wants_quick_gelu(model.config.architecture, tag):
            raise InputError(
                f"'{spec.model}' needs QuickGELU. Put local-dir: or hf-hub: before it."
            )
    # A classifier's checkpoint has no pooler, and transformers then makes one at random.
    if lacking := [name for name in untrained if "pooler" not in name]:
        raise InputError(f"'{spec.model}' has no weights for {listed(lacking, 3)}.")
    if spec.projected and not hasattr(model, "visual_projection"):
        raise no_projection(spec.model)
    mean, std, is_bgr = _colours(processor, spec.model)
    module = _Pooled(getattr(model, "vision_model", model), not untrained, is_bgr)
    if spec.checkpoint:
        load_checkpoint(
            model if spec.projected else module.model, spec.checkpoint, spec.checkpoint_key
        )
    labels = getattr(model.config, "id2label", None) or {}
    saw_imagenet = _SAW_IMAGENET.search(spec.model) or str(labels.get(0)).startswith("tench")
    resampling = getattr(processor, "resample", 3)
    return Model(
        nn.Sequential(module, model.visual_projection) if spec.projected else module,
        image_size=_input_size(processor),
        mean=mean,
        std=std,
        interpolation={0: "nearest", 2: "bilinear"}.get(resampling, "bicubic"),
        saw_imagenet=spec.checkpoint is None and bool(saw_imagenet),
        is_library_code=True,
    )
