"""`multiscale`, then Adam on a smooth Q^AB/F, tied to that starting image.

It optimises the score that it is judged by, so its Q^AB/F proves nothing about its quality.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxfuse.core.curves import smoothstep
from jaxfuse.core.executor import Windows
from jaxfuse.core.patches import overlap_add, windows_of
from jaxfuse.core.storage import stored
from jaxfuse.losses import kept_strength, smooth_edges
from jaxfuse.methods.multiscale import Multiscale
from jaxfuse.methods.shared.base import Call, Fused, Stack, State
from jaxfuse.metrics.edges import Edges

Bordered = Float[Array, "planes rows columns"]

# Q^AB/F, the step size and the tie are all in grey levels.
WHITE = 255
# Tiles bound the memory, and let all image sizes share one compiled program.
TILE, OVERLAP = 128, 4
# The score is flat where an edge is lost. This much of a linear one still pulls it back.
PULL = 0.3
# The part of an edge that counts as lost beyond the wrap of its angle, and the width of that step.
WRAP_COST, WRAP_WIDTH = 0.7, 4.0
# Strong edges may move this many times as far as usual ones; more leaves specks and dark rims.
MOST_FREEDOM = 2.0


@dataclass
class Refined(Multiscale):
    """The settings of `multiscale` make the starting image."""

    name: str = "refined"
    steps: int = 100
    step_size: float = 2.0
    tie: float = 0.0004

    def __post_init__(self) -> None:
        super().__post_init__()
        self._require_between("steps", 1, 10_000)
        self._require_between("step_size", 0, 255)
        self._require_between("tie", 0, 1000)

    @property
    def optimises(self) -> tuple[str, ...]:
        return super().optimises or ("qabf", "qabf_a", "qabf_b")

    @property
    def stays_on_device(self) -> bool:
        return False

    def fuse(self, stack: Stack, state: State, call: Call) -> Fused:
        xp, start = call.on.xp, super().fuse(stack, state, call)
        # Heat may reach far beyond 0–1.
        sources = xp.clip(stack if state.sources is None else state.sources, 0, 1)
        planes = xp.concatenate([sources, xp.asarray(start.picture)[None]])
        windows = Windows(TILE, TILE - OVERLAP, border=1, mode="symmetric")
        tiles = call.on.tiles(planes.shape[1:], windows, 1)
        usual = tiles.solve(_strengths, None, tiles.cut(planes))[0].mean()
        ascent = _Ascent(_Steps(self.steps), self.step_size, self.tie, usual)
        fused, _ = tiles.solve(_ascend_in_windows, ascent, tiles.cut(planes))
        return start._replace(picture=fused.clip(0, 1))


@jax.tree_util.register_static
class _Steps(int):
    """A number that shapes the compiled program."""


class _Ascent(NamedTuple):
    steps: _Steps
    step_size: Float[ArrayLike, ""]
    tie: Float[ArrayLike, ""]
    usual_strength: Float[ArrayLike, ""]


def _in_windows(function: Any, planes: Bordered) -> tuple[Float[Array, "rows-2 columns-2"], None]:
    """The sum of the function's overlapping results, so that one piece gives what tiles give."""
    windows = windows_of(planes, TILE + 2, TILE - OVERLAP)
    each = jnp.moveaxis(windows, 0, 2).reshape(-1, len(planes), TILE + 2, TILE + 2)
    results = function(each[0]) if len(each) == 1 else jax.lax.map(function, each)
    return overlap_add(results.reshape(*windows.shape[1:3], -1), TILE, TILE - OVERLAP), None


def _strengths(_: None, planes: Bordered) -> tuple[Array, None]:
    return _in_windows(_strength, planes)


def _ascend_in_windows(ascent: _Ascent, planes: Bordered) -> tuple[Array, None]:
    return _in_windows(lambda window: _ascend(ascent, window), planes)


def _strength(planes: Bordered) -> Float[Array, "rows-2 columns-2"]:
    """The sources' total edge strength."""
    return smooth_edges(WHITE * planes[:-1]).strength.sum(0)


def _local_mean(plane: Float[Array, "height width"]) -> Float[Array, "height+2 width+2"]:
    padded = jnp.pad(plane, 2, "edge")
    tall = padded[:-2] + padded[1:-1] + padded[2:]
    return (tall[:, :-2] + tall[:, 1:-1] + tall[:, 2:]) / 9


def _distance(
    change: Float[Array, "height width"], freedom: Float[Array, "height width"]
) -> Float[Array, ""]:
    """The size of the change and of its slopes; the slopes keep it from ringing."""
    down, across = change[1:] - change[:-1], change[:, 1:] - change[:, :-1]
    terms = change**2 / freedom, down**2 / freedom[1:], across**2 / freedom[:, 1:]
    return jnp.stack([term.sum() for term in terms]).sum()


def _wrapped(source: Edges, fused: Edges) -> Float[Array, "height width"]:
    """Near 1 where the score loses a level edge, because the two angles lie at opposite ends."""

    def lean(edges: Edges) -> Array:
        """About the Sobel slope across the edge. The score counts zero as positive."""
        return edges.strength * (jnp.sign(edges.angle) * jnp.pi / 2 - edges.angle) + 0.5

    along = jnp.sign(lean(source)) * lean(fused) / WRAP_WIDTH
    is_level = smoothstep(jnp.abs(source.angle), jnp.pi / 4, 3 * jnp.pi / 8)
    return is_level * (1 - along * jax.lax.rsqrt(1 + along**2)) / 2


def _ascend(ascent: _Ascent, planes: Bordered) -> Float[Array, "rows-2 columns-2"]:
    """`planes` are the sources and then the starting image."""
    import optax  # here, so that the other methods start without it

    *sources, start = WHITE * planes
    edges, steps = [smooth_edges(source) for source in sources], int(ascent.steps)

    # Flat areas move little, since any change there shows.
    relative_strength = _local_mean(_strength(planes)) / ascent.usual_strength
    freedom = stored(jnp.minimum(relative_strength, MOST_FREEDOM))

    def loss(fused: Array, wrap_cost: float = WRAP_COST) -> Array:
        ours = stored(smooth_edges(fused))
        kept = sum(
            (
                kept_strength(source, ours, pull=PULL) * (1 - wrap_cost * _wrapped(source, ours))
            ).sum()
            for source in edges
        )
        return ascent.tie * _distance(fused - start, freedom) - kept / ascent.usual_strength

    adam = optax.scale_by_adam(0.8, 0.99, eps_root=1e-6)

    def advance(carry: tuple[Array, Any], rate: Any) -> tuple[tuple[Array, Any], None]:
        fused, state = carry
        # optax counts its steps in an integer, which it mixes with floats.
        with jax.numpy_dtype_promotion("standard"):
            update, state = adam.update(stored(jax.grad(loss)(fused)), state)
        return (jnp.clip(fused - rate * freedom * update, 0, WHITE), state), None

    rates = ascent.step_size * (1 - jnp.arange(steps, dtype=jnp.float32) / steps)
    (fused, _), _ = jax.lax.scan(advance, (start, adam.init(start)), rates)
    # Adam jitters round an optimum, such as that of identical sources.
    return jnp.where(loss(fused, 0) < loss(start, 0), fused, start)[1:-1, 1:-1] / WHITE
