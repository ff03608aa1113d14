"""Where jobs run: on this process's threads, or on a Ray cluster."""

import functools
import os
import sys
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, NamedTuple, Protocol, Self, TypeVar
from unittest import mock

import torch

from fewshot_uq.runtime.devices import choose_device, cpu_instead, device_name, free_gpu_memory
from fewshot_uq.runtime.errors import InputError, first_line, import_extra
from fewshot_uq.runtime.gpu_actors import RETRIES, Gpu, GpuActors, NoUsableGpu
from fewshot_uq.runtime.plugins import MODULE_PREFIX
from fewshot_uq.runtime.threads import ordered_map, run_ahead

Job = TypeVar("Job", contravariant=True)
Result = TypeVar("Result", covariant=True)


class Work(Protocol[Job, Result]):
    """What many jobs share, such as a backbone or the features, and how to do one of them."""

    def to(self, device: torch.device) -> Self: ...

    def __call__(self, job: Job, /) -> Result: ...


@contextmanager
def _kernels_restored() -> Iterator[list[Any]]:
    """Since torch 2.9, each kind of kernel has a precision of its own."""
    backends = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
    kernels = [getattr(x, kind, None) for x in backends for kind in ("matmul", "conv", "rnn")]
    before = {x: x.fp32_precision for x in kernels if x and hasattr(x, "fp32_precision")}
    try:
        yield list(before)
    finally:
        for kernel, precision in before.items():
            kernel.fp32_precision = "none"  # follows its backend's setting again, if it did
            if kernel.fp32_precision != precision:
                kernel.fp32_precision = precision


@contextmanager
def exact_arithmetic() -> Iterator[None]:
    """Float32 without TF32 or bfloat16, on any device. Restores precision and thread count."""
    cudnn = torch.backends.cudnn
    with _kernels_restored() as kernels, ExitStack() as undo:
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        # The older switches must agree. Torch refuses to read one that the caller has overridden.
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        with suppress(RuntimeError):
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        for kernel in kernels:
            kernel.fp32_precision = "ieee"
        yield


class Executor:
    """Jobs run side by side, each on one thread, so no figure depends on the thread count."""

    is_local = True

    def device(self, name: str, precision: str) -> torch.device:
        return choose_device(name, precision)

    def device_name(self, device: torch.device) -> str:
        return device_name(device)

    def free_gpu_memory(self, device: torch.device) -> int:
        return free_gpu_memory(device)

    def map(
        self, work: Work[Job, Result], jobs: Iterable[Job], device: torch.device
    ) -> Generator[Result, None, None]:
        """The results in the order of the jobs."""
        threads = torch.get_num_threads() if device.type == "cpu" else 1
        with exact_arithmetic():
            yield from ordered_map(work.to(device), jobs, threads, lambda: torch.set_num_threads(1))


class Workers(NamedTuple):
    """Where a run's work is done."""

    executor: Executor
    device: torch.device


@functools.lru_cache(maxsize=1)
def _fetched(reference: Any, device: torch.device) -> Any:
    return sys.modules["ray"].get(reference).to(device)


def _do_on_worker(references: list[Any], device: torch.device, job: Any) -> Any:
    torch.set_num_threads(1)
    with exact_arithmetic():
        return _fetched(references[0], device)(job)


def _call(function: Callable[..., Result], *arguments: Any) -> Result:
    return function(*arguments)


class RayExecutor(Executor):
    """Only this process reads images and writes files, so nodes need no shared disk."""

    is_local = False

    def __init__(self, ray: Any) -> None:
        self.ray = ray
        self.actors = GpuActors(ray)
        self.gpus: list[Gpu] = []
        self._call = ray.remote(num_cpus=1, max_retries=RETRIES)(_call)

    def _count(self, resource: str) -> int:
        return int(self.ray.cluster_resources().get(resource, 0))

    def device(self, name: str, precision: str) -> torch.device:
        names = ("auto", "cpu", "cuda") if self._count("GPU") else ("auto", "cpu")
        if name not in names:
            raise InputError(f"This Ray cluster has no device '{name}'. Use --device auto.")
        if name == "cpu" or not self._count("GPU"):
            return torch.device("cpu")
        try:
            self.gpus = self.actors.claim(self._count("GPU"))
        except NoUsableGpu as fault:
            self.actors.release()
            return cpu_instead(name, str(fault))
        return torch.device("cuda")

    def device_name(self, device: torch.device) -> str:
        if device.type == "cuda":
            return ", ".join(sorted({gpu.name for gpu in self.gpus}))
        return self._start_task(device_name, device)()

    def free_gpu_memory(self, device: torch.device) -> int:
        return min(gpu.free_memory for gpu in self.gpus)

    def _start_task(self, function: Callable[..., Result], *arguments: Any) -> Callable[[], Result]:
        """On any CPU. Returns a function that waits for the result."""
        return functools.partial(self.ray.get, self._call.remote(function, *arguments))

    def map(
        self, work: Work[Job, Result], jobs: Iterable[Job], device: torch.device
    ) -> Generator[Result, None, None]:
        for name, module in list(sys.modules.items()):
            if name.startswith(MODULE_PREFIX):  # workers cannot import the user's files
                self.ray.cloudpickle.register_pickle_by_value(module)
        is_on_gpus = device.type == "cuda"
        start = self.actors.start if is_on_gpus else self._start_task
        ahead = 4 * max(1, self._count("GPU" if is_on_gpus else "CPU"))
        shared = [self.ray.put(work)]  # in a list, so that Ray does not unpickle it for every job
        started = (start(_do_on_worker, shared, device, job) for job in jobs)
        try:
            yield from (result() for result in run_ahead(started, ahead))
        except InputError as error:
            raise getattr(error, "cause", error) from None  # without the worker's traceback


def _start_private_cluster(ray: Any) -> None:
    # Without a dashboard Ray's API server only gathers usage statistics, and even with those
    # turned off it asks the cloud's metadata service where it is running. So it is not started.
    with mock.patch(
        "ray._private.node.Node.start_api_server", lambda node, **_: setattr(node, "_webui_url", "")
    ):
        ray.init(
            "local", include_dashboard=False, logging_level="ERROR", _node_ip_address="127.0.0.1"
        )


def _join(ray: Any, address: str) -> None:
    try:
        if address == "local":
            _start_private_cluster(ray)
        else:
            ray.init(address, logging_level="ERROR")
    except (ConnectionError, ValueError) as error:
        raise InputError(f"No Ray cluster is at '{address}': {first_line(error)}") from None


@contextmanager
def open_executor(ray_address: str | None) -> Iterator[Executor]:
    """Threads, or the Ray cluster at an address: `auto` finds one and `local` starts one."""
    if ray_address is None:
        yield Executor()
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    if ray_address == "local":
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on any system: stay on loopback
    ray = import_extra("ray", "--ray")
    with ExitStack() as undo:
        if not ray.is_initialized():
            _join(ray, ray_address)
            undo.callback(ray.shutdown)
        executor = RayExecutor(ray)
        undo.callback(executor.actors.release)
        yield executor
