"""Tables from text: with delimiters or spaces, a title, a header or none."""

import csv
import io
import itertools
import re
from collections import Counter
from collections.abc import Iterator

from fewshot_uq.data.readers.base import Place, plain
from fewshot_uq.data.readers.columns import IMAGE_FILE, LABEL_NAMES, NUMBER, Column, Table
from fewshot_uq.data.readers.locate import find_folder, searches
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.files import read_text

_ENTRY = re.compile(rf"({IMAGE_FILE})(?:[\s,:]+(\S.*))?")
_KINDS = (IMAGE_FILE, NUMBER, r".*\d.*", r".*")
_PROBED_LINES = 100
_BOX = 4  # numbers


def _rows(text: str, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each with its line."""
    reader = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            yield reader.line_num, cells


def _kind(cell: str) -> str:
    return next(kind for kind in _KINDS if re.fullmatch(kind, cell, re.DOTALL))


def _names_a_label(row: list[str]) -> bool:
    is_named = sum(map(bool, row)) > 1 and not set(map(plain, row)).isdisjoint(LABEL_NAMES)
    return is_named and IMAGE_FILE not in map(_kind, row)


def _is_header(row: list[str], below: list[list[str]]) -> bool:
    """Whether it is unlike the rows below it, or numbers the columns as pandas does."""
    pairs = list(zip(row, itertools.zip_longest(*below, fillvalue=""), strict=False))
    is_unlike = any(_kind(cell) not in map(_kind, column) for cell, column in pairs)
    is_own = len(row) > 1 and all(_kind(cell) == ".*" and cell not in its for cell, its in pairs)
    is_counting = len(row) > 2 and row == list(map(str, range(len(row))))
    return (is_unlike or is_own or is_counting) and IMAGE_FILE not in map(_kind, row)


def _table(rows: dict[int, list[str]], place: Place) -> Table:
    """From the rows on these lines, which may begin with a title and a header."""
    top = list(itertools.islice(rows.values(), _PROBED_LINES))
    usual = Counter(sum(map(bool, row)) for row in reversed(top)).most_common(1)[0][0]
    full = (x for x in top if 2 * sum(map(bool, x)) > usual or IMAGE_FILE in map(_kind, x))
    start = top.index(first := next(itertools.chain(filter(_names_a_label, top), full)))
    header = first if _names_a_label(first) or _is_header(first, top[start + 1 :]) else []
    rows = {line: row for line, row in list(rows.items())[start:] if row != header}
    # One last heading may stand for many cells, as in FEAT. Otherwise they are from a stray comma.
    is_regular = len(set(map(len, rows.values()))) == 1 and plain(first[-1]) not in LABEL_NAMES
    if not is_regular and (long := [line for line, row in rows.items() if any(row[len(first) :])]):
        raise InputError(f"{place.path}, line {long[0]}: more cells than above. Quote names.")
    cells = enumerate(itertools.zip_longest(header, *rows.values(), fillvalue=""), 1)
    columns = [Column(its[0] if n <= len(header) else n, its[1:]) for n, its in cells]
    if _names_a_label(header):
        columns = columns[: len(header)]
    is_image_first = not header and place.path.suffix == ".txt" and columns[0].holds(IMAGE_FILE)
    return Table(place, columns, list(rows), ("2",) if is_image_first else LABEL_NAMES)


def _delimiter(text: str) -> str | None:
    """That of a header which names the label, or else the one that divides most lines alike."""
    top = "\n".join(text[:1_000_000].splitlines()[:_PROBED_LINES])
    alike = Counter[str]()
    for delimiter in "\t;|,":
        rows = [row for _, row in _rows(top, delimiter)]
        if any(map(_names_a_label, rows)):
            return delimiter
        widths = Counter(len(x) for x in rows if x[1:] and not re.match(rf"{IMAGE_FILE} ", x[0]))
        if 2 * widths.total() > len(rows):
            alike[delimiter] = max(widths.values())
    return alike.most_common(1)[0][0] if alike else None


def _after_the_image(rests: list[str]) -> list[Column]:
    """A class, whose name may hold spaces and numbers, and perhaps further numbers."""
    whole = Column("2", rests)
    tokens = {rest: rest.split() for rest in set(rests)}
    is_number = re.compile(NUMBER).fullmatch
    count = min(len(list(itertools.takewhile(is_number, x[:0:-1]))) for x in tokens.values())
    if count == _BOX + 1 and not whole.holds(r"[-\d\s.]+"):
        count = _BOX
    if not count:
        return [whole]
    name = Column("2", [" ".join(tokens[rest][:-count]) for rest in rests])
    further = [Column(3 + n, [tokens[rest][n - count] for rest in rests]) for n in range(count)]
    may_be_one_name = count == 1 and further[0].repeats and not name.holds(NUMBER)
    if not may_be_one_name or name.is_like(whole):
        return [name, *further]
    # `Boeing 737` and `Boeing 747` are two classes. `cat 0`, `cat 1` and `dog 0` are two or three.
    return [whole] if further[0].determines(name) else [name, Column("2+3", rests)]


def _spaced(text: str, place: Place) -> Table:
    """A class folder or an image on each line. Spaces part columns, but are also in names."""
    numbered = enumerate(map(str.strip, text.splitlines()), 1)
    lines = {number: line for number, line in numbered if line and not line.startswith("#")}
    entries = {n: match.groups("") for n, x in lines.items() if (match := _ENTRY.fullmatch(x))}
    top = [line.split() for line in itertools.islice(lines.values(), _PROBED_LINES)]
    if entries:
        first = min(entries)
        if odd := [number for number in lines if number > first and number not in entries]:
            raise InputError(f"{place.path}, line {odd[0]}: '{lines[odd[0]]:.60}' names no image.")
        name = entries[first][0]
        found = (path for search in searches(place) for path in search(name, (), None))
        before = re.match(r"[^\s/\\]+\s", name)
        has_more_columns = before and not any(before[0] in str(path) for path in found)
    elif not top or find_folder(place, lines[max(lines)]) or min(map(len, top[-2:])) == 1:
        if len(top) > 2 and _is_header(top[0], top[1:]) and not find_folder(place, top[0][0]):
            return _table({number: [line] for number, line in lines.items()}, place)
        return Table(place, [Column("1", list(lines.values()))], list(lines))
    else:
        entries = {number: line.partition(" ")[::2] for number, line in lines.items()}
        has_more_columns = _names_a_label(top[0]) or _is_header(top[0][:1], top[1:])
    if has_more_columns:
        return _table({number: line.split() for number, line in lines.items()}, place)
    images, rests = map(list, zip(*entries.values(), strict=True))
    columns = [Column("1", images), *(_after_the_image(rests) if any(rests) else [])]
    usual_label = ["2"] if columns[0].holds(IMAGE_FILE) else []
    return Table(place, columns, list(entries), usual_label)


def load_text(place: Place) -> Table:
    """A table in text: images or features and their classes, or class folders."""
    text = read_text(place.path)
    if (delimiter := _delimiter(text)) is None:
        return _spaced(text, place)
    if place.path.suffix == ".txt":
        text = re.sub(r"(?m)^#.*", "", text)
    return _table(dict(_rows(text, delimiter)), place)
