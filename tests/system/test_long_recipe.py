"""Trains Yolo-Fastest with the nightjar recipe on real datasets, and runs the result in OpenCV DNN."""

import json
import re
import shlex
import statistics
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import edit_cfg, run_command
from PIL import Image

BACKBONE = "../shared/models/yolo-fastest-1.1.conv.109"


def train_and_parse_coco_ap(darknet, *args):
    log = darknet(*args, "-mAP_epochs", 1000, "-dont_show").stdout
    return float(re.findall(r"COCO AP \(IoU 0.50:0.95\) = ([\d.]+)", log)[-1])


@pytest.fixture
def train_on_bccd(darknet_with_data, data_root, tmp_path):
    def train(iteration_count, seed):
        cfg = edit_cfg(
            data_root / "models/yolo-fastest-bccd.cfg", tmp_path / "work/net.cfg", max_batches=iteration_count
        )
        cfg.write_text(re.sub(r"scale_x_y.*", "scale_x_y=2", cfg.read_text()))
        args = "detector", "train", "../shared/data/bccd/bccd.data", cfg, BACKBONE, "-recipe", "nightjar", "-map"
        return train_and_parse_coco_ap(darknet_with_data, *args, "-seed", seed)

    return train


# Darknet's recipe reaches 0.475 in 1000 iterations.
@pytest.mark.parametrize(("iteration_count", "min_coco_ap"), [(333, 0.475), (1000, 0.53)])
def test_coco_ap_on_bccd(train_on_bccd, iteration_count, min_coco_ap):
    coco_aps = [train_on_bccd(iteration_count, seed) for seed in (1, 2, 3)]
    print("COCO AP:", coco_aps)
    assert statistics.mean(coco_aps) >= min_coco_ap


def test_the_choices_of_init_on_small_objects(darknet_with_data):
    flags = "-model", "yolo-fastest", "-weights", BACKBONE, "-iterations", 550
    command = shlex.split(darknet_with_data("init", "../shared/data/hit-uav", *flags).stdout)[1:]
    coco_ap = train_and_parse_coco_ap(darknet_with_data, *command, "-seed", 1)
    print("COCO AP:", coco_ap)
    assert coco_ap >= 1.3 * 0.075  # Darknet's recipe at 320x320, for as many pixels


def test_int8_keeps_the_coco_ap_of_a_model_trained_on_small_objects(darknet_with_data, tmp_path):
    """Yolo-Fastest has hardly any INT8 convolution, so this trains yolov4-tiny."""
    flags = "-model", "yolov4-tiny", "-weights", "../shared/models/yolov4-tiny.weights", "-size", "320x256"
    output = darknet_with_data("init", "../shared/data/hit-uav", *flags, "-iterations", 300).stdout
    command = shlex.split(output)[1:]
    train_and_parse_coco_ap(darknet_with_data, *command, "-seed", 1)
    data_path, cfg_path = (tmp_path / "work" / path for path in command[2:4])
    model = cfg_path, data_path.parent / "backup/yolov4-tiny_final.weights"
    validation_paths = (data_path.parent / "valid.txt").read_text().splitlines()
    for name, half in (("calibration", validation_paths[::2]), ("held_out", validation_paths[1::2])):
        data_path.with_name(name).write_text("\n".join(half))
        data_path.with_name(f"{name}.data").write_text(f"valid={name}\nnames=obj.names\n")
    print(darknet_with_data("calibrate", data_path.with_name("calibration.data"), *model).stdout)
    args = "detector", "map", data_path.with_name("held_out.data"), *model, "-coco", "-precision"
    float_ap, int8_ap = (
        float(re.search(r"= ([\d.]+)\n", darknet_with_data(*args, precision).stdout)[1])
        for precision in ("float", "int8")
    )
    print("Held-out COCO AP in FP32 and INT8:", float_ap, int8_ap)
    assert int8_ap >= float_ap - 0.01 > 0.05


def test_opencv_dnn_gives_the_same_boxes(train_on_bccd, darknet_with_data, data_root, tmp_path):
    train_on_bccd(100, seed=1)
    work = tmp_path / "work"
    image_path = (data_root / "data/bccd/valid.txt").read_text().splitlines()[0]
    Image.open(work / image_path).resize((320, 320)).save(work / "image.png")
    model = "net.cfg", "backup/net_final.weights", "image.png"
    darknet_with_data("detector", "test", "../shared/data/bccd/bccd.data", *model, "-out", "boxes.json", "-dont_show")
    run_command(sys.executable, "-m", "venv", tmp_path / "venv")
    run_command(tmp_path / "venv/bin/pip", "install", "opencv-python-headless<5")
    script = Path(__file__).with_name("opencv_detect.py")
    opencv_rows = np.array(json.loads(run_command(tmp_path / "venv/bin/python", script, *model, cwd=work)))
    detections = json.loads((work / "boxes.json").read_text())[0]["objects"]
    assert len(detections) > 5
    for detection in detections:
        row = [detection["class_id"], detection["confidence"], *detection["relative_coordinates"].values()]
        assert np.abs(opencv_rows - row).max(axis=1).min() < 0.002
