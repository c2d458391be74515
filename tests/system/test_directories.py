"""`detector test` on several inputs, its result files, and the flags that select detections."""

import csv
import importlib
import json
import shutil
import sys

import pytest
from conftest import BUILD, edit_cfg, parse_last_map
from PIL import Image

sys.path.insert(0, str(BUILD / "python"))
nightjar = importlib.import_module("nightjar")


@pytest.fixture
def detect(darknet, model):
    return lambda *args, **options: darknet("detector", "test", *model, "-dont_show", *args, **options)


@pytest.fixture
def detect_frames(detect, tmp_path):
    def run(*args):
        detect(*args, "-out", "frames.json")
        return json.loads((tmp_path / "frames.json").read_text())

    return run


def list_files(directory):
    return sorted(str(path.relative_to(directory)) for path in directory.rglob("*") if path.is_file())


def test_the_output_directory_mirrors_the_inputs(detect, shapes, tmp_path):
    for name in ("inputs/a/1.jpg", "inputs/b/1.jpg", "inputs/b/1.bmp", "inputs/[x,y].PNG", "other/2.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.open(shapes / "valid/0000.jpg").save(tmp_path / name)
    (tmp_path / "inputs/notes.txt").write_text("not an image")
    expected = ["[x,y].PNG", "a/1.jpg", "b/1.bmp.jpg", "b/1.jpg"]
    for _ in range(2):  # the second run must not read the first one's output
        assert detect("inputs/", "-output_directory", "inputs/drawn").stdout.count("Predicted in") == 4
        assert list_files(tmp_path / "inputs/drawn") == [".nightjar-output", *expected]
    assert not (tmp_path / "predictions.jpg").exists()
    detect("inputs/a/1.jpg")
    assert (tmp_path / "inputs/drawn/a/1.jpg").read_bytes() == (tmp_path / "predictions.jpg").read_bytes()

    detect("inputs/a", tmp_path / "other/2.jpg", "-output_directory", "two")
    assert list_files(tmp_path / "two") == ["inputs/a/1.jpg", "other/2.jpg"]
    detect("-output_directory", "piped", input="inputs/a/1.jpg\ninputs/b/1.jpg\n")
    assert list_files(tmp_path / "piped") == ["a/1.jpg", "b/1.jpg"]
    shutil.copy(tmp_path / "other/2.jpg", tmp_path / "[a,b]")
    assert "[a,b]: Predicted" in detect("[a,b]").stdout


def test_inputs_are_never_overwritten_and_a_bad_one_does_not_stop_the_others(detect, shapes, tmp_path):
    (tmp_path / "inputs").mkdir()
    assert "inputs: contains no images" in detect("inputs", status=1).stderr
    original = shutil.copy(shapes / "valid/0000.jpg", tmp_path / "inputs/b.jpg").read_bytes()
    assert "would be overwritten" in detect("inputs", "-output_directory", "inputs", status=1).stderr
    assert (tmp_path / "inputs/b.jpg").read_bytes() == original
    (tmp_path / "inputs/a.jpg").write_text("broken")
    assert "inputs/a.jpg" in detect("inputs", "-output_directory", "out", "-out", "a.csv", status=1).stderr
    assert list_files(tmp_path / "out") == ["b.jpg"]
    assert "inputs/b.jpg" in (tmp_path / "a.csv").read_text()


def test_conflicting_outputs_are_rejected_before_inference(detect, shapes, tmp_path):
    def expect_error(message, *flags):
        contents = {name: (tmp_path / name).read_bytes() for name in list_files(tmp_path)}
        result = detect("inputs", *flags, status=1)
        assert message in result.stderr
        assert not result.stdout
        assert {name: (tmp_path / name).read_bytes() for name in list_files(tmp_path)} == contents

    (tmp_path / "inputs/old").mkdir(parents=True)
    for name in ("a.jpg", "old/a.jpg", "b.bmp", "b.bmp.jpg"):
        Image.open(shapes / "valid/0000.jpg").save(tmp_path / "inputs" / name)
    shutil.copy(shapes / "valid/0000.txt", tmp_path / "inputs/a.txt")
    expect_error("old/a.jpg: this file is an input", "-output_directory", "inputs/old")
    expect_error("would both be drawn in out/b.bmp.jpg", "-output_directory", "out")
    expect_error("would overwrite the label file of inputs/a.jpg", "-out", "inputs/a.txt")


def test_a_blocked_subdirectory_does_not_stop_the_other_images(detect, shapes, tmp_path):
    for name in ("inputs/a/1.jpg", "inputs/b/1.jpg", "out/a"):
        (tmp_path / name).parent.mkdir(parents=True)
        shutil.copy(shapes / "valid/0000.jpg", tmp_path / name)
    assert "out/a: cannot create directory" in detect("inputs", "-output_directory", "out", status=1).stderr
    assert list_files(tmp_path / "out") == ["a", "b/1.jpg"]


def test_csv_is_utf8_for_any_file_name(detect, shapes, tmp_path):
    (tmp_path / "inputs").mkdir()
    shutil.copy(shapes / "valid/0000.jpg", tmp_path / "inputs/caf\udce9.jpg")
    detect("inputs", "-out", "a.csv", errors="replace")
    assert "inputs/caf\ufffd.jpg" in (tmp_path / "a.csv").read_text(encoding="utf-8")


def test_csv_and_json_have_the_same_pixel_boxes_and_names_stay_text(darknet, model, shapes, tmp_path):
    (tmp_path / "my.names").write_text('=1+1\n@a,"b"\n-é\n')
    Image.open(shapes / "valid/0000.jpg").resize((300, 200)).save(tmp_path / "+a.jpg")
    for name in ("out.CSV", "out.json"):
        darknet("detect", *model[1:], "+a.jpg", shapes / "valid", "-names", "my.names", "-out", name)
    rows = list(csv.DictReader((tmp_path / "out.CSV").open(encoding="utf-8")))
    frames = json.loads((tmp_path / "out.json").read_text())
    detections = [(frame, detection) for frame in frames for detection in frame["objects"]]
    assert (rows[0]["filename"], frames[0]["image_size"]) == ("'+a.jpg", [300, 200])
    assert {row["name"] for row in rows} == {"'=1+1", '\'@a,"b"', "'-é"}
    for row, (frame, detection) in zip(rows, detections, strict=True):
        x, y, w, h = detection["relative_coordinates"].values()
        image_w, image_h = frame["image_size"]
        expected = [(x - w / 2) * image_w, (y - h / 2) * image_h, w * image_w, h * image_h]
        assert detection["pixel_box"] == pytest.approx(expected, abs=0.01)
        assert [float(row[key]) for key in ("left", "top", "width", "height")] == detection["pixel_box"]
        assert [int(row["image_width"]), int(row["image_height"])] == frame["image_size"]
        assert (int(row["class_id"]), float(row["confidence"])) == (detection["class_id"], detection["confidence"])


@pytest.mark.parametrize(
    ("flags", "detector_options", "call_options"),
    [
        (["-nms", 0.9], {}, {"nms": 0.9}),
        (["-agnostic_nms"], {}, {"agnostic_nms": True}),
        (["-classes", "2, 0"], {}, {"classes": [0, 2]}),
        (["-size", "160x96"], {"size": (160, 96)}, {}),
        (["-tile"], {}, {"tile": True}),
    ],
)
def test_each_flag_has_an_effect_and_a_python_equivalent(
    darknet, detect_frames, model, shapes, flags, detector_options, call_options
):
    def get_scores(*extra_flags):
        frames = detect_frames(shapes / "valid", "-thresh", 0.05, *extra_flags)
        return [sorted((o["confidence"] for o in frame["objects"]), reverse=True) for frame in frames]

    scores = get_scores(*flags)
    assert scores != get_scores()
    results = nightjar.Detector(*model[1:], **detector_options).detect_batch(
        sorted((shapes / "valid").glob("*.jpg")), threshold=0.05, **call_options
    )
    assert [[round(box.score, 6) for box in result] for result in results] == scores
    for metric_flags in ([], ["-coco"]):
        outputs = [darknet("detector", "map", *model, *metric_flags, *extra).stdout for extra in ([], flags)]
        assert outputs[0] != outputs[1]


def test_classes_selects_by_name_and_map_averages_over_the_selection(darknet, detect, detect_frames, model, shapes):
    name = (shapes / "shapes.names").read_text().split()[1]
    expected = [[o for o in frame["objects"] if o["name"] == name] for frame in detect_frames(shapes / "valid")]
    assert [frame["objects"] for frame in detect_frames(shapes / "valid", "-classes", name.upper())] == expected
    assert f"did you mean {name}?" in detect("a.jpg", "-classes", name[:-1], status=2).stderr
    assert "from 0 to 2, not '3'" in detect("a.jpg", "-classes", 3, status=2).stderr
    assert "at least one class" in detect("a.jpg", "-classes", ",", status=2).stderr
    class_ap = parse_last_map(darknet("detector", "map", *model, "-classes", name).stdout)
    assert f"name = {name}, ap = {100 * class_ap:.2f}%" in darknet("detector", "map", *model).stdout
    detector = nightjar.Detector(*model[1:], shapes / "shapes.names")
    with pytest.raises(nightjar.Error, match="from 0 to 2, not 3"):
        detector(shapes / "valid/0000.jpg", classes=3)
    with pytest.raises(ValueError, match="no class 'cat'"):
        detector(shapes / "valid/0000.jpg", classes="cat")


def test_size_equals_an_edited_cfg(darknet, model, tmp_path):
    edited_cfg = edit_cfg(model[1], tmp_path / "edited.cfg", width=160, height=96)
    expected = darknet("detector", "map", model[0], edited_cfg, model[2]).stdout
    assert darknet("detector", "map", *model, "-size", "160x96").stdout == expected
    assert "-size must be N or WxH" in darknet("detector", "map", *model, "-size", "160,96", status=2).stderr
