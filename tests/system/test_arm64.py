"""The program of `make arm64` under qemu-user. The Cortex-A76 has the dot product extension, and the A72 lacks it."""

import json
import os
import shutil

import pytest
from conftest import BUILD, run_darknet
from results import find_unmatched, matches_in_float

ARM64 = BUILD / "arm64"
pytestmark = [
    pytest.mark.skipif(
        not (ARM64 / "darknet").exists() or not shutil.which("qemu-aarch64"), reason="needs 'make arm64' and qemu-user"
    ),
    pytest.mark.parametrize("cpu", ["cortex-a72", "cortex-a76"]),
]


@pytest.fixture
def arm64_darknet(cpu, tmp_path):
    qemu_args = "-cpu", cpu, "-L", ARM64 / "sysroot", ARM64 / "darknet"
    return lambda *args: run_darknet(*qemu_args, *args, cwd=tmp_path, program="qemu-aarch64")


@pytest.fixture
def compare_boxes(darknet, arm64_darknet, tmp_path):
    def compare(*args):
        frames = []
        for run in (darknet, arm64_darknet):
            run(*args, "-thresh", 0.2, "-dont_show", "-out", "boxes.json")
            frames.append(json.loads((tmp_path / "boxes.json").read_text()))
        assert sum(len(frame["objects"]) for frame in frames[0]) >= len(frames[0])
        assert find_unmatched(*frames, matches_in_float, 0.25) == []

    return compare


def test_the_kernel_table_passes(arm64_darknet):
    text = arm64_darknet("selftest").stdout
    assert "| neon" in text
    assert "int8 convolution" in text


def test_a_pretrained_model_gives_the_x86_boxes(compare_boxes, data_root):
    images = sorted((data_root / "data/coco74/images").glob("*.jpg"))[
        : None if os.environ.get("NIGHTJAR_TEST_LONG") else 3
    ]
    compare_boxes(
        "detect", data_root / "models/yolo-fastest-1.1.cfg", data_root / "models/yolo-fastest-1.1.weights", *images
    )


def test_an_x86_calibration_gives_the_x86_boxes(darknet, compare_boxes, model, shapes, tmp_path):
    local_model = *model[:2], shutil.copy(model[2], tmp_path)
    darknet("calibrate", *local_model, "-max_loss", 1)
    compare_boxes("detector", "test", *local_model, *sorted((shapes / "valid").glob("*.jpg"))[:8], "-precision", "int8")
