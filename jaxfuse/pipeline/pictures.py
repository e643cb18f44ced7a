"""One method's fused files in one folder: which are finished, and making the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from jaxfuse.images.levels import Window
from jaxfuse.images.metadata import Metadata
from jaxfuse.images.sources import Sources
from jaxfuse.images.writing import encode_image
from jaxfuse.keys import digest, file_digests
from jaxfuse.methods.shared.base import Fused, Memory, State
from jaxfuse.pipeline.clock import working_seconds
from jaxfuse.pipeline.stages import facts_of, fuse_sources
from jaxfuse.pipeline.store import Origin, Record, Store
from jaxfuse.settings.fusion import Fusion

Pairs = Mapping[str, Sequence[Path]]
PairWindows = Mapping[str, Sequence[Window | None]]


class Made(NamedTuple):
    fused: Fused
    facts: dict[str, Any]


def picture_origin(
    key: str,
    inputs: Sequence[str | None],
    windows: Any,
    dictionary: Any = None,
    code: str = "",
    rig: Any = None,
) -> Origin:
    shared = [windows, dictionary, *([rig] if rig else [])]
    return Origin(digest([key, *inputs]), digest(shared), code)


@dataclass
class Pictures:
    settings: Fusion
    store: Store
    pairs: Pairs
    windows: PairWindows
    # Stands for the settings in each file's origin.
    key: str
    code: str = ""
    # One for all the pairs.
    dictionary: Any = None
    # The placement that each pair shares with others.
    rigs: Mapping[str, Any] = field(default_factory=dict)

    def file_name(self, pair: str) -> str:
        return pair + self.settings.output.suffix

    def origin(self, pair: str) -> Origin:
        inputs, windows, rig = (
            file_digests(self.pairs[pair]),
            self.windows[pair],
            self.rigs.get(pair),
        )
        return picture_origin(self.key, inputs, windows, self.dictionary, self.code, rig)

    def finished(self, pair: str) -> Record | None:
        """We cannot see what a user's function depends on, so its files are never finished."""
        record = self.store.find(self.file_name(pair))
        is_current = record and record.origin == self.origin(pair)
        return record if is_current and not self.settings.method.has_plugin else None

    def fuse(self, sources: Sources, memory: Memory = Memory(), unit: str | None = None) -> Made:
        """Its time is what the fusion would take with nothing recalled, and nothing to compile."""
        start = working_seconds() + memory.seconds_saved
        given = State(self.dictionary)
        fused = fuse_sources(sources, self.settings, given, memory=memory, unit=unit)
        seconds = working_seconds() + memory.seconds_saved - start
        return Made(fused, facts_of(fused) | {"seconds": seconds})

    def write(self, pair: str, made: Made, origin: Origin, metadata: Metadata = Metadata()) -> None:
        """`origin` was taken before the sources were read, in case they have changed since."""
        name = self.file_name(pair)
        contents = encode_image(self.store.folder / name, made.fused.picture, metadata)
        self.store.write(name, contents, Record(origin, made.facts))
