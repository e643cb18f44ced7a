"""From settings to the detector that they name, and from a picture to its stored detections."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxfuse.errors import InputError, require
from jaxfuse.images.arrays import Pixels
from jaxfuse.images.results import as_levels
from jaxfuse.methods.shared.base import Memory
from jaxfuse.pipeline.detection import detr
from jaxfuse.pipeline.detection.labels import Box
from jaxfuse.plugins import is_plugin, load_plugin
from jaxfuse.settings.run import Detection


def find_detector(settings: Detection) -> Callable[..., Any]:
    """The function, checked against its options and ready to be called."""
    function = load_plugin("detection.detector", settings.target, options=settings.options)
    if function is detr.detect:
        detr.load(dtype=settings.options.get("dtype", "float32"))
    return function


def detect(
    settings: Detection, picture: Pixels, people: Sequence[Box], memory: Memory = Memory()
) -> dict[str, list[Any]]:
    """What a row stores: the detector's boxes and scores, and the true boxes, all in pixels."""
    levels, _ = as_levels(picture, "the fused image")
    rgb = levels.copy() if levels.ndim == 3 else np.dstack([levels] * 3)
    memory = Memory() if is_plugin(settings.detector) else memory
    boxes, scores = memory.recall(["detections", rgb, settings], lambda: _checked(settings, rgb))
    truth = np.reshape(people, (-1, 4)) * np.tile(rgb.shape[1::-1], 2)
    return {"boxes": boxes.tolist(), "scores": scores.tolist(), "people": truth.tolist()}


def _checked(settings: Detection, rgb: Pixels) -> tuple[np.ndarray, np.ndarray]:
    found = find_detector(settings)(rgb, **settings.options)
    form = (
        f"{settings.detector} must return (boxes, scores): N finite boxes as "
        "left, top, right and bottom in pixels, and N scores"
    )
    try:
        boxes, scores = (np.asarray(part, float) for part in found)
    except (TypeError, ValueError) as error:
        raise InputError(f"{form} ({error})") from error
    boxes = boxes if boxes.size else np.empty((0, 4))
    require(scores.ndim == 1 and boxes.shape == (len(scores), 4), form)
    require(np.isfinite(boxes).all() and np.isfinite(scores).all(), form)
    require((boxes[:, 2:] >= boxes[:, :2]).all(), form)
    return boxes, scores
