"""From the data sets' settings to training pairs in memory."""

import math
import warnings
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from jaxfuse.errors import FusionWarning, InputError, require
from jaxfuse.images.settings import Input
from jaxfuse.images.sources import Sources, prepare
from jaxfuse.keys import digest, file_digests
from jaxfuse.pipeline.datasets import find_pairs
from jaxfuse.pipeline.detection.labels import Box, find_people
from jaxfuse.pipeline.rigs import folder_rigs
from jaxfuse.pipeline.runner import shown
from jaxfuse.pipeline.sequence import sequence_windows
from jaxfuse.pipeline.shots import read_shot
from jaxfuse.training.augmentation import TrainingPair, prepare_pair
from jaxfuse.training.config import TrainingConfig

_PUBLISHERS = {
    "msrs_tune": "https://github.com/Linfeng-Tang/MSRS",
    "roadscene_train": "https://github.com/hanna-xu/RoadScene",
    "tno21": "https://github.com/hli1221/imagefusion_deeplearning",
}


class DatasetFiles(NamedTuple):
    """The selected pairs of one data set, by pair name."""

    paths: dict[str, tuple[Path, ...]]
    # Person boxes, as fractions of the fused image's size.
    boxes: dict[str, list[Box]]

    def compute_digest(self) -> str:
        """Return a hash of the files' contents and the boxes, which ignores their location."""
        return digest([[file_digests(self.paths[name]), self.boxes[name]] for name in self.paths])


def find_dataset(config: TrainingConfig, name: str) -> DatasetFiles:
    """Pair a data set's files and read its labels, without decoding any image.

    Args:
        config: The settings.
        name: A key of `config.data`.

    Returns:
        At most `train.max_pairs` evenly spaced pairs, of those that `data.NAME.only` selects.

    Raises:
        InputError: The data set is missing, or its labels are invalid.
    """
    require(name in config.data, f"sampling.{name} has no data set: add +data@data.{name}={name}")
    data = config.data[name]
    require(data.thermal, f"data.{name} is not a thermal data set")
    try:
        paths, problems = find_pairs(data)
    except InputError as error:
        if data.name not in _PUBLISHERS:
            raise
        raise InputError(
            f"{name}: {error}; its images are published at {_PUBLISHERS[data.name]}, "
            f"and sampling.{name}=0 trains without them"
        ) from error
    if problems:
        message = f"{name}: skipped unpaired files ({len(problems)}), such as: {problems[0]}"
        warnings.warn(message, FusionWarning, stacklevel=1)
    boxes = find_people(data, paths) if data.labels else {}
    for pair in data.only:
        require(pair in paths, f"data.{name}.only: there is no pair {pair!r}")
    pairs, max_pairs = data.only or list(paths), config.train.max_pairs
    if len(pairs) > max_pairs:
        message = f"{name}: using {max_pairs} of {len(pairs)} pairs; train.max_pairs sets the limit"
        warnings.warn(message, FusionWarning, stacklevel=1)
        pairs = [pairs[index * len(pairs) // max_pairs] for index in range(max_pairs)]
    return DatasetFiles({x: paths[x] for x in pairs}, {x: boxes.get(x, []) for x in pairs})


def load_dataset(files: DatasetFiles, input: Input, max_pixels: int) -> list[TrainingPair]:
    """Read and align pairs as `jaxfuse fuse` does, holding one at full size at a time.

    Args:
        files: The result of `find_dataset`.
        input: The reading and alignment settings.
        max_pixels: The area to which larger pairs are downscaled.

    Returns:
        The pairs, each cropped to the bounding box of its thermal data.
    """
    windows = sequence_windows(files.paths, input, heat=True)
    rigs = folder_rigs(files.paths, input)

    def load_pair(name: str) -> TrainingPair:
        shot = rigs[name].place(read_shot(files.paths[name], input))
        sources = prepare(shot.images, shot.input, shot.names, windows[name], heat=True)
        return _reduce_pair(sources, files.boxes[name], max_pixels)

    with shown(files.paths, "reading", "pair", delay=2) as names:
        return [load_pair(name) for name in names]


def _reduce_pair(sources: Sources, boxes: list[Box], max_pixels: int) -> TrainingPair:
    """Crop and downscale the planes, and convert the boxes to pixels of the result."""
    full_height, full_width = sources.stack.shape[1:]
    left, top, width, height = 0, 0, full_width, full_height
    if sources.heat_presence is not None:
        left, top, width, height = cv2.boundingRect((sources.heat_presence > 0).astype(np.uint8))
    scale = min(1, math.sqrt(max_pixels / (width * height)))
    size = max(1, int(width * scale)), max(1, int(height * scale))
    thermal, visible = (
        cv2.resize(plane, size, interpolation=cv2.INTER_AREA)
        for plane in sources.stack[:, top : top + height, left : left + width]
    )
    corners = np.reshape(boxes, (-1, 2, 2)) * (full_width, full_height) - (left, top)
    corners *= np.divide(size, (width, height))
    pixel_boxes = corners.reshape(-1, 4).astype(np.float32)
    return prepare_pair(thermal, visible, pixel_boxes, bool(sources.windows[0].nominal))
