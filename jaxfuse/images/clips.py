"""Sources with many frames: a video, a folder, or the pages of a TIFF."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path

from jaxfuse.errors import require
from jaxfuse.images import tiff
from jaxfuse.images.arrays import Pixels
from jaxfuse.images.decoding import Bands
from jaxfuse.images.files import holds_8_bits, read_image
from jaxfuse.images.pairing import is_collection, list_images

VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".wmv", ".mts", ".ts", ".mpg"}

# Decoding can wait until a frame is known to be needed.
Frame = tuple[Fraction, Callable[[], Pixels]]


class Clip:
    """Stills, which have a rate only once they are given one."""

    rate: Fraction | None = None

    def __init__(
        self,
        path: Path,
        names: Sequence[object],
        read: Callable[[int], Pixels],
        files: Sequence[Path],
    ) -> None:
        self.path, self.names, self.read, self.files = path, names, read, files
        self.count = len(names)

    @property
    def seconds(self) -> Fraction:
        return self.count / (self.rate or Fraction(1))

    @property
    def is_8_bit(self) -> bool:
        return all(map(holds_8_bits, self.files))

    def frames(self) -> Iterator[Frame]:
        """Each with its time from the first."""
        for index in range(self.count):
            yield index / (self.rate or Fraction(1)), lambda index=index: self.read(index)  # type: ignore[misc]

    def at(self, time: Fraction) -> Pixels:
        return self.read(min(round(time * (self.rate or 1)), self.count - 1))


def is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES and not is_collection(path)


@contextmanager
def open_clip(
    path: Path, bands: Bands = None, files: Sequence[Path] | None = None
) -> Iterator[Clip]:
    """`files` are those of a folder, if they have been chosen already."""
    if is_video(path):
        from jaxfuse.images.video import Video

        yield Video(path, bands)
    elif tiff.page_count(path) > 1:
        with tiff.open_pages(path) as pages:
            names = [f"page {number} of {path}" for number in range(1, len(pages) + 1)]
            yield Clip(path, names, lambda at: tiff.read_page(pages[at], names[at], bands), [path])
    else:
        stills = files or (list_images(path) if is_collection(path) else [path])
        require(stills, f"no images in {path}")
        yield Clip(path, stills, lambda at: read_image(stills[at], bands), stills)
