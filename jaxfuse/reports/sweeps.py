"""Charts: a curve for each swept key, a heat map for each two, and quality against time."""

import itertools
from collections import defaultdict
from functools import partial
from statistics import fmean, median
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from jaxfuse.keys import file_name
from jaxfuse.reports.figures import PAGE, Plot, charts
from jaxfuse.reports.formats import FLAGGED
from jaxfuse.reports.results import Result, by_ground, shown_value
from jaxfuse.reports.significance import Estimate, estimate
from jaxfuse.reports.text import one_line
from jaxfuse.reports.view import View

_ACROSS = 3
_CHART = PAGE / _ACROSS, 2.0
# More values than this, as a search gives, stand on a scale rather than each at a tick.
_MOST_TICKS = 8

# A value for each pair, by the swept values.
Points = dict[tuple[str, ...], list[float]]


def _name(result: Result, measure: str) -> str:
    return result.name + FLAGGED * (measure in result.entry.optimises)


def _points(view: View, keys: tuple[str, ...], measure: str) -> dict[str, Points]:
    """By method. Each pair counts once, at its mean over any other swept keys."""
    groups: Any = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for result in view.results:
        for pair, value in result.values(measure).items() if {*keys} <= {*result.varied} else ():
            at = tuple(shown_value(result.varied[key]) for key in keys)
            groups[_name(result, measure)][at][result.data, pair].append(value)
    return {
        name: {at: list(map(fmean, pairs.values())) for at, pairs in points.items()}
        for name, points in groups.items()
    }


def _ticks(view: View, key: str) -> tuple[list[str], bool]:
    """The key's values, and whether they are numbers."""
    values = [result.varied[key] for result in view.results if key in result.varied]
    is_numeric = all(type(value) in (int, float) for value in values)
    return list(
        dict.fromkeys(map(shown_value, sorted(values) if is_numeric else values))
    ), is_numeric


def _styles(names: list[str]) -> dict[str, dict[str, str]]:
    marks = zip(dict.fromkeys(names), itertools.cycle("os^Dv<>"))
    return {name: {"color": f"C{n % 10}", "marker": mark} for n, (name, mark) in enumerate(marks)}


def _plain_log(ax: Any) -> None:
    """Matplotlib's own labels are mathematics."""
    ax.set_xscale("log")
    ax.xaxis.set_major_formatter("{x:g}")
    ax.xaxis.set_minor_formatter(NullFormatter())


def _finish(canvas: Figure, handles: dict[str, Any]) -> Figure:
    for ax in canvas.axes:
        ax.grid(alpha=0.3)
    columns = 2 * min(len(canvas.axes), _ACROSS)
    names = list(map(one_line, handles))
    canvas.legend(handles.values(), names, loc="outside lower center", ncols=columns, frameon=False)
    return canvas


def _estimate(measure: str, values: list[float]) -> Estimate:
    """A process's first pair also waits for imports."""
    return Estimate(median(values)) if measure == "seconds" else estimate(values)


def _curves(view: View, key: str) -> Figure | None:
    titles = {metric: view.plan.heading(metric) for metric in view.headline}
    titles |= {"nonzeros": "nonzeros per patch", "seconds": "seconds"}
    if not (panels := {name: some for name in titles if (some := _points(view, (key,), name))}):
        return None
    ticks, is_numeric = _ticks(view, key)
    on_scale = is_numeric and len(ticks) > _MOST_TICKS
    places = {(tick,): float(tick) if on_scale else n for n, tick in enumerate(ticks)}
    styles, handles = _styles([result.name for result in view.results]), {}
    canvas, axes = charts(len(panels), _ACROSS, _CHART)
    for ax, (measure, curves) in zip(axes, panels.items(), strict=True):
        for name, points in curves.items():
            x = [x for at, x in places.items() if at in points]
            found = [_estimate(measure, points[at]) for at in places if at in points]
            reach = [one.interval[1] - one.mean if one.interval else 0 for one in found]
            style = styles[name if name in styles else name.removesuffix(FLAGGED)]
            means = [one.mean for one in found]
            line = "-" if is_numeric else "none"
            handles[name] = ax.errorbar(x, means, reach, ms=3, lw=1, capsize=2, ls=line, **style)
        if not on_scale:
            slant: Any = {"rotation": 30, "ha": "right"} if len("".join(ticks)) > 20 else {}
            ax.set_xticks(range(len(ticks)), map(one_line, ticks), **slant)
        elif 0 < 30 * float(ticks[0]) < float(ticks[-1]):
            _plain_log(ax)
        ax.set(xlabel=key, ylabel=titles[measure])
    return _finish(canvas, handles)


def _heat_maps(view: View, keys: tuple[str, str]) -> Figure | None:
    metric, (down, _), (across, _) = view.main_metric, *(_ticks(view, key) for key in keys)
    maps = {
        name: np.array([[fmean(points.get((y, x), [np.nan])) for x in across] for y in down])
        for name, points in _points(view, keys, metric).items()
        # The trials of a search make no grid.
        if 2 * len(points) >= len(down) * len(across)
    }
    if not maps:
        return None
    colours = "viridis_r" if view.is_loss(metric) else "viridis"
    low, high = np.nanmin([*maps.values()]), np.nanmax([*maps.values()])
    canvas, axes = charts(len(maps), _ACROSS, (1.4 + 0.6 * len(across), 1.2 + 0.35 * len(down)))
    for ax, (name, grid) in zip(axes, maps.items(), strict=True):
        ax.imshow(grid, cmap=colours, aspect="auto", vmin=low, vmax=high)
        box = {"facecolor": "white", "alpha": 0.7, "linewidth": 0, "pad": 1}
        for y, x in np.argwhere(np.isfinite(grid)):
            ax.text(x, y, f"{grid[y, x]:.4g}", ha="center", va="center", bbox=box)
        ax.set_xticks(range(len(across)), map(one_line, across))
        ax.set_yticks(range(len(down)), map(one_line, down))
        title = one_line(f"{name}: {view.plan.heading(metric)}")
        ax.set(xlabel=keys[1], ylabel=keys[0], title=title)
    return canvas


def _against_time(view: View) -> Figure | None:
    """The main metric on each data set or, on a single one, each metric."""
    timed = by_ground([result for result in view.results if result.values("seconds")])
    timed = {ground: results for ground, results in timed.items() if len(results) > 1}
    metrics = view.headline if len(timed) == 1 else [view.main_metric]
    if not (panels := list(itertools.product(timed, metrics))):
        return None
    styles, handles = _styles([result.name for result in view.results]), {}
    canvas, axes = charts(len(panels), _ACROSS, _CHART)
    for ax, (ground, key) in zip(axes, panels, strict=True):
        for result in filter(lambda result: result.values(key), timed[ground]):
            point = median(result.values("seconds").values()), fmean(result.values(key).values())
            (handles[_name(result, key)],) = ax.plot(*point, ls="none", ms=4, **styles[result.name])
        _plain_log(ax)
        # Whole decades, so that the axis always has labels.
        low, high = np.log10(ax.get_xlim())
        ax.set_xlim(10 ** np.floor(low), 10 ** np.ceil(high))
        ax.set(xlabel="seconds for a pair", ylabel=view.plan.heading(key), title=one_line(ground))
    return _finish(canvas, handles)


def sweep_plots(view: View) -> dict[str, Plot]:
    plots: dict[str, Plot] = {"time": partial(_against_time, view)}
    for key in view.own_keys:
        plots[f"curve-{file_name(key)}"] = partial(_curves, view, key)
    for two in itertools.combinations(view.own_keys, 2):
        plots[f"heat-{'-'.join(map(file_name, two))}"] = partial(_heat_maps, view, two)
    return plots
