"""Fusion of images from different sensors.

Names load on first use, so that the command's `--help` never imports JAX.
"""

import importlib
from typing import TYPE_CHECKING, Any

from jaxfuse.errors import FusionWarning, InputError

if TYPE_CHECKING:
    from jaxfuse import losses, metrics
    from jaxfuse.api import align, encode, fuse, learn_dictionary
    from jaxfuse.coding import sparse_code
    from jaxfuse.methods.shared.base import Fused
    from jaxfuse.pipeline.dictionaries import load_dictionary, save_dictionary

__version__ = "0.2.0"
__all__ = [
    "Fused",
    "FusionWarning",
    "InputError",
    "align",
    "encode",
    "fuse",
    "learn_dictionary",
    "load_dictionary",
    "losses",
    "metrics",
    "save_dictionary",
    "sparse_code",
]

_HOMES = {
    **dict.fromkeys(("align", "encode", "fuse", "learn_dictionary"), "api"),
    **dict.fromkeys(("load_dictionary", "save_dictionary"), "pipeline.dictionaries"),
    "sparse_code": "coding",
    "Fused": "methods.shared.base",
}


def __getattr__(name: str) -> Any:
    if name in ("losses", "methods", "metrics"):
        return importlib.import_module(f"jaxfuse.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxfuse' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxfuse.{_HOMES[name]}"), name)
