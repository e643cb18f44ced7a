"""The paper's whole method: against the same pipeline on SPAMS, and at scale."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

import jaxfuse
from experiments import spams_fusion
from experiments.inputs import data_folder, grey_pair, save_pair
from experiments.timing import best_time, compile_time, one_time, peer_time, process
from jaxfuse.core.patches import window_count
from jaxfuse.methods.paper.settings import Patch
from jaxfuse.metrics import qabf

PRECISIONS = ("float32", "float64")


def _scores(pair: np.ndarray, ours: np.ndarray, theirs: np.ndarray) -> str:
    return f"Q^AB/F {qabf(*pair, ours):.4f} against {qabf(*pair, theirs):.4f}"


def _warm_row(name: str, target: float) -> dict:
    pair = grey_pair(name)
    ours = partial(jaxfuse.fuse, *pair, method="l1")
    runs = {p: peer_time(partial(spams_fusion.fuse, pair, p)) for p in PRECISIONS}
    theirs, precision = min((seconds, p) for p, (seconds, _) in runs.items())
    return {
        "work": f"l1 fusion with learning, {name}, {pair.shape[2]}×{pair.shape[1]}",
        "compile": compile_time(ours),
        "ours": best_time(ours, 3),
        "peer": f"SPAMS pipeline {precision}",
        "theirs": theirs,
        "target": target,
        "accuracy": _scores(pair, ours(), runs["float64"][1]),
    }


def _process_row(folder: Path) -> dict:
    pair = grey_pair("Bosnia")
    files, outputs = save_pair(pair, folder), [folder / "ours.png", folder / "theirs.png"]
    run = partial(process, cache=folder / "cache")
    command = "jaxfuse", "fuse", *files, "-o", outputs[0], "--overwrite", "method=l1"
    first, second = run(*command)[0], run(*command)[0]
    theirs = min(run("experiments.spams_fusion", *files, outputs[1], p)[0] for p in PRECISIONS)
    return {
        "work": "jaxfuse fuse method=l1, whole process, second run, Bosnia, 640×480",
        "ours": second,
        "compile": first - second,
        "peer": "SPAMS script",
        "theirs": theirs,
        "target": 2,
        "accuracy": _scores(pair, *(np.asarray(Image.open(path)) for path in outputs)),
    }


def _mixed_sizes_rows(folder: Path) -> Iterator[dict]:
    originals = [data_folder() / "roadscene" / name for name in ("cropinfrared", "crop_LR_visible")]
    names = sorted(path.name for path in originals[0].iterdir())[:8]
    sizes = [Image.open(originals[0] / name).size for name in names]
    mean_sizes = [tuple(np.mean(sizes, axis=0).astype(int))] * len(sizes)
    mixed, alike = ([folder / kind / x.name for x in originals] for kind in ("mixed", "alike"))
    for copies, wanted in ((mixed, sizes), (alike, mean_sizes)):
        for source, copy in zip(originals, copies, strict=True):
            copy.mkdir(parents=True)
            for name, size in zip(names, wanted, strict=True):
                Image.open(source / name).resize(size).save(copy / name, quality=95)
    for method in ("l1", "multiscale"):
        ours, theirs = (
            process(
                *("jaxfuse", "fuse", *sources, "-o", folder / (method + name), f"method={method}"),
                cache=folder / f"cache-{method}-{name}",
            )[0]
            for name, sources in (("mixed", mixed), ("alike", alike))
        )
        yield {
            "work": f"{method}, {len(sizes)} roadscene pairs of {len(set(sizes))} sizes, no cache",
            "ours": ours,
            "peer": "the same at their mean size",
            "theirs": theirs,
            "target": 0.5,
        }


def _reuse_rows() -> Iterator[dict]:
    pair = grey_pair("UN Camp")
    whole = partial(jaxfuse.fuse, *pair, method="l1")
    reusing = partial(whole, codes=jaxfuse.encode(*pair))
    lams = np.geomspace(1e-4, 1e-1, 8)
    yield {
        "work": "8 fusion λ from 0.0001 to 0.1, given the dictionary and codes, UN Camp",
        "ours": best_time(lambda: [reusing(lam=lam) for lam in lams], 2),
        "peer": "one whole fusion",
        "theirs": (seconds := best_time(whole, 3)),
        "target": 0.25,
        "accuracy": f"within {255 * abs(reusing() - whole()).max():.2f} levels of a whole fusion",
    }
    per_pixel = partial(whole, weighting="pixel")
    yield {
        "work": "l1 fusion with one weight per pixel, UN Camp",
        "compile": compile_time(per_pixel),
        "ours": best_time(per_pixel, 2),
        "peer": "one weight per patch",
        "theirs": seconds,
        "accuracy": _scores(pair, per_pixel(), whole()),
    }


def _scale_rows(folder: Path) -> Iterator[dict]:
    def run(method: str, shape: tuple[int, int], *settings: str) -> tuple[float, float]:
        files, output = save_pair(grey_pair("Bosnia", shape), folder), folder / "large.png"
        command = "jaxfuse", "fuse", *files, "-o", output, "--overwrite", f"method={method}"
        return process(*command, *settings, cache=folder / "cache")

    def patches(shape: tuple[int, int], stride: int) -> int:
        return int(np.prod([window_count(length, Patch.size, stride) for length in shape]))

    pair, large = grey_pair("Bosnia"), (4000, 6000)
    small, dictionary = pair.shape[1:], jaxfuse.learn_dictionary(pair)
    for method, shape, stride in (("l1", large, 4), ("l2", (2000, 3000), 4), ("l1", small, 1)):
        run(method, (8, 8), f"patch.stride={stride}")
        seconds, peak = run(method, shape, f"patch.stride={stride}")
        fuse = partial(jaxfuse.fuse, *pair, method=method, dictionary=dictionary)
        moved = 255 * abs(fuse() - fuse(coding_chunk=3000)).max()
        yield {
            "work": f"jaxfuse fuse method={method}, {shape[1]}×{shape[0]}, stride {stride}",
            "ours": seconds,
            "peer": "640×480 warm, given the dictionary, scaled by the number of patches",
            "theirs": one_time(fuse) * patches(shape, stride) / patches(small, Patch.stride),
            "accuracy": f"peak {peak:.2f} GB; at 640×480, another chunk size moves a pixel by at "
            f"most {moved:.2f} levels",
        }
    run("multiscale", large)
    seconds, peak = run("multiscale", large)
    yield {"work": "jaxfuse fuse, 6000×4000", "ours": seconds, "accuracy": f"peak {peak:.2f} GB"}


def rows() -> Iterator[dict]:
    yield _warm_row("UN Camp", 5)
    yield _warm_row("Bosnia", 8)
    yield from _reuse_rows()
    with tempfile.TemporaryDirectory() as scratch:
        yield _process_row(Path(scratch))
        yield from _mixed_sizes_rows(Path(scratch))
        yield from _scale_rows(Path(scratch))
