"""Fusing folders into a folder, and resuming that."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from jaxfuse.atomic import check_destination
from jaxfuse.errors import InputError, require
from jaxfuse.images.levels import Window
from jaxfuse.images.metadata import Metadata
from jaxfuse.images.sources import Sources
from jaxfuse.keys import code_digest, digest, file_digests
from jaxfuse.pipeline import released
from jaxfuse.pipeline.pictures import Made, Pairs, Pictures
from jaxfuse.pipeline.rigs import folder_rigs
from jaxfuse.pipeline.runner import describe, run_pairs
from jaxfuse.pipeline.sequence import sequence_windows
from jaxfuse.pipeline.shots import Shot, kept_metadata, read_shot
from jaxfuse.pipeline.stages import find_state, prepare_shot
from jaxfuse.pipeline.store import Origin, Store
from jaxfuse.settings.fusion import Fusion


class _Loaded(NamedTuple):
    origin: Origin
    shot: Shot
    sources: Sources
    metadata: Metadata


class FolderFusion:
    """`run` does what is left, and counts what it met. `protected` files are never replaced."""

    def __init__(
        self, pairs: Pairs, output: Path, settings: Fusion, protected: set[tuple[int, int]]
    ) -> None:
        self.pairs, self.settings, self.protected = pairs, settings, protected
        heat, painted = settings.method.reads_heat, settings.output.is_painted
        windows = sequence_windows(pairs, settings.input, heat=heat, painted=painted)
        self.rigs = folder_rigs(pairs, settings.input)
        shared = {name: rig.placement for name, rig in self.rigs.items()}
        key = digest([settings.chosen(), file_digests(settings.get_model_paths())])
        store = Store(output, overwrite=settings.output.overwrite)
        self.pictures = Pictures(settings, store, pairs, windows, key, code_digest(), rigs=shared)
        # How many pairs were aligned in each way.
        self.alignments: Counter[str] = Counter()
        self.windows: Counter[tuple[int, Window]] = Counter()
        self.palettes: Counter[str] = Counter()
        self.totals: Counter[str] = Counter()
        # Finished files that another version of jaxfuse made.
        self.older: set[str] = set()

    def run(self) -> dict[str, str]:
        """Return the cause for each pair that failed."""
        if self.settings.input.sequence and self.settings.method.uses_dictionary:
            self._learn_dictionary()
        failures, pending = {}, []
        for name in self.pairs:
            try:
                if self._is_pending(name):
                    pending.append(name)
            except (InputError, OSError) as error:
                failures[name] = describe(error)
        self.totals["kept"] = len(self.pairs) - len(pending) - len(failures)
        return failures | run_pairs(pending, self._read, self._fuse, self._write, label="fusing")

    def _learn_dictionary(self) -> None:
        """From the first usable pair, finished or not, so that resuming changes nothing."""
        for name in self.pairs:
            with suppress(InputError):
                state = find_state(self._read(name).sources.stack, self.settings)
                self.pictures.dictionary = state.dictionary
                return

    def _is_pending(self, name: str) -> bool:
        """Refuses to replace the result of other work without being asked."""
        store, file_name = self.pictures.store, self.pictures.file_name(name)
        if (store.folder / file_name).is_file() and not store.overwrite:
            if self.pictures.finished(name):
                return False
            record, now = store.find(file_name), self.pictures.origin(name)
            then = record.origin if record else Origin()
            require(
                then.own == now.own or then.own == self._released_key(self.pairs[name]),
                f"already exists in {store.folder}, but was not made from these files and "
                "settings; pass --overwrite to replace it",
            )
            if then.code != now.code and not self.settings.method.has_plugin:
                self.older.add(name)
                return False
            # Only the other frames have changed, so this one is redone to match them.
        check_destination(store.folder / file_name, self.protected, overwrite=True)
        return True

    def _released_key(self, paths: Sequence[Path]) -> str:
        return digest([released.fingerprint(self.settings), *file_digests(paths)])

    def _read(self, name: str) -> _Loaded:
        origin, paths = self.pictures.origin(name), self.pairs[name]
        shot = self.rigs[name].place(read_shot(paths, self.settings.input))
        sources = prepare_shot(shot, self.settings, self.pictures.windows[name])
        return _Loaded(origin, shot, sources, kept_metadata(shot, paths, self.settings.output))

    def _fuse(self, name: str, loaded: _Loaded) -> tuple[Made, Origin, Metadata]:
        origin, shot, sources, metadata = loaded
        made = self.pictures.fuse(sources, unit=shot.unit)
        self.totals.update({key: made.facts[key] for key in ("patches", "unconverged")})
        self.palettes.update([sources.palette] if sources.palette else [])
        self.windows.update(sources.stretched())
        if shot.placement:
            is_shared = shot.placement is self.rigs[name].placement
            self.alignments.update(shot.moves() if is_shared else ["each by its own homography"])
        return made, origin, metadata

    def _write(self, name: str, result: tuple[Made, Origin, Metadata]) -> None:
        path = self.pictures.store.folder / self.pictures.file_name(name)
        if not path.exists() or self._is_pending(name):  # it may have appeared meanwhile
            self.pictures.write(name, *result)
