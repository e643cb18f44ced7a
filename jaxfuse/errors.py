"""What jaxfuse raises, and warns of, when the cause lies with the user's input."""

from collections.abc import Collection
from typing import Any

from jaxfuse.core.tracing import is_traced


class InputError(ValueError):
    """A file, array or setting that cannot be used. The message is one line naming the cause."""


class FusionWarning(UserWarning):
    """The result was made, but something about it deserves a look."""


def require(condition: object, message: str) -> None:
    if not condition:
        raise InputError(message)


def require_between(key: str, value: Any, low: float, high: float) -> None:
    """A traced value cannot be checked, and passes."""
    if not is_traced(value):
        require(low <= value <= high, f"{key} must be from {low} to {high}, not {value}")


def require_positive(key: str, value: Any) -> None:
    if not is_traced(value):
        require(value > 0, f"{key} must be positive, not {value}")
        # The bounds keep squares of the value within float32.
        require(1e-12 <= value <= 1e12, f"{key} must lie between 1e-12 and 1e12, not {value}")


def require_one_of(key: str, value: object, choices: Collection[str]) -> None:
    require(value in choices, f"{key} must be one of {', '.join(choices)}, not {value!r}")


def suggest(mistyped: str, known: Collection[str]) -> str:
    import difflib

    close = difflib.get_close_matches(mistyped, list(known), n=1)
    return f"; did you mean {close[0]}?" if close else ""
