"""How a dataset's images and label files are found, and how classes and images are identified in evaluation."""

import json
import re
import shutil

import pytest
from conftest import ITERATION_LINE, ROOT, edit_cfg, parse_last_map
from PIL import Image

BOX_LINE = "0 .5 .5 .25 .25\n"


@pytest.fixture
def add_sample(tmp_path):
    """Returns a function that writes a JPEG and, unless `labels` is None, its label file."""

    def add(name, labels=BOX_LINE, label_extension=".txt"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (16, 16)).save(path, "JPEG")
        if labels is not None:
            path.with_suffix(label_extension).write_text(labels)

    return add


@pytest.fixture
def run_check(darknet, add_sample, tmp_path):
    """Returns a function that runs `detector check` on the directories `train` and `valid`, each with one sample."""
    add_sample("train/first.jpg")
    add_sample("valid/first.jpg")
    (tmp_path / "a.data").write_text(f"train=train\nvalid=valid\nnames={tmp_path}/a.names")
    cfg = edit_cfg(ROOT / "cfg/shapes.cfg", tmp_path / "a.cfg", batch=2, max_batches=1).read_text()
    (tmp_path / "a.names").write_text("".join(f"c{i}\n" for i in range(int(re.search(r"classes=(\d+)", cfg)[1]))))
    return lambda *flags, **options: darknet("detector", "check", "a.data", "a.cfg", *flags, **options)


def parse_training_counts(result):
    """Returns the number of training images, and of their boxes of class 0."""
    return tuple(int(re.search(rf"(\d+) +\d+  {name}\n", result.stdout)[1]) for name in ("images", "c0"))


def test_a_directory_includes_linked_but_not_hidden_directories(run_check, add_sample, tmp_path):
    for name in ("pool/a.jpg", "train/real/b.jfif", "train/real/c.JPE", "train/.trash/d.jpg"):
        add_sample(name)
    for link, target in (("linked", "../pool"), ("alias", "real"), ("real/cycle", "..")):
        (tmp_path / "train" / link).symlink_to(target)
    result = run_check()
    assert parse_training_counts(result) == (4, 4)
    assert "also in the validation set" not in result.stderr


@pytest.mark.parametrize("name", ["b.avif", "b.HEIC"])
@pytest.mark.parametrize("source", ["train", "list"])
def test_an_unsupported_image_format_is_reported(run_check, tmp_path, name, source):
    (tmp_path / "train" / name).write_bytes(b"\0\0\0\x18ftypmif1" + bytes(60))
    (tmp_path / "list").write_text(f"train/first.jpg\ntrain/{name}\n")
    (tmp_path / "a.data").write_text(f"train={source}")
    message = f"train/{name}: not an image in a supported format"
    assert message in run_check(status=1).stderr
    assert message in run_check("-skip_bad").stderr


def test_the_label_extension_matches_in_any_case(run_check, add_sample, darknet, tmp_path):
    add_sample("train/a.jpg", 2 * BOX_LINE, ".TXT")
    add_sample("train/b.jpg", 4 * BOX_LINE, ".Txt")
    assert parse_training_counts(run_check()) == (3, 7)
    (tmp_path / "train/first.txt").rename(tmp_path / "train/first.TXT")
    trained = darknet("detector", "train", "a.data", "a.cfg")
    assert re.search(ITERATION_LINE, trained.stdout)
    assert "no label file" not in trained.stderr


@pytest.mark.parametrize("other_name", ["train/labels/a.txt", "train/labels/a.TXT", "train/images/a.TXT"])
def test_two_label_files_of_an_image_must_have_the_same_boxes(run_check, add_sample, tmp_path, other_name):
    add_sample("train/images/a.jpg", BOX_LINE + "1 .5 .5 .5 .5")
    (tmp_path / "train/labels").mkdir()
    (tmp_path / other_name).write_text("1 0.50 0.50 0.50 0.50\r\n" + BOX_LINE)
    assert parse_training_counts(run_check()) == (2, 2)
    for text in ("", BOX_LINE + "1 .5 .5 .5 .4", "a caption"):
        (tmp_path / other_name).write_text(text)
        assert f"train/images/a.txt and {other_name} are different label files" in run_check(status=1).stderr
    assert parse_training_counts(run_check("-skip_bad")) == (1, 1)


@pytest.mark.parametrize("link_method", ["symlink_to", "hardlink_to"])
def test_one_file_in_both_sets_gives_a_warning(run_check, tmp_path, link_method):
    getattr(tmp_path / "train/alias.jpg", link_method)(tmp_path / "valid/first.jpg")
    assert re.search(
        r"1 training image is also in the validation set.*train/alias.jpg.*valid/first.jpg", run_check().stderr
    )


def test_a_box_outside_the_image_is_skipped(run_check, add_sample):
    add_sample("train/a.jpg", BOX_LINE + "0 .5 1.05 .3 .1")
    result = run_check()
    assert parse_training_counts(result) == (2, 2)
    assert "warning: train/a.txt:2: this box lies outside the image" in result.stderr


def test_check_counts_negative_examples(run_check, add_sample):
    assert re.search("no negative examples.*false positives", run_check().stdout)
    add_sample("train/a.jpg", "")
    assert "The training set has 1 negative example.\n" in run_check().stdout


def test_a_classifier_matches_whole_labels_in_any_case(darknet, add_sample, tmp_path):
    for name in ("Ant/1.jpg", "Ant/2.jpg", "BEE/1.jpg"):
        add_sample(f"plants/{name}", None)
    (tmp_path / "labels").write_text("ant\nbee\n")
    (tmp_path / "a.data").write_text("train=plants\nvalid=plants\nlabels=labels")
    cfg = "[net] width=8 height=8 channels=3 batch=2 max_batches=1 [conv] filters=2 [avgpool] [softmax]"
    (tmp_path / "a.cfg").write_text(cfg.replace(" ", "\n"))
    darknet("classifier", "train", "a.data", "a.cfg")
    text = darknet("classifier", "valid", "a.data", "a.cfg", "backup/a_final.weights").stdout
    assert re.findall(r"name = (\w+),.* of (\d+)\)", text) == [("ant", "2"), ("bee", "1")]
    add_sample("plants/wasp/1.jpg", None)
    assert "plants/wasp/1.jpg: no label occurs" in darknet("classifier", "train", "a.data", "a.cfg", status=1).stderr


@pytest.fixture
def class_names(shapes, tmp_path):
    """Copies 8 validation samples of `shapes` to `valid`, writes a.data, and returns the class names."""
    (tmp_path / "valid").mkdir()
    for path in (shapes / "valid").glob("000[0-7].*"):
        shutil.copy(path, tmp_path / "valid")
    (tmp_path / "a.data").write_text(f"names={shapes}/shapes.names\nvalid=valid\neval=coco")
    return (shapes / "shapes.names").read_text().split()


def write_annotations(directory, names, category_ids):
    """Writes a.json, the COCO annotations of `valid`. Class i has the name names[i] and the id category_ids[i]."""
    images, annotations = [], []
    for path in (directory / "valid").glob("*.jpg"):
        images.append({"id": int(path.stem), "file_name": path.name})
        with Image.open(path) as image:
            width, height = image.size
        for line in path.with_suffix(".txt").read_text().splitlines():
            class_id, x, y, w, h = map(float, line.split())
            bbox = [(x - w / 2) * width, (y - h / 2) * height, w * width, h * height]
            annotations.append({"image_id": int(path.stem), "category_id": category_ids[int(class_id)], "bbox": bbox})
    categories = [{"id": i, "name": name} for i, name in zip(category_ids, names, strict=True)]
    (directory / "a.json").write_text(
        json.dumps({"images": images, "categories": categories, "annotations": annotations})
    )


@pytest.mark.parametrize("command", ["map", "coco"])
def test_categories_match_by_name_or_else_by_order(darknet, model, class_names, tmp_path, command):
    def parse_metrics(text):
        return [float(value) for value in re.findall(r"\] = (\S+)", text)]

    def evaluate(names, category_ids, status=0):
        write_annotations(tmp_path, names, category_ids)
        if command == "coco":
            return darknet("coco", "a.json", "results/coco_results.json", status=status)
        return darknet("detector", "map", "a.data", *model[1:], "-annotations", "a.json", status=status)

    expected = parse_metrics(darknet("detector", "map", "a.data", *model[1:], "-coco").stdout)
    assert expected[1] > 0.3
    darknet("detector", "valid", "a.data", *model[1:])
    count = len(class_names)
    by_name = evaluate([class_names[0].upper(), *class_names[1:]], range(count, 0, -1)).stdout
    by_order = evaluate([f"other {i}" for i in range(count)], range(count)).stdout
    for text in (by_name, by_order):
        assert parse_metrics(text) == pytest.approx(expected, abs=1e-3)
        assert ("in the order of their ids" in text) == (text is by_order)
    message = evaluate(["other", *class_names[1:]], range(1, count + 1), status=1).stderr
    assert re.search(f'no category for 1 class: "{class_names[0]}".*"other"', message)


def test_map_gives_the_mean_over_the_classes_with_ground_truth(darknet, model, class_names, tmp_path):
    for path in tmp_path.glob("valid/*.txt"):
        path.write_text(re.sub(r"(?m)^[^0\n].*\n", "", path.read_text()))
    text = darknet("detector", "map", "a.data", *model[1:]).stdout
    names, mean = re.search(r"without ground truth: (.*)\. The mean over the 1 class .* is (\S+)\.\n", text).groups()
    assert names == ", ".join(class_names[1:])
    assert float(mean) > 0
    assert float(mean) == pytest.approx(parse_last_map(text) * len(class_names), abs=1e-4)


@pytest.mark.parametrize(
    ("result_format", "name"), [("voc", "0001.png"), ("kitti", "b/0001.jpg"), ("bdd", "b/0001.jpg"), ("coco", "1.jpg")]
)
@pytest.mark.usefixtures("class_names")
def test_valid_rejects_two_images_with_one_id(darknet, model, add_sample, tmp_path, result_format, name):
    add_sample(f"valid/{name}", None)
    data_path = tmp_path / "a.data"
    data_path.write_text(data_path.read_text().replace("eval=coco", f"eval={result_format}"))
    assert f"valid/0001.jpg and valid/{name} " in darknet("detector", "valid", "a.data", *model[1:], status=1).stderr
    assert not (tmp_path / "results").exists()


def test_map_rejects_two_images_for_one_annotated_image(darknet, model, class_names, add_sample, tmp_path):
    write_annotations(tmp_path, class_names, range(len(class_names)))
    add_sample("valid/b/0001.jpg")
    result = darknet("detector", "map", "a.data", *model[1:], "-annotations", "a.json", status=1)
    assert "valid/0001.jpg and valid/b/0001.jpg both match" in result.stderr
