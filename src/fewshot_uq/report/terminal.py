"""The table that a run prints."""

import math
import textwrap
from collections.abc import Iterator

import pandas as pd
from tabulate import tabulate

from fewshot_uq.data import published
from fewshot_uq.metrics.catalogue import METRICS
from fewshot_uq.results.provenance import Provenance


def _figure(mean: float, interval: float) -> str:
    if math.isnan(mean):
        return "undefined"
    return f"{mean:.2f}" if math.isnan(interval) else f"{mean:.2f} ± {interval:.2f}"


def _are_published_files(provenance: Provenance) -> bool:
    sets = [provenance.data["id"], *provenance.data["ood"].values()]
    return [data["published_file"] for data in sets] == [published.ID_FILE, published.OOD_FILE]


def _notes(summary: pd.DataFrame, provenance: Provenance) -> Iterator[str]:
    totals = sorted(set(summary.n_episodes + summary.n_failed + summary.n_undefined))
    yield (
        f"Percent, mean ± 95% interval over {' or '.join(f'{n:,}' for n in totals)} episodes, "
        f"'{provenance.experiment['protocol']}' protocol. Positive classes: correct (Conf.), "
        "in-distribution (OOD)."
    )
    for backbone in summary.backbone.unique():
        facts = provenance.backbones[backbone]
        yield f"{backbone}: pretraining saw the test classes: {facts['saw_test_classes']}."
        if facts["resolution_matched"] == "no":
            yield f"{backbone}: the OOD images were sharper than the others, which is a cue."
    for row in summary.itertuples():
        cell = f"{row.head} at {row.n_way}-way {row.n_shot}-shot on {row.backbone}"
        if row.metric == "accuracy" and row.n_failed:
            yield f"{cell}: {row.n_failed:,} non-finite fit(s) are left out."
        if row.n_undefined:
            title = METRICS[row.metric].title
            yield f"{cell}: {title} is undefined in {row.n_undefined:,} episode(s), left out."


def terminal_table(summary: pd.DataFrame, provenance: Provenance, show_published: bool) -> str:
    shown, is_published = summary[summary.headline], _are_published_files(provenance)
    several_ood = len(provenance.data["ood"]) > 1
    header, rows = ["Backbone", "Setting", "Head"], []
    for (backbone, n_way, n_shot, head), cell in shown.groupby(
        ["backbone", "n_way", "n_shot", "head"], sort=False
    ):
        start = [backbone, f"{n_way}-way {n_shot}-shot"]
        rows.append([*start, head, *map(_figure, cell["mean"], cell.ci95)])
        header[3:] = [
            METRICS[row.metric].title + (f"\n{row.ood}" if several_ood and row.ood else "")
            for row in cell.itertuples()
        ]
        if (show_published or is_published) and (head, n_way, n_shot) in published.TABLE:
            figures = [_figure(*pair) for pair in published.TABLE[head, n_way, n_shot]]
            rows.append([published.BACKBONE, start[1], f"{head}, published", *figures])
    notes = list(_notes(shown, provenance))
    if not is_published and show_published:
        notes.append(
            "The md5 sums are not those of the authors' feature files: "
            "the published figures are not comparable."
        )
    first = 0 if shown.backbone.nunique() > 1 else 1
    table = tabulate([row[first:] for row in rows], header[first:], disable_numparse=True)
    return "\n".join([table, "", *(textwrap.fill(note, 100) for note in notes)])
