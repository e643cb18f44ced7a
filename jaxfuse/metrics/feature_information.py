"""FMI (Haghighat and Razian's fast form, on pixels): mutual information in each 3×3 window."""

import functools
import itertools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from jaxfuse.core.curves import divide
from jaxfuse.core.executor import inside
from jaxfuse.core.storage import stored
from jaxfuse.metrics.moments import Window
from jaxfuse.metrics.planes import Plane, Tile, sums
from jaxfuse.metrics.registry import metric

WINDOW = Window(3, padded=False)
PLACES = WINDOW.size**2
# Keeps the logarithm of no mass finite.
TINY = 1e-30


class Distribution(NamedTuple):
    """A window's levels above its darkest, as masses on its places, down each column in turn."""

    levels: list[Tile]
    masses: list[Tile]
    # The mass before each place, and last that of all.
    cumulative: list[Tile]
    entropy: Tile
    # The standard deviation of the place, and the length of the masses about their mean.
    spread: Tile
    norm: Tile


@metric("FMI")
def fmi(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Feature mutual information of the pixels, averaged over the sources; 1 for a copy."""
    tiles, sources = WINDOW.tiles(a), (a, b, *more)
    totals = (
        tiles.total(tiles.map(_information, tiles.extents(), WINDOW.cut(x), WINDOW.cut(fused)))
        for x in sources
    )
    return sum(totals)[0] / len(sources) / math.prod(WINDOW.positions(a))  # type: ignore[index]


def _total(terms: Any) -> Tile:
    return functools.reduce(jnp.add, terms)


def _entropy(masses: Any) -> Tile:
    return -_total(mass * jnp.log(jnp.abs(mass) + TINY) for mass in masses)


def _distribution(padded: Tile) -> Distribution:
    rows, columns = (side - WINDOW.size + 1 for side in padded.shape)
    corners = itertools.product(range(WINDOW.size), repeat=2)
    levels = [padded[top : top + rows, left : left + columns] for left, top in corners]
    darkest = functools.reduce(jnp.minimum, levels)
    # A flat window has the same mass everywhere.
    base = stored(jnp.where(darkest == functools.reduce(jnp.maximum, levels), darkest - 1, darkest))
    heights = [level - base for level in levels]
    # Sums of whole numbers are exact, so what should be zero is.
    running = list(itertools.accumulate(heights, initial=jnp.zeros_like(base)))
    total = stored(running[-1])
    masses, cumulative = stored(([x / total for x in heights], [x / total for x in running]))
    first, second = (_total(at**n * x for at, x in enumerate(heights)) for n in (1, 2))
    spread = jnp.sqrt(jnp.maximum(second * total - first**2, 0)) / total
    norm = jnp.sqrt(_total((PLACES * x - total) ** 2 for x in heights)) / (PLACES * total)
    return Distribution(levels, masses, cumulative, *stored((_entropy(masses), spread, norm)))


def _information(extent: Int[Array, "2"], source: Tile, fused: Tile) -> Float[Array, "1"]:
    x, y = _distribution(source), _distribution(fused)
    products = (
        (p - 1 / PLACES) * (q - 1 / PLACES) for p, q in zip(x.masses, y.masses, strict=True)
    )
    correlation = stored(divide(_total(products), x.norm * y.norm))
    shared = 2 - divide(2 * _joint_entropy(x, y, correlation), x.entropy + y.entropy, otherwise=2)
    is_copy = _total(jnp.abs(p - q) for p, q in zip(x.levels, y.levels, strict=True)) == 0
    shared = jnp.where(is_copy | (x.norm + y.norm == 0), 1, shared)
    return sums([jnp.where(inside(extent, shared.shape), shared, 0)])


def _joint_entropy(x: Distribution, y: Distribution, correlation: Tile) -> Tile:
    """Of the blend of independence with the closest coupling that has this correlation.

    That coupling lays both along 0–1, and pairs what overlaps. For a negative one, `x` runs back.
    """
    ends = stored([jnp.where(correlation < 0, 1 - end, end) for end in x.cumulative])
    pairs = itertools.product(ends[1:-1], y.cumulative[1:-1])
    covariance = _total(jnp.minimum(p, q) - p * q for p, q in pairs)
    part = stored(divide(jnp.abs(correlation) * x.spread * y.spread, covariance))

    def add_row(entropy: Tile, place: tuple[Tile, Tile, Tile]) -> tuple[Tile, None]:
        mass, low, high = place
        overlaps = (
            jnp.maximum(jnp.minimum(high, stop) - jnp.maximum(low, start), 0)
            for start, stop in itertools.pairwise(y.cumulative)
        )
        terms = zip(overlaps, y.masses, strict=True)
        return entropy + _entropy(part * both + (1 - part) * mass * q for both, q in terms), None

    starts, stops = jnp.stack(ends[:-1]), jnp.stack(ends[1:])
    places = jnp.stack(x.masses), jnp.minimum(starts, stops), jnp.maximum(starts, stops)
    # A loop, as all 81 terms at once take long to compile.
    return jax.lax.scan(add_row, jnp.zeros_like(part), places)[0]
