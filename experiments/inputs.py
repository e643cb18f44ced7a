"""Real images and patches for the benchmarks, from the folder that JAXFUSE_DATA names."""

import os
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from jaxfuse.images.pairing import pair_collections

CAMP = "TNO_Image_Fusion_Dataset/FEL_images/Nato_camp_sequence"
VIFB = "vifb/input/IR/*.jpg", "vifb/input/VI/*.jpg"
PAIRS = {
    "UN Camp": (f"{CAMP}/thermal/1810i.bmp", f"{CAMP}/visual/1810v.bmp"),
    "Bosnia": ("formats/tno_bosnia_ir_palette.bmp", "formats/tno_bosnia_vis_palette.bmp"),
    "VIFB kettle": ("vifb/input/IR/kettle.jpg", "vifb/input/VI/kettle.jpg"),
}


def data_folder() -> Path:
    return Path(os.environ["JAXFUSE_DATA"]).resolve()


def read_pairs(root: Path, patterns: tuple[str, str]) -> list[np.ndarray]:
    """Each as (2, height, width) uint8 luma."""
    pairs = pair_collections([root / pattern for pattern in patterns]).matched
    ordered = sorted(pairs.values())
    return [np.stack([Image.open(path).convert("L") for path in pair]) for pair in ordered]


def grey_pair(name: str, shape: tuple[int, int] | None = None) -> np.ndarray:
    """(2, height, width) uint8. A larger `shape` mirrors the pair, which keeps its fine detail."""
    pair = np.stack([Image.open(data_folder() / file).convert("L") for file in PAIRS[name]])
    if shape is None:
        return pair
    grown = [(0, max(0, want - have)) for want, have in zip(shape, pair.shape[1:], strict=True)]
    return np.pad(pair, [(0, 0), *grown], mode="symmetric")[:, : shape[0], : shape[1]]


def unit_stack(pair: np.ndarray) -> np.ndarray:
    return pair / np.float32(255)


def centred_patches(pair: np.ndarray, size: int = 8) -> np.ndarray:
    """Both sources' patches at stride 4, shuffled, so that any first few are a fair sample."""
    windows = sliding_window_view(unit_stack(pair), (size, size), axis=(1, 2))[:, ::4, ::4]
    patches = np.random.default_rng(0).permutation(windows.reshape(-1, size * size))
    return patches - patches.mean(1, keepdims=True)


def save_pair(pair: np.ndarray, folder: Path) -> list[Path]:
    paths = [folder / "ir.png", folder / "vis.png"]
    for image, path in zip(pair, paths, strict=True):
        Image.fromarray(image).save(path, compress_level=1)
    return paths
