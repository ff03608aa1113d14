"""Regenerate results/caltech101, or measure memory at ImageNet's size on synthetic features.

    python scripts/caltech101.py tables 101_ObjectCategories split_zhou_Caltech101.json
    python scripts/caltech101.py memory

Everything resumes from runs/caltech101.
"""

import argparse
import json
import logging
import multiprocessing
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from timing import peak_gigabytes

import fewshot_uq
from fewshot_uq.data.class_text import ClassText, Wording
from fewshot_uq.data.pool import feature_pool
from fewshot_uq.data.readers.arrays import write_features

ROOT = Path(__file__).parents[1]
RUNS, PUBLISHED = ROOT / "runs" / "caltech101", ROOT / "results" / "caltech101"
MODEL = {"backbone": "vit_base_patch32_clip_224.openai", "prompt": "a photo of a {}."}
MOST_OF_A_CLASS = {"train": 24, "val": 4, "test": 10**6}  # the first ones in the split's file
WITH_PRIOR = [f"{head}(text_prior=0|1)" for head in ("edl", "iedl", "meta-density")]


def extracted(images: Path, split: Path, part: str) -> Path:
    path = RUNS / f"caltech-{part}.npz"
    if not path.exists():
        rows = pd.DataFrame(json.loads(split.read_text())[part], columns=["path", "n", "label"])
        rows = rows.groupby("label").head(MOST_OF_A_CLASS[part])
        rows["path"] = [images.absolute() / name for name in rows["path"]]
        rows[["path", "label"]].to_csv(path.with_suffix(".csv"), index=False)
        fewshot_uq.extract(path.with_suffix(".csv"), **MODEL, out=path)
    return path


def publish(name: str, metrics: list[str]) -> None:
    results = fewshot_uq.load_results(RUNS / name)
    tables = (results.table("markdown", metrics=x, sweeps=False, baseline="none") for x in metrics)
    (PUBLISHED / f"{name}.md").write_text("\n".join(tables))


def tables(images: Path, split: Path) -> None:
    RUNS.mkdir(parents=True, exist_ok=True)
    train, val, test = (extracted(images, split, part) for part in MOST_OF_A_CLASS)
    fewshot_uq.run("coop", id=train, val=val, test=test, out=RUNS / "all-classes")
    publish("all-classes", ["accuracy", "ece"])
    fewshot_uq.run("coop", id=train, test=test, out=RUNS / "leave-one-out")
    publish("leave-one-out", ["accuracy", "ece"])

    classes = np.load(train)["classes"].tolist()

    def fifths(path: Path, name: str, *remainders: int) -> dict[str, Any]:
        chosen = [x for number, x in enumerate(classes) if number % 5 in remainders]
        return {"source": path, "classes": chosen, "name": name}

    data = {
        "id": fifths(train, "40 classes", 0, 1),
        "val": val,
        "test": test,
        "ood": fifths(test, "20 other classes", 2),
        "base": fifths(train, "20 base classes", 3),
        "calibration": fifths(train, "20 calibration classes", 4),
        "out": RUNS / "open-set",
    }
    fewshot_uq.run("coop", **data)
    fewshot_uq.run("coop", **data, shots=[1, 2, 4, 8, 16], heads=WITH_PRIOR)
    publish("open-set", ["accuracy", "ece", "ood_auroc"])


def write_synthetic(path: Path, size: int) -> None:
    """1,000 classes of 512 features, `size` images each."""
    text = np.random.default_rng(0).standard_normal((1000, 512), np.float32)
    labels = np.arange(1000).repeat(size)
    rows = text[labels] + 6 * np.random.default_rng(size).standard_normal((len(labels), 512))
    pool = feature_pool(rows, labels, "synthetic", path)
    wording = Wording(prompts=("{}",), words=dict(zip(pool.classes, pool.classes, strict=True)))
    text /= np.linalg.norm(text, axis=1, keepdims=True)
    write_features(path, replace(pool, text=ClassText(wording, text, 100)))


def measured(settings: dict[str, Any]) -> str:
    fewshot_uq.run(**settings, shots=16, episodes=1, heads="zero-shot,tip-adapter,gda")
    return f"{peak_gigabytes():.2f} GB at the peak, {time.process_time():.0f} CPU seconds"


def memory() -> None:
    # A fresh process for each task, since a process's peak memory never falls.
    processes = multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1)
    with tempfile.TemporaryDirectory() as folder, processes:
        train, test = Path(folder, "train.npz"), Path(folder, "test.npz")
        processes.apply(write_synthetic, [train, 16])
        for size in 10, 50:
            processes.apply(write_synthetic, [test, size])
            print(f"{size},000 queries:", processes.apply(measured, [{"id": train, "test": test}]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("memory")
    of_tables = commands.add_parser("tables")
    of_tables.add_argument("images", type=Path)
    of_tables.add_argument("split", type=Path)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    if arguments.command == "memory":
        memory()
    else:
        tables(arguments.images, arguments.split)


if __name__ == "__main__":
    main()
