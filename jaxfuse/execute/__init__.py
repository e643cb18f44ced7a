"""The kernels' only tiling, threads, devices and compiler options: see `executor_for`."""

from typing import Any

import jax

from jaxfuse.core.executor import WHOLE, Executor
from jaxfuse.core.tracing import is_traced
from jaxfuse.execute.host import Host
from jaxfuse.execute.resident import Resident

_probe = jax.jit(lambda: 0)


def has_accelerator() -> bool:
    return jax.default_backend() != "cpu"


def executor_for(*values: Any, progress: bool = False, fetches: bool = False) -> Executor:
    """One piece if a value is traced, or if all are constants within a caller's jit.

    `fetches` is for a caller that can work on with a device's arrays, and then calls `fetch`.
    """
    if is_traced(values, _probe()):
        return WHOLE
    return (Resident if fetches and has_accelerator() else Host)(progress)
