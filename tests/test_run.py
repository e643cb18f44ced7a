import contextlib
import csv
import errno
import json
import math
import re
import shutil
import time
from pathlib import Path

import jax
import numpy as np
import pytest
import yaml

from jaxfuse import metrics
from jaxfuse.commands.config import CONF
from jaxfuse.images.files import read_image, write_image
from tests.conftest import FIGURES, QUICK, ROOT


def table(name, folder="out"):
    with Path(folder, f"{name}.csv").open(encoding="utf-8") as file:
        return list(csv.DictReader(file))


def stamps():
    return {path.name: path.stat().st_mtime_ns for path in Path("out/rows").iterdir()}


def test_a_sweep_ends_in_one_table_of_frames_and_settings_by_methods(run):
    outcome = run("-m", "method=l1,l2", "coding.lam=1e-3,1e-2", "method.lam=0.002", FIGURES)
    header, *lines = outcome.out.splitlines()[1:8]
    assert outcome.status == 0
    assert header.split() == ["frame", "coding.lam", "l1", "l2", "A", "unchanged", "B", "unchanged"]
    assert [line.split()[:2] for line in lines] == [
        [pair, lam] for pair in ("one", "three", "two") for lam in ("0.001", "0.01")
    ]
    assert [row["minus"] for row in table("differences")] == ["l1 coding.lam=0.001"] * 5
    row = next(r for r in table("rows") if (r["method"], r["coding.lam"]) == ("l2", "0.01"))
    assert table("frames")[1]["l2"] == row["qabf"]
    figures = "curve-coding_lam figure1-one figure1-one-qabf atoms time grid-folders shares-folders"
    for name in figures.split():
        assert read_image(f"out/{name}.png").std() > 10
        contents = Path(f"out/{name}.pdf").read_bytes()
        assert contents.startswith(b"%PDF") and b"/Type3" not in contents


def stored_rows():
    return [json.loads(path.read_text()) for path in Path("out/rows").iterdir()]


@pytest.fixture
def two_kinds(command, write_pairs, tmp_path):
    """Run on a medical and a thermal data set of one pair each."""
    write_pairs(tmp_path / "harvard/MRI_CT/CT", tmp_path / "harvard/MRI_CT/MRI", ["one"])
    write_pairs(tmp_path / "M3FD/Ir", tmp_path / "M3FD/Vis", ["one"])
    return lambda *words: command(
        "run", "-m", "data=harvard_ct,m3fd", "data.root=.", *QUICK, *words
    )


def test_a_data_set_knows_its_own_kind(two_kinds):
    compare = "+compare={plain:{method:multiscale},hot:{method:multiscale,thermal:true}}"
    assert two_kinds("method=multiscale,average", compare).status == 0
    used = {
        (row["settings"]["data"], row["method"]): row["settings"].get("method.thermal")
        for row in stored_rows()
    }
    assert [used["harvard_ct", name] for name in ("multiscale", "plain", "hot")] == [0, 0, 1]
    assert [used["m3fd", name] for name in ("multiscale", "plain", "hot")] == [1, 1, 1]
    frames = table("frames")
    assert [row["data"] for row in frames] == ["harvard_ct", "m3fd"]
    assert "method.thermal" not in frames[0]
    assert all(row["average"] and row["multiscale"] == row["plain"] for row in frames)
    assert frames[0]["multiscale"] != frames[1]["multiscale"]


@pytest.mark.parametrize("thermal", [True, False])
def test_a_methods_key_goes_to_the_swept_methods_that_have_it(two_kinds, thermal):
    assert two_kinds("method=multiscale,average", f"method.thermal={thermal}").status == 0
    used = [row["settings"] for row in stored_rows() if row["method"] == "multiscale"]
    assert [settings["method.thermal"] for settings in used] == [thermal, thermal]
    assert [row["method"] for row in table("summary")].count("average") == 2
    assert two_kinds("method=multiscale,average", "method.termal=false").refused("method.termal")
    assert two_kinds("method=guided,average", "method.thermal=false").refused("method.thermal")


def test_a_run_fuses_raw_counts_as_fuse_does_and_scores_all_on_the_same_sources(
    run, command, folders, small_pair
):
    for number, name in enumerate(("one", "two", "three")):
        counts = 7000 + 200 * number + 3 * small_pair[0].astype(np.uint16)
        write_image(folders[0] / f"{name}.png", counts)
    assert run("-m", "method=multiscale,average").status == 0
    assert len(table("rows")) == 12
    for method in ("multiscale", "average"):
        assert command("fuse", *folders, "-o", method, f"method={method}").status == 0
        for row in [row for row in table("rows") if row["method"] == method]:
            fused = read_image(Path(method, f"{row['pair']}.png"))
            assert np.array_equal(read_image(Path("out", row["picture"])), fused)

    assert run("method=multiscale", "+compare={average:{}}", "-o", "beside").status == 0
    swept, beside = (
        {(row["method"], row["pair"]): row["qabf"] for row in table("rows", folder)}
        for folder in ("out", "beside")
    )
    assert swept == beside


@pytest.mark.parametrize("output", ["output.format=jpg", "output.depth=16", "output.depth=float"])
def test_a_score_is_that_of_the_written_file(run, folders, output):
    run("method=average", output)
    row = table("rows")[0]
    sources = [read_image(folder / "one.png") for folder in folders]
    written = read_image(Path("out", row["picture"]))
    assert float(row["qabf"]) == pytest.approx(metrics.qabf(*sources, written), abs=1e-7)


def test_a_row_holds_its_config_seed_versions_and_timings(run):
    run("method=average", "seed=7")
    row = next(row for row in stored_rows() if row["method"] == "average")
    assert (row["version"], row["seed"], row["config"]["out"]) == (1, 7, "out")
    assert row["versions"]["numpy"] == np.__version__
    assert row["seconds"] > 0 < row["scoring_seconds"]


def test_running_again_does_only_what_is_left_or_changed(run, folders, small_pair):
    run("method=wavelet")
    before = stamps()
    assert len(before) == 9
    assert run("method=wavelet").status == 0
    assert stamps() == before

    run("method=wavelet", "method.levels=2")
    assert len(stamps()) == 12
    original = (folders[0] / "one.png").read_bytes()
    write_image(folders[0] / "one.png", 255 - small_pair[0])
    run("method=wavelet")
    assert len(stamps()) == 15
    assert stamps().items() >= before.items()

    changed = table("rows")[0]
    picture = read_image(Path("out", changed["picture"]))
    (folders[0] / "one.png").write_bytes(original)
    run("method=wavelet")
    assert table("rows")[0]["qabf"] != changed["qabf"]
    assert not np.array_equal(read_image(Path("out", changed["picture"])), picture)


def test_hydras_own_folder_settings_are_honoured(command, folders):
    hydra = "hydra.sweep.dir=there", "hydra.job.chdir=true"
    assert command("run", "--sources", *folders, "method=average", QUICK[-1], *hydra).status == 0
    assert len(table("rows", "there")) == 9


def test_a_damaged_row_is_missing_and_then_made_again(run, command):
    run("method=average")
    next(Path("out/rows").iterdir()).write_text('{"format": "jaxfuse-r')
    assert command("report", "out").status == 1
    assert run("method=average").status == 0


def test_different_sweeps_do_not_overwrite_each_other(command, folders):
    for method in ("average", "wavelet", "average"):
        command("run", "--sources", *folders, f"method={method}", *QUICK[2:])
    made = sorted(table("summary", folder)[0]["method"] for folder in Path("outputs").iterdir())
    assert made == ["average", "wavelet"]


def test_a_failed_pair_or_job_still_gives_the_table(run, folders):
    (folders[0] / "two.png").write_bytes(b"")
    write_image(folders[1] / "lonely.png", np.zeros((9, 9), np.uint8))
    outcome = run("-m", "method=wavelet", "method.levels=1,0")
    assert outcome.status == 1
    assert table("summary")[0]["pairs"] == "2"
    for text in (outcome.err, Path("out/summary.md").read_text()):
        assert "two.png is empty" in text
        assert "method.levels=0" in text
        assert "lonely.png" in text


def test_a_full_disk_loses_no_finished_row(run, monkeypatch):
    write_text, written = Path.write_text, []

    def fill_up(path, text, **options):
        written.append(path)
        if len(written) > 5:
            write_text(path, text[:9])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write_text(path, text, **options)

    def write_while_there_is_room(path, contents, write_bytes=Path.write_bytes):
        return fill_up(path, "") if len(written) > 5 else write_bytes(path, contents)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "write_text", fill_up)
        patch.setattr(Path, "write_bytes", write_while_there_is_room)
        outcome = run("method=average")
    assert outcome.status == 1
    assert "No space left" in outcome.err
    assert "A unchanged" in outcome.out
    finished = stamps()
    assert len(finished) == 4
    assert run("method=average").status == 0
    assert stamps().items() > finished.items()


@pytest.mark.parametrize("launcher", ["basic", "joblib"])
def test_a_kill_loses_no_finished_row(run_process, command, launcher):
    words = "method=custom", "method._target_=tests.plugins.die_on_second_call"
    killed = run_process(*words, f"hydra/launcher={launcher}", DIE="1")
    assert killed.returncode != 0
    assert "Traceback" not in killed.stderr
    finished, report = stamps(), command("report", "out")
    assert (len(finished), report.status) == (3, 1)
    assert "three, two for custom, A unchanged, B unchanged: not finished" in report.err
    assert run_process(*words).returncode == 0
    assert stamps().items() > finished.items()


@pytest.mark.parametrize("launcher", ["joblib", "submitit_local"])
def test_launchers_and_shards_give_the_rows_of_a_serial_run(run, run_process, launcher):
    sweep = "-m", "method=l2,wavelet"
    assert run(*sweep, "-o", "serial").status == 0
    done = run_process(*sweep, f"hydra/launcher={launcher}", "shards=2", "shard=0,1")
    assert done.returncode == 0, done.stderr
    serial, parallel = (
        [row | {"seconds": 0} for row in table("rows", f)] for f in ("serial", "out")
    )
    assert len(serial) == 12
    assert serial == parallel


def test_one_shard_does_its_share_and_says_what_is_left(run):
    first = run("method=average", "shards=2", "shard=1")
    assert (first.status, {row["pair"] for row in table("rows")}) == (1, {"three"})
    assert run("method=average", "shards=2", "shard=0").status == 0


def test_a_users_function_is_swept_and_checked(run):
    custom = "method=custom", "method._target_=tests.plugins.blend"
    assert run("-m", *custom, "+method.options.share=0,1").status == 0
    scores = [row["Q^AB/F"] for row in table("summary")]
    assert scores[:2] == scores[:1:-1]
    assert run(*custom, "+method.options.shar=0").refused("shar")
    assert "not 0–1" in run("method=custom", "method._target_=tests.plugins.in_bytes").err


def test_an_edited_function_is_run_again(run_process, tmp_path):
    scores = []
    for source in (0, 1):
        (tmp_path / "mine.py").write_text(
            f"def fuse(stack):\n    return stack[{source}]{' ' * source}"
        )
        assert run_process("method=custom", "method._target_=mine.fuse").returncode == 0
        summary = table("summary", tmp_path / "out")
        scores.append(summary[0]["Q^AB/F"] == summary[1 + source]["Q^AB/F"])
    assert scores == [True, True]


def test_other_peoples_images_are_ranked_beside_ours(run, folders, tmp_path):
    (tmp_path / "theirs/copy").mkdir(parents=True)
    for name in ("one", "two", "three"):
        visible = read_image(folders[1] / f"{name}.png")
        write_image(tmp_path / f"theirs/{name}_ALL_BLACK.png", visible * 0)
        write_image(tmp_path / f"theirs/copy/{name}.bmp", visible)
    assert run("method=average", "--published", "theirs").status == 0
    scores = {row["method"]: float(row["Q^AB/F"]) for row in table("summary")}
    assert scores["copy"] == scores["B unchanged"] > scores["average"] > scores["ALL_BLACK"]
    assert list(scores.values()) == sorted(scores.values(), reverse=True)


@pytest.mark.parametrize("layout", ["res/{data}/{method}", "res/{method}/{data}"])
def test_one_folder_holds_other_peoples_results_on_every_data_set(two_kinds, layout):
    for data, method in (("M3FD", "dim"), ("M3FD", "hot"), ("harvard_ct", "hot")):
        shutil.copytree("M3FD/Ir", layout.format(data=data, method=method))
    assert two_kinds("method=average", "--published", "res").status == 0
    lines = {row["method"]: row for row in table("comparison")}
    assert lines["hot"]["m3fd SD"] == lines["hot"]["harvard_ct SD"] == lines["dim"]["m3fd SD"] != ""
    assert lines["dim"]["harvard_ct SD"] == lines["dim"]["mean rank"] == ""


def test_the_leaderboard_takes_the_data_sets_that_it_finds_in_their_authors_layouts(
    command, write_pairs
):
    words = "run", "experiment=leaderboard", "data.root=.", "~compare", *QUICK
    assert command(*words).refused("set JAXFUSE_DATA")
    for a, b in (
        ("VIFB/input/IR", "VIFB/input/VI"),
        ("RoadScene/cropinfrared", "RoadScene/crop_LR_visible"),
        ("M3FD_Fusion/Ir", "M3FD_Fusion/Vis"),
    ):
        write_pairs(Path(a), Path(b), ["one"])
    for copy in (
        "VIFB/output/fused_images/one_GFF",
        *(f"LytroDataset/LytroDataset/1-{x}" for x in "AB"),
    ):
        Path(copy).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy("VIFB/input/IR/one.png", f"{copy}.png")
    outcome = command(*words)
    assert outcome.status == 0, outcome.err
    lines = {(row["data"], row["method"]) for row in table("summary")}
    assert {data for data, _ in lines} == {"vifb", "roadscene", "m3fd", "lytro"}
    assert ("vifb", "GFF") in lines and "left out: msrs_report" in outcome.out


def test_flicker_and_ground_truth_are_scored_in_shards_as_in_python(run, folders):
    words = "method=wavelet", "metrics=[flicker,truth_psnr]"
    assert run(*words).refused("data.truth")
    assert run("-m", *words, f"data.truth='{folders[0]}'", "shards=2", "shard=1,0").status == 0
    rows = table("rows")[:3]
    ir, vis = ([read_image(folder / f"{row['pair']}.png") for row in rows] for folder in folders)
    fused = [read_image(Path("out", row["picture"])) for row in rows]
    assert rows[0]["flicker"] == ""
    assert float(table("summary")[0]["Flicker"]) == pytest.approx(metrics.flicker(ir, vis, fused))
    error = np.mean((fused[2] - ir[2].astype(float)) ** 2)
    assert float(rows[2]["truth_psnr"]) == pytest.approx(10 * np.log10(255**2 / error))


def test_the_manuals_own_experiment_and_data_files_work(command, write_pairs):
    write_pairs(Path("thermal"), Path("visual"), ["one", "two"])
    manual = (ROOT / "docs/runs.md").read_text(encoding="utf-8")
    for name, text in re.findall(r"```yaml\n# (\S+)\n(.*?)```", manual, re.S):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(text)
    assert command("run", "--config-dir", "mine", "experiment=balance", *QUICK).status == 0
    weights = [row["method.thermal_weight"] for row in table("comparison")]
    assert weights == ["", "0.5", "1.5", "", ""]


def test_a_rows_seconds_leave_compiling_out(run, monkeypatch):
    """The clocks are put forward by an hour for the work, and by a day while it is traced."""
    skipped = []
    for name in ("time", "perf_counter"):
        real = getattr(time, name)
        monkeypatch.setattr(time, name, lambda real=real: real() + sum(skipped))
    monkeypatch.setattr("jaxfuse.pipeline.clock._pauses", [])

    def fuse(stack):
        skipped.append(3600)
        return jax.jit(lambda x: skipped.append(86400) or x.mean(0))(stack)

    monkeypatch.setattr("tests.plugins.slow_to_trace", fuse, raising=False)
    assert run("method=custom", "method._target_=tests.plugins.slow_to_trace").status == 0
    assert [float(row["seconds"]) for row in table("rows")[:3]] == pytest.approx([3600] * 3, 0.1)


def test_table1_sets_our_figures_beside_the_papers(command, data, camp):
    only = "data.only=[1810,1815,1820]"
    outcome = command("run", "experiment=table1", only, "data.archive=null", "-o", "out")
    assert outcome.status == 0
    first, second, mean, lowest, highest = table("frames")
    assert (first["frame"], first["paper: l1"], second["paper: wavelet"]) == (
        "1810",
        "0.4296",
        "0.3391",
    )
    assert float(first["visible unchanged"]) == pytest.approx(metrics.qabf(*camp[10], camp[10][1]))
    assert 0.41 < float(lowest["l1"]) < float(mean["l1"]) < float(highest["l1"]) < 0.46
    assert f"{float(first['l1']):.4f}" in outcome.out
    assert Path("out/figure2-1820.png").exists()


@pytest.mark.parametrize("experiment", sorted(path.stem for path in CONF.glob("experiment/*.yaml")))
def test_every_experiment_ends_in_the_table_that_it_describes(run, folders, experiment):
    small = ["data.only=[one]", "data.published=null", "dictionary.batches=2"]
    if detects := experiment == "detection":
        Path("one.txt").write_text("0 0.5 0.5 0.2 0.4")
        small += ["data.labels=.", "detection.detector=tests.plugins.bright_spots"]
    outcome = run(f"experiment={experiment}", *small)
    assert outcome.status == 0, outcome.err
    assert Path("out/detection.md").exists() == detects

    described = yaml.safe_load((CONF / f"experiment/{experiment}.yaml").read_text())
    swept = described.get("hydra", {}).get("sweeper", {}).get("params", {})
    values = {key: str(text).split(",") for key, text in swept.items() if key != "data"}
    compared, summary = described.get("compare", {}), table("summary")
    own = [row for row in summary if row["method"] not in (*compared, "A unchanged", "B unchanged")]
    assert len(summary) == len(own) + len(compared) + 2
    assert len(own) == math.prod(map(len, values.values()))
    for key, listed in values.items():
        assert {as_number(row[key]) for row in own} == set(map(as_number, listed))
    # Each line is the score of its own picture, and the sweep changes the picture.
    sources = [read_image(folder / "one.png") for folder in folders]
    for line, row in zip(summary, table("rows"), strict=True):
        expected = metrics.qabf(*sources, read_image(Path("out", row["picture"])))
        assert float(line["Q^AB/F"]) == pytest.approx(expected, abs=1e-7)
    assert len({row["Q^AB/F"] for row in own}) > len(own) / 2


def as_number(text):
    with contextlib.suppress(ValueError):
        return float(text)
    return text


@pytest.mark.parametrize("name", ["1_10", "010", "1.50", "1e3"])
def test_a_name_that_looks_like_a_number_is_that_name_or_is_refused(
    command, write_pairs, tmp_path, name
):
    names = [name, "110", "8", "1.5", "1000.0"]
    words = "--sources", *write_pairs(tmp_path / "a", tmp_path / "b", names), *QUICK
    assert command("run", *words, "method=average", f"data.only=[{name},8]").status == 0
    assert [row["frame"] for row in table("frames")] == [name, "8"]
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/one.yaml").write_text(f"# @package _global_\ndata: {{only: [{name}]}}")
    outcome = command("run", "--config-dir", "mine", "experiment=one", *words, "method=average")
    assert outcome.refused(f'write "{name}"')


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("data:\n\tonly: [one]", "line 3"),
        ("data:\n  onyl: [one]", "onyl"),
        ("metrcs: [sd]", "metrcs"),
        ("method:\n  lamda: 1", "lamda"),
        ("patch:\n  size: big", "size"),
        ("seed: 1\nseed: 2", "duplicate key seed"),
    ],
)
def test_a_mistake_in_a_users_yaml_gets_one_line(run, text, cause):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/bad.yaml").write_text(f"# @package _global_\n{text}")
    outcome = run("--config-dir", "mine", "experiment=bad")
    assert outcome.refused(cause), outcome


def test_published_results_follow_the_data_set_and_may_be_several_plain_folders(
    two_kinds, run, folders
):
    for name in ("harvard_ct", "m3fd"):
        shutil.copytree("M3FD/Ir", f"res/{name}/from {name}")
    assert two_kinds("method=average", "data.published=res/${data.name}").status == 0
    theirs = [(row["data"], row["method"]) for row in table("summary") if "from" in row["method"]]
    assert theirs == [("harvard_ct", "from harvard_ct"), ("m3fd", "from m3fd")]

    flags = [word for folder in folders for word in ("--published", folder)]
    assert run("method=average", *flags).status == 0
    scores = {row["method"]: row["Q^AB/F"] for row in table("summary")}
    assert [scores[folder.name] for folder in folders] == [scores[f"{x} unchanged"] for x in "AB"]
