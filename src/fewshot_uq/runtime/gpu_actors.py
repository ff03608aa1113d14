"""A Ray cluster's GPUs, each with a process of its own.

Ray would give a task's worker another CUDA_VISIBLE_DEVICES from one task to the next, but CUDA
reads that only once. An actor keeps its GPU for life.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from fewshot_uq.runtime.devices import device_name, fault_of, free_gpu_memory
from fewshot_uq.runtime.errors import first_line

Result = TypeVar("Result")

RETRIES = 5  # of a job whose worker dies
_GRACE_SECONDS = 20  # for the other actors to start, once one has: others may hold their GPUs


class Gpu(NamedTuple):
    name: str
    free_memory: int


class NoUsableGpu(RuntimeError):
    """The message is the last one's fault."""


def _probe() -> Gpu | str:
    """This process's GPU, or its fault. Ray counts Apple's and Intel's as `GPU` too."""
    device = torch.device("cuda")
    return fault_of("cuda") or Gpu(device_name(device), free_gpu_memory(device))


class _Actor:
    def __init__(self, probe: Callable[[], Gpu | str]) -> None:
        self.found = probe()

    def report(self) -> Gpu | str:
        return self.found

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(*arguments)


class GpuActors:
    """An actor takes calls in order. So a report that is asked for ahead of each job comes when
    the job before is done, and says that the actor is alive, sound and ready for one more.
    """

    def __init__(self, ray: Any) -> None:
        self.ray = ray
        self._all: list[Any] = []  # a faulty one stays, or its GPU would be handed out again
        self._by_report: dict[Any, Any] = {}  # those that are not known to be dead or faulty
        self._working: set[Any] = set()  # those that have had a job, and are replaced if they die

    def _add(self) -> None:
        actor = self.ray.remote(num_cpus=1, num_gpus=1)(_Actor).remote(_probe)
        self._all.append(actor)
        self._by_report[actor.report.remote()] = actor

    def _drop(self, actor: Any) -> None:
        """Ray's own restart would keep its jobs waiting for a machine that may never return."""
        self._by_report = {key: x for key, x in self._by_report.items() if x is not actor}
        if actor in self._working:
            self._working.remove(actor)
            self._add()

    def _read(self, report: Any) -> Gpu | str:
        try:
            return self.ray.get(report)
        except self.ray.exceptions.RayActorError as error:
            return first_line(error)

    def _next_ready(self) -> Any:
        """A sound actor's report."""
        while self._by_report:
            (report,), _ = self.ray.wait(list(self._by_report))
            if isinstance(found := self._read(report), Gpu):
                return report
            self._drop(self._by_report[report])
        raise NoUsableGpu(found)

    def claim(self, count: int) -> list[Gpu]:
        """Start so many actors, and return the sound GPUs that they get: at least one."""
        for _ in range(count):
            self._add()
        self._next_ready()
        reports = list(self._by_report)
        come, _ = self.ray.wait(reports, num_returns=len(reports), timeout=_GRACE_SECONDS)
        return [found for found in map(self._read, come) if isinstance(found, Gpu)]

    def start(
        self, function: Callable[..., Result], *arguments: Any, retries: int = RETRIES
    ) -> Callable[[], Result]:
        """On the first GPU with room. Returns a function that waits for the result."""
        report = self._next_ready()  # first, since it may replace `_by_report`
        actor = self._by_report.pop(report)
        self._by_report[actor.report.remote()] = actor
        self._working.add(actor)
        started = actor.call.remote(function, *arguments)

        def result() -> Result:
            try:
                return self.ray.get(started)
            except self.ray.exceptions.RayActorError:
                if not retries:
                    raise
            self._drop(actor)
            return self.start(function, *arguments, retries=retries - 1)()

        return result

    def release(self) -> None:
        while self._all:
            self.ray.kill(self._all.pop())
