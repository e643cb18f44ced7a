"""Burt and Adelson's pyramid: the mean of the bases, and the largest of each band's pixels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from jaxtyping import Array, Float

from jaxfuse.core.pyramids import Step, join_bands, pyramid_steps, split_bands
from jaxfuse.methods.shared.base import Call, Fused, Method, Stack, State
from jaxfuse.methods.shared.coefficients import MAX_LEVELS, largest


@dataclass
class Laplacian(Method):
    name: str = "laplacian"
    levels: int = 4

    def __post_init__(self) -> None:
        self._require_between("levels", 1, MAX_LEVELS)

    def fuse(self, stack: Stack, state: State, call: Call) -> Fused:
        on, shape = call.on, stack.shape[1:]
        steps = pyramid_steps(shape, on.canvas(shape), self.levels)
        return Fused(on.crop(on.compiled(_fuse_bands)(on.mount(stack), steps), shape))


def _fuse_bands(
    canvas: Float[Array, "sources rows columns"], steps: Sequence[Step]
) -> Float[Array, "rows columns"]:
    *bands, bases = split_bands(canvas, steps)
    fused: list[Any] = [*map(largest, bands), bases.mean(axis=0)]
    return join_bands(fused, steps).clip(0, 1)
