"""`jaxfuse fuse`, from videos or frames to a video, a multi-page TIFF or a folder of frames."""

import io
import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from fractions import Fraction
from pathlib import Path

import numpy as np

from jaxfuse.atomic import atomic_path, check_destination, check_writable
from jaxfuse.commands.outputs import (
    check_outputs,
    print_choices,
    print_summary,
    protected,
    save_dictionary_if_asked,
    warn_of_repeats,
)
from jaxfuse.errors import require
from jaxfuse.images.arrays import Pixels
from jaxfuse.images.clips import VIDEO_SUFFIXES, is_video, open_clip
from jaxfuse.images.pairing import IMAGE_SUFFIXES, is_collection, pair_collections
from jaxfuse.images.settings import Input
from jaxfuse.images.tiff import page_count
from jaxfuse.images.writing import TIFF_SUFFIXES, check_format, photometric, write_image
from jaxfuse.pipeline.clips import ClipFusion, Timeline
from jaxfuse.pipeline.runner import report_failures
from jaxfuse.settings.fusion import Fusion

Frames = Iterator[tuple[Fraction, Pixels]]


def is_clip_job(inputs: Sequence[Path], output: Path) -> bool:
    """A picture can hold only the first pages of TIFFs, and is made of those."""
    suffix = output.suffix.lower()
    if suffix in VIDEO_SUFFIXES or any(map(is_video, inputs)):
        return True
    holds_many = suffix in TIFF_SUFFIXES or suffix not in IMAGE_SUFFIXES
    return holds_many and any(page_count(path) > 1 for path in inputs)


@contextmanager
def open_timeline(inputs: Sequence[Path], input: Input) -> Iterator[tuple[Timeline, list[str]]]:
    """Folders pair by name, unless each has a rate of its own. Also gives the unpaired files."""
    folders, paired = [path for path in inputs if is_collection(path)], {}
    problems: list[str] = []
    if len(folders) > 1 and not isinstance(input.rate, list):
        pairs, problems = pair_collections(folders)
        paired = dict(zip(folders, zip(*pairs.values(), strict=True), strict=True))
    with ExitStack() as files:
        clips = [
            files.enter_context(open_clip(path, input.bands_of(index), paired.get(path)))
            for index, path in enumerate(inputs)
        ]
        yield Timeline(clips, input), problems


def fuse_clips(inputs: list[Path], output: Path, settings: Fusion) -> int:
    """Return the exit status."""
    suffix = "" if output.is_dir() else output.suffix.lower()
    is_file = suffix in (*VIDEO_SUFFIXES, *TIFF_SUFFIXES)
    require(
        is_file or (suffix not in IMAGE_SUFFIXES and not output.is_file()),
        f"the sources have many frames, so write a video, a .tif or a folder, not {output}",
    )
    if suffix in VIDEO_SUFFIXES:
        from jaxfuse.images.video import check_video_format

        check_video_format(output, settings.output.depth)
    with open_timeline(inputs, settings.input) as (timeline, problems):
        files = [file for clip in timeline.clips for file in clip.files]
        check_outputs(output if is_file else None, files, settings)
        if not is_file:
            _check_folder(output, timeline, files, settings)
        warn_of_repeats([inputs])
        job = ClipFusion(timeline, settings)
        with closing(job.frames()) as frames:
            if is_file:
                with atomic_path(output) as partial:
                    write = _write_pages if suffix in TIFF_SUFFIXES else _write_video
                    write(partial, frames, job)
                    check_outputs(output, files, settings)
            else:
                _write_folder(output, frames, files, settings)
    save_dictionary_if_asked(job.state.dictionary, settings)
    print_choices(job.sample, job.sources, settings)
    print_summary(job.totals)
    rate = f" at {float(timeline.lead.rate or 0):.4g} a second" * (suffix in VIDEO_SUFFIXES)
    print(f"wrote {output}: {job.totals['frames']} frames{rate}")
    return report_failures({}, problems)


def _write_video(path: Path, frames: Frames, job: ClipFusion) -> None:
    """With the sound of the last source that has any."""
    from jaxfuse.images.video import Video, write_video

    clips, lead = job.timeline.clips, job.timeline.lead
    sounding = [clip for clip in clips if isinstance(clip, Video) and clip.sound_tracks]
    write_video(path, frames, lead, sounding[-1:], job.settings.output.metadata)


class _WriterWithoutDescriptor(io.BufferedWriter):
    """Makes tifffile call `write` instead of `ndarray.tofile`, whose errors have no errno."""

    def fileno(self) -> int:
        raise io.UnsupportedOperation("fileno")


def _write_pages(path: Path, frames: Frames, job: ClipFusion) -> None:
    import tifffile

    is_colour = bool(job.sources.coloured or job.settings.output.palette)
    most_bytes = job.timeline.count * math.prod(job.sources.stack.shape[1:]) * 3 * 4
    with (
        # tifffile suppresses errors on closing a file that it opened itself.
        _WriterWithoutDescriptor(io.FileIO(path, "w")) as file,
        tifffile.TiffWriter(file, bigtiff=most_bytes > 2**32 - 2**26) as tiff,
    ):
        for _, pixels in frames:
            page = np.dstack([pixels] * 3) if is_colour and pixels.ndim == 2 else pixels
            tiff.write(page, photometric=photometric(page), contiguous=True)


def _frame_path(folder: Path, number: int, settings: Fusion) -> Path:
    return folder / f"{number:06d}{settings.output.suffix}"


def _check_folder(folder: Path, timeline: Timeline, files: list[Path], settings: Fusion) -> None:
    check_format(_frame_path(folder, 0, settings), settings.output.depth)
    folder.mkdir(parents=True, exist_ok=True)
    check_writable(folder)
    for number in range(timeline.count):
        if (path := _frame_path(folder, number, settings)).exists():
            check_outputs(path, files, settings)


def _write_folder(folder: Path, frames: Frames, files: list[Path], settings: Fusion) -> None:
    inputs = protected(files, settings)
    for number, (_, pixels) in enumerate(frames):
        path = _frame_path(folder, number, settings)
        check_destination(path, inputs, overwrite=settings.output.overwrite)
        write_image(path, pixels)
