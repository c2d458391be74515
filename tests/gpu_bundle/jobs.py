"""Runs jobs concurrently, in separate directories and with a common deadline."""

import contextlib
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path


class CheckFailed(Exception):
    """The program failed, or gave a wrong result."""


class CheckSkipped(Exception):
    """The machine lacks a tool that the check needs."""


@dataclass
class Sandbox:
    """A job's working directory, environment and log."""

    directory: Path
    environment: dict[str, str]
    deadline: float
    interrupted: threading.Event
    log: str = ""

    def run_command(self, *args: object, stdin: str = "", check: bool = True, **variables: str) -> str:
        """Returns the command's stdout and stderr. With `check`, a non-zero exit status raises CheckFailed."""
        command = [str(arg) for arg in args]
        if self.is_expired():
            raise CheckFailed("not started before the timeout")
        input_path, output_path = self.directory / "stdin.txt", self.directory / "output.txt"
        input_path.write_text(stdin)
        with input_path.open() as source, output_path.open("w") as sink:
            process = subprocess.Popen(
                command,
                cwd=self.directory,
                env=self.environment | variables,
                stdin=source,
                stdout=sink,
                stderr=sink,
                start_new_session=True,
            )
        while process.poll() is None and not self.is_expired():
            time.sleep(0.02)
        timed_out = process.poll() is None
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        status = process.wait()
        output = output_path.read_text(errors="replace")
        self.log += f"$ {' '.join(command)}\n{output}\n"
        if timed_out:
            raise CheckFailed("killed at the timeout")
        if check and status != 0:
            raise CheckFailed(f"exit status {status}: {output.strip().rpartition(chr(10))[2]}")
        return output

    def is_expired(self) -> bool:
        return self.interrupted.is_set() or time.monotonic() > self.deadline


@dataclass(eq=False)
class Job:
    stage: str
    name: str
    check: Callable[[Sandbox], str]  # returns a summary of what it measured
    extra_environment: dict[str, str] = field(default_factory=dict)
    prerequisite: "Job | None" = None  # an earlier job that must end first, whatever its status
    done: threading.Event = field(default_factory=threading.Event)
    status: str = "FAILED"
    summary: str = ""
    log: str = ""
    seconds: float = 0


def run_jobs(jobs: list[Job], root: Path, concurrency: int, timeout: float) -> Iterator[Job]:
    """Starts the jobs in order, and yields each when it ends. Their directories are created in `root`."""
    deadline, interrupted = time.monotonic() + timeout, threading.Event()

    def run_job(job: Job) -> Job:
        if job.prerequisite:
            job.prerequisite.done.wait()
        directory = root / f"{job.stage}-{jobs.index(job)}"
        sandbox = Sandbox(directory, os.environ | job.extra_environment, deadline, interrupted)
        start = time.monotonic()
        try:
            directory.mkdir()
            job.status, job.summary = "passed", job.check(sandbox)
        except CheckSkipped as reason:
            job.status, job.summary = "skipped", str(reason)
        except CheckFailed as reason:
            job.summary = str(reason)
        except (OSError, ValueError, LookupError, TypeError) as error:  # such as output that cannot be parsed
            job.summary = repr(error)
        job.log, job.seconds = sandbox.log, time.monotonic() - start
        job.done.set()
        return job

    with ThreadPoolExecutor(concurrency) as pool:
        try:
            yield from (future.result() for future in as_completed([pool.submit(run_job, job) for job in jobs]))
        finally:
            interrupted.set()
