"""The nightjar recipe, -time_limit, -early_stop, and the choices of `init`."""

import re
import shutil
from pathlib import Path

import pytest
from conftest import ITERATION_LINE, ROOT, edit_cfg, parse_last_map, read_weights
from PIL import Image

LAST_WEIGHTS = "deep/backup/net_last.weights"
SMALL_INPUT = {"width": 64, "height": 64}


def parse_coco_aps(text):
    return [float(value) for value in re.findall(r"COCO AP \(IoU 0.50:0.95\) = ([\d.]+)", text)]


def evaluate_coco_ap(darknet, tag):
    result = darknet("detector", "map", "my.data", "net.v1.cfg", f"deep/backup/net_{tag}.weights", "-coco")
    return float(re.search(r"= ([\d.]+)\n", result.stdout)[1])


def test_the_recipe_learns_and_selects_the_best_ema_weights_by_coco_ap(darknet, train_args, tmp_path):
    result = darknet(*train_args("-recipe", "nightjar", "-map", "-mAP_epochs", 1, "-seed", 1, max_batches=300))
    assert "Recipe: nightjar, for 6.0 epochs" in result.stderr
    assert re.search(r"\n 300: .* hours left, epoch 6.00\n", result.stdout)
    assert not re.search("Region|Head", result.stderr)
    coco_aps = parse_coco_aps(result.stdout)
    assert len(coco_aps) == 3
    assert parse_last_map(result.stdout) > 0.3
    assert evaluate_coco_ap(darknet, "best") == pytest.approx(max(coco_aps), abs=2e-6)
    assert evaluate_coco_ap(darknet, "final") == pytest.approx(coco_aps[-1], abs=2e-6)
    assert read_weights(tmp_path, "final") == read_weights(tmp_path, "ema") != read_weights(tmp_path, "last")


def test_the_recipe_trains_a_head_with_new_coords(darknet, train_args, tmp_path):
    args = train_args("-recipe", "nightjar", "-map", "-mAP_epochs", 9, "-seed", 1, head="new_coords=1", max_batches=200)
    cfg = tmp_path / "net.v1.cfg"
    cfg.write_text(cfg.read_text().replace("size=1\nactivation=linear", "size=1\nactivation=logistic"))
    assert parse_last_map(darknet(*args).stdout) > 0.3


def test_the_flag_overrides_the_data_file(darknet, train_args, tmp_path):
    def train(*flags, data=""):
        darknet(*train_args("-seed", 1, *flags, data=data, max_batches=3, **SMALL_INPUT))
        return read_weights(tmp_path, "final")

    default_weights, recipe_weights = train(), train("-recipe", "nightjar")
    assert default_weights != recipe_weights
    assert train(data="recipe = Nightjar\n") == recipe_weights
    assert train("-recipe", "darknet", data="recipe=nightjar\n") == default_weights


def test_verbose_prints_the_loss_terms(darknet, train_args):
    result = darknet(*train_args("-recipe", "nightjar", "-verbose", max_batches=1))
    terms = re.search(r"box loss ([\d.]+), objectness loss ([\d.]+), class loss ([\d.]+)", result.stderr).groups()
    assert float(re.match(r" 1: ([\d.]+),", result.stdout)[1]) == pytest.approx(sum(map(float, terms)), rel=1e-5)


def test_invalid_recipes_are_rejected(darknet, train_args, tmp_path):
    assert "must be darknet or nightjar, not 'yolo'" in darknet(*train_args("-recipe", "yolo"), status=2).stderr
    assert "my.data:1:" in darknet(*train_args(data="recipe=yolo\n"), status=1).stderr
    assert "add -map" in darknet(*train_args("-early_stop", 2), status=2).stderr
    darknet(*train_args("-recipe", "nightjar", max_batches=2))
    assert "Add -recipe nightjar to resume" in darknet(*train_args(LAST_WEIGHTS), status=1).stderr
    args = train_args("-recipe", "nightjar")
    cfg = tmp_path / "net.v1.cfg"
    cfg.write_text(cfg.read_text().replace("[yolo]", "[Gaussian_yolo]").replace("filters=24", "filters=36"))
    assert "all of them [yolo]" in darknet(*args, status=1).stderr


def test_fine_tuning_keeps_the_classes_whose_names_match(darknet, train_args, model, shapes, tmp_path):
    names_path = Path(re.search(r"names *= *(.*)", (shapes / "shapes.data").read_text())[1])
    first, second, third = names_path.read_text().split()
    (tmp_path / "swapped.names").write_text(f"{second.upper()}\n{first}\n{third}\n")

    def measure_initial_map(data):
        flags = model[2], "-clear", "-recipe", "nightjar", "-rate_factor", 0.001, "-map"
        result = darknet(*train_args(*flags, data=data, max_batches=1))
        return parse_last_map(result.stdout), result.stderr

    unchanged_map, _ = measure_initial_map("")
    # The labels keep their class ids, so the two swapped classes are now always wrong.
    swapped_map, log = measure_initial_map(f"names=swapped.names\nweights_names={names_path}\n")
    assert "those of 3 classes with the same name" in log
    assert 0.1 < swapped_map < 0.6 * unchanged_map
    (tmp_path / "short.names").write_text("one\n")
    args = train_args(model[2], "-clear", "-recipe", "nightjar", data="weights_names=short.names\n")
    assert "has 1 name, but the weights have 3 classes" in darknet(*args, status=1).stderr


@pytest.mark.parametrize("worker_count", [1, 2])
def test_a_time_limit_compresses_the_schedule(darknet, train_args, tmp_path, worker_count):
    flags = "-recipe", "nightjar", "-time_limit", 0.03, "-workers", worker_count
    result = darknet(*train_args(*flags, max_batches=10**7, **SMALL_INPUT))
    learning_rates = [float(value) for value in re.findall(r"([\d.]+) rate", result.stdout)]
    assert 2 < len(learning_rates) < 10**6
    assert max(learning_rates) > learning_rates[-1] == 0
    assert read_weights(tmp_path, "final") == read_weights(tmp_path, "ema")


def test_a_time_limit_does_not_change_a_run_that_fits(darknet, train_args, tmp_path):
    darknet(*train_args("-seed", 1, **SMALL_INPUT))
    expected = read_weights(tmp_path, "final")
    darknet(*train_args("-seed", 1, "-time_limit", 5000, **SMALL_INPUT))
    assert read_weights(tmp_path, "final") == expected


@pytest.mark.parametrize("worker_count", [1, 2])
def test_early_stopping_ends_a_run_without_gains(darknet, train_args, shapes, tmp_path, worker_count):
    shutil.copytree(shapes / "valid", tmp_path / "valid")
    for path in (tmp_path / "valid").glob("*.txt"):
        path.write_text("0 0.5 0.5 0.001 0.001")  # no detection matches, so the mAP stays 0
    flags = "-map", "-mAP_epochs", 1, "-early_stop", 2, "-workers", worker_count
    result = darknet(*train_args(*flags, data="valid=valid\nsavelast=9999\n", max_batches=9000, width=32, height=32))
    assert "Stopping early, after 2 evaluations without a gain" in result.stderr
    assert re.findall(ITERATION_LINE, result.stdout)[-1][0] == "300"
    assert read_weights(tmp_path, "final") == read_weights(tmp_path, "last")


def write_boxes_of_one_size(directory, image_size, box_side):
    directory.mkdir()
    for index in range(5):
        Image.new("RGB", image_size, (index, 0, 0)).save(directory / f"{index}.png")
        (directory / f"{index}.txt").write_text(f"0 0.5 0.5 {box_side / image_size[0]} {box_side / image_size[1]}")
    return directory


@pytest.mark.parametrize(
    ("image_size", "box_side", "flags", "expected"),
    [
        ((400, 400), 100, [], "yolov4-tiny at 416x416"),
        ((640, 360), 100, [], "yolov4-tiny at 544x320"),
        ((360, 640), 100, [], "yolov4-tiny at 320x544"),
        ((400, 400), 12, [], "yolov4-tiny at 544x544"),
        ((400, 400), 6, [], "yolov4-tiny-3l at 608x608"),
        ((400, 400), 12, ["-model", "yolo-fastest"], "yolo-fastest at 544x544"),
    ],
)
def test_init_selects_the_network_and_size_from_the_boxes(darknet, tmp_path, image_size, box_side, flags, expected):
    result = darknet("init", write_boxes_of_one_size(tmp_path / "set", image_size, box_side), *flags)
    assert f"Network: {expected}," in result.stderr
    name, width, height = re.fullmatch(r"(\S+) at (\d+)x(\d+)", expected).groups()
    assert f"width={width}\nheight={height}\n" in (tmp_path / f"run/{name}.cfg").read_text()
    assert (
        "will be missed" not in result.stderr + darknet("detector", "check", "run/obj.data", f"run/{name}.cfg").stderr
    )


def test_init_and_check_warn_if_the_boxes_are_smaller_than_a_cell(darknet, tmp_path):
    source = write_boxes_of_one_size(tmp_path / "set", (400, 400), 12)
    expected = "spans 9.6 pixels at 320x320, which is less than the 16 pixels of a cell"
    assert expected in darknet("init", source, "-size", 320).stderr
    log = darknet("detector", "check", "run/obj.data", "run/yolov4-tiny.cfg").stderr
    assert expected in log
    assert "set width=544 and height=544" in log


def test_init_writes_the_recipe_unless_it_is_declined_or_unsupported(darknet, shapes, tmp_path):
    cfg = edit_cfg(ROOT / "cfg/shapes.cfg", tmp_path / "own.cfg")

    def read_choices(name, *flags):
        darknet("init", shapes / "valid", "-cfg", cfg, "-out", name, *flags)
        data_text, cfg_text = ((tmp_path / name / file).read_text() for file in ("obj.data", "own.cfg"))
        return "recipe = nightjar\n" in data_text, "scale_x_y=2\n" in cfg_text

    assert read_choices("default") == (True, True)
    assert read_choices("declined", "-recipe", "darknet") == (False, False)
    cfg.write_text(cfg.read_text().replace("[yolo]", "[Gaussian_yolo]"))
    assert read_choices("unsupported") == (False, False)
