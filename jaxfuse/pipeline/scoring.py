"""From the arrays that users pass to the 8-bit planes that every metric scores, and its score."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import ArrayLike, Float

from jaxfuse import execute
from jaxfuse.core.executor import WHOLE, Executor
from jaxfuse.core.tracing import is_traced, namespace, surely
from jaxfuse.errors import InputError, require, require_one_of
from jaxfuse.execute import executor_for
from jaxfuse.execute.resident import OneCanvas
from jaxfuse.images.arrays import Image, Pixels, as_image
from jaxfuse.images.results import as_levels
from jaxfuse.images.settings import Input
from jaxfuse.images.sources import prepare
from jaxfuse.metrics import edge_transfer
from jaxfuse.metrics.channels import Channels, by_channel, channel_scores, split
from jaxfuse.metrics.conventions import CONVENTIONS, OURS
from jaxfuse.metrics.planes import Plane
from jaxfuse.metrics.registry import METRICS, Metric, default_keys, usable_metric
from jaxfuse.plugins import is_plugin, plugin_name
from jaxfuse.settings.fusion import from_keywords

# In black areas it needs float64, which only the host has.
HOST_ONLY = ("qcb",)


class Scorer:
    """Scores fused images against their sources, whose part of the work is done once, on first use.

    Args:
        ir: The infrared image, or any first source, as `jaxfuse.fuse` takes it.
        vis: The visible image, or any second source.
        channels: "luma" scores colour on its luma; "mean" averages the scores of R, G and B.
            By default, the convention decides.
        convention: "jaxfuse", "cddfuse" or "vifb": whose way of computing the metrics to follow.
        truth: The ideal result, for `truth_psnr` and `truth_ssim`. It is read as a fused image is.
        more: Any further sources.
        options: the `input_` options of `jaxfuse.fuse`, such as `input_align_to=2`.

    >>> ir, vis = np.eye(32), np.ones((32, 32))
    >>> Scorer(ir, vis).score(ir, ["target", "cc"])
    {'target': 1.0, 'cc': 0.5}
    """

    # The stored work takes about 100 bytes a pixel, so on larger images it is done again instead.
    _most_pixels_stored = 2**23

    def __init__(
        self,
        ir: Any,
        vis: Any,
        channels: str | None = None,
        *,
        convention: str = OURS,
        truth: Any = None,
        more: Sequence[Any] = (),
        input: Input | None = None,
        names: Sequence[object] = ("the infrared image", "the visible image"),
        **options: Any,
    ) -> None:
        require_one_of("convention", convention, CONVENTIONS)
        channels = CONVENTIONS[convention].channels if channels is None else channels
        require_one_of("channels", channels, ("luma", "mean"))
        for keyword in options:
            require(keyword.startswith("input"), f"a metric has no option {keyword!r}")
        input = from_keywords("average", options).input if options else input or Input()
        require(isinstance(more, list | tuple), "more must be a list of further sources")
        given = ir, vis, *more
        self._channels, self._convention = channels, convention
        self._names = [
            *map(str, names),
            *(f"source {n + 1}" for n in range(len(names), len(given))),
        ]
        images = [
            as_image(x, name, input.nodata) for x, name in zip(given, self._names, strict=True)
        ]
        # Each source as 8-bit grey or RGB, which is how every metric sees it.
        self.pictures = _pictures(given, images, input, self._names)
        both = zip((image.pixels for image in images), self.pictures, strict=True)
        self._raw = [(x.copy(), shown) for x, shown in both if x.dtype != np.uint8]
        self._is_valid = _has_no_nan([x.pixels for x in images if is_traced(x.pixels)])
        self._truth: list[Pixels] = []
        if truth is not None:
            picture, self._is_valid = self._checked(truth, "the truth")
            self._truth = [picture.copy()]
        self._stored: list[Channels] = []

    def score(
        self,
        fused: Any,
        keys: Any = None,
        name: object = "the fused image",
        previous: "tuple[Scorer, Any] | None" = None,
    ) -> dict[str, Any]:
        """The metrics in `keys`, in that order; by default, the usual ones.

        A key may also be a user's `function(a, b, fused)` of float32 planes in 0–1. `previous` is
        the scorer and the fused image of the frame before; without it, `flicker` is left out.
        """
        count, has_truth = len(self.pictures), bool(self._truth)
        keys = [keys] if isinstance(keys, str) or callable(keys) else keys
        keys = default_keys(count, has_truth, bool(previous)) if keys is None else list(keys)
        found = {plugin_name(k): usable_metric(k, self._convention, count, has_truth) for k in keys}
        metrics = {key: one for key, one in found.items() if previous or one.needs != "previous"}
        picture, is_valid = self._checked(fused, str(name))
        earlier: list[Pixels] = []
        if previous and any(one.needs == "previous" for one in metrics.values()):
            earlier, was_valid = self._earlier(*previous, str(name))
            is_valid &= was_valid

        on, values = _executor(self.pictures, self._truth, picture, earlier), {}
        if isinstance(on, OneCanvas):
            apart = {*HOST_ONLY, *map(plugin_name, filter(is_plugin, keys))}
            together = tuple(item for item in metrics.items() if item[0] not in apart)
            extras = {"truth": self._truth, "previous": earlier}
            values = _in_one_call(
                together, self._channels, _ordered(self.pictures, picture), extras
            )
        if rest := [key for key in metrics if key not in values]:
            planes, truth = self._planes(picture, on)
            needed = {"truth": truth, "previous": [split(x, self._channels, on) for x in earlier]}
            values |= {key: channel_scores(metrics[key], planes, needed) for key in rest}
        return {key: _mean(key, values[key], is_valid) for key in metrics}

    def qabf_map(self, fused: Any) -> Float[ArrayLike, "height width"]:
        """The part of the sources' edge strength that each pixel keeps; 0 where they have none."""
        picture, _ = self._checked(fused, "the fused image")
        each = by_channel(self._planes(picture, _executor(self.pictures, picture))[0])
        return sum(edge_transfer.qabf_map(*planes) for planes in each) / len(each)

    def _checked(self, result: Any, name: str) -> tuple[Pixels, Any]:
        """Its 8-bit picture, and whether all traced values are valid."""
        picture, is_valid = self._picture(result, name)
        _require_same_size({self._names[1]: self.pictures[1], name: picture})
        return picture, is_valid & self._is_valid

    def _earlier(self, scorer: "Scorer", fused: Any, name: str) -> tuple[list[Pixels], Any]:
        require(
            len(scorer.pictures) == len(self.pictures),
            f"{name} has {len(self.pictures)} sources, and the frame before {len(scorer.pictures)}",
        )
        picture, is_valid = scorer._checked(fused, "the frame before")
        _require_same_size({"the frame before": picture, name: self.pictures[1]})
        return _ordered(scorer.pictures, picture), is_valid

    def _picture(self, fused: Any, name: str) -> tuple[Pixels, Any]:
        """A source given as the fused image is seen as that source is, whatever its units."""
        pixels = as_image(fused, name).pixels if self._raw and not is_traced(fused) else fused
        twins = [
            (namespace(raw, pixels).array_equal(raw, pixels), shown)
            for raw, shown in self._raw
            if raw.shape == pixels.shape == shown.shape
        ]
        if found := [shown for is_same, shown in twins if surely(is_same)]:
            return found[0], True
        picture, is_valid = as_levels(fused, name)
        for is_same, shown in filter(is_traced, twins):
            picture, is_valid = jnp.where(is_same, shown, picture), is_valid | is_same
        return picture, is_valid

    def _planes(self, picture: Pixels, on: Executor) -> tuple[list[Channels], list[Channels]]:
        """A metric's arguments, and the truth if there is one."""
        known, count = self._known_planes(on), len(self.pictures)
        return _ordered(known[:count], split(picture, self._channels, on)), known[count:]

    def _known_planes(self, on: Executor) -> list[Channels]:
        if self._stored and on is not WHOLE:
            return self._stored
        known = [split(picture, self._channels, on) for picture in (*self.pictures, *self._truth)]
        pixels = known[0][0].levels.size * max(map(len, known)) * len(self.pictures) / 2
        if on is not WHOLE and pixels <= self._most_pixels_stored:
            self._stored = [[Plane(x.levels, on, reused=True) for x in image] for image in known]
            return self._stored
        return known


class _SingleUseScorer(Scorer):
    """Stores nothing, which is faster when there is only one fused image."""

    _most_pixels_stored = 0


def _ordered(sources: Sequence[Any], fused: Any) -> list[Any]:
    """As a metric takes them."""
    return [*sources[:2], fused, *sources[2:]]


def _executor(*values: Any) -> Executor:
    on = executor_for(*values)
    return OneCanvas() if on is not WHOLE and execute.has_accelerator() else on


def _in_one_call(metrics: tuple[tuple[str, Metric], ...], *rest: Any) -> dict[str, list[Any]]:
    return jax.device_get(_whole_scores(metrics, *rest)) if metrics else {}


@functools.partial(jax.jit, static_argnums=(0, 1))
def _whole_scores(
    metrics: tuple[tuple[str, Metric], ...],
    channels: str,
    pictures: list[Pixels],
    extras: dict[str, list[Pixels]],
) -> dict[str, list[Any]]:
    planes, needed = jax.tree.map(lambda x: split(x, channels, WHOLE), (pictures, extras))
    return {key: channel_scores(metric, planes, needed) for key, metric in metrics}


def _pictures(given: Any, images: list[Image], input: Input, names: list[str]) -> list[Pixels]:
    is_plain = (
        input in (Input(), Input(align=False)) and len({x.pixels.shape[:2] for x in images}) == 1
    )
    if is_plain and all(x.pixels.dtype == np.uint8 and x.missing is None for x in images):
        # A copy, because a scorer reads its sources later, when the caller may have changed them.
        return [image.pixels.copy() for image in images]
    return [picture.copy() for picture in prepare(given, input, names).pictures()]


def _has_no_nan(traced: list[Pixels]) -> Any:
    return ~jnp.array([jnp.isnan(pixels).any() for pixels in traced]).any() if traced else True


def _require_same_size(images: dict[str, Pixels]) -> None:
    if len({image.shape[:2] for image in images.values()}) > 1:
        sizes = (f"{name} is {image.shape[1]}×{len(image)}" for name, image in images.items())
        raise InputError(f"the images differ in size: {', '.join(sizes)}")


def _mean(key: str, scores: Iterable[Any], is_valid: Any) -> Any:
    """A Python float, unless it is traced."""
    values = list(scores)
    if is_traced(values, is_valid):
        return jnp.where(is_valid, sum(values) / len(values), np.nan).astype(np.float32)
    try:
        mean = sum(map(float, values)) / len(values)
    except (TypeError, ValueError):
        mean = np.nan
    require(np.isfinite(mean), f"the metric {key} must give one finite number")
    return mean


@functools.cache
def metric_function(key: str) -> Callable[..., Any]:
    def of_image(ir: Any, vis: Any, fused: Any, channels: str | None = None, **options: Any) -> Any:
        return _SingleUseScorer(ir, vis, channels, **options).score(fused, [key])[key]

    def of_frames(
        ir: Any,
        vis: Any,
        fused: Any,
        channels: str | None = None,
        *,
        more: Any = (),
        **options: Any,
    ) -> Any:
        lengths = [len(frames) for frames in (ir, vis, *more, fused)]
        require(
            len(set(lengths)) == 1 and lengths[0] > 1,
            f"{key} takes sequences of one length, at least 2, not {lengths}",
        )
        frames = (
            (_SingleUseScorer(a, b, channels, more=others, **options), result)
            for a, b, result, *others in zip(ir, vis, fused, *more, strict=True)
        )
        steps = [
            scorer.score(result, [key], previous=before)[key]
            for before, (scorer, result) in itertools.pairwise(frames)
        ]
        return sum(steps) / len(steps)

    function: Any = of_frames if METRICS[key].needs == "previous" else of_image
    function.__module__, function.__name__, function.__qualname__ = "jaxfuse.metrics", key, key
    function.__doc__ = f"{METRICS[key].function.__doc__}\n\nThe arguments are those of `Scorer`."
    return function


def qabf_map(
    ir: Any, vis: Any, fused: Any, channels: str | None = None, **options: Any
) -> Float[ArrayLike, "height width"]:
    """Q^AB/F at each pixel; 0 where no source has an edge."""
    return _SingleUseScorer(ir, vis, channels, **options).qabf_map(fused)
