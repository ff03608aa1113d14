"""Where each data set's features come from: its own file, or a backbone."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from fewshot_uq.backbones.backbone import Backbone, load_backbone
from fewshot_uq.backbones.extraction import extract
from fewshot_uq.backbones.pixels import decoded_pixels
from fewshot_uq.backbones.precision import quickest_precision
from fewshot_uq.config.backbone import DEFAULT_BACKBONE, BackboneSpec, Precision
from fewshot_uq.config.fewshot import Config
from fewshot_uq.data.class_text import ClassText
from fewshot_uq.data.data_set import DataSet, refuse_mixed_features
from fewshot_uq.data.feature_origin import FeatureOrigin
from fewshot_uq.fewshot.draws import Draw
from fewshot_uq.fewshot.inputs import Inputs
from fewshot_uq.fewshot.text import (
    backbone_specs,
    embedded_text,
    refuse_claim_of_unseen,
    stored_text,
)
from fewshot_uq.methods.base import Classes, Needs
from fewshot_uq.methods.registry import class_of
from fewshot_uq.methods.tasks import ImageTaskBuilder, TaskBuilder
from fewshot_uq.results.provenance import BackboneRecord, Provenance
from fewshot_uq.results.shards import WHOLE, Shard
from fewshot_uq.results.store import EPISODES
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.executors import Workers
from fewshot_uq.runtime.files import text_digest
from fewshot_uq.runtime.progress import log
from fewshot_uq.sampling.episodes import Episodes
from fewshot_uq.solvers.solver import Solver

Builder = TypeVar("Builder", bound=TaskBuilder)


@dataclass(frozen=True)
class Offsets:
    """Where each data set's rows start among the features."""

    outliers: int = 0
    test: int = 0
    calibration: int = 0  # of the support sets that steps are fitted on
    calibration_queries: int = 0
    calibration_text: int = 0  # among the classes' text embeddings
    ood: dict[str, int] = field(default_factory=dict)
    shifted: dict[str, int] = field(default_factory=dict)

    def applied(self, episodes: Episodes, are_for_calibration: bool) -> Episodes:
        """With row numbers among all the features, and no longer within each data set."""
        text, support, query = 0, 0, self.test
        if are_for_calibration:
            text, support, query = self.calibration_text, self.calibration, self.calibration_queries
        return replace(
            episodes,
            classes=episodes.classes + text,
            support=episodes.support + support,
            query=episodes.query + query,
            ood=tuple(map(np.add, episodes.ood, self.ood.values())),
            outliers=None if episodes.outliers is None else episodes.outliers + self.outliers,
            shifted=tuple(map(np.add, episodes.shifted, self.shifted.values())),
        )


@dataclass(frozen=True)
class FeatureSource:
    label: str
    width: int
    record: BackboneRecord
    spec: BackboneSpec | None = None
    loaded: Backbone | None = None  # kept only if it is the run's one backbone
    text: Sequence[ClassText] = ()  # for each of `Inputs.named`

    def features(
        self,
        inputs: Inputs,
        config: Config,
        solver: Solver,
        workers: Workers,
        draws: Sequence[Draw] = (),
    ) -> "Features":
        return Features(self, inputs, config, solver, workers, draws)


@dataclass(frozen=True)
class Features:
    """The data as one backbone's heads get them. Only what a head asks for is ever computed."""

    source: FeatureSource
    inputs: Inputs
    config: Config
    solver: Solver
    workers: Workers
    draws: Sequence[Draw]

    @property
    def _in_episodes(self) -> list[DataSet]:
        """In the order of their rows."""
        return [data for data in self.inputs.distinct if data is not self.inputs.base]

    @property
    def _limit(self) -> tuple[int, int] | None:
        """For the in-distribution images too: otherwise their sharper half would be a cue."""
        return self.inputs.queried.screened.resolution if self.config.match_resolution else None

    @property
    def _dtype(self) -> torch.dtype:
        return getattr(torch, self.config.precision)

    @cached_property
    def _backbone(self) -> Backbone:
        assert self.source.spec is not None
        return self.source.loaded or _loaded(self.source.spec, self.inputs, self.config)

    def _array(self, data: DataSet) -> np.ndarray:
        """(n, D): extracted, from the cache, or the data's own."""
        if not data.pool.has_images:
            return data.pool.items
        executor, device = self.workers
        work = partial(
            extract, self._backbone, device=device, resolution=self._limit, executor=executor
        )
        if not (data is self.inputs.inside and self.inputs.test and self.draws):
            return work(data.screened).items
        # A few support sets may need only a small part of a large training set.
        used = np.unique(np.concatenate([x.test.given["support"].ravel() for x in self.draws]))
        if 2 * len(used) > len(data.pool.labels):
            return work(data.screened).items
        rows = np.zeros((len(data.pool.labels), self.source.width), np.float32)
        if len(used):
            rows[used] = work(data.screened.take(used)).items
        return rows

    def _classes(self, data: DataSet | None) -> Classes | None:
        if data is None:
            return None
        features = torch.from_numpy(self._array(data)).to(self._dtype)
        return Classes(features, self.inputs.layouts[data])

    @cached_property
    def base(self) -> Classes | None:
        return self._classes(self.inputs.base)

    @cached_property
    def calibration(self) -> Classes | None:
        return self._classes(self.inputs.calibration)

    @cached_property
    def offsets(self) -> Offsets:
        inputs = self.inputs
        sizes = [len(data.pool.labels) for data in self._in_episodes]
        starts = dict(zip(self._in_episodes, np.cumsum([0, *sizes]).tolist(), strict=False))
        other_classes = inputs.calibration if inputs.calibration and not inputs.test else None
        return Offsets(
            outliers=starts[inputs.outliers or inputs.inside],
            test=starts[inputs.queried],
            calibration=starts[other_classes or inputs.inside],
            calibration_queries=starts[other_classes or inputs.val or inputs.inside],
            calibration_text=len(inputs.inside.pool.classes) if other_classes else 0,
            ood={label: starts[data] for label, data in inputs.ood.items()},
            shifted={label: starts[data] for label, data in inputs.shifted.items()},
        )

    @cached_property
    def tasks(self) -> TaskBuilder:
        """With the features of every data set as one tensor."""
        arrays = list(map(self._array, self._in_episodes))
        rows = np.concatenate(arrays) if len(arrays) > 1 else arrays[0]
        base_mean = None
        if self.base:
            base_mean = torch.from_numpy(self.base.features.numpy().mean(0, float)).to(self._dtype)
        features = torch.from_numpy(rows).to(self._dtype)
        return self._completed(TaskBuilder(features, self.solver, base_mean))

    def _completed(self, tasks: Builder) -> Builder:
        """With the classes' text, and the validation images unless steps are fitted on them."""
        if text := self.source.text:
            embeddings = torch.from_numpy(np.concatenate([x.embeddings for x in text]))
            tasks = replace(tasks, text=embeddings.to(self._dtype), text_scale=text[0].scale)
        val = self.inputs.val
        if val and not any(draw.calibration for draw in self.draws):
            numbers = np.array(list(map(self.inputs.inside.pool.classes.index, val.pool.classes)))
            rows = self.offsets.calibration_queries + np.arange(len(val.pool.labels))
            tasks = replace(tasks, validation=(rows, numbers[val.pool.labels]))
        return tasks

    @cached_property
    def image_tasks(self) -> ImageTaskBuilder:
        """With the very pixels that features would be extracted from."""
        backbone = self._backbone
        form = backbone.image_size, backbone.interpolation, backbone.crop, backbone.squash
        pixels = tuple(
            decoded_pixels(data, *form, backbone.needed_limit(data.screened, self._limit))
            for data in self._in_episodes
        )
        no_rows = torch.empty(0, self.source.width, dtype=self._dtype)
        tasks = ImageTaskBuilder(no_rows, self.solver, pixels=pixels, backbone=backbone)
        return replace(self._completed(tasks), validation=None)

    def identity(self, needs: Needs) -> list[str]:
        """All that decides the features that a head learns from."""
        limit = self.config.match_resolution and self._limit
        keys = (key for key in ("base", "calibration") if getattr(needs, key))
        data = [self.inputs.unseen[key].screened.fingerprint for key in keys]
        return [
            text_digest(self.source.record.weights_as_used, limit, self.config.precision),
            *data,
        ]


def _loaded(
    spec: BackboneSpec, inputs: Inputs, config: Config, precision: Precision = "float32"
) -> Backbone:
    needs_statistics = not all(class_of(head).sets_statistics for head in config.heads)
    resolution = inputs.inside.screened.resolution
    return load_backbone(spec, config.image_size, resolution, needs_statistics, precision)


def _resolution_matched(inputs: Inputs, config: Config, image_size: int | None) -> str:
    """Whether the backbone saw no OOD set sharper than the in-distribution one."""
    ours = inputs.queried.screened.resolution
    answers = {"yes"}
    for data in inputs.ood.values():
        theirs = data.screened.resolution
        if ours is None or theirs is None or image_size is None:
            answers.add("unknown")
        elif (np.minimum(theirs, image_size) > ours).any():
            if config.match_resolution and not data.pool.has_images:
                raise InputError(
                    f"{data.label} was extracted from sharper images than {inputs.queried.label}, "
                    "which gives it away as OOD. Extract it again with --match and the "
                    "in-distribution source, or choose --no-match-resolution."
                )
            answers.add("yes" if config.match_resolution else "no")
    return next(answer for answer in ("no", "unknown", "yes") if answer in answers)


def _recorded(origin: FeatureOrigin, inputs: Inputs, config: Config) -> BackboneRecord:
    side = origin.image_size and round(origin.image_size / (origin.crop or 1))
    stated = {
        "saw_test_classes": config.saw_test_classes or origin.saw_test_classes or "unknown",
        "resolution_matched": _resolution_matched(inputs, config, side),
    }
    return BackboneRecord.model_validate(dict(origin) | stated)


def wished_precision(config: Config, workers: Workers, shard: Shard = WHOLE) -> Precision:
    """`paper` magnifies rounding, and the CPUs that share a run may be of different kinds."""
    is_shared = shard != WHOLE or not workers.executor.is_local
    if config.protocol == "paper" or (is_shared and workers.device.type == "cpu"):
        return "float32"
    return quickest_precision(workers.device)


def feature_sources(
    inputs: Inputs, config: Config, precision: Precision = "float32", folder: Path | None = None
) -> list[FeatureSource]:
    """One for each backbone. All are loaded and tried now, so that none fails hours later.

    The precision of features that are given, or that `folder` has results of, comes first.
    """
    stored = [data for data in inputs.distinct if not data.pool.has_images]
    seeing = [head.label for head in config.heads if class_of(head).needs_images]
    if seeing and (lacking := [data for data in stored if data is not inputs.base]):
        raise InputError(
            f"{seeing[0]} adapts the backbone, so it needs images, but {lacking[0].label} holds "
            "features. Give the images, or drop that head."
        )
    text = stored_text(inputs, config)
    has_text = any(data.pool.text for data in stored)
    if len(stored) == len(inputs.distinct) and text is not None:
        if config.backbone or config.image_size:
            log.info("The data are features already, so no backbone or image size is used.")
        refuse_mixed_features(stored)
        origin = inputs.inside.pool.origin
        width = inputs.inside.pool.items.shape[1]
        label = origin.backbone or "features"
        record = _recorded(origin, inputs, config)
        if has_text:
            refuse_claim_of_unseen(record.saw_test_classes, label)
        return [FeatureSource(label, width, record, text=text)]
    needs_text = has_text or bool(inputs.named)
    specs = backbone_specs(config, needs_text) or [BackboneSpec(model=DEFAULT_BACKBONE)]
    if stored and len(config.backbone or ()) != 1:
        raise InputError(
            f"{stored[0].label} holds features and the other data images. "
            "Name the one backbone that made the features with --backbone."
        )
    earlier = Provenance.read(folder / EPISODES.record) if folder else None
    sources = []
    for spec in specs:
        if earlier and spec.label in earlier.backbones:
            spec = spec.defaulting_to(earlier.backbones[spec.label].extraction_precision)
        if stored:
            spec = spec.defaulting_to(stored[0].pool.origin.extraction_precision or "float32")
        backbone = _loaded(spec, inputs, config, precision)
        width = backbone.probe.shape[1]
        origin = backbone.origin(inputs.inside.screened)
        refuse_mixed_features(stored, {f"the backbone {spec.label}": (width, origin)})
        about = spec.label, width, backbone.image_size, backbone.precision
        log.info("%s: %d features at %d px, in %s.", *about)
        record = _recorded(origin, inputs, config)
        record.saw_test_classes = spec.saw_test_classes or record.saw_test_classes
        if spec.open_clip:
            refuse_claim_of_unseen(record.saw_test_classes, spec.label)
        own = text or [embedded_text(backbone, x, config, x is inputs.inside) for x in inputs.named]
        loaded = backbone if len(specs) == 1 else None
        sources.append(FeatureSource(spec.label, width, record, backbone.spec, loaded, own))
    return sources
