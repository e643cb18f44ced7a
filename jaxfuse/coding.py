"""`sparse_code`: the lasso for any number of patches, on every core."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxfuse.core.basis import factorise
from jaxfuse.core.executor import Windows
from jaxfuse.core.lasso import Solution, lasso
from jaxfuse.core.tracing import is_traced
from jaxfuse.errors import require
from jaxfuse.execute import executor_for
from jaxfuse.methods.paper.settings import Coding


def sparse_code(
    patches: Any,
    dictionary: Any,
    lam: Any = Coding.lam,
    *,
    tolerance: Any = Coding.tolerance,
    max_steps: Any = Coding.max_steps,
    chunk: int | None = Coding.chunk,
) -> Solution:
    """Minimise ½‖x − Dα‖² + lam ‖α‖₁ for each row x of `patches`.

    Args:
        patches: (N, n), one patch in each row. The work is in float32, unless these are float64
            and JAX's 64-bit mode is on.
        dictionary: D, (n, k), with one atom in each column.
        lam: the positive weight of the penalty. Changing it compiles nothing.
        tolerance: the relative duality gap at which a patch has converged.
        max_steps: the ADMM steps after which a patch is returned as not converged.
        chunk: patches solved in one call of the kernel; by default sized for the device.

    Returns:
        `.codes`, and for each patch `.converged`, `.gap` and `.steps`.

    It works under `jit` and `vmap`. The codes are differentiable in the first three arguments.

    >>> result = sparse_code(np.array([[1.0, 0.05]]), np.eye(2), 0.1, tolerance=1e-6)
    >>> np.allclose(result.codes, [[0.9, 0.0]], atol=1e-3), bool(result.converged[0])
    (True, True)
    """
    on = executor_for(patches, dictionary, lam, tolerance, max_steps)
    is_wide = getattr(patches, "dtype", None) == np.float64
    kind = jax.dtypes.canonicalize_dtype(np.float64 if is_wide else np.float32)
    rows, atoms = on.xp.asarray(patches, kind), on.xp.asarray(dictionary, kind)
    require(
        rows.ndim == atoms.ndim == 2 and rows.shape[1] == len(atoms) and atoms.size,
        f"patches must be (N, n) and the dictionary (n, k), not {rows.shape} and {atoms.shape}",
    )
    Coding(lam, tolerance, max_steps, chunk)
    require(
        is_traced(dictionary) or (np.isfinite(dictionary).all() and np.any(dictionary)),
        "the dictionary is all zero, or not finite",
    )
    limits = on.xp.asarray(tolerance, kind), on.xp.asarray(max_steps, np.int32)
    tiles = on.tiles((len(rows),), Windows(), (chunk or on.chunk(2 * atoms.shape[1]),))
    with on.small_matrices():
        shared = factorise(atoms), on.xp.asarray(lam, kind), *limits
        _, solved = tiles.solve(_code, shared, tiles.split(rows))
    # Even no patches make one tile.
    return Solution(*(part[: len(rows)] for part in solved))


def _code(shared: Any, patches: Float[Array, "count pixels"]) -> tuple[None, Solution]:
    return None, lasso(patches, *shared)
