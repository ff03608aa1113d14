"""Running a whole-network experiment into a folder, or finishing one."""

import math
from collections import deque
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from filelock import Timeout

from fewshot_uq.config.networks import SYNTHETIC_OUTLIERS, NetworkConfig
from fewshot_uq.data.opening import located
from fewshot_uq.methods.base import Prediction
from fewshot_uq.methods.registry import build_in_network
from fewshot_uq.metrics.catalogue import METRICS, OF_SHIFTS, check_metrics
from fewshot_uq.networks.folder import EarlierTraining, is_done, record
from fewshot_uq.networks.gaussians import three_gaussians
from fewshot_uq.networks.job import Job, architecture_of, own_model
from fewshot_uq.networks.sources import load_data
from fewshot_uq.networks.testing import measure
from fewshot_uq.networks.training import JobTrainer
from fewshot_uq.results import networks as stored
from fewshot_uq.results.store import NETWORKS, check_usable, locked
from fewshot_uq.runtime.devices import choose_device, environment
from fewshot_uq.runtime.errors import InputError, suggestion
from fewshot_uq.runtime.files import replacing
from fewshot_uq.runtime.outputs import refuse_writing_into
from fewshot_uq.runtime.progress import log
from fewshot_uq.steps import build_steps
from fewshot_uq.steps.conformal import Conformal
from fewshot_uq.training.loop import NotFiniteError


def _check(config: NetworkConfig) -> bool:
    """Refuse what needs no data to be seen. Returns whether any method needs outliers."""
    for step in build_steps(config.steps):
        if not step.is_fitted or isinstance(step, Conformal):
            raise InputError(
                f"{step} is for few-shot episodes. Networks take temperature(value=2)."
            )
    check_metrics(config.metrics)
    scores = Prediction.from_alpha(torch.ones(1, 1, 2)).signed_scores()
    known = [name for name, metric in METRICS.items() if metric.function]
    if config.shift:
        known += OF_SHIFTS
    known += [f"{name}:{score}" for name in known if METRICS[name].positive for score in scores]
    if lacking := [name for name in config.metrics if name not in known]:
        raise InputError(f"Whole networks have no '{lacking[0]}'. {suggestion(lacking[0], known)}")
    in_need = [spec.label for spec in config.methods if build_in_network(spec).head.needs_outliers]
    if in_need and not (config.outliers or config.gaussians):
        raise InputError(
            f"{in_need[0]} needs OOD training data. Set outliers to {SYNTHETIC_OUTLIERS} "
            "or a source that is not tested on."
        )
    return bool(in_need)


def _jobs(config: NetworkConfig, out: Path) -> list[Job]:
    needs_outliers = _check(config)
    data_sets = list(map(three_gaussians, config.gaussians)) or load_data(config, needs_outliers)
    model = own_model(architecture_of(config, data_sets[0]))
    known = stored.NetworkRecord.read(out / NETWORKS.record)
    earlier = {(row.data, row.method): row.training for row in known.rows} if known else {}
    return [
        Job(config, data, spec, config.seed + count, model, earlier.get((data.title, spec.label)))
        for spec in config.methods
        for data in data_sets
        for count in range(config.setting_of(spec, "seeds"))
    ]


def _finish(earlier: EarlierTraining, device: torch.device) -> None:
    job, folder = earlier.job, earlier.folder
    trainer = JobTrainer(job, device)
    history = trainer.train(earlier.path, earlier.take())
    values, arrays = measure(job, trainer.network)
    (folder / stored.RESULT_NAME).unlink(missing_ok=True)  # it vouches for the scores
    with replacing(folder / stored.SCORES_NAME) as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)
    stored.Result(
        training=job.row.training,
        testing=job.row.testing,
        history=history,
        metrics=[
            stored.Measured(*c[:3], None if math.isnan(x) else x, c.shift)
            for c, x in values.items()
        ],
        environment=environment(device),
    ).write(folder / stored.RESULT_NAME)


def _work(
    to_do: Sequence[EarlierTraining], out: Path, device: torch.device
) -> list[NotFiniteError]:
    """Finish the jobs, leaving for last those that another process has. Returns the failures."""
    queue = deque((earlier, False) for earlier in to_do)
    failures = []
    while queue:
        earlier, waits = queue.popleft()
        try:
            with locked(earlier.folder, waits):
                if not is_done(earlier.job, out):
                    _finish(earlier, device)
        except Timeout:
            log.info("%s: another process is at it.", earlier.job)
            queue.append((earlier, True))
        except NotFiniteError as error:
            log.warning("%s failed.", earlier.job)
            failures.append(error)
    return failures


def run_experiment(config: NetworkConfig, out: Path) -> None:
    check_usable(out, NETWORKS)
    device = choose_device(config.device)
    refuse_writing_into(out, config.input_paths())
    jobs = _jobs(located(config), out)
    # What cannot be split, built or continued fails here, before any training.
    jobs[0].data.split(config.validation_share, config.seed)
    with torch.random.fork_rng([]):
        for job in {job.spec.label: job for job in jobs}.values():
            job.build(job.data.train_labels.bincount())
    to_do = [EarlierTraining(job, out) for job in jobs if not is_done(job, out)]
    for earlier in to_do:
        earlier.check()
    record(out, jobs)
    failures = _work(to_do, out, device)
    record(out, jobs)  # another process drops what it finds unfinished
    if failures:
        done = f" {len(jobs) - len(failures)} of the {len(jobs)} networks are done and stored."
        raise InputError(f"{failures[0]}{done if len(jobs) > 1 else ''}") from failures[0]
