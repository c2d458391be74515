"""A background darknet process that a test can monitor and signal."""

import os
import re
import signal
import subprocess
import time
from pathlib import Path

from conftest import BUILD, ITERATION_LINE


def wait_until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.002)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(")", 1)[1].split()[0] not in "ZX"
    except OSError:
        return False


class DarknetProcess:
    """Runs in a new process group, as a shell job does. `prefix` is a wrapper command, such as nohup."""

    def __init__(self, args, directory, name="run", prefix=(), env=None):
        self.log_paths = directory / f"{name}.out", directory / f"{name}.err"
        with self.log_paths[0].open("w") as stdout, self.log_paths[1].open("w") as stderr:
            command = [*prefix, BUILD / "darknet", *map(str, args), "-dont_show"]
            environment = os.environ | (env or {})
            self.process = subprocess.Popen(
                command, cwd=directory, stdout=stdout, stderr=stderr, env=environment, start_new_session=True
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def stdout(self):
        return self.log_paths[0].read_text()

    @property
    def stderr(self):
        return self.log_paths[1].read_text()

    def get_worker_pids(self):
        pid = self.process.pid
        return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]

    def wait_for_iteration(self, iteration):
        def has_reached_iteration():
            assert self.process.poll() is None, self.stderr[-2000:]
            return any(int(number) >= iteration for number, _ in re.findall(ITERATION_LINE, self.stdout[-300:]))

        wait_until(has_reached_iteration)

    def send_sigint(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def wait_for_exit(self, status=0, timeout=120):
        assert self.process.wait(timeout) == status, self.stderr[-2000:]
