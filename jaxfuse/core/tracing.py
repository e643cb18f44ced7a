"""What lets one function serve both known values and JAX's tracers. It imports no array library."""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any


def is_traced(*values: Any) -> bool:
    return any(isinstance(x, sys.modules["jax"].core.Tracer) for x in _candidates(values))


def namespace(*values: Any) -> Any:
    """`jax.numpy` if any of the values holds a JAX array, and otherwise NumPy."""
    uses_jax = any(isinstance(x, sys.modules["jax"].Array) for x in _candidates(values))
    name = "jax.numpy" if uses_jax else "numpy"
    return sys.modules.get(name) or importlib.import_module(name)


def holder(*values: Any) -> Any:
    """`jax.numpy` if any is traced. Known values are held by NumPy, whichever made them."""
    return namespace(*values) if is_traced(*values) else namespace()


def _candidates(values: Any) -> list[Any]:
    """The leaves that may be JAX's. Testing for that is slow, and this is called often."""
    leaves = sys.modules["jax"].tree_util.tree_leaves(values) if "jax" in sys.modules else []
    return [leaf for leaf in leaves if type(leaf).__module__ not in ("builtins", "numpy")]


def surely(condition: Any) -> bool:
    """For shortcuts: false while the condition is not known."""
    return not is_traced(condition) and bool(condition)


def select[Result](
    condition: Any, then: Callable[[], Result], otherwise: Callable[[], Result]
) -> Result:
    """`if`, also for a traced condition. Both branches then give the same shapes."""
    if not is_traced(condition):
        return then() if condition else otherwise()
    import jax

    def typed(leaf: Any) -> Any:
        array = jax.numpy.asarray(leaf)
        return array if array.dtype == bool else array.astype("float32")

    branches = (lambda b=branch: jax.tree.map(typed, b()) for branch in (then, otherwise))
    return jax.lax.cond(condition, *branches)


def choose[Result](condition: Any, first: Result, second: Result) -> Result:
    """`select`, between values that are at hand."""
    return select(condition, lambda: first, lambda: second)


def statistic[Result](function: Callable[..., Result]) -> Callable[..., Result]:
    """For a measurement of arrays that steers later work. Keywords must be constants.

    It has no gradient, and `vmap` takes one item at a time, so that `select` still skips work.
    """

    @functools.cache
    def compiled(**constants: Any) -> Callable[..., Result]:
        import jax

        return jax.jit(jax.custom_batching.sequential_vmap(lambda x: function(*x, **constants)))

    @functools.wraps(function)
    def call(*arrays: Any, **constants: Any) -> Result:
        if not is_traced(arrays):
            return function(*arrays, **constants)
        return compiled(**constants)(sys.modules["jax"].lax.stop_gradient(arrays))

    return call


def each(function: Callable[[Any], Any], items: Any) -> Any:
    """The function's results for each item along the first axis, stacked."""
    if (xp := namespace(items)).__name__ == "numpy":
        return xp.stack([function(item) for item in items])
    return sys.modules["jax"].lax.map(function, items)
