"""Dictionary files: NumPy's .npz with `format`, `version` and `dictionary`, and no pickle."""

import io
import math
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import ArrayLike, Float

from jaxfuse.atomic import atomic_path
from jaxfuse.core.tracing import is_traced
from jaxfuse.errors import require
from jaxfuse.methods.paper.settings import MAX_ATOMS, MAX_PATCH_SIZE
from jaxfuse.methods.shared.archives import ArchiveFormat, read_archive

FORMAT = ArchiveFormat(
    "jaxfuse-dictionary", version=1, max_bytes=2 * 8 * MAX_ATOMS * MAX_PATCH_SIZE**2
)


def checked_dictionary(
    values: Any, name: str = "the dictionary", size: int | None = None
) -> Float[ArrayLike, "pixels atoms"]:
    """The values as float32, if they can serve as a dictionary (for patches of this size)."""
    array = values if is_traced(values) else np.asarray(values)
    require(
        array.ndim == 2 and array.size and array.dtype.kind in "fiu",
        f"{name} must be a (pixels, atoms) array of numbers, not {array.dtype} {array.shape}",
    )
    (pixels, atoms), side = array.shape, math.isqrt(len(array))
    require(side * side == pixels, f"{name} has {pixels} rows, which is no square patch")
    require(atoms <= MAX_ATOMS, f"{name} has {atoms} atoms; the limit is {MAX_ATOMS}")
    require(size in (None, side), f"{name} is for patch.size={side}, not {size}")
    is_usable = is_traced(array) or (np.isfinite(array).all() and array.any())
    require(is_usable, f"{name} is all zero, or not finite")
    return array.astype(np.float32)


def encode_dictionary(dictionary: Any) -> bytes:
    file = io.BytesIO()
    np.savez(
        file, format=FORMAT.name, version=FORMAT.version, dictionary=checked_dictionary(dictionary)
    )
    return file.getvalue()


def save_dictionary(path: Path | str, dictionary: Any) -> None:
    """`dictionary` is (pixels, atoms)."""
    contents = encode_dictionary(dictionary)
    with atomic_path(path) as partial:
        partial.write_bytes(contents)


def load_dictionary(path: Path | str, size: int | None = None) -> Float[np.ndarray, "pixels atoms"]:
    """Read a saved dictionary. With `size`, refuse one made for another patch size."""
    entries = read_archive(path, FORMAT)
    require("dictionary" in entries, f"{path} is damaged, or is not a jaxfuse dictionary")
    return np.asarray(checked_dictionary(entries["dictionary"], str(path), size))
