"""The default method: in grey and in colour, from a raw frame to 1080p, and with denoising."""

from collections.abc import Iterator
from functools import partial

import cv2
import numpy as np

import jaxfuse
from experiments.inputs import data_folder, unit_stack
from experiments.noise import non_local_means, with_noise
from experiments.timing import race
from jaxfuse.core.luma import luma
from jaxfuse.images.files import read_image
from jaxfuse.images.settings import Input
from jaxfuse.images.sources import prepare
from jaxfuse.methods.multiscale import multiscale

# From 640×512 to 1920×1080.
VIEWS = {
    "that it covers": [[3.02, 0.01, -8], [-0.01, 3.02, -228], [2e-6, 0, 1]],
    "that is wider": [[2, 0.01, 320], [-0.01, 2, 28], [2e-6, 0, 1]],
}


def _pair(folder: str) -> tuple[np.ndarray, np.ndarray]:
    """The first thermal frame and photo of a set that nothing was tuned on."""
    root = data_folder() / "people" / folder
    thermal, photo = (read_image(min((root / name).iterdir())) for name in ("ir", "vi"))
    return np.atleast_3d(thermal)[..., 0].copy(), photo


def _within(ours: np.ndarray, theirs: np.ndarray) -> str:
    return f"within {255 * np.abs(ours - theirs).max():.2g} grey levels"


def _opencv_row(pair: np.ndarray) -> dict:
    ours, theirs = partial(jaxfuse.fuse, *pair), partial(cv2.createMergeMertens().process, [*pair])
    scores = [jaxfuse.metrics.qabf(*pair, fuse().clip(0, 1)) for fuse in (ours, theirs)]
    return race(ours, theirs, 100) | {
        "work": "multiscale, MSRS, 640×480",
        "peer": "OpenCV's MergeMertens on the same pair",
        "target": 2,
        "accuracy": "Q^AB/F {:.2f}, against {:.2f}".format(*scores),
    }


def _colour_row(thermal: np.ndarray, photo: np.ndarray) -> dict:
    ours, grey = (partial(jaxfuse.fuse, thermal, x) for x in (photo, luma(photo)))
    unrounded = jaxfuse.fuse(thermal, luma(unit_stack(photo)))
    return race(ours, grey, 100) | {
        "work": "fuse in colour, MSRS, 640×480",
        "peer": "in grey",
        "target": 0.667,
        "accuracy": f"luma {_within(luma(ours()), unrounded)}",
    }


def _camera_rows() -> Iterator[dict]:
    thermal, photo = _pair("llvip_report")
    counts = cv2.resize(9 * np.float32(thermal) + 7000, (640, 512), interpolation=cv2.INTER_AREA)
    pair = counts.astype(np.uint16), cv2.resize(photo[152:872], (1920, 1080))
    mertens = partial(cv2.createMergeMertens().process, [pair[1], pair[1] // 2])
    for view, homography in VIEWS.items():
        ours = partial(jaxfuse.fuse, *pair, input_homography=homography)
        times = race(ours, mertens, 20)
        sources, found = prepare(pair, Input(homography=homography), heat=True), luma(ours())
        if sources.heat_presence is None:
            exact = jaxfuse.fuse(pair[0], sources.stack[1], input_homography=homography)
            check = f"luma {_within(found, exact)} of the grey fusion"
        else:
            beyond = sources.heat_presence == 0
            check = f"beyond the frame, {_within(found[beyond], sources.stack[1, beyond])} of it"
        yield times | {
            "work": f"fuse 640×512 counts by a homography onto a 1080p colour photo {view}, LLVIP",
            "peer": "OpenCV's MergeMertens on two 1080p images",
            "target": 3,
            "accuracy": f"{1 / times['ours']:.0f} frames a second; {check}",
        }


def _denoising_row(pair: np.ndarray) -> dict:
    noisy, ideal = with_noise(pair, 10, np.random.default_rng(0)), jaxfuse.fuse(*pair)
    ours = partial(jaxfuse.fuse, *noisy, denoise=True)

    def theirs() -> np.ndarray:
        return np.stack([non_local_means(source, 0.6) for source in unit_stack(noisy)])

    scores = [cv2.PSNR(x, ideal, 1) for x in (ours(), multiscale(theirs().clip(0, 1)))]
    return race(ours, theirs, 5) | {
        "work": "fuse with method.denoise=true, MSRS, 640×480, σ = 10",
        "peer": "scikit-image's non-local means on both sources",
        "target": 3,
        "accuracy": "{:.1f} dB from the clean fusion, against {:.1f}".format(*scores),
    }


def rows() -> Iterator[dict]:
    thermal, photo = _pair("msrs_report")
    pair = np.stack([thermal, luma(photo)])
    yield _opencv_row(pair)
    yield _colour_row(thermal, photo)
    yield from _camera_rows()
    yield _denoising_row(pair)
