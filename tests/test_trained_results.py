"""How runs and output directories treat the trained method: its settings, weights and marks."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxfuse
from jaxfuse.methods.thermal.checkpoint import load_parameters, save_checkpoint
from jaxfuse.pipeline import pictures
from tests.conftest import ROOT
from tests.test_run import table
from tests.test_store import counted

REMOVED_SETTINGS = (
    *("contrast", "gradient", "pooling", "inheritance", "sharpness", "infrared", "daylight"),
    *("hot_favour", "photo_detail", "least_lift", "night_lift"),
)


@pytest.mark.parametrize("method", ["multiscale", "refined"])
def test_a_removed_setting_is_an_unknown_setting(command, run, folders, method):
    for name in REMOVED_SETTINGS:
        with pytest.raises(jaxfuse.InputError, match=f"has no option '{name}'"):
            jaxfuse.fuse(np.zeros((8, 8)), np.zeros((8, 8)), method=method, **{name: 0.5})
    words = f"method={method}", "method.contrast=0.2"
    assert command("fuse", *folders, "-o", "fused", *words).refused("method.contrast")
    assert run(*words).refused("method.contrast")


def test_stored_images_depend_on_the_checkpoints_contents(command, run, folders, monkeypatch):
    words, parameters = ("method=multiscale", "method.checkpoint=model.npz"), load_parameters(None)
    fusions = counted(monkeypatch, pictures, "fuse_sources")
    save_checkpoint("model.npz", parameters)
    for _ in range(2):
        assert run(*words).status == command("fuse", *folders, "-o", "fused", *words).status == 0
        assert len(fusions) == 6
    save_checkpoint("model.npz", {name: value / 2 for name, value in parameters.items()})
    assert run(*words).status == 0 and len(fusions) == 9
    assert "pass --overwrite" in command("fuse", *folders, "-o", "fused", *words).err


def test_the_shipped_weights_count_as_code(tmp_path):
    shutil.copytree(ROOT / "jaxfuse", tmp_path / "jaxfuse")
    command = sys.executable, "-c", "from jaxfuse.keys import code_digest; print(code_digest())"
    before = subprocess.check_output(command, cwd=tmp_path)
    (tmp_path / "jaxfuse/methods/thermal/weights.npz").write_bytes(b"other weights")
    assert subprocess.check_output(command, cwd=tmp_path) != before


@pytest.mark.parametrize(
    ("method", "thermal", "expected"),
    [
        ("multiscale", "true", [True, True, False]),
        ("multiscale", "false", [False, False, False]),
        ("refined", "true", [True, True, False]),
        ("refined", "false", [True, False, False]),
    ],
)
def test_trained_scores_are_marked_only_where_the_network_runs(run, method, thermal, expected):
    words = f"method={method}", f"data.thermal={thermal}", "data.only=[one]"
    assert run(*words, "metrics=[qabf,vif,sd]").status == 0
    line = table("summary")[0]
    marks = [line.get(f"{label} mark") == "optimised" for label in ("Q^AB/F", "VIF", "SD")]
    assert marks == expected
    assert ("†" in Path("out/comparison.md").read_text()) == any(expected)
