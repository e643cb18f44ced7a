"""The network that sets the gains of the pyramid's bands, one level at a time.

A level's block maps each pixel's features, and the state of the coarser level, to a new state.
The first channels of that state are the logits of the gains.
"""

import math

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, ArrayLike, Float, Key

from jaxfuse.ops.pyramid import blur_image

Parameters = dict[str, Array]
State = Float[Array, "state_channels height width"]

FEATURE_COUNT, STATE_SIZE = 8, 6
# The hidden channels of each level. Level n has 1 / 2**n of the resolution. The last is the base.
HIDDEN_SIZES = {1: 12, 2: 16, 3: 32, 4: 48, 5: 48, 6: 48}
BASE_LEVEL = max(HIDDEN_SIZES)
# By level, from 0. Larger gains on the coarse bands would amplify the thermal camera's flicker.
MAX_THERMAL_GAINS = (2.5, 2.5, 2.5, 2.5, 2.35, 2.3, 2.25)
MAX_PHOTO_GAIN = 1.5


def _list_parameter_shapes() -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {"contrast_exponents": (BASE_LEVEL + 1,)}
    for level, size in HIDDEN_SIZES.items():
        layers = {"input": (size, FEATURE_COUNT + STATE_SIZE), "output": (STATE_SIZE, size)}
        # Level 1 has three quarters of all pixels, so it has no spatial layer.
        layers |= {"spatial": (size, size)} if level > 1 else {}
        shapes[f"level{level}.input.contrast"] = (size,)
        for name, shape in layers.items():
            shapes |= {f"level{level}.{name}.weight": shape, f"level{level}.{name}.bias": shape[:1]}
    return shapes


PARAMETER_SHAPES = _list_parameter_shapes()


def init_parameters(key: Key[Array, ""]) -> Parameters:
    """Draw random parameters.

    Args:
        key: A JAX random key.

    Returns:
        A float32 array for each entry of `PARAMETER_SHAPES`.
    """
    parameters = {name: jnp.zeros(shape, jnp.float32) for name, shape in PARAMETER_SHAPES.items()}
    for index, (name, shape) in enumerate(PARAMETER_SHAPES.items()):
        if name.endswith("weight"):
            deviation = (0.1 if "output" in name else 1.2) / math.sqrt(shape[1])
            noise = jax.random.normal(jax.random.fold_in(key, index), shape, jnp.float32)
            parameters[name] = deviation * noise
    parameters["contrast_exponents"] += 0.7
    return parameters


def update_state(
    parameters: Parameters,
    level: int,
    features: Float[Array, "features height width"],
    state: State,
    source_contrast: Float[ArrayLike, ""],
) -> State:
    """Apply the block of one level.

    Args:
        parameters: The parameters of the whole network.
        level: The pyramid level, from 1 to `BASE_LEVEL`.
        features: `FEATURE_COUNT` planes that describe the sources at that level.
        state: The state of the next coarser level, upsampled.
        source_contrast: That field of the frame's `ThermalStatistics`.

    Returns:
        The state of this level.
    """

    def apply_layer(name: str, inputs: Array, offset: Array | float = 0.0) -> Array:
        weight, bias = (parameters[f"level{level}.{name}.{kind}"] for kind in ("weight", "bias"))
        outputs = jnp.einsum("oi,ihw->ohw", weight, inputs, precision="highest")
        return outputs + (bias + offset)[:, None, None]

    offset = parameters[f"level{level}.input.contrast"] * source_contrast
    hidden = jax.nn.relu(apply_layer("input", jnp.concatenate([features, state]), offset))
    if level > 1:
        local, pooled = jnp.split(hidden, 2)
        hidden = jax.nn.relu(apply_layer("spatial", jnp.concatenate([local, blur_image(pooled)])))
    return optimization_barrier(0.8 * state + apply_layer("output", hidden))


def compute_gains(
    parameters: Parameters,
    level: int,
    logits: Float[Array, "2 height width"],
    source_contrast: Float[ArrayLike, ""],
) -> tuple[Float[Array, "height width"], Float[Array, "height width"]]:
    """Convert two channels of a state to non-negative gains.

    Args:
        parameters: The parameters of the whole network.
        level: The level of the band, from 0 to `BASE_LEVEL`.
        logits: The two channels.
        source_contrast: That field of the frame's `ThermalStatistics`.

    Returns:
        The gains of the heat's band and of the photo's band.
    """
    scale = jnp.exp(parameters["contrast_exponents"][level] * source_contrast)
    thermal_gain = MAX_THERMAL_GAINS[level] * scale * jax.nn.sigmoid(2 * logits[0] - 1)
    return thermal_gain, MAX_PHOTO_GAIN * jax.nn.sigmoid(2 * logits[1] + 0.5)
