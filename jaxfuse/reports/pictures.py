"""Pictures of a run: scenes by methods, each source's share, Q^AB/F maps, and the atoms."""

import functools
import math
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from jaxtyping import Float
from matplotlib.figure import Figure

from jaxfuse.errors import FusionWarning, require
from jaxfuse.evaluation.work import read_pair
from jaxfuse.images.arrays import Pixels
from jaxfuse.images.colour import Plane, brightness
from jaxfuse.images.files import read_image
from jaxfuse.images.results import as_levels
from jaxfuse.images.settings import Input
from jaxfuse.keys import file_digest, file_name
from jaxfuse.pipeline.dictionaries import load_dictionary
from jaxfuse.pipeline.rows import UNCHANGED
from jaxfuse.pipeline.scoring import Scorer, qabf_map
from jaxfuse.reports.figures import Plot
from jaxfuse.reports.results import Result
from jaxfuse.reports.sheets import Crop, Scale, Scene, resized, sheet
from jaxfuse.reports.view import View
from jaxfuse.settings.parsing import parse

_MOST_PANELS = 22
# Shares and the place of the crop are found at this size, and shares pooled over this many pixels.
_SURVEY, _POOLING = 640, 3
# Squared grey levels. Where the sources' detail differs by less, a share tends to a half.
_FAINTEST = 0.25


def _plane(picture: Pixels) -> Plane:
    return brightness(resized(picture, min(1, _SURVEY / max(picture.shape))).astype(np.float32))


def _blurred(plane: Plane, sigma: float) -> Plane:
    return cv2.GaussianBlur(plane, (0, 0), sigma)


def first_share(a: Pixels, b: Pixels, fused: Pixels) -> Plane:
    """The `s` for which `s a + (1 − s) b` has the gradients nearest to the fusion's, locally.

    It is measured from the pictures, so other people's results have one too.
    """
    whole, part = (_plane(picture) - _plane(b) for picture in (a, fused))
    whole, part = (
        np.stack([cv2.Sobel(x, -1, *d) / 8 for d in ((1, 0), (0, 1))]) for x in (whole, part)
    )
    kept, full = (_blurred((whole * x).sum(0), _POOLING) for x in (part, whole))
    return ((kept + _FAINTEST / 2) / (full + _FAINTEST)).clip(0, 1)


def _crop(first: Pixels, given: list[int] | None, pair: str) -> Crop:
    """By default, a quarter of the width, round what stands out most in the first source."""
    rows, columns = first.shape[:2]
    if given:
        left, top, width, height = given
        require(
            left + width <= columns and top + height <= rows,
            f"report.crops: {given} does not lie within {pair}, which is {columns}×{rows}",
        )
        return left, top, width, height
    plane = _plane(first)
    # The black margin that registration leaves would win.
    middle = np.outer(*(np.hanning(side + 2)[1:-1] ** 0.5 for side in plane.shape))
    contrast = (_blurred(plane, 3) - _blurred(plane, 16)) * middle
    down, across = np.array(np.unravel_index(contrast.argmax(), plane.shape)) / plane.shape
    width, height = max(1, columns // 4), max(1, min(rows // 4, columns // 6))
    left = np.clip(across * columns - width / 2, 0, columns - width)
    return int(left), int(np.clip(down * rows - height / 2, 0, rows - height)), width, height


def _mosaic(dictionary: Float[np.ndarray, "pixels atoms"]) -> Pixels:
    size, side = math.isqrt(len(dictionary)), math.ceil(dictionary.shape[1] ** 0.5)
    atoms = (dictionary / np.abs(dictionary).max(0).clip(1e-12)).T.reshape(-1, size, size)
    framed = np.pad(atoms, ((0, side**2 - len(atoms)), (0, 1), (0, 1)), constant_values=1)
    tiled = framed.reshape(side, side, size + 1, -1).swapaxes(1, 2).reshape(side * (size + 1), -1)
    return (127.5 * (tiled + 1)).astype(np.uint8)


def _kept(result: Result, pair: str) -> Path | None:
    row = result.rows.get(pair, {})
    return row["folder"] / row["picture"] if row.get("picture") else None


def _picture(result: Result, pair: str) -> Pixels | None:
    """From the run's folder; or else from the files that were scored, if they are still there."""
    row, path = result.rows.get(pair, {}), _kept(result, pair)
    if not (path and path.is_file()):
        inputs = {Path(name): digest for name, digest in row.get("inputs", {}).items()}
        if not inputs or any(file_digest(name) != digest for name, digest in inputs.items()):
            return None
        if result.entry.kind == "source":
            sensors = [f"{name} {UNCHANGED}" for name in row["config"]["data"]["sensors"]]
            shot = read_pair([*inputs], parse(Input, row["config"]["input"]))
            return Scorer(*shot.images, input=shot.input).pictures[sensors.index(row["method"])]
        path = [*inputs][-1] if result.entry.kind == "published" else None
    return as_levels(read_image(path), str(path))[0] if path else None


class _DataSet:
    """Its figures. Each picture is read once."""

    def __init__(self, view: View, data: str) -> None:
        self.report = report = view.report
        everything = [result for result in view.everything if result.data == data]
        self.sources = list({r.name: r for r in everything if r.entry.kind == "source"}.values())
        asked = [r for name in report.panels for r in everything if r.answers_to(name)]
        shown = asked or [result for result in view.results if result.data == data]
        fusions = list({r.contender: r for r in shown if r.entry.kind != "source"}.values())
        self.fusions = fusions if asked else _thinned(fusions)
        pairs = list(dict.fromkeys(pair for result in everything for pair in result.entry.rows))
        self.pairs = report.pictured(pairs)
        self.scene = functools.cache(self._scene)

    def _scene(self, pair: str) -> Scene | None:
        """The two sources come first."""
        sources, fused = (
            {title(r): x for r in results if (x := _picture(r, pair)) is not None}
            for results, title in (
                (self.sources, lambda r: r.name.removesuffix(UNCHANGED)),
                (self.fusions, lambda r: r.contender),
            )
        )
        if len(sources) == 2 and fused:
            first = next(iter(sources.values()))
            fitting = {name: x for name, x in fused.items() if x.shape[:2] == first.shape[:2]}
            return Scene(pair, sources | fitting, _crop(first, self.report.crops.get(pair), pair))
        if self.sources and all(pair in result.rows for result in self.sources) and fused:
            warnings.warn(f"{pair} is not drawn: its files have gone", FusionWarning, stacklevel=1)
        return None

    def pictures(self, *pairs: str) -> Figure | None:
        scenes = list(filter(None, map(self.scene, pairs)))
        return sheet(scenes) if scenes else None

    def maps(self, measure: Callable[..., Any], scale: Scale, *pairs: str) -> Figure | None:
        scenes = []
        for scene in filter(None, map(self.scene, pairs)):
            (first, a), (_, b), *fused = scene.pictures.items()
            scenes += [Scene(scene.name, {t: measure(a, b, x) for t, x in fused})] * bool(fused)
            scale = scale._replace(label=scale.label.replace("{}", first.strip()))
        return sheet(scenes, scale) if scenes else None

    def atoms(self) -> Figure | None:
        beside = {r.contender: _kept(r, pair) for r in self.fusions for pair in self.pairs[:1]}
        files = {title: path.with_suffix(".npz") for title, path in beside.items() if path}
        mosaics = {title: _mosaic(load_dictionary(x)) for title, x in files.items() if x.is_file()}
        return sheet([Scene("", mosaics)]) if mosaics else None


def _thinned(results: list[Result]) -> list[Result]:
    """Ours are evenly chosen, to span a sweep. Other people's take the room that is left."""
    ours = [result for result in results if result.entry.kind != "published"]
    ours = ours[:: max(1, -(-len(ours) // _MOST_PANELS))]
    return [*ours, *(r for r in results if r.entry.kind == "published")][:_MOST_PANELS]


def picture_plots(view: View) -> dict[str, Plot]:
    shares = Scale("coolwarm", "share of the detail that comes from {}")
    edges = Scale("magma", "edge strength kept")
    plots: dict[str, Plot] = {}
    number = 0
    for data in dict.fromkeys(result.data for result in view.results):
        own, stem = _DataSet(view, data), file_name(data)
        plots[f"grid-{stem}"] = functools.partial(own.pictures, *own.pairs)
        plots[f"shares-{stem}"] = functools.partial(own.maps, first_share, shares, *own.pairs)
        for pair in own.pairs:
            name = f"figure{(number := number + 1)}-{file_name(pair)}"
            plots[name] = functools.partial(own.pictures, pair)
            plots[f"{name}-qabf"] = functools.partial(own.maps, qabf_map, edges, pair)
        plots.setdefault("atoms", own.atoms)
    return plots
