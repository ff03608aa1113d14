"""Building a method: built in, installed through an entry point, or in the user's own file."""

import inspect
from contextlib import suppress
from typing import Any

from pydantic import ValidationError, create_model

from fewshot_uq.config.options import Options
from fewshot_uq.config.specs import HeadSpec, MethodSpec, several_values
from fewshot_uq.methods.base import Head
from fewshot_uq.methods.catalogue import METHODS, check_head, check_method, installed_heads
from fewshot_uq.methods.custom import CustomLoss, OwnLossNetwork, head_of_loss
from fewshot_uq.methods.network import InNetwork
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.plugins import definition, load_object, whole_source_digest


def _as_head_class(code: Any, name: str) -> type[Head]:
    code = type(code) if isinstance(code, Head) else code
    if inspect.isclass(code) and issubclass(code, Head) and not inspect.isabstract(code):
        return code
    if callable(code) and not inspect.isclass(code):
        return head_of_loss(code)
    raise InputError(
        f"'{name}' is neither a loss function nor a fewshot_uq.Head that has fit. "
        "Of an nn.Module, name an instance."
    )


def head_class(name: str) -> type[Head]:
    if name in METHODS:
        return METHODS[name].head
    check_head(name)
    return _as_head_class(load_object(name if ":" in name else installed_heads()[name]), name)


def is_built_in(head: Head) -> bool:
    return any(type(head) is method.head for method in METHODS.values())


def revision_of(head: Head) -> int:
    return next((method.revision for method in METHODS.values() if method.head is type(head)), 1)


def code_digest(head: Head) -> str | None:
    """Of a plug-in's source."""
    if is_built_in(head):
        return None
    code = definition(type(head).function) if isinstance(head, CustomLoss) else type(head)
    return whole_source_digest(code)


def class_of(spec: HeadSpec) -> type[Head]:
    return head_class(spec.head) if spec.code is None else _as_head_class(spec.code, spec.label)


def swept_options(spec: HeadSpec) -> dict[str, list[Any]]:
    """A list or `a|b` is a sweep's values, unless the option takes it whole."""
    kind, whole = class_of(spec), set()
    for key, value in spec.options.items():
        if several_values(value) is None:
            continue
        with suppress(ValidationError, KeyError):
            only: Any = {"value": (kind.model_fields[option_name(kind, key)].annotation, ...)}
            create_model("Option", __base__=Options, **only).model_validate({"value": value})
            whole.add(key)
    return spec.swept(whole)


def option_name(kind: type[Head], key: str) -> str:
    """A config's keys are lower case, and a plug-in's options need not be."""
    names = {name.lower(): name for name in kind.model_fields}
    return key if key in kind.model_fields else names.get(key, key)


def build_head(spec: HeadSpec) -> Head:
    kind = class_of(spec)
    options = {option_name(kind, key): value for key, value in spec.options.items()}
    return kind.checked(options, f"Head '{spec.head}'")


def _own_loss_in_network(spec: MethodSpec, where: str) -> OwnLossNetwork:
    kind = class_of(HeadSpec.model_construct(head=spec.method, name=spec.label, code=spec.code))
    if not issubclass(kind, CustomLoss):
        raise InputError(
            f"{where} is a few-shot head. A network takes a function: a loss of alpha."
        )
    if taken := [key for key, value in spec if value and key in kind.model_fields]:
        raise InputError(f"{where}: the loss must rename its parameter '{taken[0]}': it is taken.")
    options = {option_name(kind, key): value for key, value in spec.options.items()}
    return OwnLossNetwork.of(kind, options, where)


def build_in_network(spec: MethodSpec) -> InNetwork:
    check_method(spec)
    method = METHODS.get(spec.method)
    where = f"Method '{spec.method}'"
    if method and method.network:
        return method.network.checked(spec.options, where).with_head(method.head)
    return _own_loss_in_network(spec, where)
