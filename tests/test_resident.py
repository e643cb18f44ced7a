"""The path for an accelerator, taken on the CPU."""

import jax
import numpy as np
import pytest

import jaxfuse
from jaxfuse import execute
from jaxfuse.execute import resident, tiling
from jaxfuse.images.sources import Sources
from jaxfuse.scene import generate_scene

THERMAL, PHOTO = (image[232:295, 420:501].copy() for image in generate_scene()[:2])
HOLED = np.where(np.arange(81) < 60, THERMAL, np.nan)
ATOMS = np.random.default_rng(0).normal(size=(64, 16)).astype("f4")
L1 = {"method": "l1", "dictionary": ATOMS}


@pytest.fixture
def accelerate(monkeypatch):
    """Gives a log of the pieces that are cut for the device, and of what comes back from it."""
    log = []

    def spy(owner, name, note):
        original = getattr(owner, name)

        def logged(*arguments, **keywords):
            log.append(note(*arguments))
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, logged)

    def place(array):
        return "device" if isinstance(array, jax.Array) else "host"

    def start():
        monkeypatch.setattr(execute, "has_accelerator", lambda: True)
        monkeypatch.setattr(resident.Resident, "chunk", lambda *_: 2**14)
        spy(tiling.Tiling, "cut", lambda tiles, planes: f"cut {len(tiles.corners)}")
        spy(tiling.Tiling, "_assemble", lambda *_: "assemble on host")
        spy(Sources, "finish", lambda _, plane, *rest: f"finish on {place(plane)}")
        spy(jax, "device_get", lambda fused: f"fetch from {place(fused.picture)}")
        return log

    return start


@pytest.mark.parametrize(
    ("pair", "options"),
    [
        ((THERMAL, PHOTO), {}),
        ((THERMAL, PHOTO[..., 1]), {}),
        ((HOLED, PHOTO), {}),
        ((THERMAL, PHOTO), L1),
    ],
    ids=["colour", "grey", "gap", "l1"],
)
def test_a_frame_goes_up_whole_and_comes_back_once(pair, options, accelerate):
    expected = jaxfuse.fuse(*pair, **options)
    log = accelerate()
    found = jaxfuse.fuse(*pair, **options)
    # `multiscale` pads to its own bucket, and needs no tile.
    assert log == [*["cut 1"] * (options is L1), "finish on device", "fetch from device"]
    assert isinstance(found, np.ndarray) and found.flags.writeable
    np.testing.assert_allclose(found, expected, atol=0.5 / 255)


@pytest.mark.parametrize("options", [{}, L1], ids=["multiscale", "l1"])
def test_the_parts_come_back_too(options, accelerate):
    expected = jaxfuse.fuse(THERMAL, PHOTO, parts=True, **options)
    accelerate()
    found = jaxfuse.fuse(THERMAL, PHOTO, parts=True, **options)
    assert jax.tree.map(type, found) == jax.tree.map(type, expected)
    assert jax.tree.map(np.shape, found) == jax.tree.map(np.shape, expected)
    np.testing.assert_allclose(found.shares, expected.shares, atol=1e-4)


def test_a_frame_that_does_not_fit_is_tiled(accelerate, monkeypatch):
    expected = jaxfuse.fuse(THERMAL, PHOTO, **L1)
    log = accelerate()
    monkeypatch.setattr(resident, "MOST_CHUNKS", 1)
    np.testing.assert_allclose(jaxfuse.fuse(THERMAL, PHOTO, **L1), expected, atol=0.5 / 255)
    assert "assemble on host" in log
