"""The methods as functions of a stack, without what `jaxfuse.fuse` does before and after."""

import jax
import numpy as np

from jaxfuse.core.tracing import namespace
from jaxfuse.execute import executor_for
from jaxfuse.methods.shared.base import Call, State
from jaxfuse.settings.fusion import from_keywords


def on_stack(name, **fixed):
    def run(stack, **options):
        method = from_keywords(name, fixed | options).method
        planes = namespace(stack).asarray(stack, np.float32)
        call = Call() if isinstance(stack, jax.Array) else Call(executor_for())
        return method.fuse(planes, method.prepare(planes, State(), call), call).picture

    run.__name__ = name
    return run
