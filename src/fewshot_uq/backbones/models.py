"""Building the model that a backbone's spec names."""

import copy
from dataclasses import replace
from pathlib import Path

import torch

from fewshot_uq.backbones.checkpoint import load_checkpoint
from fewshot_uq.backbones.factory import made_by
from fewshot_uq.backbones.families import from_family
from fewshot_uq.backbones.fewshot_networks import FEWSHOT_NETWORKS
from fewshot_uq.backbones.from_open_clip import from_open_clip
from fewshot_uq.backbones.from_timm import from_timm
from fewshot_uq.backbones.from_transformers import _Pooled, from_transformers
from fewshot_uq.backbones.layers import UpToLayer
from fewshot_uq.backbones.model import ADAPTER_CONFIG, Model, described, no_projection
from fewshot_uq.backbones.pretrained import from_pretraining
from fewshot_uq.config.backbone import BackboneSpec, is_code, is_timm
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.runtime.outputs import BACKBONE_RECORD
from fewshot_uq.runtime.plugins import is_model_folder, load_object


def _from_factory(reference: str) -> Model:
    factory = load_object(reference)
    with torch.random.fork_rng([]):  # weights left at random are the same on every run
        torch.default_generator.manual_seed(0)
        return described(made_by(factory, reference))


def _with_weights(model: Model, spec: BackboneSpec) -> Model:
    if spec.checkpoint is not None:
        load_checkpoint(model.module, spec.checkpoint, spec.checkpoint_key)
    return model


def _whole_model(spec: BackboneSpec, image_size: int | None) -> Model:
    if spec.open_clip:
        return from_open_clip(spec, image_size)
    name = spec.model
    folder = Path(name).expanduser()
    is_pretrained = (folder / BACKBONE_RECORD).is_file()
    is_family = name.casefold() in FEWSHOT_NETWORKS and (spec.checkpoint or not is_pretrained)
    if spec.family and not is_family:
        raise InputError(f"--family is for {listed(FEWSHOT_NETWORKS)} with a --checkpoint.")
    is_own = spec.module is not None or (is_code(name) and not is_model_folder(name))
    if spec.projected and (is_family or is_pretrained or is_own):
        raise no_projection(name)
    if is_family:
        return from_family(spec)
    if is_pretrained and spec.checkpoint:
        raise InputError(f"{folder} has weights of its own. Drop --checkpoint.")
    if is_pretrained:
        return from_pretraining(folder)
    if spec.module is not None:  # a copy, so that theirs keeps its mode and device
        return _with_weights(described(copy.deepcopy(spec.module)), spec)
    if is_own:
        return _with_weights(_from_factory(name), spec)
    if folder.is_file():
        raise InputError(
            f"{name} is a file. Give code as {name}:factory, "
            "and weights as --backbone ARCHITECTURE --checkpoint FILE."
        )
    is_folder = is_model_folder(name) or (folder / ADAPTER_CONFIG).is_file()
    if not is_timm(name) and ("/" in name or is_folder):
        return from_transformers(spec)
    return from_timm(spec, image_size)


def build_model(spec: BackboneSpec, image_size: int | None) -> Model:
    if spec.layer and spec.projected:
        raise InputError("Features come from --layer or from --projected, not from both.")
    model = _whole_model(spec, image_size)
    if spec.layer is None:
        return model
    inner = model.module.model if isinstance(model.module, _Pooled) else model.module
    return replace(model, module=UpToLayer(model.module, inner, spec.layer))
