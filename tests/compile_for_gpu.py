"""Compile every method, metric and loss for an H100, with no GPU at hand: `make compile-gpu`."""

import functools
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jax.experimental.topologies import get_topology_desc

import jaxfuse
from jaxfuse import losses, metrics
from jaxfuse.methods import NAMES

# NVIDIA's figures for the 80 GB card, in the form that XLA reads.
H100 = """
platform_name: "CUDA"
device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 }
gpu_device_info {
  cuda_compute_capability { major: 9 }
  core_count: 132  fpus_per_core: 128  clock_rate_ghz: 1.98
  threads_per_warp: 32  threads_per_block_limit: 1024  threads_per_core_limit: 2048
  block_dim_limit_x: 2147483647  block_dim_limit_y: 65535  block_dim_limit_z: 65535
  registers_per_block_limit: 65536  registers_per_core_limit: 65536
  shared_memory_per_block: 49152  shared_memory_per_block_optin: 232448
  shared_memory_per_core: 233472  l2_cache_size: 52428800
  device_memory_size: 84942979072  memory_bandwidth: 3352320000000
}
"""
GREY, COLOUR = (48, 64), (48, 64, 3)


def every_score(ir, vis, fused):
    scorer = metrics.Scorer(ir, vis, truth=vis)
    scores = scorer.score(fused, list(metrics.METRICS), previous=(scorer, vis))
    assert scores.keys() == metrics.METRICS.keys()
    return scores


def every_loss(*images):
    return [jax.value_and_grad(getattr(losses, name), 2)(*images) for name in losses.__all__]


def main():
    (card,) = get_topology_desc("h100", "cuda", target_config=H100, topology="1x1x1").devices
    on_card = functools.partial(
        jax.ShapeDtypeStruct, sharding=jax.sharding.make_single_device_sharding(card)
    )
    grey, colour, floats = on_card(GREY, "u1"), on_card(COLOUR, "u1"), on_card(GREY, np.float32)
    options = {name: {"method": name} for name in NAMES} | {"denoise": {"denoise": True}}
    options["custom"] = {"method": lambda stack: stack.max(0)}
    programs = {
        name: (functools.partial(jaxfuse.fuse, **x), grey, grey) for name, x in options.items()
    }
    programs["colour"] = jaxfuse.fuse, on_card(GREY, "u2"), colour
    programs |= {"metrics": (every_score, grey, grey, grey), "losses": (every_loss, *[floats] * 3)}
    with ThreadPoolExecutor(2) as pool:
        started = {
            name: pool.submit(jax.jit(function).lower(*arguments).compile)
            for name, (function, *arguments) in programs.items()
        }
        for name, compiling in started.items():
            assert compiling.result().input_shardings[0][0].device_set == {card}
            print(f"{name} compiles", flush=True)


if __name__ == "__main__":
    main()
