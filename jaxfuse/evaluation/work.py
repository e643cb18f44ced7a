"""Doing a job: fusing, scoring and storing whichever of its rows are not there yet."""

import functools
import math
import platform
import threading
from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import jax

from jaxfuse.errors import require
from jaxfuse.evaluation.anomaly import measure_anomaly_responses
from jaxfuse.images.arrays import Pixels
from jaxfuse.images.files import read_image
from jaxfuse.images.results import as_levels
from jaxfuse.images.settings import Input, Output
from jaxfuse.images.writing import encode_image
from jaxfuse.keys import code_digest, digest, file_digest, file_digests
from jaxfuse.metrics.registry import ANOMALY_METRICS
from jaxfuse.pipeline import rows
from jaxfuse.pipeline.cache import DiskMemory
from jaxfuse.pipeline.clock import working_seconds
from jaxfuse.pipeline.detection.detectors import detect
from jaxfuse.pipeline.dictionaries import encode_dictionary
from jaxfuse.pipeline.jobs import Contender, Job
from jaxfuse.pipeline.pictures import Pictures
from jaxfuse.pipeline.runner import describe, run_pairs
from jaxfuse.pipeline.scoring import Scorer
from jaxfuse.pipeline.shots import Shot, aligned, read_shot
from jaxfuse.pipeline.stages import fuse_sources, prepare_shot
from jaxfuse.pipeline.store import Store
from jaxfuse.settings.fusion import Fusion


def do_job(job: Job, folder: Path, label: str = "") -> None:
    worker = _Worker(job, folder)
    names = [name for name in job.share if worker.left(name)]
    for name, cause in run_pairs(names, worker.read, worker.evaluate, label=label).items():
        for contender in worker.left(name):
            rows.write_failure(folder, contender.entry.rows[name], cause)


def read_pair(paths: Sequence[Path], input: Input) -> Shot:
    """A data set is taken as registered, unless the user says otherwise."""
    return aligned(read_shot(paths, replace(input, align=bool(input.align))))


@functools.cache
def _versions() -> dict[str, str]:
    packages = {name: version(name) for name in ("jaxfuse", "jax", "jaxlib", "numpy")}
    return packages | {
        "python": platform.python_version(),
        "code": code_digest(),
        "device": jax.devices()[0].device_kind,
    }


class _Pair(NamedTuple):
    # Taken before the files were read.
    digests: list[str | None]
    shot: Shot
    scorer: Scorer


# In pixels, of which each takes about 100 bytes.
_ROOM = 2_500_000
_held: dict[str, _Pair] = {}
_holding = threading.Lock()


class _Worker:
    def __init__(self, job: Job, folder: Path) -> None:
        self.job, self.run, self.folder = job, job.run, folder
        self.memory, overwrite = DiskMemory(job.run.cache), job.run.output.overwrite
        self.stores = {c.key: Store(folder / c.folder, overwrite=overwrite) for c in job.contenders}
        self._frame = functools.lru_cache(1)(self.read)

    def left(self, name: str) -> list[Contender]:
        """Contenders with no row for this pair, or whose picture is not the one that was scored."""

        def is_done(contender: Contender) -> bool:
            row = rows.read_row(self.folder, contender.entry.rows[name])
            if row is None or not (
                isinstance(contender.origin, Fusion) or name in self.job.pictured
            ):
                return row is not None
            return (
                bool(row["picture"])
                and file_digest(self.folder / row["picture"]) == row["picture_digest"]
            )

        return [c for c in self.job.contenders if name in c.entry.rows and not is_done(c)]

    def read(self, name: str) -> _Pair:
        """A sweep's jobs share a pair, and the metrics' work on its sources, while it is held."""
        paths, truth, run = self.job.pairs[name], self.job.truths.get(name), self.run
        digests = file_digests(paths)
        key = digest(
            [paths, digests, file_digests([truth]), run.input, run.channels, run.convention]
        )
        pair = _held.get(key) or self._read(paths, digests, truth)
        with _holding:
            _held[key] = pair
            while sum(math.prod(x.scorer.pictures[0].shape[:2]) for x in _held.values()) > _ROOM:
                del _held[next(iter(_held))]
        return pair

    def _read(self, paths: Sequence[Path], digests: list[str | None], truth: Path | None) -> _Pair:
        shot = read_pair(paths, self.run.input)
        ir, vis = shot.images
        scorer = Scorer(
            ir,
            vis,
            self.run.channels,
            convention=self.run.convention,
            truth=read_image(truth) if truth else None,
            input=shot.input,
            names=paths,
        )
        return _Pair(digests, shot, scorer)

    def evaluate(self, name: str, pair: _Pair) -> None:
        for contender in self.left(name):
            row_id = contender.entry.rows[name]
            try:
                rows.write_row(self.folder, row_id, self._row(contender, name, pair))
            except Exception as error:
                rows.write_failure(self.folder, row_id, describe(error))

    def _row(self, contender: Contender, name: str, pair: _Pair) -> rows.Row:
        origin, entry = contender.origin, contender.entry
        inputs = [*self.job.pairs[name], *([origin[name]] if isinstance(origin, dict) else [])]
        row: rows.Row = {
            "pair": name,
            "method": entry.method,
            "kind": entry.kind,
            "settings": entry.settings,
            "config": asdict(self.run),
            "seed": (origin if isinstance(origin, Fusion) else self.run).seed,
            "versions": _versions(),
            "inputs": {str(path): file_digest(path) for path in inputs},
            "picture": None,
        }
        picture, kept, facts = self._picture(contender, name, pair)
        row |= facts
        if kept:
            relative = (contender.folder / kept).as_posix()
            row |= {"picture": relative, "picture_digest": file_digest(self.folder / relative)}

        previous = None
        if (earlier := self.job.earlier.get(name, "")) in entry.rows:
            frame = self._frame(earlier)
            previous = frame.scorer, self._picture(contender, earlier, frame)[0]
        start, shown = working_seconds(), inputs[2] if isinstance(origin, dict) else entry.method
        image_keys = [key for key in self.run.metrics if key not in ANOMALY_METRICS]
        row["scores"] = pair.scorer.score(picture, image_keys, shown, previous)
        row["scoring_seconds"] = working_seconds() - start
        if responses := self._run_anomaly_test(contender, name, pair):
            row["anomaly_responses"] = responses
            for key in filter(ANOMALY_METRICS.__contains__, self.run.metrics):
                row["scores"][key] = ANOMALY_METRICS[key].function(responses)
        if self.job.people:
            row["detection"] = detect(
                self.run.detection, picture, self.job.people[name], self.memory
            )
        return row

    def _run_anomaly_test(self, contender: Contender, name: str, pair: _Pair) -> list[float]:
        """Return the responses on this pair. Every method gets the same discs."""
        origin, trial_count = contender.origin, contender.anomaly_trial_counts.get(name)
        if not (trial_count and isinstance(origin, Fusion)):
            return []
        # The scorer's sources are already aligned and in 8 bits, so no input setting applies.
        settings = replace(origin, input=Input(align=False), output=Output())

        def fuse_pair(thermal: Pixels, visible: Pixels) -> Any:
            shot = Shot([thermal, visible], self.job.pairs[name], settings.input)
            return fuse_sources(prepare_shot(shot, settings), settings, memory=self.memory).picture

        thermal, visible = pair.scorer.pictures
        return measure_anomaly_responses(
            fuse_pair, thermal, visible, trial_count=trial_count, seed=int(digest(name), 16)
        ).tolist()

    def _picture(
        self, contender: Contender, name: str, pair: _Pair
    ) -> tuple[Pixels, str, dict[str, Any]]:
        """Also the name of its file in the run's folder, if it has one, and the facts of that."""
        origin = contender.origin
        if isinstance(origin, Fusion):
            kept, facts = self._fused(contender, origin, name, pair)
            # Read back, because a lossy format changes the picture and so its score.
            return read_image(self.folder / contender.folder / kept), kept, facts
        picture = (
            pair.scorer.pictures[origin] if isinstance(origin, int) else read_image(origin[name])
        )
        return (
            picture,
            self._copied(contender, name, picture) if name in self.job.pictured else "",
            {},
        )

    def _fused(
        self, contender: Contender, settings: Fusion, name: str, pair: _Pair
    ) -> tuple[str, dict[str, Any]]:
        """The name of the fused file, which is made unless it is there, and the facts of that."""
        store, windows = self.stores[contender.key], self.job.windows[contender.reads_heat]
        pictures = Pictures(settings, store, self.job.pairs, windows, contender.folder.name)
        if record := pictures.finished(name):
            return pictures.file_name(name), dict(record.facts)
        store.claim(pictures.file_name(name))
        paths, origin = self.job.pairs[name], pictures.origin(name)
        require(file_digests(paths) == pair.digests, f"{name} changed while it was being read")
        made = pictures.fuse(prepare_shot(pair.shot, settings, windows[name]), self.memory)
        pictures.write(name, made, origin)
        if made.fused.dictionary is not None and name in self.job.pictured:
            store.write(f"{name}.npz", encode_dictionary(made.fused.dictionary))
        return pictures.file_name(name), made.facts

    def _copied(self, contender: Contender, name: str, picture: Pixels) -> str:
        """For the figures."""
        path = Path(f"{name}.png")
        levels, _ = as_levels(picture, contender.entry.method)
        self.stores[contender.key].write(path.name, encode_image(path, levels))
        return path.name
