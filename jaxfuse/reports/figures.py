"""What all plots share: plain text, a page's width, and a PNG and a PDF of each."""

import io
import warnings
from collections.abc import Callable
from typing import Any

import matplotlib
from matplotlib.figure import Figure

# None if there is nothing to show.
Plot = Callable[[], Figure | None]

# In inches: both columns of an IEEE page.
PAGE = 7.16
# Publishers refuse Matplotlib's usual Type 3 fonts. `$x$` stays text.
_STYLE: Any = {"text.parse_math": False, "text.usetex": False, "font.size": 8, "pdf.fonttype": 42}
SUFFIXES: dict[str, dict[str, Any]] = {
    ".png": {"pil_kwargs": {"compress_level": 1}},
    ".pdf": {"metadata": {"CreationDate": None}},
}


def charts(count: int, columns: int, size: tuple[float, float]) -> tuple[Figure, list[Any]]:
    """So many axes, of `size` inches each."""
    columns = min(columns, count)
    rows = -(-count // columns)
    canvas = Figure((size[0] * columns, size[1] * rows), dpi=150, layout="constrained")
    return canvas, [canvas.add_subplot(rows, columns, place + 1) for place in range(count)]


def drawn(plot: Plot) -> dict[str, bytes]:
    """By suffix."""
    files = {}
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        if canvas := plot():
            for suffix, options in SUFFIXES.items():
                canvas.savefig(file := io.BytesIO(), format=suffix[1:], dpi=canvas.dpi, **options)
                files[suffix] = file.getvalue()
                canvas.set_layout_engine("none")
    return files
