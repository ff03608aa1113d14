"""Reading figures that are quoted from papers: a CSV file with a row for each."""

import csv
import io
import math
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import pandas as pd
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveInt, StringConstraints

from fewshot_uq.config.options import Options, Text
from fewshot_uq.metrics.catalogue import METRICS
from fewshot_uq.report.names import plain
from fewshot_uq.runtime.errors import InputError, listed, suggestion
from fewshot_uq.runtime.files import read_text

_NEEDED = ("head", "metric", "mean", "ci95")
_OTHER_HEADINGS = {"method": "head", "ways": "n_way", "shots": "n_shot", "data": "dataset"}
_OTHER_HEADINGS |= {"way": "n_way", "shot": "n_shot", "kshot": "n_shot"}
_OTHER_HEADINGS |= dict.fromkeys(["citation", "citationkey", "citekey", "bibtex", "key"], "cite")
_METRIC_NAMES = {plain(text): name for name, x in METRICS.items() for text in (name, x.title)}
_NOTHING = re.compile(r"(?i)[-\u2013\u2014]*|n/?a|nan")


class QuotedRow(Options):
    """What is left out fits any column."""

    where: str  # its file and line
    head: Text
    metric: str
    score: str = ""
    mean: NonNegativeFloat
    ci95: NonNegativeFloat = math.nan
    decimals: int = 0  # the most that its file gives
    n_way: PositiveInt | None = None
    n_shot: NonNegativeInt | None = None
    noise: NonNegativeFloat | None = None
    dataset: str = ""
    backbone: str = ""
    ood: str = ""
    shift: str = ""
    source: str = ""
    cite: Annotated[str, StringConstraints(pattern=r"^[-\w:./+, ]*$")] = ""
    is_built_in: bool = False


_KEYS = {plain(x): x for x in QuotedRow.model_fields.keys() - {"where", "decimals", "is_built_in"}}


def _lines(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]) and not cells[0].startswith("#"):
            yield reader.line_num, cells


def _keys(header: list[str]) -> list[str]:
    """Empty for a column that means nothing here."""
    return [(_KEYS | _OTHER_HEADINGS).get(plain(cell), "") for cell in header]


def _records(text: str, name: str) -> Iterator[dict[str, str]]:
    """The cells that are filled, of each row below the header."""
    for delimiter in ",;\t|":
        lines = _lines(text, delimiter)
        if header := next((row for _, row in lines if set(_NEEDED) <= set(_keys(row))), None):
            break
    else:
        raise InputError(f"{name} needs a line of headings that has {listed(_NEEDED)}.")
    keys = _keys(header)
    if repeated := [key for key in keys if key and keys.count(key) > 1]:
        raise InputError(f"{name} has two columns for {repeated[0]}. Drop one.")
    width = max(place for place, cell in enumerate(header, 1) if cell)
    for line, row in lines:
        where = f"{name}, line {line}"
        if any(row[width:]):
            raise InputError(
                f'{where}: more cells than headings. Put "..." round any with a comma.'
            )
        if row != header:
            cells = zip(keys, row, strict=False)
            yield {k: x for k, x in cells if k and not _NOTHING.fullmatch(x)} | {"where": where}


def _row(cells: dict[str, str]) -> QuotedRow:
    where = cells["where"]
    if "metric" not in cells:
        raise InputError(f"{where} names no metric. Mend it, or start a comment with #.")
    metric, _, score = cells["metric"].partition(":")
    if plain(metric) not in _METRIC_NAMES:
        raise InputError(f"{where}: there is no metric '{metric}'. {suggestion(metric, METRICS)}")
    found: dict[str, Any] = {"score": score.strip()} | cells
    found["metric"] = _METRIC_NAMES[plain(metric)]
    if cells.get("n_way", "").casefold() == "all":
        del found["n_way"]
    for key in found.keys() & {"n_way", "n_shot", "noise", "mean", "ci95"}:
        found[key] = re.sub(r"(?i)^(±|\+/?-)|(%|[- ]?(way|shot)s?)$", "", cells[key])
        found[key] = found[key].strip().replace(",", ".")
    row = QuotedRow.checked(found, where)
    if METRICS[row.metric].higher_is_better and not 1 < row.mean <= 100:
        raise InputError(f"{where}: give {row.metric} in percent, and not as {cells['mean']}.")
    figures = f"{found['mean']} {found.get('ci95', '')} {row.mean:g} {row.ci95:g} "
    return row.model_copy(
        update={"decimals": max(map(len, re.findall(r"\.(\d+) ", figures)), default=0)}
    )


def read_quoted(file: str | Path | pd.DataFrame, **facts: Any) -> list[QuotedRow]:
    """`facts` hold for every row."""
    if isinstance(file, pd.DataFrame):
        text = file.to_csv(index=False)
        name = "The quoted data frame"
    elif (path := Path(str(file)).expanduser()).is_file():
        text = unicodedata.normalize("NFC", read_text(path))
        name = str(file)
    else:
        raise InputError(f"--quoted: there is no file {file}.")
    if not (rows := list(map(_row, _records(text, name)))):
        raise InputError(f"{name} has no row below its headings.")
    facts["decimals"] = max(row.decimals for row in rows)  # a spreadsheet drops last zeros
    return [row.model_copy(update=facts) for row in rows]


def published_rows(name: str, source: str) -> list[QuotedRow]:
    """From one of the built-in files."""
    return read_quoted(
        Path(__file__).with_name("published") / name, source=source, is_built_in=True
    )
