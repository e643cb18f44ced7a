"""Focus stacking: each region comes from the slice that is sharpest there.

docs/alike.md gives the equations. The slices are compared at half resolution, one at a time, so
that a stack of large photos needs little more memory than its shares.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from jaxfuse.core.executor import Executor, Shape
from jaxfuse.core.pyramids import Step, pyramid_steps
from jaxfuse.core.storage import stored
from jaxfuse.methods.shared.base import Call, Fused, Method, State

Stack = Float[Array, "_slices _rows _columns"]
Fades = Float[ArrayLike, " _levels"]

# Neighbourhoods grow with an image's size from this side on.
SMALLEST_SIDE = 256
# For an image of that size, in halvings below half resolution: how far down detail is gathered
# and pooled, how far it spills, and how far the votes are counted.
POOL, REACH, MAJORITY = -1.0, 4.0, 1.5
# The part of the pooled energy that comes from each further halving. With it, a sharp highlight
# also wins the ground around it, where the other slices have its halo.
SPILL = 0.3
# The energy of a flat slice: that of detail about one 16-bit level high.
FLAT = 1e-10
VOTE_POWER, MAJORITY_POWER = 4, 16


@dataclass
class Focus(Method):
    name: str = "focus"
    neighbourhood: float = 1.0

    fixed: ClassVar = ("neighbourhood",)

    def __post_init__(self) -> None:
        self._require_between("neighbourhood", 0.05, 20)

    def fuse(self, stack: Float[Any, "slices height width"], state: State, call: Call) -> Fused:
        shares: Any = self.shares(stack[:, None], call.on)
        fused = shares[0] * stack[0]
        for share, plane in zip(shares[1:], stack[1:], strict=True):
            fused += share * plane
        return Fused(fused, shares if call.parts else None)

    def shares(
        self, slices: Iterable[Any], on: Executor
    ) -> Float[ArrayLike, "slices height width"]:
        """Each slice is (channels, height, width), and is judged by the detail of them all."""
        energies = []
        for channels in slices:
            shape = channels.shape[1:]
            energies.append(self.energy(channels, shape, on))
        return self.vote(energies, shape, on)

    def energy(self, channels: Iterable[Any], shape: Shape, on: Executor) -> Any:
        """Of one slice, at half the resolution of its canvas."""
        steps, (pool, _, _) = self._levels(shape, on)
        bands = pool[: math.ceil(max(POOL + self._growth(on.canvas(shape)), 0))]
        parts = (on.compiled(_energy)(on.mount(plane[None]), steps, bands) for plane in channels)
        # Fetching each keeps the canvases from piling up.
        return functools.reduce(operator.add, map(on.xp.asarray, parts))

    def vote(
        self, energies: Sequence[Any], shape: Shape, on: Executor
    ) -> Float[ArrayLike, "slices height width"]:
        steps, (pool, reach, majority) = self._levels(shape, on)
        fades = np.maximum(pool, SPILL * reach), majority
        return on.crop(on.compiled(_shares)(energies, steps, *fades), shape)

    def _levels(self, shape: Shape, on: Executor) -> tuple[Sequence[Step], list[Any]]:
        """The canvas sets the number of levels. Those that this image does not need fade out."""
        growth, most = self._growth(shape), self._growth(on.canvas(shape))
        levels = np.arange(math.ceil(max(REACH + most, 1)), dtype=np.float32)
        fades = [np.clip(depth + growth - levels, 0, 1) for depth in (POOL, REACH, MAJORITY)]
        return pyramid_steps(shape, on.canvas(shape), 1 + len(levels)), fades

    def _growth(self, shape: Shape) -> float:
        """How many halvings wider the neighbourhoods are than at the smallest size."""
        return math.log2(self.neighbourhood * max(math.sqrt(math.prod(shape)) / SMALLEST_SIDE, 1))


def _energy(canvas: Float[Array, "1 rows columns"], steps: Sequence[Step], fades: Any) -> Stack:
    """At half resolution, the squares of the finest bands of a Laplacian pyramid, summed."""

    def below(image: Stack, level: int) -> Stack:
        step = steps[level]
        coarse = step.halve(image)
        energy = step.halve(stored((image - step.double(coarse, image.shape)) ** 2))
        if level == len(fades):
            return energy
        return energy + fades[level] * steps[level + 1].double(
            below(coarse, level + 1), coarse.shape
        )

    return below(canvas, 0)


def _shares(
    energies: Sequence[Stack], steps: Sequence[Step], pool: Fades, majority: Fades
) -> Stack:
    first, *coarser = steps
    votes = _contest(_smooth(jnp.concatenate(energies), coarser, pool) + FLAT, VOTE_POWER)
    # Beyond the image, the canvas holds no votes.
    shares = _contest(_smooth(votes, coarser, majority) + FLAT, MAJORITY_POWER)
    return first.double(shares, tuple(2 * side for side in shares.shape[1:]))


def _smooth(planes: Stack, steps: Sequence[Step], fades: Any) -> Stack:
    """Halve and double again, each level by as much as its fade says, so any width can be had."""
    if not len(fades):
        return planes
    blurred = steps[0].double(_smooth(steps[0].halve(planes), steps[1:], fades[1:]), planes.shape)
    return stored(planes + fades[0] * (blurred - planes))


def _contest(scores: Stack, power: int) -> Stack:
    weights = stored((scores / jax.lax.stop_gradient(scores.max(0, keepdims=True))) ** power)
    return stored(weights / weights.sum(0, keepdims=True))
