"""Stages that jobs share, such as dictionaries and codes, on disk within a cap."""

import os
import time
import zipfile
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

import jax
import numpy as np
import platformdirs
from filelock import FileLock

from jaxfuse.atomic import atomic_path
from jaxfuse.keys import code_digest, digest
from jaxfuse.methods.shared.base import Memory
from jaxfuse.pipeline.clock import working_seconds
from jaxfuse.settings.run import Cache

# One stage may take this part of the cap, unpacked. That also bounds its memory.
LARGEST_SHARE = 0.25


class DiskMemory(Memory):
    """It only saves time: a full disk or a damaged file changes no result."""

    def __init__(self, settings: Cache) -> None:
        default = platformdirs.user_cache_path("jaxfuse")
        self.folder = Path(settings.folder or default).expanduser() / "stages"
        self.cap, self.started = settings.gigabytes * 1e9, time.time()
        super().__init__(room=LARGEST_SHARE * self.cap)

    def recall(self, depends_on: Any, make: Callable[[], tuple[Any, ...]]) -> tuple[Any, ...]:
        if not self.cap:
            return make()
        start = working_seconds()
        key = digest([depends_on, code_digest(), jax.__version__, jax.default_backend()])
        path = self.folder / f"jaxfuse-{key}.npz"
        with ExitStack() as held:
            with suppress(OSError, NotImplementedError):
                self.folder.mkdir(parents=True, exist_ok=True)
                # A job that wants the same stage waits here, and then finds it.
                held.enter_context(FileLock(self.folder / f"{key[:2]}.lock"))
            try:
                arrays, seconds = _load(path)
            except (OSError, EOFError, KeyError, ValueError, zipfile.BadZipFile):
                making = working_seconds()
                arrays, seconds = make(), working_seconds() - making
                with suppress(OSError):
                    self._keep(path, _packed(arrays) | {"seconds": np.array(seconds)})
        self.seconds_saved += seconds - (working_seconds() - start)
        return arrays

    def _keep(self, path: Path, entries: dict[str, Any]) -> None:
        """Room is made from what this job has not used.

        To drop the oldest of its own would leave nothing for the next pass over a large data set.
        """
        with FileLock(self.folder / "room.lock"):
            files = sorted(
                (file.stat().st_mtime, file) for file in self.folder.glob("jaxfuse-*.npz")
            )
            # Each entry also has a header.
            excess = sum(array.nbytes + 512 for array in entries.values()) - self.cap
            excess += sum(file.stat().st_size for _, file in files)
            for used, file in files:
                if excess > 0 and used < self.started:
                    excess -= file.stat().st_size
                    file.unlink()
            if excess <= 0:
                with atomic_path(path) as partial:
                    np.savez(partial, **entries)
                _touch(path)


def _touch(path: Path) -> None:
    with suppress(OSError):
        os.utime(path, (time.time(),) * 2)


def _packed(arrays: tuple[Any, ...]) -> dict[str, Any]:
    """Codes are mostly zero."""
    entries: dict[str, Any] = {"count": np.array(len(arrays))}
    for number, array in enumerate(arrays):
        used = array != 0
        entries[f"shape{number}"], entries[f"used{number}"] = (
            np.array(used.shape),
            np.packbits(used),
        )
        entries[f"values{number}"] = array[used]
    return entries


def _load(path: Path) -> tuple[tuple[Any, ...], float]:
    with path.open("rb") as file, np.load(file) as entries:

        def unpacked(number: int) -> np.ndarray:
            values = entries[f"values{number}"]
            array = np.zeros(entries[f"shape{number}"], values.dtype)
            used = np.unpackbits(entries[f"used{number}"], count=array.size).view(bool)
            # Several times as fast as the mask itself.
            array.ravel()[np.flatnonzero(used)] = values
            return array

        found = tuple(map(unpacked, range(entries["count"]))), float(entries["seconds"])
    _touch(path)
    return found
