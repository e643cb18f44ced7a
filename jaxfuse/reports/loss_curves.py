"""The plot of a training run's loss terms."""

from collections.abc import Mapping

import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import uniform_filter1d

from jaxfuse.reports.figures import charts


def plot_losses(
    losses: Float[np.ndarray, "step_count term_count"], weights: Mapping[str, float]
) -> Figure:
    """Plot the weighted total and each unweighted term against the step.

    Args:
        losses: Each step's batch means. Steps with a non-finite value are omitted.
        weights: The name and weight of each column of `losses`.

    Returns:
        A figure with one panel for each curve: the raw values and their moving average.
    """
    is_finite = np.isfinite(losses).all(axis=1)
    steps, losses = np.flatnonzero(is_finite) + 1, losses[is_finite]
    window_size = max(1, len(steps) // 30)
    titles = ["weighted total", *(f"{name} (weight {x:g})" for name, x in weights.items())]
    curves = [losses @ np.array([*weights.values()]), *losses.T]
    figure, panels = charts(len(curves), 4, (3.0, 2.1))
    for axes, title, values in zip(panels, titles, curves, strict=True):
        axes.plot(steps, uniform_filter1d(values, window_size), color="C0", zorder=3)
        # The moving average sets the limits, so that outlier batches do not flatten it.
        axes.margins(y=0.15)
        axes.set_ylim(axes.get_ylim())
        axes.plot(steps, values, color="C0", alpha=0.2, linewidth=0.5)
        axes.set_title(title, fontsize=10)
        axes.tick_params(labelsize=8)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
    figure.supxlabel(f"step (dark line: moving average, window size {window_size})", fontsize=10)
    return figure
