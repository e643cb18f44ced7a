"""The default method: settings and dispatch. The computation is in `thermal/fusion.py`."""

import functools
import os
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import numpy as np

from jaxfuse.core.executor import Kernel
from jaxfuse.core.tracing import namespace
from jaxfuse.errors import require
from jaxfuse.methods.average import Average
from jaxfuse.methods.medical import Medical
from jaxfuse.methods.shared.alike import alike
from jaxfuse.methods.shared.base import Call, Fused, Method, Plane, Stack, State
from jaxfuse.methods.thermal.checkpoint import load_parameters
from jaxfuse.methods.thermal.fusion import count_reductions, fuse_padded, pad_to_bucket
from jaxfuse.methods.thermal.normalization import sample_thermal

# The scores that have a counterpart in the training objective.
TRAINED_METRICS = (
    *("qabf", "qabf_a", "qabf_b", "qg", "vif", "target", "exclusive_a", "exclusive_b"),
    *("anomaly_p10", "anomaly_median"),
)


@dataclass
class Multiscale(Method):
    """The `method.` settings of the default method. docs/multiscale.md describes each one."""

    name: str = "multiscale"
    # False chooses between `focus` and `medical`, and ignores `thermal_weight` and `checkpoint`.
    thermal: bool = True
    thermal_weight: float = 1.0
    checkpoint: str | None = None
    denoise: bool = False
    denoise_strength: float = 1.0

    sees_far: ClassVar = True

    def __post_init__(self) -> None:
        self._require_between("thermal_weight", 0, 4)
        self._require_between("denoise_strength", 0.01, 100)
        if self.checkpoint is not None:
            require(
                isinstance(self.checkpoint, str | os.PathLike),
                f"method.checkpoint must be a path, not {self.checkpoint!r}",
            )
            self.checkpoint = os.fspath(self.checkpoint)
            load_parameters(self.checkpoint)  # Refuse a bad file before any image is read.

    @property
    def optimises(self) -> tuple[str, ...]:
        return TRAINED_METRICS if self.thermal else ()

    @property
    def reads_heat(self) -> bool:
        return self.thermal

    @property
    def stays_on_device(self) -> bool:
        return self.thermal

    def prepare(self, stack: Stack, given: State, call: Call) -> State:
        """Return the state, with the denoised sources if `denoise` is set."""
        if not self.denoise:
            return given
        # Imported here so that the default method does not wait for the solver and SciPy to load.
        from jaxfuse.methods.thermal.denoise import denoise

        cleaned = [denoise(plane, self.denoise_strength, call.on) for plane in stack]
        return given._replace(sources=call.on.xp.stack(cleaned))

    def fuse(self, stack: Stack, state: State, call: Call) -> Fused:
        sources = stack if state.sources is None else state.sources
        on, xp, shape = call.on, call.on.xp, sources.shape[1:]
        if not self.thermal:
            return alike(sources, Medical(), call, state)
        photo_shares: Any = 1
        if len(sources) > 2:
            photo, photo_shares, *_ = alike(sources[1:], Average(), call)
            sources = xp.stack([sources[0], photo])
        frame = sources if state.overview is None else state.overview
        outputs = on.compiled(_build_kernel(count_reductions(shape), call.parts))(
            load_parameters(self.checkpoint),
            pad_to_bucket(sources),
            sample_thermal(frame[0], state.presence, state.texture, state.has_display_range),
            xp.asarray(self.thermal_weight, np.float32),
        )
        picture, *shares = (on.crop(plane, shape) for plane in outputs)
        if not shares:
            return Fused(picture)
        thermal_share = shares[0][None]
        return Fused(picture, xp.concatenate([thermal_share, (1 - thermal_share) * photo_shares]))


def multiscale(stack: Stack, **options: Any) -> Plane:
    """Fuse a thermal image with photos, without the scaling, colour and gaps of `jaxfuse.fuse`.

    It works under `jit`, `vmap` and `grad`.

    Args:
        stack: The thermal image in any unit, then one or more grey photos in 0–1.
        options: Fields of `Multiscale`.

    Returns:
        The fused image in 0–1, as a JAX array if `stack` is one, and otherwise as a NumPy array.

    >>> image = np.random.default_rng(0).random((48, 64), np.float32)
    >>> np.allclose(multiscale(np.stack([image, image])), image, atol=1e-5)
    True
    """
    from jaxfuse.execute import executor_for

    method, planes = Multiscale(**options), namespace(stack).asarray(stack, np.float32)
    call = Call() if isinstance(planes, jax.Array) else Call(executor_for(options))
    return method.fuse(planes, method.prepare(planes, State(), call), call).picture


@functools.cache
def _build_kernel(reduction_count: int, with_share: bool) -> Kernel:
    """Bind the static arguments. XLA skips the thermal share unless the kernel returns it."""

    def fuse_bucket(*arguments: Any) -> tuple[Plane, ...]:
        planes = fuse_padded(*arguments, reduction_count=reduction_count)  # type: ignore[misc]
        return planes[: 1 + with_share]

    return fuse_bucket
