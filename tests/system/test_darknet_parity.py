"""Nightjar's results compared with those recorded from Darknet."""

import json
import re
import sys

import pytest
from conftest import BUILD, get_coco_files, parse_last_map, run_command
from results import DARKENED_IMAGES, compute_iou, find_unmatched, matches_in_float, read_recorded_frames

MODELS = ["yolo-fastest-1.1", "yolo-fastest-1.1-xl"]


def test_forward_passes_conform(data_root):
    assert "47 of 47" in run_command(sys.executable, data_root / "tools/conformance.py", BUILD / "libdarknet.so")


@pytest.mark.parametrize("name", MODELS)
def test_boxes_match_darknet(darknet_with_data, data_root, tmp_path, name):
    recorded = read_recorded_frames(data_root, name)
    paths = [frame["filename"] for frame in recorded]
    darknet_with_data(
        "detector", "test", *get_coco_files(name), "-dont_show", "-out", "boxes.json", input="\n".join(paths)
    )
    actual = json.loads((tmp_path / "work/boxes.json").read_text())
    assert [(f["frame_id"], f["filename"]) for f in actual] == list(enumerate(paths, 1))
    assert len(paths) == 70
    assert find_unmatched(actual, recorded, matches_in_float, 0.252) == []


@pytest.mark.parametrize("name", MODELS)
def test_map_matches_darknet(darknet_with_data, data_root, name):
    report = darknet_with_data("detector", "map", *get_coco_files(name)).stdout
    recorded = (data_root / f"reference/{name}.map.txt").read_text()
    assert parse_last_map(report) == pytest.approx(parse_last_map(recorded), abs=0.001)
    classes = [dict(re.findall(r"name = (.*), ap = ([\d.]+)%", text)) for text in (report, recorded)]
    assert len(classes[0]) == 80
    # The recorded APs cannot be split by image, so classes that occur in DARKENED_IMAGES are excluded.
    labels = (data_root / f"data/coco74/images/{stem}.txt" for stem in DARKENED_IMAGES)
    affected = {int(line.split()[0]) for path in labels for line in path.read_text().splitlines()}
    actual, expected = ({k: float(v) for i, (k, v) in enumerate(c.items()) if i not in affected} for c in classes)
    assert len(actual) == 63
    assert actual == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("name", MODELS)
def test_half_precision_keeps_the_map_and_the_boxes(darknet_with_data, data_root, tmp_path, name):
    def is_match(a, b):
        return a["name"] == b["name"] and abs(a["confidence"] - b["confidence"]) <= 0.03 and compute_iou(a, b) > 0.9

    half = darknet_with_data("detector", "map", *get_coco_files(name), "-precision", "half")
    if "int16" not in half.stderr:
        pytest.skip("this CPU has no faster 16-bit arithmetic")
    assert parse_last_map(half.stdout) == pytest.approx(
        parse_last_map((data_root / f"reference/{name}.map.txt").read_text()), abs=0.005
    )
    recorded = read_recorded_frames(data_root, name)
    paths = "\n".join(frame["filename"] for frame in recorded)
    darknet_with_data(
        "detector", "test", *get_coco_files(name), "-dont_show", "-out", "out", "-precision", "half", input=paths
    )
    frames = recorded, json.loads((tmp_path / "work/out").read_text())
    matched = [
        any(is_match(box, other) for other in actual["objects"])
        for expected, actual in zip(*frames, strict=True)
        for box in expected["objects"]
        if box["confidence"] > 0.3
    ]
    print(f"{name}: mAP {parse_last_map(half.stdout)}, {sum(matched)} of {len(matched)} boxes are matched")
    assert sum(matched) >= 0.99 * len(matched) > 0


def test_detect_finds_the_coco_names_from_any_directory(darknet_with_data):
    output = darknet_with_data(
        "detect", *get_coco_files(MODELS[0])[1:], "../shared/data/coco74/images/000000000802.jpg"
    ).stdout
    assert "oven: 89%\noven: 24%\nrefrigerator: 99%\n" in output


def test_partial_gives_the_published_backbone(darknet_with_data, data_root, tmp_path):
    darknet_with_data("partial", *get_coco_files(MODELS[0])[1:], "backbone", 109)
    assert (tmp_path / "work/backbone").read_bytes() == (data_root / "models/yolo-fastest-1.1.conv.109").read_bytes()


def test_every_darknet_cfg_parses_or_is_rejected_with_a_line_number(darknet, data_root):
    parsed = 0
    for cfg in (data_root / "darknet-cfg").glob("*.cfg"):
        message = darknet("partial", cfg, "absent", "out", 1, status=1).stderr.splitlines()[-1]
        parsed += "absent: cannot open" in message
        assert "absent: cannot open" in message or re.search(r"\.cfg:\d+: ", message), message
        assert "unknown" not in message
    assert parsed >= 30
