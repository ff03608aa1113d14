"""Where each data set's features come from: its own file, or a backbone."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from fewshot_uq.backbones.backbone import Backbone, load_backbone
from fewshot_uq.backbones.extraction import extract
from fewshot_uq.config.backbone import DEFAULT_BACKBONE, BackboneSpec
from fewshot_uq.config.fewshot import Config
from fewshot_uq.data.data_set import DataSet, refuse_mixed_features
from fewshot_uq.fewshot.inputs import Inputs
from fewshot_uq.methods.base import Classes, Needs
from fewshot_uq.methods.tasks import TaskBuilder
from fewshot_uq.results.provenance import BackboneRecord
from fewshot_uq.runtime.errors import InputError
from fewshot_uq.runtime.executors import Workers
from fewshot_uq.runtime.files import text_digest
from fewshot_uq.runtime.progress import log
from fewshot_uq.sampling.episodes import Episodes
from fewshot_uq.solvers.solver import Solver


@dataclass(frozen=True)
class Offsets:
    """Where each data set's rows start among the features."""

    inside: int = 0
    outliers: int = 0
    calibration: int = 0
    ood: dict[str, int] = field(default_factory=dict)
    shifted: dict[str, int] = field(default_factory=dict)

    def applied(self, episodes: Episodes, are_for_calibration: bool) -> Episodes:
        """With row numbers among all the features, and no longer within each data set."""
        inside = self.calibration if are_for_calibration else self.inside
        return replace(
            episodes,
            support=episodes.support + inside,
            query=episodes.query + inside,
            ood=tuple(map(np.add, episodes.ood, self.ood.values())),
            outliers=None if episodes.outliers is None else episodes.outliers + self.outliers,
            shifted=tuple(map(np.add, episodes.shifted, self.shifted.values())),
        )


class Features(NamedTuple):
    tasks: TaskBuilder
    offsets: Offsets
    base: Classes | None  # for the heads that learn across tasks
    calibration: Classes | None
    fingerprints: dict[str, str]  # of the backbone, and of the data by config key

    def identity(self, needs: Needs) -> list[str]:
        """All that decides the features that a head learns from."""
        keys = ["backbone", *(key for key in ("base", "calibration") if getattr(needs, key))]
        return [self.fingerprints[key] for key in keys]


@dataclass(frozen=True)
class FeatureSource:
    label: str
    width: int
    record: BackboneRecord
    spec: BackboneSpec | None = None
    loaded: Backbone | None = None  # kept only if it is the run's one backbone

    def _arrays(
        self, inputs: Inputs, config: Config, workers: Workers
    ) -> dict[DataSet, np.ndarray]:
        resolution = inputs.inside.screened.resolution
        backbone = self.loaded
        if self.spec and not backbone:
            backbone = load_backbone(self.spec, config.image_size, resolution)
        # The in-distribution images too: otherwise their sharper half would be a cue.
        limit = resolution if config.match_resolution else None
        return {
            data: extract(backbone, data.screened, workers.device, limit, workers.executor).items
            if backbone and data.pool.has_images
            else data.pool.items
            for data in inputs.distinct
        }

    def features(
        self, inputs: Inputs, config: Config, solver: Solver, workers: Workers
    ) -> Features:
        """Those of every data set, extracted or from the cache, as one tensor."""
        arrays = self._arrays(inputs, config, workers)
        dtype = getattr(torch, config.precision)

        def classes(data: DataSet | None) -> Classes | None:
            if data is None:
                return None
            return Classes(torch.from_numpy(arrays[data]).to(dtype), inputs.layouts[data])

        base, calibration = classes(inputs.base), classes(inputs.calibration)
        base_mean = None
        if inputs.base:
            base_mean = torch.from_numpy(arrays.pop(inputs.base).mean(0, float)).to(dtype)
        starts = dict(
            zip(arrays, np.cumsum([0, *map(len, arrays.values())]).tolist(), strict=False)
        )
        rows = np.concatenate(list(arrays.values())) if len(arrays) > 1 else arrays[inputs.inside]
        offsets = Offsets(
            outliers=starts[inputs.outliers] if inputs.outliers else 0,
            calibration=starts[inputs.calibration] if inputs.calibration else 0,
            ood={label: starts[data] for label, data in inputs.ood.items()},
            shifted={label: starts[data] for label, data in inputs.shifted.items()},
        )
        limit = config.match_resolution and inputs.inside.screened.resolution
        fingerprints = {key: data.screened.fingerprint for key, data in inputs.unseen.items()}
        fingerprints["backbone"] = text_digest(self.record.weights, limit, config.precision)
        tasks = TaskBuilder(torch.from_numpy(rows).to(dtype), solver, base_mean)
        return Features(tasks, offsets, base, calibration, fingerprints)


def _resolution_matched(inputs: Inputs, config: Config, image_size: int | None) -> str:
    """Whether the backbone saw no OOD set sharper than the in-distribution one."""
    ours = inputs.inside.screened.resolution
    answers = {"yes"}
    for data in inputs.ood.values():
        theirs = data.screened.resolution
        if ours is None or theirs is None or image_size is None:
            answers.add("unknown")
        elif (np.minimum(theirs, image_size) > ours).any():
            if config.match_resolution and not data.pool.has_images:
                raise InputError(
                    f"{data.label} was extracted from sharper images than {inputs.inside.label}, "
                    "which gives it away as OOD. Extract it again with --match and the "
                    "in-distribution source, or choose --no-match-resolution."
                )
            answers.add("yes" if config.match_resolution else "no")
    return next(answer for answer in ("no", "unknown", "yes") if answer in answers)


def _recorded(facts: dict[str, Any], inputs: Inputs, config: Config) -> BackboneRecord:
    side = facts.get("image_size") and round(facts["image_size"] / facts.get("crop", 1))
    stated = {
        "saw_test_classes": config.saw_test_classes or facts.get("saw_test_classes", "unknown"),
        "resolution_matched": _resolution_matched(inputs, config, side),
    }
    return BackboneRecord.model_validate(facts | stated)


def feature_sources(inputs: Inputs, config: Config) -> list[FeatureSource]:
    """One for each backbone. All are loaded and tried now, so that none fails hours later."""
    stored = [data for data in inputs.distinct if not data.pool.has_images]
    if len(stored) == len(inputs.distinct):
        if config.backbone or config.image_size:
            log.info("The data are features already, so no backbone or image size is used.")
        refuse_mixed_features(stored)
        facts = inputs.inside.pool.facts
        width = inputs.inside.pool.items.shape[1]
        label = facts.get("backbone", "features")
        return [FeatureSource(label, width, _recorded(facts, inputs, config))]
    if stored and len(config.backbone or ()) != 1:
        raise InputError(
            f"{stored[0].label} holds features and the other data images. "
            "Name the one backbone that made the features with --backbone."
        )
    sources = []
    specs = config.backbone or (BackboneSpec(model=DEFAULT_BACKBONE),)
    for spec in specs:
        backbone = load_backbone(spec, config.image_size, inputs.inside.screened.resolution)
        width = backbone.probe.shape[1]
        facts = backbone.facts(inputs.inside.screened)
        refuse_mixed_features(stored, {f"the backbone {spec.label}": (width, facts)})
        log.info("%s: %d features at %d px.", spec.label, width, backbone.image_size)
        record = _recorded(facts, inputs, config)
        record.saw_test_classes = spec.saw_test_classes or record.saw_test_classes
        loaded = backbone if len(specs) == 1 else None
        sources.append(FeatureSource(spec.label, width, record, spec, loaded))
    return sources
