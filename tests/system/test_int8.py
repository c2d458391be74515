"""`calibrate`, and -precision int8 in the commands and the library."""

import json
import re
import shutil
import sys

import numpy as np
import pytest
from conftest import BUILD, parse_last_map, run_command


@pytest.fixture
def local_model(model, tmp_path):
    """A copy of the trained model, in a directory where the calibration file may be written."""
    return model[0], shutil.copy(model[1], tmp_path / "my.cfg"), shutil.copy(model[2], tmp_path / "my model.weights")


def parse_accuracies(text):
    return [(float(ap), float(mean_ap)) for ap, mean_ap in re.findall(r"COCO AP ([\d.]+), mAP@0.5 ([\d.]+)", text)]


def test_int8_has_the_accuracy_that_calibrate_prints(darknet, local_model, shapes, tmp_path):
    before, *_, after = parse_accuracies(darknet("calibrate", *local_model).stdout)
    assert after != before
    assert after[0] >= before[0] - 0.0101 > 0.2
    result = darknet("detector", "map", *local_model, "-precision", "int8")
    assert re.match(r"Device: CPU .*int8\n", result.stderr)
    assert parse_last_map(result.stdout) == pytest.approx(after[1], abs=1e-4)
    assert "=u8[" in darknet("bench", *local_model[1:], "-precision", "int8", "-dump_plan").stdout

    image = shapes / "valid/0000.jpg"
    darknet("detector", "test", *local_model, image, "-precision", "int8", "-out", "a.json")
    expected_scores = [box["confidence"] for box in json.loads((tmp_path / "a.json").read_text())[0]["objects"]]
    script = "import nightjar, sys; print([box.score for box in nightjar.Detector(*sys.argv[1:3], precision='int8')(sys.argv[3])])"
    environment = {"PYTHONPATH": BUILD / "python"}
    scores = json.loads(run_command(sys.executable, "-B", "-c", script, *local_model[1:], image, env=environment))
    assert scores
    assert scores == pytest.approx(sorted(expected_scores, reverse=True), abs=1e-5)

    for precision in ("float", "int8"):
        darknet("export", *local_model[1:], f"{precision}.onnx", "-precision", precision)
    assert b"DequantizeLinear" in (tmp_path / "int8.onnx").read_bytes()
    assert (tmp_path / "int8.onnx").stat().st_size < 0.5 * (tmp_path / "float.onnx").stat().st_size


def test_a_sensitive_layer_stays_in_floating_point(darknet, local_model, tmp_path):
    """Scaling one channel up, and its weights in the next layer down, changes nothing but the INT8 range."""
    sections = re.findall(r"filters *= *(\d+)", local_model[1].read_text())
    first_count, second_count = map(int, sections[:2])
    values = np.fromfile(local_model[2], "<f4")
    first, second = 5, 5 + first_count * (4 + 27)
    values[[first, first + first_count]] *= 1024  # the bias and the batch-norm scale of channel 0
    second_weights = values[second + 4 * second_count :][: second_count * first_count * 9]
    second_weights.reshape(second_count, first_count, 9)[:, 0] /= 1024
    values.tofile(local_model[2])
    before, unprotected, *_, after = parse_accuracies(darknet("calibrate", *local_model).stdout)
    assert unprotected[0] < before[0] / 2
    assert after[0] >= before[0] - 0.0101
    assert len(json.loads((tmp_path / "my model.weights.int8.json").read_text())["float_layers"]) == 1


def test_a_validation_set_without_objects_is_an_error(darknet, local_model, shapes, tmp_path):
    (tmp_path / "set").mkdir()
    shutil.copy(shapes / "valid/0000.jpg", tmp_path / "set")
    (tmp_path / "set/0000.txt").touch()
    (tmp_path / "my.data").write_text("valid=set")
    assert "the FP32 accuracy is 0" in darknet("calibrate", "my.data", *local_model[1:], status=1).stderr
    assert not (tmp_path / "my model.weights.int8.json").exists()


def test_a_missing_stale_or_corrupt_calibration_gives_the_command(darknet, local_model, tmp_path):
    def expect_error(problem):
        for command in (("detector", "map", *local_model), ("export", *local_model[1:], "a.onnx")):
            message = darknet(*command, "-precision", "int8", status=1).stderr
            assert f"which {problem}. Run: darknet calibrate DATA {local_model[1]} '{local_model[2]}'" in message

    expect_error("does not exist")
    darknet("calibrate", *local_model, "-images", 2, "-max_loss", 1)
    path = tmp_path / "my model.weights.int8.json"
    content = json.loads(path.read_text())
    for change, problem in (
        ({"version": 2}, "has an unsupported version"),
        ({"float_layers": [999]}, "lists the nonexistent layer 999 in float_layers"),
        ({"ranges": content["ranges"][1:]}, "was made for another cfg"),
        ({"ranges": [[1, 2]]}, "has the invalid range [1,2]"),
        ({"float_layers": "none"}, "is corrupt"),
    ):
        path.write_text(json.dumps(content | change))
        expect_error(problem)
    path.write_text(json.dumps(content, indent=2), encoding="utf-8-sig", newline="\r\n")
    darknet("export", *local_model[1:], "a.onnx", "-precision", "int8")
    cfg_text = local_model[1].read_text()
    local_model[1].write_text(cfg_text.replace("leaky", "relu", 1))
    expect_error("was made for another cfg")
    local_model[1].write_text(cfg_text)
    local_model[2].write_bytes(local_model[2].read_bytes()[:-4] + bytes(4))
    expect_error("was made for other weights")


def test_int8_is_rejected_for_training_and_on_a_gpu(darknet, model, train_args):
    assert "only for inference" in darknet(*train_args("-precision", "int8"), status=1).stderr
    message = darknet("detector", "map", *model, "-precision", "int8", "-device", "cuda", status=1).stderr
    assert "not supported on a GPU" in message
