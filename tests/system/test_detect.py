"""`detector test`, `map` and `valid`, and the command line."""

import json
import re
import shutil
import subprocess

import numpy as np
import pytest
from conftest import BUILD, parse_last_map
from PIL import Image

BOX_LINE = r"(\w+): \d+%\t\(left_x: +(-?\d+) +top_y: +(-?\d+) +width: +(\d+) +height: +(\d+)\)"


def detect_objects(darknet, model, image, *flags):
    text = darknet("detector", "test", *model, image, "-dont_show", "-out", "/dev/stderr", *flags).stderr
    return json.loads(text[text.index("[\n") :])[0]["objects"]


def test_the_trained_model_reaches_the_expected_map(darknet, model):
    assert parse_last_map(darknet("detector", "map", *model).stdout) > 0.8
    assert "used 101 Recall-points" in darknet("detector", "map", *model, "-points", 101).stdout


def test_prints_and_draws_boxes_on_the_objects(darknet, model, shapes, tmp_path):
    result = darknet("detector", "test", *model, shapes / "valid/0000.jpg", "-ext_output", "-thresh", ".4")
    assert result.stderr.startswith("Device: CPU")
    assert re.match(r".*0000.jpg: Predicted in [\d.]+ milli-seconds.\n", result.stdout)
    boxes = np.array([box[1:] for box in re.findall(BOX_LINE, result.stdout)], float)
    ground_truth_centers = np.loadtxt(shapes / "valid/0000.txt", ndmin=2)[:, 1:3] * 256
    assert list(boxes[:, 0]) == sorted(boxes[:, 0])
    assert all(np.abs(ground_truth_centers - center).max(1).min() < 12 for center in boxes[:, :2] + boxes[:, 2:] / 2)
    assert Image.open(tmp_path / "predictions.jpg").size == (256, 256)


def test_letterbox_boxes_map_back_to_image_coordinates(darknet, model, shapes, tmp_path):
    image = Image.open(shapes / "valid/0000.jpg")
    image.crop((0, 32, 256, 224)).save(tmp_path / "wide.png")
    padded = Image.new("RGB", (256, 256), (127, 127, 127))
    padded.paste(Image.open(tmp_path / "wide.png"), (0, 32))
    padded.save(tmp_path / "padded.png")
    best = [
        max(detect_objects(darknet, model, *args), key=lambda o: o["confidence"])["relative_coordinates"]
        for args in (["wide.png", "-letter_box"], ["padded.png"])
    ]
    assert best[0]["center_y"] * 192 + 32 == pytest.approx(best[1]["center_y"] * 256, abs=3)
    assert best[0]["height"] * 192 == pytest.approx(best[1]["height"] * 256, abs=3)


def test_image_formats_and_orientations_agree(darknet, model, shapes, tmp_path):
    image = Image.open(shapes / "valid/0001.jpg").crop((0, 0, 256, 240))
    image.save(tmp_path / "reference.png")
    image.convert("RGBA").save(tmp_path / "alpha.png")
    image.save(tmp_path / "bitmap.BMP")
    image.convert("CMYK").save(tmp_path / "cmyk.jpg", quality=100)
    image.save(tmp_path / "progressive.jpg", quality=100, subsampling=0, progressive=True)
    if "OpenCV: not" not in darknet("version").stdout:
        image.save(tmp_path / "tagged.tiff")
    transposes = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}  # EXIF orientation -> inverse Pillow transpose
    for orientation, method in transposes.items():
        exif = Image.Exif()
        exif[274] = orientation
        image.transpose(method).save(tmp_path / f"rotated{orientation}.jpg", quality=100, subsampling=0, exif=exif)
    variants = sorted(tmp_path.iterdir())
    expected = max(detect_objects(darknet, model, "reference.png"), key=lambda o: o["confidence"])[
        "relative_coordinates"
    ]
    for path in variants:
        actual = [o["relative_coordinates"] for o in detect_objects(darknet, model, path)]
        assert pytest.approx(expected, abs=0.005) in actual, path


@pytest.mark.parametrize("from_file", [True, False])
def test_an_unreadable_image_fails_the_command_after_the_others_are_processed(
    darknet, model, shapes, tmp_path, from_file
):
    valid_image = tmp_path / 'a "quoted" é.jpg'
    shutil.copy(shapes / "valid/0000.jpg", valid_image)
    (tmp_path / "truncated.jpg").write_bytes(valid_image.read_bytes()[:3000])
    paths = f"\ufefftruncated.jpg\r\n\r\nabsent.jpg\r\n{valid_image}"
    (tmp_path / "list").write_text(paths)
    with open(tmp_path / "list") as file:
        source = {"stdin": file} if from_file else {"input": paths}
        result = darknet("detector", "test", *model, "-out", "out.json", status=1, **source)
    assert "truncated.jpg: the JPEG file is truncated" in result.stderr
    assert "absent.jpg: cannot open" in result.stderr
    assert result.stdout.count("Enter Image Path: ") == 4
    assert [frame["filename"] for frame in json.loads((tmp_path / "out.json").read_text())] == [str(valid_image)]
    assert (tmp_path / "predictions.jpg").exists()


@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.ppm"])
def test_a_truncated_image_is_rejected(darknet, model, shapes, tmp_path, name):
    path = tmp_path / name
    Image.open(shapes / "valid/0000.jpg").save(path)
    darknet("detector", "test", *model, name)
    path.write_bytes(path.read_bytes()[:-1000])
    assert re.search(rf"{name}: the \w+ file is truncated", darknet("detector", "test", *model, name, status=1).stderr)


def test_save_labels_overwrites_only_on_request(darknet, model, shapes, tmp_path):
    shutil.copy(shapes / "valid/0000.jpg", tmp_path / "a.jpg")
    darknet("detector", "test", *model, "a.jpg", "-save_labels")
    labels = (tmp_path / "a.txt").read_text()
    assert re.fullmatch(r"(\d( \d\.\d{4}){4}\n)+", labels)
    (tmp_path / "a.txt").write_text("existing")
    assert "-overwrite_labels" in darknet("detector", "test", *model, "a.jpg", "-save_labels", status=1).stderr
    assert (tmp_path / "a.txt").read_text() == "existing"
    darknet("detector", "test", *model, "a.jpg", "-save_labels", "-overwrite_labels")
    assert (tmp_path / "a.txt").read_text() == labels


def test_valid_writes_the_same_boxes_in_each_format(darknet, model, tmp_path):
    for result_format in ("voc", "coco", "imagenet", "kitti", "bdd"):
        (tmp_path / "my.data").write_text(model[0].read_text() + f"eval={result_format}\nresults=out/{result_format}")
        darknet("detector", "valid", "my.data", *model[1:])
    output_directory = tmp_path / "out"
    coco = json.loads((output_directory / "coco/coco_results.json").read_text())
    voc = [line.split() for file in (output_directory / "voc").iterdir() for line in file.read_text().splitlines()]
    assert len(coco) == len(voc) == len(json.loads((output_directory / "bdd/bdd_results.json").read_text())) > 40
    assert len(coco) == len((output_directory / "imagenet/imagenet-detection.txt").read_text().splitlines())
    assert len(list((output_directory / "kitti/kitti_results").iterdir())) == 40
    best = max(coco, key=lambda box: box["score"])
    line = max(voc, key=lambda fields: float(fields[1]))
    assert int(line[0]) == best["image_id"]
    assert [float(line[2]) - 1, float(line[3]) - 1] == pytest.approx(best["bbox"][:2], abs=1e-3)


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ([], "no command was given"),
        (["detector", "tran"], "did you mean detector train?"),
        (["detector", "test", "a", "b", "c", "-dont_shwo"], "unknown flag -dont_shwo; did you mean -dont_show?"),
        (["detector", "test", "a", "b", "c", "-thresh", "25"], "-thresh must be a number from 0 to 1"),
        (["detector", "test", "a", "b", "c", "-thresh"], "-thresh"),
        (["detector", "map", "a", "b"], "weights is required"),
        (["detector", "map", "a", "b", "c", "d"], "not expected"),
    ],
)
def test_usage_errors(darknet, args, message):
    assert message in darknet(*args, status=2).stderr


def test_help_and_version(darknet):
    assert "detector train" in darknet("--help").stdout
    assert re.search(r"\n  -thresh 0.25 +Confidence threshold", darknet("detector", "test", "-h").stdout)
    assert re.search(r"CPU: \d+ cores?, instruction sets \w+", darknet("version").stdout)


def test_bench_and_selftest_work_on_the_cpu(darknet, model):
    report = darknet("bench", *model[1:], "-seconds", 0).stdout
    assert re.search(r"\n +2 +conv 3x3/1 +32x32x32 +0.019 +[\d.]+ +\d+% +[\d.]+ +\d+%\n", report)
    assert re.search(r"Training: [\d.]+ ms for batch size 16, [\d.]+ images/s, \d+% of peak, [\d.]+ MiB", report)
    assert "All checks passed" in darknet("selftest", "-quick").stdout


def test_a_requested_gpu_never_falls_back_to_the_cpu(darknet, model):
    result = darknet("detector", "map", *model, "-device", "cuda", status=1, env={"CUDA_VISIBLE_DEVICES": ""})
    assert result.stderr.startswith("error: a GPU was requested, but ")


def test_inference_rejects_backbone_weights(darknet, model):
    darknet("partial", *model[1:], "backbone", 3)
    assert "it is a backbone" in darknet("detector", "map", *model[:2], "backbone", status=1).stderr


def test_the_window_opens_and_an_invalid_display_is_not_fatal(darknet, model, shapes, tmp_path):
    if "OpenCV: not" in darknet("version").stdout or not shutil.which("xvfb-run"):
        pytest.skip("needs OpenCV and xvfb-run")
    args = ["detector", "test", *model, shapes / "valid/0000.jpg"]
    assert "Cannot open a window" in darknet(*args, env={"DISPLAY": "unix:777"}).stderr
    result = subprocess.run(["xvfb-run", "-a", "timeout", "4", BUILD / "darknet", *args], cwd=tmp_path, check=False)
    assert result.returncode == 124  # timeout(1) ended the wait for a key press
