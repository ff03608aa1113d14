"""`provenance.json`: what a results folder holds and how it was made."""

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar, Literal, Self

import numpy as np
from pydantic import BaseModel, JsonValue

from fewshot_uq.config.shift import Corruption
from fewshot_uq.config.specs import HeadSpec, Protocol
from fewshot_uq.data.class_text import Wording
from fewshot_uq.data.feature_origin import BackboneIdentity
from fewshot_uq.metrics.catalogue import Column, own_score
from fewshot_uq.results.pieces import Cell
from fewshot_uq.results.store import EPISODES, Kind, Record, differences

OptionValues = dict[str, JsonValue]
Fingerprints = dict[str, str]  # of episodes' row numbers, by key in an episode file

_WRONG_WEIGHTS = "made with trigamma weights, which Re-EDL lacks: run it again in a new folder"
_USES_OTHER_IMAGES = "answers depend on the other queries, so even its accuracy changes with --ood"


class Part(BaseModel):
    """A part of the record. Two runs share a folder only if their parts of one name agree."""

    descriptive: ClassVar[set[str]] = set()  # fields that decide no figure

    def differences(self, other: Self, what: str = "") -> Iterator[str]:
        ours, theirs = (x.model_dump(mode="json", exclude=self.descriptive) for x in (self, other))
        return differences(ours, theirs, what)


class ExperimentRecord(Part):
    """What is the same for everything in one folder. Data are known by their fingerprints."""

    revision: int
    id_data: str
    ood_data: list[tuple[str, str]]
    match_resolution: bool
    seed: int
    protocol: Protocol
    solver: Literal["kernel", "torch"]
    precision: str
    device: str
    steps: list[str] = []
    shifted_data: list[tuple[str, str]] = []
    calibration_data: str | None = None
    calibration_episodes: int | None = None
    test_data: str | None = None  # a fixed test set
    val_data: str | None = None

    def differences(self, other: Self, what: str = "") -> Iterator[str]:
        if self.device == "cuda":  # there the engine differs from cell to cell anyway
            other = other.model_copy(update={"solver": self.solver})
        return super().differences(other, what)


class DataDescription(BaseModel):
    name: str
    form: str
    split: str | None
    rows: int
    classes: list[str]
    resolution: tuple[int, int] | None
    skipped: dict[str, str]
    published_file: str | None
    cautions: list[str] = []


class DataSets(BaseModel):
    id: DataDescription
    ood: dict[str, DataDescription]
    shifted: dict[str, DataDescription] = {}
    outliers: DataDescription | None = None
    base: DataDescription | None = None
    calibration: DataDescription | None = None
    test: DataDescription | None = None  # the queries of every episode, if they are fixed
    val: DataDescription | None = None


class BackboneRecord(Part, BackboneIdentity):
    """Features that were made elsewhere have only the two fields without a default."""

    descriptive: ClassVar = {"fingerprint", "weights", "probe"}

    saw_test_classes: str
    resolution_matched: str
    image_size: int | None = None
    mean: list[float] | None = None
    std: list[float] | None = None
    crop: float | None = None

    def differences(self, other: Self, what: str = "") -> Iterator[str]:
        if "unknown" in (self.saw_test_classes, other.saw_test_classes):  # it contradicts nothing
            other = other.model_copy(update={"saw_test_classes": self.saw_test_classes})
        if found := list(super().differences(other, what)):
            yield from found
        elif not self.is_same_backbone(other):
            yield f"{what}has other weights, or gives other outputs, there than here"


class HeadRecord(Part):
    descriptive: ClassVar = {"code", "cautions"}

    head: str
    code: str | None  # of a plug-in's source. It counts only where no `Signature` can be compared.
    revision: int = 1
    outliers: str | None  # this and the next two: the fingerprints of the data that it was given
    base: str | None = None
    calibration: str | None = None
    wording: Wording | None = None  # of the classes, if it was given their text
    transductive: bool = False
    options: OptionValues
    per_setting: dict[str, OptionValues] = {}
    confidence_score: str
    ood_score: str
    cautions: list[str] = []

    def differences(self, other: Self, what: str = "") -> Iterator[str]:
        yield from super().differences(other, what)
        if (self.code is None) != (other.code is None):
            yield f"{what}is built in for only one of the two"


class DisjointEpisodes(BaseModel):
    count: int
    ood_counts: dict[str, int]  # for how many of them each OOD set lasts
    fingerprints: Fingerprints


class SettingRecord(Part):
    origin: str
    n_query: int  # of a class; 0 with a fixed test set
    n_ood: dict[str, int]
    query_balance: float | Literal["given"] | None = None
    disjoint: DisjointEpisodes | None = None


class Signature(BaseModel):
    """What a plug-in computes in one cell, however its code is written and whatever it imports.

    A `loss` has the digest of its formula, if it has one, and its values at every stage. `answers`
    are a head's mean metrics on the first episodes. `code` is the digest of a head's source.
    """

    kind: Literal["loss", "answers", "code"]
    digest: str = ""
    values: list[float] = []

    def matches(self, other: "Signature | None") -> bool:
        if other is None or other.kind != self.kind:
            return False
        if self.digest and other.digest and self.digest != other.digest:
            return False
        if not (self.values and other.values):
            return self.digest == other.digest
        # Another processor's rounding may change a few answers.
        tolerances = {"loss": (1e-6, 0), "answers": (0, 5e-4), "code": (2e-3, 0)}[self.kind]
        is_same_size = len(self.values) == len(other.values)
        return is_same_size and np.allclose(self.values, other.values, *tolerances)


class PlannedCell(BaseModel):
    backbone: str
    head: str
    n_way: int
    n_shot: int
    n_episodes: int
    engines: list[str] = []  # those that fitted it; none for a head without a solver
    steps: list[str] = []  # as they were fitted for it, if any had to be
    signature: Signature | None = None

    @property
    def cell(self) -> Cell:
        return Cell(self.backbone, self.head, self.n_way, self.n_shot)


def planned_cells(counts: dict[Cell, int], known: Iterable[PlannedCell] = ()) -> list[PlannedCell]:
    """With what is `known` of each."""
    planned = {cell: PlannedCell(**cell._asdict(), n_episodes=n) for cell, n in counts.items()}
    for earlier in known:
        if own := planned.get(earlier.cell):
            own.engines = sorted({*own.engines, *earlier.engines})
            own.steps = own.steps or earlier.steps
            own.signature = earlier.signature or own.signature
    return list(planned.values())


class Sweep(BaseModel):
    of: str  # its head, without the swept options
    options: tuple[str, ...]
    values: dict[str, dict[str, str]]  # by member, then by option


class Run(BaseModel):
    """One command that worked on the folder."""

    started: str
    shard: str
    config: dict[str, Any]  # as its config.yaml was
    sweeps: list[Sweep] = []
    versions: dict[str, str]
    system: str
    device: str
    device_name: str
    threads: int


class Provenance(Record):
    kind: ClassVar[Kind] = EPISODES
    remedy: ClassVar[str] = "Restore it, or run again in a new folder."

    format_version: int = 3
    experiment: ExperimentRecord
    data: DataSets
    backbones: dict[str, BackboneRecord]
    heads: dict[str, HeadRecord]
    settings: dict[str, SettingRecord]
    episode_fingerprints: dict[str, dict[str, Fingerprints]]  # by setting, then by episode count
    cells: list[PlannedCell]
    runs: list[Run]

    @classmethod
    def upgrade(cls, content: dict[str, Any], version: int) -> dict[str, Any]:
        if version >= 3:
            return content
        for head in content["heads"].values():
            head["cautions"] = []
            if head.get("uses_other_images"):
                head["cautions"].append(_USES_OTHER_IMAGES)
            if head["head"] == "reedl" and not head["code"] and "revision" not in head:
                head["cautions"].append(_WRONG_WEIGHTS)
        has_extracted = content["runs"][0]["config"].get("backbone")
        if has_extracted and content["experiment"]["device"] == "cuda":
            for backbone in content["backbones"].values():
                backbone["extraction_precision"] = "float16"
        for cell in content["cells"]:
            head = content["heads"][cell["head"]]
            if not cell.get("engines") and "evidence" in head["options"]:
                cell["engines"] = [content["experiment"]["solver"]]
            if head["code"]:
                values = head.get("probe") or []
                cell["signature"] = {"kind": "code", "digest": head["code"], "values": values}
        return content

    @property
    def counts(self) -> dict[Cell, int]:
        return {c.cell: c.n_episodes for c in self.cells}

    @property
    def planned(self) -> dict[Cell, PlannedCell]:
        return {c.cell: c for c in self.cells}

    @property
    def shifts(self) -> list[str]:
        return list(self.data.shifted)

    @property
    def sweeps(self) -> list[Sweep]:
        return [sweep for run in self.runs for sweep in run.sweeps]

    @property
    def heads_named_alone(self) -> set[str]:
        """Those that some command asked for outside a sweep."""
        return {HeadSpec(**x).label for run in self.runs for x in run.config["heads"]}

    def cautions(self, cell: Cell, column: Column) -> Iterator[str]:
        """What the folder says may flatter or spoil a cell's figures in this column."""
        inside = self.data.id
        other = self.data.ood.get(column.ood)
        if column.shift and not Corruption.labelled(column.shift):
            other = self.data.shifted[column.shift]
        for data in [inside] if other is None or other == inside else [inside, other]:
            yield from (f"{data.name}: {text}" for text in data.cautions)
        yield from (f"{cell.head}: {text}" for text in self.heads[cell.head].cautions)

    def is_transductive(self, head: str) -> bool:
        return self.heads[head].transductive

    def own_score(self, head: str, metric: str) -> str:
        record = self.heads[head]
        return own_score(metric, record.confidence_score, record.ood_score)

    def differences(self, other: "Provenance") -> Iterator[str]:
        """What keeps the two from being one experiment."""
        if found := list(self.stated_differences(other)):
            yield from found
            return
        yield from (f"{cell} gives other outputs there than here" for cell in self.edited(other))
        for name, ours in self.heads.items():
            has_other_source = name in other.heads and ours.code != other.heads[name].code
            cells = {cell for cell in self.counts if cell.head == name}
            if has_other_source and (unchecked := cells - other.counts.keys()):
                yield (
                    f"the code of head '{name}' has been edited since {min(unchecked)} was stored. "
                    "If that changed nothing, show it by a run that includes that cell"
                )

    def stated_differences(self, other: "Provenance") -> Iterator[str]:
        """Those that do not take running a plug-in to find."""
        if found := list(self.experiment.differences(other.experiment)):
            yield from found
            return  # everything below follows from that
        for kind in ("backbones", "heads", "settings"):
            ours, theirs = getattr(self, kind), getattr(other, kind)
            for name in filter(theirs.__contains__, ours):
                yield from ours[name].differences(theirs[name], f"{kind[:-1]} '{name}' ")

    def edited(self, other: "Provenance") -> list[Cell]:
        """The cells of both whose plug-ins have other signatures."""
        theirs = other.planned
        return [
            cell
            for cell, ours in self.planned.items()
            if ours.signature
            and cell in theirs
            and not ours.signature.matches(theirs[cell].signature)
        ]

    def merged(self, later: "Provenance") -> "Provenance":
        fingerprints = self.episode_fingerprints | {
            setting: self.episode_fingerprints.get(setting, {}) | by_count
            for setting, by_count in later.episode_fingerprints.items()
        }
        return Provenance(
            experiment=later.experiment,
            data=self.data.model_copy(update={key: data for key, data in later.data if data}),
            backbones=self.backbones | later.backbones,
            heads=self.heads | later.heads,
            settings=self.settings | later.settings,
            episode_fingerprints=fingerprints,
            cells=planned_cells(self.counts | later.counts, self.cells + later.cells),
            runs=self.runs + later.runs,
        )

    def without(self, dropped: set[Cell]) -> "Provenance":
        kept = {cell: n for cell, n in self.counts.items() if cell not in dropped}
        used = {
            "backbones": {cell.backbone for cell in kept},
            "heads": {cell.head for cell in kept},
            "settings": {cell.setting for cell in kept},
        }
        parts = {
            kind: {name: part for name, part in getattr(self, kind).items() if name in names}
            for kind, names in used.items()
        }
        return self.model_copy(update=parts | {"cells": planned_cells(kept, self.cells)})
