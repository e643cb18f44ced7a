"""Users' own functions, given as they are or by their dotted path."""

import importlib.util
import inspect
import pkgutil
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from jaxfuse.errors import InputError


def is_plugin(setting: object) -> bool:
    return callable(setting) or (isinstance(setting, str) and "." in setting)


def load_plugin(
    key: str, target: Any, arguments: int = 1, options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """The function that the setting `key` names, if it takes so many arguments and the options."""
    try:
        if isinstance(target, str) and not importlib.util.find_spec(target.partition(".")[0]):
            # As under `python script.py`, a module in the working folder can be named.
            sys.path.append(str(Path.cwd()))
        function = target if callable(target) else pkgutil.resolve_name(target)
        inspect.signature(function).bind(*[None] * arguments, **(options or {}))
    except (ImportError, AttributeError, SyntaxError, ValueError, TypeError) as error:
        raise InputError(f"cannot use {key}={plugin_name(target)}: {error}") from error
    return function


def plugin_name(target: Any) -> str:
    return target if isinstance(target, str) else getattr(target, "__name__", type(target).__name__)
