"""Many iterative problems through a few slots, so that none waits for the slowest.

`vmap` of a `while_loop` would step every problem until the last has finished. Here a problem
leaves its slot when it is done, and the next takes its place.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

# Rows enough for a matrix product to reach its peak, and few enough to stay in a core's cache.
CPU_SLOTS = 48


def solve_pooled(
    advance: Callable[[Any, Array], tuple[Array, Array, Array, Array]],
    problems: Any,
    start: Float[Array, "count size"],
    queue: Int[Array, " count"],
    max_rounds: Int[Array, ""],
) -> tuple[Float[Array, "count size"], Float[Array, " count"], Int[Array, " count"]]:
    """Call `advance(problem, state) -> state, answer, error, done` until each problem is done.

    `queue` lists the problems to solve, then `count` for "none". Returns each one's answer,
    error and number of rounds; all are zero for a problem that is not in the queue.
    """
    count = len(queue)
    slots = min(count, CPU_SLOTS) if jax.default_backend() == "cpu" else -(-count // 2)

    def take(array: Array, index: Array) -> Array:
        return jnp.take(array, index, axis=0, mode="clip")

    def one_round(carry: Any) -> Any:
        held, state, rounds, served, results = carry
        state, answer, error, done = jax.vmap(advance)(
            jax.tree.map(lambda leaf: take(leaf, held), problems), state
        )
        rounds += 1
        done |= rounds >= max_rounds
        results = jax.tree.map(
            lambda table, rows: table.at[jnp.where(done, held, count)].set(rows, mode="drop"),
            results,
            (answer, error, rounds),
        )
        turn = served + jnp.cumsum(done, dtype=jnp.int32) - 1
        held = jnp.where(done, jnp.take(queue, turn, mode="fill", fill_value=count), held)
        state = jnp.where(done[:, None], take(start, held), state)
        return held, state, jnp.where(done, 0, rounds), turn[-1] + 1, results

    held = queue[:slots]
    results = jnp.zeros_like(start), jnp.zeros(count, start.dtype), jnp.zeros(count, jnp.int32)
    carry = held, take(start, held), jnp.zeros(slots, jnp.int32), jnp.int32(slots), results
    return jax.lax.while_loop(lambda carry: (carry[0] < count).any(), one_round, carry)[-1]
