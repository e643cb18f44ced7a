"""Li, Kang and Hu, "Image fusion with guided filtering" (2013).

Each source is split into a base and a detail layer. The most salient source wins each pixel, and
a guided filter aligns those wins with that source's edges: widely for the base layer, narrowly
for the detail.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxfuse.core.executor import Executor
from jaxfuse.core.filters import gaussian
from jaxfuse.methods.shared.base import Call, Fused, Method, Stack, State
from jaxfuse.methods.shared.coefficients import TIE

BASE_RADIUS = 15
SALIENCY_TAPS = gaussian(11, sigma=5) / gaussian(11, sigma=5).sum()


@dataclass
class Guided(Method):
    name: str = "guided"
    base_radius: int = 45
    base_eps: float = 0.3
    detail_radius: int = 7
    detail_eps: float = 1e-6

    def __post_init__(self) -> None:
        for layer in ("base", "detail"):
            self._require_between(f"{layer}_radius", 1, 1000)
            self._require_between(f"{layer}_eps", 1e-12, 1000)

    def fuse(self, stack: Stack, state: State, call: Call) -> Fused:
        on, xp = call.on, call.on.xp
        # A local variance must resolve detail_eps, so squares are taken about mid-grey.
        sources = xp.asarray(stack, on.precise) - 0.5
        x = xp.pad(sources, ((0, 0), (1, 1), (1, 1)), "reflect")
        around = x[:, :-2, 1:-1] + x[:, 2:, 1:-1] + x[:, 1:-1, :-2] + x[:, 1:-1, 2:]
        saliency = xp.stack([on.blur(plane, SALIENCY_TAPS) for plane in abs(around - 4 * sources)])
        wins = (saliency >= saliency.max(axis=0, keepdims=True) - TIE).astype(on.precise)
        bases = xp.stack([_box_mean(on, source, BASE_RADIUS) for source in sources])
        base = _shares(on, wins, sources, self.base_radius, self.base_eps)
        detail = _shares(on, wins, sources, self.detail_radius, self.detail_eps)
        fused = 0.5 + (base * bases + detail * (sources - bases)).sum(0)
        return Fused(fused.clip(0, 1).astype(np.float32), xp.asarray(detail, np.float32))


def _box_mean(on: Executor, plane: Any, radius: int) -> Any:
    return on.blur(plane, np.full(2 * radius + 1, 1 / (2 * radius + 1)))


def _shares(on: Executor, wins: Any, guides: Any, radius: int, eps: Any) -> Stack:
    def mean(plane: Any) -> Any:
        return _box_mean(on, plane, radius)

    def filtered(won: Any, guide: Any) -> Any:
        guide_mean, won_mean = mean(guide), mean(won)
        variance = (mean(guide**2) - guide_mean**2).clip(0)
        slope = (mean(guide * won) - guide_mean * won_mean) / (variance + eps)
        return mean(slope) * guide + mean(won_mean - slope * guide_mean)

    # The filter overshoots at edges, and can leave every weight at zero or below.
    weights = on.xp.stack(list(map(filtered, wins, guides))).clip(1e-12, 1)
    return weights / weights.sum(0, keepdims=True)
