#!/usr/bin/env python3
"""Measures how training scales from one worker on one core to two workers on two, at the same global batch.

Two independent runs, one on each core, give the upper bound: they share caches and memory but never wait.
The last run has a network namespace whose loopback link is limited so that a blocking all-reduce of each round would
take 30% of the time.

Usage, from the project's root: NIGHTJAR_TEST_DATA=../shared bench/scaling.py [REPETITIONS]
"""

import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from common import BATCH_SIZE, DARKNET, DATA, copy_cfg, create_working_directory, print_table

MODEL = "yolo-fastest-bccd"
# The measured steps include one checkpoint, as every 100 steps do by default.
WARMUP_STEPS, MEASURED_STEPS = 4, 100
SYNC_EVERY = 4  # the default of -sync_every
BLOCKING_FRACTION = 0.3


@dataclass
class Measurement:
    images_per_second: float  # by the wall clock
    # Fraction of worker 0's time spent between steps, on peers and the checkpoint. It hardly depends on CPU speed.
    overhead_fraction: float
    weights_bytes: int


def measure_training(cores: list[int], batch: int = BATCH_SIZE, link_bits_per_second: int = 0) -> Measurement:
    """Trains with one worker per core. A nonzero `link_bits_per_second` limits the loopback bandwidth."""
    with tempfile.TemporaryDirectory() as name:
        directory = create_working_directory(Path(name))
        cfg = copy_cfg(MODEL, directory, batch=batch, max_batches=WARMUP_STEPS + MEASURED_STEPS)
        files = DATA / "data/bccd/bccd.data", cfg, DATA / "models/yolo-fastest-1.1.conv.109"
        command = ["taskset", "-c", ",".join(map(str, cores)), str(DARKNET), "detector", "train", *map(str, files)]
        command += ["-workers", str(len(cores)), "-dont_show"]
        if link_bits_per_second:
            limit = f"tc qdisc add dev lo root tbf rate {link_bits_per_second}bit burst 16kb latency 5s"
            script = f'ip link set lo mtu 9000 up && {limit} && exec "$@"'
            command = ["unshare", "-rn", "sh", "-c", script, "sh", *command]
        with subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            matches = (re.search(rb" rate, ([\d.]+) seconds", line) for line in process.stdout or [])
            steps = [(time.perf_counter(), float(match[1])) for match in matches if match]
        if process.returncode != 0:
            sys.exit(f"{' '.join(command)} failed")
        weights_bytes = (directory / f"backup/{MODEL}_final.weights").stat().st_size
        seconds = steps[-1][0] - steps[WARMUP_STEPS - 1][0]
        step_seconds = sum(duration for _, duration in steps[WARMUP_STEPS:])
        return Measurement(batch * MEASURED_STEPS / seconds, 1 - step_seconds / seconds, weights_bytes)


def measure_limited_link(cores: list[int], unlimited: Measurement) -> Measurement:
    # Per FP32 parameter, each worker sends a BF16 weight and a BF16 momentum. Both directions use the same link.
    transfer_seconds = (
        SYNC_EVERY * BATCH_SIZE / unlimited.images_per_second * BLOCKING_FRACTION / (1 - BLOCKING_FRACTION)
    )
    return measure_training(cores, link_bits_per_second=round(8 * 2 * unlimited.weights_bytes / transfer_seconds))


def main() -> None:
    cores = sorted(os.sched_getaffinity(0))[:2]
    rows = []
    for repetition in range(int(sys.argv[1]) if sys.argv[1:] else 3):
        one_worker_throughput = measure_training([cores[repetition % 2]]).images_per_second
        with ThreadPoolExecutor() as pool:
            independent = sum(pool.map(lambda core: measure_training([core], BATCH_SIZE // 2).images_per_second, cores))
        two_workers = measure_training(cores)
        limited = measure_limited_link(cores, two_workers)
        rows.append(
            [
                f"{one_worker_throughput:.1f}",
                f"{independent / one_worker_throughput:.2f}x",
                f"{two_workers.images_per_second / one_worker_throughput:.2f}x",
                f"{two_workers.overhead_fraction:.1%}",
                f"{limited.images_per_second / one_worker_throughput:.2f}x",
                f"{limited.overhead_fraction:.1%}",
            ]
        )
    headings = [
        "One worker, images/s",
        "Independent runs",
        "Two workers",
        "Two-worker overhead",
        "Limited link",
        "Limited-link overhead",
    ]
    print_table("Training on two cores", headings, rows)


if __name__ == "__main__":
    main()
