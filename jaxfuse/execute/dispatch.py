"""Tiles of work onto every core, a GPU or several devices."""

import functools
import itertools
import os
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from jaxfuse.core.executor import Kernel
from jaxfuse.execute.compiling import tuned_jit

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def ahead(items: Iterable[Any], count: int) -> Iterator[Any]:
    """The items, with so many more already started."""
    started: deque[Any] = deque()
    for item in items:
        started.append(item)
        if len(started) > count:
            yield started.popleft()
    yield from started


@functools.cache
def _sharded(kernel: Kernel) -> Kernel:
    """The kernel over a stack of tiles, one on each device."""

    def on_device(shared: Any, stacked: Any) -> Any:
        result = kernel(shared, *jax.tree.map(lambda leaf: leaf[0], stacked))
        return jax.tree.map(lambda leaf: leaf[None], result)

    split = PartitionSpec("tiles")
    mesh = Mesh(np.array(jax.local_devices()), ("tiles",))
    return tuned_jit(
        jax.shard_map(
            on_device,
            mesh=mesh,
            in_specs=(PartitionSpec(), split),
            out_specs=split,
            check_vma=False,
        )
    )


def dispatch(kernel: Kernel, shared: Any, tiles: Iterator[tuple[Any, ...]]) -> Iterator[Any]:
    """Yield `kernel(shared, *tile)` as NumPy arrays, in order, with few tiles in memory.

    XLA runs the solvers' loops on one core, so on a CPU each core gets a thread of its own.
    """
    devices = jax.local_device_count()
    compiled = tuned_jit(kernel) if devices == 1 else _sharded(kernel)

    # The caller may have set this for its own thread alone.
    is_wide = jax.dtypes.canonicalize_dtype(float) == np.float64

    def run(group: list[Any]) -> list[Any]:
        with jax.enable_x64(is_wide):
            return on_devices(group)

    def on_devices(group: list[Any]) -> list[Any]:
        if devices == 1:
            return [jax.tree.map(np.asarray, compiled(shared, *group[0]))]
        filled = group + group[:1] * (devices - len(group))
        stacked = jax.device_get(compiled(shared, jax.tree.map(lambda *x: np.stack(x), *filled)))
        return [jax.tree.map(itemgetter(device), stacked) for device in range(len(group))]

    # Elsewhere, a second thread sends the next tile while the device works.
    threads = CORES if devices == 1 and jax.default_backend() == "cpu" else 2
    pool = ThreadPoolExecutor(threads)
    groups = iter(lambda: list(itertools.islice(tiles, devices)), [])
    try:
        for future in ahead((pool.submit(run, group) for group in groups), 4 * threads):
            yield from future.result()
    finally:
        pool.shutdown(cancel_futures=True)
