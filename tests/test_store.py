"""What is reused, what is made again, and what is never replaced."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from jaxfuse import metrics
from jaxfuse.images.files import read_image, write_image
from jaxfuse.methods.paper import method as paper
from jaxfuse.pipeline import pictures
from jaxfuse.pipeline.cache import DiskMemory
from jaxfuse.settings.run import Cache
from tests.conftest import FIGURES, ROOT
from tests.test_run import stored_rows, table

STORED = Path(__file__).parent / "stored"
RELEASED_DATA = "data=folders", "data.a=ir", "data.b=vis"
SMALL = "dictionary.atoms=32", "dictionary.batches=3"


def counted(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(None) or real(*a, **k))
    return calls


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def test_a_sweep_learns_and_codes_each_pair_once(run, monkeypatch):
    learned = counted(monkeypatch, paper, "learn_dictionary")
    coded = counted(monkeypatch, paper.Sparse, "encode")
    sweep = "-m", "method=l1,l2", "method.lam=0.001,0.01", *SMALL
    assert run(*sweep).status == 0
    assert (len(learned), len(coded)) == (3, 3)
    assert run("method=l2", "coding.lam=0.01", *SMALL, "-o", "other").status == 0
    assert (len(learned), len(coded)) == (3, 6)
    assert run(*sweep, "cache.gigabytes=0", "-o", "uncached").status == 0
    assert (len(learned), len(coded)) == (15, 6)
    cached, uncached = ([float(r["qabf"]) for r in table("rows", f)] for f in ("out", "uncached"))
    assert cached == pytest.approx(uncached, abs=2e-4)


def test_workers_that_want_one_stage_at_once_make_it_once(tmp_path):
    script = (
        "import time, numpy as np; from jaxfuse.pipeline.cache import Cache, DiskMemory\n"
        "def make(): print('made'); time.sleep(3); return (np.arange(3),)\n"
        "print(DiskMemory(Cache()).recall('stage', make))"
    )
    run = {"args": [sys.executable, "-c", script], "stdout": subprocess.PIPE, "text": True}
    workers = [subprocess.Popen(**run) for _ in range(2)]
    said = "".join(worker.communicate()[0] for worker in workers)
    assert (said.count("made"), said.count("[0, 1, 2]")) == (1, 2)


def test_the_cache_keeps_its_cap_and_survives_damage(tmp_path):
    made = []

    def one_pass(names):
        memory = DiskMemory(Cache(str(tmp_path), gigabytes=1e-4))
        for name in names:
            array = np.random.default_rng(name).random((3, 1000)).clip(0.1) - 0.1
            (found,) = memory.recall(name, lambda a=array, n=name: made.append(n) or (a,))
            np.testing.assert_array_equal(found, array)
            assert sum(file.stat().st_size for file in tmp_path.rglob("*.npz")) <= 1e5

    for names in (range(6), range(6), (7, 8), (7, 8)):
        one_pass(names)
    assert made == [0, 1, 2, 3, 4, 5, 4, 5, 7, 8]
    for file in tmp_path.rglob("*.npz"):
        file.write_bytes(file.read_bytes()[:-999])
    one_pass([7, 7])
    assert made[10:] == [7]
    (tmp_path / "file").touch()
    assert DiskMemory(Cache(str(tmp_path / "file"))).recall(0, lambda: (np.ones(1),)) == (1,)


def test_a_new_metric_scores_the_stored_pictures(run, monkeypatch):
    run("method=wavelet")
    seconds, fused = table("rows")[0]["seconds"], counted(monkeypatch, pictures, "fuse_sources")
    assert run("method=wavelet", "metrics=[qabf,vif]", "channels=mean").status == 0
    assert not fused and table("rows")[0]["seconds"] == seconds and table("rows")[0]["vif"]


def test_a_new_swept_value_adds_to_the_tables_and_a_dropped_key_leaves_them(
    run, folders, monkeypatch
):
    monkeypatch.setattr("jaxfuse.reports.pictures.picture_plots", lambda *_: {})
    run("-m", "method=wavelet", "method.levels=1,2", "method.wavelet=haar,db2", FIGURES)
    Path("out/curve-mine.png").write_text("mine")
    fused = counted(monkeypatch, pictures, "fuse_sources")
    assert run("method=wavelet", "method.levels=3", "metrics=[qabf,cc]", FIGURES).status == 0
    lines = [row for row in table("summary") if row["method"] == "wavelet"]
    assert [row["method.levels"] for row in lines] == ["1", "2", "3"] and len(fused) == 3
    assert all(row["CC"] for row in lines) and "method.wavelet" not in lines[0]
    assert sorted(path.name for path in Path("out").glob("*.png")) == [
        "curve-method_levels.png",
        "curve-mine.png",
        "time.png",
    ]

    write_image(folders[0] / "one.png", np.zeros((70, 83), np.uint8))
    assert run("-m", "method=average").status == 0
    assert [row["method"] for row in table("summary")][:4] == [*["wavelet"] * 3, "average"]
    # The changed pair is fused again for each earlier value too.
    assert table("summary")[0]["Q^AB/F"] != lines[0]["Q^AB/F"] and len(fused) == 3 + 3 + 3


@pytest.mark.parametrize("name", ["summary.tex", "figure1-one.png", "plan.json", "multirun.yaml"])
def test_a_users_file_in_the_runs_folder_is_refused_before_any_work(run, name):
    Path("out").mkdir()
    Path("out", name).write_text("mine")
    assert run("method=average", FIGURES).refused(f"{name} was not written by jaxfuse")
    assert contents("out") == {Path("out", name): b"mine"}
    if name == "summary.tex":
        assert run("method=average", "--overwrite").status == 0


def test_an_edited_table_or_picture_is_not_replaced(run, command):
    run("method=average")
    picture = Path("out", table("rows")[0]["picture"])
    write_image(picture, np.zeros((70, 83), np.uint8))
    assert "has been edited" in run("method=average").err and not read_image(picture).any()
    Path("out/frames.tex").write_text("mine")
    assert command("report", "out").refused("frames.tex")
    assert run("method=average", "--overwrite").status == 0 and read_image(picture).any()


def test_a_users_function_runs_again_whatever_it_depends_on(run, command, folders):
    mine = "method=custom", "method._target_=tests.plugins.blend_as_a_file_says"
    for source in (0, 1):
        Path("share.txt").write_text(str(1 - source))
        assert run(*mine).status == command("fuse", *folders, "-o", "fused", *mine).status == 0
        assert table("summary")[0]["Q^AB/F"] == table("summary")[1 + source]["Q^AB/F"]
        assert (read_image("fused/one.png") == read_image(folders[source] / "one.png")).all()
    Path("share.txt").unlink()
    assert run(*mine).status == 1 and table("summary")[0]["pairs"] == "0"


def test_a_compared_method_uses_the_runs_seed(run):
    compare = "+compare={l2:{dictionary_atoms:32,dictionary_batches:3}}"
    assert run("method=l2", "method.name=own", *SMALL, "seed=7", compare).status == 0
    assert all(row["own"] == row["l2"] for row in table("frames"))
    assert {row["settings"].get("seed", 7) for row in stored_rows()} == {7}


def test_a_raw_pair_has_one_score_however_it_is_asked_for(run, command, folders, small_pair):
    for number, name in enumerate(("one", "three", "two")):
        write_image(folders[0] / f"{name}.png", 7000 + 150 * number + np.uint16(small_pair[0]))
    assert run("method=average", "output.depth=16").status == 0
    fused, unchanged, _ = (row for row in table("rows") if row["pair"] == "one")
    sources = [folder / "one.png" for folder in folders]
    for row, file in ((fused, Path("out", fused["picture"])), (unchanged, sources[0])):
        scores = [
            json.loads(command("score", *sources, file, "--json").out)["qabf"],
            json.loads(command("score", *folders, file.parent, "--json").out)["one"]["qabf"],
            metrics.qabf(*map(read_image, (*sources, file))),
        ]
        assert scores == pytest.approx([float(row["qabf"])] * 3, abs=1e-7)


@pytest.mark.parametrize("setting", ["input.align_to=2", "input.homography=[2,0,3,0,2,1,0,0,1]"])
def test_an_aligned_fusion_is_scored_given_the_same_settings(
    run, command, folders, small_pair, setting
):
    write_image(folders[0] / "one.png", small_pair[0, ::2, ::2])
    assert run("method=average", "data.only=[one]", setting).status == 0
    row = table("rows")[0]
    files = *(folder / "one.png" for folder in folders), Path("out", row["picture"])
    assert command("score", *files).refused("differ in size")
    scores = json.loads(command("score", *files, "--json", setting, "method=average").out)
    assert scores["qabf"] == pytest.approx(float(row["qabf"]), abs=1e-7)


def test_a_folder_resumes_after_an_upgrade(command, folders, monkeypatch):
    words = "fuse", *folders, "-o", "out", "method=wavelet"
    command(*words)
    Path("out/two.png").unlink()
    monkeypatch.setattr("jaxfuse.pipeline.folders.code_digest", lambda: "later")
    outcome = command(*words)
    assert outcome.status == 0 and "1 written, 2 already done" in outcome.out
    assert command(*words, "method.levels=2").status == 1


def test_a_twin_command_that_gets_there_first_is_recognised(command, folders, monkeypatch):
    words, real = ["fuse", *map(str, folders), "-o", "out", "method=average"], pictures.fuse_sources

    def overtaken(*arguments, **options):
        monkeypatch.setattr(pictures, "fuse_sources", real)
        environment = os.environ | {"PYTHONPATH": str(ROOT)}
        subprocess.run([sys.executable, "-m", "jaxfuse", *words], env=environment, check=True)
        return real(*arguments, **options)

    monkeypatch.setattr(pictures, "fuse_sources", overtaken)
    assert command(*words).status == 0


@pytest.fixture
def released(command, monkeypatch):
    """What 0.1.0 wrote for two generated pairs. Returns the fusions done since."""
    shutil.copytree(STORED / "folders-v1", ".", dirs_exist_ok=True)
    return counted(monkeypatch, pictures, "fuse_sources")


def test_a_version_1_directory_with_a_removed_setting_is_left_intact(command, released):
    before = contents(".")
    outcome = command("fuse", "ir", "vis", "-o", "tuned")
    assert outcome.status == 1 and "pass --overwrite" in outcome.err and contents(".") == before
    assert "2 written" in command("fuse", "ir", "vis", "-o", "tuned", "--overwrite").out


@pytest.mark.parametrize("words", ["default", "l1 method=l1 method.lam=0.01 --sequence"])
def test_an_output_folder_of_version_1_is_recognised(command, released, words):
    folder, before = words.split()[0], contents(".")
    outcome = command("fuse", "ir", "vis", "-o", *words.split())
    assert outcome.status == 0 and "0 written, 2 already done" in outcome.out
    assert command("fuse", "ir", "vis", "-o", folder, "method=average").status == 1
    assert contents(".") == before
    Path(folder, "2.png").unlink()
    assert "1 written, 1 already done" in command("fuse", "ir", "vis", "-o", *words.split()).out


def test_the_finished_work_in_a_run_of_version_1_is_recognised(command, released):
    words = "run", "-m", *RELEASED_DATA, "-o", "run", "method=l2", "+compare={guided:{}}"
    words += ("dictionary.atoms=8",)
    rows, before = contents("run/rows"), table("rows", "run")
    assert command(*words, "method.lam=0.001,0.01", "metrics=[qabf]").status == 0
    assert contents("run/rows") == rows and table("rows", "run") == before
    assert command(*words, "method.lam=0.001,0.01", "metrics=[qabf,sd]").status == 0
    assert not released


def test_a_run_of_version_1_takes_a_new_value_but_keeps_a_users_table(command, released):
    words = "run", "-m", *RELEASED_DATA, "-o", "run", "method=l2", "method.lam=0.1"
    words += ("dictionary.atoms=8",)
    Path("run/summary.tex").write_text("mine")
    assert command(*words).refused("summary.tex")
    Path("run/summary.tex").unlink()
    assert command(*words, "metrics=[qabf]").status == 0
    assert [row["method.lam"] for row in table("summary", "run")][:3] == ["0.001", "0.01", "0.1"]
    assert len(released) == 2
