"""Searches, clusters and shells."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from jaxfuse.commands.config import CONF
from tests.test_run import table

SEARCH = "-m", "hydra/sweeper=optuna", "method=custom", "method._target_=tests.plugins.blend"


@pytest.mark.parametrize(("objective", "label", "best"), [("cc", "CC", max), ("qcv", "Qcv", min)])
def test_a_search_improves_its_objective_and_ends_in_the_tables(run, objective, label, best):
    words = *SEARCH, "+method.options.share=interval(0.0,1.0)", f"objective={objective}"
    assert run(*words, "hydra.sweeper.n_trials=4", "data.only=[one,two]").status == 0
    trials = [row for row in table("summary") if row["method"] == "custom"]
    scores = [float(row[label]) for row in trials]
    found = yaml.safe_load(Path("out/optimization_results.yaml").read_text())
    assert len(set(scores)) == 4 and scores[0] == best(scores) == pytest.approx(found["best_value"])
    share = found["best_params"]["++method.options.share"]
    assert float(trials[0]["method.share"]) == pytest.approx(share)
    more = "hydra.sweeper.n_trials=1", "hydra.sweeper.sampler.seed=5", "data.only=[one,two]"
    assert run(*words, *more).status == 0
    assert [row["method"] for row in table("summary")].count("custom") == 5


def test_a_search_that_cannot_work_is_refused_at_once(run):
    search = "-m", "hydra/sweeper=optuna", "method=multiscale"
    outcome = run(*search, "method.denoise_strength=interval(-1,1)")
    assert outcome.refused("method.denoise_strength must")
    assert run(*search, "objective=qcv", "hydra.sweeper.direction=maximize").refused("minimize")
    outcome = run(*search[::2], "method.denoise_strength=interval(1,2)")
    assert outcome.refused("hydra/sweeper=optuna")


def test_the_report_waits_for_every_submitted_job_and_names_each_cause(run_process, tmp_path):
    words = (
        "-m",
        "method=custom",
        "method._target_=tests.plugins.meet",
        "hydra/launcher=submitit_local",
    )
    done = run_process(
        *words, "hydra.launcher.timeout_min=9", "+method.options.fate=death,time_limit,delay"
    )
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "custom method.fate=death: job 1 died; see " in done.stderr
    assert "one, three, two for custom method.fate=time_limit: job 2 on " in done.stderr
    assert "reached its time limit" in done.stderr
    assert [row["pairs"] for row in table("summary", tmp_path / "out")[:3]] == ["0", "0", "3"]


def test_a_job_that_cannot_see_the_data_says_so(run, folders, monkeypatch):
    def unmount(*arguments):
        folders[0].rename("gone")
        return plan_job(*arguments)

    from jaxfuse.commands.run import plan_job

    monkeypatch.setattr("jaxfuse.commands.run.plan_job", unmount)
    outcome = run("method=average")
    assert outcome.status == 1 and "job 1 failed: no images in" in outcome.err


def test_output_in_an_encoding_without_arrows(run_process, tmp_path):
    done = run_process("method=average", PYTHONIOENCODING="cp1252")
    assert done.returncode == 0 and "Q^AB/F" in done.stdout
    assert "↑" in (tmp_path / "out/summary.md").read_text(encoding="utf-8")


def test_bash_completes_the_settings_of_a_run():
    script = """eval "$(jaxfuse run -sc install=bash)"
    COMP_LINE="jaxfuse run -m -o x method=l1 data=harvard_" COMP_CWORD=6 hydra_bash_completion
    echo "${COMPREPLY[@]}"
    COMP_LINE="jaxfuse fuse " jaxfuse -sc query=bash"""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    said = subprocess.check_output(
        ["bash", "-c", script], env=os.environ | {"PATH": path}, text=True
    )
    assert said == "data=harvard_ct data=harvard_pet data=harvard_spect\n"


def test_a_config_path_is_taken_from_the_working_folder(run):
    Path("mine").mkdir()
    Path("mine/run.yaml").write_text((CONF / "run.yaml").read_text().replace("l1", "average"))
    assert run("--config-path", "mine").status == 0
    assert table("summary")[0]["method"] == "average"
    assert run("--config-path", "nowhere").refused("nowhere is not a folder")
    assert run("--no-such-flag").refused("--no-such-flag")
