"""The gradient weights of eq. 5, reduced to one weighted target for each patch.

Σᵢ ‖wᵢ ∘ (y − xᵢ)‖² is ‖m ∘ (y − t)‖² plus a constant, with m² = Σ wᵢ² and t = Σ wᵢ² xᵢ / m².
"""

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxfuse.core.curves import divide
from jaxfuse.core.gradients import root

# Below this squared Sobel magnitude a patch counts as flat: one 16-bit level gives about 1e-10.
_FLAT = 1e-14


def shares_and_scale(
    magnitudes: Float[Array, "sources count pixels"],
) -> tuple[Float[Array, "sources count pixels"], Float[Array, "count pixels"]]:
    """Each source's share of t, and m scaled to a mean square of one.

    `pixels` may be 1, for one weight per patch. Where no source has a gradient, all count alike.
    """
    energy = magnitudes**2
    flat = energy.sum(0).mean(1, keepdims=True) <= _FLAT
    energy = jnp.where(flat[None], 1, energy)
    total = energy.sum(0)
    shares = divide(energy, total[None], 1 / len(energy))
    return shares, root(total / total.mean(1, keepdims=True))
