"""Fusing a focus stack of any depth: its slices are read twice, and never all held."""

import itertools
import math
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import cv2
import numpy as np

from jaxfuse.core.likeness import likeness
from jaxfuse.core.luma import luma
from jaxfuse.errors import require
from jaxfuse.execute import executor_for
from jaxfuse.images import colour
from jaxfuse.images.alignment import size_of, uncovered, warp
from jaxfuse.images.arrays import Image, Pixels, as_image, in_strips, strips
from jaxfuse.images.clips import Clip
from jaxfuse.images.decoding import masked
from jaxfuse.images.levels import Window, quantise, scale
from jaxfuse.images.measuring import measure
from jaxfuse.images.placement import slices_placement
from jaxfuse.images.registration.slices import BREATHING, Follower
from jaxfuse.images.registration.views import Homography, Shape, View, grid
from jaxfuse.images.settings import Input
from jaxfuse.images.windows import choose_windows
from jaxfuse.methods.focus import Focus
from jaxfuse.methods.multiscale import Multiscale
from jaxfuse.methods.shared.base import Fused, State
from jaxfuse.pipeline import stages
from jaxfuse.pipeline.runner import in_parallel, shown
from jaxfuse.pipeline.shots import Shot
from jaxfuse.settings.fusion import Fusion

# Pixels to the root of an area: where slices are measured, where they vote, and are compared.
MEASURED_SIDE, VOTING_SIDE, SMALL_SIDE = 2048, 640, 128
# Other methods take as many slices at once as have this many pixels.
GROUP_PIXELS = 40_000_000
# A slice's share where another must stand in for it.
ABSENT = 1e-6


class StackFusion:
    def __init__(self, slices: Clip, settings: Fusion) -> None:
        require(slices.count > 1, f"a focus stack needs at least two slices: {slices.path} has one")
        method, input = settings.method, settings.input
        require(
            not (input.homography or settings.output.palette or isinstance(input.colour, int)),
            "input.homography, output.palette and one source's colour do not apply to a stack",
        )
        # The default method, and what builds on it, take a stack for what it is.
        self.is_default = type(method) is Multiscale and not method.denoise
        if isinstance(method, Multiscale):
            method = Focus() if self.is_default else replace(method, thermal=False)
        self.slices, self.settings = slices, replace(settings, method=method)
        self.on = executor_for()
        self._survey()

    def _images(self, label: str) -> Iterator[Image]:
        slices, nodata = self.slices, self.settings.input.nodata

        def read(index: int) -> Image:
            return as_image(slices.read(index), str(slices.names[index]), nodata)

        with closing(in_parallel(read, range(slices.count))) as ready:
            yield from shown(ready, label, "slice", total=slices.count)

    def _survey(self) -> None:
        """Each slice's window, its place, and where it is sharp."""
        input, names, method = self.settings.input, self.slices.names, self.settings.method
        windows: list[Window] = []
        smalls, self.energies, self.has_colour = [], [], False
        for name, image in zip(names, self._images("comparing"), strict=True):
            shape, view = image.pixels.shape[:2], View.of(image)
            if not windows:
                self.shape, follower = shape, Follower(view)
            require(
                shape == self.shape,
                f"{self.slices.path} is no focus stack: {names[0]} is {size_of(self.shape)} but "
                f"{name} is {size_of(shape)}; to fuse pairs, give two folders or patterns",
            )
            if windows and input.align is not False:
                follower.add(view)
            windows.append(window := measure(_thinned(image, MEASURED_SIDE)))
            smalls.append(_thinned(image, SMALL_SIDE))
            if input.colour != "none" and not self.has_colour:
                self.has_colour = bool(colour.has_colour(image.pixels, window))
            if isinstance(method, Focus):
                self.energies.append(self._energy(method, image, window))

        self.placement = None
        if input.align is not False:
            reference = input.reference(len(names)) if input.align_to else None
            least = 0 if input.align else BREATHING
            self.placement = slices_placement(follower.fits, view, reference, least)
        self.windows = choose_windows(smalls, input.window, windows)
        for energy, own, window in zip(self.energies, windows, self.windows, strict=False):
            energy *= (own.span / window.span) ** 2
        planes = (
            self._moved(colour.brightness(scale(small.pixels, window)), index)
            for index, (small, window) in enumerate(zip(smalls, self.windows, strict=True))
        )
        require(
            not self.is_default or likeness(planes) > 0,
            f"{self.slices.path} does not look like a focus stack; give two folders or patterns "
            "to fuse pairs, or method=focus to stack these all the same",
        )

    @property
    def _voting_shape(self) -> Shape:
        factor = min(VOTING_SIDE / math.sqrt(math.prod(self.shape)), 1)
        return tuple(max(round(side * factor), 1) for side in self.shape)

    def _energy(self, focus: Focus, image: Image, window: Window) -> Pixels:
        """At half the voting grid's resolution."""
        pixels, missing = image
        channels = np.moveaxis(np.atleast_3d(pixels), 2, 0)
        planes = (_scaled(channel, window) for channel in channels)
        energy = self.on.crop(focus.energy(planes, self.shape, self.on)[0], _half(self.shape))
        energy = _resized(energy / len(channels), _half(self._voting_shape))
        if missing is not None:
            # The rim of a gap is an edge too.
            gaps = _resized(missing.astype(np.float32), energy.shape)
            energy *= cv2.dilate(gaps, np.ones((5, 5), np.uint8)) == 0
        return energy

    def _homography(self, index: int, shape: Shape) -> Homography | None:
        """For a plane of that shape that spans the slice."""
        if not self.placement or np.array_equal(self.placement.homographies[index], np.eye(3)):
            return None
        to_full = np.linalg.solve(grid(self.shape, np.ones(2)), grid(shape, np.ones(2)))
        return np.linalg.solve(to_full, self.placement.homographies[index] @ to_full)

    def _moved(self, pixels: Pixels, index: int) -> Pixels:
        homography = self._homography(index, pixels.shape[:2])
        return pixels if homography is None else warp(pixels, homography, pixels.shape[:2])

    def _placed(self, index: int, image: Image) -> Image:
        """As uint8 if it is a picture of that type, which is quicker, and otherwise in 0–1."""
        window, homography = self.windows[index], self._homography(index, self.shape)
        is_bytes = image.pixels.dtype == np.uint8 and window.nominal
        pixels = image.pixels if is_bytes else _scaled(image.pixels, window)
        if not self.has_colour:
            pixels = luma(pixels) if pixels.ndim == 3 else pixels
        elif pixels.ndim == 2:
            pixels = np.dstack([pixels] * 3)
        if homography is None:
            return Image(pixels, image.missing)
        return Image(self._moved(pixels, index), uncovered(image, homography, self.shape))

    def fuse(self) -> Fused:
        method = self.settings.method
        placed = itertools.starmap(self._placed, enumerate(self._images("fusing")))
        if isinstance(method, Focus):
            return self._blend(placed, self._shares(method))
        count = max(GROUP_PIXELS // math.prod(self.shape), 2)
        if method.kind == "average" and count < self.slices.count:
            return self._blend(placed, np.ones((self.slices.count, 1, 1), np.float32))
        return self._fold(placed, self.slices.count if method.has_plugin else count)

    def _shares(self, focus: Focus) -> Pixels:
        shape = self._voting_shape
        canvas, energies = _half(self.on.canvas(shape)), []
        for index, energy in enumerate(self.energies):
            if (homography := self._homography(index, energy.shape)) is not None:
                beyond = uncovered(Image(energy, None), homography, energy.shape)
                energy = self._moved(energy, index).clip(0) * ~beyond
            margins = [(0, whole - part) for whole, part in zip(canvas, energy.shape, strict=True)]
            energies.append(np.pad(energy, margins)[None])
        return focus.vote(energies, shape, self.on)

    def _blend(self, placed: Iterator[Image], shares: Pixels) -> Fused:
        total = np.zeros((*self.shape, *[3] * self.has_colour), np.float32)
        weights = np.zeros(self.shape, np.float32)
        for (pixels, missing), share in zip(placed, shares, strict=True):
            weight = cv2.resize(share + ABSENT, self.shape[::-1])
            if missing is not None:
                weight[missing] = 0
            weights += weight
            weight *= 1 / 255 if pixels.dtype == np.uint8 else 1
            for rows in strips(total):
                spread = cv2.merge([weight[rows]] * 3) if self.has_colour else weight[rows]
                total[rows] += spread.reshape(total[rows].shape) * pixels[rows]
        weights += np.float32(ABSENT**2)
        total /= weights[..., None] if self.has_colour else weights
        return Fused(quantise(total, self.settings.output.depth))

    def _fold(self, placed: Iterator[Image], count: int) -> Fused:
        """A group at a time, each with the result so far. A user's function sees all at once."""
        images = (x.pixels if x.missing is None else masked(x.pixels, x.missing) for x in placed)
        group, done, state = list(itertools.islice(images, count)), count, State()
        while True:
            ends = [[0, 255 if x.dtype == np.uint8 else 1] for x in group]
            shot = Shot(group, [self.slices.path] * len(group), Input(window=ends, align=False))
            depth = "float" if done < self.slices.count else self.settings.output.depth
            sources = stages.prepare_shot(shot, self.settings)
            fused = stages.fuse_sources(sources, self.settings, state, depth=depth)
            if done >= self.slices.count:
                return fused
            del shot, sources
            state, done = State(fused.dictionary), done + count - 1
            group = [fused.picture, *itertools.islice(images, count - 1)]


def _scaled(pixels: Pixels, window: Window) -> Pixels:
    return in_strips(lambda rows: scale(pixels[rows], window), pixels)


def _thinned(image: Image, side: int) -> Image:
    step = max(round(math.sqrt(math.prod(image.pixels.shape[:2])) / side), 1)
    return Image(*(x if x is None else np.ascontiguousarray(x[::step, ::step]) for x in image))


def _half(shape: Shape) -> Shape:
    return tuple(-(-side // 2) for side in shape)


def _resized(plane: Pixels, shape: Shape) -> Pixels:
    return cv2.resize(plane, shape[::-1], interpolation=cv2.INTER_AREA)
