"""Threads for a run. Whole jobs side by side beat threads within each small operation."""

import os
import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import TypeVar

import cv2

Item = TypeVar("Item")
Out = TypeVar("Out")

# OpenMP takes a list, with a count for each level of nesting.
_ASKED = re.match(r"\s*0*([1-9]\d*)", os.environ.get("OMP_NUM_THREADS", ""))
CORES = min(cv2.getNumberOfCPUs(), int(_ASKED[1]) if _ASKED else 32)


@contextmanager
def pool(workers: int, initializer: Callable[[], object] | None = None) -> Iterator[Executor]:
    """A thread pool that drops its waiting jobs on the way out, so Ctrl-C is prompt."""
    with ExitStack() as stack:
        executor = ThreadPoolExecutor(workers, initializer=initializer)
        stack.callback(executor.shutdown, cancel_futures=True)
        yield executor


def ordered_map(
    function: Callable[[Item], Out], items: Iterable[Item], workers: int
) -> Iterator[Out]:
    """`map` on threads, reading only a little ahead."""
    with pool(workers) as executor:
        pending: deque[Future[Out]] = deque()
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def read_ahead(items: Iterable[Item], depth: int) -> Generator[Item, None, None]:
    """Run an iterator on a thread of its own, up to `depth` items ahead. None ends it."""
    source = iter(items)
    with pool(1) as executor:
        pending = deque(executor.submit(next, source, None) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(executor.submit(next, source, None))
            yield item
