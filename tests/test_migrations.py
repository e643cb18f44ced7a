"""Stored results of the hand-tuned `multiscale` stay readable, and apart from the trained one's.

`stored/folders-v2` was written by 0.2.0: `run` sweeps `method.contrast` with `average` compared,
`tuned` was fused with `method.contrast=0.2`, and `default` with no setting.
"""

import json
import shutil
from pathlib import Path

import pytest

from jaxfuse.images.files import read_image, write_image
from jaxfuse.pipeline.migrations import rename_legacy_entries
from tests.conftest import FIGURES
from tests.test_run import table
from tests.test_store import RELEASED_DATA, STORED, contents

LEGACY = "multiscale (legacy)"
RUN = "run", *RELEASED_DATA, "metrics=[qabf,sd]", "report.figures=false"


def read_scores(directory, method):
    rows = [row for row in table("rows", directory) if row["method"] == method]
    assert all(Path(directory, row["picture"]).is_file() for row in rows)
    return sorted((row["method.contrast"], row["pair"], row["qabf"]) for row in rows)


@pytest.fixture
def stored_scores(command):
    shutil.copytree(STORED / "folders-v2", ".", dirs_exist_ok=True)
    scores = read_scores("run", "multiscale")
    assert len(scores) == 4
    return scores


def test_a_stored_sweep_is_reported_under_its_legacy_name(command, stored_scores):
    outcome = command("report", "run", FIGURES)
    assert outcome.status == 0 and "hand-tuned rule" in outcome.out and "†" not in outcome.out
    assert read_scores("run", LEGACY) == stored_scores
    assert {row["minus"] for row in table("differences", "run")} == {
        f"{LEGACY} method.contrast=0.2"
    }
    assert Path("run/curve-method_contrast.png").is_file()
    assert command("report", "run", "--against", f"{LEGACY} method.contrast=0.4").status == 0


def test_a_merged_report_keeps_the_two_methods_apart(command, stored_scores):
    assert command(*RUN, "method=multiscale", "-o", "new").status == 0
    assert command("report", "new", "run", "-o", "merged").status == 0
    assert read_scores("merged", LEGACY) == stored_scores
    assert len(read_scores("merged", "multiscale")) == 2


def test_later_runs_into_the_directory_keep_the_stored_results(command, stored_scores):
    stored_files = contents("run/rows") | contents("run/fused")
    for words, row_count in (
        (["method=multiscale"], 2),
        (["-m", "method=multiscale", "method.denoise_strength=1,2"], 4),
        (["-m", "method=multiscale", "method.denoise_strength=3"], 6),
    ):
        assert command(*RUN, *words, "-o", "run").status == 0
        assert read_scores("run", LEGACY) == stored_scores
        assert len(read_scores("run", "multiscale")) == row_count
        assert all(row["minus"].startswith("multiscale") for row in table("differences", "run"))
        assert not any(LEGACY in row["minus"] for row in table("differences", "run"))
    assert command("report", "run").status == 0 and read_scores("run", LEGACY) == stored_scores
    assert all(path.read_bytes() == content for path, content in stored_files.items())


def test_stored_results_are_not_compared_with_those_of_other_images(command, stored_scores):
    write_image("ir/1.png", 255 - read_image("ir/1.png"))
    for figures in ([], [FIGURES]):
        assert command(*RUN, "method=average", "-o", "run", *figures).status == 0
        assert read_scores("run", LEGACY) == stored_scores
        assert {(row["method"], row["data"]) for row in table("summary", "run")} == {
            (LEGACY, "folders (legacy)"),
            ("average", "folders"),
            *((f"{x} unchanged", data) for x in "AB" for data in ("folders", "folders (legacy)")),
        }
    assert Path("run/grid-folders_legacy_.png").is_file()


def test_an_unfinished_stored_row_does_not_fail_later_runs(command, stored_scores):
    entries = json.loads(Path("run/plan.json").read_text())["entries"]
    row_id = next(entry["rows"]["1"] for entry in entries if entry["method"] == "multiscale")
    Path(f"run/rows/{row_id}.json").unlink()
    assert command(*RUN, "method=average", "-o", "run").status == 0
    assert read_scores("run", LEGACY) == stored_scores[1:]


def test_names_in_the_report_settings_are_renamed_with_the_entries():
    plan = json.loads((STORED / "folders-v2/run/plan.json").read_text())
    plan["report"]["rows"] = ["multiscale method.contrast=0.2", "multiscale copy", "average"]
    rename_legacy_entries(plan)
    assert plan["report"]["against"] == LEGACY
    assert plan["report"]["rows"] == [f"{LEGACY} method.contrast=0.2", "multiscale copy", "average"]


def test_stored_output_directories_are_replaced_only_on_request(command, stored_scores):
    stored_files = contents(".")
    outcome = command("fuse", "ir", "vis", "-o", "default")
    assert outcome.status == 0 and "2 are from another version of jaxfuse" in outcome.out
    outcome = command("fuse", "ir", "vis", "-o", "tuned")
    assert outcome.status == 1 and "pass --overwrite" in outcome.err
    assert contents(".") == stored_files
    assert "2 written" in command("fuse", "ir", "vis", "-o", "tuned", "--overwrite").out
    assert "2 already done" in command("fuse", "ir", "vis", "-o", "tuned").out
