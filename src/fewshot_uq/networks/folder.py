"""Claiming a folder for an experiment, without mixing it up with what the folder holds."""

from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace

from fewshot_uq.networks.job import Job
from fewshot_uq.results import networks as stored
from fewshot_uq.results.store import (
    CHECKPOINT_NAME,
    NETWORKS,
    SUMMARY_NAME,
    locked,
    refuse_other_training,
)
from fewshot_uq.runtime.errors import listed
from fewshot_uq.runtime.progress import log
from fewshot_uq.training.checkpoint import Checkpoint, read_checkpoint


def is_done(job: Job, out: Path) -> bool:
    folder = job.key.folder_in(out)
    has_scores = (folder / stored.SCORES_NAME).exists()
    return stored.finished_result(job.row, folder) is not None and has_scores


class EarlierTraining:
    """What a job's folder holds of it. The checkpoint is read again only if it has changed."""

    def __init__(self, job: Job, out: Path) -> None:
        self.job = job
        self.folder = job.key.folder_in(out)
        self.path = self.folder / CHECKPOINT_NAME
        self._read: dict[int, Checkpoint | None] = {}  # by the file's time

    def _refuse_other(self, checkpoint: Checkpoint | None) -> None:
        earlier: object = checkpoint
        if not earlier and (result := stored.Result.read(self.folder / stored.RESULT_NAME)):
            earlier = SimpleNamespace(training=result.training.as_json(), history=result.history)
        if earlier:
            training, limits = self.job.row.training.as_json(), self.job.row.limits
            refuse_other_training(earlier, training, limits, str(self.job), self.folder)

    def check(self) -> None:
        """By the result if that is the later file, so that few checkpoints wait in memory."""
        if _changed_at(self.folder / stored.RESULT_NAME) >= _changed_at(self.path):
            self._refuse_other(None)
        else:
            self._read = {_changed_at(self.path): self.take()}

    def take(self) -> Checkpoint | None:
        checkpoint = self._read.pop(_changed_at(self.path), None) or read_checkpoint(self.path)
        self._refuse_other(checkpoint)
        return checkpoint


def _changed_at(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0


def _kept(row: stored.Row, asked: stored.Row | None, setup: str, out: Path) -> stored.Row | None:
    """What becomes of an earlier command's row, given the one now asked for in its place."""
    done = {key.seed for key in row.networks if stored.finished_result(row, key.folder_in(out))}
    if asked is None and row.setup == setup and done == set(row.seeds):
        return row
    others = {"seeds", "note"}
    if asked and row.model_dump(exclude=others) == asked.model_dump(exclude=others):
        return asked.model_copy(update={"seeds": sorted({*done, *asked.seeds})})
    if left := done - set(asked.seeds if asked else ()):
        why = "left out of the table, as unfinished or of other settings. The files stay"
        log.warning("%s on %s, seed(s) %s: %s.", row.method, row.data, listed(sorted(left)), why)
    return asked


def record(out: Path, jobs: Sequence[Job]) -> None:
    """Enter the jobs in the folder's record, beside the finished work that compares with them."""
    with locked(out):
        asked = {job.key[:2]: job.row for job in jobs}
        earlier = stored.NetworkRecord.read(out / NETWORKS.record)
        data, earlier_rows = (earlier.data, earlier.rows) if earlier else ({}, [])
        setup = jobs[0].row.setup
        rows = [_kept(x, asked.pop((x.data, x.method), None), setup, out) for x in earlier_rows]
        (out / SUMMARY_NAME).unlink(missing_ok=True)
        stored.NetworkRecord(
            config=stored.LastConfig(**jobs[0].config.model_dump(mode="json")),
            data=data | {job.data.title: job.data.record for job in jobs},
            rows=[*filter(None, rows), *asked.values()],
        ).save(out, jobs[0].config)
