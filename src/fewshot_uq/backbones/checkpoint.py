"""Loading a local checkpoint into a model, whatever it is wrapped in."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from fewshot_uq.data.safe_loading import load_torch
from fewshot_uq.runtime.errors import InputError, first_line, listed
from fewshot_uq.runtime.progress import log

# A head and an adapter can have the very same shapes, so only their words tell them apart. What
# is not known for a classifier, a pretext head or the state of training is taken to matter.
_HEAD = re.compile(
    r"(?<![a-z])(head|class|cls|clf|logit|linear|fc(?!_norm)|mlp|proto|relation|slf_attn|aux"
    r"|proj|pred|neck|decoder|text|rot(?!ary)|queue|center|loss|criterion|metric"
    r"|optim|sched|callback|ema)",
    re.IGNORECASE,
)
ADAPTER = re.compile(r"lora|adapt|prompt", re.IGNORECASE)
_OPTIMIZER_STATE = re.compile(r"\bstate\.[0-9]+\.")
_IMAGE_TOWER = re.compile(r".*(visual|vision|image)[^.]*\.")


class MismatchError(InputError):
    """The file lacks some of the model's tensors, by their names or their shapes."""


def _flattened(content: Any, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Tensors by dotted path, so that a wrapper such as `state_dict` is one more prefix."""
    if isinstance(content, Tensor):
        yield prefix.removesuffix("."), content
    elif isinstance(content, Mapping | list | tuple):
        for key, value in content.items() if isinstance(content, Mapping) else enumerate(content):
            yield from _flattened(value, f"{prefix}{key}.")


def read_tensors(path: Path) -> dict[str, Tensor]:
    if not path.is_file():
        raise InputError(f"The checkpoint {path} does not exist.")
    try:
        return dict(_flattened(load_torch(path, skips_unknown=True)))
    except InputError:
        raise
    except Exception as error:
        raise InputError(f"{path} cannot be read ({first_line(error)}).") from error


def weight_names(model: nn.Module) -> list[str]:
    return [name for name in model.state_dict() if not name.endswith("num_batches_tracked")]


def find_prefix(tensors: dict[str, Tensor], needed: list[str], key: str | None, path: Path) -> str:
    """What precedes each of the needed names in the file."""
    prefixes = {name.removesuffix(needed[0]) for name in tensors if name.endswith(needed[0])}
    missing = {p: [name for name in needed if p + name not in tensors] for p in sorted(prefixes)}
    whole = [prefix for prefix, names in missing.items() if not names]
    if not whole:
        fewest = min(missing.values(), key=len, default=needed)
        raise MismatchError(
            f"{path} lacks {len(fewest)} of the model's {len(needed)} tensors, such as "
            f"{listed(fewest, 3)}. Name the architecture that it was trained with, or convert "
            "the file if it has them under other names."
        )
    chosen = [prefix for prefix in whole if key is None or f".{key.strip('.')}." in f".{prefix}"]
    if len(chosen) != 1:
        raise InputError(
            f"{path} holds the network under: {listed(p.strip('.') for p in whole)}. "
            "Choose one with --checkpoint-key."
        )
    return chosen[0]


def _is_head(part: str) -> bool:
    is_input = ADAPTER.search(part) or part.endswith(("_token", "_tokens", "class_embedding"))
    return bool(_HEAD.search(part)) and not is_input


def _is_one_classifier(names: list[str], tensors: dict[str, Tensor]) -> bool:
    """Whether they are one dense layer that changes the width, whatever it is called."""
    layers = {name.rpartition(".")[0] for name in names}
    if len(layers) != 1 or ADAPTER.search(layer := layers.pop()) or f"{layer}.bias" not in tensors:
        return False
    shape = tensors.get(f"{layer}.weight", tensors[f"{layer}.bias"]).shape
    return len(shape) == 2 and shape[0] != shape[1]


def not_of_heads(left_over: Iterable[str], own: Iterable[str], model: nn.Module) -> list[str]:
    """The names that are of no classifier or pretext head. `own` are those of the network."""
    classifier = getattr(model, "pretrained_cfg", {}).get("classifier") or ()
    declared = (classifier,) if isinstance(classifier, str) else tuple(classifier)
    own_parts = {name.partition(".")[0] for name in own}
    found = []
    for name in left_over:
        part = name.partition(".")[0]
        is_declared = any(name.startswith((f"{x}.", f"{x}_")) for x in declared)
        is_head = is_declared or (part not in own_parts and _is_head(part))
        if not is_head and not name.endswith(("mask_token", "num_batches_tracked")):
            found.append(name)
    return found


def refuse_left_out(names: Collection[str], source: object, remedy: str = "") -> None:
    if names:
        raise InputError(
            f"{source} has layers that the model lacks, such as {listed(names, 3)}, and without "
            "them another model would be measured. Name the architecture that it was trained "
            f"with, or merge any adapter into the weights.{remedy}"
        )


def _beside(tensors: dict[str, Tensor], prefix: str, key: str | None) -> list[str]:
    """Matrices outside the network's prefix that may act on its features."""
    scope = ""  # a key, or an image tower, sets one network apart from the rest of the file
    if key:
        scope = "".join(f".{prefix}".partition(f".{key.strip('.')}.")[:2])[1:]
    elif tower := _IMAGE_TOWER.match(prefix):
        scope = tower[0]
    found = []
    for name, tensor in tensors.items():
        if name.startswith(prefix) or not name.startswith(scope) or tensor.ndim < 2:
            continue
        parts = zip(name.split("."), prefix.split("."), strict=False)
        branch = next((theirs for theirs, ours in parts if theirs != ours), name)
        is_head = _is_head(branch) or branch == "mask_token"
        if tensor.is_floating_point() and not is_head and not _OPTIMIZER_STATE.search(name):
            found.append(name)
    return found


def fill(
    model: nn.Module, tensors: dict[str, Tensor], names: dict[str, str], key: str | None, path: Path
) -> None:
    """Fill every tensor of the model. Only heads that the model lacks may be left over.

    `names` gives the file's name for each of the model's.
    """
    if not names:
        raise InputError(f"The model has no weights to load from {path}.")
    state = model.state_dict()
    prefix = find_prefix(tensors, list(names.values()), key, path)
    stored = {k.removeprefix(prefix): x for k, x in tensors.items() if k.startswith(prefix)}
    for ours, theirs in names.items():
        if stored[theirs].shape != state[ours].shape:
            raise MismatchError(
                f"{path}: {theirs} has shape {tuple(stored[theirs].shape)}, but the model's is "
                f"{tuple(state[ours].shape)}. Check the architecture and --image-size."
            )
    # A ResNet-34 holds every tensor of a ResNet-18, so what is left over matters too.
    used = {*names.values(), *dict(model.named_buffers())}
    unused = {k: x for k, x in stored.items() if k not in used and x.is_floating_point()}
    inside = not_of_heads(unused, names.values(), model)
    is_top_level = all(name.count(".") == 1 for name in inside)
    if not (is_top_level and _is_one_classifier(inside, unused)):
        refuse_left_out(inside, path)
    beside = _beside(tensors, prefix, key)
    remedy = f" If they are a head, pass --checkpoint-key {prefix.strip('.')}."
    if not _is_one_classifier(beside, tensors):
        refuse_left_out(beside, path, remedy)
    if unused:
        log.info("%s: left out as a head: %s.", path.name, listed(unused, 4))
    model.load_state_dict(state | {ours: stored[theirs] for ours, theirs in names.items()})


def load_checkpoint(model: nn.Module, path: Path, key: str | None) -> None:
    fill(model, read_tensors(path), {name: name for name in weight_names(model)}, key, path)
