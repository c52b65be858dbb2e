"""Threads that share the phases of one computation."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from typing import Self


class Team:
    """Runs each phase's parts side by side, the first on the calling thread.

    An error in the ``with`` block sets `stop`, and the next phase of any team that shares it is cancelled.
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
        others = [self._pool.submit(function, *part) for part in parts[1:]] if self._pool else []
        for part in parts[: len(parts) - len(others)]:
            function(*part)
        for other in others:
            other.result()
