"""What Hydra's launchers leave out: waiting for every job, and learning why one ended early."""

import itertools
import os
import platform
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest import mock

from hydra.core.utils import JobReturn, JobStatus

from jaxfuse.pipeline.rows import read_failure, write_failure


class Stopped(BaseException):
    """The scheduler wants the job to end. As an Exception, that would fail one pair and no more."""


def note_ending(folder: Path, number: int, cause: str) -> None:
    write_failure(folder, f"job-{number}", cause)


def endings(folder: Path) -> dict[int, str]:
    """Why each job that ended early did so, by its number."""
    numbers = sorted(int(path.stem[4:]) for path in folder.glob("failures/job-*.txt"))
    return {number: read_failure(folder, f"job-{number}") for number in numbers}


def forget_endings(folder: Path) -> None:
    for path in folder.glob("failures/job-*.txt"):
        path.unlink(missing_ok=True)


def is_submitted() -> bool:
    """Whether this process is one of submitit's jobs."""
    return "SUBMITIT_FOLDER" in os.environ


def place() -> str:
    return f" on {platform.node()}" if is_submitted() else ""


def stop_at_the_time_limit() -> None:
    """Shortly before it, submitit's handler either requeues the job or raises."""
    if is_submitted():
        import submitit

        warning = signal.Signals[f"SIG{submitit.JobEnvironment.USR_SIG}"]
        handler: Any = signal.getsignal(warning)

        def stop(*arguments: Any) -> None:
            try:
                handler(*arguments)
            except Exception as error:
                raise Stopped("it reached its time limit, hydra.launcher.timeout_min") from error

        signal.signal(warning, stop)


@contextmanager
def awaiting_every_job(folder: Path) -> Iterator[None]:
    """Hydra's submitit launcher gives up at the first dead job, so it is shown none."""
    import submitit

    submit, numbers = submitit.Executor.map_array, itertools.count()

    def outcome(job: Any, number: int) -> JobReturn:
        while not (number in endings(folder) or job.done()):
            time.sleep(0.5)
        if number not in endings(folder):
            if not job.exception():
                return job.result()
            how = f" ({job.state})" * (job.state not in ("FINISHED", "UNKNOWN"))
            note_ending(folder, number, f"job {number + 1} died{how}; see {job.paths.stderr}")
        return JobReturn(status=JobStatus.COMPLETED)

    def submit_and_wait(*arguments: Any) -> list[SimpleNamespace]:
        outcomes = map(outcome, submit(*arguments), numbers)
        return [SimpleNamespace(results=[one].copy) for one in outcomes]

    with mock.patch.object(submitit.Executor, "map_array", submit_and_wait):
        yield
