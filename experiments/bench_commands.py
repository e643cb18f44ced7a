"""Whole commands as a user meets them: with an empty compilation cache, and then again."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from experiments.inputs import grey_pair, save_pair
from experiments.timing import process

FRAMES = "data=un_camp", f"data.only=[{','.join(map(str, range(1800, 1832, 4)))}]"
SWEEP = "-m", "method=l1,l2", "method.lam=1e-4,2e-4,3e-4,5e-4,1e-3,2e-3,5e-3,1e-2"
# A later run may reuse compiled programs, but no dictionary, code or row.
FRESH = "-o", "{}", "cache.folder='{}-stages'"
START = "timeit", "-n1", "-r1", "import jax.numpy as jnp; jnp.zeros(3).block_until_ready()"


def rows() -> Iterator[dict]:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)

        def row(name: str, *words: object, repeats: int = 1) -> dict:
            own = Path(tempfile.mkdtemp(dir=folder))
            first, *later = (
                process("jaxfuse", *(str(x).format(own / str(turn)) for x in words), cache=own)
                for turn in range(1 + repeats)
            )
            seconds, peak = min(later)
            return {
                "work": f"jaxfuse {name}",
                "ours": seconds,
                "compile": max(0, first[0] - seconds),
                "accuracy": f"peak {peak:.2f} GB",
            }

        def within(factor: float, own: dict, peer: str, seconds: float) -> dict:
            verdict = "met" if own["ours"] <= factor * seconds else "missed"
            check = f"{own['ours'] / seconds:.2f} times its time; at most {factor}: {verdict}"
            return own | {
                "peer": peer,
                "theirs": seconds,
                "accuracy": f"{check}; {own['accuracy']}",
            }

        files = save_pair(grey_pair("Bosnia"), folder)
        yield row("--help", "--help")
        yield row("demo", "demo", "-o", "{}.png")
        fusion = row("fuse, 640×480", "fuse", *files, "-o", "{}.png", repeats=7)
        start = min(process(*START, cache=folder)[0] for _ in range(7))
        yield within(1.35, fusion, "importing JAX and making one array", start)
        yield row("fuse, with a setting", "fuse", *files, "-o", "{}.png", "seed=0", repeats=3)
        yield row("score, 640×480", "score", *files, files[0])
        yield row("run experiment=table1", "run", "experiment=table1", *FRESH)
        yield (one := row("run, l1 on 8 frames", "run", *FRAMES, *FRESH))
        sweep = row("run, l1 and l2 with 8 values of λ", "run", *SWEEP, *FRAMES, *FRESH)
        yield within(3, sweep, "one setting", one["ours"])
