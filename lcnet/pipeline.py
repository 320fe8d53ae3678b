"""Keeping several pieces of work under way, and taking their results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


class _CallingThread(Executor):
    """Does the work before `submit` returns, which spares the change of thread."""

    def submit(self, function: Callable[..., Result], /, *arguments: Any, **keywords: Any) -> Future[Result]:
        future: Future[Result] = Future()
        future.set_result(function(*arguments, **keywords))
        return future


def executor_for(depth: int) -> Executor:
    """Something to run `depth` calls at once."""
    return ThreadPoolExecutor(depth, "lcnet") if depth > 1 else _CallingThread()


def map_ahead(
    executor: Executor, function: Callable[[Item], Result], items: Iterable[Item], depth: int
) -> Iterator[Result]:
    """As `executor.map`, but with no more than `depth` items taken ahead of the results."""
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) >= depth:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        for future in pending:
            future.cancel()
