"""The halving, blurring and doubling of a Laplacian pyramid, for an image on a larger canvas.

Each output row and column has its own filter taps. They fold the mirrored border in, and are zero
beyond the image. So the image's size is data rather than a shape, and the canvas changes nothing.
The filters and borders are those of OpenCV's `pyrDown` and `pyrUp`.

Burt and Adelson, "The Laplacian Pyramid as a Compact Image Code", 1983.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxfuse.core.executor import Shape
from jaxfuse.core.storage import on_device, stored

_BINOMIAL = np.array([1, 4, 6, 4, 1]) / 16
_EVEN, _ODD = np.array([1, 6, 1]) / 8, np.array([0, 4, 4]) / 8
_REACH = len(_BINOMIAL) // 2

Images = Float[Array, "*batch _rows _columns"]
Taps = Float[np.ndarray | Array, "_taps _outputs"]


class _AxisTaps(NamedTuple):
    halve: Taps
    blur: Taps
    double: Float[np.ndarray | Array, "2 taps outputs"]  # for the even places, and for the odd


class Step(NamedTuple):
    """The filters between one level of a pyramid and the next coarser."""

    vertical: _AxisTaps
    horizontal: _AxisTaps

    def halve(self, fine: Images) -> Float[Array, "*batch coarse_rows coarse_columns"]:
        short = _filter_rows(fine, self.vertical.halve, stride=2)
        return stored(_filter_columns(_widen(short), self.horizontal.halve, stride=2))

    def blur(self, coarse: Images) -> Images:
        blurred = _filter_rows(coarse, self.vertical.blur, stride=1)
        return _filter_columns(_widen(blurred), self.horizontal.blur, stride=1)

    def double(self, coarse: Images, shape: Shape) -> Float[Array, "*batch fine_rows fine_columns"]:
        """`shape` ends in the finer canvas's rows and columns, which may be odd."""
        rows, columns = shape[-2:]
        widened = _widen(coarse)
        pairs = [_filter_columns(widened, taps, stride=1) for taps in self.horizontal.double]
        wide = jnp.stack(pairs, -1).reshape(*coarse.shape[:-1], -1)[..., :columns]
        taps = jnp.moveaxis(self.vertical.double, 0, -1).reshape(len(_EVEN), -1)[:, :rows]
        return _filter_rows(stored(wide), stored(taps), stride=0.5)


@functools.lru_cache(maxsize=64)
def pyramid_steps(image: Shape, canvas: Shape, levels: int) -> tuple[Step, ...]:
    """The steps from an image of this shape down to its base, finest first."""
    steps = []
    for _ in range(levels):
        steps.append(Step(*map(_axis_taps, image, canvas)))
        image, canvas = tuple(map(_half, image)), tuple(map(_half, canvas))
    return on_device(tuple(steps))


def split_bands(images: Array, steps: Sequence[Step]) -> list[Array]:
    """The bands from the finest down, and then the base."""
    bands = []
    for step in steps:
        coarser = step.halve(images)
        bands.append(stored(images - step.double(coarser, images.shape)))
        images = coarser
    return [*bands, images]


def join_bands(bands: Sequence[Array], steps: Sequence[Step]) -> Array:
    *finer, images = bands
    for band, step in reversed(list(zip(finer, steps, strict=True))):
        images = band + step.double(images, band.shape)
    return images


def _half(length: int) -> int:
    return (length + 1) // 2


def _axis_taps(length: int, canvas_length: int) -> _AxisTaps:
    coarse = _half(length)

    def folded(kernel: np.ndarray, origins: np.ndarray, stride: int, outputs: int) -> Taps:
        """`origins` names the pixel that stands at each place of the mirrored input."""
        taps = np.zeros((len(kernel), _half(canvas_length)), np.float32)
        places = np.arange(outputs)
        for offset, weight in enumerate(kernel):
            distances = origins[stride * places + offset] - stride * places
            taps[distances + len(kernel) // 2, places] += weight
        return taps

    fine_origins = np.pad(np.arange(length), _REACH, "reflect")
    coarse_origins = np.pad(np.arange(coarse), _REACH, "reflect")
    # Doubling ends half a coarse pixel beyond the last, so there the mirror repeats that pixel.
    doubled_origins = np.append(coarse_origins[1:-_REACH], coarse - 1)
    even = folded(_EVEN, doubled_origins, 1, coarse)
    odd = folded(_ODD, doubled_origins, 1, length - coarse)
    return _AxisTaps(
        folded(_BINOMIAL, fine_origins, 2, coarse),
        folded(_BINOMIAL, coarse_origins, 1, coarse),
        np.stack([even, odd]),
    )


def _filter_rows(images: Images, taps: Taps, stride: float) -> Images:
    # Whole rows are picked from one tall table: XLA would copy to pad, or to pick within a batch.
    *batch, rows, columns = images.shape
    count, outputs = taps.shape
    table = images.reshape(-1, columns)
    tops = np.arange(0, len(table), rows)[:, None]
    starts = (np.arange(outputs) * stride).astype(int) - count // 2

    def term(tap: int) -> Images:
        picks = tops + np.clip(starts + tap, 0, rows - 1)
        picked = jnp.take(table, picks.ravel(), axis=0, mode="clip")
        return jnp.tile(taps[tap], len(tops))[:, None] * picked

    return functools.reduce(jnp.add, map(term, range(count))).reshape(*batch, outputs, columns)


def _widen(images: Images) -> Float[Array, "*batch rows widened_columns"]:
    # Not jnp.pad, which stops XLA from vectorising whatever it is fused with.
    margin = jnp.zeros((*images.shape[:-1], _REACH), images.dtype)
    return stored(jnp.concatenate([margin, stored(images), margin], -1))


def _filter_columns(widened: Images, taps: Taps, stride: int) -> Images:
    count, outputs = taps.shape

    def term(tap: int) -> Images:
        start = _REACH - count // 2 + tap
        stop = start + stride * (outputs - 1) + 1
        picked = jax.lax.slice_in_dim(widened, start, stop, stride, axis=-1)
        return jnp.broadcast_to(taps[tap], picked.shape) * picked

    return functools.reduce(jnp.add, map(term, range(count)))
