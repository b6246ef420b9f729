"""Runs an iterator in a thread of its own, a bounded number of items ahead."""

import contextlib
import queue
import threading
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

Item = TypeVar("Item")

_END = object()


@contextlib.contextmanager
def prefetched(items: Iterable[Item], ahead: int) -> Iterator[Iterator[Item]]:
    """The thread's error is raised where its item would have come. Leaving stops the thread."""
    ready: queue.SimpleQueue[tuple[Any, BaseException | None]] = queue.SimpleQueue()
    permits = threading.Semaphore(ahead)
    stopping = threading.Event()

    def produce() -> None:
        error = None
        try:
            source = iter(items)
            while permits.acquire() and not stopping.is_set():
                item = next(source, _END)
                if item is _END:
                    break
                ready.put((item, None))
        except BaseException as raised:
            error = raised
        ready.put((_END, error))

    def consume() -> Iterator[Item]:
        while True:
            item, error = ready.get()
            if error is not None:
                raise error
            if item is _END:
                return
            permits.release()
            yield item

    thread = threading.Thread(target=produce, name="prefetch", daemon=True)
    thread.start()
    try:
        yield consume()
    finally:
        stopping.set()
        permits.release()
        thread.join()
