"""From classes' names, as data sets spell them, to the words that go into a prompt."""

import csv
import json
import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from fewshot_uq.backbones.text_tower import import_open_clip
from fewshot_uq.config.text import DEFAULT_PROMPTS, ClassNames
from fewshot_uq.data.class_text import Wording
from fewshot_uq.data.data_set import COUNTER
from fewshot_uq.data.splits import readable_name, synsets
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.runtime.files import read_text

_WNID = re.compile(r"n[0-9]{8}")
_LEADING_NUMBER = re.compile(r"([0-9]+)[-_.) ]+(.+)")
_LEADING_ID = re.compile(r"^(n[0-9]{8}|0[0-9]+|[0-9]+(?=\.\D))[-_.) ]+")
_REMEDY = "Give --class-names FILE, with a line 'class,words' for each."


def _key(name: str) -> str:
    """Alike however a file or a config spells a class."""
    return str(int(name)) if name.isdecimal() else re.sub(r"[-_\s]+", " ", name.casefold())


def _spaced(name: str) -> str:
    return " ".join(name.replace("_", " ").split())


def _read(path: Path, known: set[str]) -> dict[str, str] | Sequence[str]:
    """JSON, lines of a class and its words, or lines of words alone."""
    if not path.is_file():
        raise InputError(f"{path} does not exist. {_REMEDY}")
    text = read_text(path)
    with suppress(json.JSONDecodeError):
        content = json.loads(text)
        if isinstance(content, dict):
            return {name: x for name, x in content.items() if isinstance(x, str)}
        if isinstance(content, list):
            return list(map(str, content))
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    pairs = {}
    for line in lines:
        if match := re.fullmatch(r"(n?[0-9]+) +(\w.*)", line):
            pairs[match[1]] = match[2]
        elif delimiter := re.search(r"[\t,;:]", line):
            cells = next(csv.reader([line], delimiter=delimiter[0], skipinitialspace=True))
            pairs[cells[0].strip()] = "".join(cells[1:2])
    return pairs if known.intersection(map(_key, pairs)) else lines


def _is_number(name: str) -> bool:
    return bool(COUNTER.fullmatch(name) or _WNID.fullmatch(name)) or not any(map(str.isalpha, name))


def given_words(
    classes: Sequence[str], names: ClassNames | None, are_tested: bool = True
) -> dict[str, str]:
    """By class, for those that `names` covers. Words in order are those of the tested classes."""
    if names is None:
        return {}
    known = set(map(_key, classes))
    given = _read(names.expanduser(), known) if isinstance(names, Path) else names
    # A file's order is certain only for numbers: tools sort words in different ways.
    has_order = are_tested and (given is names or all(map(_is_number, classes)))
    found = {}
    if isinstance(given, dict):
        by_key = {_key(name): words for name, words in given.items() if words}
        found = {name: by_key[_key(name)] for name in classes if _key(name) in by_key}
    elif has_order and len(given) == len(classes):
        found = dict(zip(classes, given, strict=True))
    if are_tested and not found:
        raise InputError(
            f"The class names cannot be matched with the {len(classes)} classes "
            f"({listed(classes, 3)}). {_REMEDY}"
        )
    return {name: _spaced(readable_name(words)) for name, words in found.items()}


def _own_words(classes: Sequence[str]) -> list[str]:
    imagenet = synsets("imagenet")
    papers = dict(zip(sorted(imagenet), import_open_clip().IMAGENET_CLASSNAMES, strict=True))
    names = [papers.get(name) or readable_name(name) for name in classes]
    # A plain number goes only if it counts the classes: not a car's year, nor that of "10 euro".
    parts = [match.groups() for match in map(_LEADING_NUMBER.fullmatch, names) if match]
    if parts and all(len(set(column)) == len(names) for column in zip(*parts, strict=True)):
        names = [words for _, words in parts]
    else:
        names = [_LEADING_ID.sub("", name) for name in names]
    return list(map(_spaced, names))


def wording_of(
    classes: Sequence[str],
    prompts: Sequence[str] | None,
    names: ClassNames | None,
    are_tested: bool = True,
) -> Wording:
    given = given_words(classes, names, are_tested)
    own = dict(zip(classes, _own_words(classes), strict=True))
    if nameless := [name for name in classes if name not in given and _is_number(own[name])]:
        raise InputError(
            f"The class(es) {listed(nameless, 3)} have only numbers, which tell a model nothing. "
            f"{_REMEDY}"
        )
    return Wording(prompts=tuple(prompts or DEFAULT_PROMPTS), words=own | given)
