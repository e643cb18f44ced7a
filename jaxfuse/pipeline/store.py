"""The record in a folder of which files jaxfuse wrote there, and from what."""

import hashlib
import json
import threading
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from jaxfuse.atomic import atomic_path
from jaxfuse.errors import require
from jaxfuse.keys import LENGTH, file_digest

RECORD_NAME = ".jaxfuse-record.jsonl"
VERSION = 2


class Origin(NamedTuple):
    own: str = ""  # the key of the pair's files and the settings
    shared: str = ""  # that of what the pair took from other frames
    code: str = ""  # that of jaxfuse itself; version 1 has it within `own`


class Record(NamedTuple):
    origin: Origin = Origin()
    facts: Mapping[str, Any] = {}


class Store:
    """One JSON line for each file written. A torn line, or one of a later version, is ignored."""

    def __init__(self, folder: Path, *, overwrite: bool = False) -> None:
        self.folder, self.overwrite = folder, overwrite
        self._records: dict[tuple[str, str], Record] = {}
        self._read, self._lock = 0, threading.Lock()

    def find(self, name: str) -> Record | None:
        """None for a file that is absent, that jaxfuse did not write, or that has changed since."""
        key = name, file_digest(self.folder / name)
        return self._current().get(key)

    def claim(self, name: str) -> None:
        """Refuse to replace what jaxfuse did not write, unless that was asked for."""
        path = self.folder / name
        require(
            self.overwrite or not (path.exists() or path.is_symlink()) or self.find(name),
            f"{path} was not written by jaxfuse, or has been edited; "
            "move it, or pass --overwrite to replace it",
        )

    def write(self, name: str, contents: bytes, record: Record = Record()) -> None:
        """The line goes in before the file appears, so a kill leaves no file unaccounted for."""
        self.claim(name)
        self.folder.mkdir(parents=True, exist_ok=True)
        with atomic_path(self.folder / name) as partial:
            partial.write_bytes(contents)
            self.note(name, contents, record)

    def note(self, name: str, contents: bytes, record: Record = Record()) -> None:
        sha256 = hashlib.sha256(contents).hexdigest()
        if self._current().get((name, sha256[:LENGTH])) != record:
            entry = {"version": VERSION, "file": name, "sha256": sha256, **record._asdict()}
            with (self.folder / RECORD_NAME).open("a", encoding="utf-8") as file:
                file.write("\n" + json.dumps(entry))  # the break also ends a torn line

    def remove_all_but(self, kept: Collection[str]) -> None:
        """Of the files that stand as jaxfuse wrote them."""
        for name in {name for name, _ in self._current()}.difference(kept):
            if Path(name).name == name and self.find(name):
                (self.folder / name).unlink(missing_ok=True)

    def _current(self) -> dict[tuple[str, str], Record]:
        """Another process may be writing here too, so the end is read again each time."""
        with self._lock, suppress(FileNotFoundError, NotADirectoryError):
            with (self.folder / RECORD_NAME).open("rb") as file:
                file.seek(self._read)
                text = file.read()
            self._read += max(text.rfind(b"\n"), 0)
            for line in text.splitlines():
                with suppress(ValueError, KeyError, TypeError):
                    entry = json.loads(line)
                    if entry["version"] in range(1, VERSION + 1):
                        record = Record(Origin(*entry["origin"]), entry.get("facts", {}))
                        self._records[entry["file"], entry["sha256"][:LENGTH]] = record
        return self._records
