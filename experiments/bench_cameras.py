"""Alignment, video, a large mosaic and a deep stack. Needs JAXFUSE_DATA, and 3 GB of disk."""

import contextlib
import io
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import av
import cv2
import numpy as np
import rasterio
from rasterio.windows import Window

import jaxfuse
from experiments.inputs import data_folder
from experiments.timing import best_time, peer_time, process
from jaxfuse.cli import main
from jaxfuse.images import video
from jaxfuse.images.files import read_image
from jaxfuse.images.settings import Input
from jaxfuse.pipeline.shots import aligned, read_shot

MOSAIC_SIDE, SLICES, SLICE_SIZE = 20_000, 100, (6000, 4000)


def alignment_rows() -> Iterator[dict]:
    rig = data_folder() / "unregistered/rig"
    pair = [read_image(rig / name) for name in ("thermal/thermal-1.jpg", "visual/visual-1.jpg")]
    yield {
        "work": "align 640×512 to 4000×3000",
        "ours": best_time(partial(jaxfuse.align, *pair)),
        "accuracy": f"confidence {jaxfuse.align(*pair).confidence:.2f}",
    }
    shot = read_shot([data_folder() / f"vifb/input/{x}/kettle.jpg" for x in ("IR", "VI")], Input())
    yield {
        "work": "checking a registered pair, 630×460",
        "ours": best_time(partial(aligned, shot)),
        "accuracy": "moved" if aligned(shot).placement else "left as it is",
    }


def video_rows(folder: Path) -> Iterator[dict]:
    clips = [str(data_folder() / f"video/{name}/0117_1620.mp4") for name in ("ir", "vi")]
    words = "fuse", *clips, "-o", str(folder / "fused.mp4"), "--overwrite"

    copy = folder / "copy.mp4"

    def fuse() -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            assert main(words) == 0

    def transcode(options: dict[str, str]) -> None:
        with av.open(clips[0]) as a, av.open(clips[1]) as b, av.open(copy, "w") as output:
            stream = output.add_stream(video.CODEC, rate=30, options=options)
            codec = stream.codec_context
            codec.width, codec.height, codec.thread_type = 640, 480, "AUTO"
            for _, photo in zip(a.decode(video=0), b.decode(video=0), strict=True):
                photo.pict_type = av.video.frame.PictureType.NONE
                output.mux(stream.encode(photo))
            output.mux(stream.encode())

    ours, frames = best_time(fuse, 1), video.Video(folder / "fused.mp4").count
    peak = process("jaxfuse", *words, cache=folder / "cache")[1]
    for name, options in (("x264's defaults", {}), ("our faster x264 settings", video.ENCODING)):
        yield {
            "work": f"video of {frames} frames, 640×480",
            "ours": ours,
            "peer": f"PyAV, only decoding both and encoding one, with {name}",
            "theirs": peer_time(partial(transcode, options))[0],
            "target": 0.6,
            "accuracy": f"{frames / ours:.0f} frames a second; peak {peak:.2f} GB",
        }


def write_mosaics(folder: Path, side: int) -> list[Path]:
    """A pair, mirrored over and over. The thermal raster is raw, and a quarter as fine."""
    paths = [folder / "thermal.tif", folder / "rgb.tif"]
    thermal, photo = (
        read_image(data_folder() / f"vifb/input/{x}/kettle.jpg")[:456, :624] for x in ("IR", "VI")
    )
    thermal = (
        np.atleast_3d(cv2.resize(thermal, None, fx=0.25, fy=0.25))[..., :1] * np.uint16(3) + 7000
    )
    for path, image, size in zip(paths, (thermal, photo), (4, 1), strict=True):
        length, place = side // size, rasterio.Affine(size / 10, 0, 5e5, 0, -size / 10, 5e6)
        rows, columns = (
            np.pad(np.arange(n), (0, length), "symmetric")[:length] for n in image.shape[:2]
        )
        profile = "GTiff", length, length, image.shape[2], "EPSG:32633", place, image.dtype
        with rasterio.open(path, "w", *profile, tiled=True) as raster:
            for top in range(0, length, 512):
                strip = image[rows[top : top + 512]][:, columns].transpose(2, 0, 1)
                raster.write(strip, window=Window(0, top, length, strip.shape[1]))
    return paths


def mosaic_rows(folder: Path) -> Iterator[dict]:
    words = "fuse", *write_mosaics(folder, MOSAIC_SIDE), "-o", folder / "mosaic.tif"
    seconds, peak = process("jaxfuse", *words, cache=folder / "cache")
    yield {
        "work": f"jaxfuse fuse, a colour mosaic of {MOSAIC_SIDE**2 / 1e6:.0f} megapixels",
        "ours": seconds,
        "accuracy": f"peak {peak:.2f} GB",
    }


def write_slices(folder: Path, count: int) -> np.ndarray:
    """Each is sharp in one band, and the view narrows by 3% in all. Gives the sharp picture."""
    photo = cv2.imread(data_folder() / "unregistered/rig/visual/visual-4.jpg")
    sharp = np.pad(photo, ((0, 1000), (0, 2000), (0, 0)), "symmetric")
    blurred, (width, height) = cv2.GaussianBlur(sharp, (0, 0), 4), SLICE_SIZE
    folder.mkdir()
    for number in range(count):
        image, band = (
            blurred.copy(),
            slice(max(number - 1, 0) * height // count, (number + 2) * height // count),
        )
        image[band] = sharp[band]
        matrix = cv2.getRotationMatrix2D(
            (width / 2, height / 2), 0, 0.97 + 0.03 * number / (count - 1)
        )
        moved = cv2.warpAffine(image, matrix, SLICE_SIZE, borderMode=cv2.BORDER_REFLECT)
        cv2.imwrite(folder / f"{number}.jpg", moved)
    return sharp[..., ::-1]


def stack_rows(folder: Path) -> Iterator[dict]:
    sharp, output = write_slices(folder / "stack", SLICES), folder / "stacked.tif"
    seconds, peak = process(
        "jaxfuse", "fuse", folder / "stack", "-o", output, cache=folder / "cache"
    )
    ours, last = (
        cv2.PSNR(read_image(x), sharp.copy()) for x in (output, folder / f"stack/{SLICES - 1}.jpg")
    )
    yield {
        "work": f"jaxfuse fuse, a breathing stack of {SLICES} slices of 24 megapixels",
        "ours": seconds,
        "accuracy": f"peak {peak:.2f} GB; {ours:.1f} dB, where one slice has {last:.1f}",
    }


def rows() -> Iterator[dict]:
    yield from alignment_rows()
    for section in (video_rows, mosaic_rows, stack_rows):
        with tempfile.TemporaryDirectory() as scratch:
            yield from section(Path(scratch))
