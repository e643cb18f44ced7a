"""Telling XLA which arrays to hold on to."""

import jax

# Without it, XLA computes a filter's input anew for each tap that reads it.
stored = jax.lax.optimization_barrier


def on_device[Tree](constants: Tree) -> Tree:
    """As arrays that may be cached, even under a caller's jit."""
    with jax.ensure_compile_time_eval():
        return jax.device_put(constants)
