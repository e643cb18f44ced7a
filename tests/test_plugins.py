"""Users' functions in place of a method, a weighting or a metric; and learning from a data set."""

import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from scipy import ndimage

import jaxfuse
from jaxfuse import InputError, metrics
from jaxfuse.images.files import read_image, write_image
from jaxfuse.scene import generate_scene
from tests import plugins
from tests.test_run import table

COSINES = {"method": "l2", "dictionary_learner": "dct"}
THERMAL, PHOTO = (image[232:296, 420:500].copy() for image in generate_scene()[:2])


def test_a_method_on_luma_or_on_colour(command):
    luma = jaxfuse.fuse(THERMAL, PHOTO, method=plugins.blend, share=0)
    np.testing.assert_allclose(255 * luma, PHOTO, atol=0.01)
    expected = 0.25 * THERMAL[..., None] + 0.75 * PHOTO
    colour = jaxfuse.fuse(THERMAL, PHOTO, method=plugins.blend, colour=True, share=0.25)
    np.testing.assert_allclose(255 * colour, expected, atol=0.01)

    write_image("a.png", THERMAL)
    write_image("b.png", PHOTO)
    words = (
        "method._target_=tests.plugins.blend",
        "method.colour=true",
        "+method.options.share=0.25",
    )
    assert command("fuse", "a.png", "b.png", "-o", "c.png", "method=custom", *words).status == 0
    np.testing.assert_allclose(read_image("c.png"), expected, atol=0.51)


def test_sobel_as_a_users_weighting_is_the_papers(small_pair):
    def sobel(stack):
        return [1e6 * np.hypot(ndimage.sobel(x, 0), ndimage.sobel(x, 1)) for x in stack]

    pair = small_pair[:, :68, :80]
    ours, papers = (jaxfuse.fuse(*pair, weighting=w, **COSINES) for w in (sobel, "patch"))
    np.testing.assert_allclose(ours, papers, atol=1e-4)
    first = jaxfuse.fuse(*pair, weighting=plugins.only_the_first, **COSINES)
    assert np.abs(255 * first - pair[0]).mean() < 0.5


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"method": plugins.blend, "shar": 1}, "shar"),
        ({"method": lambda stack: stack}, "returned shape"),
        ({"method": lambda stack: stack[0] * np.nan}, "not 0–1"),
        ({"weighting": lambda stack: stack[0], **COSINES}, "gave shape"),
        ({"weighting": lambda stack: -stack, **COSINES}, "0 or more"),
        ({"weighting": "nowhere.weights", **COSINES}, "nowhere"),
        ({"weighting": "pixels", **COSINES}, "one of patch, pixel"),
    ],
)
def test_what_a_function_takes_and_gives_is_checked(small_pair, options, cause):
    with pytest.raises(InputError, match=cause):
        jaxfuse.fuse(*small_pair, **options)


def test_a_metric_and_a_weighting_in_a_run(run, command, folders, monkeypatch):
    mine = "tests.plugins.distance_from_first"
    words = "method=l2", "dictionary.learner=dct", f"metrics=[{mine}]"
    assert run("-m", *words, "method.weighting=patch,tests.plugins.only_the_first").status == 0
    assert [row[f"{mine} mark"] for row in table("summary")] == ["", "best", "", ""]
    row = table("rows")[0]
    files = [*(folder / "one.png" for folder in folders), Path("out", row["picture"])]
    a, b, fused = map(read_image, files)
    expected = np.abs(fused / 255 - a / 255).mean()
    assert float(row[mine]) == pytest.approx(expected, rel=1e-5)
    scores = metrics.Scorer(a, b).score(fused, plugins.distance_from_first)
    assert scores == {"distance_from_first": pytest.approx(expected, rel=1e-5)}
    assert f"{expected:.4f}   lower" in command("score", *files, "--metric", mine).out

    monkeypatch.delattr(mine)
    assert "↓" in command("report", "out").out
    with pytest.raises(InputError, match="one finite number"):
        metrics.Scorer(a, b).score(fused, lambda a, b, fused: fused)


def stripes(shape, vertical):
    bars = np.random.default_rng(shape).integers(0, 256, shape[vertical], np.uint8)
    return np.broadcast_to(bars if vertical else bars[:, None], shape)


def test_every_image_of_a_data_set_counts_alike_whatever_its_size():
    images = [
        stripes((900, 700), True),
        stripes((90, 130), False),
        np.ones((3, 3)),
        np.ones((9, 9)),
    ]
    sample = {"dictionary_learner": "patches", "dictionary_batches": 1}
    atoms = jaxfuse.learn_dictionary(iter(images), **sample).reshape(8, 8, -1)
    assert 0.3 < np.mean(np.ptp(atoms, axis=0).max(0) < 1e-6) < 0.95
    with pytest.raises(InputError, match="no image is"):
        jaxfuse.learn_dictionary(images[2:], **sample)


def test_gaps_and_units_do_not_reach_the_atoms():
    counts = 7000 + 3.0 * stripes((90, 130), True)
    counts[20:50, 30:60] = np.nan
    atoms = jaxfuse.learn_dictionary([counts], dictionary_learner="patches", dictionary_atoms=20)
    assert np.ptp(atoms.reshape(8, 8, -1), axis=0).max() < 1e-6


def test_learning_holds_one_image_at_a_time():
    held = []

    def images():
        for side in range(300, 330):
            held.append(tracemalloc.get_traced_memory()[0])
            yield stripes((side, 400), side % 2).copy()

    tracemalloc.start()
    jaxfuse.learn_dictionary(images(), dictionary_learner="patches", dictionary_batches=2)
    tracemalloc.stop()
    assert held[-1] - held[3] < 4 * 300 * 400


def test_a_dictionary_learned_from_folders_serves_a_sweep(run, command, folders):
    write_image(folders[0] / "other size.jpg", PHOTO)
    small = "dictionary.atoms=32", "dictionary.batches=3"
    assert command("learn", *folders, "-o", "d.npz", *small).status == 0
    assert command("learn", *folders, "-o", "d.npz", *small).refused("--overwrite")
    images = (read_image(path) for folder in folders for path in sorted(folder.iterdir()))
    atoms = jaxfuse.learn_dictionary(images, dictionary_atoms=32, dictionary_batches=3)
    np.testing.assert_array_equal(jaxfuse.load_dictionary("d.npz"), atoms)

    (folders[0] / "other size.jpg").unlink()
    assert run("-m", "method=l2", "method.lam=0.001,0.1", "dictionary.path=d.npz").status == 0
    pair = [read_image(folder / "one.png") for folder in folders]
    expected = jaxfuse.fuse(*pair, method="l2", lam=0.001, dictionary=atoms)
    np.testing.assert_allclose(
        read_image("out/" + table("rows")[0]["picture"]), 255 * expected, atol=0.6
    )
