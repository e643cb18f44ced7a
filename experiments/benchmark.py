"""The benchmark: `python -m experiments.benchmark [SECTION ...]`, on a quiet machine.

Without sections, it runs them all and writes results/benchmark.md. Each has a process of its own,
so none inherits another's memory, and one that fails loses no other.
"""

import argparse
import importlib
import multiprocessing
import os
import platform
import re
import sys
import time
import traceback
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from importlib.metadata import version
from pathlib import Path

import jax

from jaxfuse.execute.dispatch import CORES
from jaxfuse.reports.formats import Table, to_markdown

SECTIONS = {
    "solver": "Solvers and dictionary learning",
    "fusion": "The paper's whole method, and large images",
    "multiscale": "The default method",
    "traced": "Under jit, vmap and grad",
    "folder": "Folders",
    "cameras": "Alignment, video, maps and stacks",
    "metrics": "Metrics",
    "commands": "Whole commands",
    "device": "On JAX's default device",
}
COLUMNS = ["work", "jaxfuse", "compiling", "beside", "its time", "ratio", "target", "check"]
INTRODUCTION = """# Benchmark

Made by `python -m experiments.benchmark`, in one run, with the `peers` extra installed.
Hardware: {processor}, {cores} cores; device: {device}. Python {python}, {versions}.

Times in Python are the best of a few warm calls; a whole process, and most peers that need over
half a second, are timed once. "Compiling" is what a first call adds. The ratio is the other time
over ours, so above 1 we are faster. SPAMS has all cores, our dictionary and λ, and the faster of
float32 and float64, unless its float32 answer is wrong. Its bundled OpenBLAS does not know recent
processors, so set `OPENBLAS_CORETYPE` for its best; here it was {kernel}. The
solver's constants were fitted on UN Camp, tno21, roadscene, lytro and harvard; Bosnia (TNO) and
VIFB are new to it. Repeated frames under one homography share their fade, as those of a rig do.

"""


def _seconds(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value * 1000:.3g} ms" if value < 0.9995 else f"{value:.3g} s"


def _line(row: dict) -> list[str]:
    ratio = row["theirs"] / row["ours"] if row.get("theirs") else None
    target = row.get("target")
    return [
        row["work"],
        _seconds(row["ours"]),
        _seconds(row.get("compile")),
        row.get("peer", ""),
        _seconds(row.get("theirs")),
        f"{ratio:.3g}×" if ratio else "",
        f"{target}×, {'met' if ratio >= target else 'missed'}" if target else "",
        row.get("accuracy", ""),
    ]


def _processor() -> str:
    if not (details := Path("/proc/cpuinfo")).exists():
        return platform.processor()
    named = re.findall(r"^(model name|cpu family)\s*: (.*)", details.read_text(), re.MULTILINE)
    return "{model name} (family {cpu family})".format_map(dict(named)) if named else "unknown"


def measure(section: str) -> tuple[list[list[str]], str | None]:
    """Its lines, as far as it got, and what stopped it."""
    lines = []
    try:
        for row in importlib.import_module(f"experiments.bench_{section}").rows():
            lines.append(_line(row))
            print(" | ".join(lines[-1]), flush=True)
    except Exception as error:
        traceback.print_exc()
        return lines, repr(error)
    return lines, None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(SECTIONS))
    chosen = parser.parse_args().sections
    if unknown := set(chosen) - set(SECTIONS):
        parser.error(f"no section {', '.join(unknown)}; choose from {', '.join(SECTIONS)}")
    tables, failed = [], []
    for section in chosen or SECTIONS:
        start = time.perf_counter()
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                lines, failure = pool.submit(measure, section).result()
            except BrokenExecutor:
                lines, failure = [], "its process died"
        print(f"{section}: {failure or 'done'}, {time.perf_counter() - start:.0f} s", flush=True)
        tables.append(to_markdown(Table(SECTIONS[section], COLUMNS, lines, len(COLUMNS))))
        if failure:
            tables.append(f"This section failed: {failure}.\n")
            failed.append(section)
    if not chosen:
        introduction = INTRODUCTION.format(
            processor=_processor(),
            cores=CORES,
            kernel=os.environ.get("OPENBLAS_CORETYPE", "not set"),
            device=jax.devices()[0].device_kind,
            python=platform.python_version(),
            versions=", ".join(f"{name} {version(name)}" for name in ("jax", "numpy", "spams-bin")),
        )
        Path("results/benchmark.md").write_text(introduction + "\n".join(tables), encoding="utf-8")
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
