"""Threads for a run. Whole jobs side by side beat threads within each small operation."""

import os
import re
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import Any

import cv2

# OpenMP takes a list, with a count for each level of nesting.
_ASKED = re.match(r"\s*0*([1-9]\d*)", os.environ.get("OMP_NUM_THREADS", ""))
CORES = min(cv2.getNumberOfCPUs(), int(_ASKED[1]) if _ASKED else 32)


def once[Out](cache: dict[Any, Any], key: object, compute: Callable[[], Out]) -> Out:
    """With a lock for each value, which `cached_property` lacks."""
    if key not in cache:
        with cache.setdefault((key, Lock), Lock()):
            if key not in cache:
                cache[key] = compute()
    return cache[key]


@contextmanager
def pool(workers: int, initializer: Callable[[], object] | None = None) -> Iterator[Executor]:
    """A thread pool that drops its waiting jobs on the way out, so Ctrl-C is prompt."""
    with ExitStack() as stack:
        executor = ThreadPoolExecutor(workers, initializer=initializer)
        stack.callback(executor.shutdown, cancel_futures=True)
        yield executor


def ordered_map[Item, Out](
    function: Callable[[Item], Out], items: Iterable[Item], workers: int, ahead: int = 0
) -> Iterator[Out]:
    """`map` on threads, reading only as far ahead as the threads, or `ahead` items."""
    with pool(workers) as executor:
        pending: deque[Future[Out]] = deque()
        for item in items:
            pending.append(executor.submit(function, item))
            if len(pending) > max(workers, ahead):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def read_ahead[Item](items: Iterable[Item], depth: int) -> Generator[Item]:
    """Run an iterator on a thread of its own, up to `depth` items ahead. None ends it."""
    source = iter(items)
    with pool(1) as executor:
        pending = deque(executor.submit(next, source, None) for _ in range(depth))
        while (item := pending.popleft().result()) is not None:
            pending.append(executor.submit(next, source, None))
            yield item


def delayed[Item](items: Iterable[Item], count: int) -> Iterator[Item]:
    """Each item, once `count` more have been taken."""
    waiting: deque[Item] = deque()
    for item in items:
        waiting.append(item)
        if len(waiting) > count:
            yield waiting.popleft()
    yield from waiting
