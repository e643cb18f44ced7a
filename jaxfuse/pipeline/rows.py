"""A run's folder: its plan, and one file for each row, so that no failure can harm another row."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from jaxfuse.atomic import atomic_path
from jaxfuse.errors import require
from jaxfuse.metrics.registry import ANOMALY_METRICS, METRICS
from jaxfuse.pipeline.migrations import rename_legacy_entries
from jaxfuse.settings.run import Report, main_metric

PLAN_FORMAT, ROW_FORMAT = "jaxfuse-plan", "jaxfuse-row"
VERSIONS = {PLAN_FORMAT: 3, ROW_FORMAT: 1}
UNFINISHED = "not finished"
# A source stands in the tables as its sensor's name and this word.
UNCHANGED = "unchanged"
# In the order of the tables.
KINDS = ("compared", "method", "published", "source")

Row = dict[str, Any]
# The name of a job's method in the registry, and its nested settings.
JobSettings = dict[str, Any]


@dataclass
class Entry:
    """One contender with one setting: a line of the summary. `rows` maps pairs to row ids."""

    method: str
    kind: str
    settings: dict[str, Any]
    optimises: list[str] = field(default_factory=list)
    rows: dict[str, str] = field(default_factory=dict)


@dataclass
class Plan:
    """Every row that the command set out to make, which is how a report knows what is missing."""

    command: str
    metrics: list[str]
    report: Report
    entries: list[Entry]
    problems: list[str]
    # Version 1 has none of these three.
    lower_is_better: list[str] = field(default_factory=lambda: ["qcv"])
    jobs: list[JobSettings] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    version: int = VERSIONS[PLAN_FORMAT]

    @property
    def main_metric(self) -> str:
        return main_metric(self.metrics)

    def heading(self, key: str) -> str:
        metric = METRICS.get(key) or ANOMALY_METRICS.get(key)
        label = metric.label if metric else key
        return f"{label} {'↓' if key in self.lower_is_better else '↑'}"


def _write(path: Path, kind: str, content: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps({"format": kind, "version": VERSIONS[kind], **content}, indent=1)
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")


def _read(path: Path, kind: str) -> dict[str, Any] | None:
    """None if the file is absent or damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return None
    if not isinstance(content, dict) or content.pop("format", None) != kind:
        return None
    version = content.get("version")
    require(
        version in range(1, VERSIONS[kind] + 1),
        f"{path} has format version {version}: upgrade jaxfuse to read it",
    )
    return content


def write_plan(folder: Path, plan: Plan) -> None:
    _write(folder / "plan.json", PLAN_FORMAT, asdict(plan))


def read_plan(folder: Path) -> Plan | None:
    if (content := _read(folder / "plan.json", PLAN_FORMAT)) is None:
        return None
    if content["version"] < 3:
        rename_legacy_entries(content)
    content["entries"] = [Entry(**entry) for entry in content["entries"]]
    content["report"] = Report(**content["report"])
    return Plan(**content)


def write_row(folder: Path, row_id: str, row: Row) -> None:
    """A row that has come out as before is left as it is."""
    path = folder / "rows" / f"{row_id}.json"
    before = _read(path, ROW_FORMAT) or {}
    result_keys = "scores", "picture_digest", "detection", "anomaly_responses"
    if any(before.get(key) != row.get(key) for key in result_keys):
        _write(path, ROW_FORMAT, row)
    _failure_path(folder, row_id).unlink(missing_ok=True)


def read_row(folder: Path, row_id: str) -> Row | None:
    """None also for a row that has since failed, or is to be made again."""
    if _failure_path(folder, row_id).exists():
        return None
    return _read(folder / "rows" / f"{row_id}.json", ROW_FORMAT)


def _failure_path(folder: Path, row_id: str) -> Path:
    return folder / "failures" / f"{row_id}.txt"


def write_failure(folder: Path, row_id: str, cause: str) -> None:
    path = _failure_path(folder, row_id)
    # On a full disk the row is still reported as missing, only without its cause.
    with suppress(OSError):
        path.parent.mkdir(exist_ok=True)
        path.write_text(cause, encoding="utf-8", errors="replace")


def mark_outdated(folder: Path, row_id: str) -> None:
    if read_row(folder, row_id):
        _failure_path(folder, row_id).parent.mkdir(exist_ok=True)
        _failure_path(folder, row_id).write_text(UNFINISHED, encoding="utf-8")


def read_failure(folder: Path, row_id: str) -> str:
    with suppress(OSError):
        if cause := _failure_path(folder, row_id).read_text(encoding="utf-8"):
            return cause
    return UNFINISHED
