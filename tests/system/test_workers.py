"""Data-parallel training with several CPU workers."""

import csv
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from conftest import (
    ITERATION_LINE,
    edit_cfg,
    parse_last_map,
    parse_weights,
    read_weights,
    run_darknet,
    write_training_files,
)
from darknet_process import DarknetProcess, is_running, wait_until


@pytest.fixture(scope="module")
def train_without_batch_norm(shapes, tmp_path_factory):
    """Returns a function that gives the final weights. It is memoized, so each reference run is trained once."""

    @cache
    def train(*flags, **keys):
        directory = tmp_path_factory.mktemp("run")
        keys = {"batch": 12, "max_batches": 10, "learning_rate": 0.0005} | keys
        args = write_training_files(directory, shapes, "-seed", 1, *flags, burn_in=0, policy="constant", **keys)
        cfg = directory / "net.v1.cfg"
        cfg.write_text(cfg.read_text().replace("batch_normalize=1", ""))
        run_darknet(*args, cwd=directory)
        return parse_weights(read_weights(directory, "final"))

    return train


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        (["-workers", 3], {}),
        (["-workers", 5], {}),  # shards of 3, 3, 2, 2 and 2
        (["-workers", 2], {"subdivisions": 3}),  # micro-batches of 3
        (["-workers", 6], {"batch": 4}),  # the batch grows to 12
        (["-workers", 3, "-batch_scale", 3, "-rate_factor", 1], {"batch": 4, "max_batches": 30}),
        (["-batch_scale", 2, "-rate_factor", 1], {"batch": 6, "max_batches": 20}),
    ],
)
def test_workers_that_sync_every_step_equal_one_worker_with_the_global_batch(train_without_batch_norm, flags, keys):
    expected, after_one_step = train_without_batch_norm(), train_without_batch_norm(max_batches=1)
    actual = train_without_batch_norm("-sync_every", 1, *flags, **keys)
    assert np.linalg.norm(actual - expected) < 1e-3 * np.linalg.norm(expected - after_one_step)


def test_overlapped_averaging_loses_no_update(train_without_batch_norm):
    """At a learning rate so low that the gradient hardly changes, delayed averaging gives the same weights."""
    keys = {"max_batches": 30, "learning_rate": 2e-6}
    expected, after_one_step = train_without_batch_norm(**keys), train_without_batch_norm(**keys | {"max_batches": 1})
    actual = train_without_batch_norm("-workers", 5, **keys)
    assert np.linalg.norm(actual - expected) < 0.02 * np.linalg.norm(expected - after_one_step)


def test_the_log_gives_the_shards_and_a_grown_batch(darknet, train_args):
    uneven = darknet(*train_args("-workers", 3, batch=8, max_batches=3))
    assert "They divide a batch of 8 into [3, 3, 2]" in uneven.stderr
    assert re.findall(ITERATION_LINE, uneven.stdout) == [("1", "8"), ("2", "16"), ("3", "24")]
    assert "raised" not in uneven.stderr and "The learning rate" not in uneven.stderr
    assert "The global batch is raised from 4 to 6" in darknet(*train_args("-workers", 3, max_batches=1)).stderr


@pytest.mark.parametrize("worker_count", [1, 2, 3])
@pytest.mark.parametrize("run_name", ["one-worker", "two-workers"])
def test_a_released_state_resumes_at_its_iteration(darknet_with_data, data_root, tmp_path, run_name, worker_count):
    released = data_root / "released/state-v1"
    backup = shutil.copytree(released / run_name, tmp_path / "work/backup", copy_function=shutil.copyfile)
    backup.chmod(0o755)
    cfg = edit_cfg(released / "net.cfg", tmp_path / "net.cfg", max_batches=520)
    command = "detector", "train", data_root / "data/bccd/bccd.data", cfg, "backup/net_last.weights"
    result = darknet_with_data(*command, "-workers", worker_count, "-dont_show")
    assert "Resuming with the saved state" in result.stderr
    assert re.findall(ITERATION_LINE, result.stdout) == [(str(i), str(8 * i)) for i in range(501, 521)]
    assert (backup / "net_log.csv").read_text().startswith((released / run_name / "net_log.csv").read_text())


def test_an_interactive_slurm_shell_trains_alone(darknet, train_args):
    variables = {"SLURM_STEP_NUM_TASKS": "4", "SLURM_PROCID": "0", "SLURM_PTY_PORT": "40000"}
    assert "workers average" not in darknet(*train_args("-timeout", 2), env=variables).stderr


def test_the_log_has_each_workers_throughput_and_the_map_of_the_saved_weights(darknet, train_args, tmp_path):
    flags = "-workers", 3, "-batch_scale", 3, "-map"
    result = darknet(*train_args(*flags, max_batches=200, learning_rate=0.004, data="saveweights=100\n"))
    assert re.findall(ITERATION_LINE, result.stdout) == [(str(i), str(4 * i)) for i in range(3, 202, 3)]
    assert "The learning rate is the cfg's times" in result.stderr
    assert len(re.findall(r"Worker [012]: [\d.]+ images/s; \d+% computing", result.stderr)) == 6
    assert read_weights(tmp_path, 200) == read_weights(tmp_path, "final") != read_weights(tmp_path, 100)
    evaluation = darknet("detector", "map", "my.data", "net.v1.cfg", "deep/backup/net_final.weights")
    assert re.search(r"detections_count.*% \n(?= This is)", evaluation.stdout, re.DOTALL)[0] in result.stdout
    coco_summary = darknet("detector", "map", "my.data", "net.v1.cfg", "deep/backup/net_final.weights", "-coco").stdout
    assert "COCO AP (IoU 0.50:0.95) " + re.search(r"= [\d.]+\n", coco_summary)[0] in result.stdout
    assert parse_last_map(evaluation.stdout) > 0

    rows = list(csv.DictReader((tmp_path / "deep/backup/net_log.csv").read_text().splitlines()))
    assert [row["worker"] for row in rows if row["iteration"] == "201"] == ["0", "1", "2", ""]
    assert float(rows[-1]["map"]) == parse_last_map(evaluation.stdout)
    assert sum(float(rows[0][f"{part}_share"]) for part in ("compute", "data", "peers")) == pytest.approx(1, abs=0.01)


def test_workers_use_loopback_lock_the_backup_directory_and_exit_with_their_parent(darknet, train_args, tmp_path):
    command = train_args("-workers", 2, max_batches=10**6)
    with DarknetProcess(command, tmp_path) as run:
        run.wait_for_iteration(2)
        workers = run.get_worker_pids()
        sockets = subprocess.run(["ss", "-Hatnp"], capture_output=True, text=True, check=True).stdout.splitlines()
        addresses = [
            line.split()[3] for line in sockets if any(f"pid={pid}," in line for pid in [run.process.pid, *workers])
        ]
        assert addresses and all(address.startswith("127.0.0.1:") for address in addresses)
        assert Path(f"/proc/{workers[0]}/comm").read_text() == "darknet\n"
        assert "another run is writing" in darknet(*command, status=1).stderr
    wait_until(lambda: not any(map(is_running, workers)), 10)


@pytest.mark.parametrize(
    ("flags", "status", "message"),
    [
        (["-gpus", "0,1", "-workers", 2], 1, "omit one of them"),
        (["-gpus", "0,", "1"], 2, "commas without spaces"),
        (["-machines", 2], 1, "a unique -rank from 0 to 1"),
        (["-machines", 2, "-rank", 0], 1, "need -rendezvous"),
        (["-machines", 2, "-rank", 0, "-rendezvous", "127.0.0.1"], 1, "trusted network"),
        (
            ["-machines", 2, "-rank", 0, "-rendezvous", "127.0.0.1", "-interface", "none"],
            1,
            "no network interface 'none'",
        ),
        (["-workers", 2, "missing.weights"], 1, "missing.weights: cannot open"),
    ],
)
def test_an_error_is_printed_once(darknet, train_args, flags, status, message):
    assert darknet(*train_args(*flags), status=status).stderr.count(message) == 1
