"""From users' arrays to the stack that a method takes, and from its plane back to a picture."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float32

from jaxfuse.core.tracing import is_traced, namespace
from jaxfuse.errors import require
from jaxfuse.images import colour
from jaxfuse.images.alignment import align, plan_alignment
from jaxfuse.images.arrays import Image, Pixels, as_image, strips
from jaxfuse.images.colour import Plane
from jaxfuse.images.false_colour import decode_palette
from jaxfuse.images.layers import Layer, with_colour
from jaxfuse.images.levels import BYTE, UNIT, Window, is_plain, quantise, scale
from jaxfuse.images.measuring import measure, stretch
from jaxfuse.images.missing import (
    fade,
    fill_from_others,
    fill_from_surroundings,
    mend_specks,
    presences,
)
from jaxfuse.images.placement import find_placement, is_wanted
from jaxfuse.images.registration.views import Homography, Shape, View
from jaxfuse.images.settings import Input
from jaxfuse.images.windows import choose_windows

if TYPE_CHECKING:
    from jaxfuse.core.executor import Executor

# For pixels that have had their window already.
SCALED = UNIT._replace(clips=False)


@dataclass(frozen=True)
class Sources:
    stack: Float32[Any, "sources height width"]  # luma in 0–1, with no gaps
    windows: list[Window]
    layers: list[Layer]
    coloured: list[Layer]
    # The first source as a picture, though a method may take it as heat: its window, and its plane.
    first_window: Callable[[], Window]
    first_plane: Callable[[], Plane]
    heat_presence: Plane | None = None  # where heat has gaps, the result is the photo
    palette: str | None = None  # of the first source, if named or recognised
    texture: float = 0  # how sure its reader is that the first source is not noise

    def pictures(self) -> list[Pixels]:
        """Each source as the method saw it, but in its own colour: what the metrics take."""
        return [
            layer.pixels
            if is_plain(layer.pixels, layer.window)
            else with_colour(plane, [layer] if layer.pixels.ndim == 3 else [], 8)
            for plane, layer in zip(self.stack, self.layers, strict=True)
        ]

    def stretched(self) -> list[tuple[int, Window]]:
        """The index and window of each source whose window owes something to its content."""
        return [(n, one) for n, one in enumerate(self.windows) if one.clips and not one.nominal]

    def in_colour(self) -> Float32[Any, "sources height width 3"]:
        rgb = [layer.rgb(plane) for plane, layer in zip(self.stack, self.layers, strict=True)]
        return namespace(rgb).stack(rgb)

    def finish(
        self, plane: Any, depth: int | str = "float", on: "Executor | None" = None
    ) -> Pixels:
        """The fused plane with the sources' colour, if any: float32 in 0–1, uint8 or uint16."""
        plane = namespace(plane).asarray(plane, np.float32)
        if plane.ndim == 3:
            return quantise(plane, depth)
        if self.heat_presence is not None:
            photo = self.stack[1] if len(self.stack) == 2 else self.stack[1:].mean(axis=0)
            plane = photo + fade(plane - photo, self.heat_presence)
        return with_colour(plane, self.coloured, depth, on)


def prepare(
    images: Sequence[Any],
    input: Input,
    names: Sequence[object] | None = None,
    measured: Sequence[Window | None] | None = None,
    *,
    heat: bool = False,
    painted: bool = False,
    like: Sources | None = None,
) -> Sources:
    """Check, scale, align and fill the sources.

    `names` are for messages. `measured` gives the windows that frames of a sequence share.
    `heat` is for a method that reads the first source as heat, and sets its contrast itself. Its
    plane is then linear in the values, and a wild one lies outside 0–1. `painted` is for a result
    that is coloured by heat. A tile is prepared `like` the overview of the whole.
    """
    require(len(images) >= 2, f"fusion needs at least two sources, not {len(images)}")
    labels = [str(name) for name in names or (f"source {n + 1}" for n in range(len(images)))]
    checked = [
        as_image(image, label, input.nodata, may_be_empty=like is not None)
        for image, label in zip(images, labels, strict=True)
    ]
    shape, homographies = _plan(checked, input, labels)
    first = checked[0]
    checked[0], palette = decode_palette(first, input.palette, heat)
    if measured and checked[0] is not first:
        measured = [BYTE if painted else None, *measured[1:]]
    windows = like.windows if like else choose_windows(checked, input.window, measured, heat)

    def place(index: int, window: Window) -> tuple[Image, Window]:
        image = checked[index]
        if index == 0 and palette == "black_hot":
            negative = -image.pixels.astype(float)
            image, window = Image(negative, image.missing), window.negated()
        return _place(image, window, shape, homographies[index], labels[index])

    @functools.cache
    def first_window() -> Window:
        if like:
            return like.first_window()
        if painted and not input.fixes_window(0):
            return (measured and measured[0]) or stretch(checked[0])
        return choose_windows(checked, input.window, measured)[0]

    def first_plane() -> Plane:
        return _lumas([place(0, first_window())], shape)[0]

    placed = [place(*pair) for pair in enumerate(windows)]
    gaps = [image.missing for image, _ in placed]
    presence = presences(gaps)
    layers = [
        Layer(image.pixels, window, weight)
        for (image, window), weight in zip(placed, presence, strict=True)
    ]
    stack = _lumas(placed, shape)

    if not heat:
        fill_from_others(stack, presence)
    elif any(gap is not None for gap in gaps[1:]):
        # A photo's gaps show the thermal picture, as its heat has no level of its own.
        stack[0] = first_plane()
        fill_from_others(stack, presence)
        stack[:1] = _lumas(placed[:1], shape)
    if heat and gaps[0] is not None:
        fill_from_surroundings(stack[0], gaps[0])

    if (palette or checked[0] is not first) and input.colour == 1:
        image, window = _place(first, measure(first), shape, homographies[0], labels[0])
        lenders = [Layer(image.pixels, window, presence[0])]
    else:
        lenders = _colour_lenders(layers, input.colour, skip_first=bool(palette))
    tints = [(layer, colour.has_colour(layer.pixels, layer.window)) for layer in lenders]
    coloured = [
        x._replace(vivid=tint.astype(np.float32)) if is_traced(tint) else x
        for x, tint in tints
        if is_traced(tint) or tint
    ]
    heat_presence = presence[0] if heat else None
    return Sources(
        stack, windows, layers, coloured, first_window, first_plane, heat_presence, palette
    )


def _plan(
    images: Sequence[Image], input: Input, names: Sequence[str]
) -> tuple[Shape, list[Homography | None]]:
    shapes = [image.pixels.shape[:2] for image in images]
    if is_traced(images):
        whole = len(set(shapes)) == 1 and all(image.missing is None for image in images)
        require(
            whole and input.homography is None and not input.align,
            "under jit, vmap or grad, the sources must be aligned already, with no missing pixels",
        )
    if is_wanted(shapes, input, checks_equal=False):
        placement = find_placement([View.of(image) for image in images], input, names)
        input = placement.applied(input) if placement else input
    return plan_alignment(images, input, names)


def _place(
    image: Image, window: Window, shape: Shape, homography: Homography | None, name: str
) -> tuple[Image, Window]:
    """The image on the common grid, and the window that is still to be applied to it."""
    if image.missing is None and homography is None and image.pixels.shape[:2] == shape:
        return image, window
    scaled = scale(image.pixels, window)
    if image.missing is not None and not (window.clips or image.missing.all()):
        scaled[image.missing] = np.median(scaled[~image.missing])  # resampling draws on these
    placed = align(mend_specks(Image(scaled, image.missing)), shape, homography, name)
    return placed, SCALED


def _lumas(placed: Sequence[tuple[Image, Window]], shape: Shape) -> Any:
    if (xp := namespace(placed)) is not np:
        return xp.stack([_luma(image.pixels, window) for image, window in placed])
    stack = np.empty((len(placed), *shape), np.float32)
    for plane, (image, window) in zip(stack, placed, strict=True):
        for rows in strips(plane):
            plane[rows] = _luma(image.pixels[rows], window)
    return stack


def _luma(pixels: Pixels, window: Window) -> Plane:
    return colour.brightness(pixels if window is SCALED else scale(pixels, window))


def _colour_lenders(layers: list[Layer], choice: int | str, skip_first: bool) -> list[Layer]:
    if isinstance(choice, int):
        require(choice <= len(layers), f"input.colour is {choice}, of {len(layers)} sources")
        return [layers[choice - 1]]
    return [] if choice == "none" else layers[skip_first:]
