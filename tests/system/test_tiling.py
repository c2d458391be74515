"""Detection in tiles, and training on them."""

import json
import shlex
import shutil

import numpy as np
import pytest
from conftest import edit_cfg, parse_last_map
from PIL import Image


def write_collage(image_paths, path, column_count, cell_size, canvas_size):
    """Pastes the images in a grid, reduced to `cell_size`, and writes the label file."""
    canvas, rows = Image.new("RGB", (canvas_size, canvas_size), (128, 128, 128)), []
    for i, image_path in enumerate(image_paths):
        origin = np.array([i % column_count, i // column_count]) * cell_size
        canvas.paste(Image.open(image_path).resize((cell_size, cell_size)), origin.tolist())
        for class_id, *box in np.loadtxt(image_path.with_suffix(".txt"), ndmin=2):
            rows.append([int(class_id), *(np.multiply(box, cell_size) + [*origin, 0, 0]) / canvas_size])
    canvas.save(path)
    path.with_suffix(".txt").write_text("".join(" ".join(map(str, row)) + "\n" for row in rows))
    return len(rows)


def count_detections_per_object(json_path, label_path):
    """Counts the detections that are mostly inside each labeled box, which includes duplicates and unmerged parts.

    The others are the model's false positives where the backgrounds of a collage meet, which training never showed it.
    """
    objects = json.loads(json_path.read_text())[0]["objects"]
    keys = "center_x", "center_y", "width", "height"
    boxes = np.array([[item["relative_coordinates"][key] for key in keys] for item in objects])[:, None]
    labels = np.loadtxt(label_path)[None, :, 1:]
    low = np.maximum(boxes[..., :2] - boxes[..., 2:] / 2, labels[..., :2] - labels[..., 2:] / 2)
    high = np.minimum(boxes[..., :2] + boxes[..., 2:] / 2, labels[..., :2] + labels[..., 2:] / 2)
    return np.sum(np.clip(high - low, 0, None).prod(-1) > boxes[..., 2:].prod(-1) / 2, axis=0)


def test_tiles_find_the_objects_of_a_collage_once_each(darknet, model, shapes, tmp_path):
    (tmp_path / "set").mkdir()
    box_count = write_collage(sorted((shapes / "valid").glob("*.jpg"))[:36], tmp_path / "set/a.png", 6, 128, 768)
    (tmp_path / "my.data").write_text(f"valid=set\nnames={shapes}/shapes.names\n")
    separate_map = parse_last_map(darknet("detector", "map", *model).stdout)
    tiled_text = darknet("detector", "map", "my.data", *model[1:], "-tile").stdout
    assert darknet("detector", "map", "my.data", *model[1:], "-tile", "-batch", 5).stdout == tiled_text
    assert parse_last_map(tiled_text) > 0.9 * separate_map
    assert parse_last_map(darknet("detector", "map", "my.data", *model[1:]).stdout) < 0.1

    tiled_cfg = edit_cfg(model[1], tmp_path / "tiled.cfg", tile=1)
    darknet("detector", "test", "my.data", tiled_cfg, model[2], "set", "-agnostic_nms", "-out", "a.json")
    counts = count_detections_per_object(tmp_path / "a.json", tmp_path / "set/a.txt")
    assert np.sum(counts == 1) >= 0.85 * box_count
    assert counts.sum() == pytest.approx(box_count, rel=0.1)
    assert parse_last_map(darknet("detector", "map", "my.data", tiled_cfg, model[2]).stdout) > 0.9 * separate_map
    darknet("detector", "test", "my.data", tiled_cfg, model[2], "set", "-agnostic_nms", "-out", "b.json", "-tile")
    assert (tmp_path / "b.json").read_text() == (tmp_path / "a.json").read_text()


def test_calibration_measures_every_part_of_a_tiled_image(darknet, model, shapes, tmp_path):
    """The last tile has only the gray background."""
    (tmp_path / "set").mkdir()
    write_collage(sorted((shapes / "valid").glob("*.jpg"))[:4], tmp_path / "set/a.png", 2, 128, 400)
    (tmp_path / "my.data").write_text(f"valid=set\nnames={shapes}/shapes.names\n")
    tiled_cfg = edit_cfg(model[1], tmp_path / "tiled.cfg", tile=1)
    darknet("calibrate", "my.data", tiled_cfg, shutil.copy(model[2], tmp_path / "a.weights"), "-max_loss", 0)
    assert json.loads((tmp_path / "a.weights.int8.json").read_text())["ranges"][0][1] > 0.7


def test_avgframes_with_tiles_is_rejected_before_any_output(run_demo, shapes, tmp_path):
    (tmp_path / "a.json").write_text("earlier result")
    result = run_demo(shapes / "valid/%04d.jpg", "-tile", "-avgframes", 2, "-json_file_output", "a.json", status=2)
    assert "-avgframes cannot be combined with -tile" in result.stderr
    assert (tmp_path / "a.json").read_text() == "earlier result"


def test_an_image_that_fits_the_network_is_one_tile(darknet, model, shapes, tmp_path):
    Image.open(shapes / "valid/0000.jpg").resize((128, 100)).save(tmp_path / "a.png")
    outputs = [
        darknet("detector", "test", *model, "a.png", "-ext_output", *flags).stdout.splitlines()[1:]
        for flags in ([], ["-tile"])
    ]
    assert outputs[0] == outputs[1] != []


def test_init_turns_tiling_on_for_tiny_boxes_and_the_model_learns(darknet, model, shapes, tmp_path):
    (tmp_path / "set").mkdir()
    image_paths = sorted((shapes / "train").glob("*.jpg"))
    for i in range(5):
        write_collage(image_paths[40 * i :][:40], tmp_path / f"set/{i}.jpg", 8, 128, 1024)
    (tmp_path / "set/classes.txt").write_text((shapes / "shapes.names").read_text())
    flags = "-cfg", model[1], "-iterations", 300, "-recipe", "darknet"
    result = darknet("init", "set", *flags)
    assert "Tiling is on: the median box spans" in result.stderr
    assert "Tiling is on (tile=1)" in darknet("detector", "check", "run/obj.data", "run/small.cfg").stdout
    assert parse_last_map(darknet(*shlex.split(result.stdout)[1:], "-seed", 1).stdout) > 0.5

    assert "Tiling is off" in darknet("init", "set", *flags, "-no_tile", "-out", "whole").stderr
    assert "add tile=1 to [net]" in darknet("detector", "check", "whole/obj.data", "whole/small.cfg").stderr
    assert "Tiling" not in darknet("init", shapes / "valid", "-out", "large_boxes").stderr
