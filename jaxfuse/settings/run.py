"""Settings of an evaluation: the data, what is compared and what is reported."""

import re
from dataclasses import dataclass, field
from typing import Any

from jaxfuse.errors import require, require_between, require_one_of
from jaxfuse.metrics.conventions import CONVENTIONS, OURS
from jaxfuse.metrics.registry import METRICS, find_metric
from jaxfuse.settings.fusion import Fusion


@dataclass
class Archive:
    """A zip that holds a data set, for when it is not under `data.root`."""

    url: str
    hash: str


@dataclass
class Data:
    """Two folders or glob patterns under `root`, infrared first, whose files pair by name."""

    name: str = "data"
    root: str = "${oc.env:JAXFUSE_DATA,.}"
    a: str = ""
    b: str = ""
    # What the tables call the two sources.
    sensors: list[str] = field(default_factory=lambda: ["infrared", "visible"])
    # Whether the first source is heat. It is the default of `method.thermal`.
    thermal: bool = True
    # The pairs to use; all if empty.
    only: list[str] = field(default_factory=list)
    # A folder, or a list of them, of other people's results: as <pair>_<method>.<ext>, as
    # <method>/<pair>.<ext>, or as <pair>.<ext> for one method, which takes the folder's name
    # unless it is given as {name: folder}. It may also hold <data set>/<method> folders, or the
    # reverse.
    published: Any = None
    # The same for those that come with the data set, for `published: ${data.results}`.
    results: Any = None
    # A folder of ground truths, named as the pairs are.
    truth: str | None = None
    # A folder of YOLO label files, named as the pairs are, and the class of people in them.
    labels: str | None = None
    person: int = 0
    archive: Archive | None = None
    # For the start of a path, a pattern of other places: the layout of its authors' download.
    aliases: dict[str, str] = field(default_factory=dict)
    # Whether a sweep passes over it if it is not there.
    optional: bool = False

    def __post_init__(self) -> None:
        require(self.a and self.b, "name the two sources' folders with --sources A B")
        require(len(set(self.sensors)) == len(self.sensors) == 2, "data.sensors needs two names")


@dataclass
class Detection:
    """Judging each picture by how well a detector finds the people of `data.labels` in it."""

    # "detr", or the dotted path of a `function(picture, **options) -> (boxes, scores)`.
    detector: str | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(
            self.detector is None or "." in self.target,
            f"detection.detector must be detr or module.function, not {self.detector!r}",
        )

    @property
    def target(self) -> str:
        return (
            "jaxfuse.pipeline.detection.detr.detect"
            if self.detector == "detr"
            else str(self.detector)
        )


@dataclass
class Report:
    title: str = ""
    note: str = ""
    # Which table is printed. "auto" is comparison for several data sets, frames for a small one,
    # and summary for a large one.
    show: str = "auto"
    # The baseline: a method, with or without its settings. By default the first.
    against: str | None = None
    # The metrics, data sets and methods to show, in order; all if empty.
    metrics: list[str] = field(default_factory=list)
    data: list[str] = field(default_factory=list)
    rows: list[str] = field(default_factory=list)
    # "rank", or a metric, to put the best first.
    sort: str | None = None
    # Decimals: one number, or {metric: number}.
    digits: Any = None
    # Whether means have their standard deviations. By default, only those of the summary do.
    deviations: bool | None = None
    # LaTeX labels are tab:<label>-<table>; by default with the folder's name.
    label: str = ""
    figures: bool = True
    # What is enlarged, as {pair: [left, top, width, height]} in pixels.
    crops: dict[Any, list[int]] = field(default_factory=dict)
    # The pairs that get rows and pictures. If empty, all get rows and the first two pictures.
    frames: list[str] = field(default_factory=list)
    # The methods in the pictures; all if empty.
    panels: list[str] = field(default_factory=list)
    # Published figures to set beside `frames`, by method.
    paper: dict[str, list[float]] = field(default_factory=dict)
    # For the bootstrap intervals of the detection table.
    resamples: int = 2000

    def __post_init__(self) -> None:
        require_between("report.resamples", self.resamples, 100, 100_000)
        require_one_of("report.show", self.show, ("auto", "comparison", "frames", "summary"))
        is_mapping = isinstance(self.digits, dict)
        for digits in self.digits.values() if is_mapping else [self.digits or 0]:
            require(digits in range(9), f"report.digits must be from 0 to 8, not {digits!r}")
        require(
            re.fullmatch(r"[\w:.-]*", self.label, re.ASCII), "report.label must be a plain word"
        )
        self.crops = {str(pair): crop for pair, crop in self.crops.items()}
        for pair, crop in self.crops.items():
            require(
                len(crop) == 4 and min(crop[:2]) >= 0 and min(crop[2:]) > 0,
                f"report.crops: {pair} needs [left, top, width, height], not {crop}",
            )

    @property
    def digits_by_metric(self) -> dict[str, int]:
        return self.digits if isinstance(self.digits, dict) else {}

    def pictured(self, pairs: list[str]) -> list[str]:
        """Those of a data set's pairs that the figures show."""
        asked = dict.fromkeys([*self.frames, *self.crops])
        return [name for name in asked if name in pairs] or pairs[:2]


@dataclass
class Cache:
    """Where jobs share dictionaries, codes and detections."""

    # By default, jaxfuse's folder in the user's cache.
    folder: str | None = None
    gigabytes: float = 2.0

    def __post_init__(self) -> None:
        require_between("cache.gigabytes", self.gigabytes, 0, 10**6)


@dataclass
class Run(Fusion):
    name: str = "run"
    # Set by the command from the other settings, so that each sweep has a folder of its own.
    tag: str = ""
    out: str = "outputs/${name}${tag}"
    data: Data = field(default_factory=lambda: Data(a="???", b="???"))
    # Further methods that sweeps leave as they are: {label: {method: name, option: value}}.
    compare: dict[str, Any] = field(default_factory=dict)
    # Keys of `METRICS` or `ANOMALY_METRICS`, or dotted paths of a user's `function(a, b, fused)`.
    metrics: list[str] = field(default_factory=lambda: list(METRICS.usual))
    # Whose way of computing them to follow, and how to score colour if not in their way.
    convention: str = OURS
    channels: str | None = None
    # The metric that a search improves; by default qabf, or else the first.
    objective: str | None = None
    detection: Detection = field(default_factory=Detection)
    cache: Cache = field(default_factory=Cache)
    shard: int = 0
    shards: int = 1
    report: Report = field(default_factory=Report)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.metrics, "metrics must name at least one metric")
        self.metrics = list(dict.fromkeys([*self.metrics, *filter(None, [self.objective])]))
        for key in self.metrics:
            find_metric(key)
        require_one_of("convention", self.convention, CONVENTIONS)
        self.channels = self.channels or CONVENTIONS[self.convention].channels
        require_one_of("channels", self.channels, ("luma", "mean"))
        require_between("shards", self.shards, 1, 10**6)
        require_between("shard", self.shard, 0, self.shards - 1)
        require(not self.dictionary.save, "dictionary.save belongs to `jaxfuse fuse`, not to a run")
        require(
            not (self.input.sequence and self.method.uses_dictionary),
            "a run learns a dictionary for each pair; to share one, set dictionary.path",
        )

    @property
    def aim(self) -> str:
        return self.objective or main_metric(self.metrics)

    def needs(self, what: str) -> bool:
        return any(find_metric(key).needs == what for key in self.metrics)


def main_metric(keys: list[str]) -> str:
    return "qabf" if "qabf" in keys else keys[0]
