"""What must be set before anything imports JAX or jaxfuse."""

import atexit
import os
import shutil
import tempfile

# Compiling takes most of the time, so all workers and commands share a cache. It is not the user's.
if "JAXFUSE_TESTING" not in os.environ:
    os.environ["JAXFUSE_TESTING"] = os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, os.environ["JAXFUSE_TESTING"], ignore_errors=True)
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    # The workers keep the cores busy, and to part a program between them is more work.
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_parallel_codegen_split_count=1")

from tests.shapes import enforce_shapes

enforce_shapes("jaxfuse")
