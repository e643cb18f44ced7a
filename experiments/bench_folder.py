"""The rate of fusing a long folder, and the flicker of a raw sequence. Needs JAXFUSE_DATA."""

import contextlib
import io
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np

from experiments.inputs import CAMP, data_folder
from experiments.timing import best_time, peer_time
from jaxfuse.commands.fuse import fuse_paths
from jaxfuse.images.files import read_image, write_image
from jaxfuse.images.pairing import list_images
from jaxfuse.images.settings import Input
from jaxfuse.methods.laplacian import Laplacian
from jaxfuse.scene import generate_scene
from jaxfuse.settings.fusion import Fusion

LONG = 200


def _fuse(folders: list[Path], output: Path, settings: Fusion) -> None:
    shutil.rmtree(output, ignore_errors=True)
    with (
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.redirect_stderr(io.StringIO()) as log,
    ):
        status = fuse_paths(folders, output, settings)
    if status:
        raise RuntimeError(log.getvalue())


def _rate_row(work: str, pairs: list[tuple[np.ndarray, np.ndarray]], root: Path) -> dict:
    folders = [root / "ir", root / "vis"]
    for source, folder in enumerate(folders):
        folder.mkdir(parents=True)
        for number in range(LONG):
            write_image(folder / f"{number}.png", pairs[number % len(pairs)][source])

    def decode_and_encode() -> None:
        for number in range(LONG):
            _, visible = (
                cv2.imread(str(f / f"{number}.png"), cv2.IMREAD_UNCHANGED) for f in folders
            )
            cv2.imwrite(str(root / f"{number}.png"), visible)

    ours = best_time(lambda: _fuse(folders, root / "out", Fusion()), repeats=2)
    return {
        "work": f"folder of {LONG} PNG pairs, {work}",
        "ours": ours,
        "peer": "OpenCV, only decoding and encoding",
        "theirs": peer_time(decode_and_encode)[0],
        "accuracy": f"{len(list_images(root / 'out'))} files, {LONG / ours:.0f} pairs a second",
        "target": 0.5,
    }


def _flicker(brightness: np.ndarray) -> float:
    """The mean step in brightness from one frame to the next, in 8-bit levels."""
    return float(np.abs(np.diff(brightness)).mean())


def _flicker_row(camp: Path, root: Path) -> dict:
    """What windowing adds to the flicker that UN Camp's cameras recorded.

    Its thermal frames have 8 bits and need no window, so they are first turned into raw counts.
    """
    (root / "raw").mkdir(parents=True)
    for path in list_images(camp / "thermal"):
        write_image(root / "raw" / f"{path.stem}.tif", read_image(path) * np.uint16(2) + 6700)

    def run(thermal: Path, sequence: bool) -> tuple[float, np.ndarray]:
        settings = Fusion(method=Laplacian(), input=Input(sequence=sequence))
        seconds = best_time(lambda: _fuse([thermal, camp / "visual"], root / "out", settings), 2)
        return seconds, np.array([read_image(path).mean() for path in list_images(root / "out")])

    (ours, shared), (theirs, separate) = run(root / "raw", True), run(root / "raw", False)
    _, recorded = run(camp / "thermal", False)
    return {
        "work": "laplacian on UN Camp as raw counts, as a sequence",
        "ours": ours,
        "peer": "a window for each frame",
        "theirs": theirs,
        "accuracy": f"adds {_flicker(shared - recorded):.2f} levels of flicker against "
        f"{_flicker(separate - recorded):.2f}; the 8-bit frames give {_flicker(recorded):.2f}",
        "target": None,
    }


def rows() -> list[dict]:
    camp = data_folder() / CAMP
    frames = [map(read_image, list_images(camp / name)) for name in ("thermal", "visual")]
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        return [
            _rate_row("640×480 colour", [generate_scene(n)[:2] for n in range(4)], root / "colour"),
            _rate_row("UN Camp, grey", list(zip(*frames, strict=True)), root / "grey"),
            _flicker_row(camp, root / "flicker"),
        ]
