"""A write that fails at any offset is reported, and leaves the previous output intact."""

import errno
import os
import re
import resource
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import tifffile

from jaxfuse.pipeline import mosaics
from tests.test_maps import write_map


@contextmanager
def limit_file_size(max_bytes):
    """Python ignores SIGXFSZ, so a write beyond `max_bytes` fails with EFBIG."""
    previous_limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_bytes, previous_limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, previous_limits)


def assert_write_failures_are_reported(command, output, *arguments):
    arguments = "fuse", *arguments, "-o", output, "--overwrite", "method=average"
    assert command(*arguments).status == 0
    expected_contents, expected_paths = Path(output).read_bytes(), set(Path().iterdir())
    size = len(expected_contents)
    for max_bytes in (0, 100, size // 2, size * 9 // 10, size * 995 // 1000, size - 1):
        with limit_file_size(max_bytes):
            outcome = command(*arguments)
        assert outcome.status == 1, max_bytes
        # Progress bars also write to stderr.
        messages = re.findall("jaxfuse: .*", outcome.err)
        assert messages == [f"jaxfuse: error: {output}: {os.strerror(errno.EFBIG)}"], max_bytes
        assert Path(output).read_bytes() == expected_contents, max_bytes
        assert set(Path().iterdir()) == expected_paths, max_bytes


@pytest.mark.parametrize("is_mosaic", [False, True])
@pytest.mark.parametrize("depth", [8, "float"])
def test_a_failed_geotiff_write_is_reported(command, monkeypatch, is_mosaic, depth):
    monkeypatch.setattr(mosaics, "is_large", lambda _: is_mosaic)
    sources = np.random.default_rng(0).integers(256, size=(2, 300, 280), dtype=np.uint8)
    for name, pixels in zip("ab", sources, strict=True):
        write_map(f"{name}.tif", pixels, nodata=0)
    assert_write_failures_are_reported(command, "o.tif", "a.tif", "b.tif", f"output.depth={depth}")


@pytest.mark.parametrize("output", ["o.png", "o.tif", "o.jpg", "o.bmp", "o.webp"])
def test_a_failed_image_write_is_reported(command, folders, output):
    assert_write_failures_are_reported(command, output, *(x / "one.png" for x in folders))


@pytest.mark.parametrize("output", ["o.tif", "o.mp4", "o.mov", "o.mkv", "o.avi"])
def test_a_failed_clip_write_is_reported(command, small_pair, output):
    for name, image in zip("ab", small_pair, strict=True):
        tifffile.imwrite(f"{name}.tif", np.stack([image] * 5), photometric="minisblack")
    assert_write_failures_are_reported(command, output, "a.tif", "b.tif", "input.rate=10")
