"""The metrics against plain float64 NumPy and SciPy versions, on generated images."""

import functools
import runpy
from collections.abc import Callable, Sequence
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
from jax.experimental.compilation_cache import compilation_cache

from experiments.timing import best_time, one_time
from jaxfuse import metrics

# By its path, as importing the tests would make jaxfuse check the shapes of every call.
REFERENCE = Path(__file__).parents[1] / "tests" / "reference_metrics.py"
plain = SimpleNamespace(**runpy.run_path(str(REFERENCE)))
PEER = "NumPy/SciPy"
SEPARABLE_PEER = f"{PEER}, separable windows"


def rows() -> list[dict]:
    images = plain.textured_triple((480, 640))
    floats = [image.astype(np.float64) for image in images]
    a, b, fused = images
    reused = metrics.Scorer(a, b)

    def plain_set() -> list[float]:
        return list(plain.plain_scores(*floats).values())

    def our_set(scorer: metrics.Scorer) -> list[float]:
        return list(scorer.score(fused, plain.PLAIN).values())

    return [
        _row("Q^AB/F", lambda: metrics.qabf(*images), PEER, lambda: plain.qabf(*floats), 10),
        _row(
            "VIF",
            lambda: metrics.vif(*images),
            f"{PEER}, 2-D windows",
            lambda: plain.vif(*floats, window_mean=plain.square_window_mean),
            10,
        ),
        _row("VIF", lambda: metrics.vif(*images), SEPARABLE_PEER, lambda: plain.vif(*floats), 10),
        _row("All 14 metrics", lambda: our_set(metrics.Scorer(a, b)), SEPARABLE_PEER, plain_set, 5),
        _row(
            "All 14 metrics, sources seen before",
            lambda: our_set(reused),
            SEPARABLE_PEER,
            plain_set,
        ),
        _mixed_sizes_row(),
        *further_rows(),
    ]


def further_rows() -> list[dict]:
    """Each metric outside the usual set, on its own, with sources not seen before."""
    images = plain.textured_triple((480, 640))
    frames = np.stack([images, plain.textured_triple((480, 640), seed=1)], axis=1)
    floats = [image.astype(np.float64) for image in images]
    cases = [(key, images, {}, floats) for key in plain.FURTHER]
    cases += [(f"truth_{x}", images, {"truth": images[0]}, floats[::2]) for x in ("psnr", "ssim")]
    cases += [("flicker", frames, {}, frames.astype(np.float64))]
    return [
        _row(
            metrics.METRICS[key].label,
            functools.partial(getattr(metrics, key), *ours, **options),
            SEPARABLE_PEER,
            functools.partial(getattr(plain, key), *theirs),
            5,
        )
        for key, ours, options, theirs in cases
    ]


def _row(
    work: str, ours: Callable, peer: str, theirs: Callable, target: float | None = None
) -> dict:
    difference = np.max(np.abs(np.divide(ours(), theirs()) - 1))
    return {
        "work": f"{work}, 640×480",
        "ours": best_time(ours, repeats=20),
        "peer": peer,
        "theirs": best_time(theirs, repeats=3),
        "accuracy": f"relative difference {difference:.0e}",
        "target": target,
    }


def _mixed_sizes_row() -> dict:
    """The smallest comparison there is: one fused image and both sources, for each of 20 pairs."""
    shapes = np.random.default_rng(0).integers((240, 320), (480, 640), (20, 2))
    triples = [plain.textured_triple(tuple(shape)) for shape in shapes]

    def ours() -> None:
        for images in triples:
            scorer = metrics.Scorer(*images[:2])
            for image in images:
                scorer.score(image)

    compile_times = []

    def note(event: str, duration_secs: float, **_: object) -> None:
        if event.endswith(("jaxpr_to_mlir_module_duration", "backend_compile_duration")):
            compile_times.append(duration_secs)

    jax.monitoring.register_event_duration_secs_listener(note)
    cold = _time_with_nothing_compiled(ours)
    jax.monitoring.unregister_event_duration_listener(note)
    return {
        "work": "All 14 metrics, 20 pairs of different sizes × 3 images, nothing compiled",
        "ours": cold,
        "peer": SEPARABLE_PEER,
        "theirs": one_time(lambda: [_plain_comparison(images) for images in triples]),
        "accuracy": f"{sum(compile_times) / cold:.0%} of the time is compiling",
        "target": None,
    }


def _plain_comparison(images: Sequence[np.ndarray]) -> list[dict[str, float]]:
    # SCD of an unchanged source is 0/0 in the plain version.
    with np.errstate(invalid="ignore"):
        return [plain.plain_scores(images[0], images[1], image) for image in images]


def _time_with_nothing_compiled(work: Callable[[], None]) -> float:
    def use_disk_cache(enabled: bool) -> None:
        jax.config.update("jax_enable_compilation_cache", enabled)
        compilation_cache.reset_cache()

    was_enabled = jax.config.values["jax_enable_compilation_cache"]
    use_disk_cache(False)
    jax.clear_caches()
    try:
        return one_time(work)
    finally:
        use_disk_cache(was_enabled)
