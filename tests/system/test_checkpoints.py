"""Resuming, restarting, and the backup directory."""

import os
import re
import shutil
import signal
import struct

import numpy as np
import pytest
from conftest import ITERATION_LINE, parse_last_map, read_weights
from darknet_process import DarknetProcess
from PIL import Image

LAST_WEIGHTS = "deep/backup/net_last.weights"
SMALL_INPUT = {"width": 64, "height": 64}


@pytest.fixture
def validation_data(shapes, tmp_path):
    """A .data line that selects a writable copy of the validation set."""
    shutil.copytree(shapes / "valid", tmp_path / "valid")
    return "valid=valid\n"


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


def test_the_best_checkpoint_is_reevaluated_on_the_current_validation_set(
    darknet, train_args, validation_data, tmp_path
):
    first_map = parse_last_map(darknet(*train_args("-map", "-seed", 1, max_batches=200, data=validation_data)).stdout)
    best = read_weights(tmp_path, "best")
    for path in (tmp_path / "valid").glob("*.txt"):
        path.write_text("0 0.5 0.5 0.01 0.01")
    resumed = darknet(*train_args(LAST_WEIGHTS, "-map", max_batches=202, data=validation_data))
    assert first_map > 0
    assert "so far has mAP 0.000000" in resumed.stderr
    assert read_weights(tmp_path, "best") == read_weights(tmp_path, "final")
    assert (tmp_path / "deep/backup/net_run1/net_best.weights").read_bytes() == best


def test_a_resume_with_a_larger_batch_keeps_the_checkpoints_that_it_reaches_again(darknet, train_args, tmp_path):
    darknet(*train_args(data="saveweights=5\n"))
    before = read_files(tmp_path / "deep/backup")
    resumed = darknet(*train_args(LAST_WEIGHTS, batch=16, data="saveweights=5\n"))
    assert "iteration 5: the 80 images that the weights have seen, divided by batch=16" in resumed.stderr
    names = [*(f"net_{tag}.weights" for tag in (10, 15, 20, "final")), "net_log.csv", "chart_net.png"]
    assert read_files(tmp_path / "deep/backup/net_run1") == {name: before[name] for name in names}
    assert read_weights(tmp_path, 5) == before["net_5.weights"]


def test_resuming_the_final_weights_keeps_them_through_a_restart(darknet, train_args, tmp_path):
    darknet(*train_args(**SMALL_INPUT))
    final = read_weights(tmp_path, "final")
    with DarknetProcess(
        train_args("deep/backup/net_final.weights", max_batches=600, data="savelast=9999\n", **SMALL_INPUT), tmp_path
    ) as run:
        run.wait_for_iteration(22)
        os.kill(run.get_worker_pids()[0], signal.SIGKILL)
        run.wait_for_exit()
    assert run.stderr.count("Resuming with the saved state") == 2
    assert (tmp_path / "deep/backup/net_run1/net_final.weights").read_bytes() == final


def test_the_state_of_another_cfg_is_rejected(darknet, train_args, tmp_path):
    darknet(*train_args())
    command = [str(arg).replace("v1", "v2") for arg in train_args(LAST_WEIGHTS, max_batches=22)]
    shutil.copy(tmp_path / "net.v1.cfg", tmp_path / "net.v2.cfg")
    assert re.search(r"a run of net.v1.cfg, not of net.v2.cfg. Add -clear", darknet(*command, status=1).stderr)
    assert re.findall(ITERATION_LINE, darknet(*command, "-clear").stdout)[0] == ("1", "4")


def test_a_restart_uses_the_files_as_they_were_at_the_start(darknet, train_args, tmp_path):
    keys = {"max_batches": 400, **SMALL_INPUT}
    with DarknetProcess(train_args("-seed", 1, **keys), tmp_path) as run:
        run.wait_for_iteration(110)
        train_args(max_batches=50, learning_rate=0.1, data="backup=other\n")
        os.kill(run.get_worker_pids()[0], signal.SIGKILL)
        run.wait_for_exit()
    assert "Restarting" in run.stderr
    restarted = read_weights(tmp_path, "final")
    darknet(*train_args("-seed", 1, **keys))
    assert read_weights(tmp_path, "final") == restarted


def test_training_continues_during_a_blocked_save_until_the_next_checkpoint(train_args, tmp_path):
    """Opening a FIFO blocks until the other end is opened. The run reads -chart after it has archived the old files."""
    os.mkfifo(tmp_path / "old.png")
    command = train_args("-chart", "old.png", max_batches=10**6, data="saveweights=10\n", **SMALL_INPUT)
    with DarknetProcess(command, tmp_path) as run:
        with (tmp_path / "old.png").open("wb") as old_chart:
            os.mkfifo(tmp_path / "deep/backup/net_10.weights")
            Image.new("RGB", (8, 8)).save(old_chart, "PNG")
        run.wait_for_iteration(20)
        run.process.send_signal(signal.SIGINT)
        assert "Saving weights" not in run.stderr
        assert not (tmp_path / LAST_WEIGHTS).exists()
        assert re.findall(ITERATION_LINE, run.stdout)[-1][0] == "20"
        blocked_weights = read_weights(tmp_path, 10)
        run.wait_for_exit(130)
    assert re.findall(r"Saving weights to .*net_(\w+).weights", run.stderr)[:4] == ["10", "last", "20", "last"]
    assert struct.unpack_from("<iiiQ", blocked_weights) == (0, 2, 5, 40)
    assert len(blocked_weights) == len(read_weights(tmp_path, "last"))


def test_sighup_saves_unless_it_is_ignored(train_args, tmp_path):
    command = train_args(max_batches=10**6, data="savelast=999999\n", **SMALL_INPUT)
    with DarknetProcess(command, tmp_path, prefix=["nohup"]) as run:
        run.wait_for_iteration(5)
        os.killpg(run.process.pid, signal.SIGHUP)
        run.wait_for_iteration(int(re.findall(ITERATION_LINE, run.stdout)[-1][0]) + 200)
    with DarknetProcess(command, tmp_path, prefix=["env", "--default-signal=HUP"]) as run:
        run.wait_for_iteration(5)
        os.killpg(run.process.pid, signal.SIGHUP)
        run.wait_for_exit(129)
    assert read_weights(tmp_path, "last")


@pytest.mark.parametrize("exists", [True, False])
@pytest.mark.parametrize(
    ("written", "directory"),
    [
        (r"Cloud\ Disk/saved\ \(new\)", "Cloud Disk/saved (new)"),
        ("out\\saved\\", "out/saved"),
        (r"out\(old)", "out/(old)"),
    ],
)
def test_backslashes_in_the_backup_path(darknet, train_args, tmp_path, written, directory, exists):
    if exists:
        (tmp_path / directory).mkdir(parents=True)
    darknet(*train_args(max_batches=1, data=f"backup={written}\n"))
    assert list(tmp_path.rglob("*_final.weights")) == [tmp_path / directory / "net_final.weights"]


def test_a_deleted_backup_directory_is_created_again(train_args, tmp_path):
    with DarknetProcess(train_args("-map", max_batches=500, **SMALL_INPUT), tmp_path) as run:
        run.wait_for_iteration(220)
        (tmp_path / "deep").rename(tmp_path / "moved")
        run.wait_for_exit()
    assert run.stderr.count("was deleted") == 1
    assert read_weights(tmp_path, "last") == read_weights(tmp_path, "final")
    assert read_weights(tmp_path, "best")
    assert (tmp_path / "deep/backup/net_log.csv").read_text().startswith("iteration,")


@pytest.mark.parametrize("worker_count", [1, 2])
def test_an_evaluation_without_readable_images_reports_no_map(train_args, validation_data, tmp_path, worker_count):
    with DarknetProcess(
        train_args(
            "-map", "-cache_mb", 0, "-workers", worker_count, max_batches=600, data=validation_data, **SMALL_INPUT
        ),
        tmp_path,
    ) as run:
        run.wait_for_iteration(202)
        (tmp_path / "valid").rename(tmp_path / "moved")
        best = read_weights(tmp_path, "best")
        run.wait_for_exit(1)
    assert run.stdout.count("mean_average_precision") == 1
    assert re.search(r"error: .* none of the \d+ validation images could be read", run.stderr)
    assert read_weights(tmp_path, "best") == best
    assert read_weights(tmp_path, "last") == read_weights(tmp_path, "final")


def read_loss_curve(path):
    """Whether each pixel of the plot has the loss curve's color."""
    return (np.asarray(Image.open(path))[48:612, 71:930] == (20, 90, 200)).all(axis=2)


def test_the_chart_fits_the_loss_and_survives_a_resume(darknet, train_args, tmp_path):
    keys = {"max_batches": 150, "policy": "constant", **SMALL_INPUT}
    darknet(*train_args("-seed", 1, **keys))
    curve = read_loss_curve(tmp_path / "deep/backup/chart_net.png")
    assert np.nonzero(curve[:, 86:])[0].min() < 0.55 * len(curve)
    darknet(*train_args("-seed", 1, **keys | {"max_batches": 73}))
    darknet(*train_args(LAST_WEIGHTS, **keys))
    assert np.array_equal(read_loss_curve(tmp_path / "chart.png"), curve)

    darknet(*train_args("-seed", 1, max_chart_loss=1000, **keys))
    assert np.nonzero(read_loss_curve(tmp_path / "chart.png"))[0].min() > 0.9 * len(curve)
