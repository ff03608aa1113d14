"""Tables for LaTeX. They need the packages booktabs and graphicx."""

import itertools
import re

from fewshot_uq.report.layout import Figure, Panel, Table
from fewshot_uq.report.text import one_line

_MOST_COLUMNS = 9  # that stay legible across a two-column page
_MOST_IN_A_COLUMN = 3
_MATHS = r"""
    α\alpha β\beta γ\gamma δ\delta ε\varepsilon ϵ\epsilon ζ\zeta η\eta θ\theta ι\iota κ\kappa
    λ\lambda μ\mu ν\nu ξ\xi οo π\pi ρ\rho σ\sigma ς\varsigma τ\tau υ\upsilon φ\varphi ϕ\phi χ\chi
    ψ\psi ω\omega Γ\Gamma Δ\Delta Θ\Theta Λ\Lambda Ξ\Xi Π\Pi Σ\Sigma Φ\Phi Ψ\Psi Ω\Omega
    ±\pm ≥\geq ≤\leq ≈\approx ≠\neq ∼\sim −- ∞\infty ∈\in ∇\nabla ℓ\ell ✓\surd ↓\downarrow
    ↑\uparrow →\rightarrow †\dagger ‡\ddagger §\S ℐ\mathcal{I} ℒ\mathcal{L} ⁻^- ⁺^+
"""  # noqa: RUF001
_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {entry[0]: f"${entry[1:]}$" for entry in _MATHS.split()}
    | {character: f"$_{digit}$" for digit, character in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {character: f"$^{digit}$" for digit, character in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
        "“": "``",
        "”": "''",
        "[": "{[}",  # after a line break, these two would be read as its options
        "*": "{*}",
    }
)


def escape_latex(text: str) -> str:
    return one_line(text).translate(_ESCAPES).replace("--", "-{}-{}")


def _figure(figure: Figure) -> str:
    if not re.fullmatch(r"[-+]?[0-9.]+", figure.mean):
        return "--" if figure == Figure() else escape_latex(figure.mean)
    mean = ("{}", r"\mathbf{{{}}}", r"\underline{{{}}}")[figure.rank].format(figure.mean)
    interval = rf"{{\scriptstyle\,\pm\,{figure.interval}}}" if figure.interval else ""
    mark = figure.mark.replace("†", r"\dagger").replace("n.s.", r"\mathrm{n.s.}")
    if mark:
        mark = "^{!}" if mark == "!" else f"^{mark}"
    return f"${mean}{interval}{mark}$"


def _row_name(name: str, table: Table) -> str:
    keys = table.citation(name)
    return escape_latex(name) + (rf"~\cite{{{keys}}}" if keys else "")


def _panel(panel: Panel, table: Table) -> list[str]:
    def row(first: str, cells: list[str]) -> str:
        return " & ".join([first, *cells]) + r" \\"

    stops = itertools.accumulate(span for _, span in panel.groups)
    rules = (
        rf"\cmidrule(lr){{{stop - span + 2}-{stop + 1}}}"
        for (_, span), stop in zip(panel.groups, stops, strict=True)
    )
    titles = [rf"\multicolumn{{{n}}}{{c}}{{{escape_latex(title)}}}" for title, n in panel.groups]
    header = row(escape_latex(table.row_title), list(map(escape_latex, panel.header)))
    lines = [row("", titles), " ".join(rules), header]
    for block in panel.blocks:
        lines.append(r"\midrule")
        lines += [row(_row_name(name, table), list(map(_figure, own))) for name, own in block]
    return lines


def _paragraph(size: str, text: str) -> list[str]:
    """On a line of its own, which is easy to delete."""
    start = rf"\par\smallskip\parbox{{\linewidth}}{{{size}\raggedright"
    return [f"{start} {escape_latex(text)}}}"] if text else []


def _page(table: Table) -> str:
    panels = table.panels(_MOST_COLUMNS)
    caption = table.caption()
    body = [line for panel in panels for line in (r"\midrule", *_panel(panel, table))]
    width = max(len(panel.header) for panel in panels)
    environment = "table" if width <= _MOST_IN_A_COLUMN else "table*"
    lines = [
        r"% Needs \usepackage{booktabs} and \usepackage{graphicx}.",
        rf"\begin{{{environment}}}",
        r"\centering",
        rf"\caption{{{escape_latex(caption.text)}}}",
        *([rf"\label{{{table.options.label}}}"] if table.options.label else []),
        r"\smallskip\small\setlength{\tabcolsep}{4pt}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{l{'c' * width}}}",
        r"\toprule",
        *body[1:],
        r"\bottomrule",
        r"\end{tabular}}",
        *_paragraph(r"\footnotesize", caption.warnings),
        *_paragraph(r"\scriptsize", caption.notes),
        rf"\end{{{environment}}}",
    ]
    return "\n".join(lines)


def latex_table(table: Table) -> str:
    return "\n\n".join(map(_page, table.pages()))
