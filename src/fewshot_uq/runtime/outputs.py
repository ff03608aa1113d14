"""Where a command may write, and the names that mark a folder as one that it wrote."""

from collections.abc import Iterable
from pathlib import Path

from fewshot_uq.runtime.errors import InputError

EPISODES_RECORD, NETWORKS_RECORD = "provenance.json", "network.json"
BACKBONE_RECORD = "backbone.json"
METRICS_FOLDER, NETWORKS_FOLDER, FIGURES_FOLDER = "metrics", "networks", "figures"
DISJOINT_FOLDER = "disjoint"  # laid out like the results folder, for episodes that share no image
LEARNED_FOLDER = "learned"


def is_only_output(folder: Path) -> bool:
    """False for a folder of classes, even if results were written into it."""
    records = EPISODES_RECORD, NETWORKS_RECORD, BACKBONE_RECORD
    own = METRICS_FOLDER, NETWORKS_FOLDER, FIGURES_FOLDER, DISJOINT_FOLDER, LEARNED_FOLDER
    return any((folder / name).is_file() for name in records) and all(
        entry.name in own for entry in folder.iterdir() if entry.is_dir()
    )


def refuse_writing_into(out: Path, inputs: Iterable[Path]) -> None:
    """Links and other spellings of a path count as the path."""
    target = out.expanduser().resolve()
    places = [place for place in (target, *target.parents) if place.exists()]
    for path in inputs:
        if path.exists() and any(path.samefile(place) for place in places):
            raise InputError(
                f"{out} would be written into {path}, which this command reads. "
                "Choose a place outside it."
            )
