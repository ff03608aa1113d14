"""Tables for a terminal and for Markdown."""

import re
import shutil
import textwrap
from collections.abc import Callable

from tabulate import tabulate

from fewshot_uq.report.layout import Figure, Panel, Table


def one_line(text: str) -> str:
    """Without line breaks, or the control characters that a terminal would obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", text)


def _plain(figure: Figure) -> str:
    return f"{figure.mean} ± {figure.interval}" if figure.interval else one_line(figure.mean)


def _header(panel: Panel, join: Callable[[str, str], str]) -> list[str]:
    groups = [title if index == 0 else "" for title, span in panel.groups for index in range(span)]
    return [join(*map(one_line, texts)) for texts in zip(groups, panel.header, strict=True)]


def terminal_table(table: Table) -> str:
    width = shutil.get_terminal_size((100, 24)).columns
    longest = max(len(name) for block in table.blocks() for name in block)
    parts = []
    for panel in table.panels((width - longest - 4) // (15 + 2 * table.options.decimals)):
        rows = [
            [one_line(name), *(f"{_plain(f)} {['', '*', '+'][f.rank]}{f.mark}" for f in figures)]
            for block in panel.blocks
            for name, figures in block
        ]
        header = [f"\n{one_line(table.row_title)}", *_header(panel, "{}\n{}".format)]
        parts.append(tabulate(rows, header, disable_numparse=True))
    for text in map(one_line, filter(None, table.caption(("marked *", "marked +")))):
        parts.append(textwrap.fill(text, min(width, 100), break_on_hyphens=False))
    return "\n\n".join(parts)


def escape_markdown(text: str) -> str:
    escaped = re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", one_line(text))
    return re.sub(r"^(\s*(?=[-+=])|\s*[0-9]+(?=[.)]))", r"\1\\", escaped)  # nor may it open a list


def _markdown_figure(figure: Figure) -> str:
    text = ("{}", "**{}**", "<ins>{}</ins>")[figure.rank].format(_plain(figure))
    if figure.is_text:
        text = escape_markdown(text)
    return f"{text} {figure.mark}".rstrip()


def markdown_table(table: Table) -> str:
    parts = []
    for panel in table.panels():
        header = _header(panel, lambda *texts: "<br>".join(map(escape_markdown, texts)))
        rows = [[escape_markdown(table.row_title), *header], [":--", *["--:"] * len(header)]]
        rows += [
            [escape_markdown(name), *map(_markdown_figure, figures)]
            for block in panel.blocks
            for name, figures in block
        ]
        parts.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
    return "\n\n".join([*parts, *map(escape_markdown, filter(None, table.caption()))])
