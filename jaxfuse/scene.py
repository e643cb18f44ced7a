"""A synthetic yard at dusk, as a thermal and a visible camera would see it.

People stand in the dark of the trees and the barn's door, and behind bright smoke. Only the thermal
image shows them, and only the visible one shows the boards, leaves, grass and lettering.
"""

from typing import NamedTuple

import cv2
import numpy as np
from jaxtyping import Float, Float32, Int32, UInt8

HEIGHT, WIDTH = 480, 640
HORIZON = 268
# Each person's x, the y of their feet, their height and their stride, in pixels.
PEOPLE = ((66, 300, 62, 9), (138, 292, 50, -4), (468, 318, 80, 4), (232, 392, 98, 17))
# The second camera's width and height, and the homography from its pixels to the photo's.
THERMAL_SIZE = 400, 300
THERMAL_VIEW = np.array([[1.4, -0.085, 50], [0.085, 1.4, 16], [0, 0, 1]])

Plane = Float32[np.ndarray, "height width"]


class Scene(NamedTuple):
    thermal: UInt8[np.ndarray, "height width"]
    visible: UInt8[np.ndarray, "height width 3"]
    targets: Int32[np.ndarray, "height width"]  # 0, or the number of the person at that pixel


class _Canvas:
    """Paints each thing into both images at once, so that they are registered."""

    def __init__(self, seed: int) -> None:
        self.random = np.random.default_rng(seed)
        self.y, self.x = np.indices((HEIGHT, WIDTH), np.float32)
        self.layers = np.zeros((4, HEIGHT, WIDTH), np.float32)  # red, green, blue, heat

    def noise(self, *grains: float, stretch: float = 1) -> Plane:
        """Smooth noise of about unit spread, with features of each size in pixels."""
        total = np.zeros((HEIGHT, WIDTH), np.float32)
        for grain in grains:
            cells = (int(HEIGHT / grain) + 2, int(WIDTH / grain / stretch) + 2)
            coarse = self.random.standard_normal(cells, np.float32)
            total += cv2.resize(coarse, (WIDTH, HEIGHT), interpolation=cv2.INTER_CUBIC)
        return total / len(grains) ** 0.5

    def paint(
        self,
        cover: np.ndarray,
        rgb: tuple[float, float, float],
        light: Float[np.ndarray, "height width"] | float = 1.0,
        heat: Plane | float | None = None,
    ) -> None:
        """Without `heat`, the thing is paint, shadow or smoke, which the thermal camera misses."""
        cover = np.clip(cover, 0, 1).astype(np.float32)
        left, top, width, height = cv2.boundingRect((cover > 0).view(np.uint8))
        box = np.s_[top : top + height, left : left + width]
        values = [light * share for share in rgb] + ([] if heat is None else [heat])
        for layer, value in zip(self.layers, values, strict=False):
            layer[box] += cover[box] * (np.broadcast_to(value, cover.shape)[box] - layer[box])


def _polygon(*corners: tuple[int, int]) -> Plane:
    blank = np.zeros((HEIGHT, WIDTH), np.uint8)
    return cv2.fillPoly(blank, [np.array(corners)], 255, cv2.LINE_AA).astype(np.float32) / 255


def _box(left: int, top: int, right: int, bottom: int) -> Plane:
    return _polygon((left, top), (right, top), (right, bottom), (left, bottom))


def _person(x: int, feet: int, height: int, stride: int) -> Plane:
    drawing = np.zeros((HEIGHT, WIDTH), np.uint8)

    def limb(thickness: float, *joints: tuple[float, float]) -> None:
        points = np.array([(x + across * height, feet - up * height) for across, up in joints])
        width = round(thickness * height)
        cv2.polylines(drawing, [(points * 16).astype(np.int32)], False, 255, width, cv2.LINE_AA, 4)

    limb(0.11, (0.005, 0.94), (0.005, 0.92))
    limb(0.04, (0, 0.9), (0, 0.8))
    for side in (-1, 1):
        step = side * abs(stride) / height
        bend = 0.025 * np.sign(stride)
        limb(0.09, (side * 0.045, 0.78), (side * 0.03, 0.5))
        limb(0.06, (side * 0.04, 0.5), (side * 0.04 + step / 2 + bend, 0.27))
        limb(0.045, (side * 0.04 + step / 2 + bend, 0.27), (side * 0.03 + step, 0.02))
        limb(0.035, (side * 0.09, 0.79), (side * 0.14, 0.63), (side * 0.12 + step / 3 + bend, 0.47))
    return drawing.astype(np.float32) / 255


def _paint_land(canvas: _Canvas) -> None:
    x, y, noise, paint = canvas.x, canvas.y, canvas.noise, canvas.paint
    clouds = noise(50, 22, 9, stretch=4)
    paint(np.ones_like(x), (0.42, 0.56, 0.76), heat=0.06 + y / 1500 + 0.008 * clouds)
    paint(y / 190 + 0.13 * clouds, (0.95, 0.84, 0.70))
    ridge = 172 + 13 * noise(130)[0] + 2 * noise(18)[0]
    paint(y - ridge, (0.43, 0.47, 0.55), 1 + 0.03 * noise(14, 5), 0.24 + 0.008 * noise(30))

    crowns = 70 + 140 / (1 + np.exp((235 - x) / 35)) + 11 * noise(34)[0] + 5 * noise(11, 4)
    leaves = np.exp(0.36 * noise(16, 6, 2.5)) * np.clip((HORIZON - y) / 110, 0.2, 1)
    paint(y - crowns, (0.15, 0.24, 0.12), leaves, 0.33 + 0.018 * noise(40, 14))

    nearness = np.clip((y - HORIZON) / (HEIGHT - HORIZON), 0, 1)
    blades = 0.06 * noise(16, 5, stretch=4) + (0.04 + 0.13 * nearness) * noise(5, 3, stretch=0.35)
    soil = 0.015 * noise(30, 10, stretch=4)
    paint(y - HORIZON + noise(5), (0.34, 0.42, 0.2), 1 + blades, 0.29 + soil)
    across = (x - 470 + 130 * nearness**1.5) / (38 + 105 * nearness)
    track = np.clip((1 - np.abs(across) + 0.04 * noise(9, 3)) * 12, 0, 1) * (y > 318)
    ruts = 0.17 * np.exp(-(((np.abs(across) - 0.45) / 0.12) ** 2))
    paint(track, (0.62, 0.55, 0.45), 1 - ruts + 0.07 * noise(7, 2, 1.5), 0.4 + soil)
    shade = np.clip((335 - y - x / 7 + 4 * noise(7, stretch=4)) / 14, 0, 0.96)
    paint(shade * np.clip((y - 235) / 30, 0, 1), (0.035, 0.05, 0.035), 1 + blades)


def _paint_buildings(canvas: _Canvas) -> None:
    x, y, noise, paint = canvas.x, canvas.y, canvas.noise, canvas.paint
    boards = 1 + 0.08 * noise(40, 14, stretch=0.07) - 0.38 * (x % 9 < 1)
    warmth = 0.44 + 0.012 * noise(35) + (y - 250) / 3000
    paint(_box(372, 196, 604, 320), (0.58, 0.23, 0.17), boards, warmth)
    tiles = 1 + 0.07 * noise(3) - 0.3 * ((y % 7 < 1) | ((x + y // 7 * 6) % 12 < 1))
    roof = _polygon((360, 199), (392, 140), (584, 140), (616, 199))
    paint(roof, (0.36, 0.37, 0.41), tiles, 0.2 + (y - 140) / 900)
    paint(0.5 * _box(372, 200, 604, 205), (0.05, 0.03, 0.03))
    paint(_box(428, 228, 512, 320), (0.85, 0.82, 0.76))
    paint(_box(432, 232, 508, 320), (0.03, 0.03, 0.035), heat=0.36)
    paint(_box(540, 238, 582, 274), (0.85, 0.82, 0.76))
    for left, top in ((543, 241), (563, 241), (543, 258), (563, 258)):
        paint(_box(left, top, left + 16, top + 13), (0.3, 0.38, 0.5), heat=0.33)
    lettering = np.zeros((HEIGHT, WIDTH), np.uint8)
    cv2.putText(lettering, "BARN 7", (438, 223), cv2.FONT_HERSHEY_DUPLEX, 0.55, 255, 1, cv2.LINE_AA)
    paint(lettering / 255, (0.95, 0.92, 0.85))

    fence = (x % 26 < 5) & (y > 398) & (y < 452) | (np.abs(np.abs(y - 422) - 11) < 2.5)
    wood = 1 + 0.1 * noise(2, stretch=4)
    paint(fence & ((x > 545) | (x < 135)), (0.72, 0.68, 0.6), wood, 0.35)


def generate_scene(seed: int = 0) -> Scene:
    """The same yard and people for every seed, with other clouds, foliage and noise."""
    canvas = _Canvas(seed)
    _paint_land(canvas)
    _paint_buildings(canvas)
    x, y, heat = canvas.x, canvas.y, canvas.layers[3]

    targets = np.zeros((HEIGHT, WIDTH), np.int32)
    clothes = 0.8 + 0.03 * canvas.noise(9, 5)
    for number, (across, feet, height, stride) in enumerate(PEOPLE, 1):
        body = _person(across, feet, height, stride)
        heat += body * (clothes + 0.14 * (y < feet - 0.84 * height) - heat)
        targets[body > 0.5] = number

    billows = canvas.noise(44, 20, 9)
    rise = np.maximum(440 - y, 0)
    off_centre = (x - 222 - (rise / 30) ** 2 + 6 * billows) / (7.5 * np.sqrt(rise) + 1)
    density = 3.2 * np.exp(-2.5 * off_centre**2 - (rise / 205) ** 4 + 0.13 * billows)
    smoke = np.tanh(density * np.minimum(rise / 35, 1))
    canvas.paint(smoke, (0.74, 0.74, 0.75), 1 + 0.025 * billows)

    def photograph(image: np.ndarray, blur: float, grain: float) -> np.ndarray:
        speckle = grain * canvas.random.standard_normal((HEIGHT, WIDTH, 1), np.float32)
        exposed = np.atleast_3d(cv2.GaussianBlur(image, (0, 0), blur)) + speckle
        return np.rint(255 * exposed.clip(0, 1)).astype(np.uint8).squeeze()

    visible = photograph(np.dstack(list(canvas.layers[:3])), 0.5, 0.005)
    return Scene(photograph(heat, 1.0, 0.005), visible, targets)


def thermal_camera(thermal: UInt8[np.ndarray, "height width"]) -> UInt8[np.ndarray, "rows columns"]:
    """As a second camera would see it: with fewer pixels, a narrower view, and a little askew."""
    size, flags = THERMAL_SIZE, cv2.INTER_CUBIC | cv2.WARP_INVERSE_MAP
    return cv2.warpPerspective(thermal, THERMAL_VIEW, size, flags=flags)  # type: ignore[return-value]
