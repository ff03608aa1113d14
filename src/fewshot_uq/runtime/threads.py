"""Running work on threads, in order and without running far ahead."""

import random
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

import numpy as np
import torch

Job = TypeVar("Job")
Result = TypeVar("Result")

_drawing = threading.RLock()


@contextmanager
def seeded_alone(seed: int = 0) -> Iterator[None]:
    """For a user's code that draws from the global generators. They are left as they were."""
    gpus = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else ()
    with _drawing, torch.random.fork_rng(gpus):
        python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
        random.seed(seed)
        np.random.seed(seed % 2**32)  # noqa: NPY002
        for generator in [torch.default_generator, *torch.cuda.default_generators]:
            generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)  # noqa: NPY002


def run_ahead(started: Iterable[Job], count: int) -> Iterator[Job]:
    """The same jobs, each once `count` have been started, if there are so many left."""
    pending: deque[Job] = deque()
    for job in started:
        pending.append(job)
        if len(pending) >= count:
            yield pending.popleft()
    while pending:
        yield pending.popleft()


def ordered_map(
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    threads: int,
    prepare_thread: Callable[[], object] | None = None,
) -> Generator[Result, None, None]:
    """Like `Executor.map`, but holds two jobs a thread at most, so memory stays flat."""
    executor = ThreadPoolExecutor(threads, initializer=prepare_thread)
    started = (executor.submit(function, job) for job in jobs)
    try:
        yield from map(Future.result, run_ahead(started, 2 * threads))
    finally:
        executor.shutdown(cancel_futures=True)


class unlocked_cached_property(Generic[Result]):
    """Before Python 3.12, `functools.cached_property` lets only one thread compute at a time."""

    def __init__(self, compute: Callable[[Any], Result]) -> None:
        self.compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Result:
        if instance is None:
            return self  # type: ignore[return-value]
        value = instance.__dict__[self.compute.__name__] = self.compute(instance)
        return value
