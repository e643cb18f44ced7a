"""The mathematics of Q^AB/F (Xydeas and Petrović), exact for the metric and smooth for the loss."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxfuse.core.curves import divide
from jaxfuse.core.gradients import sobel
from jaxfuse.core.storage import stored


class Sigmoid(NamedTuple):
    height: float
    steepness: float
    midpoint: float

    def divisor(self, value: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return (1 + jnp.exp(self.steepness * (self.midpoint - value))) / self.height


STRENGTH_SIGMOID = Sigmoid(height=0.9994, steepness=15.0, midpoint=0.5)
ANGLE_SIGMOID = Sigmoid(height=0.9879, steepness=22.0, midpoint=0.8)
# In the smooth form: added to each squared strength, so that flat areas have a slope, and the
# width over which the corners of |x| are rounded.
STRENGTH_FLOOR, ROUNDING = 4.0, 0.01

# atan(x) / x on 0–1 as a polynomial in x², highest power first (Abramowitz and Stegun, 4.4.49).
ARCTAN_COEFFICIENTS = (
    0.0028662257,
    -0.0161657367,
    0.0429096138,
    -0.0752896400,
    0.1065626393,
    -0.1420889944,
    0.1999355085,
    -0.3333314528,
    1.0,
)


class Edges(NamedTuple):
    strength: Float[Array, "*batch height width"]
    angle: Float[Array, "*batch height width"]


def find_edges(padded: Float[Array, "*batch rows columns"], smooth: bool = False) -> Edges:
    """Sobel strength and angle of an image that carries a one-pixel border."""
    across, down = sobel(padded)
    if not smooth:
        return Edges(jnp.sqrt(across**2 + down**2), edge_angle(across, down))
    across, down = stored((across, down))
    # The angle's slope grows without limit as both gradients vanish.
    steep = across + jax.lax.stop_gradient(jnp.where(abs(across) < ROUNDING, ROUNDING - across, 0))
    return Edges(jnp.sqrt(across**2 + down**2 + STRENGTH_FLOOR), edge_angle(steep, down))


def edge_angle(
    across: Float[Array, "*shape"], down: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """`atan(down / across)`, and +π/2 where `across` is zero.

    A polynomial, because XLA does not vectorise its own arctangent on the CPU.
    """
    # Not min over max, which have no slope on a diagonal.
    run, rise = jnp.abs(across), jnp.abs(down)
    slope = divide(jnp.where(rise > run, run, rise), jnp.where(rise > run, rise, run))
    series = jnp.zeros_like(slope)
    for coefficient in ARCTAN_COEFFICIENTS:
        series = series * slope**2 + coefficient
    angle = jnp.where(rise > run, jnp.pi / 2 - slope * series, slope * series)
    return jnp.where(across == 0, jnp.pi / 2, jnp.where(across * down < 0, -angle, angle))


def smaller_over_larger(
    first: Float[Array, "*#shape"], second: Float[Array, "*#shape"]
) -> Float[Array, "*shape"]:
    """The ratio, at most 1, of two magnitudes; 1 where both are zero."""
    smaller, larger = jnp.minimum(first, second), jnp.maximum(first, second)
    return jnp.where(larger > 0, smaller, 1) / jnp.where(larger > 0, larger, 1)


def preservation(
    strength_ratio: Float[Array, "*shape"], angle_agreement: Float[Array, "*shape"]
) -> Float[Array, "*shape"]:
    """How much of an edge survives, from 0 to 0.975. Both arguments are 1 for a perfect copy."""
    return 1 / (STRENGTH_SIGMOID.divisor(strength_ratio) * ANGLE_SIGMOID.divisor(angle_agreement))


def kept_strength(
    source: Edges,
    fused: Edges,
    smooth: bool = False,
    pull: float = 0,
    strength_at_ties: bool = False,
) -> Float[Array, "*batch height width"]:
    """The source's edge strength, times the part of it that the fused image keeps.

    That part is flat where an edge is lost. `pull` adds so much of a linear one.
    `strength_at_ties` takes the strength for the ratio of two equal ones, as some evaluators do.
    """
    turn = jnp.abs(source.angle - fused.angle)
    if smooth:
        mean, gap = (source.strength + fused.strength) / 2, source.strength - fused.strength
        spread, turn = _rounded_abs(gap / mean) / 2, _rounded_abs(jnp.minimum(turn, jnp.pi - turn))
        ratio = (1 - spread) / (1 + spread)
    else:
        ratio = smaller_over_larger(source.strength, fused.strength)
    if strength_at_ties:
        ratio = jnp.where(source.strength == fused.strength, fused.strength, ratio)
    agreement = 1 - turn / (jnp.pi / 2)
    kept = preservation(ratio, agreement)
    return source.strength * (kept + pull * ratio * agreement if pull else kept)


def _rounded_abs(value: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    return jnp.sqrt(value**2 + ROUNDING**2) - ROUNDING
