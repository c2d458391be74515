"""Fine-tunes Yolo-Fastest on blood cells with three seeds, and on thermal images with one."""

import statistics

import pytest
from conftest import parse_last_map

TRAINING_FILES = [
    "../shared/data/bccd/bccd.data",
    "../shared/models/yolo-fastest-bccd.cfg",
    "../shared/models/yolo-fastest-1.1.conv.109",
]

MAP_CACHE = {}


def train_three_seeds(darknet_with_data, worker_count, precision="float"):
    if (worker_count, precision) not in MAP_CACHE:
        args = "detector", "train", *TRAINING_FILES, "-map", "-mAP_epochs", 100, "-dont_show", "-workers", worker_count
        runs = (darknet_with_data(*args, "-precision", precision, "-seed", seed) for seed in (1, 2, 3))
        MAP_CACHE[worker_count, precision] = [parse_last_map(run.stdout) for run in runs]
        print(f"mAP@0.5 with {worker_count} workers in {precision}:", MAP_CACHE[worker_count, precision])
    return MAP_CACHE[worker_count, precision]


@pytest.mark.parametrize("precision", ["float", "half"])
def test_one_worker_reaches_the_map_of_pytorch(darknet_with_data, precision):
    map_values = train_three_seeds(darknet_with_data, 1, precision=precision)
    assert statistics.mean(map_values) >= 0.82
    assert min(map_values) >= 0.80


@pytest.mark.parametrize("worker_count", [2, 3, 4, 8])
def test_several_workers_reach_the_map_of_one(darknet_with_data, worker_count):
    single_worker_map, multi_worker_map = (
        statistics.mean(train_three_seeds(darknet_with_data, count)) for count in (1, worker_count)
    )
    assert multi_worker_map >= single_worker_map - 0.02


def test_four_workers_reach_the_map_of_one_on_small_objects(darknet_with_data):
    flags = "-model", "yolo-fastest", "-weights", TRAINING_FILES[2], "-iterations", 1000
    darknet_with_data("init", "../shared/data/hit-uav", *flags, "-size", 320, "-recipe", "darknet")
    args = (
        "detector",
        "train",
        "run/obj.data",
        "run/yolo-fastest.cfg",
        TRAINING_FILES[2],
        "-map",
        "-mAP_epochs",
        100,
        "-seed",
        1,
    )
    one, four = (parse_last_map(darknet_with_data(*args, "-workers", count, "-dont_show").stdout) for count in (1, 4))
    print(f"mAP@0.5 on HIT-UAV: {one} with one worker, {four} with four")
    assert four >= one - 0.02 > 0.2
