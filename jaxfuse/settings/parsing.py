"""From plain values to checked settings and back, for Python, Hydra and stored runs alike."""

import numbers
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any, get_args

import numpy as np

from jaxfuse.core.tracing import is_traced
from jaxfuse.errors import InputError, require, suggest

NOT_CUSTOM = "to plug in a function of your own, give method=custom with method._target_"
_ACCEPTED: dict[Any, Any] = {
    int: numbers.Integral,
    float: numbers.Real,
    bool: (bool, np.bool_),
    str: str,
}


def parse(kind: Any, values: Mapping[str, Any], method: Any = None, prefix: str = "") -> Any:
    """The dataclass that nested values stand for. `method` is the type of its field `method`."""
    declared = {field.name: field.type for field in fields(kind)}
    parsed = {}
    for key, value in values.items():
        if key not in declared:
            require(key != "_target_", NOT_CUSTOM)
            raise InputError(f"there is no setting '{prefix}{key}'{suggest(key, declared)}")
        inner = method if key == "method" else _group(declared[key])
        if inner and isinstance(value, Mapping):
            parsed[key] = parse(inner, value, prefix=f"{prefix}{key}.")
        else:
            may_vary = declared[key] is float and key not in getattr(kind, "fixed", ())
            parsed[key] = _typed(prefix + key, value, declared[key], may_vary)
    return kind(**parsed)


def _group(declared: Any) -> Any:
    return next((kind for kind in (declared, *get_args(declared)) if is_dataclass(kind)), None)


def _typed(key: str, value: Any, declared: Any, may_vary: bool) -> Any:
    if declared not in _ACCEPTED:
        return value
    if is_traced(value):
        require(may_vary, f"{key} shapes the program, so it cannot be traced: give a constant")
        require(not value.shape, f"{key} must be one number, not of shape {value.shape}")
        return value.astype(np.float32)
    if getattr(value, "shape", None) == ():
        value = value.item()
    require(
        isinstance(value, _ACCEPTED[declared]),
        f"{key} must be of type {declared.__name__}, not {value!r}",
    )
    return declared(value)


def flatten(values: Any, prefix: str = "") -> dict[str, Any]:
    """Settings, or the nested values that they came from, by their command-line keys."""
    flat: dict[str, Any] = {}
    for key, value in (values if isinstance(values, dict) else vars(values)).items():
        if isinstance(value, dict) or is_dataclass(value):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def text_keys(kind: Any, prefix: str = "") -> set[str]:
    """The keys whose values are names, however much they look like numbers."""
    keys = set()
    for field in fields(kind):
        if inner := _group(field.type):
            keys |= text_keys(inner, f"{prefix}{field.name}.")
        elif field.type in (str, str | None, list[str]):
            keys.add(prefix + field.name)
    return keys
