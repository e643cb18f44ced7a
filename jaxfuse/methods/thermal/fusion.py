"""The default method as a pure function: a sum of the sources' bands, with predicted gains.

docs/multiscale.md gives the equations. All arrays named `change` are differences from the photo.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, ArrayLike, Float

from jaxfuse.core.curves import smoothstep
from jaxfuse.core.gradients import sobel
from jaxfuse.methods.thermal import network
from jaxfuse.methods.thermal.network import Parameters
from jaxfuse.methods.thermal.normalization import (
    ThermalSamples,
    estimate_thermal_statistics,
    normalize_thermal,
    sample_thermal,
)
from jaxfuse.ops.pyramid import (
    blur_image,
    build_gaussian_pyramid,
    downsample_image,
    expand_level,
    pad_edges,
    upsample_image,
)

Plane = Float[Array, "height width"]
Scalar = Float[ArrayLike, ""]

# Larger images are halved until they have about this many pixels, before the gains are computed.
WORKING_PIXEL_COUNT = 640 * 480
MIN_BUCKET_SIZE = 128
# The base band can add up to this level around cold areas, so that they show in a black photo.
MAX_PEDESTAL = 0.15
# At this pyramid level, white around a warm object is dimmed to this value, to make headroom.
DIMMING_LEVEL, MIN_DIMMED_LEVEL = 3, 0.75
# The result comes no nearer to black or white than this, unless the photo does.
OUTPUT_LIMITS = (0.004, 0.985)
# Sources whose RMS difference is well below this are copies, and the result is the photo.
COPY_TOLERANCE = 0.004
MIN_ENERGY = 1e-6


class FusedPlanes(NamedTuple):
    """The result of a fusion."""

    # Not yet clipped to 0–1.
    image: Plane
    # The heat's fraction of the energy of the finest band.
    thermal_share: Plane


def count_reductions(shape: tuple[int, ...]) -> int:
    """Return the number of halvings from an image's size to the network's working size.

    Args:
        shape: A shape that ends in the height and width.

    Returns:
        0 for up to twice `WORKING_PIXEL_COUNT`, and 1 more for each further factor of 4.

    >>> [count_reductions(shape) for shape in ((48, 64), (480, 640), (1080, 1920), (3000, 4000))]
    [0, 0, 1, 3]
    """
    return max(0, round(math.log(math.prod(shape[-2:]) / WORKING_PIXEL_COUNT, 4)))


def pad_to_bucket(sources: Float[Any, "2 height width"]) -> Float[Any, "2 _height _width"]:
    """Mirror the sources at the bottom and right, up to a multiple of the coarsest stride.

    Args:
        sources: The thermal image and the photo, as a NumPy or JAX array.

    Returns:
        An array of the same type. Sizes that pad to the same shape share one compilation.
    """
    bucket_size = max(MIN_BUCKET_SIZE, 2 ** (network.BASE_LEVEL + count_reductions(sources.shape)))
    margins = [(0, 0), *((0, -side % bucket_size) for side in sources.shape[1:])]
    return sources.__array_namespace__().pad(sources, margins, "symmetric")


def fuse_pair(
    parameters: Parameters, thermal: Plane, photo: Plane, thermal_weight: Scalar = 1.0
) -> Plane:
    """Fuse a thermal image with a photo. It works under `jit`, `vmap` and `grad`.

    Args:
        parameters: The network's parameters, as from `load_parameters`.
        thermal: A float32 image in any unit, in which larger is warmer.
        photo: The registered luma in 0–1.
        thermal_weight: 0 gives the photo, 1 the trained balance, and more gives more heat.

    Returns:
        The fused image in 0–1.
    """
    sources = pad_to_bucket(jnp.stack([thermal, photo]))
    reduction_count = count_reductions(photo.shape)
    fused = fuse_padded(
        parameters, sources, sample_thermal(thermal), thermal_weight, reduction_count
    )
    return fused.image[: photo.shape[0], : photo.shape[1]]


def fuse_padded(
    parameters: Parameters,
    sources: Float[Array, "2 height width"],
    samples: ThermalSamples,
    thermal_weight: Scalar,
    reduction_count: int,
) -> FusedPlanes:
    """Normalise and fuse a padded pair. This is the part of `fuse_pair` that is compiled.

    Args:
        parameters: The network's parameters.
        sources: The result of `pad_to_bucket`.
        samples: Samples of the thermal frame. For a tile, they come from the whole frame.
        thermal_weight: As in `fuse_pair`.
        reduction_count: The result of `count_reductions` for the unpadded shape.

    Returns:
        The padded planes, with the image clipped to 0–1.
    """
    thermal, photo = sources
    statistics = estimate_thermal_statistics(samples)
    step = 8 << reduction_count
    difference = jnp.mean((thermal[::step, ::step] - photo[::step, ::step]) ** 2)
    thermal_weight *= difference / (difference + COPY_TOLERANCE**2)
    heat, contrast = normalize_thermal(thermal, statistics), statistics.source_contrast
    fused = fuse_heat(parameters, heat, photo, contrast, thermal_weight, reduction_count)
    low, high = jnp.clip(photo, 0, OUTPUT_LIMITS[0]), jnp.clip(photo, OUTPUT_LIMITS[1], 1)
    return fused._replace(image=jnp.clip(fused.image, low, high))


def fuse_heat(
    parameters: Parameters,
    heat: Plane,
    photo: Plane,
    source_contrast: Float[ArrayLike, ""],
    thermal_weight: Scalar = 1.0,
    reduction_count: int = 0,
) -> FusedPlanes:
    """Predict the gains from the coarsest level to the finest, and sum the weighted bands.

    Args:
        parameters: The network's parameters.
        heat: The result of `normalize_thermal`.
        photo: The registered luma in 0–1.
        source_contrast: That field of the frame's `ThermalStatistics`.
        thermal_weight: As in `fuse_pair`.
        reduction_count: The number of halvings down to the network's level 0.

    Returns:
        The fused planes.
    """

    def weight_gains(level: int, logits: Array) -> tuple[Array, Array]:
        """Return the heat's gain, and the photo's gain less 1."""
        thermal_gain, photo_gain = network.compute_gains(parameters, level, logits, source_contrast)
        return thermal_gain * thermal_weight, jnp.maximum((photo_gain - 1) * thermal_weight, -1)

    heat, photo = optimization_barrier((heat, photo))
    # The largest levels are kept apart, because stacking them would copy them.
    heat_levels, photo_levels = (
        build_gaussian_pyramid(x, reduction_count + 1) for x in (heat, photo)
    )
    finest_pair = jnp.stack([heat_levels[-1], photo_levels[-1]])
    pairs = dict(enumerate(build_gaussian_pyramid(finest_pair, network.BASE_LEVEL - 1), 1))
    moments = _compute_gradient_moments(heat_levels[-2], photo_levels[-2])
    bands, level_moments = {}, {}
    for level, pair in pairs.items():
        bands[level] = pair
        if level < network.BASE_LEVEL:
            bands[level] = optimization_barrier(pair - upsample_image(pairs[level + 1], pair.shape))
            moments += _multiply_pairs(*bands[level])
        level_moments[level], moments = moments, downsample_image(moments) / 2

    # The change so far travels with the state, as its last channel.
    carried = jnp.zeros((network.STATE_SIZE + 1, *pairs[network.BASE_LEVEL].shape[1:]), heat.dtype)
    for level, pair in reversed(pairs.items()):
        if level < network.BASE_LEVEL:
            carried = optimization_barrier(upsample_image(carried, pair.shape))
        state, change = carried[:-1], carried[-1]
        features = _compute_features(pair, bands[level], level_moments[level], change)
        state = network.update_state(parameters, level, features, state, source_contrast)
        thermal_gain, photo_gain = weight_gains(level, state[:2])
        change += thermal_gain * bands[level][0] + photo_gain * bands[level][1]
        if level == network.BASE_LEVEL:
            coldness = build_gaussian_pyramid(jax.nn.relu(-pairs[level - 2][0]), 2)[-1]
            pedestal = MAX_PEDESTAL * jnp.tanh(blur_image(coldness) / 0.03)
            change += thermal_weight * pedestal * jax.nn.sigmoid(2 * state[4] - 2)
        if level == DIMMING_LEVEL:
            change -= jnp.minimum(thermal_weight, 1) * _compute_glare_dimming(pair)
        carried = jnp.concatenate([state, optimization_barrier(change)[None]])

    # All detail finer than level 1 is one band. Its gains are applied as an affine map of the
    # sources, so that only three planes are upsampled to the full size.
    thermal_gain, photo_gain = optimization_barrier(weight_gains(0, state[:2] + state[2:4]))
    offset = change - thermal_gain * finest_pair[0] - photo_gain * finest_pair[1]
    thermal_energy = thermal_gain**2 * level_moments[1][0]
    photo_energy = (1 + photo_gain) ** 2 * level_moments[1][1]
    share = thermal_energy / (thermal_energy + photo_energy + MIN_ENERGY**2)
    offset, thermal_gain, photo_gain, share = (
        expand_level(plane, heat_levels[:-1]) for plane in (offset, thermal_gain, photo_gain, share)
    )
    return FusedPlanes(photo + offset + thermal_gain * heat + photo_gain * photo, share)


def _compute_glare_dimming(pair: Float[Array, "2 height width"]) -> Plane:
    """Return the amount by which to lower the photo's level around warm objects on white."""
    heat, photo = pair
    *finer_levels, surround = build_gaussian_pyramid(heat, network.BASE_LEVEL - DIMMING_LEVEL)
    rise = heat - jnp.maximum(expand_level(surround, finer_levels), 0)
    is_hidden = smoothstep(rise, 0.15, 0.35) * smoothstep(photo, 0.84, 0.9)
    is_near = jnp.tanh(20 * blur_image(blur_image(blur_image(is_hidden))))
    return is_near * blur_image(jax.nn.relu(photo - MIN_DIMMED_LEVEL))


def _multiply_pairs(first: Array, second: Array) -> Float[Array, "3 height width"]:
    return jnp.stack(optimization_barrier([first**2, second**2, first * second]))


def _compute_gradient_moments(heat: Plane, photo: Plane) -> Float[Array, "3 _height _width"]:
    """Return the gradients' energies and their inner product, at half the resolution."""
    (heat_dx, heat_dy), (photo_dx, photo_dy) = (sobel(pad_edges(x)) for x in (heat, photo))
    products = (
        heat_dx**2 + heat_dy**2,
        photo_dx**2 + photo_dy**2,
        heat_dx * photo_dx + heat_dy * photo_dy,
    )
    return jnp.stack([downsample_image(product) for product in products]) / 64


def _compute_features(
    pair: Float[Array, "2 height width"],
    bands: Float[Array, "2 height width"],
    moments: Float[Array, "3 height width"],
    change: Plane,
) -> Float[Array, "features height width"]:
    """Return the network's inputs at one level, each scaled to about unit range."""
    energies = moments[:2] + MIN_ENERGY
    features = [
        4 * pair[0],
        3 * (pair[1] - 0.4),
        *(band * jax.lax.rsqrt(band**2 + 0.03**2) for band in bands),
        *(jnp.log(energy) / 2 + 4 for energy in energies),
        moments[2] * jax.lax.rsqrt(energies[0] * energies[1]),
        5 * change,
    ]
    return jnp.stack(optimization_barrier(features))
