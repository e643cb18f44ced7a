"""Small functions of numbers, NumPy arrays or JAX arrays."""

from typing import Any

from jaxfuse.core.tracing import namespace


def ramp(value: Any, start: Any, end: Any) -> Any:
    """0 up to `start` and 1 from `end` on, or the other way round if `end` is the lower."""
    part = (value - start) / (end - start)
    return namespace(part).clip(part, 0, 1)


def smoothstep(value: Any, start: Any, end: Any) -> Any:
    part = ramp(value, start, end)
    return part * part * (3 - 2 * part)


def mix(first: Any, second: Any, part: Any) -> Any:
    return first + part * (second - first)


def divide(dividend: Any, divisor: Any, otherwise: float = 0.0) -> Any:
    """With `otherwise`, and a finite gradient, where the divisor is zero."""
    where = namespace(dividend, divisor).where
    return where(divisor == 0, otherwise, dividend / where(divisor == 0, 1, divisor))
