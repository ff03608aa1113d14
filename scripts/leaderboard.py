"""Regenerate results/leaderboard: first two backbones that never saw the test classes.

    python scripts/leaderboard.py CONV4.pth [--id mini-imagenet] [--ood cub]

CONV4.pth is the public checkpoint that results/README.md names. Everything resumes from runs/,
which also gets the pretrained backbone and the HTML report.
"""

import argparse
import logging
import shutil
from pathlib import Path
from typing import Any

import fewshot_uq
from fewshot_uq.results.store import as_csv

ROOT = Path(__file__).parents[1]
RUNS, PUBLISHED = ROOT / "runs" / "leaderboard", ROOT / "results" / "leaderboard"
OURS, CONV4 = "resnet12-cpu", "conv4-protonet"
MAIN_HEADS = ["edl", "iedl", "softmax", "prototype", "protonet", "density"]
FURTHER_HEADS = "iedl-weights iedl-logdet redl reedl kl-pn rkl-pn postnet dropout ensemble"
SIMPLESHOT = {"head": "protonet", "transform": "base-center-unit", "name": "simpleshot"}
WITH_IMAGENET = {
    "resnet18.a1_in1k": [*MAIN_HEADS, "redl", "reedl"],
    "facebook/dinov2-small": MAIN_HEADS,
}
TITLES = {
    OURS: "ResNet-12 (narrow)",
    CONV4: "Conv-4",
    "resnet18.a1_in1k": "ResNet-18",
    "facebook/dinov2-small": "DINOv2-small",
    "simpleshot": "SimpleShot",
}
FIGURES = [
    "shots-accuracy-5way",
    "shots-ood_aupr-cub-5way",
    "shots-ood_aupr-held-out-5way",
    "reliability",
    "risk-coverage",
    "densities-iedl",
]


def publish(results: fewshot_uq.Results) -> None:
    def table(**options: Any) -> str:
        return results.table("markdown", rename=TITLES, **options)

    def by_backbone(*backbones: str, **options: Any) -> str:
        return "\n".join(f"## {TITLES[x]}\n\n{table(backbone=x, **options)}" for x in backbones)

    main = {"backbone": OURS, "heads": [*MAIN_HEADS, "simpleshot"]}
    every = [OURS, CONV4, *WITH_IMAGENET]
    pages = {
        "leak-free.md": by_backbone(OURS, CONV4, baseline="edl"),
        "imagenet.md": by_backbone(*WITH_IMAGENET, baseline="edl"),
        "backbones.md": table(
            backbone=every, columns="backbone", heads=MAIN_HEADS, ways=5, shots=1, wrap=8
        ),
        "calibration.md": by_backbone(*every, metrics="ece,brier,nll", baseline="none"),
        "new-images.md": table(**main, interval="disjoint"),
        "summary.csv": as_csv(results.to_dataframe().query("headline or score == ''"), "%.3f"),
    }
    PUBLISHED.mkdir(parents=True, exist_ok=True)
    for name, text in pages.items():
        (PUBLISHED / name).write_text(text, encoding="utf-8")
    for path in results.save_figures(RUNS / "figures", **main, rename=TITLES):
        if path.stem in FIGURES:
            shutil.copy(path, PUBLISHED)
    (RUNS / "report.html").write_text(results.table("html", **main), encoding="utf-8")


def parser(about: str | None) -> argparse.ArgumentParser:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("fewshot_uq").setLevel(logging.INFO)
    options = argparse.ArgumentParser(
        description=about, formatter_class=argparse.RawTextHelpFormatter
    )
    options.add_argument("conv4")
    options.add_argument("--id", default="mini-imagenet")
    options.add_argument("--ood", default="cub")
    return options


def public_conv4(checkpoint: str) -> dict[str, str]:
    return {"model": "conv4", "checkpoint": checkpoint, "name": CONV4, "saw_test_classes": "no"}


def main() -> None:
    arguments = parser(__doc__).parse_args()
    ours = fewshot_uq.pretrain(OURS, id=arguments.id, out=ROOT / "runs" / OURS)
    ood = [{"source": arguments.ood, "name": "cub"}, "held-out"]
    wanted = {*MAIN_HEADS, *FURTHER_HEADS.split()}
    for backbone, heads in [
        (ours, [x for x in fewshot_uq.list_heads() if x in wanted] + [SIMPLESHOT]),
        (public_conv4(arguments.conv4), [*MAIN_HEADS, SIMPLESHOT]),
        *WITH_IMAGENET.items(),
    ]:
        fewshot_uq.run(
            id=arguments.id,
            ood=ood,
            backbone=backbone,
            heads=heads,
            protocol="paper",
            out=RUNS / "results",
        )
    publish(fewshot_uq.load_results(RUNS / "results"))


if __name__ == "__main__":
    main()
