"""Q^AB/F of whole images: the score, each source's share of it, its map, and its other forms."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float, Int

from jaxfuse.core.curves import divide
from jaxfuse.core.executor import ByTile, Kernel, inside
from jaxfuse.core.gradients import sobel
from jaxfuse.metrics.edges import Edges, find_edges, kept_strength
from jaxfuse.metrics.planes import Plane, Tile, remembered, sums
from jaxfuse.metrics.registry import metric, variant


class Form(NamedTuple):
    """The published versions of the metric differ in these."""

    find: Callable[[Tile], Edges] = find_edges
    keep: Callable[[Edges, Edges], Tile] = kept_strength


def _signed_edges(padded: Tile) -> Edges:
    """An edge along a row has an angle of either sign, and no edge at all has 0."""
    (across, down), (strength, angle) = sobel(padded), find_edges(padded)
    return Edges(strength, jnp.where(across == 0, -jnp.sign(down) * angle, angle))


USUAL, LIU = Form(), Form(find=_signed_edges)
STRENGTH_AT_TIES = Form(keep=functools.partial(kept_strength, strength_at_ties=True))


@metric("Q^AB/F")
def qabf(a: Plane, b: Plane, fused: Plane, *more: Plane, form: Form = USUAL) -> Any:
    """The part of the sources' edge strength that the fused image keeps, 0 to 0.975."""
    return _shares(form, a, b, *more, fused).sum()


@metric("Q^AB/F from A")
def qabf_a(a: Plane, b: Plane, fused: Plane, *, form: Form = USUAL) -> Any:
    """The first source's share of Q^AB/F."""
    return _shares(form, a, b, fused)[0]


@metric("Q^AB/F from B")
def qabf_b(a: Plane, b: Plane, fused: Plane, *, form: Form = USUAL) -> Any:
    """The second source's share of Q^AB/F."""
    return _shares(form, a, b, fused)[1]


for _ours in (qabf, qabf_a, qabf_b):
    variant(_ours.__name__, "cddfuse", "vifb")(functools.partial(_ours, form=STRENGTH_AT_TIES))


@metric("QG")
def qg(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Any:
    """Q^AB/F as multi-focus papers compute it, 0 to 0.975."""
    return qabf(a, b, fused, *more, form=LIU)


def qabf_map(a: Plane, b: Plane, fused: Plane, *more: Plane) -> Float[ArrayLike, "height width"]:
    tiles = a.tiles(border=1)
    edges = _edges(USUAL.find, a, b, *more)
    return tiles.join(tiles.map(_fractions, edges, tiles.cut(fused.levels)))


@remembered
def _shares(form: Form, *planes: Plane) -> Any:
    *sources, fused = planes
    tiles, edges = sources[0].tiles(border=1), _edges(form.find, *sources)
    totals = tiles.total(tiles.map(_bound(_sums, form), edges, tiles.cut(fused.levels)))
    return divide(totals[:-1], totals[-1])


@remembered
def _edges(find: Callable[[Tile], Edges], *sources: Plane) -> ByTile:
    tiles = sources[0].tiles(border=1)
    parts = (tiles.cut(source.levels) for source in sources)
    return tiles.map(_bound(_source_edges, find), tiles.extents(), *parts)


# The same object each time, so that it is compiled once.
_bound: Callable[..., Kernel] = functools.cache(functools.partial)


def _source_edges(
    find: Callable[[Tile], Edges], extent: Int[Array, "2"], *sources: Tile
) -> list[Edges]:
    return [
        Edges(jnp.where(inside(extent, strength.shape), strength, 0), angle)
        for strength, angle in map(find, sources)
    ]


def _terms(form: Form, sources: list[Edges], padded: Tile) -> list[Any]:
    """The strength kept from each source, and the strength that there was to keep."""
    fused = form.find(padded)
    return [*(form.keep(x, fused) for x in sources), sum(x.strength for x in sources)]


def _sums(form: Form, sources: list[Edges], padded: Tile) -> Float[Array, " terms"]:
    return sums(_terms(form, sources, padded))


def _fractions(sources: list[Edges], padded: Tile) -> Tile:
    *kept, strength = _terms(USUAL, sources, padded)
    return divide(sum(kept), strength)
