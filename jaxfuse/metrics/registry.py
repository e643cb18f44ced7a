"""The registry of metrics: every function in this package that is marked with `metric`."""

import functools
import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxfuse.errors import require
from jaxfuse.metrics.conventions import OURS
from jaxfuse.plugins import is_plugin, load_plugin, plugin_name


class Metric(NamedTuple):
    label: str
    higher_is_better: bool
    # From three `Plane`s, the two sources and the fused image, to a scalar. Any further sources
    # follow them, and what it needs is a keyword: a list of planes.
    function: Callable[..., Any]
    # Decimals for a table.
    digits: int = 3
    # "truth", or "previous": the same arguments, one frame earlier. "method" is only for
    # `ANOMALY_METRICS`.
    needs: str | None = None
    # Whether it is defined for more than two sources.
    takes_more: bool = False
    # Whether it sees R, G and B side by side, as one plane, where others see them in turn.
    joins_channels: bool = False


class _Registry(Mapping[str, Metric]):
    """It imports the metrics, and so JAX, when it is first read."""

    # Those that are scored unless others are asked for, in the order of the tables.
    usual = (
        *("qabf", "qabf_a", "qabf_b", "qcb", "qcv", "vif", "ssim", "mi"),
        *("scd", "cc", "psnr", "entropy", "sd", "sf", "ag", "target"),
    )

    @functools.cached_property
    def _metrics(self) -> dict[str, Metric]:
        for module in pkgutil.iter_modules(importlib.import_module(__package__).__path__):
            importlib.import_module(f"{__package__}.{module.name}")
        return {key: _marked[key] for key in (*self.usual, *_marked)}

    def __getitem__(self, key: str) -> Metric:
        return self._metrics[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._metrics)

    def __len__(self) -> int:
        return len(self._metrics)


def _compute_percentile(percent: float, responses: Sequence[float]) -> float:
    import numpy as np  # listing the metrics must not import NumPy

    return float(np.percentile(responses, percent))


_marked: dict[str, Metric] = {}
_variants: dict[tuple[str, str], dict[str, Any]] = {}
METRICS = _Registry()
# Only a run scores these, because the anomaly test calls the method itself. Their functions take
# the responses of the test's trials instead of planes.
ANOMALY_METRICS = {
    key: Metric(label, True, functools.partial(_compute_percentile, percent), 2, needs="method")
    for key, label, percent in (
        ("anomaly_p10", "Anomaly p10", 10),
        ("anomaly_median", "Anomaly median", 50),
    )
}


def metric(
    label: str, *, higher_is_better: bool = True, digits: int = 3, needs: str | None = None
) -> Callable[[Any], Any]:
    """Register a function under its own name. It allows further sources by taking `*more`."""

    def mark(function: Any) -> Any:
        takes_more = "more" in inspect.signature(function).parameters
        entry = Metric(label, higher_is_better, function, digits, needs, takes_more)
        _marked[function.__name__] = entry
        return function

    return mark


def variant(key: str, *conventions: str, **changes: Any) -> Callable[[Any], Any]:
    """Register a function that takes the place of a metric's own under these conventions."""

    def mark(function: Any) -> Any:
        _variants.update({(key, name): {"function": function, **changes} for name in conventions})
        return function

    return mark


def default_keys(sources: int = 2, truth: bool = False, previous: bool = False) -> list[str]:
    """The usual metrics that allow so many sources, and those whose need is met."""
    usual = [key for key in METRICS.usual if sources == 2 or METRICS[key].takes_more]
    met = ["truth"] * truth + ["previous"] * previous
    return [*usual, *(key for need in met for key, one in METRICS.items() if one.needs == need)]


def usable_metric(key: Any, convention: str, sources: int, truth: bool) -> Metric:
    """As `find_metric`, but it refuses one that these inputs cannot serve."""
    found, name = find_metric(key, convention), plugin_name(key)
    require(found.needs != "method", f"{name} calls the fusion method: use `jaxfuse run`")
    require(sources == 2 or found.takes_more, f"{name} is defined for two sources, not {sources}")
    require(truth or found.needs != "truth", f"{name} needs a ground truth, and none was given")
    return found


def find_metric(key: Any, convention: str = OURS) -> Metric:
    """By its key; or a user's function of float32 planes in 0–1, given as it is or by its path."""
    if not is_plugin(key):
        known = {**METRICS, **ANOMALY_METRICS}
        require(key in known, f"unknown metric {key!r}; choose from {', '.join(known)}")
        return known[key]._replace(**_variants.get((key, convention), {}))
    function = load_plugin("metrics", key, arguments=3)

    def on_levels(*planes: Any) -> Any:
        return function(*(plane.levels.astype("float32") / 255 for plane in planes))

    return Metric(plugin_name(key), bool(getattr(function, "higher_is_better", True)), on_levels)
