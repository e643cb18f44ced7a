"""The registry of methods: each module here holds the method of its name.

Listing them imports nothing, so that the command's help is instant.
"""

import importlib
from pathlib import Path
from typing import Any

from jaxfuse.errors import require_one_of

DEFAULT = "multiscale"
_FILES = sorted(Path(__file__).parent.iterdir())
NAMES = tuple(file.stem for file in _FILES if file.suffix == ".py" and file.stem[0].isalpha())


def method_kind(name: str) -> Any:
    """The subclass of `Method`, whose fields are its settings."""
    require_one_of("method", name, NAMES)
    members = vars(importlib.import_module(f"{__name__}.{name}")).values()
    return next(x for x in members if isinstance(x, type) and getattr(x, "name", None) == name)
