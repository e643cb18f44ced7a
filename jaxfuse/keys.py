"""The keys under which work is stored: hashes of all that decides it."""

import functools
import hashlib
import json
import re
from collections.abc import Iterable
from dataclasses import is_dataclass
from pathlib import Path

import numpy as np

LENGTH = 24


def digest(value: object) -> str:
    """Of nested settings, arrays and plain values."""
    text = json.dumps(value, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:LENGTH]


def _plain(value: object) -> object:
    if isinstance(value, np.ndarray):
        return value.shape, str(value.dtype), hashlib.sha256(value.ravel().data).hexdigest()
    return vars(value) if is_dataclass(value) else str(value)


def file_name(text: str) -> str:
    return re.sub(r"[^\w-]+", "_", text)[:60]


def file_digest(path: Path | str) -> str:
    """A file that cannot be read has a key too. Reading it for its pixels then says why."""
    try:
        status = Path(path).stat()
        stamps = status.st_size, status.st_mtime_ns, status.st_ctime_ns
        return _hashed(Path(path).resolve(), *stamps)
    except OSError:
        return "unreadable"


@functools.lru_cache(maxsize=2**17)
def _hashed(path: Path, *_: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:LENGTH]


def file_digests(paths: Iterable[Path | str | None]) -> list[str | None]:
    return [file_digest(path) if path else None for path in paths]


@functools.cache
def code_digest() -> str:
    """Of jaxfuse's own source, and of the trained weights that it ships."""
    package = Path(__file__).parent
    return digest(file_digests(sorted([*package.rglob("*.py"), *package.rglob("*.npz")])))
