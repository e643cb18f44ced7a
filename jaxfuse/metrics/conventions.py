"""Whose way of computing the metrics to follow. docs/metrics.md lists every difference."""

from collections.abc import Mapping
from typing import NamedTuple


class Convention(NamedTuple):
    # How colour is scored, unless the user says otherwise.
    channels: str
    # For a table of such scores.
    caption: str


OURS = "jaxfuse"
CONVENTIONS: Mapping[str, Convention] = {
    OURS: Convention("luma", "Scores follow jaxfuse's conventions."),
    "cddfuse": Convention("luma", "Scores follow CDDFuse's conventions."),
    "vifb": Convention("mean", "Scores follow VIFB's conventions."),
}
