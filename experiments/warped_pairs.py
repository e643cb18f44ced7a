"""Registered pairs, moved apart by a known homography, and the error of an estimate of it."""

from collections.abc import Iterator
from typing import NamedTuple

import cv2
import numpy as np

from experiments.inputs import VIFB, data_folder, read_pairs
from jaxfuse.images.registration.views import carry, shift

TUNING = {
    "tno21": ("tno21/IR*", "tno21/VIS*"),
    "roadscene": ("roadscene/cropinfrared", "roadscene/crop_LR_visible"),
    "msrs_tune": ("people/msrs_tune/ir", "people/msrs_tune/vi"),
}
REPORTING = {
    "vifb": VIFB,
    "msrs_report": ("people/msrs_report/ir", "people/msrs_report/vi"),
    "llvip_report": ("people/llvip_report/ir", "people/llvip_report/vi"),
}
THERMAL_WIDTH = 320


class Recipe(NamedTuple):
    widths: tuple[float, float]  # of the narrower view, as a part of the wider
    tilt: float  # the most, in degrees
    cut: int = 0  # which source is the narrower
    quarters: tuple[int, ...] = (0,)


RECIPES = {
    "thermal view 55–90% as wide, turned up to 6°": Recipe((0.55, 0.9), 6),
    "thermal view 33–55% as wide, up to 10°": Recipe((1 / 3, 0.55), 10),
    "photo 33–90% as wide, up to 10°": Recipe((1 / 3, 0.9), 10, cut=1),
    "as the first, and a right angle or half turn": Recipe((0.55, 0.9), 6, quarters=(1, 2, 3)),
}


class Warped(NamedTuple):
    thermal: np.ndarray
    visible: np.ndarray
    truth: np.ndarray | None


def registered(sets: dict[str, tuple[str, str]], most: int) -> Iterator[np.ndarray]:
    """Up to so many pairs of each set, evenly spread."""
    for patterns in sets.values():
        pairs = read_pairs(data_folder(), patterns)
        yield from pairs[:: -(-len(pairs) // most)]


def warp(pair: np.ndarray, recipe: Recipe, random: np.random.Generator) -> Warped:
    size = np.array(pair.shape[:0:-1])
    part, angle = random.uniform(*recipe.widths), np.radians(random.uniform(-1, 1) * recipe.tilt)
    turn = np.array(
        [[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0] * 3]
    )
    turn[2] = *random.uniform(-0.04, 0.04, 2) / size, 1
    centre = size / 2 + random.uniform(-0.35, 0.35, 2) * (1 - part) * size
    cut_size = (part * size).astype(int)
    to_pair, images = [np.eye(3), np.eye(3)], list(pair)
    to_pair[recipe.cut] = shift(*centre) @ turn @ shift(*-cut_size / 2)
    images[recipe.cut] = cv2.warpPerspective(
        images[recipe.cut],
        to_pair[recipe.cut],
        cut_size.tolist(),
        flags=cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REFLECT,
    )
    factor = THERMAL_WIDTH / images[0].shape[1]
    filtering = cv2.INTER_AREA if factor < 1 else cv2.INTER_CUBIC
    thermal = cv2.resize(images[0], None, fx=factor, fy=factor, interpolation=filtering)
    enlarging = shift(-0.5, -0.5) @ np.diag([1 / factor, 1 / factor, 1]) @ shift(0.5, 0.5)
    truth = np.linalg.inv(to_pair[1]) @ to_pair[0] @ enlarging
    for _ in range(random.choice(recipe.quarters)):
        truth = truth @ np.array([[0, -1, thermal.shape[1] - 1], [1, 0, 0], [0, 0, 1]])
        thermal = np.rot90(thermal).copy()
    return Warped(thermal, images[1], truth)


def error(case: Warped, estimate: np.ndarray) -> float:
    """The mean, in thermal pixels, over the part of the thermal image that the photo shows."""
    points = np.mgrid[:33, :33].reshape(2, -1).T / 32 * (np.array(case.thermal.shape[1::-1]) - 1)
    there = carry(case.truth, points)
    shown = points[((there >= 0) & (there < case.visible.shape[1::-1])).all(1)]
    back = carry(np.linalg.inv(case.truth) @ estimate, shown)
    return float(np.hypot(*(back - shown).T).mean())
