"""Shifts as users name them: `gaussian-noise:1,3,5`, `jpeg`, or a source with the same classes."""

import re
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator

from fewshot_uq.config.options import Options, as_list
from fewshot_uq.config.source import Source, as_sources
from fewshot_uq.runtime.errors import did_you_mean

CORRUPTIONS = {  # with their titles
    "gaussian-noise": "Gaussian noise",
    "gaussian-blur": "Gaussian blur",
    "jpeg": "JPEG",
    "contrast": "Contrast",
}
SEVERITIES = range(1, 6)


class Corruption(Options):
    corruption: str
    severity: int

    @property
    def label(self) -> str:
        return f"{self.corruption}:{self.severity}"

    @classmethod
    def labelled(cls, label: str) -> "Corruption | None":
        name, _, severity = label.partition(":")
        is_one = name in CORRUPTIONS and severity.isdecimal()
        return cls(corruption=name, severity=int(severity)) if is_one else None


def _as_text(item: Any) -> Any:
    """A config may have `{jpeg: [1, 3]}`, or the fields of a `Corruption`."""
    if isinstance(item, Corruption):
        return item.label
    if isinstance(item, dict) and "corruption" in item:
        item = {item["corruption"]: item.get("severity", SEVERITIES)}
    if isinstance(item, dict) and item and not item.keys() & Source.model_fields.keys():
        return ",".join(f"{k}:{','.join(map(str, as_list(x)))}" for k, x in item.items())
    return str(item) if isinstance(item, int) else item


def _corruptions(text: str) -> list[Corruption] | None:
    """None if the text names a source."""
    found: list[Corruption] = []
    for number, part in enumerate(re.split(r",\s*(?=[^\W\d])", text.strip())):
        name, colon, listed = part.partition(":")
        known = re.sub(r"[-_ ]+", "-", name.strip().casefold())
        if known not in CORRUPTIONS:
            hint = did_you_mean(name, CORRUPTIONS)
            is_meant = number or re.fullmatch(r"[0-9, ]+", listed)
            if Path(text).exists() or not (is_meant or hint):
                return None
            known_ones = f"There are {', '.join(CORRUPTIONS)}."
            raise ValueError(f"'{name}' is no corruption or source. {hint or known_ones}")
        severities = as_list(listed) if colon else list(map(str, SEVERITIES))
        if not severities or not set(severities) <= set(map(str, SEVERITIES)):
            raise ValueError(f"in '{part}', list severities from 1 to 5, as in {known}:1,3,5.")
        found += [Corruption(corruption=known, severity=x) for x in sorted(map(int, severities))]
    return found


def _as_shifts(value: Any) -> list[Corruption | Source]:
    items: list[Any] = []
    for item in map(_as_text, as_sources(value)):
        # YAML reads [jpeg:1,3] as two items.
        if isinstance(item, str) and item.isdecimal() and items and ":" in str(items[-1]):
            items[-1] += f",{item}"
        else:
            items.append(item)
    shifts: list[Corruption | Source] = []
    for item in items:
        shifts += (isinstance(item, str) and _corruptions(item)) or [Source.model_validate(item)]
    return shifts


Shifts = Annotated[tuple[Corruption | Source, ...], BeforeValidator(_as_shifts)]
