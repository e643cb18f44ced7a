"""The command's persistent compilation cache: corruption, permissions and obsolete files."""

import os
import stat
import subprocess
import sys
import zlib

import pytest

FUSE_ARGUMENTS = "fuse a b -o x.png --overwrite method=laplacian"
CORRUPTIONS = {
    "truncated": lambda entry: entry[:50],
    "zeroed": lambda entry: entry[: len(entry) // 2] + bytes(16) + entry[len(entry) // 2 + 16 :],
    "empty": lambda _: b"",
}
# Runs the command, and fails if anything is unpickled.
AUDITED_MAIN = """
import os, sys
sys.addaudithook(lambda event, _: event == "pickle.find_class" and os._exit(99))
from jaxfuse.cli import main
sys.exit(main())
"""


@pytest.fixture
def cache_directory(tmp_path, monkeypatch):
    """The default cache directory of the commands that a test starts."""
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/jaxfuse/compiled"


@pytest.fixture
def run_command(folders, tmp_path):
    """Run the command in a subprocess, and return JAX's compilation log and the outputs."""
    paths = {"a": folders[0] / "one.png", "b": folders[1] / "one.png"}

    def run_arguments(arguments):
        process = subprocess.run(
            [sys.executable, "-c", AUDITED_MAIN, *(paths.get(x, x) for x in arguments.split())],
            cwd=tmp_path,
            env=os.environ | {"JAX_LOG_COMPILES": "1"},
            capture_output=True,
        )
        assert process.returncode == 0 and b"jaxfuse: " not in process.stderr, process.stderr
        return process.stderr, [process.stdout, *(x.read_bytes() for x in tmp_path.glob("x.png"))]

    return run_arguments


@pytest.mark.parametrize("arguments", ["score a a a --metric ei", FUSE_ARGUMENTS])
def test_corrupt_entries_are_recompiled_and_then_reused(cache_directory, run_command, arguments):
    _, expected = run_command(arguments)
    for name, corrupt_entry in CORRUPTIONS.items():
        paths = list(cache_directory.iterdir())
        assert paths
        for path in paths:
            # An entry without zlib's checksum raises here.
            assert zlib.decompress(path.read_bytes())
            path.write_bytes(corrupt_entry(path.read_bytes()))
        log, outputs = run_command(arguments)
        assert outputs == expected and b"cache hit" not in log, name
    log, outputs = run_command(arguments)
    assert outputs == expected
    assert log.count(b"cache hit") == log.count(b"Finished XLA compilation") > 0


def test_launcher_workers_write_checksums(cache_directory, run_process):
    process = run_process(
        "-m", "method=laplacian", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    )
    assert process.returncode == 0, process.stderr
    entries = [zlib.decompress(path.read_bytes()) for path in cache_directory.iterdir()]
    assert entries and all(entries)


@pytest.mark.parametrize("exists", [False, True])
def test_the_default_directory_is_private(cache_directory, run_command, exists):
    if exists:
        cache_directory.mkdir(parents=True)
        cache_directory.chmod(0o777)
    run_command("--version")
    assert stat.S_IMODE(cache_directory.stat().st_mode) == 0o700


def test_an_explicit_directory_keeps_its_mode(tmp_path, monkeypatch, run_command):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    tmp_path.chmod(0o750)
    run_command("--version")
    assert stat.S_IMODE(tmp_path.stat().st_mode) == 0o750


def test_the_command_runs_if_the_directory_cannot_be_created(cache_directory, run_command):
    cache_directory.parent.mkdir(parents=True)
    cache_directory.write_text("a file")
    log, (_, image) = run_command(FUSE_ARGUMENTS)
    assert image.startswith(b"\x89PNG") and b"cache hit" not in log
