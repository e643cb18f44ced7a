"""Benchmark `l1`, `sparse_code` and the metrics on a GPU, against its measured limits.

Usage: python -m experiments.bench_gpu [SECTION ...]

Prints one JSON object per measurement. Reads the VIFB pairs under JAXFUSE_DATA. The `fista`
section requires PyTorch with CUDA, and the `sporco` section requires SPORCO and CuPy.
"""

import itertools
import json
import sys
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

import jaxfuse
from experiments.inputs import PAIRS, VIFB, centred_patches, data_folder, grey_pair, read_pairs
from experiments.timing import one_time
from jaxfuse.images.sources import prepare
from jaxfuse.methods.paper.settings import Coding
from jaxfuse.methods.shared.base import State
from jaxfuse.pipeline.stages import fuse_sources
from jaxfuse.settings.fusion import from_keywords

PAIR_NAME = "VIFB kettle"
FRAME_SHAPE, METRIC_SHAPE = (1080, 1920), (480, 640)
PATCH_COUNT, BATCH_SIZE, MATRIX_SIZE = 256_000, 32, 8192
MAX_PEER_STEPS, CHECK_INTERVAL = 4000, 5
TORCH_DEVICE = "cuda"

_sparse_code_jit = jax.jit(jaxfuse.sparse_code)


def _measure_time(name: str, function: Callable[[], object], repeat_count: int = 7) -> dict:
    """Return the median, minimum and maximum wall time in ms, after one warm-up call."""
    times = [1e3 * one_time(function) for _ in range(repeat_count + 1)][1:]
    return {"name": name, "ms": np.median(times), "min_ms": min(times), "max_ms": max(times)}


def _resize_by_mirroring(image: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
    image = image[: shape[0], : shape[1]]
    padding = [(0, shape[axis] - image.shape[axis]) for axis in (0, 1)]
    return np.pad(image, padding + [(0, 0)] * (image.ndim - 2), mode="symmetric")


@cache
def _learn_dictionary() -> np.ndarray:
    return jaxfuse.learn_dictionary(grey_pair(PAIR_NAME))


@cache
def _load_patches() -> np.ndarray:
    patches = np.concatenate([centred_patches(pair) for pair in read_pairs(data_folder(), VIFB)])
    return patches[np.random.default_rng(0).choice(len(patches), PATCH_COUNT, replace=False)]


def _compute_objective(patches: Any, dictionary: Any, codes: Any) -> float:
    """Return the total lasso objective of NumPy, CuPy or PyTorch arrays."""
    return float(
        0.5 * ((patches - codes @ dictionary.T) ** 2).sum() + Coding.lam * abs(codes).sum()
    )


@cache
def _compute_target_objective() -> float:
    """Return the objective of `sparse_code` at its default tolerance, summed in float64."""
    problem = _load_patches(), _learn_dictionary()
    return _compute_objective(*map(np.float64, (*problem, jaxfuse.sparse_code(*problem).codes)))


def _measure_limits() -> Iterator[dict]:
    matrix = jax.random.normal(jax.random.key(0), (MATRIX_SIZE, MATRIX_SIZE))
    array = jnp.tile(matrix, (16, 1))
    row = _measure_time("device copy", partial(jnp.negative, array))
    yield row | {"gb_per_s": 2 * array.nbytes / row["ms"] / 1e6}
    row = _measure_time("upload", partial(jax.device_put, np.array(matrix)))
    yield row | {"gb_per_s": matrix.nbytes / row["ms"] / 1e6}
    for name, dtype, precision in (
        ("float32", jnp.float32, "highest"),
        ("TF32", jnp.float32, "default"),
        ("float16", jnp.float16, "default"),
    ):
        operand = matrix.astype(dtype)
        # Ten asynchronous calls per timing amortise the dispatch latency.
        multiply = partial(jnp.matmul, operand, operand, precision=precision)
        row = _measure_time(f"10 matmuls, {name}", lambda f=multiply: [f() for _ in range(10)], 3)
        yield row | {"tflop_per_s": 20 * MATRIX_SIZE**3 / row["ms"] / 1e9}


@jax.jit
def _fuse_on_device(infrared: jax.Array, visible: jax.Array, dictionary: jax.Array) -> jax.Array:
    return jaxfuse.fuse(infrared, visible, method="l1", dictionary=dictionary)


def _measure_fusion() -> Iterator[dict]:
    images = [
        np.asarray(Image.open(data_folder() / path).convert(mode))
        for path, mode in zip(PAIRS[PAIR_NAME], ("L", "RGB"), strict=True)
    ]
    sources = [_resize_by_mirroring(image, FRAME_SHAPE) for image in images]
    dictionary, settings = _learn_dictionary(), from_keywords("l1", {})

    def fuse_bytes() -> np.ndarray:
        prepared = prepare(sources, settings.input)
        return fuse_sources(prepared, settings, State(dictionary), depth=8).picture

    yield _measure_time("l1, host uint8 to host uint8", fuse_bytes)
    arguments = jax.device_put((*sources, dictionary))
    yield _measure_time("l1, jit, device arrays", partial(_fuse_on_device, *arguments))
    steps = jaxfuse.encode(*sources, dictionary=dictionary).solution.steps
    yield {"name": "l1, source coding", "gflop": 4 * dictionary.size * int(steps.sum()) / 1e9}


def _measure_solver() -> Iterator[dict]:
    problem = _load_patches(), _learn_dictionary()
    for name, solve in (
        ("sparse_code, host arrays", partial(jaxfuse.sparse_code, *problem)),
        ("sparse_code, jit, device arrays", partial(_sparse_code_jit, *jax.device_put(problem))),
    ):
        solution = jax.device_get(solve())
        yield _measure_time(name, solve, 5) | {
            "objective": _compute_objective(*map(np.float64, (*problem, solution.codes))),
            "mean_steps": solution.steps.mean(),
            "max_steps": int(solution.steps.max()),
            "unconverged_count": int((~solution.converged).sum()),
            "gflop": 4 * problem[1].size * int(solution.steps.sum()) / 1e9,
        }


def _measure_fista() -> Iterator[dict]:
    import torch

    problem = _load_patches(), _learn_dictionary()
    patches, dictionary = (torch.tensor(array, device=TORCH_DEVICE) for array in problem)
    compute_objective = partial(_compute_objective, patches.double(), dictionary.double())
    step_size = float(np.linalg.norm(problem[1], 2)) ** -2

    def iterate_fista() -> Iterator[Any]:
        codes = patches.new_zeros(len(patches), dictionary.shape[1])
        extrapolated, momentum = codes.clone(), 1.0
        while True:
            residual = torch.addmm(patches, extrapolated, dictionary.T, alpha=-1)
            extrapolated.addmm_(residual, dictionary, alpha=step_size)
            updated = torch.nn.functional.softshrink(extrapolated, step_size * Coding.lam)
            next_momentum = (1 + (1 + 4 * momentum**2) ** 0.5) / 2
            torch.lerp(codes, updated, 1 + (momentum - 1) / next_momentum, out=extrapolated)
            codes, momentum = updated, next_momentum
            yield codes

    def run_fista(step_count: int) -> float:
        # Reading one element synchronises the device.
        return next(itertools.islice(iterate_fista(), step_count - 1, None))[0, 0].item()

    for name, precision in (("float32", "highest"), ("TF32", "high")):
        torch.set_float32_matmul_precision(precision)
        for step_count, codes in enumerate(itertools.islice(iterate_fista(), MAX_PEER_STEPS), 1):
            if step_count % CHECK_INTERVAL == 0:
                objective = compute_objective(codes.double())
                if objective <= _compute_target_objective():
                    break
        row = _measure_time(f"PyTorch FISTA, {name}", partial(run_fista, step_count), 3)
        yield row | {
            "steps": step_count,
            "objective_ratio": objective / _compute_target_objective(),
        }


def _measure_sporco() -> Iterator[dict]:
    from sporco.cupy import cp, cupy_enabled
    from sporco.cupy.admm import bpdn

    patches, dictionary = cp.asarray(_load_patches()), cp.asarray(_learn_dictionary())
    signals = cp.ascontiguousarray(patches.T)
    compute_objective = partial(_compute_objective, patches.astype(float), dictionary.astype(float))

    def run_bpdn(overrides: dict, step_count: int, callback: Callable | None = None) -> Any:
        options = {"MaxMainIter": step_count, "RelStopTol": 0.0, "FastSolve": True} | overrides
        options = bpdn.BPDN.Options(options | {"Callback": callback})
        solver = bpdn.BPDN(dictionary, signals, Coding.lam, options)
        # Reading one element synchronises the device.
        float(solver.solve()[0, 0])
        return solver

    def has_converged(solver: Any) -> bool:
        is_check_step = (solver.k + 1) % CHECK_INTERVAL == 0
        return is_check_step and compute_objective(solver.Y.T) <= _compute_target_objective()

    for name, overrides in (
        ("adaptive rho", {}),
        ("rho = 0.06", {"rho": 0.06, "AutoRho": {"Enabled": False}}),
    ):
        solver = run_bpdn(overrides, MAX_PEER_STEPS, has_converged)
        name = f"SPORCO on {'CuPy' if cupy_enabled() else 'NumPy'}, {name}"
        yield _measure_time(name, partial(run_bpdn, overrides, solver.k), 3) | {
            "steps": solver.k,
            "objective_ratio": compute_objective(solver.Y.T) / _compute_target_objective(),
        }


def _score_image(images: Any) -> dict:
    return jaxfuse.metrics.Scorer(images[0], images[1]).score(images[2])


_score_batch = jax.jit(jax.vmap(_score_image))


def _measure_metrics() -> Iterator[dict]:
    pairs = itertools.islice(itertools.cycle(read_pairs(data_folder(), VIFB)), BATCH_SIZE)
    triples = [(*pair, pair.mean(0).astype(np.uint8)) for pair in pairs]
    batch = np.array([[_resize_by_mirroring(x, METRIC_SHAPE) for x in row] for row in triples])
    for name, score in (
        ("jit(vmap), host arrays", lambda: jax.device_get(_score_batch(batch))),
        ("jit(vmap), device arrays", partial(_score_batch, jax.device_put(batch))),
        ("one Scorer per image", lambda: [_score_image(images) for images in batch]),
    ):
        row = _measure_time(f"metrics, {name}", score, 3)
        yield row | {"images_per_s": 1e3 * BATCH_SIZE / row["ms"]}


SECTIONS = {
    "limits": _measure_limits,
    "fusion": _measure_fusion,
    "solver": _measure_solver,
    "fista": _measure_fista,
    "sporco": _measure_sporco,
    "metrics": _measure_metrics,
}

if __name__ == "__main__":
    print(json.dumps({"device": jax.devices()[0].device_kind, "jax": jax.__version__}))
    for section in sys.argv[1:] or SECTIONS:
        for measurement in SECTIONS[section]():
            print(json.dumps(measurement), flush=True)
