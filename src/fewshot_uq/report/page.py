"""One HTML page that needs nothing else: tables, figures, an episode, and the provenance."""

import base64
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from fewshot_uq.report.comparison import Comparison
from fewshot_uq.report.experiments import Experiment
from fewshot_uq.report.figures import first_samples, ood_names, rendered_figures
from fewshot_uq.report.latex import latex_table
from fewshot_uq.report.pictures import episode_pictures
from fewshot_uq.report.table import Table


def _section(comparison: Comparison) -> dict[str, Any]:
    table, samples = Table(comparison), first_samples(comparison)
    sample = samples.get("iedl") or next(iter(samples.values()), None)
    return {
        "title": comparison.title,
        "table": table,
        "latex": latex_table(table),
        "figures": rendered_figures(comparison, ["png"]),
        "cell": sample and sample.entry.cell,
        "pictures": episode_pictures(sample, ood_names(comparison, samples)) if sample else {},
    }


def html_page(comparisons: Sequence[Comparison], experiments: Sequence[Experiment]) -> str:
    environment = jinja2.Environment(
        autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined
    )
    environment.filters["base64"] = lambda content: base64.b64encode(content).decode()
    environment.filters["json"] = lambda value: json.dumps(value, indent=1, ensure_ascii=False)
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    return template.render(sections=list(map(_section, comparisons)), experiments=experiments)
