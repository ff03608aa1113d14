"""What every results folder shares: a versioned record, the config, a summary and a lock."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import pandas as pd
from filelock import BaseFileLock, FileLock

from fewshot_uq.config.files import config_text
from fewshot_uq.config.options import Options
from fewshot_uq.runtime.errors import InputError, listed
from fewshot_uq.runtime.files import text_digest, write_text
from fewshot_uq.runtime.outputs import (
    BACKBONE_RECORD,
    DISJOINT_FOLDER,
    EPISODES_RECORD,
    FIGURES_FOLDER,
    LEARNED_FOLDER,
    METRICS_FOLDER,
    NETWORKS_FOLDER,
    NETWORKS_RECORD,
)
from fewshot_uq.runtime.stored import Stored
from fewshot_uq.training.history import Limits

CONFIG_NAME, SUMMARY_NAME, CHECKPOINT_NAME = "config.yaml", "summary.csv", "checkpoint.pt"


class Kind(NamedTuple):
    title: str
    loader: str  # the public function that opens it
    record: str
    contents: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return self.record, CONFIG_NAME, SUMMARY_NAME, *self.contents


EPISODES = Kind(
    "few-shot", "load_results", EPISODES_RECORD, (METRICS_FOLDER, DISJOINT_FOLDER, LEARNED_FOLDER)
)
NETWORKS = Kind(
    "whole-network", "load_network_results", NETWORKS_RECORD, (NETWORKS_FOLDER, FIGURES_FOLDER)
)
PRETRAINING = Kind(
    "pretraining",
    "",
    BACKBONE_RECORD,
    (CHECKPOINT_NAME, "weights.safetensors", "images.npy", FIGURES_FOLDER),
)


def kind_of(folder: Path) -> Kind | None:
    return next((kind for kind in (EPISODES, NETWORKS) if (folder / kind.record).is_file()), None)


def check_usable(folder: Path, kind: Kind) -> None:
    """Refuse a folder where a run would overwrite files that it did not write."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder as --out.")
    names = dict.fromkeys([*kind.names, EPISODES.record, NETWORKS.record])
    has_lost_record = kind == NETWORKS and any(
        folder.glob(f"{NETWORKS_FOLDER}/*/*/seed-*/{CHECKPOINT_NAME}")
    )
    is_ours = has_lost_record or (folder / kind.record).exists()
    if not is_ours and (taken := [name for name in names if (folder / name).exists()]):
        raise InputError(
            f"{folder} is not a {kind.title} results folder, yet holds {listed(taken)}. "
            "Choose another --out."
        )


def locked(folder: Path, waits: bool = True) -> BaseFileLock:
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".lock", blocking=waits)


def folder_name(*labels: str) -> str:
    """Readable, safe on any file system, and distinct for distinct labels."""
    words = re.sub(r"[^a-z0-9]+", "-", " ".join(label[:30] for label in labels).lower())
    return f"{words.strip('-')}-{text_digest(*labels)[:8]}"


class Record(Stored):
    """What a folder holds and how it was made."""

    kind: ClassVar[Kind]

    @classmethod
    def of(cls, folder: Path) -> Self:
        if record := cls.read(folder / cls.kind.record):
            return record
        if other := kind_of(folder):
            raise InputError(
                f"{folder} holds {other.title} results. Report it apart from {cls.kind.title} "
                f"ones; in Python, with {other.loader}."
            )
        raise InputError(f"{folder} is not a results folder: it has no {cls.kind.record}.")

    def save(self, folder: Path, config: Options | None = None) -> None:
        self.write(folder / self.kind.record)
        if config:
            write_text(folder / CONFIG_NAME, config_text(config))


def differences(stored: Any, asked: Any, what: str = "") -> Iterator[str]:
    """Where two values of JSON differ."""
    if isinstance(stored, dict) and isinstance(asked, dict):
        for key in stored | asked:
            yield from differences(stored.get(key), asked.get(key), f"{what}{key} ")
    elif json.loads(json.dumps(stored)) != json.loads(json.dumps(asked)):
        yield f"{what}is {json.dumps(stored)} there and {json.dumps(asked)} here"


def refuse_other_training(
    earlier: Any, training: dict[str, Any], limits: Limits, title: str, folder: Path
) -> None:
    """Only training that would now be done the same way may be continued."""
    remedy = f"Choose another --out, or delete {folder}."
    if found := list(differences(earlier.training, training)):
        raise InputError(f"{title} was trained otherwise: {'; '.join(found[:4])}. {remedy}")
    if limits.are_passed_by(earlier.history):
        raise InputError(
            f"{title} has had {len(earlier.history)} epochs, more than these epochs and patience "
            f"allow. {remedy}"
        )


def as_csv(frame: pd.DataFrame, float_format: str = "%.6f") -> str:
    """With an apostrophe before any text that a spreadsheet would run as a formula."""

    def as_text(value: Any) -> Any:
        return f"'{value}" if isinstance(value, str) and re.match(r"[-=+@\t\r]", value) else value

    return frame.map(as_text).to_csv(index=False, float_format=float_format, lineterminator="\n")
