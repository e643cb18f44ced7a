"""Working through many pairs: with progress, with files moving meanwhile, and past failures."""

import sys
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from tqdm import tqdm

from jaxfuse.errors import InputError
from jaxfuse.execute.dispatch import ahead

# How many pairs may wait on either side of the computation. This is what keeps memory flat.
QUEUE_LENGTH = 2


def run_pairs[Loaded, Result](
    names: Sequence[str],
    read: Callable[[str], Loaded],
    compute: Callable[[str, Loaded], Result],
    write: Callable[[str, Result], object] = lambda name, result: None,
    *,
    label: str = "",
    progress: bool = True,
) -> dict[str, str]:
    """Read, compute and write each name, and return a one-line cause for each that failed.

    Every stage takes the names in order: `compute` on this thread, the others on one thread each.
    On Ctrl-C, what has been computed is still written.
    """
    failures: dict[str, str] = {}

    @contextmanager
    def noting_failure(name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            failures[name] = describe(error)

    def write_noting_failure(name: str, result: Result) -> None:
        with noting_failure(name):
            write(name, result)

    with ThreadPoolExecutor(1) as reader, ThreadPoolExecutor(1) as writer:
        reads = deque(reader.submit(read, name) for name in names[:QUEUE_LENGTH])
        writes: deque[Future] = deque()
        with shown(names, label, "pair", disable=not (progress and names)) as bar:
            for upcoming, name in enumerate(bar, QUEUE_LENGTH):
                with noting_failure(name):
                    result = compute(name, reads.popleft().result())
                    writes.append(writer.submit(write_noting_failure, name, result))
                if upcoming < len(names):
                    reads.append(reader.submit(read, names[upcoming]))
                if len(writes) > QUEUE_LENGTH:
                    writes.popleft().result()
    return {name: failures[name] for name in names if name in failures}


def shown(items: Iterable[Any], label: str, unit: str, **options: Any) -> Any:
    """A log gets a line now and then, where a terminal gets a moving bar."""
    return tqdm(items, label, unit=unit, mininterval=0.1 if sys.stderr.isatty() else 10, **options)


def in_parallel[Loaded, Result](
    work: Callable[[Loaded], Result], items: Iterable[Loaded], threads: int = 1
) -> Generator[Result, None, None]:
    """The results in order, each thread one item ahead of their use. Closing it drops the rest."""
    pool = ThreadPoolExecutor(threads)
    try:
        for future in ahead((pool.submit(work, item) for item in items), threads):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def describe(error: BaseException) -> str:
    """One line. Errors that are not the user's also give their type."""
    text = " ".join(str(error).splitlines())
    is_plain = isinstance(error, InputError | OSError) or not isinstance(error, Exception)
    return text if is_plain else f"{type(error).__name__}: {text}"


def report_failures(failures: dict[str, str], problems: Sequence[str] = ()) -> int:
    """List on stderr what was not done, and return the exit status."""
    by_cause: dict[str, list[str]] = {}
    for name, cause in failures.items():
        by_cause.setdefault(cause, []).append(name)
    for line in [*problems, *(f"{', '.join(names)}: {cause}" for cause, names in by_cause.items())]:
        print(f"failed: {line}", file=sys.stderr)
    return 1 if failures or problems else 0
