"""The folder of a whole-network experiment: its record, and each trained network's result."""

import json
import math
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, JsonValue, PlainSerializer

from fewshot_uq.metrics.catalogue import Column
from fewshot_uq.results.store import NETWORKS, Record, folder_name
from fewshot_uq.runtime.outputs import NETWORKS_FOLDER
from fewshot_uq.runtime.stored import Stored
from fewshot_uq.training.history import Epoch, Limits

RESULT_NAME, SCORES_NAME = "result.json", "scores.npz"
_BY_NAME = PlainSerializer(lambda fields: fields._asdict())
_WITHOUT_DEFAULTS = PlainSerializer(lambda model: model.model_dump(exclude_defaults=True))


class Key(NamedTuple):
    data: str
    method: str
    seed: int

    def folder_in(self, root: Path) -> Path:
        names = folder_name(self.data), folder_name(self.method), f"seed-{self.seed}"
        return root.joinpath(NETWORKS_FOLDER, *names)

    def __str__(self) -> str:
        return f"{self.method} on {self.data}, seed {self.seed}"


class OwnCode(BaseModel):
    """A user's model or loss, known by what it computes where both versions have `probes`."""

    code: str | None  # the digest of its file
    probes: list[float] = []  # a model's outputs and gradients in training; a loss's at every stage

    def or_earlier(self, earlier: Self | None) -> Self:
        """The earlier record, if that is of the same computation."""
        if earlier is None:
            return self
        if self.probes and earlier.probes:
            is_same = len(self.probes) == len(earlier.probes)
            is_same = is_same and np.allclose(self.probes, earlier.probes, 1e-4, 0)
        else:
            is_same = self.model_copy(update={"probes": []}) == earlier
        return earlier if is_same else self


class OwnModel(OwnCode):
    outputs: list[float]  # in testing, to three digits


class OwnLoss(OwnCode):
    values: list[float]  # halfway through annealing, to three digits


class Training(BaseModel):
    """All that decides the course of training but the seed. The limits only cut it short."""

    network: str
    pretrained: bool
    stop_on: str
    validation_share: float
    batch_size: int
    revision: int
    data: str  # a fingerprint, like `outliers`
    outliers: str | None
    pixel_range: list[float]
    noise: float
    augment: list[str]
    method: str
    options: dict[str, Any]
    learning_rate: float
    spread: float | None = None  # of Gaussian classes
    decay_at: list[int] = []
    decay: float | None = None
    model: OwnModel | None = None
    loss: OwnLoss | None = None

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(exclude_defaults=True)


class Testing(BaseModel):
    """What the trained network is tested on, by fingerprint."""

    revision: int
    test: str
    test_classes: list[str]
    ood: dict[str, str]
    without_noise: list[str]
    shift: dict[str, str] = {}
    steps: list[str] = []


class Row(BaseModel):
    """A method on some data, over its seeds."""

    data: str
    method: str
    seeds: list[int]
    limits: Annotated[Limits, _BY_NAME]
    training: Annotated[Training, _WITHOUT_DEFAULTS]
    testing: Annotated[Testing, _WITHOUT_DEFAULTS]
    outliers: str | None  # in words
    confidence_score: str
    ood_score: str
    note: str | None

    @property
    def setup(self) -> str:
        """Equal for rows that one caption describes."""
        own = {"method", "options", "learning_rate", "outliers", "noise", "spread"}
        own |= {"loss", "decay_at", "decay"}
        shared = [self.training.model_dump(exclude=own), self.testing.model_dump()]
        return json.dumps(shared, sort_keys=True)

    @property
    def networks(self) -> list[Key]:
        return [Key(self.data, self.method, seed) for seed in self.seeds]


class Measured(NamedTuple):
    metric: str
    score: str
    ood: str
    value: float | None  # a fraction; None where it is undefined
    shift: str = ""


class _File(Stored):
    format_version: int = 2

    def as_json(self) -> dict[str, Any]:
        return {"format_version": self.format_version} | self.model_dump(exclude_unset=True)


class Result(_File):
    training: Annotated[Training, _WITHOUT_DEFAULTS]
    testing: Annotated[Testing, _WITHOUT_DEFAULTS]
    history: list[Annotated[Epoch, _BY_NAME]]
    metrics: list[Annotated[Measured, _BY_NAME]]
    environment: JsonValue  # versions and device, which are only shown

    @cached_property
    def by_column(self) -> dict[Column, float]:
        return {
            Column(metric, score, ood, shift): math.nan if value is None else value
            for metric, score, ood, value, shift in self.metrics
        }


class DataSet(BaseModel, extra="allow"):
    name: str
    fingerprint: str
    rows: int = 0  # none for outliers that are made up
    classes: list[str] = []
    shape: list[int] = []  # of one input
    backbone: JsonValue = None  # that made its features
    inverted: bool = False
    resampling: str = "bilinear"
    resolution: tuple[int, int] | None = None  # of the images as they were given
    grey: bool = False  # of the training data alone, like the next
    commonest_share: float = 0.0


class DataSets(BaseModel, extra="allow"):
    train: DataSet
    test: DataSet
    ood: dict[str, DataSet]
    outliers: DataSet | None
    cautions: list[str] = []  # for captions: what the user chose, and what was left out
    shift: dict[str, DataSet] = {}


class LastConfig(BaseModel, extra="allow"):
    metrics: list[str]
    show_published: bool


class NetworkRecord(_File, Record):
    kind: ClassVar = NETWORKS

    config: LastConfig
    data: dict[str, DataSets]
    rows: list[Row]

    @classmethod
    def upgrade(cls, content: dict[str, Any], version: int) -> dict[str, Any]:
        if version == 1:  # grey images were known by their one channel
            for train in (data["train"] for data in content["data"].values()):
                if len(shape := train.get("shape", ())) == 3:
                    train.setdefault("grey", shape[0] == 1)
        return content


def finished_result(row: Row, folder: Path) -> Result | None:
    """One network's result, if it is what the row asks for and not left from other settings."""
    result = Result.read(folder / RESULT_NAME)
    if result is None or (result.training, result.testing) != (row.training, row.testing):
        return None
    is_whole = row.limits.stops_after(result.history)
    return result if is_whole and not row.limits.are_passed_by(result.history) else None
