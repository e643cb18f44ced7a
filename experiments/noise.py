"""How near the fusion of noisy sources comes to that of clean ones: `python -m experiments.noise`.

It needs scikit-image and JAXFUSE_DATA, and writes results/noise.md.
"""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from jaxtyping import Float
from skimage import restoration
from skimage.metrics import peak_signal_noise_ratio

from experiments.inputs import VIFB, data_folder, read_pairs, unit_stack
from jaxfuse.methods.multiscale import multiscale
from jaxfuse.reports.formats import Table, to_markdown

Stack = Float[np.ndarray, "sources height width"]
Plane = Float[np.ndarray, "height width"]

SIGMAS = (10, 20)
DATA_SETS = {
    "tno21": ("tno21/IR*.png", "tno21/VIS*.png"),
    "VIFB": VIFB,
}
INTRODUCTION = """# Noise

Made by `python -m experiments.noise`.

Gaussian noise of σ grey levels is added to both sources, which are then rounded and clipped to
8 bits. Each number is the mean PSNR in dB, over 21 pairs, between the result and `multiscale` of
the clean sources. In brackets is the gain over the first line. Every denoiser estimates the noise
itself. Ours was tuned on five pairs of tno21 and four of RoadScene, and never on VIFB. The last
three lines denoise each source with scikit-image and then run `multiscale`: non-local means with
5×5 patches within 6 pixels, and `denoise_wavelet` with its defaults.

"""


def non_local_means(source: Plane, cutoff: float) -> Plane:
    sigma = restoration.estimate_sigma(source)
    return restoration.denoise_nl_means(source, 5, 6, h=cutoff * sigma, sigma=sigma)


def with_noise(pair: np.ndarray, sigma: float, random: np.random.Generator) -> np.ndarray:
    return random.normal(pair, sigma).round().clip(0, 255).astype(np.uint8)


def _after(denoiser: Callable[[Plane], Plane]) -> Callable[[Stack], Plane]:
    return lambda stack: multiscale(np.stack([denoiser(source) for source in stack]).clip(0, 1))


CONTENDERS = {
    "multiscale": multiscale,
    "multiscale, method.denoise=true": lambda stack: multiscale(stack, denoise=True),
    "non-local means, h = 0.6 σ": _after(partial(non_local_means, cutoff=0.6)),
    "non-local means, h = 0.8 σ": _after(partial(non_local_means, cutoff=0.8)),
    "wavelet shrinkage": _after(restoration.denoise_wavelet),
}


def _column(patterns: tuple[str, str], sigma: int) -> list[str]:
    random, scores = np.random.default_rng(0), []
    for pair in read_pairs(data_folder(), patterns):
        noisy = unit_stack(with_noise(pair, sigma, random))
        ideal = multiscale(unit_stack(pair))
        results = (fuse(noisy) for fuse in CONTENDERS.values())
        scores.append([peak_signal_noise_ratio(ideal, each, data_range=1) for each in results])
    plain, *others = np.mean(scores, axis=0)
    return [f"{plain:.1f}", *(f"{score:.1f} ({score - plain:+.1f})" for score in others)]


def main() -> None:
    columns = {"method": list(CONTENDERS)} | {
        f"{name}, σ = {sigma}": _column(patterns, sigma)
        for name, patterns in DATA_SETS.items()
        for sigma in SIGMAS
    }
    lines = [list(line) for line in zip(*columns.values(), strict=True)]
    table = to_markdown(Table("Nearness to the clean fusion", list(columns), lines))
    Path("results/noise.md").write_text(INTRODUCTION + table, encoding="utf-8")
    print(table)


if __name__ == "__main__":
    main()
