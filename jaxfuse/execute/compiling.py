"""Compiling with the options that make filters and solvers fast on a CPU."""

import functools

import jax
from jax._src import compilation_cache

from jaxfuse.core.executor import Kernel


def enable_cache_checksums() -> None:
    """Make this process detect corrupt entries in JAX's persistent compilation cache.

    JAX prefers zstd, without a checksum, so a corrupt entry can decompress to invalid machine code.
    Its other codec, zlib, has a checksum, and JAX recompiles when decompression fails. The codec is
    part of the cache key, so zstd entries are never read. JAX has no public option for the codec.
    """
    vars(compilation_cache).update(zstd=None, zstandard=None)


@functools.cache
def tuned_jit(kernel: Kernel, *, one_core: bool = False) -> Kernel:
    """`one_core` is for small tiles, where sharing a loop between cores costs more than it saves.

    JAX allows these options only on the outermost jit.
    """
    if jax.default_backend() != "cpu":
        return jax.jit(kernel)
    # In jax 0.10 the first pass drops barriers before fusion, which defeats their purpose.
    disabled = ["cse_barrier_expander", *["cpu-parallel-task-assigner"] * one_core]
    # XLA leaves half of an AVX-512 register idle unless asked. Other processors ignore this.
    options = {"xla_cpu_prefer_vector_width": 512, "xla_disable_hlo_passes": ",".join(disabled)}
    return jax.jit(kernel, compiler_options=options)  # type: ignore[arg-type]
