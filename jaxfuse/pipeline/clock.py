"""A clock that stands still while JAX traces and compiles."""

import threading
import time
from typing import Any

import jax.monitoring

# When it stood still, in order and apart.
_pauses: list[tuple[float, float]] = []
_lock = threading.Lock()


def _note(event: str, start_time: float, end_time: float, **_: Any) -> None:
    """Spans arrive as they end, and may overlap: one trace holds others, and threads compile."""
    start, end = start_time, end_time
    if event.startswith("/jax/core/compile/"):
        with _lock:
            while _pauses and _pauses[-1][1] >= start:
                first, last = _pauses.pop()
                start, end = min(start, first), max(end, last)
            _pauses.append((start, end))


jax.monitoring.register_event_time_span_listener(_note)


def working_seconds() -> float:
    with _lock:
        return time.perf_counter() - sum(end - start for start, end in _pauses)
