"""Keeps LAPACK, which JAX calls for the SVD on a CPU, to one thread.

On matrices this small its threads gain nothing, and they spin while they wait: on a busy machine
that makes dictionary learning many times slower.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_limit = ExitStack()
_users = 0


@functools.cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  JAX takes its LAPACK from SciPy, so that must be loaded.

    return ThreadpoolController()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """The setting belongs to the process, so the last of several users restores it."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
