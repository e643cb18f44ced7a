"""Sources with no heat among them: `focus` for slices of one picture, else another method."""

import jax
import numpy as np

from jaxfuse.core.curves import mix
from jaxfuse.core.likeness import likeness
from jaxfuse.core.tracing import surely
from jaxfuse.methods.focus import Focus
from jaxfuse.methods.shared.base import Call, Fused, Method, Stack, State


def alike(stack: Stack, different: Method, call: Call, state: State = State()) -> Fused:
    """Fuse planes in 0–1, in any order: by `focus`, fading into `different` as they differ."""
    same = likeness(stack if state.overview is None else state.overview).astype(np.float32)
    if surely(same == 0) or surely(same == 1):
        return (Focus() if same else different).fuse(stack, state, call)
    both = (method.fuse(stack, state, call) for method in (different, Focus()))
    return jax.tree.map(lambda first, second: mix(first, second, same), *both)
