"""What a results folder is told about a run."""

import datetime
from collections.abc import Collection, Sequence
from typing import Any

import torch

from fewshot_uq.config.fewshot import Config
from fewshot_uq.data.data_set import DataSet
from fewshot_uq.data.opening import located
from fewshot_uq.fewshot.draws import Draw
from fewshot_uq.fewshot.features import FeatureSource
from fewshot_uq.fewshot.inputs import Inputs
from fewshot_uq.fewshot.lineup import Lineup, NamedHead
from fewshot_uq.methods.base import Needs
from fewshot_uq.methods.dry_run import TriedHeads
from fewshot_uq.methods.registry import code_digest, revision_of
from fewshot_uq.results.pieces import Cell
from fewshot_uq.results.provenance import (
    DataSets,
    DisjointEpisodes,
    ExperimentRecord,
    HeadRecord,
    Provenance,
    Run,
    SettingRecord,
    planned_cells,
)
from fewshot_uq.results.shards import Shard
from fewshot_uq.runtime.devices import environment
from fewshot_uq.runtime.executors import Workers
from fewshot_uq.steps import Step

# Raise it with any change that moves figures, so that old and new ones never share a folder.
FIGURES_REVISION = 1


def resolved_config(
    config: Config, inputs: Inputs, draws: list[Draw], sources: Collection[FeatureSource]
) -> Config:
    """With what the run decided filled in, and usable from any folder."""
    decided: dict[str, Any] = dict.fromkeys(["outliers", "base", "calibration"])
    decided |= {key: data.source for key, data in inputs.unseen.items()}
    decided["backbone"] = tuple(source.spec for source in sources if source.spec) or None
    if len(sizes := {source.record.image_size for source in sources if source.spec}) == 1:
        decided["image_size"] = sizes.pop()
    drawn = [x.test for x in draws if x.test.setting.n_shot or not inputs.test]
    if len(counts := {episodes.count for episodes in drawn}) == 1:
        decided["episodes"] = counts.pop()
    ways = tuple(dict.fromkeys(draw.test.setting.n_way for draw in draws))
    shots = tuple(dict.fromkeys(draw.test.setting.n_shot for draw in draws))
    if len(ways) * len(shots) == len(draws):
        decided |= {"ways": ways, "shots": shots}
    return located(config.model_copy(update=decided))


def _fingerprint(data: DataSet | None) -> str | None:
    return data.screened.fingerprint if data else None


def experiment_record(
    config: Config, inputs: Inputs, draws: list[Draw], steps: Sequence[Step], device: torch.device
) -> ExperimentRecord:
    """A field that is not worked out here takes the option of its name."""
    has_kernel = config.solver == "auto" and device.type in ("cpu", "cuda")
    calibration = None if inputs.test else draws[0].calibration  # on classes of their own
    worked_out = {
        "revision": FIGURES_REVISION,
        "id_data": inputs.inside.screened.fingerprint,
        "ood_data": [(label, _fingerprint(data)) for label, data in inputs.ood.items()],
        "solver": "kernel" if has_kernel else "torch",
        "device": device.type,
        "steps": list(map(str, steps)),
        "shifted_data": [(label, _fingerprint(data)) for label, data in inputs.shifted.items()],
        "calibration_data": _fingerprint(inputs.calibration) if calibration else None,
        "calibration_episodes": calibration.count if calibration else None,
        "test_data": _fingerprint(inputs.test),
        "val_data": _fingerprint(inputs.val),
    }
    as_given = config.model_dump(include=set(ExperimentRecord.model_fields) - set(worked_out))
    return ExperimentRecord.model_validate(as_given | worked_out)


def head_record(
    head: NamedHead, transductive: bool, inputs: Inputs, source: FeatureSource
) -> HeadRecord:
    needs = Needs.of_any(head.variants)
    return HeadRecord(
        head=head.spec.head.rpartition(":")[2],
        code=code_digest(head.usual),
        revision=revision_of(head.usual),
        outliers=_fingerprint(inputs.outliers) if needs.outliers else None,
        base=_fingerprint(inputs.base) if needs.base else None,
        calibration=_fingerprint(inputs.calibration) if needs.calibration else None,
        wording=source.text[0].wording if needs.text else None,
        transductive=transductive,
        options=head.options,
        per_setting=head.options_per_setting,
        confidence_score=head.usual.confidence_score,
        ood_score=head.usual.ood_score,
    )


def _setting_record(draw: Draw, ood_labels: list[str]) -> SettingRecord:
    episodes = draw.test
    sizes = [rows.shape[1] for rows in episodes.take(range(1)).ood]
    record = SettingRecord(
        origin=episodes.origin,
        n_query=episodes.setting.n_query,
        n_ood=dict(zip(ood_labels, sizes, strict=True)),
    )
    if episodes.is_imbalanced:
        record.query_balance = episodes.query_balance or "given"
    if draw.disjoint:
        record.disjoint = DisjointEpisodes(
            count=draw.disjoint.count,
            ood_counts=dict(zip(ood_labels, draw.disjoint_ood_counts, strict=True)),
            fingerprints=draw.disjoint.fingerprints(),
        )
    return record


def _data_record(inputs: Inputs) -> DataSets:
    return DataSets.model_validate(
        {
            "id": inputs.inside.description(),
            "ood": {label: data.description() for label, data in inputs.ood.items()},
            "shifted": {label: data.description() for label, data in inputs.shifted.items()},
            **{key: data.description() for key, data in (inputs.unseen | inputs.fixed).items()},
        }
    )


def run_record(config: Config, lineup: Lineup, shard: Shard, workers: Workers) -> Run:
    return Run(
        started=datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        shard=str(shard),
        config=config.model_dump(mode="json", exclude_none=True),
        sweeps=lineup.sweeps,
        **environment(workers.device, workers.executor.device_name(workers.device)),
    )


def provenance_of(
    experiment: ExperimentRecord,
    run: Run,
    *,
    inputs: Inputs,
    sources: Collection[FeatureSource],
    lineup: Lineup,
    heads: TriedHeads,
    draws: list[Draw],
) -> Provenance:
    tests = [draw.test for draw in draws]
    transductive = {label: head.transductive for (label, _), head in heads.items()}
    counts = {
        Cell(source.label, head, *test.setting[:2]): test.count
        for source in sources
        for test in tests
        for head in lineup.heads
    }
    return Provenance(
        experiment=experiment,
        data=_data_record(inputs),
        backbones={source.label: source.record for source in sources},
        heads={
            label: head_record(head, transductive[label], inputs, next(iter(sources)))
            for label, head in lineup.heads.items()
        },
        settings={x.test.setting.name: _setting_record(x, list(inputs.ood)) for x in draws},
        episode_fingerprints={x.setting.name: {str(x.count): x.fingerprints()} for x in tests},
        cells=planned_cells(counts),
        runs=[run],
    )
