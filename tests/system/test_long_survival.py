"""Fault tolerance under random SIGKILLs, and memory use over a long training run."""

import contextlib
import os
import random
import re
import shutil
import signal
import time
from pathlib import Path

from conftest import read_weights
from darknet_process import DarknetProcess


def test_fifty_random_kills_give_the_uninterrupted_weights(darknet, train_args, tmp_path):
    """A checkpoint at every synchronization makes many of the kills interrupt a save."""
    command = train_args(
        "-workers", 2, "-seed", 1, "-map", max_batches=160, width=64, height=64, data="savelast=4\nsaveweights=40\n"
    )
    backup = tmp_path / "deep/backup"
    start = time.monotonic()
    darknet(*command)
    seconds = time.monotonic() - start
    uninterrupted = read_weights(tmp_path, "final")
    restart_count = resume_count = 0
    for kill_seed in range(50):
        shutil.rmtree(backup)
        rng = random.Random(kill_seed)
        with DarknetProcess(command, tmp_path) as run:
            time.sleep(rng.uniform(0, 0.9 * seconds))
            with contextlib.suppress(ProcessLookupError):  # the process may have exited
                os.kill(rng.choice([run.process.pid, *run.get_worker_pids()]), signal.SIGKILL)
            status = run.process.wait(120)
        assert status in (0, -signal.SIGKILL), run.stderr[-2000:]
        restart_count += "Restarting" in run.stderr
        for path in backup.glob("*.weights"):
            darknet("partial", "net.v1.cfg", path, "out", 11)
        last = backup / "net_last.weights"
        if status != 0 and not (last.exists() and last.read_bytes() == uninterrupted):
            resume_count += 1
            darknet(*command, *([last] if last.exists() else []))
        assert read_weights(tmp_path, "final") == uninterrupted, f"kill_seed={kill_seed}"
    print(f"{restart_count} restarts and {resume_count} resumes")
    assert min(restart_count, resume_count) >= 8


def test_memory_is_constant_over_10000_iterations(train_args, tmp_path):
    def read_resident_kib(run):
        texts = [Path(f"/proc/{pid}/status").read_text() for pid in (run.process.pid, *run.get_worker_pids())]
        return sum(int(re.search(r"VmRSS:\s*(\d+)", text)[1]) for text in texts)

    command = train_args(
        "-workers",
        2,
        "-map",
        "-mAP_epochs",
        10,
        head="random=1\nshow_details=0\n",
        max_batches=10**6,
        width=64,
        height=64,
    )
    sizes = []
    with DarknetProcess(command, tmp_path) as run:
        for iteration in range(2250, 12_251, 500):
            run.wait_for_iteration(iteration)
            sizes.append(read_resident_kib(run))
    print("resident KiB:", sizes)
    assert min(sizes[-5:]) < 1.02 * max(sizes[:5])
