"""The pages of results/leaderboard, for make_results.py."""

import shutil
from collections.abc import Iterator
from typing import Any

import pandas as pd
from experiments import (
    CONV4,
    MAML,
    RESNET12,
    RESNET18,
    ROOT,
    RUNS,
    SIMPLESHOT,
    TITLES,
    Experiments,
    Page,
    table,
    titles,
)
from tabulate import tabulate

import fewshot_uq
from fewshot_uq.report.names import method_title
from fewshot_uq.results.store import as_csv

PUBLISHED = ROOT / "results" / "leaderboard"
LOSSES = ["edl", "iedl"]
SUPPORT_ALONE = ["softmax", "protonet", "density-auto"]
MAIN_HEADS = [*LOSSES, *SUPPORT_ALONE, SIMPLESHOT, "metaqda", "meta-density"]
FURTHER_HEADS = [
    *("iedl-weights", "iedl-logdet", "redl", "reedl", "kl-pn", "rkl-pn", "postnet"),
    *("prototype", "dropout", "ensemble", "density", "knn", "gp", "mahalanobis"),
]
FEW = {"ways": 5, "shots": [1, 5]}
FIGURES = [
    "shots-accuracy-5way",
    "shots-ood_aupr-cub-5way",
    "shots-ood_aupr-held-out-5way",
    "reliability",
    "densities-iedl",
]
_LEVEL_WITHIN = 0.3


def _names(heads: list[Any]) -> list[str]:
    return [head if isinstance(head, str) else head["name"] for head in heads]


def _every_head(experiments: Experiments) -> fewshot_uq.Results:
    experiments.run("converged", RESNET12, heads=MAIN_HEADS)
    return experiments.run("converged", RESNET12, heads=FURTHER_HEADS, **FEW)


def _main_heads(experiments: Experiments) -> fewshot_uq.Results:
    return experiments.run("converged", CONV4, heads=MAIN_HEADS, **FEW)


def resnet12(experiments: Experiments) -> Page:
    results = _every_head(experiments)
    main = {"heads": _names(MAIN_HEADS)}
    for path in results.save_figures(RUNS / "figures", **main, rename=titles(results)):
        if path.stem in FIGURES:
            shutil.copy(path, PUBLISHED)
    rows = results.to_dataframe().query("headline or score == ''")
    (PUBLISHED / "resnet12.csv").write_text(as_csv(rows, "%.3f"), encoding="utf-8")
    return {
        "The main heads": table(results, **main, baseline="edl"),
        "Every head": table(results, **FEW),
        "Calibration": table(results, **FEW, metrics="ece,brier,nll"),
        "With the interval that covers new images": table(
            results, **main, **FEW, interval="disjoint"
        ),
    }


def conv4(experiments: Experiments) -> Page:
    results = _main_heads(experiments)
    return {
        "The main heads": table(results, **FEW),
        "Calibration": table(results, **FEW, metrics="ece,brier,nll"),
    }


def resnet18(experiments: Experiments) -> Page:
    results = experiments.run("converged", RESNET18, heads=[*LOSSES, *SUPPORT_ALONE], **FEW)
    paper = experiments.run("paper", RESNET18, heads=LOSSES, protocol="paper")
    return {
        "The heads that need no base classes": table(results, **FEW),
        "The paper's table, under its protocol": table(paper, ood="cub", published=True),
    }


def maml(experiments: Experiments) -> Page:
    results = experiments.run("converged", MAML, heads="maml", ways=5, shots=1, episodes=600)
    return {"MAML": table(results)}


def _iedl_less_edl(results: fewshot_uq.Results) -> pd.DataFrame:
    found = results.differences(heads=LOSSES, baseline="edl", ood="cub")
    return found.set_index(["n_way", "n_shot", "metric"])


def _protocol_rows(paper: fewshot_uq.Results, converged: fewshot_uq.Results) -> Iterator[list[str]]:
    both = [_iedl_less_edl(paper), _iedl_less_edl(converged)]
    collapsed = paper.to_dataframe(heads="edl").query("metric == 'collapsed'")
    metrics = ["accuracy", "conf_aupr", "ood_aupr"]
    for cell in collapsed.itertuples():
        leads = [x.loc[cell.n_way, cell.n_shot, metric] for metric in metrics for x in both]
        texts = [f"{x.difference:+z.2f} ± {x.ci95:.2f}" for x in leads]
        yield [f"{cell.n_way}w{cell.n_shot}s", *texts, f"{cell.mean:.0f}%"]
    means = [x.difference.xs(metric, level="metric").mean() for metric in metrics for x in both]
    yield ["Mean", *(f"{mean:+z.2f}" for mean in means), ""]


def protocols(experiments: Experiments) -> Page:
    header = ["Setting"]
    for metric in ("Acc.", "Conf.", "OOD (CUB)"):
        header += [f"{metric}, paper", "converged"]
    header.append("EDL's collapsed fits, paper")
    page = {}
    for backbone in (RESNET12, CONV4, RESNET18):
        paper = experiments.run("paper", backbone, heads=LOSSES, protocol="paper")
        converged = experiments.run("converged", backbone, heads=LOSSES)
        rows = list(_protocol_rows(paper, converged))
        title = f"I-EDL less EDL, on {TITLES[backbone]}"
        page[title] = tabulate(rows, header, "github", disable_numparse=True)
    return page


def _lead_rows(results: fewshot_uq.Results, ours: str, rivals: list[str]) -> Iterator[list[str]]:
    """For each setting, `ours` less the best rival. One that is ahead is named."""
    frame = results.to_dataframe().query("headline or metric == 'pooled_ece'")
    frame = frame[frame["head"].isin([ours, *rivals])]
    for (backbone, n_way, n_shot), cells in frame.groupby(["backbone", "n_way", "n_shot"]):
        if cells["head"].isin(rivals).all():
            continue
        row = [TITLES[backbone], f"{n_way}w{n_shot}s"]
        for _, column in cells.groupby(["metric", "ood"], sort=False):
            means = column.set_index("head")["mean"]
            sign = 1 if column.higher_is_better.all() else -1
            best = (sign * means.drop(ours)).idxmax()
            lead = means[ours] - means[best]
            rival = TITLES.get(best, method_title(best, best))
            is_behind = sign * lead < -_LEVEL_WITHIN
            row.append(f"**{lead:+.2f}** {rival}" if is_behind else f"{lead:+z.2f}")
        yield row


def leads(experiments: Experiments) -> Page:
    everything = [_every_head(experiments), _main_heads(experiments)]
    others = _names([*MAIN_HEADS, *FURTHER_HEADS])
    others.remove("meta-density")
    given_more = {"simpleshot", "metaqda", "kl-pn", "rkl-pn", "density-auto"}
    contests = {
        "Meta-density less the best other head": ("meta-density", others),
        "Density-auto less the best other head that has the support set alone": (
            "density-auto",
            [head for head in others if head not in given_more],
        ),
    }
    header = ["Backbone", "Setting", "Acc.", "Conf.", "OOD (CUB)", "OOD (held-out)", "ECE ↓"]
    page = {}
    for title, (ours, rivals) in contests.items():
        rows = [row for results in everything for row in _lead_rows(results, ours, rivals)]
        page[title] = tabulate(rows, header, "github", disable_numparse=True)
    return page
