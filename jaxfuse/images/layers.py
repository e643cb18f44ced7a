"""Sources on the common grid, and putting their colour back onto a fused plane."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float32

from jaxfuse.core.curves import mix
from jaxfuse.core.likeness import likeness
from jaxfuse.core.tracing import namespace, select, surely
from jaxfuse.images import colour
from jaxfuse.images.arrays import Pixels, in_strips
from jaxfuse.images.colour import Plane
from jaxfuse.images.levels import Window, is_plain, quantise, scale

if TYPE_CHECKING:
    from jaxfuse.core.executor import Executor

# The share with which a blurred slice waits to stand in for a sharp one that has a gap.
STAND_IN = 1e-3

# RGB as bytes or in 0–1; its white; and how much of its colour counts, or None for all. XLA would
# multiply by the inverse of a constant white, and bytes would then round otherwise than floats.
Tint = tuple[Pixels, Any, Any]


class Layer(NamedTuple):
    """A source on the common grid. It is scaled a strip at a time, to save memory."""

    pixels: Pixels
    window: Window
    presence: Plane | None
    # Zero for a traced source that turns out to be grey.
    vivid: Any = 1

    def tint(self, pixels: Pixels, presence: Plane | None) -> Tint:
        """For a part of its pixels, and of its presence."""
        are_bytes = is_plain(pixels, self.window)
        levels = pixels if are_bytes else scale(pixels, self.window)
        white = np.float32(255 if are_bytes else 1)
        if not surely(self.vivid):
            return levels, white, self.vivid
        return levels, white, None if presence is None else presence[None]

    def rgb(self, filling: Plane) -> Float32[Any, "height width 3"]:
        """In 0–1, with `filling` in the gaps, and everywhere if the source is grey."""
        if self.pixels.ndim == 2:
            return namespace(filling).dstack([filling] * 3)

        def strip(rows: slice) -> Pixels:
            rgb = scale(self.pixels[rows], self.window)
            if self.presence is None:
                return rgb
            return mix(filling[rows, :, None], rgb, self.presence[rows, :, None])

        return in_strips(strip, self.pixels, self.window)


def with_colour(
    plane: Plane, layers: Sequence[Layer], depth: int | str, on: "Executor | None" = None
) -> Pixels:
    """An executor compiles the work, which makes it several times as fast as NumPy is."""
    if not layers:
        return quantise(plane, depth)
    same: Any = 0
    if len(layers) > 1:
        same = likeness(_channels(plane, layers)).astype(np.float32)
        same *= math.prod(layer.vivid for layer in layers)
    shares = None if surely(same == 0) else _sharp_shares(plane, layers, same).transpose(1, 2, 0)
    arrays = [plane, shares, *(x.pixels for x in layers), *(x.presence for x in layers)]

    def arguments(parts: Sequence[Any]) -> tuple[Any, ...]:
        plane, shares, *rest = parts
        tints = list(map(Layer.tint, layers, rest, rest[len(layers) :]))
        return plane, tints, None if shares is None else (shares, same)

    def strip(rows: slice) -> Pixels:
        return _colouring(depth)(arguments([x if x is None else x[rows] for x in arrays]))

    if on is None:
        return in_strips(strip, plane, layers, shares)
    tiles = on.pixel_tiles(plane.shape)
    return tiles.join(tiles.map(_colouring(depth), map(arguments, tiles.split(arrays))))


@functools.cache
def _colouring(depth: int | str) -> Callable[[Any], Pixels]:
    def colouring(arguments: tuple[Plane, Sequence[Tint], Any]) -> Pixels:
        plane, tints, sharpest = arguments
        chromas = []
        for pixels, white, weight in tints:
            chroma = colour.chroma(pixels.astype(np.float32) / white)
            chromas.append(chroma if weight is None else chroma * weight)
        chroma = colour.mix(chromas)
        if sharpest is not None:
            shares, same = sharpest
            sharp = colour.weighted_mean(chromas, shares.transpose(2, 0, 1)[:, None])
            chroma = mix(chroma, sharp, same)
        return quantise(colour.colourise(plane.clip(0, 1), chroma), depth)

    return colouring


def _channels(plane: Plane, layers: Sequence[Layer]) -> Iterator[Float32[Any, "3 height width"]]:
    return (layer.rgb(plane).transpose(2, 0, 1) for layer in layers)


def _sharp_shares(
    plane: Plane, layers: Sequence[Layer], same: Any
) -> Float32[Any, "layers height width"]:
    """Judged on R, G and B, since an edge between two colours need not show in luma."""
    # Imported here, because only a stack of colour slices needs JAX.
    from jaxfuse.execute import executor_for
    from jaxfuse.methods.focus import Focus

    on = executor_for(layers, same)
    shares: Any = select(
        same > 0,
        lambda: Focus().shares(_channels(plane, layers), on),
        lambda: on.xp.ones((len(layers), *plane.shape)),
    )
    if all(layer.presence is None for layer in layers):
        return shares
    present = [1 if layer.presence is None else layer.presence for layer in layers]
    return on.xp.stack([(share + STAND_IN) * p for share, p in zip(shares, present, strict=True)])
