"""How often alignment is right, beside SIFT and SimpleITK. Writes results/alignment.md."""

import time
from collections.abc import Callable, Iterator
from pathlib import Path

import cv2
import numpy as np
import SimpleITK as itk

import jaxfuse
from experiments.inputs import data_folder
from experiments.warped_pairs import RECIPES, REPORTING, Warped, error, registered, warp
from jaxfuse.images.files import read_image
from jaxfuse.images.registration.views import shift
from jaxfuse.reports.formats import Table, to_markdown

Aligner = Callable[[np.ndarray, np.ndarray], np.ndarray | None]

INTRODUCTION = """# Alignment

Made by `python -m experiments.alignment`. Errors are means over the common view, in pixels of the
thermal image. Warped pairs are {count} registered ones of VIFB, MSRS and LLVIP. One image is cut,
turned and given slight perspective, and the thermal one is then {width} pixels wide. The data sets'
own misregistration, of a pixel or more, counts as error, and most where a narrow view is enlarged.
Unrelated pairs take the photo of another scene, and must be refused.

SIFT is OpenCV's, with a ratio test and RANSAC, and refuses under 10 inliers. SimpleITK fits an
affine map by Mattes mutual information on three levels, from a start that fits one view to the
other; it has no test of success. Times are medians on two cores.

"""


def ours(thermal: np.ndarray, visible: np.ndarray) -> np.ndarray | None:
    try:
        return jaxfuse.align(thermal, visible).homography
    except jaxfuse.InputError:
        return None


def sift(thermal: np.ndarray, visible: np.ndarray) -> np.ndarray | None:
    detector = cv2.SIFT_create()
    (a, from_a), (b, from_b) = (detector.detectAndCompute(x, None) for x in (thermal, visible))
    if min(len(a), len(b)) < 2:
        return None
    nearest = cv2.BFMatcher().knnMatch(from_a, from_b, 2)
    kept = [
        (a[x.queryIdx].pt, b[x.trainIdx].pt) for x, y in nearest if x.distance < 0.8 * y.distance
    ]
    if len(kept) < 10:
        return None
    homography, inliers = cv2.findHomography(*np.float32(kept).swapaxes(0, 1).copy(), cv2.RANSAC, 3)
    return homography if homography is not None and inliers.sum() >= 10 else None


def simple_itk(thermal: np.ndarray, visible: np.ndarray) -> np.ndarray | None:
    small, large = (np.array(x.shape[::-1]) for x in (thermal, visible))
    start = itk.AffineTransform(2)
    start.SetCenter((small / 2).tolist())
    start.Scale(float(large[0] / small[0]))
    start.SetTranslation(((large - small) / 2).tolist())
    method = itk.ImageRegistrationMethod()
    method.SetMetricAsMattesMutualInformation(32)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(0.2, 1)
    method.SetOptimizerAsRegularStepGradientDescent(2, 1e-3, 200)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetShrinkFactorsPerLevel([4, 2, 1])
    method.SetSmoothingSigmasPerLevel([2, 1, 0])
    method.SetInitialTransform(start, inPlace=True)
    try:
        method.Execute(*(itk.GetImageFromArray(x.astype("f4")) for x in (thermal, visible)))
    except RuntimeError:  # The images no longer overlap.
        return None
    linear = np.eye(3)
    linear[:2, :2] = np.reshape(start.GetMatrix(), (2, 2))
    return shift(*small / 2 + start.GetTranslation()) @ linear @ shift(*-small / 2)


ALIGNERS: dict[str, Aligner] = {"jaxfuse": ours, "SIFT": sift, "SimpleITK": simple_itk}


def real_pairs() -> Iterator[Warped]:
    root = data_folder() / "unregistered/jiang"
    for path in sorted(root.glob("homography/*.txt")):
        pair = (read_image(root / f"{folder}/{path.stem}.png") for folder in ("ir", "vi"))
        yield Warped(*(cv2.cvtColor(x, cv2.COLOR_RGB2GRAY) for x in pair), np.loadtxt(path))


def line(name: str, cases: list[Warped], limit: float, aligner: str) -> list[str]:
    errors, seconds = [], []
    for case in cases:
        start = time.perf_counter()
        found = ALIGNERS[aligner](case.thermal, case.visible)
        seconds.append(time.perf_counter() - start)
        errors.append(
            np.nan if found is None else np.inf if case.truth is None else error(case, found)
        )
    right = np.less(errors, limit)
    return [
        *(name, aligner, str(len(cases))),
        f"{right.mean():.0%} within {limit}" if limit else "",
        f"{np.median(np.compress(right, errors)):.1f}" if right.any() else "",
        *(str(np.isnan(errors).sum()), str(np.greater(errors, 10).sum())),
        f"{np.median(seconds):.2f} s",
    ]


def main() -> None:
    pairs, random = list(registered(REPORTING, 25)), np.random.default_rng(0)
    groups = {"Jiang et al.'s real pairs": (list(real_pairs()), 3)}
    groups |= {
        name: ([warp(x, recipe, random) for x in pairs], 5) for name, recipe in RECIPES.items()
    }
    thermals = [case.thermal for case in groups[next(iter(RECIPES))][0]]
    others = np.roll(np.arange(len(pairs)), len(pairs) // 2)
    groups["unrelated"] = (
        [Warped(x, pairs[at][1], None) for x, at in zip(thermals, others, strict=True)],
        0,
    )
    lines = []
    for name, (cases, limit) in groups.items():
        for aligner in ALIGNERS:
            lines.append(line(name, cases, limit, aligner))
            print(" | ".join(lines[-1]), flush=True)
    columns = [
        "pairs",
        "by",
        "count",
        "right",
        "their median error",
        "refused",
        "over 10 off",
        "time",
    ]
    introduction = INTRODUCTION.format(count=len(pairs), width=thermals[0].shape[1])
    table = to_markdown(Table("Accuracy", columns, lines, 2))
    Path("results/alignment.md").write_text(introduction + table, encoding="utf-8")


if __name__ == "__main__":
    main()
