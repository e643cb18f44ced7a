import threading

import pytest

from jaxfuse.errors import require
from jaxfuse.pipeline.runner import report_failures, run_pairs

NAMES = [str(number) for number in range(40)]


def test_a_failure_at_any_stage_costs_only_its_own_pair(capsys):
    written = []

    def read(name):
        require(name != "0", "unreadable")
        return int(name)

    def write(name, result):
        require(name not in ("3", "39"), "disk full")
        written.append(name)

    failures = run_pairs(NAMES, read, lambda name, number: 1 / (number - 7), write)
    assert list(failures) == ["0", "3", "7", "39"]
    assert failures["0"] == "unreadable" and failures["7"].startswith("ZeroDivisionError")
    assert written == [name for name in NAMES if name not in failures]
    assert report_failures(failures) == 1 and report_failures({}) == 0
    log = capsys.readouterr().err
    assert "40/40" in log and "failed: 3, 39: disk full" in log


def test_reading_and_writing_overlap_computing():
    # Passes only if all three stages are inside at once.
    together = threading.Barrier(3, timeout=20)

    def stage(meets_at):
        return lambda name, *_: name == meets_at and together.wait()

    assert run_pairs(NAMES[:3], stage("2"), stage("1"), stage("0"), progress=False) == {}


def test_few_pairs_are_held_however_slow_the_writer():
    read, held = [], []

    def write(name, _):
        threading.Event().wait(0.002)
        held.append(len(read) - int(name))

    run_pairs(NAMES, read.append, lambda *_: None, write, progress=False)
    assert len(held) == len(NAMES) and max(held) <= 5


def test_an_interrupt_stops_the_work_and_keeps_what_was_computed():
    written = []

    def compute(name, _):
        if name == "5":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_pairs(NAMES, str, compute, lambda name, _: written.append(name))
    assert written == NAMES[:5]
