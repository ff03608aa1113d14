"""The names in results: finding those that the user means, and what tables call them."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from fewshot_uq.config.options import split_at_commas
from fewshot_uq.config.shift import CORRUPTIONS, SEVERITIES, Corruption
from fewshot_uq.config.source import Source
from fewshot_uq.config.specs import HeadSpec
from fewshot_uq.data.catalogue import NAMED_SETS, catalogue_name
from fewshot_uq.methods.catalogue import METHODS
from fewshot_uq.results.pieces import Cell
from fewshot_uq.results.provenance import Provenance
from fewshot_uq.runtime.errors import InputError, near_misses, suggestion

ALL_WAYS = 0
# Before options, folder, classes or noise.
_STEM = re.compile(r"(.+?)((?:\(| \(| \[|@|, noise ).*)?", re.DOTALL)
_PAIR = re.compile(r"((?:[^=(]|\([^)]*\))+)=(.*)", re.DOTALL)


def setting_of(provenance: Provenance, cell: Cell) -> tuple[int, int]:
    """Ways and shots. With a fixed test set, data sets of any number of classes share a setting."""
    return ALL_WAYS if provenance.data.test else cell.n_way, cell.n_shot


def setting_title(n_way: int, n_shot: int) -> str:
    if n_way != ALL_WAYS:
        return f"{n_way}-way {n_shot}-shot"
    return f"{n_shot}-shot" if n_shot else "Zero-shot"


def distinct(items: Iterable[object], joiner: str = ", ") -> str:
    return joiner.join(dict.fromkeys(map(str, items)))


def _unhyphenated(name: str) -> str:
    """`iedl` for `I-EDL`."""
    return re.sub(r"(?<=[a-z])-(?=[a-z0-9])(?![^(]*\))", "", name.casefold())


def stored_name(given: Any, known: Collection[str], spec: Any) -> str:
    """`given` is a name, its title, or anything that a run takes and names by `spec`'s label."""
    if isinstance(given, str) and given in known:
        return given
    with suppress(InputError):
        label = spec.checked(given, "Report").label
        if label in known or not isinstance(given, str):
            return label
    alike = {name for name in known if _unhyphenated(name) == _unhyphenated(str(given))}
    return alike.pop() if len(alike) == 1 else str(given)


def require_known(wanted: Sequence[Any], known: Collection[Any], what: str) -> None:
    for name in wanted:
        if name not in known:
            raise InputError(
                f"These results have no {what} '{name}'. {suggestion(str(name), map(str, known))}"
            )


def shifts_meant(asked: Sequence[Corruption | Source], stored: Iterable[str]) -> list[str]:
    """A corruption that is named without severities stands for those that were run."""
    known = list(dict.fromkeys(stored))
    wanted = [shift.label for shift in asked]
    if wanted == ["none"]:
        return []
    kinds = Counter(x.corruption for x in asked if isinstance(x, Corruption))
    wholes = {kind for kind, count in kinds.items() if count == len(SEVERITIES)}
    wholes &= {name.partition(":")[0] for name in known}
    wanted = [name for name in wanted if name in known or name.partition(":")[0] not in wholes]
    require_known(wanted, known, "shift")
    return wanted or known


def _parts(name: str) -> tuple[str, str]:
    match = _STEM.fullmatch(name)
    return (match[1], match[2] or "") if match else (name, "")


def plain(name: str) -> str:
    """Its letters and digits, in lower case."""
    return "".join(filter(str.isalnum, name.casefold()))


def is_called(name: str, given: str) -> bool:
    """Whatever its letter case and punctuation, and with or without its classes or options."""
    name = re.sub(r"(?i)^torchvision:", "", name)
    return plain(given) in (plain(name), plain(_parts(name)[0]))


def _joined(title: str, rest: str) -> str:
    return title + re.sub(r"^\(", " (", re.sub(r"^@([^ ]*)", r"(\1)", rest))


def method_title(name: str, built_in: str | None) -> str:
    """A name that the user chose, or that of their own code, stays as it is."""
    stem, rest = _parts(name)
    return _joined(METHODS[stem].title, rest) if stem == built_in and stem in METHODS else name


def data_title(name: str) -> str:
    stem, rest = _parts(name)
    known = catalogue_name(re.sub(r"(?i)^torchvision:|(?<=^cub)[-_]200[-_]2011$", "", stem))
    return _joined(NAMED_SETS[known].title, rest) if known else name


def shift_title(name: str) -> str:
    known = Corruption.labelled(name)
    return f"{CORRUPTIONS[known.corruption]} {known.severity}" if known else data_title(name)


def _may_mean(name: str, known: Collection[str]) -> bool:
    return bool(near_misses(stored_name(name, known, HeadSpec), known))


def _pairs(renames: Iterable[Any], known: Collection[str]) -> Iterator[tuple[Any, str]]:
    """In text, a comma starts another pair unless a space and no known name follow it."""
    for item in renames:
        if not isinstance(item, str):
            yield item
            continue
        pairs: list[list[str]] = []
        for piece in split_at_commas(item):
            match = _PAIR.fullmatch(piece)
            if match and not (pairs and piece[0] == " " and not _may_mean(match[1].strip(), known)):
                pairs.append([match[1], match[2]])
            elif pairs:
                pairs[-1][1] += f",{piece}"
        whole = next((name for name in known if "," in name and item.startswith(f"{name}=")), None)
        pairs = [[whole, item[len(whole) + 1 :]]] if whole else pairs
        if not pairs or not all(title.strip() for _, title in pairs):
            raise InputError(f"--rename {item}: write it as NAME=TITLE, such as iedl=Ours.")
        yield from ((name.strip(), title.strip()) for name, title in pairs)


def titles(
    usual: Mapping[str, str], renames: Iterable[Any], others: Iterable[str] = ()
) -> dict[str, str]:
    """By stored name. `usual` titles give way to the user's, and wherever two would be alike.

    `others` are names in the results that this report does not show.
    """
    uses = Counter([*usual.values(), *(name for name in usual if usual[name] != name)])
    found = {name: title if uses[title] == 1 else name for name, title in usual.items()}
    known = dict.fromkeys(x for name in [*usual, *others] for x in (name, _parts(name)[0]))
    given = {stored_name(name, known, HeadSpec): title for name, title in _pairs(renames, known)}
    require_known(list(given), known, "name")
    for name in found:
        stem, rest = _parts(name)
        if name in given or stem in given:
            found[name] = given.get(name) or _joined(given[stem], rest)
    return found
