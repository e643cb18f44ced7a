"""Scoring colour pictures with metrics that take grey planes."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxfuse.core.executor import Executor
from jaxfuse.core.luma import luma_levels
from jaxfuse.metrics.planes import Plane
from jaxfuse.metrics.registry import Metric

# One picture: a plane, or one each for R, G and B.
Channels = list[Plane]


def split(picture: Any, channels: str, on: Executor) -> Channels:
    levels = on.xp.asarray(picture)
    if levels.ndim == 3 and channels == "mean":
        return [Plane(levels[..., channel].copy(), on) for channel in range(3)]
    return [Plane(levels if levels.ndim == 2 else luma_levels(levels), on)]


def by_channel(pictures: Sequence[Channels]) -> list[list[Plane]]:
    """Every picture's plane for each channel. A grey one serves all three."""
    return [[x[n % len(x)] for x in pictures] for n in range(max(map(len, pictures)))]


def channel_scores(
    metric: Metric, pictures: Sequence[Channels], extras: Mapping[str, Sequence[Channels]]
) -> list[Any]:
    """`pictures` are in the order of a metric's arguments; `extras` holds what one may need."""
    if metric.joins_channels:
        on = pictures[0][0].on
        pictures = [[Plane(on.xp.hstack([x.levels for x in one]), on)] for one in pictures]
    if not metric.needs:
        return [metric.function(*planes) for planes in by_channel(pictures)]
    count = len(pictures)
    return [
        metric.function(*planes[:count], **{metric.needs: planes[count:]})
        for planes in by_channel([*pictures, *extras[metric.needs]])
    ]
