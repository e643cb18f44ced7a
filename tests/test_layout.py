"""What docs/architecture.md says of the source."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxfuse
from jaxfuse.core.ridge import weighted_inverses
from tests.test_docs import snippets

PACKAGE = Path(jaxfuse.__file__).parent
LAYERS = [
    *(
        "core",
        "errors",
        "ops",
        "preprocessing",
        "runtime",
        "atomic",
        "keys",
        "plugins",
        "metrics",
        "losses",
        "methods",
        "execute",
        "images",
    ),
    *("settings", "pipeline", "scene", "coding", "api", "training", "evaluation"),
    *("reports", "commands", "cli", "__main__"),
]
# A documented function that works on its own.
UPWARD = {("methods/multiscale.py", "execute")}


def test_imports_point_only_downward():
    upward = set()
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py"}:
        relative = path.relative_to(PACKAGE)
        own = LAYERS.index(relative.parts[0].removesuffix(".py"))
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("jaxfuse."):
                layer = node.module.split(".")[1]
                upward |= {(relative.as_posix(), layer)} if LAYERS.index(layer) > own else set()
    assert upward == UPWARD


def test_shapes_and_promotion_are_enforced_in_these_tests():
    basis = jaxfuse.core.basis.factorise(np.eye(4, dtype="f4"))
    with pytest.raises(TypeError, match="shifts"):
        weighted_inverses(basis, basis.dictionary, basis.spectrum[:3])
    with pytest.raises(ValueError, match="rank_promotion"):
        basis.dictionary + basis.spectrum
    with pytest.raises(ValueError, match="strict"):
        basis.spectrum + basis.spectrum.astype("i4")


def test_a_method_and_a_metric_are_each_added_in_one_file(tmp_path, write_pairs):
    shutil.copytree(PACKAGE, tmp_path / "jaxfuse")
    shutil.copytree(PACKAGE.parent / "conf", tmp_path / "conf")
    for code in snippets("docs/architecture.md"):
        (tmp_path / code.splitlines()[0].removeprefix("# ")).write_text(code, encoding="utf-8")
    folders = write_pairs(tmp_path / "a", tmp_path / "b", ["one"])

    def run(*words):
        return subprocess.check_output([sys.executable, *words], cwd=tmp_path, text=True)

    assert "brightest" in run("-m", "jaxfuse", "fuse", "--help")
    words = "method=brightest", "method.gain=0.5", "metrics=[brightness]", "--sources", *folders
    _, header, line = run("-m", "jaxfuse", "run", *words).splitlines()[:3]
    script = (
        "import jax, jaxfuse; from jaxfuse.images.files import read_image as read;"
        "pair = read('a/one.png'), read('b/one.png');"
        "fuse = lambda *x: jaxfuse.fuse(*x, method='brightest', gain=0.5);"
        "print(jax.jit(lambda *x: jaxfuse.metrics.brightness(*x, fuse(*x)))(*pair))"
    )
    assert header.split()[1] == "brightest"
    assert float(line.split()[1]) == pytest.approx(float(run("-c", script)), abs=0.3)
