"""The checkpoints that published few-shot code saves, and what that code does with an image.

Each line of `FAMILIES` was checked against that repository's own model and data loader.
"""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fewshot_uq.backbones.checkpoint import fill, find_prefix, read_tensors, weight_names
from fewshot_uq.backbones.fewshot_networks import FEWSHOT_NETWORKS, Conv4, InnerLoop, MetaLearned
from fewshot_uq.backbones.model import Model
from fewshot_uq.backbones.preprocessing import IMAGENET_MEAN, IMAGENET_STD
from fewshot_uq.config.backbone import BackboneSpec
from fewshot_uq.runtime.errors import InputError, listed, unknown
from fewshot_uq.runtime.progress import log

_COLOURS = {  # mean and standard deviation
    "ImageNet": (IMAGENET_MEAN, IMAGENET_STD),
    "mini-ImageNet": (
        tuple(x / 255 for x in (120.39586422, 115.59361427, 104.54012653)),
        tuple(x / 255 for x in (70.68188272, 68.27635443, 72.54505529)),
    ),
    "0 to 255": ((0.0,) * 3, (1 / 255,) * 3),
    "CIFAR-10": (
        tuple(x / 255 for x in (125.3, 123.0, 113.9)),
        tuple(x / 255 for x in (63.0, 62.1, 66.7)),
    ),
}


class Input(NamedTuple):
    """As the family tests on mini-ImageNet."""

    colours: str
    size: int = 84
    resized: int | None = None  # the shorter side before the centre is cropped
    squash: bool = False  # whether the longer side becomes that too

    def __str__(self) -> str:
        before = f"{self.resized} x {self.resized}" if self.squash else f"{self.resized} px"
        crop = f"cropped from {before}" if self.resized else "uncropped"
        return f"{self.size} px, {crop}, normalised as {self.colours}"


@dataclass(frozen=True)
class Family:
    name: str
    network: str
    block: str  # its name for our block i, counted from 0, or n, counted from 1
    mark: str  # a pattern for the start of a tensor's dotted path, in its files and no others
    input: Input
    renamed: dict[str, str] = field(default_factory=dict)  # inside a block
    options: dict[str, Any] = field(default_factory=dict)  # of the network
    is_meta_learned: bool = False

    def name_of(self, ours: str) -> str:
        if not (match := re.fullmatch(r"blocks\.([0-9])\.(.*)", ours)):
            return ours
        inside = match[2]
        for pattern, theirs in self.renamed.items():
            inside = re.sub(pattern, theirs, inside)
        return self.block.format(i=int(match[1]), n=int(match[1]) + 1) + inside

    def names(self) -> dict[str, str]:
        with torch.device("meta"):
            network = FEWSHOT_NETWORKS[self.network](**self.options)
        return {ours: self.name_of(ours) for ours in weight_names(network)}


_FEAT = Input("ImageNet", 84, 92)
_FEAT_MARK = r"(params|state_dict)\.encoder\."
_LIBFEWSHOT = Input("mini-ImageNet", 84, 96, squash=True)
_LIBFEWSHOT_MARK = r"(model\.)?emb_func\.|layer1\.|block1\."  # it saves the bare network too
_META_BASELINE = Input("ImageNet", 80)
_MINI = Input("mini-ImageNet")
_DOWNSAMPLE = {"shortcut": "downsample"}
_CONV_SHORTCUT = {"shortcut": "convShortcut"}
FAMILIES = [
    Family("protonet", "conv4", "encoder.{i}.", r"encoder\.0\.", Input("ImageNet", 84, 84)),
    Family("feat", "conv4", "encoder.{i}.", _FEAT_MARK, _FEAT, options={"pooling": "max"}),
    Family("meta-baseline", "conv4", "encoder.{i}.", r"model_sd\.", _META_BASELINE),
    Family(
        "closer-look",
        "conv4",
        "trunk.{i}.",
        r"state\.",
        Input("ImageNet", 84, 96, squash=True),
        renamed={"^0": "C", "^1": "BN"},
    ),
    Family(
        "metaoptnet", "conv4", "encoder.{i}.block.", r"embedding\.", _MINI, options={"bias": False}
    ),
    Family("libfewshot", "conv4", "layer{n}.", _LIBFEWSHOT_MARK, _LIBFEWSHOT),
    Family(
        "learn2learn",
        "conv4",
        "{i}.",
        r".*\.normalize\.",
        Input("0 to 255"),
        renamed={"^0": "conv", "^1": "normalize"},
        is_meta_learned=True,
    ),
    Family("rfs", "resnet12", "layer{n}.0.", r"model\.(module\.)?classifier\.", _MINI, _DOWNSAMPLE),
    Family(
        "feat", "resnet12", "layer{n}.0.", _FEAT_MARK, Input("mini-ImageNet", 84, 92), _DOWNSAMPLE
    ),
    Family(
        "metaoptnet",
        "resnet12",
        "layer{n}.0.",
        r"embedding\.",
        _MINI,
        _DOWNSAMPLE,
        options={"pooling": "flatten"},
    ),
    Family("libfewshot", "resnet12", "layer{n}.0.", _LIBFEWSHOT_MARK, _LIBFEWSHOT, _DOWNSAMPLE),
    Family("easy", "resnet12", "layers.{i}.", r"layers\.", Input("CIFAR-10", 84, 92)),
    Family("meta-baseline", "resnet12", "layer{n}.", r"model_sd\.", _META_BASELINE, _DOWNSAMPLE),
    Family(
        "s2m2",
        "wrn28_10",
        "block{n}.layer.",
        r"state\.",
        Input("ImageNet", 80, 92, squash=True),
        _CONV_SHORTCUT,
    ),
    Family(
        "libfewshot",
        "wrn28_10",
        "block{n}.layer.",
        _LIBFEWSHOT_MARK,
        _LIBFEWSHOT,
        _CONV_SHORTCUT,
        options={"pooling": "max"},
    ),
    Family(
        "feat",
        "wrn28_10",
        "layer{n}.",
        _FEAT_MARK,
        _FEAT,
        renamed={"shortcut": "shortcut.0"},
        options={"strides_late": True},
    ),
]
_SECOND_NAME = re.compile(r"trunk\.[0-9]\.trunk\.")  # CloserLookFewShot stores each tensor twice
_FEWEST_BATCHES = 50  # until running statistics have forgotten their first values


def _prefixes(
    families: list[Family], tensors: dict[str, Tensor], key: str | None, path: Path
) -> dict[str, str]:
    """For each of the families whose tensors the file has, what precedes their names."""
    found = {}
    for family in families:
        names = list(family.names().values())
        starts = (name.removesuffix(names[0]) for name in tensors if name.endswith(names[0]))
        if any(all(start + name in tensors for name in names) for start in starts):
            found[family.name] = find_prefix(tensors, names, key, path)
    return found


def _recognised(spec: BackboneSpec, tensors: dict[str, Tensor], path: Path) -> tuple[Family, str]:
    network = spec.model.casefold()
    known = {family.name: family for family in FAMILIES if family.network == network}
    named = spec.family and spec.family.casefold()
    if named and named not in known:
        raise unknown(f"{network} family", named, known)
    prefixes = _prefixes(list(known.values()), tensors, spec.checkpoint_key, path)
    if not prefixes:
        others = [f.network for f in FAMILIES if _prefixes([f], tensors, spec.checkpoint_key, path)]
        hint = (
            f"It holds a {others[0]}." if others else "Give your own as --backbone file.py:factory."
        )
        raise InputError(f"{path} is no {network} of {listed(known)}. {hint}")
    if named and named not in prefixes:
        raise InputError(f"{path} has the tensors of {listed(prefixes)}, not those of {named}.")
    if named or len(prefixes) == 1:
        name = named or next(iter(prefixes))
        return known[name], prefixes[name]
    marked = [name for name in prefixes if any(re.match(known[name].mark, x) for x in tensors)]
    if len(marked) != 1:
        raise InputError(
            f"Whose is {path}? {listed(prefixes)} save the same tensors, but pool or prepare "
            "images differently. Name one with --family."
        )
    return known[marked[0]], prefixes[marked[0]]


def _as_start(body: Conv4, tensors: dict[str, Tensor], prefix: str, path: Path) -> MetaLearned:
    """With the file's classifier. It does not hold its inner loop, which is the examples'."""
    counts = [x for name, x in tensors.items() if name.endswith("num_batches_tracked")]
    if any(count < _FEWEST_BATCHES for count in counts):  # its clones kept them, or no one did
        for layer in body.modules():
            if isinstance(layer, nn.BatchNorm2d):
                layer.reset_running_stats()
    outside = (name for name in tensors if not name.startswith(prefix))
    found = [name for name in outside if name.endswith("weight") and tensors[name].ndim == 2]
    if len(found) > 1:
        raise InputError(f"{path} has several classifiers: {listed(found, 3)}. Save one model.")
    if found:
        weight = tensors[found[0]]
        bias = tensors.get(found[0].removesuffix("weight") + "bias", torch.zeros(len(weight)))
        inner = InnerLoop(steps=1, rate=0.5)
    else:  # ANIL's examples keep the classifier apart
        weight = torch.zeros(1, 25 * len(tensors[f"{prefix}3.conv.weight"]))
        bias = torch.zeros(1)
        inner = InnerLoop(steps=5, rate=0.1, anil=True)
    start = MetaLearned(body, weight.shape[1], len(weight), inner)
    start.classifier.load_state_dict({"weight": weight, "bias": bias})
    about = "its classifier" if found else "a classifier of zeros"
    usual = f"steps={inner.steps}, rate={inner.rate}, anil={inner.anil}".lower()
    log.info("%s: maml starts from %s; unless set, %s.", path.name, about, usual)
    return start


def from_family(spec: BackboneSpec) -> Model:
    if (path := spec.checkpoint) is None:
        raise InputError(
            f"{spec.model} comes without weights. Pass a --checkpoint, or train it with "
            "'fewshot-uq pretrain' and pass that folder as --backbone."
        )
    tensors = {k: x for k, x in read_tensors(path).items() if not _SECOND_NAME.search(k)}
    family, prefix = _recognised(spec, tensors, path)
    kind = FEWSHOT_NETWORKS[spec.model.casefold()]
    names = family.names()
    given = family.input
    firsts = (
        next(x for x in names if re.match(rf"blocks\.{i}\..*(0|conv1)\.weight", x))
        for i in range(len(kind.widths))
    )
    widths = [len(tensors[prefix + names[first]]) for first in firsts]
    network = kind(widths, **family.options)
    fill(network, tensors, names, spec.checkpoint_key, path)
    about = f"widths {'-'.join(map(str, widths))}, {network.pooling} pooling; unless set, {given}"
    log.info("%s: taken as %s's %s: %s.", path.name, family.name, family.network, about)
    mean, std = _COLOURS[given.colours]
    return Model(
        _as_start(network, tensors, prefix, path) if family.is_meta_learned else network,
        image_size=given.size,
        mean=mean,
        std=std,
        interpolation="bilinear",
        is_library_code=True,
        crop=given.size / given.resized if given.resized else None,
        squash=given.squash,
    )
