"""Flags made from the fields of a config's model, and their values as that model's keys."""

import argparse
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, Literal, NoReturn, get_args, get_origin

from fewshot_uq.config.backbone import DEFAULT_BACKBONE, BackboneSpec
from fewshot_uq.config.files import read_config
from fewshot_uq.config.options import Options, as_list
from fewshot_uq.runtime.errors import InputError


def _choices(annotation: Any) -> list[str] | None:
    """The values of a Literal, which may be optional or annotated."""
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    is_wrapped = get_origin(annotation) is Annotated or type(None) in get_args(annotation)
    return _choices(get_args(annotation)[0]) if is_wrapped else None


def _shown(default: Any) -> str:
    if isinstance(default, tuple):
        return ",".join(map(_shown, default))
    if default is None or isinstance(default, bool):
        return "on" if default else ""
    return f"{default:g}" if isinstance(default, float) else str(getattr(default, "label", default))


class _Once(argparse.Action):
    """Stores a flag's value. By default, argparse would drop the first of two in silence."""

    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        if flag and getattr(namespace, self.dest, values) != values:
            parser.error(f"{flag} is given twice. Give it once; a list takes commas")
        setattr(namespace, self.dest, values)


class _Switch(argparse.BooleanOptionalAction):
    def __call__(self, parser: Any, namespace: Any, values: Any, flag: str | None = None) -> None:
        before = getattr(namespace, self.dest, None)
        super().__call__(parser, namespace, values, flag)
        if before not in (None, getattr(namespace, self.dest)):
            parser.error(f"both {' and '.join(self.option_strings)} are given")


class Parser(argparse.ArgumentParser):
    """A flag that is left out is absent, so that the config's value stands."""

    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a flag is added.
        super().__init__(allow_abbrev=False, argument_default=argparse.SUPPRESS, **options)
        self.register("action", None, _Once)
        self.groups: dict[str, Any] = {}

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See '{self.prog} --help'.")

    def group(self, title: str, about: str | None = None) -> Any:
        if title and title not in self.groups:
            self.groups[title] = self.add_argument_group(title, about)
        return self.groups.get(title, self)

    def add_options(self, model: type[Options], only: Iterable[str] = (), **helps: str) -> None:
        """A flag for each `option`, or for those in `only`, which names keys and groups."""
        for key, field in model.model_fields.items():
            flag: Any = field.json_schema_extra
            if not flag or (only and {key, flag["group"]}.isdisjoint(only)):
                continue
            default = "" if field.is_required() else _shown(field.default)
            suffix = f" (default: {default})" if default else ""
            about = helps.get(key, f"{field.description}{suffix}")
            if field.annotation in (bool, bool | None):
                kind: dict[str, Any] = {"action": _Switch}
            elif choices := _choices(field.annotation):
                kind = {"choices": choices}
            else:
                kind = {"metavar": flag["metavar"] or None}
                kind["action"] = "append" if flag["repeats"] else _Once
            self.group(flag["group"]).add_argument(f"--{key.replace('_', '-')}", help=about, **kind)


def _with_checkpoints(models: list[dict[str, Any]], paths: list[str]) -> list[dict[str, Any]]:
    models = models * len(paths) if len(models) == 1 else models
    if len(models) != len(paths):
        raise InputError("Give one --backbone for all the checkpoints, or one for each.")
    are_names_alike = len({Path(path).name for path in paths}) < len(paths)
    return [
        spec
        | {"checkpoint": path}
        | ({"name": f"{spec.get('model')} ({path})"} if are_names_alike else {})
        for spec, path in zip(models, paths, strict=True)
    ]


def as_settings(config: str | None, flags: dict[str, Any]) -> dict[str, Any]:
    """Flags as config keys: those that describe a model join each backbone."""
    for repeated in flags.keys() & {"backbone", "heads", "methods", "steps"}:
        flags[repeated] = [name for names in flags[repeated] for name in as_list(names)]
    keys = [key for key, field in BackboneSpec.model_fields.items() if field.json_schema_extra]
    own = {key: flags.pop(key) for key in [*keys, "checkpoint_key"] if key in flags}
    paths = flags.pop("checkpoint", [])
    if "checkpoint_key" in own and not paths:
        raise InputError("--checkpoint-key needs --checkpoint.")
    if not (own or paths):
        return flags
    named = flags.get("backbone") or as_list(
        (read_config(config) if config else {}).get("backbone", [])
    )
    named = named or ([] if paths else [DEFAULT_BACKBONE])
    models = [(model if isinstance(model, dict) else {"model": model}) | own for model in named]
    return flags | {"backbone": _with_checkpoints(models, paths) if paths else models}
