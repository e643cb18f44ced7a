"""Run experiments and copy their tables and plots to results/.

python -m experiments.results [EXPERIMENT ...]
"""

import shutil
import sys
from pathlib import Path

from jaxfuse.cli import main
from jaxfuse.commands.config import CONF

RESULTS = Path("results")
MAIN_TABLE_ONLY = ("leaderboard",)


def publish(name: str) -> None:
    """Pictures stay in the run's folder: they are made from other people's images."""
    if main(["run", f"experiment={name}"]):
        raise SystemExit(f"{name} is incomplete")
    folder = Path("outputs", name)
    if name == "table1":
        for suffix in (".md", ".tex", ".csv"):
            shutil.copy(folder / f"frames{suffix}", RESULTS / f"table1{suffix}")
        return
    names = ["comparison"] if name in MAIN_TABLE_ONLY else ["detection", "summary", "differences"]
    files = (folder / f"{table}.md" for table in names)
    *tables, last = (file.read_text(encoding="utf-8") for file in files if file.exists())
    parts = [*(table.rpartition("\nMade by:")[0] for table in tables), last]
    plots = sorted(folder.glob("heat-*.png")) + sorted(folder.glob("curve-*.png"))
    for plot in plots:
        shutil.copy(plot, RESULTS / "plots" / f"{name}-{plot.name}")
        parts.append(f"![{plot.stem}](plots/{name}-{plot.name})\n")
    (RESULTS / f"{name}.md").write_text("\n".join(parts), encoding="utf-8")


if __name__ == "__main__":
    (RESULTS / "plots").mkdir(parents=True, exist_ok=True)
    # The leaderboard holds what multifocus would.
    every = {path.stem for path in CONF.glob("experiment/*.yaml")}
    for experiment in sys.argv[1:] or sorted(every - {"multifocus"}):
        publish(experiment)
