"""Threads that share the phases of one computation."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Self


class ThreadPool:
    """Runs each phase's parts side by side. Each thread, the caller's too, takes the next that waits.

    An error in the ``with`` block sets `stop`, and the next phase of any pool that shares it is cancelled.
    """

    def __init__(self, size: int = 1, stop: threading.Event | None = None) -> None:
        self.size = size
        self._stop = stop or threading.Event()
        self._pool = ThreadPoolExecutor(size - 1) if size > 1 else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, *_: object) -> None:
        if error_type is not None:
            self._stop.set()
        if self._pool is not None:
            self._pool.shutdown()

    def run(self, function: Callable[..., object], parts: Sequence[tuple]) -> None:
        """Call ``function(*part)`` for each part, and wait for all."""
        if self._stop.is_set():
            raise CancelledError
        waiting = SimpleQueue[tuple]()
        for part in parts:
            waiting.put(part)

        def work() -> None:
            with suppress(Empty):
                while True:
                    function(*waiting.get_nowait())

        others = [self._pool.submit(work) for _ in parts[1 : self.size]] if self._pool else []
        work()
        for other in others:
            other.result()
