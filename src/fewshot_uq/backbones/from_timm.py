"""A model of timm's, with its published weights or the user's."""

import inspect
import math
import re
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

from torch import Tensor

from fewshot_uq.backbones.checkpoint import (
    ADAPTER,
    MismatchError,
    fill,
    not_of_heads,
    read_tensors,
    refuse_left_out,
    weight_names,
)
from fewshot_uq.backbones.fewshot_networks import FEWSHOT_NETWORKS
from fewshot_uq.backbones.model import (
    ADAPTER_CONFIG,
    Model,
    described,
    holds_adapter,
    no_projection,
)
from fewshot_uq.backbones.preprocessing import IMAGENET_MEAN
from fewshot_uq.config.backbone import HUB_PREFIXES, BackboneSpec
from fewshot_uq.runtime.errors import InputError, did_you_mean, first_line, listed
from fewshot_uq.runtime.progress import log

# Tags of training sets that hold ImageNet-1k's images. LVD and EVA's merged sets take them in, and
# DINO, MAE and FCMAE were trained on them without labels.
_SAW_IMAGENET = re.compile(r"inw?(1|12|21|22)k|lvd142m|lvd1689m|m3[08]m|(^|_)(dino|mae|fcmae)$")


def wants_quick_gelu(architecture: str, tag: str | None) -> bool:
    """Whether timm builds GELU for weights that were trained with QuickGELU. Only notes say so."""
    import timm

    name = f"{architecture}.{tag}"
    if name not in timm.list_pretrained() or "quickgelu" in architecture:
        return False
    notes = timm.models.get_pretrained_cfg_value(name, "notes") or ()
    return "quickgelu" in str(notes).casefold()


def _refuse_guessing(name: str, tagged: list[str], spec: BackboneSpec) -> None:
    """A checkpoint holds neither its colours nor its activation.

    ImageNet's colours are the convention, as for any module. Others need all the tags to agree.
    """
    import timm

    if timm.models.get_pretrained_cfg_value(name, "mean") == IMAGENET_MEAN:
        return
    examples: dict[tuple[Any, ...], str] = {}
    for model in tagged:
        about: Any = timm.models.get_pretrained_cfg(model)
        colours = tuple(spec.mean or about.mean), tuple(spec.std or about.std)
        examples.setdefault((*colours, wants_quick_gelu(name, about.tag)), model)
    if len(examples) > 1:
        remedy = (
            "" if spec.mean and spec.std else " For other colours, set mean and std in a config."
        )
        raise InputError(
            f"timm's weights for '{name}' differ in their mean and std, or their activation, and "
            f"{spec.checkpoint} does not say which it needs. Name a tag that was trained like it, "
            f"such as {listed(examples.values(), joiner=' or ')}.{remedy}"
        )


def _current_name(spec: BackboneSpec) -> str:
    """Checked here, because the hub client blames the connection for a name that is wrong."""
    import timm

    tagged = timm.list_pretrained()
    name = spec.model.removeprefix("timm/")
    name = timm.models.get_deprecated_models().get(name, name)
    if not timm.is_model(name) or ("." in name and name not in tagged):
        hint = did_you_mean(name, [*tagged, *timm.list_models(), *FEWSHOT_NETWORKS])
        hint = hint or "timm.list_pretrained() has the names."
        raise InputError(f"timm has no model '{name}'. {hint}")
    tags = [x for x in tagged if name in (x, x.partition(".")[0])]
    if spec.checkpoint is None and not tags:
        raise InputError(f"timm has no weights for '{name}'. Pass yours as --checkpoint.")
    if spec.checkpoint and len(tags) > 1:
        _refuse_guessing(name, tags, spec)
    return name


def _resampled(module: Any, positions: Tensor) -> Tensor:
    """Position embeddings (1, tokens, D) of another image size, as timm adapts its own weights."""
    from timm.layers import resample_abs_pos_embed

    grid = getattr(getattr(module, "patch_embed", None), "grid_size", None)
    if grid is None or positions.ndim != 3 or positions.shape[2] != module.pos_embed.shape[2]:
        return positions
    prefix = module.pos_embed.shape[1] - math.prod(grid)
    is_square = math.isqrt(count := positions.shape[1] - prefix) ** 2 == count
    return (
        resample_abs_pos_embed(positions, list(grid), num_prefix_tokens=prefix)
        if is_square
        else positions
    )


def _converted(
    module: Any, tensors: dict[str, Tensor], converter: Callable[..., dict[str, Tensor]]
) -> dict[str, Tensor]:
    """With each network that timm's converter knows under timm's names, in any wrapper."""
    needed = set(weight_names(module))
    sizes = Counter(name[: dot.end()] for name in tensors for dot in re.finditer(r"\.", name))
    wrappers = sorted((x for x, size in sizes.items() if 2 * size >= len(needed)), key=len)
    takes_model = len(inspect.signature(converter).parameters) > 1
    done: tuple[str, ...] = ()
    for prefix in ["", *wrappers]:
        if prefix.startswith(done):
            continue
        theirs = {k.removeprefix(prefix): x for k, x in tensors.items() if k.startswith(prefix)}
        try:
            ours = converter(dict(theirs), module) if takes_model else converter(dict(theirs))
        except Exception:  # not a layout that it knows
            continue
        # It would resize the patches of another architecture to fit.
        patches = ours.get("patch_embed.proj.weight")
        is_resized = patches is not None and patches.numel() not in map(
            Tensor.numel, theirs.values()
        )
        if needed <= ours.keys() and not is_resized:
            done += (prefix,)
            # It drops what it does not know. Those tensors are put back, to be refused.
            dropped = {k: x for k, x in theirs.items() if ADAPTER.search(k)}
            tensors = {k: x for k, x in tensors.items() if not k.startswith(prefix)}
            tensors |= {prefix + k: x for k, x in (dropped | ours).items()}
    return tensors


def _load_checkpoint(module: Any, path: Path, key: str | None, converter: Any) -> None:
    tensors = read_tensors(path)
    needed = weight_names(module)
    for name, tensor in tensors.items():
        if "pos_embed" in needed and name.rpartition(".")[2] == "pos_embed":
            tensors[name] = _resampled(module, tensor)
    names = {name: name for name in needed}
    try:
        fill(module, tensors, names, key, path)
    except MismatchError:
        if converter is None:
            raise
        fill(module, _converted(module, tensors, converter), names, key, path)


def _load_published(module: Any, name: str, loading: Mapping[str, Any]) -> None:
    """Without a classifier, timm would let any other tensor be missing or left over too."""
    import timm

    def check(_: Any, keys: Any) -> None:
        if missing := [x for x in keys.missing_keys if x in weight_names(module)]:
            raise InputError(f"'{name}' has no weights for {listed(missing, 3)}.")
        left_over = [x for x in keys.unexpected_keys if x not in dict(module.named_buffers())]
        refuse_left_out(not_of_heads(left_over, weight_names(module), module), f"'{name}'")

    with module.register_load_state_dict_post_hook(check):
        timm.models.load_pretrained(module, **loading)


def _created(name: str, spec: BackboneSpec, image_size: int | None) -> tuple[Any, bool]:
    """With its weights; and whether its activation was changed to QuickGELU."""
    import timm

    is_hub = name.startswith(HUB_PREFIXES)  # then only the model knows its config
    if is_hub:
        about = timm.create_model(name).pretrained_cfg
    else:
        about = vars(timm.models.get_pretrained_cfg(name) or timm.models.PretrainedCfg())
    options: dict[str, Any] = {} if spec.projected else {"num_classes": 0}
    if image_size and about.get("fixed_input_size"):
        options["img_size"] = image_size
    if is_quick := wants_quick_gelu(about["architecture"] or name, about.get("tag")):
        options["act_layer"] = "quick_gelu"
    if not (is_hub or spec.checkpoint):
        return timm.create_model(name, pretrained=True, **options), is_quick
    # A model hands its converter to timm's loader, and to nothing else.
    with mock.patch("timm.models._builder.load_pretrained") as loader:
        module = timm.create_model(name, pretrained=True, **options)
    loading = loader.call_args.kwargs
    if spec.checkpoint:
        _load_checkpoint(module, spec.checkpoint, spec.checkpoint_key, loading["filter_fn"])
    else:
        _load_published(module, name, loading)
    return module, is_quick


def from_timm(spec: BackboneSpec, image_size: int | None) -> Model:
    name = spec.model if spec.model.startswith(HUB_PREFIXES) else _current_name(spec)
    is_folder = name.startswith("local-dir:")
    if is_folder and Path(name.partition(":")[2], ADAPTER_CONFIG).is_file():
        raise holds_adapter(name)
    if spec.projected and "clip" not in name:
        raise no_projection(name)
    try:
        module, is_quick = _created(name, spec, image_size)
    except InputError:
        raise
    except Exception as error:
        if is_folder:
            remedy = "The folder needs timm's config.json and the weights that belong to it."
        elif spec.checkpoint and not name.startswith(HUB_PREFIXES):
            remedy = "Check --image-size."
        else:
            remedy = (
                "Its weights come from huggingface.co; without a connection, pass a copy of them "
                "as --checkpoint."
            )
        raise InputError(f"timm could not load '{name}' ({first_line(error)}). {remedy}") from error
    tag = module.pretrained_cfg.get("tag") or ""
    # timm keeps CLIP's projection as the head, which fine-tuning replaces with a classifier.
    if spec.projected and ("ft_" in tag or not module.num_classes):
        raise no_projection(name)
    saw_imagenet = spec.checkpoint is None and bool(_SAW_IMAGENET.search(tag))
    model = described(module, saw_imagenet, is_library_code=True)
    if spec.checkpoint and not (spec.mean and spec.std):
        colours = spec.mean or model.mean, spec.std or model.std
        log.info("%s: taken as %s, with mean %s and std %s.", spec.checkpoint.name, name, *colours)
    return replace(model, correction="QuickGELU" if is_quick else None)
