"""Writing that leaves a whole file or none, and checking beforehand that it can be done."""

import os
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from jaxfuse.errors import InputError, require


@contextmanager
def atomic_path(path: Path | str) -> Iterator[Path]:
    """Yield a hidden path with the same extension, which becomes `path` if the block succeeds."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".partial-{secrets.token_hex(6)}{Path(path).suffix}")
    try:
        yield partial
        partial.replace(target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)


def identities(paths: Iterable[Path]) -> set[tuple[int, int]]:
    """What existing files have in common with every link to them and every spelling of them."""
    statuses = (path.stat() for path in paths if path.exists())
    return {(status.st_dev, status.st_ino) for status in statuses}


def check_destination(path: Path, inputs: set[tuple[int, int]], *, overwrite: bool) -> None:
    """Refuse a file that cannot or must not be written. `inputs` comes from `identities`."""
    if path.exists():
        require(not identities([path]) & inputs, f"{path} is an input, and is never overwritten")
        require(path.is_file(), f"{path} is not a file; give the name of the file to write")
        require(overwrite, f"{path} already exists; pass --overwrite to replace it")
        require(os.access(path, os.W_OK), f"cannot write {path}: it is read-only")
    check_writable(Path(os.path.realpath(path)).parent)


def check_writable(folder: Path) -> None:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"cannot write in {folder}: {error.strerror}") from error
