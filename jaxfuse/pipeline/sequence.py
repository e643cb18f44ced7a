"""Windows that stay the same from frame to frame, so that raw frames do not flicker."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from jaxfuse.images.arrays import Image, as_image
from jaxfuse.images.files import holds_8_bits
from jaxfuse.images.levels import BYTE, Window, union
from jaxfuse.images.measuring import measure, stretch
from jaxfuse.images.settings import Input
from jaxfuse.pipeline.runner import run_pairs
from jaxfuse.pipeline.shots import read_source

# Unless told that it is a sequence, a folder shares a window only while every frame keeps this
# much of its contrast. Unrelated scenes would flatten each other.
LEAST_CONTRAST = 0.25

Rule = Callable[[Image], Window]


def sequence_windows(
    pairs: Mapping[str, Sequence[Path]],
    settings: Input,
    *,
    heat: bool = False,
    painted: bool = False,
    progress: bool = True,
) -> dict[str, list[Window | None]]:
    """For each pair, the `measured` argument of `prepare`. Raw frames are read once for it."""
    windows: dict[str, list[Window | None]] = {name: [] for name in pairs}
    for source, paths in enumerate(zip(*pairs.values(), strict=True)):
        frames, own = dict(zip(pairs, paths, strict=True)), {}
        if rule := window_rule(source, settings, heat, painted):
            own = _measure_frames(frames, source, rule, settings, progress)
        shared = share_windows(own, is_sequence=bool(settings.sequence))
        for name in pairs:
            windows[name].append(shared.get(name))
    return windows


def window_rule(source: int, settings: Input, heat: bool, painted: bool) -> Rule | None:
    """What measures the frames of that source, if they are to share a window."""
    if settings.sequence is False or settings.fixes_window(source):
        return None
    if source == 0 and (heat or painted):
        return stretch if painted else None
    return functools.partial(measure, photo=heat)


def share_windows(own: Mapping[str, Window], *, is_sequence: bool) -> dict[str, Window]:
    return _share(_in_one_unit(own), 0 if is_sequence else LEAST_CONTRAST)


def _measure_frames(
    frames: Mapping[str, Path], source: int, rule: Rule, settings: Input, progress: bool
) -> dict[str, Window]:
    """Frames that cannot be read are left out here; fusing them reports why."""
    deep = [name for name, path in frames.items() if rule is stretch or not holds_8_bits(path)]
    windows = dict.fromkeys(frames.keys() - deep, BYTE) if settings.sequence else {}

    def read(name: str) -> object:
        return read_source(frames[name], source, settings).pixels

    def keep(name: str, pixels: object) -> None:
        windows[name] = rule(as_image(pixels, name, settings.nodata))

    run_pairs(deep, read, keep, label="range", progress=progress)
    return {name: windows[name] for name in frames if name in windows}


def _in_one_unit(windows: Mapping[str, Window]) -> dict[str, Window]:
    """The stretched frames, and those that pass for pictures among the same values."""
    stretched = [window for window in windows.values() if not window.nominal]
    if not stretched:
        return {}
    low, _, _, high = union(stretched)[:4]
    return {
        name: window
        for name, window in windows.items()
        if window.blank or not window.nominal or (window.low < high and low < window.high)
    }


def _can_share(windows: Sequence[Window], least_contrast: float) -> bool:
    """Whether each would keep that fraction of its own contrast under their union."""
    least_span = least_contrast * union(windows).span
    return all(window.blank or window.span >= least_span for window in windows)


def _share(windows: Mapping[str, Window], least_contrast: float) -> dict[str, Window]:
    """Cut the frames into the longest runs that can share a window, and give each its run's."""
    runs: list[list[str]] = []
    extremes: list[Window] = []  # the present run's union and its narrowest window
    for name, window in windows.items():
        if not runs or not _can_share([*extremes, window], least_contrast):
            runs.append([])
            extremes = []
        runs[-1].append(name)
        extremes.append(window)
        extremes = [union(extremes), min(extremes, key=lambda one: (one.blank, one.span))]
    shared: dict[str, Window] = {}
    for run in runs:
        shared |= dict.fromkeys(run, union([windows[name] for name in run]))
    return shared
