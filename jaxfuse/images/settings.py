"""Settings of how images come in and go out. Sources are numbered from 1, in the order given."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jaxfuse.errors import InputError, require
from jaxfuse.images.homographies import load_alignment, typed_numbers


@dataclass
class Input:
    # "auto", "shared", [low, high] for the raw sources, or one [low, high] or null per source.
    window: Any = "auto"
    # "auto", "none", or the number of the source whose colour is kept.
    colour: Any = "auto"
    # The first source's: "auto", "none", "white_hot", "black_hot", or a false-colour one by name.
    palette: str = "auto"
    # A value that marks missing pixels, as NaN does.
    nodata: float | None = None
    # For each source: a band's number from 1, three of them for red, green and blue, or null.
    bands: Any = None
    # Whether to find the homography. Null does so for unequal sizes, and for files that are apart.
    align: bool | None = None
    # The number of the source onto which the others are resampled.
    align_to: int | None = None
    # A 3×3 matrix from pixel (x, y, 1) of a source to the `align_to` source (by default the
    # last), or one such matrix for each of the other sources, or a file that holds them.
    homography: Any = None
    # Each source's [width, height], if the homography holds for those alone, as a saved one does.
    sizes: Any = None
    # Whether folders hold frames of one scene. Null shares windows wherever contrast allows.
    sequence: bool | None = None
    # Frames a second of a folder or multi-page TIFF in a video, or one such number for each source.
    rate: Any = None

    def __post_init__(self) -> None:
        if not (isinstance(self.window, str) and self.window in ("auto", "shared")):
            self.window = _checked_windows(self.window)
        require(
            self.colour in ("auto", "none") or _is_source_number(self.colour),
            f"input.colour must be auto, none or a source's number from 1, not {self.colour}",
        )
        if self.palette != "auto":
            from jaxfuse.images.palettes import check_palette

            check_palette(self.palette)
        if isinstance(text := self.homography, str | Path):
            numbers = typed_numbers(str(text))
            vars(self).update({"homography": numbers} if numbers else load_alignment(Path(text)))
        require(
            self.align_to is None or _is_source_number(self.align_to),
            f"input.align_to must be a source's number from 1, not {self.align_to}",
        )
        if self.homography is not None:
            self.homography = _checked_homographies(self.homography)
        if self.sizes is not None:
            complaint = "input.sizes must list a [width, height] for each source"
            sizes = _finite_numbers(self.sizes, complaint)
            require(sizes.shape[1:] == (2,), complaint)
            self.sizes = sizes.astype(int).tolist()
        if self.bands is not None:
            self.bands = _checked_bands(self.bands)
        for rate in self.rate if isinstance(self.rate, list) else [self.rate]:
            require(
                rate is None or (isinstance(rate, int | float) and 0.001 <= rate <= 1000),
                "input.rate must be from 0.001 to 1000 frames a second, "
                f"or one such number or null for each source, not {self.rate}",
            )

    @property
    def is_placed(self) -> bool:
        """Whether the user has said how sources of unequal size fit together."""
        return self.align_to is not None or self.homography is not None

    def reference(self, count: int) -> int:
        """The index of the source whose grid the result has."""
        number = self.align_to or count
        require(number <= count, f"input.align_to is {number}, of {count} sources")
        return number - 1

    def bands_of(self, index: int) -> list[int] | None:
        return _entry(self.bands or [], index)

    def rate_of(self, index: int) -> float | None:
        return _entry(self.rate, index) if isinstance(self.rate, list) else self.rate

    def fixes_window(self, index: int) -> bool:
        """Whether the user gave the window of the raw source at this index."""
        if isinstance(self.window, str):
            return False
        return None not in self.window or (index < len(self.window) and bool(self.window[index]))


@dataclass
class Output:
    # 8, 16 or "float".
    depth: Any = 8
    # The extension of the files in an output folder. Null is png, or tif for floats.
    format: str | None = None
    # Colours the result by the first source's heat: "iron", "rainbow" or a Matplotlib colour map.
    palette: str | None = None
    # Whether the result keeps the photo's colour profile, capture time and position.
    metadata: bool = True
    overwrite: bool = False

    def __post_init__(self) -> None:
        if self.palette is not None:
            from jaxfuse.images.palettes import curves

            require(
                curves(self.palette),
                "output.palette must be iron, rainbow, or the name of a Matplotlib colour map, "
                f"not {self.palette}",
            )
        require(
            self.depth in (8, 16, "float"), f"output.depth must be 8, 16 or float, not {self.depth}"
        )

    @property
    def is_painted(self) -> bool:
        return self.palette is not None

    @property
    def suffix(self) -> str:
        return "." + (self.format or ("tif" if self.depth == "float" else "png")).lstrip(".")


def _is_source_number(value: object) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 1


def _entry(values: list, index: int) -> Any:
    return values[index] if index < len(values) else None


def _checked_bands(setting: Any) -> list:
    complaint = (
        "input.bands must give each source one band, three, or null, as in [1,[3,2,1]], "
        f"not {setting}"
    )
    require(isinstance(setting, list | tuple), complaint)
    chosen = [[entry] if np.isscalar(entry) else entry for entry in setting]
    for bands in chosen:
        is_list = isinstance(bands, list | tuple) and len(bands) in (1, 3)
        require(bands is None or (is_list and all(map(_is_source_number, bands))), complaint)
    return [bands and list(bands) for bands in chosen]


def _finite_numbers(values: Any, complaint: str) -> np.ndarray:
    try:
        numbers = np.array(values, dtype=float)
    except (TypeError, ValueError):
        raise InputError(complaint) from None
    require(np.isfinite(numbers).all(), complaint)
    return numbers


def _checked_windows(setting: Any) -> list:
    complaint = (
        "input.window must be auto, shared, [low,high] with low below high, "
        f"or one such pair or null for each source, not {setting}"
    )

    def checked(window: Any) -> list[float]:
        ends = _finite_numbers(window, complaint)
        require(ends.shape in ((2,), (4,)), complaint)
        require(ends[0] < ends[-1] and (np.diff(ends) >= 0).all(), complaint)
        return ends.tolist()

    require(np.iterable(setting), complaint)
    if all(np.isscalar(entry) for entry in setting):
        return checked(setting)
    return [None if entry is None else checked(entry) for entry in setting]


def _checked_homographies(setting: Any) -> list:
    complaint = "input.homography must be a 3×3 matrix, such as [[1,0,12],[0,1,-5],[0,0,1]]"
    numbers = _finite_numbers(setting, complaint)
    is_flat = numbers.ndim and numbers.size and numbers.shape[-1] % 9 == 0
    require(numbers.shape[-2:] == (3, 3) or is_flat, complaint)
    matrices = numbers.reshape(-1, 3, 3)
    require((np.linalg.matrix_rank(matrices) == 3).all(), "input.homography cannot be inverted")
    return matrices.tolist()
