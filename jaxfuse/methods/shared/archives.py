"""Versioned .npz files: named arrays beside `format` and `version` entries, without pickle."""

import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jaxfuse.atomic import atomic_path
from jaxfuse.errors import InputError, require

# What zipfile and NumPy raise on a corrupt or foreign file.
_DECODING_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    EOFError,
    KeyError,
    MemoryError,
    OSError,
    RuntimeError,
    TypeError,
    ValueError,
)


class ArchiveFormat(NamedTuple):
    """A kind of archive: its `format` entry, its version and its uncompressed size limit."""

    name: str
    version: int
    max_bytes: int


def write_archive(path: Path | str, format: ArchiveFormat, entries: Mapping[str, Any]) -> None:
    """Write an archive atomically.

    Args:
        path: The file to create or replace. No extension is appended.
        format: The kind of archive.
        entries: Arrays, numbers or strings by name.
    """
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, format=format.name, version=format.version, **entries)


def read_archive(path: Path | str, format: ArchiveFormat) -> dict[str, np.ndarray]:
    """Read an archive of the given kind and version.

    Args:
        path: The file to read.
        format: The expected kind of archive.

    Returns:
        All entries except `format` and `version`.

    Raises:
        InputError: The file is corrupt, of another kind, or of another version.
        OSError: The file cannot be opened.
    """
    invalid = f"{path} is damaged, or is not a {format.name.replace('-', ' ')}"
    with Path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                require(str(archive["format"]) == format.name, invalid)
                version = int(archive["version"])
                if version == format.version:
                    byte_count = sum(entry.file_size for entry in zipfile.ZipFile(file).infolist())
                    require(byte_count <= format.max_bytes, invalid)
                    names = [name for name in archive if name not in ("format", "version")]
                    return {name: np.asarray(archive[name]) for name in names}
        except _DECODING_ERRORS as error:
            raise InputError(invalid) from error
    require(version > format.version, invalid)
    raise InputError(f"{path} has format version {version}: upgrade jaxfuse to read it")
