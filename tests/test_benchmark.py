import sys
from types import SimpleNamespace

from experiments import benchmark


def test_a_failing_section_keeps_its_rows_and_says_why(monkeypatch):
    def rows():
        yield {"work": "first", "ours": 1.0, "theirs": 3.0, "target": 2}
        raise OSError("no room")

    monkeypatch.setitem(sys.modules, "experiments.bench_solver", SimpleNamespace(rows=rows))
    (line,), failure = benchmark.measure("solver")
    assert line[0] == "first" and "2×, met" in line and "no room" in failure
