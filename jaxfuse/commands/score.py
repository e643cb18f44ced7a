"""`jaxfuse score`: the metrics of a fused file, or of a folder of them."""

import itertools
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import fmean

import numpy as np

from jaxfuse.errors import require
from jaxfuse.images.arrays import Pixels
from jaxfuse.images.files import read_image
from jaxfuse.images.pairing import is_collection, list_images, pair_collections, pair_with
from jaxfuse.images.placement import Placement
from jaxfuse.images.registration.refining import support
from jaxfuse.images.settings import Input
from jaxfuse.metrics.conventions import CONVENTIONS, OURS
from jaxfuse.metrics.registry import default_keys, find_metric, usable_metric
from jaxfuse.pipeline.rigs import Rig, folder_rigs
from jaxfuse.pipeline.runner import report_failures, run_pairs
from jaxfuse.pipeline.scoring import Scorer
from jaxfuse.pipeline.shots import Shot, read_shot
from jaxfuse.reports.formats import Cell, Number, Table, to_text

Scores = dict[str, float]


def score_paths(
    paths: Sequence[Path],
    input: Input,
    keys: Sequence[str] | None,
    channels: str | None,
    as_json: bool,
    *,
    convention: str = OURS,
    truth: Path | None = None,
    sequence: bool = False,
) -> int:
    """Print the scores of the last path against those before it, and return the exit status."""
    # A lone source is a camera's file that holds two.
    count, are_folders = max(len(paths) - 1, 2), any(map(is_collection, paths))
    keys = [*(keys or default_keys(count, truth is not None)), *["flicker"] * sequence]
    for key in keys:
        needs = usable_metric(key, convention, count, truth is not None).needs
        require(are_folders or needs != "previous", f"{key} needs folders of frames, not files")
    require(
        truth is None or are_folders or not is_collection(truth),
        f"{truth} is not a file; give only files or only folders",
    )
    caption = "" if convention == OURS else CONVENTIONS[convention].caption

    def read(files: Sequence[Path], rig: Rig, ideal: Path | None) -> tuple[Scorer, Pixels]:
        given, fused = read_shot(files[:-1], input), read_image(files[-1])
        shot = rig.place(given)
        if shot.placement and _was_fused_in_place(given, shot.placement, fused):
            shot = given.placed(None)
        for move in shot.moves():
            print(f"jaxfuse: {files[-1]}: aligned: {move}", file=sys.stderr)
        require(ideal or not truth, f"no truth in {truth}")
        ir, vis, *more = shot.images
        scorer = Scorer(
            ir,
            vis,
            channels,
            convention=convention,
            truth=read_image(ideal) if ideal else None,
            more=more,
            input=shot.input,
            names=shot.names,
        )
        return scorer, fused

    if not are_folders:
        scorer, fused = read(paths, Rig(is_shared=False), truth)
        scores = scorer.score(fused, keys, paths[-1])
        print(json.dumps(scores) if as_json else format_scores({"score": scores}, caption))
        return 0

    groups, problems = pair_collections(paths)
    require(len(groups) > 1 or "flicker" not in keys, "flicker needs at least two frames")
    truths = _truths(groups, truth)
    rigs = folder_rigs({name: files[:-1] for name, files in groups.items()}, input)
    before = {name: earlier for earlier, name in itertools.pairwise(groups)}
    # The last frame that was scored. One that fails leaves the next without flicker.
    last: dict[str | None, tuple[Scorer, Pixels]] = {}

    def score(name: str, frame: tuple[Scorer, Pixels]) -> Scores:
        previous = last.pop(before.get(name), None)
        scores = frame[0].score(frame[1], keys, groups[name][-1], previous)
        if "flicker" in keys:
            last[name] = frame
        return scores

    rows: dict[str, Scores] = {}
    failures = run_pairs(
        list(groups),
        lambda name: read(groups[name], rigs[name], truths.get(name)),
        score,
        rows.__setitem__,
        label="scoring",
    )
    if as_json:
        print(json.dumps(rows))
    elif rows:
        print(_format_rows(rows, caption), end="")
    return report_failures(failures, problems)


def _truths(groups: Mapping[str, Sequence[Path]], truth: Path | None) -> dict[str, Path]:
    if truth is None:
        return {}
    require(is_collection(truth), f"{truth} is not a folder; give only files or only folders")
    found = pair_with(groups, list_images(truth))
    require(found, f"no image in {truth} is named as the others are")
    return found


def _format_rows(rows: Mapping[str, Scores], caption: str) -> str:
    """A line for each image and one for the means. A first frame has no flicker."""
    keys = [*max(rows.values(), key=len)]
    mean = {key: fmean(row[key] for row in rows.values() if key in row) for key in keys}
    lines: list[list[Cell]] = [
        [name, *(Number(row[key]) if key in row else None for key in keys)]
        for name, row in [*rows.items(), (f"mean of {len(rows)}", mean)]
    ]
    return to_text(Table(caption, ["pair", *keys], lines))


def _was_fused_in_place(shot: Shot, placement: Placement, fused: Pixels) -> bool:
    """Whether the fusion shows the most moved source where it lies, as an unaligned one does."""
    if shot.input.align or len({image.shape[:2] for image in (*shot.images, fused)}) > 1:
        return False
    index = int(np.argmax([abs(x / x[2, 2] - np.eye(3)).max() for x in placement.homographies]))
    source, result = shot._replace(images=[shot.images[index], fused], names=shot.names[:2]).views()
    moved = result.from_pixels @ placement.homographies[index] @ np.linalg.inv(source.from_pixels)
    here, there = (support(source, result, x, 256, whole=False) for x in (np.eye(3), moved))
    return here > there / 2


def format_scores(columns: Mapping[str, Scores], caption: str = "") -> str:
    """A line for each metric, and a column for each image."""
    lines: list[list[Cell]] = [
        [
            key,
            *(Number(scores[key]) for scores in columns.values()),
            "higher" if find_metric(key).higher_is_better else "lower",
        ]
        for key in next(iter(columns.values()))
    ]
    return to_text(Table(caption, ["metric", *columns, "better"], lines)).rstrip()
