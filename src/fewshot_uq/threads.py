"""Running work on threads, in order and without running far ahead."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")


def ordered_map(
    function: Callable[[Job], Result],
    jobs: Iterable[Job],
    threads: int,
    prepare_thread: Callable[[], object] | None = None,
) -> Iterator[Result]:
    """Like `Executor.map`, but holds two jobs a thread at most, so memory stays flat."""
    executor = ThreadPoolExecutor(threads, initializer=prepare_thread)
    pending: deque[Future[Result]] = deque()
    try:
        for job in jobs:
            pending.append(executor.submit(function, job))
            if len(pending) >= 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        executor.shutdown(cancel_futures=True)
