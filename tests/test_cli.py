import subprocess
import sys

import numpy as np
import pytest

import jaxfuse
from jaxfuse.images.files import read_image


@pytest.fixture
def files(write_pairs, tmp_path):
    return [folder / "one.png" for folder in write_pairs(tmp_path / "a", tmp_path / "b")]


@pytest.mark.parametrize(
    "words", [[], ["demo"], ["fuse"], ["learn"], ["score"], ["run"], ["report"]]
)
def test_help_imports_neither_jax_nor_hydra(words):
    run = [sys.executable, "-X", "importtime", "-m", "jaxfuse", *words, "--help"]
    done = subprocess.run(run, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "usage: jaxfuse" in done.stdout
    assert "jaxfuse.cli" in imported
    assert not imported & {"jax", "hydra", "numpy"}


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("method=l1 patch.stride=9", "patch.stride (9) is above patch.size (8)"),
        ("method=l1 coding.lam=0", "coding.lam must be positive"),
        ("method=l2 method.lam=-1", "method.lam must be positive"),
        ("method=l1 dictionary.lam=nan", "dictionary.lam must be positive"),
        ("method=l1 coding.lamda=1", "coding.lamda"),
        ("method=l1 +coding.lamda=1", "lamda"),
        ("method=l1 patch.size=big", "big"),
        ("method=l9", "no method called 'l9'"),
        ("method=l1 patch.size=(", "patch.size=("),
        ("method=custom method._target_=nowhere.fuse", "nowhere"),
        ("method._target_=numpy.mean", "method=custom"),
        ("--nonsense", "--nonsense"),
    ],
)
@pytest.mark.parametrize("name", ["fuse", "run"])
def test_a_bad_setting_gets_one_line_and_no_output(command, files, tmp_path, name, settings, cause):
    sources = files if name == "fuse" else ["--sources", *(file.parent for file in files)]
    outcome = command(name, *sources, "-o", "out.png", *settings.split())
    assert outcome.refused(cause), outcome
    assert not (tmp_path / "out.png").exists()


def test_bad_input_is_refused_before_jax_is_imported(tmp_path):
    script = "import sys, jaxfuse.cli as c; print(c.main(sys.argv[1:]), 'jax' in sys.modules)"
    run = [sys.executable, "-c", script, "fuse", "a.png", "b.png", "-o", "c.png"]
    assert subprocess.check_output(run, cwd=tmp_path, text=True) == "1 False\n"


def test_an_image_smaller_than_a_patch_is_refused(small_pair):
    with pytest.raises(jaxfuse.InputError, match=r"\(83×7\) is smaller than a patch"):
        jaxfuse.fuse(*small_pair[:, :7], method="l1")


def test_the_command_and_python_agree_and_a_saved_dictionary_repeats_the_file(command, files):
    name = "(é), ${x} 'a=b'\\.npz"
    first = command("fuse", *files, "method=l1", "-o", "1.png", "--save-dictionary", name, "seed=5")
    assert "all 340 patches solved" in first.out
    assert command("fuse", *files, "-o", "2.png", "--dictionary", name, "method=l1").status == 0
    expected = np.rint(255 * jaxfuse.fuse(*map(read_image, files), method="l1", seed=5))
    assert np.array_equal(read_image("1.png"), expected)
    assert np.array_equal(read_image("2.png"), expected)


def test_fuse_says_how_many_patches_fell_short(command, files):
    outcome = command("fuse", *files, "-o", "1.png", "method=l1", "coding.max_steps=1")
    assert "of 340 patches fell short" in outcome.out


def test_the_config_can_be_listed(command):
    assert "stride: 4" in command("run", "--cfg", "job", "method=l2", "method.lam=0.5").out
