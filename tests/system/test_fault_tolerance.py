"""Training runs that are stopped, killed or blocked, and then resumed or restarted."""

import os
import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from conftest import BUILD, ITERATION_LINE, read_weights
from darknet_process import DarknetProcess, is_running, wait_until

LONG_RUN = {"max_batches": 300, "width": 64, "height": 64, "data": "savelast=50\n"}


@pytest.mark.parametrize(
    ("flags", "keys"),
    [
        (["-workers", 1], {}),
        (["-workers", 3], {"batch": 8}),
        (["-workers", 2, "-sync_every", 1], {}),
        (["-workers", 2, "-recipe", "nightjar"], {"mosaic": 1, "rotation": 20}),
        (
            ["-workers", 2, "-batch_scale", 2],
            {"adam": 1, "ema_alpha": 0.9, "max_batches": 2200, "batch": 2, "mosaic": 1},
        ),
    ],
)
def test_a_stopped_run_resumes_to_the_same_bytes(darknet, train_args, tmp_path, flags, keys):
    command = train_args(*flags, "-map", "-mAP_epochs", 8, head="random=1\n", **(LONG_RUN | keys))
    max_batches = (LONG_RUN | keys)["max_batches"]
    with DarknetProcess([*command, "-clear"], tmp_path) as run:
        run.wait_for_iteration(max_batches * 0.51)
        run.send_sigint()
        run.wait_for_exit(130)
    assert not (tmp_path / "deep/backup/net_final.weights").exists()
    resumed = darknet(*shlex.split(run.stderr.split("To resume, run:")[1])[1:])
    assert "with the saved state" in resumed.stderr
    results = [read_weights(tmp_path, tag) for tag in ("final", "best")]
    darknet(*command, "-seed", re.search(r"-seed (\d+)", run.stderr)[1])
    assert results == [read_weights(tmp_path, tag) for tag in ("final", "best")]
    assert "nothing to do" in darknet(*command, "deep/backup/net_last.weights", status=1).stderr


def test_a_run_stopped_between_checkpoints_resumes_with_another_worker_count(darknet, train_args, tmp_path):
    with DarknetProcess(train_args("-workers", 2, max_batches=10**6, data="savelast=99999\n"), tmp_path) as run:
        run.wait_for_iteration(10)
        run.send_sigint()
        run.wait_for_exit(130)
    assert (tmp_path / "deep/backup/net_last.state").read_bytes().count(b'"world_size":2') == 1
    stopped_at = int(re.findall(ITERATION_LINE, run.stdout)[-1][0])
    resumed = darknet(*train_args("deep/backup/net_last.weights", "-workers", 3, max_batches=stopped_at + 2))
    assert "with the saved state" in resumed.stderr
    assert [int(i) for i, _ in re.findall(ITERATION_LINE, resumed.stdout)] == [stopped_at + 1, stopped_at + 2]
    assert (tmp_path / "deep/backup/net_last.state").read_bytes().count(b'"world_size":0') == 1


def test_sigterm_saves_though_the_log_has_been_closed(train_args, tmp_path):
    command = [
        BUILD / "darknet",
        *map(str, train_args("-workers", 2, "-dont_show", max_batches=10**6, data="savelast=99999\n")),
    ]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as run:
        assert any(b"avg loss" in line for line in run.stdout)
        run.stdout.close()
        run.terminate()
        assert run.wait(60) == 143
    assert read_weights(tmp_path, "last")


def test_a_second_sigint_stops_immediately(train_args, tmp_path):
    with DarknetProcess(train_args("-workers", 2, max_batches=10**6), tmp_path) as run:
        run.wait_for_iteration(2)
        workers = run.get_worker_pids()
        os.kill(workers[1], signal.SIGSTOP)
        run.send_sigint()
        wait_until(lambda: "Ctrl-C again" in run.stderr)
        run.send_sigint()
        run.wait_for_exit(130, timeout=10)
    assert not any(map(is_running, workers))


@pytest.mark.parametrize(
    ("signal_number", "cause"),
    [(signal.SIGSEGV, r"was terminated by signal 11 \(Segmentation fault\)"), (signal.SIGSTOP, "is hung")],
)
def test_a_crashed_or_hung_worker_is_reported_and_the_restart_gives_the_same_weights(
    darknet, train_args, tmp_path, signal_number, cause
):
    command = train_args("-workers", 2, "-seed", 3, "-timeout", 6, **LONG_RUN)
    with DarknetProcess(command, tmp_path) as run:
        run.wait_for_iteration(60)
        os.kill(run.get_worker_pids()[1], signal_number)
        run.wait_for_exit()
    assert re.search(rf"worker 1 {cause}.* Restarting from deep/backup/net_last.weights \(1 of 3\)", run.stderr)
    restarted = read_weights(tmp_path, "final")
    darknet(*command)
    assert read_weights(tmp_path, "final") == restarted


def test_a_blocked_worker_times_out_and_restarts_are_bounded(train_args, shapes, tmp_path):
    """Opening a FIFO without a writer blocks forever, like a read from an unreachable file server."""
    os.mkfifo(tmp_path / "pipe")
    images = (shapes / "train.txt").read_text().split()[:40]
    for number, image in enumerate(map(Path, images)):
        for suffix in (".jpg", ".txt"):
            (tmp_path / f"{number}{suffix}").symlink_to(image.with_suffix(suffix))
    (tmp_path / "list").write_text("\n".join(f"{number}.jpg" for number in range(40)))
    command = train_args("-timeout", 2, "-restarts", 0, "-cache_mb", 0, max_batches=10**6)
    (tmp_path / "my.data").write_text("train=list")
    with DarknetProcess(command, tmp_path) as run:
        run.wait_for_iteration(2)
        (tmp_path / "pipe").rename(tmp_path / "7.jpg")
        run.wait_for_exit(1)
    assert re.search(r"worker 0 failed: no training progress.* Giving up after 0 restarts", run.stderr)
