"""Both towers of a vision-language model, through open_clip."""

import logging
from pathlib import Path

from fewshot_uq.backbones.model import Model
from fewshot_uq.backbones.text_tower import TextTower, import_open_clip
from fewshot_uq.config.backbone import HUB_PREFIXES, BackboneSpec, is_code
from fewshot_uq.runtime.errors import InputError, first_line

_EXAMPLE = "vit_base_patch32_clip_224.openai"


def _open_clip_name(model: str) -> str:
    if model.startswith(HUB_PREFIXES):
        return model.replace("hf_hub:", "hf-hub:", 1)
    if (folder := Path(model).expanduser()).is_dir():
        return f"local-dir:{folder}"
    return f"hf-hub:{model}" if "/" in model else f"hf-hub:timm/{model}"


def from_open_clip(spec: BackboneSpec, image_size: int | None) -> Model:
    if spec.module is not None or is_code(spec.model) or spec.layer or spec.family:
        raise InputError(
            f"Class names need a whole model of open_clip's, such as --backbone {_EXAMPLE} or a "
            "folder with open_clip_config.json, and no --layer or --family."
        )
    open_clip = import_open_clip()
    # It would call the weights random, just before a checkpoint's are put in.
    logging.getLogger("open_clip.factory").setLevel(logging.ERROR)
    name = _open_clip_name(spec.model)
    has_own_weights = spec.checkpoint is None
    try:
        model = open_clip.create_model(
            name,
            load_weights=has_own_weights,
            require_pretrained=has_own_weights,  # or it would go on with random ones
            force_image_size=image_size,
        )
        if spec.checkpoint:
            open_clip.load_checkpoint(model, str(spec.checkpoint))
        tokenizer = open_clip.get_tokenizer(name)
    except Exception as error:
        raise InputError(
            f"open_clip could not load '{spec.label}' ({first_line(error)}). Class names need a "
            f"vision-language model, such as --backbone {_EXAMPLE}, from huggingface.co or from a "
            "folder with open_clip_config.json and its weights."
        ) from error
    about = open_clip.get_model_preprocess_cfg(model)
    if about["resize_mode"] == "longest":
        raise InputError(f"'{spec.label}' pads its images, which is not supported.")
    side = about["size"]
    return Model(
        model.visual,
        image_size=side if isinstance(side, int) else side[0],
        mean=tuple(about["mean"]),
        std=tuple(about["std"]),
        interpolation=about["interpolation"],
        is_library_code=True,
        crop=1.0 if about["resize_mode"] == "shortest" else None,
        text_tower=TextTower(model.eval(), tokenizer),
    )
