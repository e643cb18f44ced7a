"""Windows: mapping pixel values to 0–1, and back to the levels of a file."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxfuse.core.curves import mix
from jaxfuse.core.tracing import choose, namespace, select, surely
from jaxfuse.images.arrays import SAMPLE_TYPES, Pixels, in_strips

# Each tail may take half as much of the output as the body.
TAIL_SHARE = 0.5
# This much of a squeezed tail's share goes to the values nearest the body, and the rest evenly.
NEAR_SHARE = 0.4
# A window that does not clip still stops where float32 can square its values.
FARTHEST = 1e9


class Window(NamedTuple):
    """`low` becomes 0 and `high` 1, linearly except that long tails beyond the body are bent.

    The fields are Python's numbers, or tracers.
    """

    low: Any
    body_low: Any
    body_high: Any
    high: Any
    nominal: Any = False  # the range of an ordinary picture, which owes nothing to its content
    blank: Any = False  # measured on nothing but noise, as behind a closed shutter
    clips: Any = True

    @classmethod
    def between(cls, *ends: Any, nominal: Any = False) -> "Window":
        """From (low, high), or from all four values."""
        # NumPy's own scalars would widen float32 pixels.
        low, *inner, high = (
            x.item() if isinstance(x, np.generic | np.ndarray) else x for x in ends
        )
        body_low, body_high = inner or (low, high)
        return cls(low, body_low, body_high, high, nominal)

    @property
    def shares(self) -> tuple[Any, Any, Any]:
        """How much of the output the low tail, the body and the high tail take, in proportion."""
        xp, body = namespace(self), self.body_high - self.body_low
        longest = xp.where(body > 0, TAIL_SHARE * body, np.inf)
        below, above = self.body_low - self.low, self.high - self.body_high
        return xp.minimum(below, longest), body, xp.minimum(above, longest)

    @property
    def span(self) -> Any:
        """The range of values that would fill the output at the contrast of the body."""
        return sum(self.shares)

    @property
    def is_linear(self) -> Any:
        return self.span >= (self.high - self.low) * (1 - 1e-6)

    def negated(self) -> "Window":
        """For values of the opposite sign, which it maps to the negative picture."""
        return Window(-self.high, -self.body_high, -self.body_low, -self.low, clips=self.clips)

    def __str__(self) -> str:
        """As `input.window` takes it."""
        ends = (self.low, self.high) if self.is_linear else self[:4]
        return "[" + ",".join(f"{end:.7g}" for end in ends) + "]"


UNIT = Window.between(0, 1, nominal=True)
BYTE = Window.between(0, 255, nominal=True)


def is_plain(pixels: Pixels, window: Window) -> bool:
    """Whether they are an ordinary 8-bit picture."""
    return pixels.dtype == np.uint8 and surely(window.nominal)


def scale(pixels: Pixels, window: Window) -> Pixels:
    """As float32: in 0–1, with 0 for a NaN that is not traced, if the window clips."""
    xp, (low, _, _, high) = namespace(pixels, window), window[:4]
    if is_plain(pixels, window):
        values = pixels.astype(np.float32)
        values /= high
        return values
    least_type = np.float64 if surely(high - low > 1e38) else np.float32
    values = xp.array(pixels, np.result_type(pixels.dtype, least_type) if xp is np else np.float32)

    def unclipped() -> Pixels:
        with np.errstate(over="ignore"):
            return ((values - low) / (high - low)).clip(-FARTHEST, FARTHEST)

    def clipped() -> Pixels:
        inside = np.fmin(np.fmax(values, low), high) if xp is np else values.clip(low, high)
        linear = window.is_linear
        return select(linear, lambda: (inside - low) / (high - low), lambda: _bent(inside, window))

    return xp.asarray(select(window.clips, clipped, unclipped), np.float32)


def _bent(pixels: Pixels, window: Window) -> Pixels:
    values, (below, _, above) = pixels.astype(float), window.shares
    body = values.clip(window.body_low, window.body_high)
    hot = _squeezed((values - body).clip(0), window.high - window.body_high, above)
    cold = _squeezed((body - values).clip(0), window.body_low - window.low, below)
    return ((body - window.body_low + below + hot - cold) / window.span).clip(0, 1)


def _squeezed(depth: Pixels, length: Any, share: Any) -> Pixels:
    """A concave curve from 0 to `share` over a tail's length, with the body's slope at first."""

    def curve() -> Pixels:
        even = (1 - NEAR_SHARE) * share / length
        bend = (1 - even) / (NEAR_SHARE * share) - 1 / length
        return depth * (even + (1 - even) / (1 + bend * depth))

    return select(share >= length, lambda: depth, curve)


def quantise(image: Pixels, depth: int | str = 8) -> Pixels:
    """Floats in 0–1 as the uint8, uint16 or float32 that a file of that depth holds."""

    def levels(rows: slice) -> Pixels:
        values = image[rows].clip(0, 1)
        stored = values if depth == "float" else (values * (2 ** int(depth) - 1)).round()
        return stored.astype(SAMPLE_TYPES[depth], copy=False)

    return in_strips(levels, image)


def blend(first: Window, second: Window, degree: Any) -> Window:
    """The window whose output lies that far from the first one's to the second one's."""

    def between() -> Window:
        weights = (1 - degree) / first.span, degree / second.span
        part = weights[1] / sum(weights)
        return Window.between(
            *(mix(*ends, part) for ends in zip(first[:4], second[:4], strict=True))
        )

    is_either = (degree == 0) | (degree == 1) | same_ends([first, second])
    return select(is_either, lambda: choose(degree > 0, second, first), between)


def same_ends(windows: Sequence[Window]) -> Any:
    ends = _ends(windows)
    return (ends == ends[:1]).all()


def union(windows: Sequence[Window], voters: Any = True) -> Window:
    """The window that holds those that vote, or else all. A blank frame has no say."""
    xp, ends = namespace(windows, voters), _ends(windows)
    nominal, blank = (xp.array(flags) for flags in list(zip(*windows, strict=True))[4:6])
    voting = xp.ones(len(windows), bool)
    for wanted in (xp.asarray(voters), ~blank):
        voting &= wanted | ~(voting & wanted).any()
    lows = xp.where(voting[:, None], ends[:, :2], np.inf).min(0)
    widest = xp.concatenate([lows, xp.where(voting[:, None], ends[:, 2:], -np.inf).max(0)])
    holds_all = voting & (ends == widest[None]).all(1)
    flags = holds_all[holds_all.argmax()] & nominal[holds_all.argmax()], (voting & blank).any()
    is_nominal, is_blank = map(bool, flags) if xp is np else flags
    return Window.between(*widest, nominal=is_nominal)._replace(blank=is_blank)


def _ends(windows: Sequence[Window]) -> Any:
    xp = namespace(windows)
    return xp.stack([xp.asarray(window[:4], float) for window in windows])
