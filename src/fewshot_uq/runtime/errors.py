"""The one exception that means "the input is wrong", and helpers for its messages."""

import difflib
import importlib
import re
import sys
import traceback
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType

PLUGIN_PACKAGES: set[str] = set()  # the user's own, though they may be installed like libraries


class InputError(ValueError):
    """A mistake in what the user supplied. The message names the cause and the remedy."""


class MissingSplitError(InputError):
    """A source lacks a split. Callers that asked on the user's behalf have their own remedy."""

    def __init__(self, fact: str, remedy: str = "", has_others: bool = True) -> None:
        super().__init__(f"{fact} {remedy}".strip())
        self.fact = fact
        self.has_others = has_others


def listed(names: Iterable[object], most: int = 8, joiner: str = ", ") -> str:
    """The first few names, and a count of the rest."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return joiner.join(texts[:most]) + rest


def near_misses(name: str, known: Iterable[str]) -> list[str]:
    """The known names that it is a word of, or else the one that it mistypes."""
    typed = name.casefold()
    by_folded = {option.casefold(): option for option in known}
    if typed in by_folded:
        return [by_folded[typed]]
    holding = [x for x in by_folded if typed in re.split(r"\W|_", x)]
    found = (
        holding if 0 < len(holding) <= 3 else difflib.get_close_matches(typed, by_folded, 1, 0.66)
    )
    return [by_folded[x] for x in found]


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A question that offers near misses, or nothing."""
    near = near_misses(name, known)
    return f"Did you mean {' or '.join(map(repr, near))}?" if near else ""


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers near misses, or else lists the known names."""
    if not (known := list(dict.fromkeys(known))):
        return "There are none."
    return did_you_mean(name, known) or f"Choose from: {listed(known, 20)}."


def unknown(what: str, name: str, known: Iterable[str]) -> InputError:
    return InputError(f"There is no {what} '{name}'. {suggestion(name, known)}")


def is_users_module(name: str, file: str | None) -> bool:
    package = name.partition(".")[0]
    if package in PLUGIN_PACKAGES:
        return True
    path = Path(file or "")
    is_installed = not {"site-packages", "dist-packages"}.isdisjoint(path.parts)
    is_library = is_installed or package in ("fewshot_uq", *sys.stdlib_module_names)
    return path.is_absolute() and not is_library


def place_in_users_code(error: BaseException | None) -> str | None:
    """The innermost line of theirs that the error, or else its cause, passed through."""
    if error is None:
        return None
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        if is_users_module(str(frame.f_globals.get("__name__")), frame.f_code.co_filename):
            return f"{frame.f_code.co_filename}, line {line}"
    return place_in_users_code(error.__cause__)


def first_line(error: BaseException) -> str:
    """Another library's or the user's exception, short enough to quote in a message."""
    lines = str(error).strip().splitlines()
    place = place_in_users_code(error)
    text = f"{type(error).__name__}: {lines[0][:200]}" if lines else type(error).__name__
    return f"{text.removesuffix('.')}, in {place}" if place else text


def import_extra(module: str, purpose: str, package: str | None = None) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        package = package or module.partition(".")[0]
        raise InputError(f"{purpose} needs {package}. Run: pip install {package}") from error
