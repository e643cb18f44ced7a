"""`jaxfuse fuse`: telling what kind of job it is, and those that end in one picture."""

import warnings
from pathlib import Path

import numpy as np

from jaxfuse.atomic import atomic_path
from jaxfuse.commands.fuse_clips import fuse_clips, is_clip_job
from jaxfuse.commands.fuse_folders import fuse_folders
from jaxfuse.commands.outputs import (
    UNDO_ALIGNMENT,
    check_outputs,
    print_choices,
    print_summary,
    save_dictionary_if_asked,
    warn_of_repeats,
)
from jaxfuse.errors import FusionWarning, require
from jaxfuse.images.clips import is_video, open_clip
from jaxfuse.images.levels import quantise
from jaxfuse.images.metadata import Metadata, read_metadata
from jaxfuse.images.pairing import IMAGE_SUFFIXES, is_collection
from jaxfuse.images.registration.views import zoom
from jaxfuse.images.tiff import page_count
from jaxfuse.images.writing import TIFF_SUFFIXES, check_format, write_image
from jaxfuse.pipeline import stages
from jaxfuse.pipeline.shots import aligned, are_maps, kept_metadata, read_shot
from jaxfuse.settings.fusion import Fusion


def fuse_paths(inputs: list[Path], output: Path, settings: Fusion) -> int:
    """Return the exit status."""
    first, is_alone = inputs[0], len(inputs) == 1
    require(not (is_alone and is_video(first)), "fusion needs at least two sources, not 1 video")
    if not is_alone and is_clip_job(inputs, output):
        return fuse_clips(inputs, output, settings)
    is_picture = output.suffix.lower() in IMAGE_SUFFIXES and not output.is_dir()
    if is_alone and is_picture and (is_collection(first) or page_count(first) > 1):
        _fuse_stack(first, output, settings)
    elif any(map(is_collection, inputs)):
        return fuse_folders(inputs, output, settings)
    else:
        check_outputs(output, inputs, settings)
        check_format(output, settings.output.depth)
        if not _fuse_mosaic(inputs, output, settings):
            _fuse_files(inputs, output, settings)
    print(f"wrote {output}")
    return 0


def _fuse_files(inputs: list[Path], output: Path, settings: Fusion) -> None:
    shot = aligned(read_shot(inputs, settings.input))
    sources = stages.prepare_shot(shot, settings)
    warn_of_repeats([inputs])
    fused = stages.fuse_sources(sources, settings, progress=True, unit=shot.unit)
    metadata = kept_metadata(shot, inputs, settings.output)
    if metadata.grid and output.suffix.lower() not in TIFF_SUFFIXES:
        message = f"{output} cannot hold its place on the map; a .tif would"
        warnings.warn(message, FusionWarning, stacklevel=2)
    check_outputs(output, inputs, settings)  # again, as the file may have appeared meanwhile
    write_image(output, fused.picture, metadata)
    save_dictionary_if_asked(fused.dictionary, settings)
    print_choices(shot, sources, settings)
    print_summary(stages.facts_of(fused))


def _fuse_mosaic(inputs: list[Path], output: Path, settings: Fusion) -> bool:
    """False, with nothing done, unless these are maps that need more than one tile."""
    is_streamable = output.suffix.lower() in TIFF_SUFFIXES and not settings.input.align
    if not (is_streamable and are_maps(inputs, settings.input)):
        return False
    from jaxfuse.images.maps import map_writer, open_maps
    from jaxfuse.pipeline.mosaics import Mosaic, is_large

    with open_maps(inputs, settings.input) as maps:
        if not is_large(maps.grid):
            return False
        mosaic = Mosaic(maps, settings)
        like = quantise(mosaic.overview, settings.output.depth)
        with atomic_path(output) as partial:
            with map_writer(partial, maps.grid, like) as write:
                for piece in mosaic.pieces():
                    write(*piece)
            check_outputs(output, inputs, settings)
    save_dictionary_if_asked(mosaic.state.dictionary, settings)
    print_choices(mosaic.shot, mosaic.sources, settings)
    print_summary(mosaic.totals)
    return True


def _fuse_stack(source: Path, output: Path, settings: Fusion) -> None:
    from jaxfuse.pipeline.stacks import StackFusion

    check_format(output, settings.output.depth)
    with open_clip(source, settings.input.bands_of(0)) as slices:
        check_outputs(output, slices.files, settings)
        stack = StackFusion(slices, settings)
        fused = stack.fuse()
    metadata = read_metadata(slices.files[0]) if settings.output.metadata else Metadata()
    check_outputs(output, slices.files, settings)
    write_image(output, fused.picture, metadata)
    save_dictionary_if_asked(fused.dictionary, settings)
    print(f"{source}: {slices.count} slices, by method={stack.settings.method.name}")
    if stack.placement:
        zooms = [zoom(x, np.array(stack.shape[::-1]) / 2) for x in stack.placement.homographies]
        print(
            f"aligned: their scales differ by {max(zooms) / min(zooms) - 1:.1%}; {UNDO_ALIGNMENT}"
        )
    for window in dict.fromkeys(x for x in stack.windows if not x.nominal):
        print(f"{source}: window {window}")
    print_summary(stages.facts_of(fused))
