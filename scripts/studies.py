"""The pages of results/studies, for make_results.py."""

import shutil
from pathlib import Path
from typing import Any

from experiments import (
    CONV4,
    RESNET18,
    ROOT,
    RUNS,
    SIMPLESHOT,
    Experiments,
    Page,
    table,
    titles,
)
from leaderboard import FEW, LOSSES
from tabulate import tabulate

import fewshot_uq
from fewshot_uq.config.source import Source
from fewshot_uq.data.opening import open_source

EPISODES = 2000
COMPARED = ["iedl", "softmax", "prototype", "density", "density-auto"]
TRANSDUCTIVE = [SIMPLESHOT, "knn(transform=base-center)", "density-auto", "tim", "pt-map", "oslo"]


def _run(experiments: Experiments, folder: str, **settings: Any) -> fewshot_uq.Results:
    return experiments.run(folder, CONV4, episodes=EPISODES, **FEW | settings)


def transduction(experiments: Experiments) -> Page:
    balanced = _run(experiments, "balanced", heads=TRANSDUCTIVE)
    imbalanced = _run(
        experiments, "imbalanced", heads=TRANSDUCTIVE, ood="held-out", query_balance=2
    )
    open_set = {"ood": "held-out", "metrics": "accuracy,open_accuracy,ood_auroc"}
    return {
        "Balanced queries": table(balanced),
        "Open set": table(balanced, **open_set),
        "Imbalanced queries": table(imbalanced, **open_set),
    }


def calibration(experiments: Experiments) -> Page:
    settings = {"heads": COMPARED, "ood": None}
    raw = _run(experiments, "uncalibrated", **settings)
    fitted = _run(experiments, "calibrated", **settings, steps="temperature,conformal(level=0.9)")
    return {
        "As the heads give them": table(raw, metrics="ece,nll"),
        "With a temperature, and sets at 90%": table(fitted, metrics="ece,nll,coverage,set_size"),
    }


def _every_fifth_image(source: str) -> Path:
    """A copy, since each shift is extracted anew."""
    pool = open_source(Source.model_validate(source))
    folder = RUNS / "thinned" / "mini-imagenet"
    for label, class_name in enumerate(pool.classes):
        (folder / class_name).mkdir(parents=True, exist_ok=True)
        for image in pool.items[pool.labels == label][::5]:
            (folder / class_name / Path(image.name).name).write_bytes(image.fetch())
    return folder


def shift(experiments: Experiments) -> Page:
    shifts = [f"{kind}:1,3,5" for kind in ("gaussian-noise", "gaussian-blur", "jpeg", "contrast")]
    data = {"id": _every_fifth_image(experiments.id), "ood": None}
    results = _run(experiments, "shift", **data, heads=COMPARED, shots=5, shift=shifts)
    for path in results.save_figures(RUNS / "shift", figure="shift", rename=titles(results)):
        shutil.copy(path, ROOT / "results" / "studies")
    return {"Corrupted queries": table(results)}


def precision(experiments: Experiments) -> Page:
    """A CPU without bfloat16 emulates it."""
    runs = (
        experiments.run("converged", RESNET18, "float32", heads=LOSSES),
        experiments.run("bfloat16", RESNET18, "bfloat16", heads=LOSSES),
    )
    keys = ["metric", "ood", "head", "n_way", "n_shot"]
    exact, rounded = (x.to_dataframe(heads=LOSSES).query("headline").set_index(keys) for x in runs)
    moves = (rounded["mean"] - exact["mean"]).abs().to_frame("points")
    moves["share"] = moves.points / exact.ci95
    rows = [
        [metric, ood, len(own), own.points.mean(), own.points.max(), own.share.max()]
        for (metric, ood), own in moves.groupby(["metric", "ood"])
    ]
    header = ["Metric", "OOD", "Means", "Mean move", "Largest move", "Largest, as a share of the ±"]
    return {"From float32 to bfloat16": tabulate(rows, header, "github", floatfmt=".3f")}
