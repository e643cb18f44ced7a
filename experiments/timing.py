"""How benchmarks take a time."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax


def one_time(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    jax.block_until_ready(work())
    return time.perf_counter() - start


def best_time(work: Callable[[], object], repeats: int = 5) -> float:
    """Seconds of the fastest of several runs, after one that warms up."""
    one_time(work)
    return min(one_time(work) for _ in range(repeats))


def race(
    ours: Callable[[], object], theirs: Callable[[], object], rounds: int, seconds: float = 10
) -> dict[str, float]:
    """The best of each, taken in turns so that both meet the same load. `seconds` is a cap."""
    times, end = [], time.perf_counter() + seconds
    while len(times) < rounds and (len(times) < 2 or time.perf_counter() < end):
        times.append((one_time(ours), one_time(theirs)))
    return dict(zip(("ours", "theirs"), map(min, zip(*times, strict=True)), strict=True))


def peer_time(work: Callable[[], Any]) -> tuple[float, Any]:
    """Seconds and result of work that compiles nothing. It is repeated only if it is quick."""
    results = []
    seconds = one_time(lambda: results.append(work()))
    return min([seconds, *(one_time(work) for _ in range(3 if seconds < 0.5 else 0))]), results[0]


def compile_time(work: Callable[[], object]) -> float:
    """Seconds that a first call takes beyond a warm one."""
    jax.clear_caches()
    return max(0, one_time(work) - one_time(work))


def process(*command: object, cache: Path) -> tuple[float, float]:
    """Seconds and peak gigabytes of `python -m command`, with this compilation cache."""
    # Through a small process: a direct child would inherit this one's peak memory.
    measure = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    done = subprocess.run(
        [sys.executable, "-c", measure, sys.executable, "-m", *map(str, command)],
        env=os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)},
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    seconds, peak = map(float, done.stdout.split())
    return seconds, peak * (1 if sys.platform == "darwin" else 1024) / 1e9
