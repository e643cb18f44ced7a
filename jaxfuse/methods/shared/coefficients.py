"""What the baselines share."""

from typing import Any

from jaxtyping import ArrayLike, Float

from jaxfuse.core.tracing import namespace

# Enough to halve a side of 65,536 pixels down to one.
MAX_LEVELS = 16
# 8-bit sources often tie. The earlier one then wins, whatever the rounding.
TIE = 1e-6


def largest(coefficients: Float[ArrayLike, "sources *shape"]) -> Float[ArrayLike, "*shape"]:
    rivals: Any = coefficients
    best, *others = rivals
    for other in others:
        best = namespace(best).where(abs(other) > abs(best) + TIE, other, best)
    return best
