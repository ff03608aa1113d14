"""Drawing and saving figures, and the kinds of plot that several experiments use."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from fewshot_uq.report.figures.style import Plot, in_style
from fewshot_uq.report.text import one_line
from fewshot_uq.report.written import is_our_figure
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.runtime.files import replacing, write_text
from fewshot_uq.runtime.progress import progress_bar

_CAPTIONS_NAME = "captions.txt"


def drawn(plots: Iterable[Plot]) -> list[Plot]:
    """`plots` is lazy, so that they are made in the project's style. Each gets a file's name."""
    found = []
    uses = Counter[str]()
    with in_style():
        for plot in plots:
            name = re.sub(r"[^a-z0-9_]+", "-", plot.name.lower()).strip("-")[:180]
            uses[name] += 1
            found.append(plot._replace(name=f"{name}.{uses[name]}" if uses[name] > 1 else name))
    return found


def _files(folder: Path, names: Iterable[str]) -> list[Path]:
    return [folder / f"{name}.{kind}" for name in names for kind in ("pdf", "png")]


def _stored_captions(folder: Path, new: dict[str, str]) -> dict[str, str] | None:
    """By figure. None for a user's file, which has other lines or none about a figure of ours."""
    if not (path := folder / _CAPTIONS_NAME).exists():
        return {}
    lines = path.read_bytes().decode(errors="replace").splitlines()
    if not all(re.match(r"[-a-z0-9_.]+: ", line) for line in lines):
        return None
    stored = {name: text for name, _, text in (line.partition(": ") for line in lines)}
    names_ours = any(is_our_figure(path, is_listed=True) for path in _files(folder, stored))
    return stored if names_ours or stored.items() & new.items() else None


def save_figures(plots: Sequence[Plot], folder: Path, drops_others: bool = False) -> list[Path]:
    """Each as PDF and PNG, and their captions in one file. Only our own files are replaced.

    `drops_others` deletes the other figures that we saved there.
    """
    captions = {plot.name: one_line(plot.caption) for plot in plots}
    paths = _files(folder, captions)
    stored = _stored_captions(folder, captions)
    if stored is None:
        raise _in_the_way(folder, [_CAPTIONS_NAME])
    if taken := [x.name for x in paths if x.exists() and not is_our_figure(x, x.stem in stored)]:
        raise _in_the_way(folder, taken)
    for plot in progress_bar("Drawing", len(plots), "figure", iterable=plots):
        for path in _files(folder, [plot.name]):
            with replacing(path) as file:
                file.write(plot.figure.as_bytes(path.suffix[1:]))
    if drops_others:
        for path in _files(folder, stored.keys() - captions.keys()):
            if is_our_figure(path, is_listed=True):
                path.unlink()
    kept = {name: x for name, x in stored.items() if any(map(Path.exists, _files(folder, [name])))}
    write_text(
        folder / _CAPTIONS_NAME, "".join(f"{k}: {x}\n" for k, x in (kept | captions).items())
    )
    return paths


def _in_the_way(folder: Path, names: list[str]) -> InputError:
    return InputError(
        f"{folder} holds {listed(names)}, which fewshot-uq did not write and will not replace. "
        "Move it away, or choose another folder."
    )
