"""The people of a data set, from its YOLO label files."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxfuse.errors import FusionWarning, InputError, require
from jaxfuse.images.pairing import pair_with
from jaxfuse.settings.run import Data

# Left, top, right and bottom, as fractions of the picture's width and height.
Box = tuple[float, float, float, float]

# Labelling tools save the names of the classes beside the labels.
_CLASS_LISTS = {"classes", "labels"}


def find_people(data: Data, pairs: Mapping[str, Sequence[Path]]) -> dict[str, list[Box]]:
    """Each pair's boxes. As in YOLO, a pair with no label file shows nobody."""
    if not data.labels:
        raise InputError(f"{data.name} has no labels: set data.labels to a folder of YOLO files")
    folder = Path(data.root).expanduser() / Path(data.labels).expanduser()
    require(folder.is_dir(), f"{folder} is not a folder of YOLO labels")
    files = [
        path
        for path in sorted(folder.glob("[!.]*.[tT][xX][tT]"))
        if path.stem.casefold() not in _CLASS_LISTS
    ]
    labelled = pair_with(pairs, files)
    require(labelled, f"no .txt file in {folder} is named after a pair, such as {min(pairs)}")
    people = {name: read_boxes(path, data.person) for name, path in labelled.items()}
    require(any(people.values()), f"{folder} has no box of class {data.person}: set data.person")

    bare, strays = pairs.keys() - labelled.keys(), set(files) - set(labelled.values())
    if bare and strays:
        message = f"{min(strays)} fits no pair, while {min(bare)} has no labels and counts as empty"
        warnings.warn(message, FusionWarning, stacklevel=1)
    return {name: people.get(name, []) for name in pairs}


def read_boxes(path: Path, wanted: int) -> list[Box]:
    """The boxes of one class. As in YOLO, a repeated box counts once."""
    boxes = []
    lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            kind, box = _parse(line)
        except ValueError as error:
            raise InputError(f"{path}, line {number}: {error}, not {line[:60]!r}") from None
        if kind == wanted:
            boxes.append(box)
    return list(dict.fromkeys(boxes))


def _parse(line: str) -> tuple[int, Box]:
    """
    >>> _parse("2 0.5 0.5 0.5 1 0.93"), _parse("0 0.1 0.2 0.5 0.2 0.3 0.9")
    ((2, (0.25, 0.0, 0.75, 1.0)), (0, (0.1, 0.2, 0.5, 0.9)))
    """
    form = "expected `class x y width height`, or a class and a polygon, as numbers in UTF-8"
    try:
        kind, *numbers = map(float, line.split())
    except ValueError:
        raise InputError(form) from None
    require(len(numbers) >= 4, form)
    require(kind >= 0 and kind.is_integer(), "expected a whole number as the class")
    # A box may reach out of the frame; further than this, it is in pixels or per cent.
    require(
        all(abs(value - 0.5) <= 1 for value in numbers),
        "expected fractions of the picture's size, from 0 to 1",
    )
    # An odd number at the end is a confidence.
    xs, ys = numbers[:-1:2], numbers[1::2]
    if len(xs) > 2:
        return int(kind), (min(xs), min(ys), max(xs), max(ys))
    x, y, width, height = numbers[:4]
    require(min(width, height) >= 0, "expected a width and height of 0 or more")
    return int(kind), (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
