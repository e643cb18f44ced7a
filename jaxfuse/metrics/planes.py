"""What a metric is given: planes of grey levels, which remember the work done on them."""

import functools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt8

from jaxfuse.core.executor import WHOLE, Executor, Shape, Tiles, Windows

Tile = Float[Array, "_rows _columns"]

WHITE = 255
# Large enough to hide the cost of a call, small enough to stay in cache. A multiple of Qcv's block.
TILE = 160


@dataclass(eq=False)
class Plane:
    # (height, width) in 0–255. The metrics get uint8.
    levels: Any
    on: Executor = WHOLE
    # Whether many fused images will be scored against it.
    reused: bool = False
    memory: dict[Any, Any] = field(default_factory=dict)

    @property
    def shape(self) -> Shape:
        return self.levels.shape

    def tiles(self, border: int = 0, mode: str = "constant") -> Tiles:
        """One window for each pixel, with zeros beyond the image unless `mode` says otherwise."""
        return _tiles(Windows(border=border, mode=mode), self)


def remembered(function: Callable[..., Any]) -> Callable[..., Any]:
    """Do the work once for each plane, which must be the last argument.

    Work that comes tile by tile is stored only if it is reused: streaming it is much faster.
    """

    @functools.wraps(function)
    def recall(*arguments: Any) -> Any:
        plane, key = arguments[-1], (function, *arguments[:-1])
        if key not in plane.memory:
            result = function(*arguments)
            if isinstance(result, Iterator) and not plane.reused:
                return result
            plane.memory[key] = list(result) if isinstance(result, Iterator) else result
        return plane.memory[key]

    return recall


@remembered
def _tiles(windows: Windows, plane: Plane) -> Tiles:
    return plane.on.tiles(plane.shape, windows, (TILE, TILE))


def sums(terms: Iterable[Tile]) -> Float[Array, " terms"]:
    """The sum of each term over a tile."""
    # A product, since XLA's CPU reduction takes over the terms' arithmetic and halves its speed.
    columns = [jnp.dot(jnp.ones(len(t), t.dtype), t, precision="highest") for t in terms]
    return jnp.stack(columns).sum(1)


def stretched(plane: Plane) -> Any:
    """The grey levels spread over 0–255, halves rounded up. A flat plane turns black."""
    darkest = plane.levels.min()
    table = plane.on.xp.asarray(_stretches())[plane.levels.max() - darkest]
    return table.take(plane.levels - darkest)


@functools.cache
def _stretches() -> UInt8[np.ndarray, "spans levels"]:
    """Looked up, because the halves must fall as they do in float64."""
    levels = np.arange(WHITE + 1)
    return np.floor(levels / levels.clip(1)[:, None] * WHITE + 0.5).clip(0, WHITE).astype(np.uint8)
