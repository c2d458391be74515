"""Inference, training and the kernel self-test on one GPU, on the simulator of tests/sim."""

import json
import os
import re
import subprocess
import sys

import pytest
from conftest import (
    ROOT,
    SIM,
    edit_cfg,
    get_coco_files,
    parse_last_map,
)
from results import find_unmatched, matches_in_float, matches_in_half, read_recorded_frames


def test_forward_passes_conform(gpu, data_root):
    command = [sys.executable, data_root / "tools/conformance.py", SIM / "libdarknet.so"]
    subprocess.run(
        [
            *command,
            "odd-shapes",
            "groups",
            "dilation",
            "spp",
            "activations",
            "antialiasing",
            "pools",
            "weighted-shortcut",
        ],
        env=os.environ | gpu("float")["env"],
        check=True,
    )


@pytest.mark.parametrize(
    ("precision", "min_confidence", "matches"), [("float", 0.252, matches_in_float), ("", 0.27, matches_in_half)]
)
def test_recorded_boxes(darknet_with_data, gpu, data_root, tmp_path, precision, min_confidence, matches):
    recorded = read_recorded_frames(data_root, "yolo-fastest-1.1")[:3]
    paths = "\n".join(frame["filename"] for frame in recorded)
    result = darknet_with_data(
        "detector", "test", *get_coco_files("yolo-fastest-1.1"), "-out", "out.json", input=paths, **gpu(precision)
    )
    assert result.stderr.startswith(f"Device: GPU 0 (Simulated GPU, sm_80), {'float32' if precision else 'float16'}")
    actual = json.loads((tmp_path / "work/out.json").read_text())
    assert find_unmatched(actual, recorded, matches, min_confidence) == []


def test_training_fits_a_small_gpu_and_matches_the_cpu(darknet, gpu, shapes, tmp_path):
    (tmp_path / "list").write_text("".join((shapes / "train.txt").read_text().splitlines(keepends=True)[:4]))
    (tmp_path / "my.data").write_text(f"train=list\nvalid=list\nnames={shapes}/shapes.names")
    keys = {"width": 64, "height": 64, "batch": 8, "max_batches": 3}
    edit_cfg(ROOT / "cfg/shapes.cfg", tmp_path / "net.cfg", "random=1\n", **keys)
    args = "detector", "train", "my.data", "net.cfg", "-seed", 1, "-map"
    gpu_run = darknet(*args, "-gpus", 1, **gpu(config="devices=2,memory_mb=12,cudnn=50"))
    assert gpu_run.stderr.startswith("Device: GPU 1")
    subdivisions = re.search(r"so it is raised to (\d); the batch stays 8", gpu_run.stderr)[1]

    edit_cfg(tmp_path / "net.cfg", tmp_path / "net.cfg", subdivisions=subdivisions)
    cpu_run = darknet(*args)
    losses = [[float(loss) for loss in re.findall(r"\d: ([\d.]+), ", result.stdout)] for result in (gpu_run, cpu_run)]
    assert len(losses[0]) == 3
    assert losses[0] == pytest.approx(losses[1], rel=0.01)
    assert parse_last_map(gpu_run.stdout) == pytest.approx(parse_last_map(cpu_run.stdout), abs=0.01)

    out_of_memory = darknet(*args, status=1, **gpu(config="memory_mb=6"))
    assert re.search(
        r"training needs [\d.]+ MiB even with a micro-batch size of 2, and [\d.]+ are free", out_of_memory.stderr
    )
    assert out_of_memory.stdout == ""


def test_selftest_detects_a_faulty_gpu(darknet, gpu):
    passing_report = darknet("selftest", "-quick", **gpu(config="arch=75,cudnn=100")).stdout
    assert "float16" in passing_report and "), float32" in passing_report and "| cuDNN " in passing_report
    failing_report = darknet("selftest", "-quick", status=1, **gpu("half", "wrong_mma=1")).stdout
    assert {line.split(",")[0] for line in failing_report.splitlines() if "FAILED:" in line} == {"| tensor cores"}


def test_a_kernel_that_crashes_in_its_self_test_is_disabled_in_the_next_run(darknet, gpu, model, shapes):
    args = "detector", "test", *model, shapes / "valid/0000.jpg"
    assert "'FP32 GEMM' crashed" in darknet(*args, status=1, **gpu(config="arch=86,crash_at=400")).stderr
    second_run = darknet(*args, **gpu(config="arch=86"))
    assert "'FP32 GEMM' failed their self-test" in second_run.stderr
    assert re.findall(r"\n(\w+): ", second_run.stdout) == re.findall(r"\n(\w+): ", darknet(*args).stdout) != []
