"""Scores of a fused image against its two sources. docs/metrics.md gives the conventions.

Each key of `METRICS` is also a function here. Names load on first use.

>>> import numpy as np
>>> from jaxfuse import metrics
>>> ramp = np.linspace(0, 1, 1024).reshape(32, 32)
>>> round(metrics.cc(ramp, ramp, 1 - ramp), 6)
-1.0
"""

from importlib import import_module
from typing import Any

from jaxfuse.metrics.conventions import CONVENTIONS
from jaxfuse.metrics.registry import METRICS, Metric

__all__ = ["CONVENTIONS", "METRICS", "Metric", "Scorer", "qabf_map", *METRICS.usual]


def __getattr__(name: str) -> Any:
    if name.startswith("_") or name not in (*__all__, *METRICS):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    scoring = import_module("jaxfuse.pipeline.scoring")
    return scoring.metric_function(name) if name in METRICS else getattr(scoring, name)


def __dir__() -> list[str]:
    return sorted({*__all__, *METRICS})
