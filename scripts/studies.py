"""Regenerate results/studies: transduction, imbalance, calibration, shift and density-auto.

    python scripts/studies.py CONV4.pth [--id mini-imagenet] [--ood cub] [--only STUDY ...]

The arguments are those of leaderboard.py, and everything resumes from runs/.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from leaderboard import MAIN_HEADS, ROOT, SIMPLESHOT, TITLES, WITH_IMAGENET, parser, public_conv4
from tabulate import tabulate

import fewshot_uq
from fewshot_uq.config.source import Source
from fewshot_uq.data.opening import open_source
from fewshot_uq.report.names import method_title

RUNS, PUBLISHED = ROOT / "runs" / "studies", ROOT / "results" / "studies"
EPISODES, BRIEF = 2000, "resnet12-brief"
NAMES = TITLES | {BRIEF: "ResNet-12 (narrow, 6 epochs)"}
COMPARED = ["iedl", "softmax", "prototype", "density", "density-auto"]
TRANSDUCTIVE = [SIMPLESHOT, "knn(transform=base-center)", "density-auto", "tim", "pt-map", "oslo"]
_LEVEL_WITHIN = 0.3


def thinned(source: str, name: str, step: int) -> Path:
    """A copy of every `step`th image of each class, where extracting them all would take hours."""
    pool, folder = open_source(Source.model_validate(source)), RUNS / "thinned" / name
    for label, class_name in enumerate(pool.classes):
        (folder / class_name).mkdir(parents=True, exist_ok=True)
        for image in pool.items[pool.labels == label][::step]:
            (folder / class_name / Path(image.name).name).write_bytes(image.fetch())
    return folder


def table(results: fewshot_uq.Results, **options: Any) -> str:
    frame = results.to_dataframe()
    names = {name: NAMES[name] for name in {*frame.backbone, *frame["head"]} & NAMES.keys()}
    return results.table("markdown", rename=names, baseline="none", **options)


def leads(results: fewshot_uq.Results) -> Iterator[list[str]]:
    """For each cell, `density-auto` less the best other head. Bold where it loses."""
    frame = results.to_dataframe().query("headline or metric == 'pooled_ece'")
    for (backbone, n_way, n_shot), cells in frame.groupby(["backbone", "n_way", "n_shot"]):
        row = [NAMES[backbone], f"{n_way}w{n_shot}s"]
        for _, column in cells.groupby(["metric", "ood"], sort=False):
            means = column.set_index("head")["mean"]
            sign = 1 if column.higher_is_better.all() else -1
            best = (sign * means.drop("density-auto")).idxmax()
            lead = means["density-auto"] - means[best]
            rival = NAMES.get(best, method_title(best, best))
            row.append(
                f"**{lead:+.2f}** {rival}" if sign * lead < -_LEVEL_WITHIN else f"{lead:+z.2f}"
            )
        yield row


@dataclass(frozen=True)
class Studies:
    """Each method gives its page, by section."""

    conv4: str
    id: str
    ood: str

    def _run(self, name: str, **settings: Any) -> fewshot_uq.Results:
        usual = {
            "id": self.id,
            "backbone": public_conv4(self.conv4),
            "episodes": EPISODES,
            "protocol": "paper",
        }
        return fewshot_uq.run(**usual | settings, out=RUNS / name)

    @property
    def _ood(self) -> list[Any]:
        return [{"source": self.ood, "name": "cub"}, "held-out"]

    def transduction(self) -> dict[str, str]:
        settings = {"heads": TRANSDUCTIVE, "ways": 5, "shots": [1, 5]}
        balanced = self._run("balanced", **settings, ood=self._ood)
        imbalanced = self._run("imbalanced", **settings, ood="held-out", query_balance=2)
        open_set = {"ood": "held-out", "metrics": "accuracy,open_accuracy,ood_auroc"}
        return {
            "Balanced queries": table(balanced),
            "Open set": table(balanced, **open_set),
            "Imbalanced queries": table(imbalanced, **open_set),
        }

    def calibration(self) -> dict[str, str]:
        settings = {"heads": COMPARED, "ways": 5, "shots": [1, 5]}
        fitted = self._run("calibrated", **settings, steps="temperature,conformal(level=0.9)")
        return {
            "As the heads give them": table(
                self._run("uncalibrated", **settings), metrics="ece,nll"
            ),
            "With a temperature, and sets at 90%": table(
                fitted, metrics="ece,pooled_ece,nll,coverage,set_size"
            ),
        }

    def shift(self) -> dict[str, str]:
        kinds = ["gaussian-noise", "gaussian-blur", "jpeg", "contrast"]
        settings = {
            "heads": COMPARED,
            "ways": 5,
            "shots": 5,
            "shift": [f"{x}:1,3,5" for x in kinds],
        }
        results = self._run("shift", id=thinned(self.id, "mini-imagenet", 5), **settings)
        results.save_figures(PUBLISHED, figure="shift", rename={"conv4-protonet": "Conv-4"})
        return {"Corrupted queries": table(results)}

    def density_auto(self) -> dict[str, str]:
        brief = {"epochs": 6, "precision": "float32", "out": ROOT / "runs" / BRIEF}
        ours = {
            "model": str(fewshot_uq.pretrain("resnet12-cpu", id=self.id, **brief)),
            "name": BRIEF,
        }
        heads = [*MAIN_HEADS, "dropout", "knn", "density-auto"]
        part = {
            "id": thinned(self.id, "mini-imagenet", 5),
            "ood": [thinned(self.ood, "cub", 2), "held-out"],
        }
        leak_free = {"backbone": [public_conv4(self.conv4), ours], "ood": self._ood}
        runs = [
            self._run("auto-leak-free", heads=[*heads, SIMPLESHOT], **leak_free),
            self._run("auto-imagenet", heads=heads, backbone=list(WITH_IMAGENET), **part),
        ]
        header = [
            "Backbone",
            "Setting",
            "Acc.",
            "Conf.",
            "OOD (CUB)",
            "OOD (held-out)",
            "Pooled ECE ↓",
        ]
        rows = [row for results in runs for row in leads(results)]
        metrics = "accuracy,conf_aupr,ood_aupr,pooled_ece"
        return {
            "Density-auto less the best other head": tabulate(
                rows, header, "github", disable_numparse=True
            ),
            "Every head on Conv-4": table(runs[0], backbone="conv4-protonet", metrics=metrics),
        }


def main() -> None:
    names, options = ["transduction", "calibration", "shift", "density-auto"], parser(__doc__)
    options.add_argument("--only", nargs="+", choices=names, default=names)
    arguments = options.parse_args()
    studies = Studies(arguments.conv4, arguments.id, arguments.ood)
    PUBLISHED.mkdir(parents=True, exist_ok=True)
    for name in arguments.only:
        sections = getattr(studies, name.replace("-", "_"))()
        page = "\n".join(f"## {title}\n\n{text.strip()}\n" for title, text in sections.items())
        (PUBLISHED / f"{name}.md").write_text(page, encoding="utf-8")


if __name__ == "__main__":
    main()
