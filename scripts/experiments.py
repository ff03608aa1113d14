"""The data, backbones and titles that the pages of results/ share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import fewshot_uq

ROOT = Path(__file__).parents[1]
RUNS = ROOT / "runs" / "results"
RESNET12, CONV4, RESNET18, MAML = "resnet12-cpu", "conv4-protonet", "resnet18.a1_in1k", "maml-cpu"
SIMPLESHOT = {"head": "protonet", "transform": "base-center-unit", "name": "simpleshot"}
TITLES = {
    RESNET12: "ResNet-12 (narrow)",
    CONV4: "Conv-4",
    RESNET18: "ResNet-18",
    MAML: "Conv-4 (narrow, meta-trained)",
    "simpleshot": "SimpleShot",
}

Page = dict[str, str]  # each section's text, by its title


def titles(results: fewshot_uq.Results) -> dict[str, str]:
    frame = results.to_dataframe()
    return {name: TITLES[name] for name in {*frame.backbone, *frame["head"]} & TITLES.keys()}


def table(results: fewshot_uq.Results, **options: Any) -> str:
    return results.table("markdown", **{"rename": titles(results), "baseline": "none"} | options)


@dataclass(frozen=True)
class Experiments:
    conv4: str  # the checkpoint
    id: str
    ood: str

    def _backbone(self, name: str) -> dict[str, str]:
        if name == CONV4:
            return {"model": "conv4", "checkpoint": self.conv4, "saw_test_classes": "no"}
        if name in (RESNET12, MAML):
            folder = fewshot_uq.pretrain(name, id=self.id, out=ROOT / "runs" / name)
            return {"model": str(folder)}
        return {"model": name}

    def run(
        self, folder: str, backbone: str, extraction_precision: str = "float32", **settings: Any
    ) -> fewshot_uq.Results:
        """All that the folder then holds. The precision is named, so that CPUs agree."""
        stated = {"name": backbone, "extraction_precision": extraction_precision}
        usual = {
            "id": self.id,
            "ood": [{"source": self.ood, "name": "cub"}, "held-out"],
            "backbone": self._backbone(backbone) | stated,
        }
        out = RUNS / backbone / folder
        fewshot_uq.run(**usual | settings, out=out)
        return fewshot_uq.load_results(out)
