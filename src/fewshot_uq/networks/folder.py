"""Claiming a folder for an experiment, without mixing it up with what the folder holds."""

from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from fewshot_uq.benchmark.config_files import config_text
from fewshot_uq.errors import InputError, listed
from fewshot_uq.files import write_text
from fewshot_uq.networks.checkpoint import read_checkpoint
from fewshot_uq.networks.job import Job
from fewshot_uq.progress import log
from fewshot_uq.results import networks as stored
from fewshot_uq.results.provenance import NETWORK_RECORD, differences


def check_usable(out: Path) -> None:
    """Refuse a folder where an experiment would overwrite files that it did not write."""
    if out.exists() and not out.is_dir():
        raise InputError(f"{out} is a file. Give a folder as --out.")
    is_ours = (out / NETWORK_RECORD).exists() or any(
        out.glob(f"{stored.NETWORKS_FOLDER}/*/*/seed-*/{stored.CHECKPOINT_NAME}")
    )
    if (taken := [name for name in stored.OUR_NAMES if (out / name).exists()]) and not is_ours:
        raise InputError(
            f"{out} is not a network experiment's folder, yet holds {listed(taken)}. "
            "Choose another --out."
        )


def row_of(job: Job) -> stored.Row:
    first, method = job.config.seed, job.method
    return stored.Row(
        data=job.data.title,
        method=job.spec.label,
        seeds=list(range(first, first + job.config.setting_of(job.spec, "seeds"))),
        limits=job.limits,
        training=job.training,
        testing=job.testing,
        outliers=job.data.facts["outliers"]["name"] if method.needs_outliers else None,
        confidence_score=method.confidence_score,
        ood_score=method.ood_score,
        note=job.config.note,
    )


def refuse_other_training(job: Job, folder: Path) -> None:
    """Only training that this job would itself have done may be kept or continued."""
    earlier = read_checkpoint(folder / stored.CHECKPOINT_NAME) or stored.read_stored(
        stored.Result, folder / stored.RESULT_NAME
    )
    if earlier is None:
        return
    remedy = f"Choose another --out, or delete {folder}."
    if found := list(differences(earlier.training, job.training)):
        raise InputError(f"{job} was trained otherwise: {'; '.join(found[:4])}. {remedy}")
    if job.limits.are_passed_by(earlier.history):
        raise InputError(
            f"{job} has had {len(earlier.history)} epochs, more than these epochs and patience "
            f"allow. {remedy}"
        )


def claim(out: Path, jobs: Sequence[Job]) -> None:
    """Record the jobs, beside the rows of earlier commands that compare with them."""
    out.mkdir(parents=True, exist_ok=True)
    with FileLock(out / ".lock"):
        for job in jobs:
            refuse_other_training(job, job.key.folder_in(out))
        asked = {job.key[:2]: row_of(job) for job in jobs}
        data = {job.data.title: job.data.facts for job in jobs}
        earlier, rows = stored.read_stored(stored.Record, out / NETWORK_RECORD), {}
        for row in earlier.rows if earlier else []:
            if (row.data, row.method) in asked or row.setup == row_of(jobs[0]).setup:
                rows[row.data, row.method] = row
            else:
                log.warning(
                    "%s on %s had other data or settings, so it leaves the table. Its files stay.",
                    row.method,
                    row.data,
                )
        config = jobs[0].config
        (out / "summary.csv").unlink(missing_ok=True)
        stored.Record(
            config=config.model_dump(mode="json"),
            data=(earlier.data if earlier else {}) | data,
            rows=list((rows | asked).values()),
        ).write(out / NETWORK_RECORD)
        write_text(out / "config.yaml", config_text(config))
