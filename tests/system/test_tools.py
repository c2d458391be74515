"""`cfg`, `init`, `calc_anchors`, COCO metrics, the HTML report, recall and classifiers."""

import html
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, ITERATION_LINE, ROOT, get_coco_files
from dataset_formats import FORMATS, read_bccd, write_dataset
from fixture_cache import read_mtimes
from PIL import Image

NETWORKS = "yolov3-tiny", "yolov4-tiny", "yolov4-tiny-3l", "yolov7-tiny", "yolov4", "yolo-fastest-1.1"
DEFAULTS = {"stride": 1, "truth_thresh": 1, "random": 0, "cls_normalizer": 1, "obj_normalizer": 1, "beta_nms": 0.6}
DEFAULTS |= {"scale_x_y": 1, "ignore_thresh": 0.5, "groups": 1, "batch_normalize": 0}


def parse_layers(text):
    """Returns a cfg's input shape and layers, with absolute layer indices and without default values."""
    layers = []
    for index, section in enumerate(re.sub(r"#.*|[ \t\r]", "", text).split("[")[1:], -1):
        keys = {}
        for key, value in re.findall(r"(\w+)=(.*)", section):
            values = [field if field[0].isalpha() else float(field) for field in value.split(",")]
            keys[key] = [v + index if v < 0 else v for v in values] if key in ("layers", "from") else values
        if keys.get("size") == [1]:
            keys.pop("pad", None)  # which pads by size / 2
        layers.append((section.split("]")[0], {key: v for key, v in keys.items() if v != [DEFAULTS.get(key)]}))
    return [[layers[0][1][key] for key in ("width", "height", "channels")], *layers[1:]]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_generated_cfg_matches_the_published_one(darknet, data_root, name):
    text = darknet("cfg", name).stdout
    assert text == (ROOT / f"cfg/{name}.cfg").read_text()
    assert parse_layers(text) == parse_layers(next(data_root.glob(f"*/{name}.cfg")).read_text())


@pytest.mark.parametrize("label_format", FORMATS)
def test_init_reads_each_format_and_changes_nothing(darknet, data_root, tmp_path, label_format):
    names = ["red & <b>", "white #1", "é"]
    source = write_dataset(data_root, label_format, tmp_path / "my set", names)
    before = read_mtimes(source)
    result = darknet("init", "my set", "-out", "the run", "-model", "yolo-fastest", "-iterations", 1, "-size", 64)
    assert f"Read {label_format} labels: 292 training and 72 validation images, 3 classes" in result.stderr
    assert read_mtimes(source) == before
    assert (tmp_path / "the run/obj.names").read_text().splitlines() == names
    splits = {split: (tmp_path / f"the run/{split}.txt").read_text().splitlines() for split in ("train", "valid")}
    run_directory = tmp_path / "the run"
    imported = {(run_directory / line).resolve(): (split, Path(line)) for split in splits for line in splits[split]}
    for split, image, rows in read_bccd(data_root):
        assert imported[image][0] == split
        text = (tmp_path / f"the run/labels/{imported[image][1].stem}.txt").read_text()
        np.testing.assert_allclose(np.array(text.split(), float).reshape(-1, 5), rows, atol=1e-6)
    assert re.search(ITERATION_LINE, darknet(*shlex.split(result.stdout)[1:]).stdout)
    assert "already exists" in darknet("init", "my set", "-out", "the run", status=1).stderr


def test_init_splits_by_its_seed_and_reports_invalid_input(darknet, shapes, tmp_path):
    shutil.copytree(shapes / "valid", tmp_path / "all")
    splits = []
    for output_directory, seed in (("a", 1), ("b", 1), ("c", 2)):
        darknet("init", "all", "-out", output_directory, "-seed", seed)
        splits.append(
            [Path(line).name for line in (tmp_path / output_directory / "valid.txt").read_text().splitlines()]
        )
    assert splits[0] == splits[1] != splits[2]
    assert len(splits[0]) == 8
    (tmp_path / "all/0003.txt").write_text("0 50 60 70 80")
    assert "0003.txt:1: 80 is not a normalized coordinate" in darknet("init", "all", status=1).stderr
    assert "did you mean yolov7-tiny?" in darknet("init", "all", "-model", "yolo7-tiny", status=1).stderr
    assert not list(tmp_path.glob("run*"))
    assert "31 training and 8 validation" in darknet("init", "all", "-skip_bad").stderr


def test_a_half_precision_export_has_fp16_weights(darknet, model, tmp_path):
    for precision in ("float", "half"):
        darknet("export", *model[1:], f"{precision}.onnx", "-precision", precision)
    assert 0.5 < (tmp_path / "half.onnx").stat().st_size / (tmp_path / "float.onnx").stat().st_size < 0.6
    assert "choose float, half or int8" in darknet("export", *model[1:], "a.onnx", "-precision", "fp8", status=1).stderr


def test_anchors_find_the_sizes_of_the_boxes(darknet, tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png")
    rng = np.random.default_rng(1)
    sizes = np.repeat([[0.5, 0.8], [0.1, 0.2], [0.4, 0.1]], 400, 0) * rng.uniform(0.98, 1.02, (1200, 2))
    (tmp_path / "a.txt").write_text("".join(f"1 .5 .5 {w} {h}\n" for w, h in sizes))
    (tmp_path / "a.data").write_text("classes=2\ntrain=.")
    text = darknet("detector", "calc_anchors", "a.data", "-num_of_clusters", 3, "-width", 200, "-height", 100).stdout
    assert text.endswith(
        "100.0% of the 1200 boxes have an anchor with an IoU above 0.5\nanchors =  20, 20,  80, 10, 100, 80\n"
    )
    assert (tmp_path / "anchors.txt").read_text() == " 20, 20,  80, 10, 100, 80"
    assert (tmp_path / "counters_per_class.txt").read_text() == "counters_per_class = 0, 1200\n"


def parse_coco_metrics(text):
    return [float(number) for number in re.findall(r"COCO Average .* = (-?[\d.]+)\n", text)]


def test_coco_metrics_match_those_recorded_from_pycocotools(darknet_with_data, data_root, tmp_path):
    ground_truth = data_root / "data/coco74/instances.json"
    metrics = parse_coco_metrics(
        darknet_with_data("detector", "map", *get_coco_files("yolo-fastest-1.1"), "-annotations", ground_truth).stdout
    )
    assert len(metrics) == 12
    assert metrics[:2] == pytest.approx([0.145, 0.286], abs=0.001)
    (tmp_path / "work/my.data").write_text((data_root / "data/coco74/coco74.data").read_text() + "\neval=coco\n")
    darknet_with_data("detector", "valid", "my.data", *get_coco_files("yolo-fastest-1.1")[1:])
    report = darknet_with_data("coco", ground_truth, "results/coco_results.json").stdout
    assert parse_coco_metrics(report) == pytest.approx(metrics, abs=1e-4)
    from_labels = parse_coco_metrics(
        darknet_with_data("detector", "map", *get_coco_files("yolo-fastest-1.1"), "-coco").stdout
    )
    assert from_labels[:3] == pytest.approx(metrics[:3], abs=0.005)


def test_the_report_is_self_contained_and_matches_the_metrics(darknet, model, shapes, tmp_path):
    name = "<script>&\"'"
    count = len((shapes / "shapes.names").read_text().split())
    (tmp_path / "my.names").write_text(f"{name}\n" * count)
    (tmp_path / "my.data").write_text(f"names=my.names\nvalid={shapes}/valid")
    text = darknet("detector", "map", "my.data", *model[1:], "-iou_thresh", 0.8, "-report", "r.html").stdout
    page = (tmp_path / "r.html").read_text()
    assert "<script" not in page
    assert name in html.unescape(page)
    assert page.count("src=") == page.count('src="data:image/jpeg;base64,/9j/') > 0
    assert page.count("<polyline") == count
    true_positive_count = sum(map(int, re.findall(r'rgba\(46,160,67,[\d.]+\)">(\d+)', page)))
    assert true_positive_count == int(re.search(r"0.25, TP = (\d+)", text)[1])


def test_recall_counts_every_ground_truth_box(darknet, model, shapes):
    last = darknet("detector", "recall", *model).stderr.splitlines()[-1]
    match = re.fullmatch(r" +39 +(\d+) +(\d+)\tRPs/Img: [\d.]+\tIOU: [\d.]+%\tRecall:([\d.]+)%", last)
    assert int(match[2]) == sum(len(path.read_text().splitlines()) for path in (shapes / "valid").glob("0*.txt"))
    assert float(match[3]) > 85


@pytest.mark.parametrize("worker_count", [1, 2])
def test_a_classifier_trains_evaluates_and_predicts(darknet, tmp_path, worker_count):
    rng = np.random.default_rng(1)
    for split, color, number in np.ndindex(2, 3, 12):
        directory = tmp_path / ("train", "valid")[split] / ("red", "green", "blue")[color]
        directory.mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(0, 150, (40, 60, 3)) + 100 * np.eye(3, dtype=int)[color]
        Image.fromarray(pixels.astype(np.uint8)).save(directory / f"{number}.png")
    (tmp_path / "labels").write_text("red\ngreen\nblue\n")
    (tmp_path / "my.data").write_text("train=train\nvalid=valid\nlabels=labels\ntop=2")
    cfg = "[net] width=16 height=16 channels=3 batch=8 max_batches=150 learning_rate=.02 angle=9 cutmix=1 [conv] filters=8 activation=ramp"
    (tmp_path / "net.cfg").write_text(
        f"{cfg} [avgpool] [connected] output=3 activation=linear [softmax]".replace(" ", "\n")
    )
    trained = darknet("classifier", "train", "my.data", "net.cfg", "-topk", "-seed", 1, "-workers", worker_count).stdout
    assert "top 1 = 1.000000, top 2 = 1.000000, mean per-class accuracy = 1.000000" in trained
    files = "my.data", "net.cfg", "backup/net_best.weights"
    assert "35: top 1: 1.000000, top 2: 1.000000\n" in darknet("classifier", "valid", *files).stdout
    assert re.search(
        r"\ngreen: 0\.[5-9]\d+\n\w+: 0\.\d+\n$", darknet("classifier", "predict", *files, "valid/green/3.png").stdout
    )
    assert "Training: " in darknet("bench", "net.cfg", "-seconds", 0).stdout
    assert "use 'darknet classifier'" in darknet("detector", "test", *files, "valid/green/3.png", status=1).stderr
    if (BUILD / "libdarknet-video.so").exists():
        assert darknet("classifier", "demo", *files, "valid/blue/%d.png").stdout.count("Objects:\n\nblue: ") == 12
