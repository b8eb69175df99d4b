"""Time spent in each stage, summed over threads, for `morse bench`."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from time import thread_time_ns
from typing import TypeVar

Item = TypeVar("Item")

nanoseconds = Counter[str]()
_lock = threading.Lock()


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Counts the calling thread's processor time, so waiting for another stage costs nothing."""
    started = thread_time_ns()
    try:
        yield
    finally:
        with _lock:
            nanoseconds[name] += thread_time_ns() - started


def staged(name: str, items: Iterable[Item]) -> Iterator[Item]:
    source = iter(items)
    while True:
        with stage(name):
            item = next(source, None)
        if item is None:
            return
        yield item
