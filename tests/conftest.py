import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest

from experiments.inputs import CAMP
from jaxfuse.cli import main
from jaxfuse.execute.compiling import enable_cache_checksums
from jaxfuse.images.files import read_image, write_image
from jaxfuse.scene import generate_scene

ROOT = Path(__file__).parents[1]
# Figures take most of a small run's time.
QUICK, FIGURES = ["-o", "out", "metrics=[qabf,sd]", "report.figures=false"], "report.figures=true"

jax.config.update("jax_numpy_dtype_promotion", "strict")
jax.config.update("jax_numpy_rank_promotion", "raise")
# The codec is part of the cache key, so this shares entries with the commands under test.
enable_cache_checksums()


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail if any test is skipped")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if reporter and reporter.stats.get("skipped") and session.config.getoption("--no-skips"):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(autouse=True)
def _own_stages(tmp_path_factory, monkeypatch):
    """No test finds the dictionaries and codes of another, or of the user."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture(scope="session")
def data():
    """The folder of real data sets."""
    if not os.environ.get("JAXFUSE_DATA"):
        pytest.skip("needs real images: set JAXFUSE_DATA to the folder that holds the data sets")
    return Path(os.environ["JAXFUSE_DATA"]).resolve()


@pytest.fixture(scope="session")
def camp(data):
    """The 32 (thermal, visible) pairs of UN Camp."""
    return [
        (
            read_image(data / CAMP / f"thermal/{n}i.bmp"),
            read_image(data / CAMP / f"visual/{n}v.bmp"),
        )
        for n in range(1800, 1832)
    ]


@pytest.fixture(scope="session")
def small_pair():
    """A grey thermal and visible pair of 83×70 pixels, with a figure in it."""
    thermal, visible, _ = generate_scene()
    return np.stack([thermal, visible[..., 1]])[:, 230:300, 420:503].copy()


@pytest.fixture
def write_pairs(small_pair):
    """Write a different pair under each name, into two folders."""

    def write(a, b, names=("one", "two", "three")):
        for image, folder in zip(small_pair, (a, b), strict=True):
            folder.mkdir(parents=True, exist_ok=True)
            for shift, name in enumerate(names):
                write_image(folder / f"{name}.png", np.roll(image, 9 * shift, axis=1))
        return a, b

    return write


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    def refused(self, cause):
        return self.status != 0 and len(self.err.splitlines()) == 1 and cause in self.err


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run `jaxfuse ...` in this process, in an empty working folder."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        capsys.readouterr()
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return Outcome(status, *capsys.readouterr())

    return run


@pytest.fixture
def folders(write_pairs, tmp_path):
    return write_pairs(tmp_path / "ir (é)", tmp_path / "vis, [1]")


@pytest.fixture
def run(command, folders):
    return lambda *words: command("run", "--sources", *folders, *QUICK, *words)


@pytest.fixture
def run_process(folders, tmp_path):
    def start(*words, **variables):
        return subprocess.run(
            [sys.executable, "-m", "jaxfuse", "run", "--sources", *folders, *QUICK, *words],
            cwd=tmp_path,
            env=os.environ | {"PYTHONPATH": str(ROOT), **variables},
            capture_output=True,
            text=True,
            timeout=600,
        )

    return start
