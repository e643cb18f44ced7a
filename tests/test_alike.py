"""`focus`, `medical`, the choice between them, and the colour of a focus stack."""

import functools
import logging
import subprocess
import sys

import cv2
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, optimize

import jaxfuse
from experiments.inputs import read_pairs
from jaxfuse.core.likeness import DIFFERENT, SAME, gap, likeness
from jaxfuse.errors import InputError
from jaxfuse.metrics import Scorer
from tests.real_pairs import mean_scores
from tests.stacks import on_stack

focus, medical, guided = map(on_stack, ("focus", "medical", "guided"))
alike = on_stack("multiscale", thermal=False)

LYTRO = "lytro/*-A.jpg", "lytro/*-B.jpg"
LUMA = np.array([0.299, 0.587, 0.114])


def blur(image, sigma):
    return cv2.GaussianBlur(image, (0, 0), sigma)


def psnr(image, truth):
    return -10 * np.log10(np.mean((image - truth) ** 2.0) + 1e-12)


def texture(shape, seed=0):
    noise = np.random.default_rng(seed).normal(size=(3, *shape))
    layers = (0.07 * size * blur(plane, size) for size, plane in zip((1, 3, 9), noise, strict=True))
    return (0.5 + sum(layers)).clip(0, 1).astype(np.float32)


def slices(count, *shape, seed=0):
    """One picture, with a different run of columns sharp in each slice."""
    picture = texture(shape, seed)
    zones = np.arange(shape[1]) * count // shape[1]
    return np.stack([np.where(zones == n, picture, blur(picture, 2)) for n in range(count)])


def scans(*shape, seed=0):
    """Uptake that reaches white, anatomy, and thin bone."""
    uptake = (8 * (blur(texture(shape, seed + 1), 6) - 0.45)).clip(0, 1)
    bone = np.broadcast_to(np.float32(np.arange(shape[1]) % 40 < 3), shape)
    return np.stack([uptake, 0.8 * texture(shape, seed), bone])


def beads():
    points, random = np.zeros((240, 320)), np.random.default_rng(0)
    points[20::40, 20::40] = 4e4
    return np.stack([random.poisson(100 + blur(points, s)).astype("u2") for s in (1.5, 5, 9)])


def harvard(data, kind):
    pairs = read_pairs(data, (f"harvard/MRI_{kind}/{kind}/*", f"harvard/MRI_{kind}/MRI/*"))
    return [pair / np.float32(255) for pair in pairs]


def documented_focus(stack, neighbourhood=1):
    """The equations of docs/alike.md in float64."""
    g = np.log2(neighbourhood * max(np.sqrt(stack[0].size) / 256, 1))

    def ramp(value):
        return np.clip(value, 0, 1)

    def up(coarse, like):
        return cv2.pyrUp(coarse, dstsize=like.shape[::-1])

    def energy(image, k=0):
        coarse = cv2.pyrDown(image)
        own = cv2.pyrDown((image - up(coarse, image)) ** 2)
        return own if k == 10 else own + ramp(g - 1 - k) * up(energy(coarse, k + 1), own)

    def smooth(plane, fade, k=0):
        if k == 12:
            return plane
        return (1 - fade(k)) * plane + fade(k) * up(smooth(cv2.pyrDown(plane), fade, k + 1), plane)

    def contest(planes, fade, power):
        weights = np.array([smooth(plane, fade) + 1e-10 for plane in planes]) ** power
        return weights / weights.sum(0)

    energies = map(energy, stack.astype(float))
    votes = contest(energies, lambda k: max(ramp(g - 1 - k), 0.3 * ramp(g + 4 - k)), 4)
    shares = contest(votes, lambda k: ramp(g + 1.5 - k), 16)
    return sum(up(share, plane) * plane for share, plane in zip(shares, stack, strict=True))


def documented_medical(stack, overlay=0.4):
    """The equations of docs/alike.md in float64, for sides under 512 pixels."""
    x = stack.astype(float)
    size = [int(np.ceil(256 * side / max(x.shape[1:]))) for side in x.shape[:0:-1]]
    t = np.array([Image.fromarray(plane).resize(size, Image.BILINEAR) for plane in stack], float)

    def neighbours(d):
        moves = (0, d, 0), (0, -d, 0), (0, 0, d), (0, 0, -d)
        return np.array([ndimage.shift(t, move, order=0, mode="nearest") for move in moves])

    def mean(planes):
        return planes.mean((1, 2), keepdims=True)

    b = np.abs(t - neighbours(1).mean(0))
    a = (mean((1 - neighbours(1).max(0)) * b / (b + 0.02)) + 1e-3) ** 8
    a /= a.sum()
    d = mean((t - (a * t).sum(0)) ** 2)
    o = (1 - a) * d / (d + 0.02**2)
    drop = mean(t**8 * (t - neighbours(3).min(0))) / (mean(t**9) + 1e-9)
    h = np.clip((drop - 0.25) / 0.15, 0, 1)
    anatomy, signal = (a * x).sum(0), 1 - (1 - o * x).prod(0)
    return np.maximum(anatomy + overlay * signal * (1 - anatomy**2), (h * x**2).max(0))


METHODS = {"focus": (focus, documented_focus), "medical": (medical, documented_medical)}


def sources(name, *shape, seed=0):
    return slices(3, *shape, seed=seed) if name == "focus" else scans(*shape, seed=seed)


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (2, 3), (300, 5), (97, 130), (480, 511)])
@pytest.mark.parametrize("name", METHODS)
def test_they_follow_their_equations_in_any_order_and_leave_copies_unchanged(name, shape):
    (method, documented), stack = METHODS[name], sources(name, *shape)
    fused = method(stack)
    assert isinstance(fused, np.ndarray) and fused.dtype == np.float32
    np.testing.assert_allclose(fused, documented(stack), atol=1e-4)
    np.testing.assert_allclose(method(stack[[2, 0, 1]]), fused, atol=1e-4)
    for function in (method, alike):
        np.testing.assert_allclose(function(stack[[1, 1, 1]]), stack[1], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "key", "value"), [("focus", "neighbourhood", 7.0), ("medical", "overlay", 0.1)]
)
def test_each_setting_does_what_the_equations_say_or_is_refused(name, key, value):
    (method, documented), stack = METHODS[name], sources(name, 97, 130)
    fused = jaxfuse.fuse(*stack, method=name, **{key: value})
    np.testing.assert_allclose(fused, documented(stack, value), atol=1e-4)
    assert np.abs(fused - method(stack)).max() > 0.01
    for absurd in (-1, 1000, float("nan")):
        with pytest.raises(InputError, match=f"method.{key} "):
            method(stack, **{key: absurd})


def test_new_sizes_compile_nothing(caplog):
    focus(slices(3, 8, 8))
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        for shape in ((218, 417), (375, 548)):
            alike(slices(3, *shape)), alike(scans(*shape))
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text


def between(amount, shape=(24, 31)):
    """From a focus stack at 0 to different scans at 1."""
    return np.float32((1 - amount) * slices(2, *shape) + amount * scans(*shape)[:2])


@functools.cache
def halfway():
    return optimize.brentq(lambda amount: likeness(between(amount)) - 0.5, 0, 1)


def test_jit_and_vmap_give_the_same_picture():
    batch = np.stack([between(0), between(halfway()), between(1)])
    assert [float(likeness(stack)) for stack in batch] == pytest.approx([1, 0.5, 0], abs=0.1)
    fused = jax.jit(jax.vmap(alike))(batch)
    np.testing.assert_allclose(fused, [alike(stack) for stack in batch], atol=1e-4)


def test_gradients_are_right_and_finite_even_on_flat_images():
    def documented(stack):
        same = likeness(stack)
        return same * documented_focus(stack) + (1 - same) * documented_medical(stack)

    stack, direction = between(halfway()), slices(2, 24, 31, seed=5) - 0.5
    gradient = jax.jit(jax.grad(lambda x: jnp.sum(alike(x) ** 2)))
    ahead, behind = (np.sum(documented(stack + s * direction) ** 2) for s in (1e-3, -1e-3))
    assert np.vdot(gradient(stack), direction) == pytest.approx((ahead - behind) / 2e-3, rel=0.02)
    for greys in ((0, 0), (1, 1), (0, 1), (0.5, 0.5)):
        flat = np.ones_like(stack) * np.float32(greys)[:, None, None]
        assert np.isfinite(gradient(flat)).all()


def test_there_is_no_cliff_between_the_two_methods():
    stack = between(halfway())
    path = [between(halfway() * part) for part in np.linspace(0.6, 1.4, 40)]
    assert likeness(path[0]) == 1 and likeness(path[-1]) == 0
    steps = np.abs(np.diff([alike(stack) for stack in path], axis=0)).mean((1, 2))
    assert steps.max() < 0.2 * np.abs(focus(stack) - medical(stack)).mean()


def test_real_stacks_and_real_scans_are_well_clear_of_the_ramp(data):
    stacks = [beads(), *(pair / 255 for pair in read_pairs(data, LYTRO))]
    for a, b in stacks[1:]:
        breathed = cv2.resize(b[10:-10, 10:-10], b.shape[::-1])
        shaded = b * np.linspace(0.75, 1.25, b.shape[1])
        stacks += [[a, changed] for changed in (1.25 * b, 0.8 * b + 0.08, breathed, shaded)]
    for folder in ("stacks/pcb", "stacks/breathing", "lytro/triple"):
        paths = sorted((data / folder).iterdir())
        stacks.append([np.asarray(Image.open(path).convert("L")) for path in paths])
    assert max(map(gap, stacks)) < 0.8 * SAME

    pairs = [pair for kind in ("CT", "PET", "SPECT") for pair in harvard(data, kind)]
    pairs += [pair[[0, 0, 1, 1]] for pair in pairs]
    pairs += read_pairs(data, ("tno21/IR*", "tno21/VIS*"))
    assert min(map(gap, pairs)) > 1.25 * DIFFERENT


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("dtype", "gain", "offset"),
    [
        ("u1", 255, 0),
        ("u2", 65535, 0),
        ("i2", 3000, -1000),
        ("f2", 6e4, 0),
        ("f4", 1e-20, 0),
        ("f8", 1e300, 0),
    ],
)
def test_likeness_takes_raw_values_of_any_type(dtype, gain, offset):
    for stack, expected in ((slices(2, 520, 600), 1), (scans(520, 600), 0)):
        raw = (gain * stack.astype(float) + offset).astype(dtype)
        if raw.dtype.kind == "f":
            raw[0, 5, :3] = np.nan, np.inf, -np.inf
        assert likeness(raw) == expected


def test_one_picture_in_two_units_is_not_alike():
    picture = texture((40, 50))
    assert likeness([picture, 3 * picture]) == likeness([picture, picture + 1]) == 0


def test_qcb_is_level_with_the_best_published_method(data):
    pairs = read_pairs(data, ("mfif/sources/*-A.png", "mfif/sources/*-B.png"))
    scorers, published = [Scorer(*pair) for pair in pairs], []
    for folder in (data / "mfif/fused").iterdir():
        pictures = (np.asarray(Image.open(path).convert("L")) for path in sorted(folder.iterdir()))
        rows = [s.score(picture, ["qcb"]) for s, picture in zip(scorers, pictures, strict=True)]
        published.append(np.mean([row["qcb"] for row in rows]))
    assert len(published) == 18
    assert mean_scores(alike, pairs, ["qcb"])["qcb"] >= max(published) - 0.005


def test_multi_focus_is_at_least_as_sharp_as_guided(data):
    pairs = read_pairs(data, LYTRO)
    ours, theirs = (mean_scores(method, pairs, ["qabf"])["qabf"] for method in (alike, guided))
    assert ours >= theirs


def test_a_large_photo_fuses_like_a_small_one(data):
    pair = read_pairs(data, LYTRO)[4] / np.float32(255)

    def enlarged(plane):
        return cv2.resize(plane, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC)

    noise = np.random.default_rng(0).normal(0, 1 / 255, (2, 2080, 2080))
    large = np.float32(noise + np.stack([*map(enlarged, pair)]))
    expected = enlarged(focus(pair))
    assert psnr(focus(large), expected) > psnr(large.mean(0), expected) + 10


def test_sharp_beads_win_the_ground_where_blurred_slices_have_their_halo():
    stack = (beads() - np.float32(60)) / 3000
    assert np.abs(blur(alike(stack) - stack[0], 2)).max() < 1 / 255


def test_ct_with_mri_keeps_bone_and_soft_tissue_on_black(data):
    for stack in harvard(data, "CT"):
        ct, mri = stack
        fused = alike(stack)
        assert fused[ct > 0.95].mean() > 0.9
        soft = ndimage.binary_erosion((ct > 0.1) & (ct < 0.7), iterations=6)
        fused_detail, mri_detail = (ndimage.laplace(plane)[soft] for plane in (fused, mri))
        assert np.vdot(fused_detail, mri_detail) > 0.7 * np.vdot(mri_detail, mri_detail)
        assert fused[ndimage.binary_erosion(stack.max(0) == 0, iterations=4)].max() < 2 / 255


def anatomy_and_uptake(fused, uptake, mri):
    """Where uptake is over half its peak: the part of the MRI's detail that is kept, and the part
    of the uptake that is added to the MRI."""
    inside = uptake > uptake.max() / 2
    kept, detail = (ndimage.laplace(plane)[inside] for plane in (fused, mri))
    return np.vdot(kept, detail) / np.vdot(detail, detail), (fused - mri)[inside].sum() / uptake[
        inside
    ].sum()


@pytest.mark.parametrize("zoom", [1, 5])
@pytest.mark.parametrize("kind", ["PET", "SPECT"])
def test_anatomy_and_uptake_both_show(data, kind, zoom):
    for scan, mri in harvard(data, kind):
        saturated = (1.3 * blur(scan, 2) / scan.max()).clip(0, 1)
        for uptake in (scan, saturated):
            large = np.stack([uptake, mri]).repeat(zoom, 1).repeat(zoom, 2)
            fused = alike(large)[::zoom, ::zoom]
            anatomy, added = anatomy_and_uptake(fused, uptake, mri)
            assert anatomy > 0.65 and added > 0.3
            assert fused[mri < 0.95].max() < 0.99


def test_a_small_white_lesion_does_not_make_all_uptake_opaque(data):
    scan, mri = harvard(data, "PET")[2]
    uptake = 0.6 * scan / scan.max()
    uptake[150:153, 120:123] = 1
    assert anatomy_and_uptake(alike(np.stack([uptake, mri])), uptake, mri)[0] > 0.65


@pytest.mark.parametrize("kind", ["PET", "SPECT"])
def test_uptake_keeps_its_hue(data, kind):
    for path in (data / f"harvard/MRI_{kind}/{kind}").iterdir():
        scan, mri = (
            np.asarray(Image.open(p).convert("RGB"))
            for p in (path, path.parents[1] / "MRI" / path.name)
        )
        fused = jaxfuse.fuse(scan, mri, method="medical")
        inside = scan @ LUMA > 100
        given, shown = (rgb[inside] - (rgb[inside] @ LUMA)[:, None] for rgb in (scan / 255, fused))
        assert np.vdot(given, shown) > 0.6 * np.vdot(given, given)


def bars(colour):
    picture = np.full((240, 320, 3), 0.5, np.float32)
    picture[40:200, np.arange(320) % 40 < 8] = colour
    return picture


RED, RED_AS_LIGHT_AS_GREY = (0.9, 0.1, 0.1), (0.9, 0.33, 0.326)


@pytest.mark.parametrize("colour", [RED, RED_AS_LIGHT_AS_GREY])
def test_colour_comes_from_the_sharp_slice(colour):
    sharp = bars(colour)
    fused = jaxfuse.fuse(blur(sharp, 2), sharp, blur(sharp, 4), blur(sharp, 8), method="focus")
    assert psnr(fused, sharp) > 50


@pytest.mark.parametrize("method", ["focus", "laplacian"])
def test_colour_is_as_sharp_as_luma(method):
    sharp, left = bars(RED), np.arange(320)[:, None] < 150
    halves = np.where(left, sharp, blur(sharp, 4)), np.where(left, blur(sharp, 4), sharp)
    fused = jaxfuse.fuse(*halves, blur(sharp, 8), method=method)
    assert psnr(fused, sharp) > min(psnr(fused @ LUMA, sharp @ LUMA) - 1, 50)


def test_a_blurred_slice_lends_its_colour_where_the_sharp_one_has_a_gap():
    sharp = bars(RED)
    blurred, holed = blur(sharp, 2), sharp.copy()
    holed[100:140, 110:140] = np.nan
    fused = jaxfuse.fuse(holed, blurred, blur(sharp, 2.1), method="focus")
    assert psnr(fused[100:140, 110:140], blurred[100:140, 110:140]) > 35
    assert psnr(fused[:, 180:], sharp[:, 180:]) > 50


def test_one_colour_source_or_different_ones_need_no_jax():
    script = """if True:
        import sys, numpy as np
        from jaxfuse.images.sources import prepare
        from jaxfuse.images.settings import Input
        red, blue = np.zeros((2, 8, 8, 3), "u1")
        red[..., 0] = blue[..., 2] = 200
        for other in (blue, blue[..., 0]):
            prepare([red, other], Input()).finish(np.zeros((8, 8)))
        assert "jax" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", script], check=True)
