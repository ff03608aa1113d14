"""Knowing a report's own files by their content, so that no other file is replaced."""

import re
from pathlib import Path

_SIGNATURE = rb"/Creator \(fewshot-uq\)|tEXtSoftware\0fewshot-uq"
# Figures were once saved unsigned: by Matplotlib, as an undated PDF and a PNG of 250 dpi.
_UNSIGNED = rb"(?s)\A(?!.*/CreationDate).*/Creator \(Matplotlib|Software\0Matplotlib.*pHYs\0\0&s"

_LINE = r"[^\n]+\n"
_MARKDOWN_PANEL = r"\| [^\n]+<br>[^\n]+\n\| :-- \|(?: --: \|)+\n(?:\| [^\n]+\n)+\n"
_TERMINAL_PANEL = rf" {_LINE}{_LINE}-+(?:  -+)+\n(?:{_LINE})+\n"
_REPORTS = (
    # Panels, and then at most three paragraphs: the caption, the warnings and the notes.
    rf"(?:(?:{_MARKDOWN_PANEL})++(?:(?![|#]){_LINE}\n?+){{1,3}}+)+",
    rf"(?:(?:{_TERMINAL_PANEL})++(?:(?! )(?:{_LINE})++\n?+){{1,3}}+)+",
    r"(?:% Needs \\usepackage{booktabs} and \\usepackage{graphicx}\.\n"
    rf"(?:(?!\\end{{table){_LINE})+\\end{{table\*?}}\n+)+",
    r"(?s)<!doctype html>.*?<title>(?:Few-shot uncertainty|Whole-network) report</title>.*",
    r"(?s)backbone,head,n_way,n_shot,ood,class,accuracy,accuracy_ci95,taken_for,.*",
    r"(?s)(?:backbone,head,n_way,n_shot|network,data,noise,method),(?:dataset,)?metric,score,"
    r"(?:mean,ci95,n_episodes,headline|ood,shift,baseline|ood,(?:shift,)?mean,std,n_seeds),.*",
)


def is_our_report(path: Path) -> bool:
    """Whether a file holds nothing but what `report --out` writes, in any of its formats."""
    if not path.is_file():
        return False
    text = path.read_text("utf-8", "replace")
    return any(re.fullmatch(pattern, text) for pattern in _REPORTS)


def is_our_figure(path: Path, is_listed: bool) -> bool:
    """`is_listed` says whether the folder's captions name it, as an unsigned figure needs."""
    if not path.is_file():
        return False
    content = path.read_bytes()
    return bool(re.search(_SIGNATURE, content) or (is_listed and re.search(_UNSIGNED, content)))
