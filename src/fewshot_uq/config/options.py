"""The base of everything that users configure: frozen, checked, and strict about unknown keys."""

import re
from collections import Counter
from collections.abc import Container
from typing import Annotated, Any, Self

import pydantic
from pydantic import BaseModel, BeforeValidator, Field, ValidationError, model_validator

from fewshot_uq.runtime.errors import InputError, suggestion

Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]


def option(
    about: str, default: Any = None, metavar: str = "", group: str = "", repeats: bool = False
) -> Any:
    """A field that is a flag too. `group` is its heading in `--help`; a default of ... is none."""
    flag: Any = {"metavar": metavar, "group": group, "repeats": repeats}
    return Field(default, description=about, json_schema_extra=flag)


def split_at_commas(text: str) -> list[str]:
    """At those outside brackets."""
    return re.split(r",(?![^(]*\))", text)


def as_list(value: Any) -> Any:
    """A list from one value, or from text with commas outside brackets."""
    if isinstance(value, str):
        return [item.strip() for item in split_at_commas(value) if item.strip()]
    if getattr(value, "ndim", 0) == 1:  # an array of numbers
        return value.tolist()
    return list(value) if isinstance(value, list | tuple | range) else [value]


LIST = BeforeValidator(as_list)


def parse_call(text: str, key: str) -> dict[str, Any]:
    """`iedl(lambda1=0.05)` as a mapping of its options, with the name under `key`."""
    match = re.fullmatch(r"([^()]+)\((.*)\)", text.strip())
    if match is None:
        return {key: text}
    options: dict[str, str] = {}
    for item in filter(str.strip, match[2].split(",")):
        option, equals, value = map(str.strip, item.partition("="))
        if not equals or option in options:
            raise ValueError(f"in '{text}', write each option once, as name=value, or name=a|b.")
        options[option] = value
    return options | {key: match[1]}


def gather_options(value: dict[str, Any], fields: Container[str]) -> dict[str, Any]:
    """With the keys that are not fields moved under `options`, unless that is given too."""
    if "options" in value:
        return value
    own = {key: item for key, item in value.items() if key in fields}
    return own | {"options": {key: item for key, item in value.items() if key not in fields}}


def call_text(name: str, options: dict[str, Any]) -> str:
    listed = ", ".join(f"{key}={value}" for key, value in sorted(options.items()))
    return f"{name}({listed})" if options else name


class Options(BaseModel):
    model_config = pydantic.ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True
    )

    @classmethod
    def _from_shorthand(cls, value: Any) -> Any:
        """A mapping of the fields, from any other way in which users may write them."""
        return value

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, value: Any) -> Any:
        value = value if isinstance(value, cls) else cls._from_shorthand(value)
        known = [name for name, field in cls.model_fields.items() if not field.exclude]
        if isinstance(value, dict):
            for key in value:
                if key not in cls.model_fields:
                    raise ValueError(f"unknown key '{key}'. {suggestion(str(key), known)}")
        return value

    def _refuse_repeats(self, *keys: str) -> None:
        for key in keys:
            names = Counter(getattr(item, "label", item) for item in getattr(self, key) or ())
            if repeated := [name for name, count in names.items() if count > 1]:
                raise ValueError(f"{key}: '{repeated[0]}' appears twice. Drop or rename one.")

    @classmethod
    def checked(cls, values: Any, where: str) -> Self:
        """An instance, or an `InputError` about the first thing that is wrong."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            problem = error.errors()[0]
            key = ".".join(part for part in problem["loc"] if str(part).isidentifier())  # type: ignore[misc]
            if problem["type"] == "missing":
                raise InputError(f"{where}: '{key}' is missing.") from error
            if problem["type"] == "value_error":
                detail = str(problem["ctx"]["error"])
            else:
                detail = f"{problem['msg'].removeprefix('Input ')}, not {problem['input']!r:.80}."
            raise InputError(f"{where}: {key + ': ' if key else ''}{detail}") from error
