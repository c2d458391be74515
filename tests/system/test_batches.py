"""Inference in batches from the command line."""

import re
import shutil

import pytest
from PIL import Image


@pytest.mark.parametrize("command", ["map", "recall"])
def test_the_batch_size_does_not_change_the_metrics(darknet, model, command):
    def get_report(batch_size):
        result = darknet("detector", command, *model, "-batch", batch_size)
        return result.stdout + re.sub(r"Total Detection Time.*", "", result.stderr)

    assert get_report(7) == get_report(1)


def test_a_batch_that_exceeds_the_free_memory_is_rejected(darknet, gpu, model):
    result = darknet("detector", "valid", *model, "-batch", 1024, status=1, **gpu(config="memory_mb=64"))
    assert re.search(r"-batch 1024 needs \d+ MiB, and \d+ MiB are free", result.stderr)


def test_an_inference_error_fails_only_its_own_image(darknet, gpu, model, tmp_path):
    sides = [20, 21, 22, 23, 5000, 24, 25, 26]  # the largest image does not fit in the GPU's memory
    for side in sides:
        Image.new("L", (side, side)).save(tmp_path / f"{side}.jpg")
    (tmp_path / "list.txt").write_text("".join(f"{side}.jpg\n" for side in sides))
    with (tmp_path / "list.txt").open() as image_list:
        args = "detector", "test", *model, "-dont_show", "-batch", 3
        result = darknet(*args, stdin=image_list, status=1, **gpu(config="memory_mb=64"))
    assert result.stderr.count("error: CUDA error") == 1
    assert re.findall(r"(\d+)\.jpg: Predicted", result.stdout) == [str(side) for side in sides if side != 5000]


def test_save_labels_finds_a_label_file_with_an_uppercase_extension(darknet, model, shapes, tmp_path):
    shutil.copy(shapes / "valid/0000.jpg", tmp_path / "a.jpg")
    (tmp_path / "a.TXT").write_text("existing")
    assert "a.TXT: the label file" in darknet("detector", "test", *model, "a.jpg", "-save_labels", status=1).stderr
    darknet("detector", "test", *model, "a.jpg", "-save_labels", "-overwrite_labels")
    assert (tmp_path / "a.TXT").read_text() != "existing"
    assert not (tmp_path / "a.txt").exists()
