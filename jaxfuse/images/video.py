"""Reading and writing video, on PyAV."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
from av.video.reformatter import VideoReformatter

from jaxfuse.errors import InputError, require
from jaxfuse.images.arrays import Pixels, check_size
from jaxfuse.images.clips import Clip, Frame
from jaxfuse.images.decoding import Bands, band_indices, decoding, picked

# What every browser plays.
CODEC, PIXELS, SOUND = "libx264", "yuv420p", "aac"
ENCODING = {"crf": "18", "preset": "veryfast"}
# FFmpeg's numbers: the BT.601 matrix in limited range, of sRGB's primaries.
COLOUR = {"colorspace": 6, "color_range": 1, "color_primaries": 1, "color_trc": 1}
CONTAINERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".avi": "avi", ".mkv": "matroska"}
KEPT_TAGS = "creation_time", "location"
TICK = Fraction(1, 90000)


def _open(path: Path) -> Any:
    # A file is all that may be opened, whatever it refers to and however its name is spelt.
    options = {"protocol_whitelist": "file"}
    return av.open(f"file:{path.resolve()}", options=options)


class Video(Clip):
    def __init__(self, path: Path, bands: Bands = None) -> None:
        self.path, self.bands, self.files = path, bands, [path]
        # To set one up, or its threads, takes far longer than a frame does.
        self._convert = functools.partial(VideoReformatter().reformat, threads=1)
        with decoding(path), _open(path) as container:
            require(container.streams.video, f"{path} holds no video")
            stream = container.streams.video[0]
            codec = stream.codec_context
            check_size(codec.height, codec.width, path)
            self.rate = Fraction(stream.average_rate or stream.guessed_rate or 25)
            self.aspect = stream.sample_aspect_ratio
            # Phones add tracks of kinds that FFmpeg does not know.
            self.sound_tracks = [x.index for x in container.streams.audio if x.codec_context]
            self.tags = {key: x for key, x in container.metadata.items() if key in KEPT_TAGS}
            first = next(container.decode(stream), None)
            if first is None:
                raise InputError(f"{path} is damaged or truncated: it has no frames")
            self.start = (first.pts or 0) * stream.time_base
            self.bits = first.format.components[0].bits
            length = (stream.duration or 0) * stream.time_base or self._measured_length()
            self.count = max(round(length * self.rate), 1)

    def _measured_length(self) -> Fraction:
        """For the formats that do not state it."""
        with _open(self.path) as container:
            times = (x.pts * x.time_base for x in container.demux(video=0) if x.pts is not None)
            return max(times, default=self.start) - self.start + 1 / (self.rate or Fraction(1))

    @property
    def is_8_bit(self) -> bool:
        return self.bits <= 8

    def frames(self, since: Fraction = Fraction(0)) -> Iterator[Frame]:
        """From the last key frame before that time."""
        assert self.rate
        with decoding(self.path), _open(self.path) as container:
            stream = container.streams.video[0]
            if since:
                container.seek(int((self.start + since) / stream.time_base), stream=stream)
            time, end = None, Fraction(0)
            for frame in container.decode(stream):
                require(not frame.is_corrupt, f"{self.path} is damaged at {float(time or 0):.1f} s")
                stated = None if frame.pts is None else frame.pts * stream.time_base - self.start
                if time is None or (stated is not None and stated > time):
                    time = stated or Fraction(0)
                else:
                    time += 1 / self.rate
                yield time, functools.partial(self._pixels, frame)
                end = time + max((frame.duration or 0) * stream.time_base, 1 / self.rate)
            is_whole = since or end >= self.seconds - Fraction(1, 2)
            require(is_whole, f"{self.path} is truncated: it ends at {float(end):.1f} s")

    def at(self, time: Fraction) -> Pixels:
        assert self.rate
        for found, read in self.frames(time):
            if found >= time - 1 / self.rate / 2:
                return read()
        return next(self.frames())[1]()

    def _pixels(self, frame: Any) -> Pixels:
        grey = frame.format.name.startswith("gray")
        layout = (("rgb48le", "gray16le"), ("rgb24", "gray"))[self.is_8_bit][grey]
        pixels = np.rot90(
            self._convert(frame, format=layout).to_ndarray(), round(frame.rotation / 90)
        )
        usual = range(1 if grey else 3)
        return picked(pixels, band_indices(self.bands, usual, len(usual), self.path))


def check_video_format(path: Path, depth: int | str) -> None:
    require(
        path.suffix.lower() in CONTAINERS,
        f"cannot write {path}: a video's name must end in {', '.join(CONTAINERS)}",
    )
    require(depth == 8, f"a video has 8 bits; for output.depth={depth}, write a .tif or a folder")


def write_video(
    path: Path,
    frames: Iterable[tuple[Fraction, Pixels]],
    lead: Clip,
    sounding: Iterable[Video],
    keeps_tags: bool,
) -> None:
    """At the rate and the times of `lead`. The sound ends with the pictures."""
    kind, rate = CONTAINERS[path.suffix.lower()], lead.rate
    assert rate
    options = {"movflags": "+faststart"} if kind in ("mp4", "mov") else {}
    # AVI counts frames, not time, and keeps them in the order in which they are shown.
    tick, encoding = (1 / rate, ENCODING | {"bf": "0"}) if kind == "avi" else (TICK, ENCODING)
    with ExitStack() as files:
        output: Any = files.enter_context(av.open(f"file:{path}", "w", kind, options=options))
        stream = output.add_stream(CODEC, rate=rate, options=encoding)
        codec = stream.codec_context
        codec.pix_fmt, codec.time_base, codec.thread_type = PIXELS, tick, "AUTO"
        for key, value in COLOUR.items():
            setattr(codec, key, value)
        if isinstance(lead, Video):
            output.metadata.update(lead.tags if keeps_tags else {})
            codec.sample_aspect_ratio = lead.aspect or Fraction(1)
        tracks = [
            _Track(files.enter_context(_open(video.path)), index, video, output)
            for video in sounding
            for index in video.sound_tracks
        ]

        last = -1
        for time, pixels in frames:
            frame = _as_frame(pixels)
            if last < 0:
                codec.width, codec.height = frame.width, frame.height
            frame.pts = last = max(round(time / tick), last + 1)
            frame.time_base = tick
            for packet in stream.encode(frame):
                packet.duration = round(1 / rate / tick)
                output.mux(packet)
            for track in tracks:
                track.copy_until(time + 1 / rate)
        for packet in stream.encode():
            packet.duration = round(1 / rate / tick)
            output.mux(packet)
        for track in tracks:
            track.finish()


def _as_frame(pixels: Pixels) -> Any:
    """Browsers need even sides, so an odd one repeats its last pixels."""
    rgb = pixels if pixels.ndim == 3 else np.dstack([pixels] * 3)
    if any(odd := [side % 2 for side in rgb.shape[:2]]):
        rgb = np.pad(rgb, [(0, odd[0]), (0, odd[1]), (0, 0)], "edge")
    planes: Any = cv2.cvtColor(rgb, cv2.COLOR_RGB2YUV_I420)
    return av.VideoFrame.from_numpy_buffer(planes, PIXELS)


class _Track:
    """Sound on its way to the output: as it is, if browsers play that, and otherwise as AAC."""

    def __init__(self, container: Any, index: int, video: Video, output: Any) -> None:
        source = container.streams[index]
        self.video, self.output, self.packets = video, output, container.demux(source)
        self.is_copied = source.codec_context.name == SOUND
        self.time = Fraction(-1)
        if self.is_copied:
            self.stream = output.add_stream_from_template(source)
        else:
            layout = "mono" if source.codec_context.channels == 1 else "stereo"
            self.stream = output.add_stream(SOUND, rate=48000, layout=layout)

    def copy_until(self, end: Fraction) -> None:
        while self.time < end:
            with decoding(self.video.path):
                packet = next(self.packets, None)
                if packet is None or packet.pts is None:
                    return
                packet.pts = packet.dts = packet.pts - round(self.video.start / packet.time_base)
                self.time = (packet.pts + (packet.duration or 0)) * packet.time_base
                frames = [] if self.is_copied else packet.decode()
            if self.is_copied:
                packet.stream = self.stream
                self.output.mux(packet)
            for frame in frames:
                self.output.mux(self.stream.encode(frame))

    def finish(self) -> None:
        if not self.is_copied:
            self.output.mux(self.stream.encode())
