"""Upgrade of stored plans that contain results of the hand-tuned `multiscale` and `refined`.

Those results cannot be computed again, so they are kept under names of their own.
"""

from collections.abc import Mapping
from typing import Any

LEGACY_SUFFIX = " (legacy)"
LEGACY_NOTE = (
    "A name with (legacy) is a stored result of jaxfuse 0.2.0 or earlier, in which multiscale was "
    "a hand-tuned rule, not the trained method."
)
# Every entry of the hand-tuned rule stores these removed settings, in both releases that had it.
_REMOVED_SETTINGS = {
    f"method.{name}"
    for name in ("gradient", "pooling", "inheritance", "sharpness", "infrared", "hot_favour")
}


def is_legacy_entry(name: str, settings: Mapping[str, Any]) -> bool:
    """Return whether an entry of an upgraded plan is a result of the hand-tuned rule.

    Args:
        name: The entry's method name.
        settings: The entry's settings, by their command-line keys.

    Returns:
        True if `rename_legacy_entries` has renamed the entry.
    """
    return name.endswith(LEGACY_SUFFIX) and settings.keys() >= _REMOVED_SETTINGS


def rename_legacy_entries(plan: dict[str, Any]) -> None:
    """Append `LEGACY_SUFFIX` to each name of the hand-tuned rule in a plan, in place.

    Args:
        plan: The JSON content of a plan of version 1 or 2. Names in its report settings, such as
            `against`, are renamed with the entries.
    """
    entries = [entry for entry in plan["entries"] if entry["settings"].keys() >= _REMOVED_SETTINGS]
    names = {entry["method"] for entry in entries}
    for entry in entries:
        entry["method"] += LEGACY_SUFFIX

    def rename_label(label: str) -> str:
        """A label is a name, optionally followed by `key=value` settings."""
        for name in names:
            settings = label.removeprefix(name)
            if label == name or (label.startswith(f"{name} ") and "=" in settings.split(" ")[1]):
                return name + LEGACY_SUFFIX + settings
        return label

    report = plan["report"]
    if report.get("against"):
        report["against"] = rename_label(report["against"])
    for key in ("rows", "panels"):
        report[key] = [rename_label(label) for label in report.get(key, [])]
    report["paper"] = {rename_label(name): row for name, row in report.get("paper", {}).items()}
