"""The training objective of the default method: `jaxfuse.losses`, against generated references."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jax.lax import optimization_barrier
from jaxtyping import Array, Float

from jaxfuse import losses
from jaxfuse.core.curves import mix, smoothstep
from jaxfuse.methods.thermal.fusion import fuse_heat
from jaxfuse.methods.thermal.network import Parameters
from jaxfuse.methods.thermal.normalization import normalize_thermal
from jaxfuse.ops.pyramid import build_gaussian_pyramid, expand_level
from jaxfuse.training.augmentation import Example

Plane = Float[Array, "height width"]

# The magnitudes of heat between which a pixel becomes an anomaly.
ANOMALY_HEAT = (0.2, 0.42)
# An anomaly changes the photo's level by up to MAX_LIFT, at an initial slope of LIFT_SLOPE.
MAX_LIFT, LIFT_SLOPE = 0.66, 0.8
# A warm anomaly stays below the first level, and its surroundings below the second.
MAX_ANOMALY_LEVEL, MAX_GROUND_LEVEL = 0.95, 0.8
BLANK_LEVEL_WEIGHT = 5


@dataclass
class LossWeights:
    """The weight of each term. docs/training.md describes the terms."""

    edge_transfer: float = 1.9
    exclusive_edges: float = 0.25
    excess_edges: float = 0.4
    information: float = 0.55
    thermal_contrast: float = 0.72
    darkening: float = 5.0
    overshoot: float = 15.0
    photo_level: float = 0.8
    anomaly_level: float = 0.7
    gain_invariance: float = 3.8
    figure_detail: float = 4.8


class References(NamedTuple):
    """The images that the fusion is compared with, and masks from 0 to 1."""

    # The thermal image as displayed, relative to its median.
    thermal: Plane
    # The same, with faint anomalies raised to their expected contrast.
    boosted_thermal: Plane
    # The photo, dimmed where it is too bright for a warm anomaly to stand out.
    ground: Plane
    # The expected brightness everywhere, and the expected detail on people.
    level: Plane
    figure_blend: Plane
    anomaly_mask: Plane
    near_anomaly_mask: Plane
    figure_mask: Plane


def build_references(example: Example, heat: Plane) -> References:
    """Derive the references from the sources alone. No fused ground truth is needed.

    Args:
        example: The result of `sample_example`.
        heat: The result of `normalize_thermal` for its thermal image.

    Returns:
        The references, at the size of the sources.
    """
    thermal, photo, person_mask = map(jnp.asarray, example[:3])
    pyramid = build_gaussian_pyramid(photo, 6)

    def smooth_plane(plane: Plane, level: int) -> Plane:
        return expand_level(build_gaussian_pyramid(plane, level)[-1], pyramid[:level])

    # In a blank frame, even faint heat is an anomaly.
    anomaly = smoothstep(abs(heat) + ANOMALY_HEAT[0] * example.is_blank, *ANOMALY_HEAT)
    lift = MAX_LIFT * jnp.tanh(heat * LIFT_SLOPE / MAX_LIFT)
    thermal = jnp.clip(thermal, -0.55, 0.7)
    boosted = jnp.where(abs(anomaly * lift) > abs(thermal), anomaly * lift, thermal)

    # A figure that the photo shows as dark on a light background stays dark.
    background = 1 - 0.98 * anomaly
    background = smooth_plane(background * photo, 6) / smooth_plane(background, 6)
    local_level = smooth_plane(photo, 3)
    is_dark_figure = smoothstep(background, 0.55, 0.72)
    is_dark_figure *= smoothstep(background - smooth_plane(photo, 2), 0.15, 0.3)

    headroom = jnp.maximum(MAX_ANOMALY_LEVEL - local_level, 0.01)
    max_darkening = mix(0.7 * local_level + 0.003, 0.06, smoothstep(local_level, 0.58, 0.75))
    limit = jnp.where(heat > 0, headroom, max_darkening)
    change = limit * jnp.tanh(lift / limit) * jnp.where(heat > 0, 1 - is_dark_figure, 1)

    # People look most natural as a linear blend with compressed heat, not as a selection of bands.
    is_warm_spot = smoothstep(smooth_plane(heat, 2) - smooth_plane(heat, 6), 0.2, 0.4)
    figure = jnp.clip(3 * smooth_plane(is_warm_spot, 3), smooth_plane(person_mask, 2), 1)
    figure_heat = 0.5 * jnp.tanh(boosted / 0.4) * (1 - local_level**2) * (1 - is_dark_figure)

    near_warm_spot = jnp.minimum(6 * smooth_plane(is_warm_spot * anomaly, 4), 1)
    glare = jnp.maximum(local_level - MAX_GROUND_LEVEL, 0) * (1 - is_dark_figure)
    ground = photo - near_warm_spot * glare
    return References(
        thermal=thermal,
        boosted_thermal=boosted,
        ground=ground,
        level=mix(ground, photo + change, anomaly),
        figure_blend=0.85 * photo + figure_heat,
        anomaly_mask=anomaly,
        near_anomaly_mask=jnp.minimum(4 * smooth_plane(anomaly, 4), 1),
        figure_mask=figure,
    )


def compute_loss_terms(parameters: Parameters, example: Example) -> dict[str, Float[Array, ""]]:
    """Fuse one example, and evaluate each term of the objective.

    Args:
        parameters: The network's parameters.
        example: The result of `sample_example`.

    Returns:
        The unweighted terms, by the names of the fields of `LossWeights`.
    """
    raw, photo = map(jnp.asarray, example[:2])
    heat = optimization_barrier(normalize_thermal(raw, example.statistics))
    output, other_output = (
        fuse_heat(parameters, heat, photo, source_contrast).image
        for source_contrast in (example.statistics.source_contrast, example.other_source_contrast)
    )
    fused = optimization_barrier(jnp.clip(output, 0, 1))
    expected = optimization_barrier(build_references(example, heat))
    thermal, anomaly, figure = expected.thermal, expected.anomaly_mask, expected.figure_mask
    # In a blank frame no scene competes with the anomalies, so the expected levels are exact.
    level_weight = mix(1, BLANK_LEVEL_WEIGHT, jnp.asarray(example.is_blank))
    return {
        "edge_transfer": losses.edge_transfer(thermal, photo, fused, 1 - 0.4 * figure),
        "exclusive_edges": losses.exclusive_edges(thermal, photo, fused),
        "excess_edges": losses.excess_edges(expected.boosted_thermal, photo, fused),
        "information": losses.information(thermal, photo, fused),
        "thermal_contrast": losses.thermal_contrast(expected.boosted_thermal, photo, fused),
        "darkening": losses.darkening(thermal, expected.ground, fused),
        "overshoot": losses.overshoot(thermal, photo, output),
        "photo_level": level_weight * losses.level_difference(expected.level, 1 - anomaly, fused),
        "anomaly_level": level_weight * losses.level_difference(expected.level, anomaly, fused),
        "gain_invariance": losses.level_difference(
            other_output, expected.near_anomaly_mask, output
        ),
        "figure_detail": losses.detail_difference(expected.figure_blend, figure, fused),
    }
