"""Finding image files and matching them by name, never by order."""

import glob
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from jaxfuse.errors import require

IMAGE_SUFFIXES = {
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".tif", ".tiff", ".bmp", ".gif", ".webp"),
    *(".avif", ".jp2", ".pgm", ".ppm", ".pbm", ".pnm", ".pfm", ".tga"),
}
MARKER_WORDS = {
    *("ir", "inf", "infrared", "thermal", "therm", "tir", "lwir", "mwir", "swir", "nir"),
    *("vi", "vis", "visible", "visual", "rgb", "color", "colour", "eo"),
    *("ct", "mr", "mri", "pet", "spect", "fused"),
}
# A lone letter marks a source only if each group has its own letter of one of these series.
SENSOR_LETTERS, COUNTING_LETTERS = "ivtrwz", "abcdefgh"
MARKER_LETTERS = SENSOR_LETTERS + COUNTING_LETTERS
# In a pattern, the part of the path by which files pair.
NAME = "{name}"
SEPARATORS = " _-."
# A date and time within a name, and the seconds by which two of one shot may differ.
STAMP, LAG = r"(?<!\d)\d{8}[_-]?\d{6}(?!\d)", 2

Names = dict[Path, str]


class Pairing(NamedTuple):
    matched: dict[str, tuple[Path, ...]]  # in natural order; names differ in more than case
    problems: list[str]


def list_images(folder_or_glob: Path | str) -> list[Path]:
    """The image files in a folder or matching a pattern, in natural order, without hidden ones."""
    return list(_named_images(Path(folder_or_glob)))


def _named_images(path: Path) -> Names:
    """A file's name is its stem, or the part of its path that a pattern marks."""
    if path.is_dir():
        found = {file: file.stem for file in path.iterdir()}
    else:
        # Folders that exist are taken literally, even with brackets in their names.
        root = next((parent for parent in path.parents if parent.is_dir()), Path())
        pattern = path.relative_to(root).as_posix()
        # Path.glob raises on some patterns, such as a**.
        files = glob.glob(pattern.replace(NAME, "?*"), root_dir=root, recursive=True)  # noqa: PTH207
        found = {root / file: _marked_part(pattern, Path(file)) for file in files}
    images = [
        file
        for file in found
        if file.suffix.lower() in IMAGE_SUFFIXES and file.name[0] != "." and not file.is_dir()
    ]
    return {file: found[file] for file in sorted(images, key=lambda x: _natural_order(str(x)))}


def _marked_part(pattern: str, file: Path) -> str:
    """Several marks are joined by an underscore. A `*` takes all that it can before them."""
    wildcards = {NAME: "([^/]+?)", "**/": "(?:.*/)?", "*": "[^/]*"}
    parts = re.findall(rf"{re.escape(NAME)}|\*\*/|\[!?.[^]]*\]|.", pattern)
    # The glob has matched already, so a set only needs to stand for one character.
    signs = (wildcards.get(x, "." if x == "?" or x[1:] else re.escape(x)) for x in parts)
    found = re.fullmatch("".join(signs), file.as_posix(), re.IGNORECASE | re.DOTALL)
    return "_".join(found.groups()) if found and found.groups() else file.stem


def is_collection(path: Path) -> bool:
    """Whether this names a folder or a pattern, not a file."""
    is_pattern = any(sign in str(path) for sign in ("*", "?", NAME))
    return path.is_dir() or (is_pattern and not path.exists())


def pair_collections(collections: Sequence[Path]) -> Pairing:
    """Pair the images of folders or patterns, and refuse if there is nothing to work on."""
    groups = []
    for collection in collections:
        require(collection.exists() or is_collection(collection), f"{collection} does not exist")
        require(
            is_collection(collection),
            f"{collection} is not a folder; give only files or only folders",
        )
        groups.append(_named_images(collection))
        require(groups[-1], f"no images in {collection}")
    pairing = _pair(groups)
    examples = ", ".join(next(iter(group)).name for group in groups)
    require(
        pairing.matched,
        f"no names match across the folders, which begin with {examples}; "
        f"mark the part that pairs them with a pattern, such as 'ir/*_{NAME}_T.jpg'",
    )
    return pairing


def pair_by_name(groups: Sequence[Sequence[Path]]) -> Pairing:
    """Match one file of each group, by the one rule that matches most of them.

    >>> list(pair_by_name([[Path("IR3.png")], [Path("vis3.JPG")]]).matched)
    ['3']
    """
    return _pair([{path: path.stem for path in group} for group in groups])


def pair_with(pairs: Mapping[str, Sequence[Path]], files: Sequence[Path]) -> dict[str, Path]:
    """A further file for each pair that has one, named after the pair or after either source."""
    firsts, stems = {paths[0]: name for name, paths in pairs.items()}, {f: f.stem for f in files}
    spellings = [firsts, *({x[0]: x[n].stem for x in pairs.values()} for n in (0, -1))]
    best = max((_pair([names, stems]).matched for names in spellings), key=len)
    return {firsts[first]: file for first, file in best.values()}


def _pair(groups: Sequence[Names]) -> Pairing:
    stems = [{path: unicodedata.normalize("NFC", x) for path, x in g.items()} for g in groups]
    stems = _at_one_moment(stems)
    pairing = _by_best_rule(stems)
    if pairing.matched:
        return pairing
    without_tags = _by_best_rule([_without_common_tag(group) for group in stems])
    return without_tags if without_tags.matched else pairing


def _at_one_moment(stems: list[Names]) -> list[Names]:
    """A camera stamps each file as it writes it, so those of one numbered shot may differ a little.

    Such names take the first group's stamp.
    """

    def shot(stem: str) -> tuple[tuple[str, ...], str, float] | None:
        if (stamp := re.search(STAMP, stem)) and (
            numbers := re.findall(r"\d+", stem.replace(stamp[0], " "))
        ):
            with suppress(ValueError):
                moment = datetime.strptime(re.sub(r"\D", "", stamp[0]) + "Z", "%Y%m%d%H%M%S%z")
                return tuple(numbers), stamp[0], moment.timestamp()
        return None

    firsts = defaultdict(list)
    for numbers, stamp, moment in filter(None, map(shot, stems[0].values())):
        firsts[numbers].append((stamp, moment))

    def renamed(stem: str) -> str:
        numbers, own, moment = shot(stem) or ((), "", 0)
        # With several shots of one number, it is no counter, and the stamp tells them apart.
        (stamp, then), *others = firsts.get(numbers) or [(own, moment)]
        return stem.replace(own, stamp) if abs(then - moment) <= LAG and not others else stem

    return [{path: renamed(stem) for path, stem in group.items()} for group in stems]


def _by_best_rule(stems: Sequence[Names]) -> Pairing:
    """A rule gives each group one marker, or none, and says whether zero padding counts.

    Equal names win a tie. Between markers, a tie pairs nothing, for either would be a guess.
    """
    markers = [_by_marker(group) for group in stems]

    def under(rule: Sequence[str]) -> Pairing:
        names = [group[marker] for group, marker in zip(markers, rule, strict=True)]
        return max((_matched(stems, names, key) for key in (str.casefold, _unpadded)), key=_count)

    equal = under([""] * len(stems))
    marked = [under(rule) for rule in _rules(markers, _count(equal)) if _are_markers(rule, markers)]
    most = max(map(_count, marked), default=0)
    best = {frozenset(x.matched.values()): x for x in reversed(marked) if _count(x) == most}
    return best.popitem()[1] if most > _count(equal) and len(best) == 1 else equal


def _rules(markers: Sequence[dict[str, Names]], to_beat: int) -> list[tuple[str, ...]]:
    """A marker for each group, in every way that leaves them more than so many names in common."""
    rules: dict[tuple[str, ...], set[str] | None] = {(): None}
    for group in markers:
        keys = {marker: set(map(_unpadded, names.values())) for marker, names in group.items()}
        rules = {
            (*rule, marker): shared
            for rule, common in rules.items()
            for marker, names in keys.items()
            if len(shared := names if common is None else common & names) > to_beat
        }
    return list(rules)


def _are_markers(rule: Sequence[str], markers: Sequence[dict[str, Names]]) -> bool:
    letters = [marker for marker in rule if len(marker) == 1]
    if len(set(letters)) < len(letters) or set(letters) <= set(SENSOR_LETTERS):
        return len(set(letters)) == len(letters)
    # Names may also be counted off with these, so each must be its group's usual letter.
    return set(letters) <= set(COUNTING_LETTERS) and all(
        len(group[marker]) > len(names)
        for marker, group in zip(rule, markers, strict=True)
        for other, names in group.items()
        if len(marker) == len(other) == 1 and other != marker
    )


def _by_marker(stems: Names) -> dict[str, Names]:
    """The names without each marker that some of them have; under "", all of them whole."""
    found: dict[str, Names] = defaultdict(dict, {"": stems})
    for path, stem in stems.items():
        pieces = re.findall(r"[ _.-]?(?:[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[0-9]+|.)", stem, re.DOTALL)
        bare = [piece.lstrip(SEPARATORS).casefold() for piece in pieces]
        words = [at for at, piece in enumerate(bare) if piece in MARKER_WORDS]
        ends = [at for at in (len(bare) - 1, 0) if bare[1:] and bare[at] in set(MARKER_LETTERS)]
        for dropped in filter(None, [*([at] for at in [*ends, *reversed(words)]), words]):
            name = "".join(piece for at, piece in enumerate(pieces) if at not in dropped)
            name = re.sub(r"^[ _.-]", "", name) if 0 in dropped else name
            found[" ".join(bare[at] for at in dropped)].setdefault(path, name)
    return found


def _matched(stems: Sequence[Names], names: Sequence[Names], key: Callable[[str], str]) -> Pairing:
    files: dict[str, list[list[Path]]] = defaultdict(lambda: [[] for _ in names])
    for index, group in enumerate(names):
        for path, name in group.items():
            files[key(name)][index].append(path)
    matched, problems = {}, []
    for name in sorted(files, key=_natural_order):
        paths = [path for group in files[name] for path in group]
        if all(len(group) == 1 for group in files[name]):
            matched[names[0][paths[0]] or stems[0][paths[0]]] = tuple(paths)
        else:
            cause = "ambiguous name" if all(files[name]) else "no partner for"
            problems.append(f"{cause} {', '.join(map(str, paths))}")
    unmarked = (
        path for all_, kept in zip(stems, names, strict=True) for path in all_ if path not in kept
    )
    problems += [f"no partner for {path}" for path in unmarked]
    return Pairing({name: matched[name] for name in sorted(matched, key=_natural_order)}, problems)


def _count(pairing: Pairing) -> int:
    return len(pairing.matched)


def _without_common_tag(stems: Names) -> Names:
    """Drop an ending that all names share, such as the method in `street_LP_SR`."""
    ending = os.path.commonprefix([stem[::-1] for stem in stems.values()])[::-1]  # noqa: RUF071
    tag = re.search(r"[ _-][A-Za-z].*", ending) if len(stems) > 1 else None
    return {path: stem.removesuffix(tag[0]) if tag else stem for path, stem in stems.items()}


def _unpadded(name: str) -> str:
    """Without case or zero padding; yet 1.05 is not 1.5."""
    return re.sub(r"(?<![0-9])(?<![0-9]\.)0+(?=[0-9])", "", name.casefold())


def _natural_order(name: str) -> tuple[list[str | int], str]:
    parts = re.split(r"([0-9]+)", name.casefold())
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name
