"""Heads, methods and steps as users name them: `iedl`, `iedl(lambda1=0.05)`, or a mapping."""

import itertools
import math
import re
from collections.abc import Callable, Container
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, PositiveFloat, PositiveInt

from fewshot_uq.config.options import (
    LIST,
    Options,
    Text,
    as_list,
    call_text,
    gather_options,
    parse_call,
)
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.plugins import absolute_code, absolute_reference, bound_options, code_name

MOST_IN_A_SWEEP = 200
Protocol = Literal["paper", "converged"]


def _checked_setting(key: str) -> str:
    if not key or not re.fullmatch(r"([1-9][0-9]*w)?([1-9][0-9]*s)?", key):
        raise ValueError(f"'{key}' is no setting. Write 5w1s, or 5w or 1s for several.")
    return key


_SettingKey = Annotated[str, AfterValidator(_checked_setting)]


def several_values(value: Any) -> list[Any] | None:
    """Those of a list or of `a|b`. None for a single value."""
    if isinstance(value, list | tuple):
        return list(value)
    return [*map(str.strip, value.split("|"))] if isinstance(value, str) and "|" in value else None


def _plain(value: Any) -> Any:
    """NumPy's arrays and numbers, and ranges, as a config can hold them."""
    if isinstance(value, list | range):
        return list(map(_plain, value))
    return value.tolist() if hasattr(value, "tolist") else value


def _short(reference: str) -> str:
    return reference.rpartition(":")[2].strip("<>")


class HeadSpec(Options):
    head: Text
    name: Text | None = None  # in results; by default the head with the options given
    options: dict[str, Annotated[Any, AfterValidator(_plain)]] = Field(default_factory=dict)
    per_setting: dict[_SettingKey, dict[str, Any]] | None = None
    code: Annotated[Any, Field(exclude=True, repr=False)] = None  # set when given as an object

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        value = dict(value) if isinstance(value, dict) else {"head": value}
        if isinstance(head := value.get("head"), str):
            typed = parse_call(head, "head")
            swept = {
                k: x for k, text in typed.items() if k != "head" and (x := several_values(text))
            }
            value = typed | swept | {k: x for k, x in value.items() if k != "head"}
        elif head is not None:
            value |= {"head": f"<{code_name(head)}>", "code": head}
            own = head.model_dump(exclude_unset=True) if isinstance(head, Options) else {}
            value = (
                value | {"options": own | value["options"]} if "options" in value else own | value
            )
        return gather_options(value, cls.model_fields)

    def _with_texts(self, change: Callable[[str], str]) -> Self:
        """Those among a built-in head's options, where `loss` may name a file."""

        def changed(value: Any) -> Any:
            if isinstance(value, dict):
                return {key: changed(item) for key, item in value.items()}
            if isinstance(value, list | tuple):
                return type(value)(map(changed, value))
            return change(value) if isinstance(value, str) else value

        if self.code is not None or ":" in self.head:
            return self
        return self.model_copy(
            update={"options": changed(self.options), "per_setting": changed(self.per_setting)}
        )

    def absolute(self) -> Self:
        """With its paths, if it has any, absolute."""
        moved = self._with_texts(absolute_code)
        return moved.model_copy(update={"head": absolute_reference(self.head)})

    @property
    def label(self) -> str:
        without_files = self._with_texts(lambda text: re.sub(r"[^|]*\.py:", "", text))
        options = bound_options(self.code) | without_files.options
        options = {name: x for name, x in options.items() if name not in self.varying}
        return self.name or call_text(_short(self.head), options)

    @property
    def varying(self) -> set[str]:
        """The options that some setting has a value of its own for."""
        return {name for options in (self.per_setting or {}).values() for name in options}

    def with_options(self, options: dict[str, Any]) -> Self:
        return self.model_copy(update={"options": self.options | options})

    def own_options(self, n_way: int, n_shot: int) -> dict[str, Any]:
        keys = (f"{n_way}w", f"{n_shot}s", f"{n_way}w{n_shot}s")
        own = self.per_setting or {}
        return {name: x for key in keys for name, x in own.get(key, {}).items()}

    def at(self, n_way: int, n_shot: int) -> Self:
        """With the options that it has in this setting."""
        there = self.with_options(self.own_options(n_way, n_shot))
        return there.model_copy(update={"per_setting": None})

    def swept(self, whole: Container[str] = ()) -> dict[str, list[Any]]:
        """The options with several values, as a list or as `a|b`, less those that take it whole."""
        found = {}
        for name, value in self.options.items():
            values = several_values(value)
            if values is not None and name not in whole:
                found[name] = [float(f"{x:.12g}") if isinstance(x, float) else x for x in values]
        if not 0 < (count := math.prod(map(len, found.values()))) <= MOST_IN_A_SWEEP:
            raise InputError(f"A sweep has 1 to {MOST_IN_A_SWEEP} heads, and this has {count:,}.")
        return found

    def without(self, names: Container[str]) -> Self:
        def rest(options: dict[str, Any]) -> dict[str, Any]:
            return {name: value for name, value in options.items() if name not in names}

        own = {key: rest(x) for key, x in (self.per_setting or {}).items() if rest(x)}
        return self.model_copy(update={"options": rest(self.options), "per_setting": own or None})

    def label_of_sweep(self, swept: dict[str, list[Any]]) -> str:
        return self.with_options({k: "|".join(map(str, x)) for k, x in swept.items()}).label

    def members(self, swept: dict[str, list[Any]]) -> list[Self]:
        """One for each combination of the values."""
        choices = [dict(zip(swept, x, strict=True)) for x in itertools.product(*swept.values())]
        return [
            self.with_options(x).model_copy(update={"name": self.name and call_text(self.name, x)})
            for x in choices
        ]


def _named_call(value: Any, key: str, fields: Container[str]) -> Any:
    value = {key: value} if isinstance(value, str) else value
    if not isinstance(value, dict) or not isinstance(value.get(key), str):
        return value
    value = value | parse_call(value[key], key)
    name = value[key].strip()
    return gather_options(value | {key: name if ":" in name else name.casefold()}, fields)


def _as_epochs(value: Any) -> Any:
    """Spaces may stand for commas, which would end an option in brackets."""
    return value.replace(",", " ").split() if isinstance(value, str) else as_list(value)


Epochs = Annotated[tuple[PositiveInt, ...], BeforeValidator(_as_epochs)]


class MethodSpec(Options):
    """A method for a whole network, with training settings of its own if it has any."""

    method: Text
    name: Text | None = None  # in results; by default the method with the options given
    options: dict[str, Any] = Field(default_factory=dict)
    epochs: PositiveInt | None = None
    patience: PositiveInt | None = None
    seeds: PositiveInt | None = None
    learning_rate: PositiveFloat | None = None
    decay_at: Epochs | None = None
    code: Annotated[Any, Field(exclude=True, repr=False)] = None  # set when given as an object

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        value = {"method": value} if callable(value) else value
        if isinstance(value, dict) and callable(code := value.get("method")):
            named = {"method": f"<{code_name(code)}>", "code": code}
            return gather_options(value | named, cls.model_fields)
        return _named_call(value, "method", cls.model_fields)

    def absolute(self) -> Self:
        return self.model_copy(update={"method": absolute_reference(self.method)})

    @property
    def label(self) -> str:
        rate = {"learning_rate": f"{self.learning_rate:g}"} if self.learning_rate else {}
        rate |= {"decay_at": " ".join(map(str, self.decay_at))} if self.decay_at else {}
        options = bound_options(self.code) | self.options | rate
        return self.name or call_text(_short(self.method), options)


class StepSpec(Options):
    step: Text
    options: dict[str, Any] = Field(default_factory=dict)

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        return _named_call(value, "step", cls.model_fields)


Steps = Annotated[tuple[StepSpec, ...], LIST]
