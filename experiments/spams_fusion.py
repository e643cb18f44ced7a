"""The paper's `l1` fusion on SPAMS and OpenCV: the peer of the whole-fusion benchmarks.

As a script it imports no JAX: `python -m experiments.spams_fusion IR VIS OUT float32|float64`.
"""

import sys

import cv2
import numpy as np
import spams
from numpy.lib.stride_tricks import sliding_window_view

from jaxfuse.methods.paper.settings import FUSION_LAM, Coding, Dictionary, Patch

SIZE, STRIDE = Patch.size, Patch.stride
# What trainDL needs for the held-out objective of our default; the benchmark checks that.
BATCHES = 50


def train(patches: np.ndarray) -> np.ndarray:
    """From unit-norm patches in rows."""
    options = {"K": Dictionary.atoms, "lambda1": Dictionary.lam, "batchsize": Dictionary.batch_size}
    return spams.trainDL(np.asfortranarray(patches.T), iter=BATCHES, verbose=False, **options)


def lasso(patches: np.ndarray, dictionary: np.ndarray, lam: float) -> object:
    """Sparse codes in columns, on all cores, in the type of the patches."""
    atoms = np.asfortranarray(dictionary, patches.dtype)
    return spams.lasso(np.asfortranarray(patches.T), D=atoms, lambda1=lam)


def _patches(stack: np.ndarray) -> np.ndarray:
    windows = sliding_window_view(stack, (SIZE, SIZE), axis=(1, 2))[:, ::STRIDE, ::STRIDE]
    return windows.reshape(len(stack), -1, SIZE * SIZE)


def fuse(pair: np.ndarray, dtype: str) -> np.ndarray:
    """Two uint8 planes into one."""
    height, width = pair.shape[1:]
    border = (0, 0), (0, -(height - SIZE) % STRIDE), (0, -(width - SIZE) % STRIDE)
    stack = np.pad(pair, border, mode="symmetric").astype(dtype) / 255
    edges = [
        np.hypot(*(cv2.Sobel(plane, -1, d, 1 - d, borderType=cv2.BORDER_REFLECT) for d in (0, 1)))
        for plane in stack
    ]
    energy = _patches(np.stack(edges)).mean(2, keepdims=True) ** 2 + 1e-14
    shares = energy / energy.sum(0)
    patches = _patches(stack)
    means = patches.mean(2, keepdims=True)
    rows = (patches - means).reshape(-1, SIZE * SIZE)

    sample = rows[
        np.random.default_rng(0).permutation(len(rows))[: BATCHES * Dictionary.batch_size]
    ]
    norms = np.linalg.norm(sample, axis=1, keepdims=True)
    dictionary = train((sample / norms.clip(1e-5))[norms[:, 0] > 1e-5].astype(np.float32))
    coded = (lasso(rows, dictionary, Coding.lam).T @ dictionary.T).reshape(patches.shape)
    codes = lasso((shares * coded).sum(0), dictionary, FUSION_LAM)
    fused = codes.T @ dictionary.T + (shares * means).sum(0)

    total, count = np.zeros((2, *stack.shape[1:]), dtype)
    down, across = ((length - SIZE) // STRIDE + 1 for length in total.shape)
    fused = fused.reshape(down, across, SIZE, SIZE)
    for y, x in np.ndindex(SIZE, SIZE):
        places = np.s_[y : y + down * STRIDE : STRIDE, x : x + across * STRIDE : STRIDE]
        total[places] += fused[:, :, y, x]
        count[places] += 1
    return np.rint(np.nan_to_num(total / count)[:height, :width].clip(0, 1) * 255).astype(np.uint8)


if __name__ == "__main__":
    *sources, output, precision = sys.argv[1:]
    images = np.stack([cv2.imread(source, cv2.IMREAD_GRAYSCALE) for source in sources])
    cv2.imwrite(output, fuse(images, precision))
