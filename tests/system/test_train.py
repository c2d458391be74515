"""`detector train` with one process: logs, checkpoints and failures."""

import os
import pty
import re
import resource
import struct
import subprocess

import numpy as np
import pytest
from conftest import BUILD, ITERATION_LINE, parse_last_map, parse_weights, read_weights
from PIL import Image

OTHER_FILES = {"net_last.state", "net_log.csv", ".net.lock", "chart_net.png"}
YOLO_LOSS_LINE = (
    r"v3 \(ciou loss, Normalizer: \(iou: 0.07, obj: 1.00, cls: 1.00\) Region 12 Avg \(IOU: [\d.]+\), count: \d+, "
    r"class_loss = [\d.]+, iou_loss = [-\d.]+, total_loss = [\d.]+ \n"
)


def test_logs_checkpoints_and_chart(darknet, train_args, tmp_path):
    result = darknet(*train_args("-map", "-show_imgs", subdivisions=2, data="saveweights=10\n"))
    assert re.findall(ITERATION_LINE, result.stdout) == [(str(i), str(4 * i)) for i in range(1, 21)]
    assert " hours left\n\n 2: " in result.stdout
    assert len(re.findall(YOLO_LOSS_LINE, result.stderr)) == 40
    assert re.search(r"\n mean_average_precision \(mAP@0.50\) = [\d.]+ \n", result.stdout)
    assert "\x1b" not in result.stderr
    names = {path.name for path in (tmp_path / "deep/backup").iterdir()}
    assert names == {f"net_{tag}.weights" for tag in (10, 20, "last", "final", "best")} | OTHER_FILES
    assert struct.unpack_from("<iiiQ", read_weights(tmp_path, 10)) == (0, 2, 5, 40)
    assert Image.open(tmp_path / "chart.png").size == Image.open(tmp_path / "chart_net.png").size
    assert Image.open(tmp_path / "aug_63.jpg").size == (128, 128)
    evaluation = darknet("detector", "map", "my.data", "net.v1.cfg", "deep/backup/net_final.weights")
    assert parse_last_map(evaluation.stdout) == parse_last_map(result.stdout)


def test_a_seed_reproduces_a_run_with_every_augmentation(darknet, train_args, tmp_path):
    keys = {"mosaic": 1, "letter_box": 1, "blur": 3, "gaussian_noise": 9, "adam": 1, "max_batches": 130}
    results = []
    for flags in (["-seed", 7], ["-seed", 7, "-cache_mb", 0], ["-seed", 8]):
        darknet(*train_args(*flags, head="random=1\nresize=1.5\n", **keys))
        results.append(read_weights(tmp_path, "final"))
    assert results[0] == results[1] != results[2]
    assert (tmp_path / "deep/backup/net_run1/net_final.weights").read_bytes() == results[0]


def test_the_subdivisions_flag_overrides_the_cfg_and_a_resumed_run_keeps_it(darknet, train_args, tmp_path):
    keys = {"width": 32, "height": 32, "max_batches": 4, "policy": "constant"}
    darknet(*train_args("-seed", 1, subdivisions=1, **keys))
    expected = read_weights(tmp_path, "final")
    darknet(*train_args("-seed", 1, "-subdivisions", 1, subdivisions=2, **keys | {"max_batches": 2}))
    resumed = darknet(*train_args("deep/backup/net_last.weights", subdivisions=2, **keys))
    assert "keeps its micro-batch size of 4" in resumed.stderr
    assert read_weights(tmp_path, "final") == expected
    edited = darknet(*train_args("deep/backup/net_last.weights", subdivisions=4, **keys | {"max_batches": 5}))
    assert "micro-batch size 1," in edited.stderr
    assert "-subdivisions 3 must divide the batch size, 4" in darknet(*train_args("-subdivisions", 3), status=1).stderr


def test_resumes_and_clears(darknet, train_args):
    darknet(*train_args())
    final = "deep/backup/net_final.weights"
    assert "-clear" in darknet(*train_args(final), status=1).stderr
    assert re.findall(ITERATION_LINE, darknet(*train_args(final, "-chart", "chart.png", max_batches=22)).stdout)[0] == (
        "21",
        "84",
    )
    assert re.findall(ITERATION_LINE, darknet(*train_args(final, "-clear", max_batches=2)).stdout)[0] == ("1", "4")


def test_a_resumed_run_keeps_a_better_best_checkpoint(darknet, train_args, model, tmp_path):
    darknet(*train_args())
    (tmp_path / "deep/backup/net_best.weights").write_bytes(model[2].read_bytes())
    darknet(*train_args("deep/backup/net_final.weights", "-map", max_batches=22))
    assert read_weights(tmp_path, "best") == model[2].read_bytes()


def test_an_unwritable_backup_directory_fails_before_training(darknet, train_args, tmp_path):
    (tmp_path / "deep").write_text("a file")
    result = darknet(*train_args(), status=1)
    assert "my.data:5: cannot save checkpoints" in result.stderr
    assert result.stdout == ""


def test_a_failed_save_leaves_the_earlier_checkpoint_intact(darknet, train_args, tmp_path):
    darknet(*train_args())
    before = read_weights(tmp_path, "final")
    state = (tmp_path / "deep/backup/net_last.state").read_bytes()

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    command = train_args("deep/backup/net_final.weights", max_batches=24, data="savelast=2\n")
    result = darknet(*command, status=1, preexec_fn=limit_file_size)
    assert "training continues" in result.stderr
    assert (
        (tmp_path / "deep/backup/net_run1/net_final.weights").read_bytes() == read_weights(tmp_path, "last") == before
    )
    assert (tmp_path / "deep/backup/net_last.state").read_bytes() == state
    assert set(os.listdir(tmp_path / "deep/backup")) == {"net_run1", "net_last.weights"} | OTHER_FILES


@pytest.mark.parametrize("worker_count", [1, 3])
def test_divergence_stops_the_run_and_is_never_saved(darknet, train_args, tmp_path, worker_count):
    """The first update gives huge but finite weights, which are saved. The second iteration's loss is NaN."""
    args = train_args("-workers", worker_count, "-seed", 1, learning_rate="1e30", burn_in=0, data="savelast=1\n")
    result = darknet(*args, status=1)
    assert result.stderr.count("training diverged") == 1
    assert "Restarting" not in result.stderr
    assert [path.name for path in (tmp_path / "deep/backup").glob("*.weights")] == ["net_last.weights"]
    assert np.isfinite(parse_weights(read_weights(tmp_path, "last"))).all()
    darknet("partial", "net.v1.cfg", "deep/backup/net_last.weights", "out", 11)


def test_a_terminal_gets_a_progress_bar(train_args, tmp_path):
    controller, terminal = pty.openpty()
    subprocess.run(
        [BUILD / "darknet", *train_args("-dont_show", max_batches=2)], cwd=tmp_path, stderr=terminal, check=True
    )
    assert re.search(r"\[#+ +\] 1/2  \d:\d\d:\d\d left", os.read(controller, 65536).decode())


def test_resuming_an_older_checkpoint_or_other_weights_overwrites_nothing(darknet, train_args, tmp_path):
    darknet(*train_args(data="saveweights=10\n"))
    first = read_weights(tmp_path, "final")
    result = darknet(*train_args("deep/backup/net_10.weights"))
    assert "momentum starts from zero" in result.stderr
    moved = {path.name for path in (tmp_path / "deep/backup/net_run1").iterdir()}
    assert moved == {
        "net_20.weights",
        "net_final.weights",
        "net_last.weights",
        "net_last.state",
        "net_log.csv",
        "chart_net.png",
    }
    assert (tmp_path / "deep/backup/net_run1/net_final.weights").read_bytes() == first

    second = read_weights(tmp_path, "final")
    assert (
        "with the saved state" in darknet(*train_args("deep/backup/net_run1/net_last.weights", max_batches=22)).stderr
    )
    assert (tmp_path / "deep/backup/net_run2/net_final.weights").read_bytes() == second


def test_an_interrupted_state_save_is_recovered_and_a_corrupt_state_is_rejected(darknet, train_args, tmp_path):
    darknet(*train_args())
    state = tmp_path / "deep/backup/net_last.state"
    valid_state = state.read_bytes()
    resume = train_args("deep/backup/net_last.weights", max_batches=22)
    edited = valid_state.replace(b"state 2", b"state 3", 1), valid_state.replace(b'"updates":', b'"updates":1e2', 1)
    for corrupt in (valid_state[:-9], valid_state[:-4] + b"1234", *edited, b""):
        state.write_bytes(corrupt)
        assert re.search(r"net_last.state: cannot resume .* Delete it", darknet(*resume, status=1).stderr)
    state.write_bytes(re.sub(rb'("images_seen":)80', rb"\g<1>76", valid_state))
    state.with_suffix(".next").write_bytes(valid_state)
    assert "with the saved state" in darknet(*resume).stderr
