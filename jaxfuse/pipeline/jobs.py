"""What one job has to do: each contender on each pair, named by a hash of all that decides it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from jaxfuse.errors import InputError, require
from jaxfuse.images.files import holds_8_bits
from jaxfuse.keys import code_digest, digest, file_digests, file_name
from jaxfuse.methods import NAMES, method_kind
from jaxfuse.metrics.conventions import OURS
from jaxfuse.pipeline import released
from jaxfuse.pipeline.datasets import find_pairs, find_published, find_truths
from jaxfuse.pipeline.detection.labels import Box, find_people
from jaxfuse.pipeline.pictures import Pairs, PairWindows
from jaxfuse.pipeline.rows import UNCHANGED, Entry
from jaxfuse.pipeline.sequence import sequence_windows
from jaxfuse.plugins import is_plugin
from jaxfuse.settings.fusion import Fusion, from_keywords
from jaxfuse.settings.parsing import flatten
from jaxfuse.settings.run import Run

# The anomaly test takes at most this many pairs of a data set, and six trials cover every radius
# and sign once. A method that learns a dictionary takes seconds per fusion, so it gets fewer pairs.
ANOMALY_PAIR_COUNT, ANOMALY_TRIALS_PER_PAIR, SLOW_ANOMALY_PAIR_COUNT = 10, 6, 3


class DetectionError(InputError):
    """Bad labels or a bad detector. It stops a whole sweep, whose other jobs may take hours."""


@dataclass
class Contender:
    """An entry, and where its pictures come from: a fusion, files, or the source at an index."""

    entry: Entry
    origin: Fusion | dict[str, Path] | int
    # Of all that decides its pictures, but for the pair.
    key: str
    # By pair, for the pairs that the anomaly test uses.
    anomaly_trial_counts: dict[str, int] = field(default_factory=dict)

    @property
    def reads_heat(self) -> bool:
        return isinstance(self.origin, Fusion) and self.origin.method.reads_heat

    @property
    def folder(self) -> Path:
        return Path("fused", f"{file_name(self.entry.method)}-{self.key[:8]}")


@dataclass
class Job:
    run: Run
    pairs: Pairs
    # By whether the first source is read as heat.
    windows: dict[bool, PairWindows]
    # Empty without a detector.
    people: dict[str, list[Box]]
    contenders: list[Contender]
    problems: list[str]
    # Each is empty unless a metric needs it: a pair's ground truth, and the frame before it.
    truths: dict[str, Path]
    earlier: dict[str, str]

    @property
    def share(self) -> list[str]:
        """The pairs of this shard."""
        return list(self.pairs)[self.run.shard :: self.run.shards]

    @property
    def pictured(self) -> list[str]:
        return self.run.report.pictured([*self.pairs])

    def own_rows(self, contenders: Sequence[Contender] | None = None) -> list[str]:
        """The row ids of this shard."""
        entries = (c.entry for c in (self.contenders if contenders is None else contenders))
        return [entry.rows[name] for entry in entries for name in self.share if name in entry.rows]

    def rows_with_plugins(self) -> list[str]:
        """We cannot see what a user's function depends on, so each command makes these again."""
        judged = any(map(is_plugin, [*self.run.metrics, self.run.detection.detector]))
        return self.own_rows(
            [
                contender
                for contender in self.contenders
                if judged
                or (isinstance(contender.origin, Fusion) and contender.origin.method.has_plugin)
            ]
        )


def plan_job(run: Run, folder: Path) -> Job:
    """The job's work on the whole data set, whichever shard of it this job takes."""
    pairs, problems = find_pairs(run.data)
    people = _people(run, pairs)
    published, strays = find_published(run.data, pairs)
    viewing = {"data": run.data.name, "channels": run.channels} | flatten(run.input, "input.")
    contenders = _contenders(run, published, viewing)
    windows: dict[bool, PairWindows] = {
        heat: sequence_windows(pairs, run.input, heat=heat, progress=False)
        for heat in {contender.reads_heat for contender in contenders}
    }
    for name in run.data.only:
        require(name in pairs, f"{run.data.name} has no pair {name!r}; the first is {min(pairs)!r}")
    pairs = {name: pairs[name] for name in run.data.only or pairs}

    truths = find_truths(run.data, pairs) if run.needs("truth") else {}
    earlier = {late: early for early, late in itertools.pairwise(pairs) if run.needs("previous")}

    judging = {f"detection.{key}": value for key, value in vars(run.detection).items()}
    judging |= {"data.labels": run.data.labels, "data.person": run.data.person} if people else {}
    for contender in contenders:
        entry, files = contender.entry, contender.origin
        entry.settings = entry.settings | judging | {"convention": run.convention}
        # The key of 0.1.0 holds the channels.
        scoring = [] if _keeps_released_key(contender, viewing, pairs, folder) else [run.channels]
        scoring += [run.convention] * (run.convention != OURS)
        contender.anomaly_trial_counts = _plan_anomaly_trials(run, contender, [*pairs])
        for name, paths in pairs.items():
            if isinstance(files, dict) and name not in files:
                strays.append(f"{entry.method} has no fused image for {name}")
                continue
            inputs = [name, file_digests(paths), windows[contender.reads_heat][name], run.metrics]
            (own,) = file_digests([files[name] if isinstance(files, dict) else None])
            judge: list[Any] = [run.detection, people[name]] if people else []
            judge += file_digests([truths[name]]) if name in truths else []
            judge += filter(None, [contender.anomaly_trial_counts.get(name)])
            entry.rows[name] = digest([inputs, contender.key, own, *scoring, *judge])
        alone = dict(entry.rows)
        entry.rows |= {n: digest([alone[n], alone.get(earlier[n])]) for n in alone if n in earlier}
    return Job(run, pairs, windows, people, contenders, problems + strays, truths, earlier)


def _plan_anomaly_trials(run: Run, contender: Contender, names: list[str]) -> dict[str, int]:
    """Return trial counts for evenly spaced pairs. A slow method gets a subset of the trials."""
    fusion = contender.origin
    if not (run.needs("method") and run.data.thermal and isinstance(fusion, Fusion)):
        return {}

    def sample_evenly(items: list[str], max_count: int) -> list[str]:
        count = min(len(items), max_count)
        return [items[index * len(items) // count] for index in range(count)]

    names = sample_evenly(names, ANOMALY_PAIR_COUNT)
    if fusion.method.uses_dictionary:
        return dict.fromkeys(sample_evenly(names, SLOW_ANOMALY_PAIR_COUNT), ANOMALY_TRIALS_PER_PAIR)
    return {name: ANOMALY_TRIALS_PER_PAIR * (ANOMALY_PAIR_COUNT // len(names)) for name in names}


def _contenders(
    run: Run, published: dict[str, dict[str, Path]], viewing: dict[str, Any]
) -> list[Contender]:
    fusions = [("compared", _compared(run, *item)) for item in run.compare.items()]
    common = {key: viewing[key] for key in ("data", "channels")}
    contenders = []
    for kind, fusion in [*fusions, ("method", run)]:
        settings, method = fusion.effective(), fusion.method
        entry = Entry(method.name, kind, common | settings, list(method.optimises))
        key = [run.data.name, method.kind, settings, file_digests(fusion.get_model_paths())]
        contenders.append(Contender(entry, fusion, digest([*key, code_digest()])))

    others: list[tuple[str, str, Any]] = [(n, "published", f) for n, f in published.items()]
    others += [(f"{sensor} {UNCHANGED}", "source", n) for n, sensor in enumerate(run.data.sensors)]
    for name, kind, origin in others:
        key = [name, kind, viewing, code_digest()]
        contenders.append(Contender(Entry(name, kind, viewing), origin, digest(key)))
    return contenders


def _compared(run: Run, label: str, options: Any) -> Fusion:
    require(isinstance(options, dict), f"compare.{label} must look like {{method: wavelet}}")
    options = dict(options)
    method = options.pop("method", label)
    inherited: dict[str, Any] = {"name": label, "seed": run.seed}
    if method in NAMES and hasattr(method_kind(method), "thermal"):
        inherited["thermal"] = run.data.thermal
    fusion = from_keywords(method, inherited | options)
    return replace(fusion, input=run.input, output=run.output)


def _people(run: Run, pairs: Pairs) -> dict[str, list[Box]]:
    if not run.detection.detector:
        return {}
    from jaxfuse.pipeline.detection.detectors import find_detector

    try:
        people = find_people(run.data, pairs)
        find_detector(run.detection)
    except InputError as error:
        raise DetectionError(error) from error
    return people


def _keeps_released_key(
    contender: Contender, viewing: dict[str, Any], pairs: Pairs, folder: Path
) -> bool:
    """Take over the work of 0.1.0, if it is here. It scaled deeper files in another way."""
    key = released.contender_key(
        contender.entry.kind, contender.entry.method, viewing, contender.origin
    )
    if not (key and (folder / replace(contender, key=key).folder).is_dir()):
        return False
    if is_current := all(holds_8_bits(path) for paths in pairs.values() for path in paths):
        contender.key = key
    return is_current
