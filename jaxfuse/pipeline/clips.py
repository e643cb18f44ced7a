"""Fusing clips: frames matched by time, with one alignment and one mapping of values."""

import functools
import warnings
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from fractions import Fraction

from jaxfuse.core.luma import luma
from jaxfuse.errors import FusionWarning, require
from jaxfuse.images.arrays import Pixels, as_image
from jaxfuse.images.clips import Clip, is_video
from jaxfuse.images.levels import Window
from jaxfuse.images.measuring import stretch
from jaxfuse.images.settings import Input
from jaxfuse.methods.shared.base import Fused, State
from jaxfuse.pipeline import stages
from jaxfuse.pipeline.rigs import PLACES, pooled_rig
from jaxfuse.pipeline.runner import in_parallel, shown
from jaxfuse.pipeline.sequence import share_windows, window_rule
from jaxfuse.pipeline.shots import Shot
from jaxfuse.settings.fusion import Fusion

USUAL_RATE = 30
# Frames under way at once, so that no core waits.
WORKERS = 2
# Clips may differ in length by so many frames of the slower one, and still be of one recording.
SLACK = 2


class Timeline:
    """Clips that start together. It has the times of the photo's frames, while all have frames."""

    def __init__(self, clips: Sequence[Clip], input: Input) -> None:
        self.clips, self.input = clips, replace(input, sequence=input.sequence is not False)
        rated = [clip.rate for clip in reversed(clips) if clip.rate]
        guessed = []
        for index, clip in enumerate(clips):
            if not clip.rate:
                rate = input.rate_of(index)
                guessed += [] if rate else [clip]
                clip.rate = Fraction(rate or next(iter(rated), USUAL_RATE)).limit_denominator(1001)
        # A single picture stands still throughout.
        moving = [clip for clip in clips if clip.count > 1] or clips
        photo = clips[input.reference(len(clips))]
        self.lead = photo if photo in moving else moving[-1]
        short, *_, long = sorted([*moving, self.lead], key=lambda clip: clip.seconds)
        slack = SLACK * max(clip.seconds / clip.count for clip in (short, long))
        self.is_cut = long.seconds - short.seconds > slack
        self.seconds = (short if self.is_cut else self.lead).seconds
        if self.is_cut:
            require(
                short not in guessed and long not in guessed,
                f"{short.path} has {short.count} frames but {long.path} has {long.count}; "
                "give the frames a second of folders and TIFFs with input.rate, as in 9 or [9,30]",
            )
            message = (
                f"{long.path} lasts {float(long.seconds):.1f} s, but {short.path} only "
                f"{float(short.seconds):.1f} s, and the result ends with that"
            )
            warnings.warn(message, FusionWarning, stacklevel=2)

    @property
    def count(self) -> int:
        return max(round(self.lead.count * self.seconds / self.lead.seconds), 1)

    def samples(self) -> Iterator[Shot]:
        indices = dict.fromkeys(round(place * (self.count - 1)) for place in PLACES)
        for time in (index * self.seconds / self.count for index in indices):
            yield self.shot([clip.at(time) for clip in self.clips])

    def shot(self, images: list[Pixels]) -> Shot:
        return Shot(images, [clip.path for clip in self.clips], self.input)

    def frames(self) -> Iterator[tuple[Fraction, list[Pixels]]]:
        followers = [None if clip is self.lead else _follower(clip) for clip in self.clips]
        for time, read in self.lead.frames():
            if self.is_cut and time >= self.seconds:
                return
            yield time, [follow(time) if follow else read() for follow in followers]


def _follower(clip: Clip) -> Callable[[Fraction], Pixels]:
    """Gives the frame nearest to each time, as those rise."""
    frames = ((time, functools.cache(read)) for time, read in clip.frames())
    current, upcoming = next(frames), next(frames, None)

    def nearest(time: Fraction) -> Pixels:
        nonlocal current, upcoming
        while upcoming and upcoming[0] - time < time - current[0]:
            current, upcoming = upcoming, next(frames, None)
        return current[1]()

    return nearest


class ClipFusion:
    """All that could change from frame to frame is settled first, on samples or on all frames."""

    def __init__(self, timeline: Timeline, settings: Fusion) -> None:
        self.timeline, self.settings = timeline, settings
        rig = pooled_rig(timeline.samples())
        self.measured = [self._window(index) for index in range(len(timeline.clips))]
        self.sample = rig.place(next(timeline.samples()))
        self.sources = stages.prepare_shot(self.sample, settings, self.measured)
        self.state = State(stages.find_state(self.sources.stack, settings).dictionary)
        self.input = replace(self.sample.input, palette=self.sources.palette or "none")
        # A codec leaves a tint that comes and goes.
        self.is_heat_grey = is_video(timeline.clips[0].path) and settings.method.reads_heat
        self.is_heat_grey &= not self.sources.palette and self.input.colour != 1
        self.totals: Counter[str] = Counter()

    def frames(self) -> Generator[tuple[Fraction, Pixels], None, None]:
        method = self.settings.method
        # The solvers use all cores as it is, and a user's function may not bear two calls at once.
        is_alone = method.has_plugin or method.uses_dictionary or getattr(method, "denoise", False)
        results = in_parallel(self._fuse, self.timeline.frames(), 1 if is_alone else WORKERS)
        with closing(results):
            for time, fused in shown(results, "fusing", "frame", total=self.timeline.count):
                facts = stages.facts_of(fused)
                self.totals.update(
                    frames=1, patches=facts["patches"], unconverged=facts["unconverged"]
                )
                yield time, fused.picture

    def _window(self, index: int) -> Window | None:
        clip, input = self.timeline.clips[index], self.timeline.input
        heat, painted = self.settings.method.reads_heat, self.settings.output.is_painted
        rule = window_rule(index, input, heat, painted)
        if rule is None or (clip.is_8_bit and rule is not stretch):
            return None
        frames = shown(clip.frames(), "range", "frame", total=clip.count)
        images = (as_image(read(), str(clip.path), input.nodata) for _, read in frames)
        own = {str(number): rule(image) for number, image in enumerate(images)}
        return next(iter(share_windows(own, is_sequence=True).values()), None)

    def _fuse(self, frame: tuple[Fraction, list[Pixels]]) -> tuple[Fraction, Fused]:
        time, images = frame
        for image, usual, name in zip(images, self.sample.images, self.sample.names, strict=True):
            require(image.shape[:2] == usual.shape[:2], f"the frames of {name} differ in size")
        if self.is_heat_grey and images[0].ndim == 3:
            images[0] = luma(images[0])
        shot = self.sample._replace(images=images, input=self.input)
        sources = stages.prepare_shot(shot, self.settings, self.measured)
        return time, stages.fuse_sources(sources, self.settings, self.state)
