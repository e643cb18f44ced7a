from pathlib import Path

import cv2
import numpy as np
import pytest
import rasterio
from rasterio import Affine
from rasterio.warp import transform

import jaxfuse
from jaxfuse.images.files import read_image
from jaxfuse.methods import NAMES
from jaxfuse.pipeline import mosaics
from jaxfuse.scene import generate_scene

UTM, EAST, NORTH = "EPSG:32633", 500_000, 5_000_000
METRES = Affine(1, 0, EAST, 0, -1, NORTH)
THERMAL, PHOTO, _ = generate_scene()
QUICK = "method=average"


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def small_tiles(monkeypatch):
    for name, value in {
        "CORE": 160,
        "FADE": 32,
        "MARGIN": 32,
        "PHASE": 32,
        "BROAD": 16,
        "OVERVIEW": 80000,
    }.items():
        monkeypatch.setattr(mosaics, name, value)


def write_map(name, pixels, place=METRES, crs=UTM, mask=None, **options):
    bands = np.moveaxis(np.atleast_3d(pixels), 2, 0)
    shape = bands.shape[::-1]
    with (
        rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(name, "w", "GTiff", *shape, crs, place, bands.dtype, **options) as raster,
    ):
        raster.write(bands)
        if mask is not None:
            raster.write_mask(mask)


def read_map(name="o.tif"):
    with rasterio.open(name) as raster:
        return np.ma.array(raster.read(masked=True).transpose(1, 2, 0).squeeze(), dtype=float)


def spot(shape, column, row):
    rows, columns = np.indices(shape)
    return (200 * np.exp(-((columns - column) ** 2 + (rows - row) ** 2) / 8)).astype(np.uint8)


@pytest.mark.parametrize(
    ("crs", "size"), [(UTM, 3.0), (UTM, 0.4), ("EPSG:4326", 3e-5), ("EPSG:32632", 2.0)]
)
def test_a_hot_spot_lands_at_its_coordinates(command, crs, size):
    (x,), (y,) = transform(UTM, crs, [EAST + 120.5], [NORTH - 70.5])
    place = Affine(size, 0, x - 30.5 * size, 0, -size, y + 20.5 * size)
    write_map("t.tif", spot((50, 60), 30, 20), place, crs)
    write_map("v.tif", np.zeros((150, 200), np.uint8))
    assert command("fuse", "t.tif", "v.tif", "-o", "o.tif", QUICK).status == 0
    with rasterio.open("o.tif") as result:
        assert (result.crs, result.transform, result.shape) == (UTM, METRES, (150, 200))
    moments = cv2.moments(read_map().filled(0))
    centre = moments["m10"] / moments["m00"], moments["m01"] / moments["m00"]
    assert centre == pytest.approx((120, 70), abs=0.1)
    assert command("fuse", "t.tif", "v.tif", "-o", "p.tif", QUICK, "input.align_to=1").status == 0
    assert rasterio.open("p.tif").transform == place


def test_rasters_that_do_not_overlap_are_refused(command):
    write_map("t.tif", THERMAL, METRES * Affine.translation(1000, 0))
    write_map("v.tif", PHOTO)
    assert command("fuse", "t.tif", "v.tif", "-o", "o.tif").refused("do not overlap")
    write_map(
        "t.tif", THERMAL * (np.arange(640) > 99), METRES * Affine.translation(600, 0), nodata=0
    )
    assert command("fuse", "t.tif", "v.tif", "-o", "o.tif").refused("no data where")
    assert not Path("o.tif").exists()


@pytest.mark.parametrize("shift", [0, 5])
@pytest.mark.parametrize("mark", ["nodata", "mask", "alpha", "setting"])
@pytest.mark.parametrize("depth", [8, "float"])
def test_gaps_hold(command, mark, shift, depth):
    rows, columns = np.indices((100, 120))
    heat = np.where(columns + shift < 40, 0, 200).astype(np.uint8)
    place = METRES * Affine.translation(shift, 0)
    if mark == "alpha":
        write_map("t.tif", np.dstack([heat, (heat > 0) * np.uint8(255)]), place, alpha="yes")
    else:
        marks = {"nodata": {"nodata": 0}, "mask": {"mask": heat > 0}}
        write_map("t.tif", heat, place, **marks.get(mark, {}))
    write_map("v.tif", np.full((100, 120), 100, np.uint8), mask=rows >= 30)
    words = QUICK, f"output.depth={depth}", *["input.nodata=0"] * (mark == "setting")
    assert command("fuse", "t.tif", "v.tif", "-o", "o.tif", *words).status == 0
    fused = read_map() * (255 if depth == "float" else 1)
    np.testing.assert_array_equal(fused.mask, (rows < 30) & (columns < 40))
    np.testing.assert_allclose(fused[[80, 80, 5], [5, 100, 100]], [100, 150, 200], atol=0.51)
    assert sorted(path.name for path in Path().iterdir()) == ["o.tif", "t.tif", "v.tif"]


def test_bands_are_chosen_or_found_by_their_colour(command):
    write_map("t.tif", THERMAL)
    write_map("v.tif", np.dstack([THERMAL, PHOTO[..., ::-1], THERMAL]), photometric="minisblack")
    words = "fuse", "t.tif", "v.tif", "-o", "o.tif", QUICK, "--overwrite"
    expected = 255 * jaxfuse.fuse(THERMAL, PHOTO, method="average")
    assert command(*words).refused("input.bands")
    assert command(*words, "input.bands=[1,[4,3,2]]").status == 0
    np.testing.assert_allclose(read_map(), expected, atol=0.51)
    write_map("v.tif", np.dstack([PHOTO, THERMAL]), photometric="rgb", alpha="unspecified")
    assert command(*words).status == 0
    np.testing.assert_allclose(read_map(), expected, atol=0.51)


@pytest.mark.parametrize("order", [1, -1])
def test_one_map_beside_a_plain_picture_places_the_result(command, order):
    odd = "é #1 [a]!?.tif"
    write_map("t.tif", THERMAL)
    Path("t.tif").rename(odd)
    cv2.imwrite("v.png", PHOTO)
    assert command("fuse", *[odd, "v.png"][::order], "-o", "o.tif", QUICK).status == 0
    assert rasterio.open("o.tif").transform == METRES


def test_folders_of_maps_and_their_scores(command):
    for folder, image, by in (("t", THERMAL[:, 40:], 40), ("v", PHOTO, 0)):
        Path(folder).mkdir()
        write_map(f"{folder}/a.tif", image, METRES * Affine.translation(by, 0))
    assert command("fuse", "t", "v", "-o", "o", QUICK).status == 0
    assert rasterio.open("o/a.tif").transform == METRES
    expected = 255 * jaxfuse.fuse(THERMAL, PHOTO, method="average")
    np.testing.assert_allclose(read_map("o/a.tif")[:, 70:], expected[:, 70:], atol=0.51)
    assert command("score", "t", "v", "o", "--metric", "qabf").status == 0
    assert (
        "cannot hold its place" in command("fuse", "t/a.tif", "v/a.tif", "-o", "o.png", QUICK).err
    )


@pytest.mark.parametrize("method", ["average", "laplacian", "wavelet", "l2"])
def test_a_local_method_gives_in_tiles_what_it_gives_whole(command, small_tiles, method):
    raw = THERMAL * np.uint16(3) + 7000
    write_map("t.tif", raw)
    write_map("v.tif", PHOTO)
    options = {"dictionary_learner": "dct"} if method == "l2" else {}
    words = (
        f"method={method}",
        "input.window=[7000,7765]",
        *["dictionary.learner=dct"] * len(options),
    )
    assert "12/12" in command("fuse", "t.tif", "v.tif", "-o", "o.tif", *words).err
    whole = jaxfuse.fuse(raw, PHOTO, method=method, input_window=(7000, 7765), **options)
    np.testing.assert_allclose(read_map(), 255 * whole, atol=1)
    assert rasterio.open("o.tif").transform == METRES


@pytest.mark.parametrize(
    "method", sorted(set(NAMES) - {"custom", "average", "wavelet", "l0", "l1", "l2"})
)
def test_no_seam_shows_where_tiles_differ(command, small_tiles, method):
    """A warm field that is larger than a tile, beside a cold one, under an even photo."""
    random = np.random.default_rng(0)
    columns = np.broadcast_to(np.arange(700), (300, 700))
    raw = 7000 + 400 * np.tanh((columns - 250) / 9) + random.normal(0, 2, columns.shape)
    write_map("t.tif", raw.astype("f4"))
    write_map("v.tif", random.normal(110, 1, columns.shape).astype(np.uint8))
    words = f"method={method}", *["method.steps=5"] * (method == "refined")
    assert command("fuse", "t.tif", "v.tif", "-o", "o.tif", *words).status == 0
    fused = read_map().filled()
    # The warm field fades with the distance from its edge, so that slope is subtracted.
    residual = fused - 255 * jaxfuse.fuse(
        read_image("t.tif"),
        read_image("v.tif"),
        method=method if method != "refined" else "multiscale",
    )
    for profile in (residual.mean(0)[312:], residual[:, 312:].mean(1)):
        assert np.abs(profile[4:] - profile[:-4]).max() < 2.5
    grain = np.diff(fused, axis=0).std(0)
    assert grain[340:470].mean() == pytest.approx(grain[540:].mean(), rel=0.3)


@pytest.mark.parametrize("is_tiled", [False, True])
@pytest.mark.parametrize(("grain", "shows"), [(1.5, True), (0.01, False)])
def test_fine_ground_shows_and_noise_does_not(command, request, is_tiled, grain, shows):
    if is_tiled:
        request.getfixturevalue("small_tiles")
    ground = cv2.GaussianBlur(np.random.default_rng(0).normal(0, 1, (480, 640)), (0, 0), grain)
    write_map("t.tif", 20 + ground)
    write_map("v.tif", np.full(ground.shape, 110, np.uint8))
    assert command("fuse", "t.tif", "v.tif", "-o", "o.tif").status == 0
    assert read_map().std() > 5 if shows else read_map().std() < 2


def test_tiles_with_one_source_or_none(command, small_tiles):
    rows, columns = np.indices(THERMAL.shape)
    write_map("t.tif", THERMAL[:, 300:] * np.float32(0.1), METRES * Affine.translation(300, 0))
    write_map("v.tif", PHOTO, mask=rows >= 260)
    assert command("fuse", "t.tif", "v.tif", "-o", "o.tif").status == 0
    fused = read_map()
    np.testing.assert_array_equal(fused.mask[..., 0], (rows < 260) & (columns < 300))
    np.testing.assert_allclose(fused[300:, :230], PHOTO[300:, :230], atol=2)
    assert np.corrcoef(fused[:200, 340:, 1].ravel(), THERMAL[:200, 340:].ravel())[0, 1] > 0.98


def test_real_maps(command, data):
    files = data / "geo/night_thermal.tif", data / "geo/albedo.tif"
    assert command("fuse", *files, "-o", "o.tif").status == 0
    with rasterio.open("o.tif") as result, rasterio.open(files[1]) as albedo:
        assert (result.crs, result.transform) == (albedo.crs, albedo.transform)
    thermal, albedo = map(read_image, files)
    fused, seen = read_map().filled(), ~thermal.mask
    assert fused[seen].std() > 25 and fused[albedo == 0].mean() < 1
    assert np.corrcoef(fused[seen], albedo[seen].clip(np.quantile(albedo[seen], 0.01)))[0, 1] > 0.7
    # What the albedo does not explain follows the heat.
    rest = fused[seen] - np.polyval(np.polyfit(albedo[seen], fused[seen], 5), albedo[seen])
    assert np.corrcoef(rest, thermal[seen])[0, 1] > 0.2 and rest.std() > 5
