"""Differentiable losses for fusion. Lower is better.

Each is `loss(ir, vis, fused)`, except that the `*_difference` losses take a reference and a weight.
Images are floats in 0–1, of shape `(..., height, width)` or `(..., height, width, 3)`. Colour
counts by its luma. Leading axes broadcast, and the result has one number for each image.

>>> import jax
>>> ir, vis = jax.random.uniform(jax.random.key(0), (2, 5, 32, 32))
>>> qabf(ir, vis, (ir + vis) / 2).shape
(5,)
"""

import functools
import inspect
from collections.abc import Callable
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, Float

from jaxfuse.core.curves import smoothstep
from jaxfuse.core.gradients import sobel, sobel_magnitude
from jaxfuse.core.luma import luma
from jaxfuse.errors import InputError, require
from jaxfuse.metrics import edges, fidelity, similarity
from jaxfuse.metrics.planes import WHITE, Plane
from jaxfuse.ops.pyramid import build_gaussian_pyramid, expand_level, pad_edges, upsample_image

__all__ = [
    "darkening",
    "detail_difference",
    "edge_transfer",
    "excess_edges",
    "exclusive_edges",
    "gradient",
    "information",
    "intensity",
    "level_difference",
    "overshoot",
    "qabf",
    "ssim",
    "thermal_contrast",
    "vif",
]

Image = Float[Array, "height width"]
Loss = Float[Array, ""]

# Contrast beyond this multiple of a source's earns nothing in `information`.
MAX_REWARDED_GAIN = 1.15
# In `edge_transfer`: the weight of a linear score, and the fraction of a wrapped edge that is lost.
LINEAR_FRACTION, WRAP_PENALTY = 0.15, 0.7

# Q^AB/F's two halves without corners, for a loss that weighs each pixel itself. In grey levels.
smooth_edges = functools.partial(edges.find_edges, smooth=True)
kept_strength = functools.partial(edges.kept_strength, smooth=True)


def _batched(loss: Callable[..., Loss]) -> Callable[..., Array]:
    """Extend a loss on grey images to colour and batches. Every argument is an image."""
    signature = inspect.signature(loss)

    def batched(*args: Any, **kwargs: Any) -> Array:
        named = signature.bind(*args, **kwargs).arguments
        images = [_luma(jnp.asarray(image)) for image in named.values() if image is not None]
        shapes = [image.shape for image in images]
        try:
            (size,) = {shape[-2:] for shape in shapes}
            batch = jnp.broadcast_shapes(*(shape[:-2] for shape in shapes))
        except ValueError:
            raise InputError(f"the images' shapes do not match: {shapes}") from None
        each = jnp.vectorize(loss, signature=",".join(["(h,w)"] * len(images)) + "->()")
        return each(*(jnp.broadcast_to(image, (*batch, *size)) for image in images))

    batched.__name__, batched.__qualname__, batched.__doc__ = *[loss.__name__] * 2, loss.__doc__
    return jax.jit(batched)


def _luma(image: Array) -> Float[Array, "*batch height width"]:
    require(
        image.ndim >= 2 and image.size and jnp.issubdtype(image.dtype, jnp.floating),
        f"a loss takes images of floats in 0–1, not {image.dtype} of shape {image.shape}",
    )
    image = image.astype(jnp.float32)
    if image.ndim == 2 or image.shape[-1] not in (1, 3):
        return image
    return image[..., 0] if image.shape[-1] == 1 else luma(image)


@_batched
def qabf(ir: Image, vis: Image, fused: Image) -> Loss:
    """1 − Q^AB/F, without the score's corners and its jump where an edge's angle wraps round."""
    *sources, result = (smooth_edges(jnp.pad(WHITE * x, 1)) for x in (ir, vis, fused))
    kept = sum(kept_strength(source, result).sum() for source in sources)
    return 1 - kept / (sources[0].strength + sources[1].strength).sum()


@_batched
def ssim(ir: Image, vis: Image, fused: Image) -> Loss:
    """1 − the mean of the two sources' SSIM with the fused image."""
    return 1 - similarity.ssim(*(Plane(WHITE * x) for x in (ir, vis, fused))) / 2


@_batched
def vif(ir: Image, vis: Image, fused: Image) -> Loss:
    """1 − the mean of the two sources' VIF. More contrast than theirs can take it below zero."""
    return 1 - fidelity.vif(*(Plane(WHITE * x) for x in (ir, vis, fused))) / 2


@_batched
def intensity(ir: Image, vis: Image, fused: Image) -> Loss:
    """The mean of |fused − max(ir, vis)|."""
    return jnp.abs(fused - jnp.maximum(ir, vis)).mean()


@_batched
def gradient(ir: Image, vis: Image, fused: Image) -> Loss:
    """The same between Sobel magnitudes, with a mirrored border."""
    a, b, result = (sobel_magnitude(jnp.pad(x, 1, "symmetric")) for x in (ir, vis, fused))
    return jnp.abs(result - jnp.maximum(a, b)).mean()


@_batched
def edge_transfer(ir: Image, vis: Image, fused: Image, weight: Image | None = None) -> Loss:
    """The fraction of the sources' edge strength that is lost: a form of 1 − Q^AB/F for training.

    Unlike `qabf`, it has a slope where an edge is lost altogether, and it charges for the wrap of
    the metric's angle at horizontal edges.

    Args:
        ir: The thermal image.
        vis: The photo.
        fused: Their fusion.
        weight: How much each pixel's loss counts. By default, 1.

    Returns:
        A value from 0 to 1.
    """
    magnitudes, lost = _compute_edge_losses(ir, vis, fused)
    weighted = (magnitudes * lost).sum(0) * (1 if weight is None else weight)
    return weighted.sum() / magnitudes.sum()


@_batched
def exclusive_edges(ir: Image, vis: Image, fused: Image) -> Loss:
    """`edge_transfer` on the edges that only one source has. Both sources count equally.

    Args:
        ir: The thermal image.
        vis: The photo.
        fused: Their fusion.

    Returns:
        A value from 0 to 1.
    """
    magnitudes, lost = _compute_edge_losses(ir, vis, fused)
    exclusive = jax.nn.relu(magnitudes - 2 * magnitudes[::-1] - 4)
    return ((exclusive * lost).mean((1, 2)) / (exclusive.mean((1, 2)) + 0.5)).mean()


@_batched
def excess_edges(ir: Image, vis: Image, fused: Image) -> Loss:
    """The Sobel magnitude beyond `MAX_REWARDED_GAIN` times that of the stronger source.

    Args:
        ir: The thermal image.
        vis: The photo.
        fused: Their fusion.

    Returns:
        The mean excess, relative to the stronger source's mean magnitude.
    """
    a, b, result = (sobel_magnitude(pad_edges(x)) for x in (ir, vis, fused))
    strongest = jnp.maximum(a, b)
    excess = jax.nn.relu(result - MAX_REWARDED_GAIN * strongest - 0.01)
    return excess.mean() / (strongest.mean() + 0.03)


@_batched
def information(ir: Image, vis: Image, fused: Image) -> Loss:
    """A form of `vif` for training: its windows are pyramid levels, and its gain is limited.

    Args:
        ir: The thermal image.
        vis: The photo.
        fused: Their fusion.

    Returns:
        1 − the mean fraction of each source's information that is retained.
    """
    images = WHITE * jnp.stack([ir, vis, fused])
    pyramid = build_gaussian_pyramid(images - images.mean((1, 2), keepdims=True), 4)
    retained = total = jnp.zeros(2, images.dtype)
    # So many halvings approximate the Gaussian window of each of VIF's four scales.
    for level, depth in enumerate((3, 2, 1, 1)):
        values, means = pyramid[level], pyramid[level + depth]
        squares = build_gaussian_pyramid(values**2, depth)[-1]
        products = build_gaussian_pyramid(values[:2] * values[2:], depth)[-1]
        variances = jax.nn.relu(squares - means**2)
        covariances = products - means[:2] * means[2:]
        gain = jax.nn.relu(covariances) / (variances[:2] + 0.05)
        noise = jax.nn.relu(variances[2:] - gain * covariances) + fidelity.VISUAL_NOISE
        signal = jnp.minimum(gain, MAX_REWARDED_GAIN) ** 2 * variances[:2]
        retained += jnp.log1p(signal / noise).mean((1, 2)) / 4**level
        total += jnp.log1p(variances[:2] / fidelity.VISUAL_NOISE).mean((1, 2)) / 4**level
    return 1 - (retained / (total + 0.05)).mean()


@_batched
def thermal_contrast(ir: Image, vis: Image, fused: Image) -> Loss:
    """The shortfall from 85% of the contrast of warm and cold objects, at four sizes.

    Contrast is a centre level of the pyramid minus a surround level. It may change its sign where
    the photo shows the same object with a stronger contrast of the opposite sign.

    Args:
        ir: The thermal image.
        vis: The photo.
        fused: Their fusion.

    Returns:
        The mean shortfall, weighted by the thermal contrast. It is 0 for `fused = ir`.
    """
    pyramid, shortfalls = build_gaussian_pyramid(jnp.stack([ir, vis, fused]), 7), []
    for centre, surround in ((2, 4), (2, 5), (3, 6), (4, 7)):
        contrasts = pyramid[centre] - expand_level(pyramid[surround], pyramid[centre:surround])
        thermal, photo, result = contrasts * jnp.sign(contrasts[:1])
        weight = jax.nn.relu(thermal - 0.025) ** 1.5 * jnp.where(contrasts[0] > 0, 1, 0.85)
        result = jnp.where(photo < -0.8 * thermal - 0.1, abs(result), result)
        shortfall = jax.nn.relu(0.85 - result / (jnp.minimum(thermal, 0.36) + 1e-3))
        shortfalls.append((weight * shortfall).mean() / (weight.mean() + 2e-4))
    return jnp.stack(shortfalls).mean()


@_batched
def darkening(ir: Image, vis: Image, fused: Image) -> Loss:
    """The amount beyond 0.04 by which the photo's bright areas have become darker.

    Args:
        ir: The thermal image, which is not used.
        vis: The photo.
        fused: Their fusion.

    Returns:
        The mean amount over those areas, reduced if they are small.
    """
    photo, result = build_gaussian_pyramid(jnp.stack([vis, fused]), 3)[-1]
    weight = smoothstep(photo, 0.55, 0.72)
    return (weight * jax.nn.relu(photo - result - 0.04)).mean() / (weight.mean() + 0.15)


@_batched
def overshoot(ir: Image, vis: Image, fused: Image) -> Loss:
    """The amount by which the fusion comes nearer to black or white than the photo does.

    Args:
        ir: The thermal image, which is not used.
        vis: The photo.
        fused: Their fusion, before it is clipped to 0–1.

    Returns:
        The mean distance outside the range from `min(vis, 0.01)` to `max(vis, 0.965)`.
    """
    below = jax.nn.relu(jnp.minimum(vis, 0.01) - fused)
    return (below + jax.nn.relu(fused - jnp.maximum(vis, 0.965))).mean()


@_batched
def level_difference(reference: Image, weight: Image, fused: Image) -> Loss:
    """The smoothed absolute difference from a reference, at a quarter of the resolution.

    Args:
        reference: The expected image.
        weight: How much each pixel counts, from 0 to 1.
        fused: The image to compare.

    Returns:
        The weighted mean, reduced if the weights cover under about 1% of the image.
    """
    difference, weight = build_gaussian_pyramid(jnp.stack([fused - reference, weight]), 2)[-1]
    return (weight * jnp.sqrt(difference**2 + 2e-5)).mean() / (weight.mean() + 0.01)


@_batched
def detail_difference(reference: Image, weight: Image, fused: Image) -> Loss:
    """The smoothed absolute difference from a reference in the five finest Laplacian bands.

    Args:
        reference: The expected image. Its mean level does not matter.
        weight: How much each pixel counts, from 0 to 1.
        fused: The image to compare.

    Returns:
        The sum of the bands' weighted means, reduced if the weights cover under about 2%.
    """
    differences, weights = (build_gaussian_pyramid(x, 5) for x in (fused - reference, weight))
    bands = (fine - upsample_image(coarse, fine.shape) for fine, coarse in pairwise(differences))
    means = [(w * jnp.sqrt(band**2 + 1e-5)).mean() for band, w in zip(bands, weights, strict=False)]
    return jnp.stack(means).sum() / (weight.mean() + 0.02)


def _compute_edge_losses(ir: Image, vis: Image, fused: Image) -> tuple[Array, Array]:
    """Return the sources' Sobel magnitudes in grey levels, and the lost fraction of each."""
    gradients = optimization_barrier([sobel(pad_edges(WHITE * x)) for x in (ir, vis, fused)])
    magnitudes = [jnp.sqrt(dx**2 + dy**2 + edges.STRENGTH_FLOOR) for dx, dy in gradients]
    (fused_dx, fused_dy), fused_magnitude = gradients.pop(), magnitudes.pop()
    lost = []
    for (dx, dy), magnitude in zip(gradients, magnitudes, strict=True):
        ratio, norm = (
            edges.smaller_over_larger(magnitude, fused_magnitude),
            magnitude * fused_magnitude,
        )
        # For small angles, 0.68 times the sine is the angle as a fraction of π/2.
        agreement = 1 - 0.68 * jnp.sqrt((dx * fused_dy - dy * fused_dx) ** 2 + 16) / norm
        kept = edges.preservation(ratio, agreement) + LINEAR_FRACTION * ratio * agreement
        # The metric loses a horizontal edge whose small slope changes its sign.
        slope_product = dx * fused_dx * dy * fused_dy / (3 * norm * (abs(dx) + 1))
        wrapped = (1 - slope_product * jax.lax.rsqrt(1 + slope_product**2)) / 2
        kept *= 1 - WRAP_PENALTY * wrapped * smoothstep(abs(dy) / magnitude, 0.7, 0.92)
        lost.append(1 - kept / (1 + LINEAR_FRACTION))
    return jnp.stack(magnitudes), jnp.stack(lost)
