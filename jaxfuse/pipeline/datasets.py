"""From a data set's settings to its files."""

import itertools
import tempfile
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import platformdirs

from jaxfuse.errors import FusionWarning, InputError, require
from jaxfuse.images.pairing import Pairing, list_images, pair_collections, pair_with
from jaxfuse.keys import digest
from jaxfuse.settings.run import Archive, Data


class AbsentError(InputError):
    """An optional data set is not there."""


def _located(data: Data, given: Any) -> Path:
    """Where the path is given or else, by `data.aliases`, where its authors' download puts it."""
    root, path = Path(data.root).expanduser(), Path(str(given)).expanduser()
    others = (
        found / path.relative_to(start)
        for start, pattern in data.aliases.items()
        if path.is_relative_to(start)
        for found in sorted(root.glob(pattern))
    )
    candidates = itertools.chain([root / path], others)
    return next((x for x in candidates if x.is_dir() or list_images(x)), root / path)


def find_pairs(data: Data) -> Pairing:
    """All the pairs of the data set, whatever `data.only` says."""
    places = [_located(data, given) for given in (data.a, data.b)]
    is_absent = not any(map(list_images, places))
    if is_absent and data.optional:
        raise AbsentError(f"no data set is in {Path(data.root).absolute()}: set JAXFUSE_DATA")
    if is_absent and data.archive:
        places = [_downloaded(data, data.archive) / given for given in (data.a, data.b)]
    for place, given in zip(places, (data.a, data.b), strict=True):
        is_named = data.name != "folders" and not Path(given).is_absolute()
        hint = f"; set JAXFUSE_DATA to the parent of {Path(given).parts[0]}" if is_named else ""
        require(list_images(place), f"no images in {place}{hint}")
    return pair_collections(places)


def find_truths(data: Data, pairs: Mapping[str, Sequence[Path]]) -> dict[str, Path]:
    require(data.truth, "a metric needs the ground truth: name its folder with data.truth")
    truths = pair_with(pairs, list_images(place := _located(data, data.truth)))
    for name in pairs:
        require(name in truths, f"{place} has no ground truth for {name}")
    return truths


def _downloaded(data: Data, archive: Archive) -> Path:
    cache = platformdirs.user_cache_path("jaxfuse") / "data"
    unpacked = cache / digest([archive.hash, data.a, data.b])
    if unpacked.is_dir():
        return unpacked

    import pooch

    pooch.get_logger().disabled = True
    try:
        fetched = pooch.retrieve(archive.url, archive.hash, path=cache, progressbar=True)
    except (OSError, ValueError) as error:
        cause = "its hash is wrong" if "hash" in str(error) else type(error).__name__
        raise InputError(
            f"could not download {archive.url} ({cause}): download that zip yourself, unpack it, "
            f"and set JAXFUSE_DATA to the folder that holds {Path(data.a).parts[0]}"
        ) from error
    # Unpacked aside and then renamed, so that an interruption leaves no half data set.
    with zipfile.ZipFile(fetched) as zipped, tempfile.TemporaryDirectory(dir=cache) as scratch:
        wanted = [name for name in zipped.namelist() if name.startswith((data.a, data.b))]
        require(wanted, f"{archive.url} does not hold {data.a}")
        zipped.extractall(Path(scratch, "files"), wanted)
        if not unpacked.is_dir():
            Path(scratch, "files").rename(unpacked)
    return unpacked


def find_published(
    data: Data, pairs: Mapping[str, Sequence[Path]]
) -> tuple[dict[str, dict[str, Path]], list[str]]:
    """Other people's fused images by method and pair, and a line for each that fits no pair."""
    found: dict[str, dict[str, Path]] = {}
    problems = []
    for name, folder in _published_folders(data):
        methods, strays = _methods_in(folder, pairs, name)
        require(methods, f"{folder} holds no <pair>, <pair>_<method> or <method>/<pair> images")
        for method, files in methods.items():
            require(
                method not in found, f"{folder} and another folder both hold results of {method}"
            )
            found[method] = files
        problems += strays
    return found, problems


def _published_folders(data: Data) -> Iterator[tuple[str, Path]]:
    """Each with the name of the method whose pictures lie directly in it."""
    listed = data.published if isinstance(data.published, list) else [data.published]
    for entry in filter(None, listed):
        for name, given in entry.items() if isinstance(entry, dict) else [("", entry)]:
            folder = _located(data, given)
            if data.optional and entry == data.results and not folder.is_dir():
                continue
            require(folder.is_dir(), f"{folder} is not a folder of fused images")
            yield from _for_data_set(folder, name or folder.resolve().name, data.name)


def _for_data_set(folder: Path, name: str, data: str) -> list[tuple[str, Path]]:
    """The folder may hold <data set>/<method> or <method>/<data set>."""
    for pattern in ("*", "*/*"):
        found = [
            x for x in folder.glob(pattern) if x.name.casefold() == data.casefold() and x.is_dir()
        ]
        if found:
            return [(name if x.parent == folder else x.parent.name, x) for x in sorted(found)]
    if list_images(folder) or list_images(folder / "*/*") or not list_images(folder / "*/*/*"):
        return [(name, folder)]
    warnings.warn(f"{folder} has no results for {data}", FusionWarning, stacklevel=1)
    return []


def _methods_in(
    folder: Path, pairs: Mapping[str, Sequence[Path]], name: str
) -> tuple[dict[str, dict[str, Path]], list[str]]:
    """The folder's own images are read in the one way that explains most of them."""
    images = list_images(folder)
    methods, problems = _by_suffix(images, pairs)
    plain = pair_with(pairs, images)
    if len(plain) > sum(map(len, methods.values())):
        methods = {name: plain}
        problems = [f"no pair for {path}" for path in images if path not in plain.values()]
    for subfolder in sorted(path for path in folder.iterdir() if path.is_dir()):
        if images := list_images(subfolder):
            methods[subfolder.name] = pair_with(pairs, images)
    return methods, problems


def _by_suffix(
    images: Sequence[Path], pairs: Mapping[str, Sequence[Path]]
) -> tuple[dict[str, dict[str, Path]], list[str]]:
    found: dict[str, dict[str, Path]] = {}
    problems = []
    names = {name.casefold(): name for name in pairs}
    for path in images:
        cuts = [at for at, sign in enumerate(path.stem) if sign == "_"]
        if not (cut := max((at for at in cuts if path.stem[:at].casefold() in names), default=0)):
            problems.append(f"no pair for {path}")
            continue
        files, name = found.setdefault(path.stem[cut + 1 :], {}), names[path.stem[:cut].casefold()]
        if name in files:
            problems.append(f"ambiguous name {files.pop(name)}, {path}")
        else:
            files[name] = path
    return found, problems
