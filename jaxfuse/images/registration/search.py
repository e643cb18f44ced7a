"""Rough placements: for each scale and turn, the shift at which the edges correlate best."""

import itertools
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from jaxfuse.images.registration.views import Edges, Homography, Shape, View, shift

# How many times larger one view's side may be: three times as wide, and in another format.
WIDEST = 3.4
TILT = math.radians(10)
# The narrower view has this side when both are alike, and less as they differ, to bound the time.
SIDE, FALL = 96, 0.3
# From one scale or turn to the next, a point one side from the centre moves by so many pixels.
STEP = 6.0
# The part of the narrower view that may lie beyond the other, on any side.
OVERHANG = 0.3
# A frequency with so many times the mean power counts half.
EVEN = 16

Guess = tuple[float, Homography]


def guesses(moving: View, fixed: View, quarters: Sequence[int] = (0,)) -> list[Guess]:
    """Scores and homographies in the views' own coordinates, the best first."""
    # A small image has no finer detail to search by.
    finest = min(SIDE, moving.side, fixed.side)

    def step(ratio: float) -> float:
        return STEP * ratio**FALL / finest

    ratios = [math.exp(step(1) / 2)]
    while ratios[-1] < WIDEST:
        ratios.append(ratios[-1] * math.exp(step(ratios[-1])))

    def at_ratio(ratio: float) -> list[Guess]:
        count, side = math.ceil(TILT / step(ratio) - 0.5), finest / ratio**FALL
        tilts = np.arange(-count, count + 1) * step(ratio)
        turns = [quarter * math.pi / 2 + tilt for quarter in quarters for tilt in tilts]
        backward = placements(fixed, moving, side, ratio, turns)
        inverted = [(score, np.linalg.inv(homography)) for score, homography in backward]
        return [*placements(moving, fixed, side, ratio, turns), *inverted]

    with ThreadPoolExecutor(2) as pool:
        found = itertools.chain.from_iterable(pool.map(at_ratio, ratios))
        return sorted(found, key=lambda guess: -guess[0])


def placements(
    narrow: View, wide: View, side: float, ratio: float, turns: Sequence[float]
) -> Iterator[Guess]:
    """The score is the correlation over what chance would give with as many edges in common."""
    import scipy.fft  # slow to load, and registered files never get here

    (part, to_narrow), (whole, to_wide) = narrow.whole(side), wide.whole(side * ratio)
    reach = round(OVERHANG * side)
    shape = tuple(
        scipy.fft.next_fast_len(max(length + reach, *part.shape[1:])) for length in whole.shape[1:]
    )
    spectrum = _evened(scipy.fft.fft2(whole, shape))
    centre, chance = (np.array(part.shape[:0:-1]) - 1) / 2, {}
    for turn in turns:
        cosine, sine = math.cos(turn), math.sin(turn)
        rotation = np.array([[cosine, -sine, 0], [sine, cosine, 0], [0, 0, 1]])
        middle = np.minimum(abs(rotation[:2, :2]) @ centre, (np.array(shape[::-1]) - 1) / 2)
        placing = shift(*middle) @ rotation @ shift(*-centre)
        turned = _warped(part, placing, (2 * middle[::-1] + 1).round().astype(int).tolist())
        if (quarter := round(turn / math.pi * 2)) not in chance:
            chance[quarter] = _chance(whole, turned, shape)
        product = scipy.fft.fft2(turned, shape)
        np.conjugate(product, out=product)
        product *= spectrum
        # An edge's number turns twice as fast as the edge.
        product = product.sum(0) * np.complex64(np.exp(-2j * turn))
        scores = scipy.fft.ifft2(product, overwrite_x=True).real * chance[quarter]
        _, score, _, place = cv2.minMaxLoc(scores)
        # Of the shifts that look alike on a torus, the one that is nearest the wide view's centre.
        offset, period = middle - (np.array(whole.shape[:0:-1]) - 1) / 2, np.array(shape[::-1])
        moved = (place + offset + period / 2) % period - period / 2 - offset
        yield score, to_wide @ shift(*moved) @ placing @ np.linalg.inv(to_narrow)


def _evened(spectra: Edges) -> Edges:
    """Long lines and railings put their power into few frequencies, and match in many places."""
    power = cv2.blur((abs(spectra) ** 2).sum(0), (3, 3))
    weights = 1 / (1 + power / (EVEN * power.mean() + 1e-12))
    return spectra * (weights * np.sqrt(power.sum() / ((weights**2 * power).sum() + 1e-12)))


def _warped(edges: Edges, matrix: Homography, shape: Sequence[int]) -> Edges:
    pairs = edges[..., None].view(np.float32)
    frames = [cv2.warpAffine(frame, matrix[:2], shape[::-1]) for frame in pairs]
    return np.stack(frames).view(np.complex64)[..., 0]


def _chance(whole: Edges, turned: Edges, shape: Shape) -> np.ndarray:
    """One over the deviation of the correlation at each shift."""
    import scipy.fft

    first, second = (scipy.fft.rfft2((abs(x) ** 2).sum(0), shape) for x in (whole, turned))
    variance = scipy.fft.irfft2(first * second.conj(), shape)
    return 1 / np.sqrt(variance.clip(0) + 0.1 * variance.max() + np.float32(1e-12))
