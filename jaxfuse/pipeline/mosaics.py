"""Fusing maps of any size, a tile at a time. docs/your-images.md says why no seam shows."""

import itertools
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from jaxfuse.core.curves import mix, smoothstep
from jaxfuse.images.arrays import Mask, Pixels
from jaxfuse.images.colour import brightness
from jaxfuse.images.levels import quantise
from jaxfuse.images.maps import Grid, Maps, nowhere
from jaxfuse.methods.shared.base import State
from jaxfuse.pipeline import stages
from jaxfuse.pipeline.runner import in_parallel, shown
from jaxfuse.pipeline.shots import on_grid
from jaxfuse.settings.fusion import Fusion

# Along each axis, a tile gives CORE pixels, and fades into the next over FADE more. It sees MARGIN
# beyond those. Its corner is at a multiple of PHASE, so that all pyramids have the same samples.
CORE, FADE, MARGIN, PHASE = 1536, 192, 128, 64
# The overview has about so many pixels. Tiles take its levels beyond so many of their own pixels.
OVERVIEW, BROAD = 2**21, 128


class Span(NamedTuple):
    """A tile's place along one axis."""

    read: slice
    kept: slice  # of what is read: its core and its fade
    start: int
    length: int  # of its core


class Piece(NamedTuple):
    top: int
    left: int
    pixels: Pixels
    missing: Mask


def is_large(grid: Grid) -> bool:
    return grid.height * grid.width > 1.5 * (CORE + FADE + 2 * MARGIN) ** 2


def _spans(side: int) -> list[Span]:
    size, spans = CORE + FADE + 2 * MARGIN, []
    for start in range(0, side, CORE) if side > size else [0]:
        first = max(min(start - MARGIN, (side - size) // PHASE * PHASE), 0)
        length = min(CORE, side - start) if side > size else side
        stop = side if side - first < size + PHASE else first + size
        kept = slice(start - first, min(start + length + FADE, side) - first)
        spans.append(Span(slice(first, stop), kept, start, length))
    return spans


class Mosaic:
    def __init__(self, maps: Maps, settings: Fusion) -> None:
        self.maps, self.settings, grid = maps, settings, maps.grid
        self.shot = on_grid(maps, math.ceil(math.sqrt(grid.height * grid.width / OVERVIEW)))
        self.sources = stages.prepare_shot(self.shot, settings)
        fused = stages.fuse_sources(self.sources, settings, depth="float")
        self.overview: Pixels = fused.picture
        self.state = State(
            fused.dictionary, overview=self.sources.stack, presence=self.sources.heat_presence
        )
        self.input = replace(
            self.shot.input,
            palette=self.sources.palette or "none",
            colour=self.shot.input.colour if self.sources.coloured else "none",
        )
        self.totals: Counter[str] = Counter()

    def pieces(self) -> Iterator[Piece]:
        rows, columns = _spans(self.maps.grid.height), _spans(self.maps.grid.width)
        places = list(itertools.product(rows, columns))
        above: dict[int, Pixels] = {}
        beside: Pixels = None
        with closing(
            in_parallel(lambda at: self.maps.read(at[0].read, at[1].read), places)
        ) as tiles:
            for (row, column), images in zip(shown(places, "fusing", "tile"), tiles, strict=True):
                missing = nowhere(images)
                tile = self._fuse(images, missing, row, column)[row.kept, column.kept]
                if column.start:
                    _fade_in(tile.swapaxes(0, 1), beside.swapaxes(0, 1))
                beside, tile = tile[:, column.length :].copy(), tile[:, : column.length]
                if row.start:
                    _fade_in(tile, above[column.start])
                above[column.start] = tile[row.length :].copy()
                core = missing[row.kept, column.kept][: row.length, : column.length]
                pixels = quantise(tile[: row.length], self.settings.output.depth)
                yield Piece(row.start, column.start, pixels, core)

    def _fuse(self, images: list[Pixels], missing: Mask, row: Span, column: Span) -> Pixels:
        """As float32, and in colour if the overview is."""
        if missing.all():
            return np.zeros((*missing.shape, *self.overview.shape[2:]), np.float32)
        # An empty source has no palette to decode, and no colour to lend.
        images = [x if np.ma.count(x) or x.ndim == 2 else x[..., 0] for x in images]
        shot = self.shot._replace(images=images, input=self.input)
        sources = stages.prepare_shot(shot, self.settings, like=self.sources)
        fused = stages.fuse_sources(sources, self.settings, self.state, depth="float")
        facts = stages.facts_of(fused)
        self.totals.update(patches=facts["patches"], unconverged=facts["unconverged"])
        tile: Pixels = fused.picture
        if self.settings.method.sees_far:
            lacking = self._lacking(brightness(tile), missing, row, column)
            tile += lacking if tile.ndim == 2 else lacking[..., None]
        return np.dstack([tile] * 3) if tile.ndim < self.overview.ndim else tile

    def _lacking(self, plane: Pixels, missing: Mask, row: Span, column: Span) -> Pixels:
        """How much brighter the overview is, broadly, at the very pixels that it was thinned to."""
        overview, grid = brightness(self.overview), self.maps.grid
        within, places = [], []
        for span, side, count in zip((row, column), grid[2:], overview.shape, strict=True):
            origins = ((np.arange(count) + 0.5) * side / count).astype(int)
            within.append((span.read.start <= origins) & (origins < span.read.stop))
            places.append(origins[within[-1]] - span.read.start)
        present: Pixels = (~missing[np.ix_(*places)]).astype(np.float32)
        lacking = (overview[np.ix_(*within)] - plane[np.ix_(*places)]) * present
        deviation = BROAD * len(overview) / grid.height
        lacking, present = (cv2.GaussianBlur(x, (0, 0), deviation) for x in (lacking, present))
        return cv2.resize(lacking / (present + 1e-3), plane.shape[::-1])


def _fade_in(tile: Pixels, earlier: Pixels) -> None:
    """In place, over its first rows, which the tile before it has too."""
    part = smoothstep(np.arange(len(earlier), dtype=np.float32) + 0.5, 0, FADE)
    tile[: len(earlier)] = mix(
        earlier, tile[: len(earlier)], part.reshape(-1, *[1] * (tile.ndim - 1))
    )
