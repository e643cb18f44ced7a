"""The one rule that finds an image's window from its values.

Values are a picture of a usual range as far as they lie in it, and either sit on its 256 levels
or fill enough of it. As far as they are no picture, they are stretched. Every test is a ramp.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxfuse.core.curves import divide, mix, ramp
from jaxfuse.core.tracing import choose, namespace, select, statistic
from jaxfuse.images.arrays import Image, Pixels
from jaxfuse.images.levels import BYTE, UNIT, Window, blend

Values = Float[Any, " _values"]


class PictureRange(NamedTuple):
    """Limits are in its levels, 0 to 255. Each ramp runs between a limit and twice that."""

    window: Window
    overshoot: float  # how far resampling, sharpening or noise may push a picture outside
    narrowest: float  # values that span less are a measurement,
    darkest: float  # unless they are known to be a photo, and their bright parts pass this


PICTURE_RANGES = (
    PictureRange(UNIT, overshoot=64, narrowest=3, darkest=1e-9),
    PictureRange(Window.between(-1, 1, nominal=True), overshoot=32, narrowest=56, darkest=1e-9),
    PictureRange(BYTE, overshoot=18, narrowest=56, darkest=5),
    PictureRange(Window.between(0, 65535, nominal=True), overshoot=18, narrowest=64, darkest=255),
)
SAMPLES = 1 << 16
# Tails begin at the mean of these ranks: one percentile would jump as a target grew past it.
TAIL_RANKS = np.linspace(0.01, 0.03, 256)
# The body takes in what lies just beyond it: up to this much of its own width on either side.
NEARBY = 0.5
SIGNAL_RANKS = np.linspace(0.1, 0.5, 256)
# A lone pixel may be dead or a distant target, so it widens the window by this much at most.
LONE_PIXEL_ROOM = 0.05
# In deviations of the noise: the least body, which keeps noise to two levels, and what stands out.
LEAST_BODY, SIGNAL = 128, 6
# Colour is bent only for highlights this many times brighter than its body, as in HDR.
HIGHLIGHTS = (8, 32)
# Heat's window reaches this many typical deviations from its middle, so that a marker such as
# -9999 leaves the scene its precision.
HEAT_REACH = 100
# The body for a palette, and how many times narrower than the usual one it may be.
PALETTE_RANKS, PALETTE_GAIN = (0.1, 0.9), 5


def measure(image: Image, *, photo: bool = False) -> Window:
    """The window that suits this image on its own. Colour is always taken for a `photo`."""
    return BYTE if image.pixels.dtype == np.uint8 else _measure(image, photo=photo)


def stretch(image: Image) -> Window:
    """For a palette: stretched even if it is a picture, and steepest where most of it lies.

    So a strip of cold sky, or one hot engine, takes few of the colours.
    """
    wide = _by_rule(image, photo=False, ranges=())
    low, high = np.quantile(_thinned(_present(image)), PALETTE_RANKS).clip(wide.low, wide.high)
    lacking = max((wide.body_high - wide.body_low) / PALETTE_GAIN - (high - low), 0)
    body = np.clip([low - lacking / 2, high + lacking / 2], wide.low, wide.high)
    return wide if wide.blank else Window.between(wide.low, *body, wide.high)


@statistic
def _measure(image: Image, *, photo: bool) -> Window:
    return select(_fills_0_to_1(_present(image)), lambda: UNIT, lambda: _by_rule(image, photo))


def _fills_0_to_1(values: Pixels) -> Any:
    """Where the rule's answer is plain without sorting: a picture well spread within 0–1."""
    xp, sample = namespace(values), _thinned(values)
    middle = sample.mean()
    spread = [(side.mean(dtype=float) > 0.05) for side in (sample > middle + 0.03, sample < middle)]
    between = xp.minimum(sample, 1 - sample).mean() > 0.02
    return (values.min() >= 0) & (values.max() <= 1) & spread[0] & spread[1] & between


def _by_rule(
    image: Image, photo: bool, ranges: tuple[PictureRange, ...] = PICTURE_RANGES
) -> Window:
    xp, values, colour = namespace(image), _present(image), image.pixels.ndim == 3
    sample, extremes = _sample(values), _extremes(values)
    reached = _range_without_lone_pixels(image)
    low, high = choose(reached[0] < reached[1], reached, extremes)
    noise = 0.0 if colour else _noise(image)
    body = _body(sample.clip(low, high), low, high, noise)
    blank = _blankness(low, high, noise)
    if colour:
        window = _colour_window(xp.minimum(low, 0), body.body_high, high)
    else:
        room = LONE_PIXEL_ROOM * body.span
        ends = xp.maximum(extremes[0], low - room), xp.minimum(extremes[1], high + room)
        window = Window.between(ends[0], body.body_low, body.body_high, ends[1])
        window = blend(window, _window_of_blank(window, noise), blank)

    # Sitting on a range's levels outranks filling one, and the smaller range has the first claim.
    claims = [(usual, _sits_on_levels(sample, body, usual.window)) for usual in ranges]
    filled = window if colour else body
    claims += [(usual, _fills(filled, usual, photo or colour, blank)) for usual in ranges]
    for usual, degree in reversed(claims):
        window = blend(window, usual.window, degree)
    return window._replace(blank=choose(blank > 0.5, True, False))


def _in_levels(values: Any, picture: Window) -> Any:
    return (values - picture.low) * (255 / (picture.high - picture.low))


def _overshoot(content: Window, picture: Window) -> Any:
    low, high = (_in_levels(end, picture) for end in (content.low, content.high))
    return namespace(content).maximum(-low, high - 255)


def _sits_on_levels(sample: Values, content: Window, picture: Window) -> Any:
    """Other values are a quarter of a level off, on average. Narrow ones may be near by chance."""
    xp, inside = namespace(sample), ramp(_overshoot(content, picture), 2, 0.5)

    def sits() -> Any:
        levels, most = _in_levels(sample, picture), max(len(sample) // 64, 1)
        # A constant ground is one witness, however much of the frame it covers.
        off = abs(levels - levels.round()).mean(where=_firsts(sample, most))
        tolerance = xp.minimum(content.span / picture.span * 16, 1)
        return ramp(off / xp.where(tolerance > 0, tolerance, 1e-3), 0.2, 0.05)

    return inside * select(inside > 0, sits, lambda: 0)


def _firsts(ordered: Values, count: int) -> Any:
    """Which values are among the first so many of their kind."""
    return namespace(ordered).append(np.ones(count, bool), ordered[count:] != ordered[:-count])


def _fills(content: Window, usual: PictureRange, photo: bool, blank: Any) -> Any:
    picture, overshoot, narrowest, darkest = usual
    bright, span = _in_levels(content.body_high, picture), 255 * content.span / picture.span
    reasons = [
        ramp(span, narrowest, 2 * narrowest),
        ramp(bright, darkest, 2 * darkest) if photo else 0.0,
        # A blank frame keeps its level, unless only a far larger range holds it.
        blank * ramp(span, 16, 8) * (1 if picture == UNIT else ramp(bright, 1.5, 2)),
    ]
    signed = 1 if picture.low == 0 else ramp(content.low, 0, -0.25)
    inside = ramp(_overshoot(content, picture), 2 * overshoot, overshoot)
    return namespace(reasons).array(reasons).max() * signed * inside


def heat_window(image: Image) -> Window:
    """Linear and unclipped, for a method that sets the contrast itself. Colour is a picture."""
    window = measure(image)
    if image.pixels.ndim == 3:
        return window
    around = select(window.nominal, lambda: window, lambda: _around_scene(image, window))
    return around._replace(clips=False)


@statistic
def _around_scene(image: Image, window: Window) -> Window:
    xp, values = namespace(image), _present(image)
    sample, (low, high) = _sample(values), _extremes(values)
    distinct = xp.where(_firsts(sample, 1), sample, np.nan)
    middle = xp.nanmedian(distinct)
    reach = HEAT_REACH * xp.nanmedian(abs(distinct - middle))
    reach = xp.where(reach > 0, reach, np.inf)
    around = Window.between(xp.maximum(low, middle - reach), xp.minimum(high, middle + reach))
    # A dark 8-bit frame that was resampled as floats has a narrow body, but a wide full range.
    is_8_bit = (low > -18) & (high > 64) & (high < 273) & (low < high / 5)
    return choose(is_8_bit, BYTE, choose(low < high, around, window))


def _present(image: Image) -> Pixels:
    """A row for each pixel that holds data."""
    pixels, missing = image
    rows = pixels.reshape(-1, 1, *pixels.shape[2:])
    return rows if missing is None else rows[~missing.ravel()]


def _thinned(values: Pixels) -> Values:
    return values[:: (values.size // SAMPLES) | 1].astype(float).ravel()


def _sample(values: Pixels) -> Values:
    """Evenly spread values, in ascending order."""
    return namespace(values).sort(_thinned(values))


def _extremes(values: Pixels) -> tuple[Any, Any]:
    return values.min().astype(float), values.max().astype(float)


def _at_ranks(ordered: Values, ranks: Values, count: Any) -> Values:
    """Among the last `count` values."""
    places = len(ordered) - count + ranks.astype(ordered.dtype) * (count - 1)
    return ordered[places.round().astype(int)]


def _range_without_lone_pixels(image: Image) -> tuple[Any, Any]:
    """The lowest and highest values that two touching pixels reach, which no dead pixel does."""
    xp, x = namespace(image), image.pixels
    x = x if xp is np else x.astype(float)

    def reached(weaker: Any, strongest: Any, nothing: float) -> Any:
        values = x
        if image.missing is not None:
            values = np.where(image.missing.reshape(*x.shape[:2], *[1] * (x.ndim - 2)), nothing, x)
        pairs = [(values[1:], values[:-1]), (values[:, 1:], values[:, :-1])]
        pairs += [(values[1:, 1:], values[:-1, :-1]), (values[1:, :-1], values[:-1, 1:])]
        peaks = [strongest(weaker(*pair)).astype(float) for pair in pairs if pair[0].size]
        return strongest(xp.array([nothing, *peaks]))

    return reached(xp.maximum, xp.min, np.inf), reached(xp.minimum, xp.max, -np.inf)


def _noise(image: Image) -> Any:
    """Its deviation, from the diagonal differences of 2×2 blocks, less the quarter at edges."""
    pixels, missing = image
    step = max(1, round((pixels.size / SAMPLES) ** 0.5))
    sides = slice(0, -1, step), slice(1, None, step)
    corners = [(rows, columns) for rows in sides for columns in sides]
    whole = ... if missing is None else ~np.any([missing[corner] for corner in corners], axis=0)
    a, b, c, d = (pixels[corner][whole].astype(float) for corner in corners)
    calm = namespace(pixels).sort(abs(a - b - c + d), axis=None)[: 3 * a.size // 4]
    return calm.mean() / 1.03 if calm.size else 0.0  # 1.03 for normal noise of deviation 1


def _blankness(low: Any, high: Any, noise: Any) -> Any:
    """1 for nothing but noise. A coarse pattern is as rough, but lacks the tails of noise."""
    xp, deviations = namespace(low), divide(high - low, noise, np.inf)
    faint = ramp(divide(high - low, xp.maximum(-low, high)), 0.02, 0.01)
    noisy = ramp(deviations, 10, 7.5) * xp.maximum(ramp(deviations, 4, 4.5), faint)
    return xp.where(low == high, 1.0, noisy)


def _body(sample: Values, low: Any, high: Any, noise: Any) -> Window:
    """All but the tails, widened into them where it would hold only noise or a flat ground."""
    xp, middle = namespace(sample), (sample[(len(sample) - 1) // 2] + sample[len(sample) // 2]) / 2
    distances = xp.sort(abs(sample - middle))
    signals = (distances > SIGNAL * noise).sum(dtype=float)
    typical = select(
        signals > 0, lambda: _geometric_mean(_at_ranks(distances, SIGNAL_RANKS, signals)), lambda: 0
    )
    least = xp.maximum(LEAST_BODY * noise, typical)

    def without_tails() -> Window:
        floor = least / 16  # keeps the logarithm of a flat ground finite
        below, above = (
            _geometric_mean(abs(_at_ranks(sample, ranks, len(sample)) - middle) + floor) - floor
            for ranks in (TAIL_RANKS, 1 - TAIL_RANKS)
        )
        start, end = xp.array([middle - below, middle + above]).clip(low, high)
        reach = NEARBY * (below + above)
        start, end = start - _nearby(start - sample, reach), end + _nearby(sample - end, reach)
        widening = divide(least - (end - start), high - low - (end - start))
        widening = xp.where(end - start < least, widening, 0)
        return Window.between(low, mix(start, low, widening), mix(end, high, widening), high)

    has_tails = (least > 0) & (least < high - low)
    return select(has_tails, without_tails, lambda: Window.between(low, high))


def _nearby(beyond: Values, reach: Any) -> Any:
    """How far a thousandth of the values go, counting less and less those that go past `reach`."""
    xp, count = namespace(beyond), 1 + len(beyond) // 1000
    counted = xp.minimum(beyond, (3 * reach - beyond) / 2).clip(0)
    return -xp.partition(-counted, count - 1)[:count].mean()


def _geometric_mean(values: Values) -> Any:
    xp = namespace(values)
    return xp.exp(xp.log(values).mean())


def _colour_window(black: Any, body_high: Any, high: Any) -> Window:
    """Colour keeps its black, since moving that would change its saturation."""
    linear = Window.between(black, choose(high > black, high, black + 1))
    highlights = divide(high - black, body_high - black)
    return blend(
        linear, Window.between(black, black, body_high, high), ramp(highlights, *HIGHLIGHTS)
    )


def _window_of_blank(window: Window, noise: Any) -> Window:
    """With nothing to stretch, a measurement becomes mid-grey."""
    xp, middle = namespace(window), (window.body_low + window.body_high) / 2
    reach = xp.maximum(xp.minimum(LEAST_BODY * noise, abs(middle)), window.span / 2)
    reach = xp.where(reach > 0, reach, xp.where(middle != 0, abs(middle), 1))
    return Window.between(middle - reach, middle + reach)
