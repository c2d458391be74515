"""Pretrained models on large images and large directories."""

import json
import random

import numpy as np
import pytest
from conftest import measure_seconds_and_mebibytes, parse_last_map
from PIL import Image

CANVAS_SIZE = 4000, 3000


@pytest.fixture
def image_paths(data_root):
    return sorted((data_root / "data/coco74/images").glob("*.jpg"))


def write_collages(image_paths, directory):
    """Pastes the images at their own size, in rows, on as many canvases as they need, and writes the label files."""
    directory.mkdir()
    collages, left, top, bottom = [], 0, 0, 0
    for path in image_paths:
        image = Image.open(path)
        if left + image.width > CANVAS_SIZE[0]:
            left, top = 0, bottom
        if not collages or top + image.height > CANVAS_SIZE[1]:
            collages.append((Image.new("RGB", CANVAS_SIZE, "gray"), []))
            left = top = bottom = 0
        canvas, label_lines = collages[-1]
        canvas.paste(image, (left, top))
        for line in path.with_suffix(".txt").read_text().splitlines():
            class_id, *box = line.split()
            pixel_box = np.array(box, float) * (2 * image.size) + [left, top, 0, 0]
            label_lines.append(f"{class_id} {' '.join(map(str, pixel_box / (2 * CANVAS_SIZE)))}\n")
        left, bottom = left + image.width, max(bottom, top + image.height)
    for i, (canvas, label_lines) in enumerate(collages):
        canvas.save(directory / f"{i}.jpg", quality=95)
        (directory / f"{i}.txt").write_text("".join(label_lines))


@pytest.mark.parametrize("seed", [2, 3])
def test_tiled_collages_reach_the_map_of_their_images(darknet, data_root, image_paths, tmp_path, seed):
    model = data_root / "darknet-cfg/yolov4-tiny.cfg", data_root / "models/yolov4-tiny.weights"

    def measure_map(directory, *flags):
        (tmp_path / "my.data").write_text(f"valid={directory}\nnames={data_root}/models/coco.names\n")
        return parse_last_map(darknet("detector", "map", "my.data", *model, *flags).stdout)

    write_collages(random.Random(seed).sample(image_paths, len(image_paths)), tmp_path / "collages")
    separate_map, tiled_map = measure_map(image_paths[0].parent), measure_map("collages", "-tile")
    print("mAP@0.5 of the images, tiled collages and resized ones:", separate_map, tiled_map, measure_map("collages"))
    assert tiled_map >= 0.9 * separate_map > 0.3


def test_memory_is_flat_over_10000_images(data_root, image_paths, tmp_path):
    model = [data_root / f"models/{name}" for name in ("yolo-fastest-1.1.cfg", "yolo-fastest-1.1.weights")]
    measurements = []
    for image_count in (1000, 10_000):
        (directory := tmp_path / str(image_count)).mkdir()
        for i in range(image_count):
            (directory / f"{i}.jpg").symlink_to(image_paths[i % len(image_paths)])
        flags = "-names", data_root / "models/coco.names", "-dont_show", "-out", "result.json"
        measurements.append(measure_seconds_and_mebibytes("detect", *model, directory, *flags, cwd=tmp_path))
        assert len(json.loads((tmp_path / "result.json").read_text())) == image_count
    print("Seconds and MiB for 1,000 and 10,000 images:", measurements)
    assert measurements[1][1] < measurements[0][1] + 10  # the list of paths grows
