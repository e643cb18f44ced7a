"""The palettes of thermal pictures by name, each as one or more curves of 256 colours."""

import functools

import cv2
import numpy as np
from jaxtyping import Float32

from jaxfuse.errors import require

Curve = Float32[np.ndarray, "256 3"]

GREY_PALETTES = ("white_hot", "black_hot")
# Makers draw these differently. Each variant runs from cold to hot in about equal steps.
CAMERA_PALETTES = {
    "iron": (
        "00000a 1e0088 72009c b0049a d01f72 e44c14 f16e02 fa9800 fec602 ffe858 fffffa",
        "000014 24008c 7a00a0 c01494 e63e58 fc7018 ff9404 ffb400 ffd41c fff060 ffffff",
        "000000 20008c cc0077 ffd700 ffffff",
    ),
    "rainbow": (
        "000030 00308c 0474cc 20a49c 90c020 e0d00c fcb018 f8502c f43c50 ff9c90 fff0e0",
        "000000 dc00dc 0000a0 00dcdc 006400 e6e600 c80000 ffffff",
        "000000 0000ff 00ffff 00ff00 ffff00 ff0000 ffffff",
        "960046 ff00ff 0000ff 00ffff 00ff00 ffff00 ff0000",
    ),
}
ALIASES = {"ironbow": "iron"}
# Where two have the same colours in opposite order, the earlier one wins. Maps that are left out
# run backwards along one of these, meet themselves, or look like a tinted grey picture.
RECOGNISED = """iron inferno magma plasma viridis hot afmhot gist_heat jet turbo rainbow cividis
    parula gnuplot gnuplot2 CMRmap nipy_spectral gist_ncar coolwarm bwr seismic
    Spectral_r RdYlBu_r cool spring summer winter ocean""".split()  # noqa: SIM905


def check_palette(name: str) -> None:
    require(
        name in ("auto", "none", *GREY_PALETTES) or (isinstance(name, str) and curves(name)),
        "input.palette must be auto, none, white_hot, black_hot, iron, rainbow, "
        f"or the name of a Matplotlib colour map, not {name}",
    )


@functools.cache
def curves(name: str) -> list[Curve]:
    """Whatever cameras, Matplotlib and OpenCV call by that name."""
    from matplotlib import colormaps  # slow to import, and grey sources never get here

    found = [_through(anchors) for anchors in CAMERA_PALETTES.get(ALIASES.get(name, name), ())]
    if name in colormaps:
        found.append(colormaps[name](np.linspace(0, 1, 256), bytes=True)[:, :3])
    if (code := getattr(cv2, f"COLORMAP_{name.upper()}", None)) is not None:
        found.append(cv2.applyColorMap(np.arange(256, dtype=np.uint8)[None], code)[0, :, ::-1])
    return [curve.astype(np.float32) for curve in found]


def _through(anchors: str) -> Curve:
    colours = np.array([list(bytes.fromhex(anchor)) for anchor in anchors.split()])
    places = np.linspace(0, len(colours) - 1, 256)
    return np.transpose([np.interp(places, range(len(colours)), one) for one in colours.T]).astype(
        np.float32
    )
