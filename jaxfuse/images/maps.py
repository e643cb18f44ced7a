"""GeoTIFFs on rasterio: any part of several rasters on one grid, and writing a result there."""

import io
import itertools
from collections.abc import Buffer, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import rasterio
from rasterio.enums import ColorInterp, Resampling
from rasterio.vrt import WarpedVRT
from rasterio.warp import transform_bounds
from rasterio.windows import Window

from jaxfuse.core.curves import ramp
from jaxfuse.errors import require
from jaxfuse.images.arrays import Mask, Pixels, equals_nodata
from jaxfuse.images.decoding import band_indices, decoding, masked, picked
from jaxfuse.images.settings import Input

# GDAL would otherwise take a part of the machine's memory, and leave a file beside the result.
OPTIONS = {"GDAL_CACHEMAX": 128 * 2**20, "GDAL_TIFF_INTERNAL_MASK": True, "GDAL_PAM_ENABLED": False}
BLOCK = 256
# The side of a sample, and how many times its noise its spread is where it has texture.
PATCH, TEXTURED = 96, (1.3, 2.0)
RGB = ColorInterp.red, ColorInterp.green, ColorInterp.blue
# For rasters that name no projection, and so are taken to share one.
ANY_PROJECTION = "EPSG:3857"


class Grid(NamedTuple):
    crs: Any
    transform: Any
    height: int
    width: int

    @classmethod
    def of(cls, raster: Any) -> "Grid":
        return cls(raster.crs, raster.transform, raster.height, raster.width)


class Maps:
    """Rasters, on the grid of the last or of `input.align_to`."""

    def __init__(self, rasters: Sequence[Any], paths: Sequence[Path], input: Input) -> None:
        self.rasters, self.paths, self.input = rasters, paths, input
        reference = input.reference(len(paths))
        self.grid = Grid.of(rasters[reference])
        self.crs = next((x.crs for x in (rasters[reference], *rasters) if x.crs), ANY_PROJECTION)
        lows, highs = self._corners(rasters[reference])
        for raster, path in zip(rasters, paths, strict=True):
            low, high = self._corners(raster)
            require(
                (low < highs).all() and (lows < high).all(),
                f"{path} and {paths[reference]} do not overlap, by their coordinates",
            )

    def read(self, rows: slice, columns: slice, step: int = 1) -> list[Pixels]:
        """Each raster there, masked where it has no data. A `step` thins it, without blurring."""
        window = Window.from_slices(rows, columns)
        shape = -(-window.height // step), -(-window.width // step)
        return [self._read(index, window, shape) for index in range(len(self.rasters))]

    def whole(self, step: int = 1) -> list[Pixels]:
        images = self.read(slice(0, self.grid.height), slice(0, self.grid.width), step)
        for image, path in zip(images, self.paths, strict=True):
            require(np.ma.count(image), f"{path} has no data where the rasters overlap")
        return images

    def texture(self) -> float:
        """1 if the first raster's pixels resemble their neighbours, falling to 0 for mere noise.

        At the scale of a whole map, fine ground cannot be told from noise.
        """
        raster, ratios = self.rasters[0], []
        for down, across in itertools.product(np.arange(0.1, 1, 0.2), repeat=2):
            window = Window(int(across * raster.width), int(down * raster.height), PATCH, PATCH)
            with decoding(self.paths[0]):
                band = raster.read((self.input.bands_of(0) or [1])[0], window=window, masked=True)
            x = np.ma.masked_invalid(band.astype(float))
            steps = abs(np.ma.diff(np.ma.diff(x), axis=0)).compressed() / 2
            if steps.size > PATCH and steps.mean():
                ratios.append(np.ma.median(abs(x - np.ma.median(x))) / steps.mean())
        return float(ramp(np.median(ratios or [0]), *TEXTURED))

    def _corners(self, raster: Any) -> tuple[np.ndarray, np.ndarray]:
        places = [[x, y, 1] for x in (0, raster.width) for y in (0, raster.height)]
        corners = places @ np.reshape(raster.transform, (3, 3))[:2].T
        bounds = transform_bounds(
            raster.crs or self.crs, self.crs, *corners.min(0), *corners.max(0)
        )
        return np.array(bounds[:2]), np.array(bounds[2:])

    def _read(self, index: int, window: Window, shape: tuple[int, int]) -> Pixels:
        raster, path, nodata = self.rasters[index], self.paths[index], self.input.nodata
        kinds = raster.colorinterp
        usual = [at for at, kind in enumerate(kinds) if kind != ColorInterp.alpha]
        usual = [kinds.index(kind) for kind in RGB] if set(RGB) <= set(kinds) else usual
        bands = [1 + at for at in band_indices(self.input.bands_of(index), usual, len(kinds), path)]
        has_palette = kinds[bands[0] - 1] == ColorInterp.palette
        with decoding(path):
            if Grid.of(raster) == self.grid:
                values = raster.read(bands, window=window, out_shape=shape, masked=True)
            else:
                blends = not has_palette and shape == (window.height, window.width)
                values = self._warped(raster, bands, window, shape, blends)
        pixels = picked(np.moveaxis(values.data, 0, 2), range(len(bands)))
        gaps: list[Any] = [np.ma.getmaskarray(values).all(0)]
        gaps += [] if nodata is None else [equals_nodata(pixels, nodata)]
        if pixels.dtype.kind == "f":
            gaps.append(~np.isfinite(values.data).all(0))
        if has_palette:
            table = np.array(list(raster.colormap(bands[0]).values()), np.uint8)[:, :3]
            pixels = table[np.where(gaps[0], 0, pixels).astype(np.intp)]
        elif raster.dtypes[0] == "uint8" and pixels.dtype != np.uint8:
            pixels = np.rint(np.nan_to_num(pixels)).astype(np.uint8)  # which marks a picture
        return masked(pixels, *gaps)

    def _warped(
        self, raster: Any, bands: list[int], window: Window, shape: tuple[int, int], blends: bool
    ) -> np.ma.MaskedArray:
        part = [
            window.width / shape[1],
            0,
            window.col_off,
            0,
            window.height / shape[0],
            window.row_off,
        ]
        matrix = np.reshape(self.grid.transform, (3, 3)) @ np.reshape([*part, 0, 0, 1], (3, 3))
        with WarpedVRT(
            raster,
            src_crs=raster.crs or self.crs,
            src_nodata=self.input.nodata if raster.nodata is None else raster.nodata,
            crs=self.crs,
            transform=rasterio.Affine(*matrix[:2].ravel()),
            height=shape[0],
            width=shape[1],
            resampling=Resampling.bilinear if blends else Resampling.nearest,
            dtype="float32",
            nodata=np.nan,
            tolerance=0.01,
        ) as warped:
            return np.ma.masked_invalid(warped.read(bands))


@contextmanager
def open_maps(paths: Sequence[Path], input: Input) -> Iterator[Maps]:
    with rasterio.Env(**OPTIONS), ExitStack() as files:
        rasters = []
        for path in paths:
            with decoding(path):
                rasters.append(files.enter_context(rasterio.open(path.resolve(), driver="GTiff")))
        yield Maps(rasters, paths, input)


def nowhere(images: Sequence[Pixels]) -> Mask:
    """Where none of them has data."""
    return np.logical_and.reduce([np.atleast_3d(np.ma.getmaskarray(x))[..., 0] for x in images])


class _CheckedOpener:
    """A rasterio opener that records write errors, and raises the first when its block exits.

    rasterio ignores the errors of GDAL's final flush, and reports the others without their errno.
    """

    def __init__(self) -> None:
        self.errors: list[OSError] = []

    def __call__(self, path: str, mode: str = "rb") -> io.FileIO:
        return _ErrorRecordingFile(path, mode, self.errors)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.raise_first_error()

    def raise_first_error(self) -> None:
        if self.errors:
            raise self.errors[0]


class _ErrorRecordingFile(io.FileIO):
    """Appends errors to `errors`, because an exception cannot propagate through GDAL."""

    def __init__(self, path: str, mode: str, errors: list[OSError]) -> None:
        super().__init__(path, mode)
        self.errors = errors

    def write(self, contents: Buffer) -> int:
        remaining = view = memoryview(contents).cast("B")
        try:
            while remaining:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.errors.append(error)
        # After a short count, libtiff would print a line for every remaining tile.
        return len(view)

    def close(self) -> None:
        try:
            super().close()
        except OSError as error:  # NFS reports an exceeded quota here.
            self.errors.append(error)


def _check_header_fits(path: Path, grid: Grid) -> None:
    """GDAL reads the header back to add a mask, and segfaults if it was written only in part."""
    tile_count = (grid.height // BLOCK + 1) * (grid.width // BLOCK + 1)
    # The tags, and a 64-bit offset and byte count for each tile of the image and of the mask.
    path.write_bytes(bytes(8192 + 32 * tile_count))
    path.unlink()


@contextmanager
def map_writer(
    target: Path | str, grid: Grid, like: Pixels
) -> Iterator[Callable[[int, int, Pixels, Mask | None], None]]:
    """Gives `write(top, left, pixels, missing)`. The file has the type and channels of `like`."""
    is_float = like.dtype.kind == "f"
    profile = grid._asdict() | {
        **{"driver": "GTiff", "dtype": like.dtype, "count": 3 if like.ndim == 3 else 1},
        **{"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK, "bigtiff": "if_safer"},
        **{"compress": "deflate", "zlevel": 1, "predictor": 3 if is_float else 2},
        "photometric": "rgb" if like.ndim == 3 else "minisblack",
        # Whole numbers have no value to spare, so they have only the mask.
        "nodata": np.nan if is_float else None,
    }
    if isinstance(target, Path):
        _check_header_fits(target, grid)
    with (
        rasterio.Env(**OPTIONS),
        _CheckedOpener() as opener,
        # A string is the name of a `MemoryFile`.
        rasterio.open(
            target, "w", opener=opener if isinstance(target, Path) else None, **profile
        ) as raster,
    ):

        def write(top: int, left: int, pixels: Pixels, missing: Mask | None) -> None:
            window = Window(left, top, pixels.shape[1], len(pixels))
            bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
            if missing is not None:
                bands = np.where(missing, like.dtype.type(np.nan if is_float else 0), bands)
                raster.write_mask(~missing, window=window)
            raster.write(bands, window=window)
            opener.raise_first_error()

        yield write


def encode_map(pixels: Pixels, grid: Grid, missing: Mask | None) -> bytes:
    with rasterio.MemoryFile() as file:
        with map_writer(file.name, grid, pixels) as write:
            write(0, 0, pixels, missing if missing is not None and missing.any() else None)
        return file.read()


def read_grid(path: Path) -> Grid:
    with open_maps([path], Input()) as maps:
        return maps.grid
