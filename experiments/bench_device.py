"""The solver, `l1` and the default method on JAX's default device, on generated images.

It needs no Hydra, peer or data set, so it runs on a bare GPU machine.
"""

from collections.abc import Iterator
from functools import partial

import jax
import numpy as np

import jaxfuse
from experiments.inputs import centred_patches
from experiments.timing import best_time, compile_time
from jaxfuse.core.basis import factorise
from jaxfuse.core.lasso import lasso
from jaxfuse.execute import has_accelerator
from jaxfuse.methods.paper.settings import Coding
from jaxfuse.scene import generate_scene


def rows() -> Iterator[dict]:
    thermal, visible, _ = generate_scene()
    pair = np.stack([thermal, visible[..., 1]])
    dictionary, patches = jaxfuse.encode(*pair).dictionary, centred_patches(pair)
    code = partial(jaxfuse.sparse_code, patches, dictionary)
    limits = Coding.tolerance / 100, Coding.max_steps
    with jax.default_device(jax.devices("cpu")[0]):
        reference = np.asarray(lasso(patches[:2048], factorise(dictionary), Coding.lam, *limits)[0])
    error = 255 * np.sqrt((((code().codes[:2048] - reference) @ dictionary.T) ** 2).mean())
    device = jax.devices()[0].device_kind
    yield {
        "work": f"sparse_code on {device}, generated scene, {len(patches)} patches",
        "compile": compile_time(code),
        "ours": best_time(code),
        "accuracy": f"{error:.2f} grey levels RMS from a tight solve on the CPU",
    }
    # On a CPU the larger size tells nothing that the other sections do not.
    for height, width in [(480, 640), (1080, 1920)][: 1 + has_accelerator()]:
        sources = [np.tile(x, (3, 3, 1))[:height, :width] for x in (thermal[..., None], visible)]
        for name, options in (("multiscale", {}), ("l1", {"dictionary": dictionary})):
            fuse = partial(jaxfuse.fuse, *sources, method=name, **options)
            given = ", given the dictionary" * bool(options)
            yield {
                "work": f"{name} in colour on {device}{given}, {width}×{height}",
                "compile": compile_time(fuse),
                "ours": best_time(fuse, 3),
            }
