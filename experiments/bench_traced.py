"""Each method under `jit` and `vmap`, and each loss with its gradient."""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

import jaxfuse
from experiments.inputs import grey_pair, unit_stack
from experiments.timing import one_time, race
from jaxfuse import losses
from jaxfuse.methods import NAMES, method_kind

SIDE, BATCH = 192, 4


def _method_rows(name: str, batch: np.ndarray, dictionary: np.ndarray) -> Iterator[dict]:
    options = {"dictionary": dictionary} if method_kind(name).uses_dictionary else {}
    fuse = partial(jaxfuse.fuse, method=name, **options)
    cases = {
        "under jit": (partial(jax.jit(fuse), *batch[:, 0]), partial(fuse, *batch[:, 0])),
        f"under jit and vmap, {BATCH} pairs": (
            partial(jax.jit(jax.vmap(fuse)), *batch),
            lambda: np.stack(list(map(fuse, *batch))),
        ),
    }
    for case, (traced, plain) in cases.items():
        first, error = one_time(traced), 255 * np.abs(np.asarray(traced()) - plain())
        times = race(traced, plain, 10, seconds=0.5)
        yield times | {
            "work": f"{name}{', given the dictionary,' * bool(options)} {case}, {SIDE}×{SIDE}",
            "compile": max(0, first - times["ours"]),
            "peer": "plain calls",
            "accuracy": f"{error.mean():.2g} grey levels apart, and {error.max():.2g} at most",
        }


def _loss_row(name: str, batch: np.ndarray) -> dict:
    def loss(ir: jax.Array, vis: jax.Array, fused: jax.Array) -> jax.Array:
        return getattr(losses, name)(ir, vis, fused).mean()

    ir, vis, fused = jax.device_put([*batch, batch.mean(0)])
    value, both = (partial(jax.jit(x), ir, vis) for x in (loss, jax.value_and_grad(loss, 2)))
    first, step = one_time(partial(both, fused)), 0.01 * (vis - ir) * fused
    slope = np.vdot(both(fused)[1], step) / ((value(fused + step) - value(fused - step)) / 2)
    times = race(partial(both, fused), partial(value, fused), 20)
    return times | {
        "work": f"losses.{name} with its gradient, {BATCH} pairs, {SIDE}×{SIDE}",
        "compile": max(0, first - times["ours"]),
        "peer": "the loss alone",
        "accuracy": f"slope {slope - 1:+.1e} from a central difference",
    }


def rows() -> Iterator[dict]:
    pair = grey_pair("VIFB kettle")
    batch = np.stack([pair[:, 60 * n :, 100 * n :][:, :SIDE, :SIDE] for n in range(BATCH)], 1)
    for name in losses.__all__:
        yield _loss_row(name, unit_stack(batch))
    dictionary = jaxfuse.learn_dictionary(pair)
    for name in sorted(set(NAMES) - {"custom"}):
        yield from _method_rows(name, batch, dictionary)
