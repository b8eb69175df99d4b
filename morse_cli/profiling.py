"""Time spent in each stage, summed over threads, for `morse bench`."""

import threading
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from time import thread_time_ns
from typing import Any

nanoseconds = Counter[str]()
# A GPU runs behind the thread that feeds it, so only its own events can time it. Off unless a list.
gpu_events: list[tuple[str, Any, Any]] | None = None
_lock = threading.Lock()


@contextmanager
def timed(name: str, device: Any = None) -> Iterator[None]:
    """Counts the calling thread's processor time, so waiting for another stage costs nothing."""
    events = gpu_events if device and device.type == "cuda" else None
    started, begun = thread_time_ns(), events is not None and _gpu_event()
    try:
        yield
    finally:
        with _lock:
            nanoseconds[name] += thread_time_ns() - started
        if events is not None:
            events.append((name, begun, _gpu_event()))


def _gpu_event() -> Any:
    import torch

    (event := torch.cuda.Event(enable_timing=True)).record()
    return event


def timed_items[Item](name: str, items: Iterable[Item]) -> Iterator[Item]:
    return iter(timed(name)(partial(next, iter(items), None)), None)
