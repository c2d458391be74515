"""`init` on the layouts that labeling tools export, and the run directory that it writes."""

import io
import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
from conftest import ITERATION_LINE
from dataset_formats import write_or_link
from PIL import Image, ImageOps

ROW = "0 0.25 0.25 0.5 0.5\n"
BOX = [0, 0.25, 0.25, 0.5, 0.5]


def encode_image(size=(40, 20), orientation=1, image_format="JPEG"):
    """Returns an image whose stored top left corner, of a quarter of the width and half of the height, is white."""
    image, exif, buffer = Image.new("L", size), Image.Exif(), io.BytesIO()
    image.paste(255, (0, 0, size[0] // 4, size[1] // 2))
    exif[0x112] = orientation
    image.save(buffer, image_format, exif=exif)
    return buffer.getvalue()


IMAGE = encode_image()


def make_pairs(*stems, row=ROW):
    """Returns images with label files, which are in `labels` for an image in `images`."""
    return {f"{stem}.jpg": IMAGE for stem in stems} | {f"{stem.replace('images', 'labels')}.txt": row for stem in stems}


def format_voc(*names, file_name="", right=20, extra=""):
    box = f"<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>{right}</xmax><ymax>10</ymax></bndbox>"
    objects = "".join(f"<object><name>{name}</name>{box}</object>" for name in names)
    size = "<size><width>40</width><height>20</height></size>"
    return f"<annotation><filename>{file_name}</filename>{size}{objects}{extra}</annotation>"


def make_voc_pairs(*stems, image_directory="JPEGImages"):
    images = {f"{image_directory}/{stem}.jpg": IMAGE for stem in stems}
    return images | {f"Annotations/{stem}.xml": format_voc("nut") for stem in stems}


def format_coco(*file_names, bbox=(0, 0, 20, 10), categories=({"id": 1, "name": "nut"},)):
    images = [{"id": i, "file_name": name, "width": 40, "height": 20} for i, name in enumerate(file_names)]
    annotations = [{"image_id": image["id"], "category_id": 1, "bbox": bbox} for image in images]
    return json.dumps({"images": images, "annotations": annotations, "categories": categories})


def make_images(*names):
    return dict.fromkeys(names, IMAGE)


class Run:
    """The contents of a run directory. Images are named by their path in the dataset, without the extension."""

    def __init__(self, directory, log):
        self.log, self.boxes = log, {}
        self.names = (directory / "obj.names").read_text().splitlines()
        self.train, self.valid = (self.read_split(directory, split) for split in ("train", "valid"))

    def read_split(self, directory, split):
        stems = []
        for line in (directory / f"{split}.txt").read_text().splitlines():
            image = directory / line
            stems.append(str(image.resolve().relative_to(directory.parent).with_suffix("")).removeprefix("set/"))
            rows = image.with_suffix(".txt").read_text().splitlines()
            self.boxes[stems[-1]] = [[round(float(field), 4) for field in row.split()] for row in rows]
        return stems


@pytest.fixture
def init(darknet, tmp_path):
    """Writes `files` into the directory `set` and imports it. Returns the Run, or the message of an expected error."""

    def run_init(files, *flags, source="set", status=0):
        for name, content in files.items():
            write_or_link(tmp_path / "set" / name, content)
        shutil.rmtree(tmp_path / "run", ignore_errors=True)
        log = darknet("init", source, *flags, status=status).stderr
        assert (tmp_path / "run").exists() == (status == 0)
        return log if status else Run(tmp_path / "run", log)

    return run_init


ROBOFLOW = make_pairs("train/images/a", "train/images/b", "valid/images/a")
ROBOFLOW_SPLITS = ["train/images/a", "train/images/b"], ["valid/images/a"]


def make_yaml(train, valid, extra=""):
    return {"data.yaml": f"train: {train}\nval: {valid}\nnames: [nut]\n{extra}"}


# Each layout has its files, and the expected training and validation images.
LAYOUTS = {
    "cvat_list_prefix": (
        make_pairs("obj/left/0", "obj/right/0")
        | {"Train.txt": "data/obj/left/0.jpg", "val.txt": "data/obj/right/0.jpg"},
        (["obj/left/0"], ["obj/right/0"]),
    ),
    "year_in_list_names_and_unlisted_images": (
        make_pairs("a", "b", "c") | make_images("chart.png") | {"2012_train.txt": "a.jpg", "2012_test.txt": "b.jpg"},
        (["a"], ["b"]),
    ),
    "windows_paths_in_another_case": (
        make_pairs("img/a b", "img/c") | {"x_train.txt": '"D:\\IMG\\A B.JPG"\r\n', "x_valid.txt": "D:\\img\\c.png"},
        (["img/a b"], ["img/c"]),
    ),
    "validation_list_within_the_training_list": (
        make_pairs("a", "b") | {"train.txt": "a.jpg\nb.jpg", "valid.txt": "b.jpg"},
        (["a"], ["b"]),
    ),
    "list_entry_of_a_missing_image_with_a_repeated_name": (
        make_pairs("x/0", "y/1") | {"train.txt": "x/0.jpg", "valid.txt": "y/0.jpg\ny/1.jpg"},
        (["x/0"], ["y/1"]),
    ),
    "plots_named_like_lists": (
        make_pairs("a", "b")
        | make_images("train.png", "labels.jpg")
        | {"train.txt": "b.jpg", "val.txt": "a.jpg", "labels.txt": "nut"},
        (["b"], ["a"]),
    ),
    "split_directories_with_a_prefix": (make_pairs("nut_train/a", "nut_test/a"), (["nut_train/a"], ["nut_test/a"])),
    "class_directory_named_train": (make_pairs("train/bus/a", "val/train/a"), (["train/bus/a"], ["val/train/a"])),
    "macos_metadata": (ROBOFLOW | make_pairs("__MACOSX/train/images/c", "train/images/._a"), ROBOFLOW_SPLITS),
    "predictions_beside_the_labels": (ROBOFLOW | {"runs/exp/labels/b.txt": "0 .5 .5 .1 .1 .9"}, ROBOFLOW_SPLITS),
    "yaml_windows": (ROBOFLOW | make_yaml("C:\\x\\train\\images", "C:\\x\\valid\\images"), ROBOFLOW_SPLITS),
    "yaml_colab": (ROBOFLOW | make_yaml("/content/x/train/images", "../x-1/valid/images/"), ROBOFLOW_SPLITS),
    "yaml_with_an_export_in_the_parent": (
        ROBOFLOW | make_pairs("../train/images/old") | make_yaml("../train/images", "../valid/images"),
        ROBOFLOW_SPLITS,
    ),
    "yaml_root_of_another_machine": (
        make_pairs("d/x/images/a", "d/y/images/a") | make_yaml("x/images", "y/images", "path: /home/me/d"),
        (["d/x/images/a"], ["d/y/images/a"]),
    ),
    "yaml_lists_with_a_prefix_and_a_copy_in_the_working_directory": (
        make_pairs("images/a", "images/b", "../images/a")
        | make_yaml("x.txt", "y.txt")
        | {"x.txt": "./images/a.jpg", "y.txt": "data/images/b.jpg"},
        (["images/a"], ["images/b"]),
    ),
    "voc_devkit": (
        make_voc_pairs("1", "2", "3", "4", image_directory="photos")
        | make_images("masks/1.png", "masks/2.png")
        | {f"Annotations/{stem}.xml": format_voc("nut", file_name="old.jpg") for stem in "12"}
        | {"ImageSets/Main/train.txt": "1", "ImageSets/Main/val.txt": "2", "ImageSets/Main/trainval.txt": "1\n2\n3"}
        | {"ImageSets/Main/test.txt": "4", "ImageSets/Main/nut_val.txt": "1  1", "ImageSets/Segmentation/val.txt": "3"},
        (["photos/1", "photos/3"], ["photos/2"]),
    ),
    "vott_lists_and_url_encoded_names": (
        make_voc_pairs("a%20b", "c")
        | make_images("Previews/c.jpg")
        | {"ImageSets/Main/nut_train.txt": "a b.jpg 1", "ImageSets/Main/nut_val.txt": "c.jpg -1"},
        (["JPEGImages/a%20b"], ["JPEGImages/c"]),
    ),
    "coco_with_masks_and_other_json": (
        make_images("train2020/1.jpg", "val2020/1.jpg", "annotations/masks/1.png")
        | {f"annotations/{kind}_{split}2020.json": format_coco("1.jpg") for kind in "ab" for split in ("train", "val")}
        | {"annotations/panoptic.json": format_coco("1.jpg", bbox=[]), "log.json": "{}\n{}"},
        (["train2020/1"], ["val2020/1"]),
    ),
    "label_studio_urls": (
        make_images("images/a b.jpg", "images/c.jpg")
        | {
            "train.json": format_coco("/data/local-files/?d=x%5Ca%20b.jpg"),
            "val.json": format_coco("/data/upload/1/0a1b2c3d-c.jpg"),
        },
        (["images/a b"], ["images/c"]),
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_layout_gives_its_splits_and_boxes(init, layout):
    files, splits = LAYOUTS[layout]
    run = init(files)
    assert (run.train, run.valid) == splits
    assert list(run.boxes.values()) == [[BOX]] * len(run.boxes)


def test_unlabeled_images_are_left_out_unless_listed(init):
    files = make_pairs("a", "b") | make_images("c.jfif", "d.JPG", "e.jpg") | {"c.TXT": ROW, "d.txt": ""}
    run = init(files)
    assert run.boxes == {"a": [BOX], "b": [BOX], "c": [BOX], "d": []}
    assert (
        "Images: 5 found, 4 imported; 1 negative example\n  1 left out: no label file or annotation (e.jpg)" in run.log
    )
    run = init({"train.txt": "a.jpg\ne.jpg", "val.txt": "b.jpg"})
    assert run.boxes == {"a": [BOX], "b": [BOX], "e": []}
    assert "2 left out: in no list" in run.log


def test_a_label_file_without_its_image_labels_no_other_image(init):
    run = init(make_pairs("x/0", "y/0") | {"x/1.txt": ROW, "y/1.jpg": IMAGE})
    assert set(run.boxes) == {"x/0", "y/0"}
    assert "1 left out: no matching image (x/1.txt)" in run.log


def test_links_and_cycles_import_each_file_once(init):
    run = init(
        make_pairs("obj/a", "obj/b") | {"alias": Path("obj"), "obj/loop": Path(".."), "a.jpg": Path("obj/a.jpg")}
    )
    assert sorted(run.train + run.valid) == ["obj/a", "obj/b"]


def test_a_directory_that_only_contains_a_split_word_is_no_split(init):
    run = init(make_pairs(*(f"{name}/{i}" for name in ("train", "test pilot") for i in range(5))))
    assert (len(run.train), len(run.valid)) == (8, 2)


def test_a_message_names_an_image_from_outside_the_directory(init):
    run = init(make_pairs("a", "../other/b") | {"train.txt": "a.jpg", "val.txt": "../other/b.jpg"})
    assert run.boxes == {"a": [BOX], "other/b": [BOX]}
    assert re.search(r"taking 1 image from outside set; the first is \S+/other/b.jpg", run.log)


def test_a_yaml_file_as_the_argument_with_a_test_split_or_no_validation_directory(init):
    files = ROBOFLOW | make_pairs("extra/images/a") | make_yaml("train/images", "valid/images", "test: extra/images")
    run = init(files, source="set/data.yaml")
    assert (run.train, run.valid) == ROBOFLOW_SPLITS
    assert "1 left out: in the test split (extra/images/a.jpg)" in run.log
    assert "2 training and 1 validation image, 1 class\n" in run.log
    run = init(make_yaml("train/images", "../gone/images"))
    assert "cannot find '../gone/images'" in run.log


def test_a_missing_validation_directory_gives_a_random_split(init):
    run = init(make_pairs("train/images/a", "train/images/b") | make_yaml("../train/images", "../valid/images"))
    assert (len(run.train), len(run.valid)) == (1, 1)


@pytest.mark.parametrize("name", ["_darknet.labels", "obj.names", "classes.txt", "labels.txt"])
def test_class_lists(init, name):
    assert init(make_pairs("a", "b") | {name: "nut\nbolt\n"}).names == ["nut", "bolt"]


def test_polygons_and_keypoints_become_boxes(init):
    run = init(make_pairs("a", "b", row="0 0 0 .5 .1 .2 .5"))
    assert run.boxes["a"] == [BOX]
    assert "2 polygons converted" in run.log
    run = init(make_pairs("a", "b", row="0 .25 .25 .5 .5 .9 .9") | {"data.yaml": "names: [nut]\nkpt_shape: [1, 2]"})
    assert run.boxes["a"] == [BOX]


def test_cvat_xml(init):
    shapes = '<box label="bolt" xtl="10" ytl="8" xbr="30" ybr="12" rotation="90"/><points label="nut" points="1,1"/>'
    shapes += '<polygon label="nut" points="0,0;20,3;5,10"/><tag label="day"/>'
    images = "".join(f'<image name="{name}.jpg" width="40" height="20">{shapes}</image>' for name in "ab")
    meta = "<meta><job><labels><label><name>nut</name></label><label><name>bolt</name></label></labels></job></meta>"
    run = init(make_images("images/a.jpg", "images/b.jpg") | {"a.xml": f"<annotations>{meta}{images}</annotations>"})
    assert run.names == ["nut", "bolt"]
    assert run.boxes["images/a"] == [[1, 0.5, 0.5, 0.1, 1], BOX]
    assert "Boxes: 6 found, 4 imported" in run.log


@pytest.mark.parametrize("parent", ["hardware", "nut"])
def test_a_parent_category_without_boxes_is_no_class(init, parent):
    categories = [{"id": 0, "name": parent, "supercategory": "none"}]
    categories += [{"id": i, "name": name, "supercategory": parent} for i, name in ((1, "bolt"), (2, "nut"))]
    files = make_images("a.jpg", "b.jpg") | {"a.json": format_coco("a.jpg", "b.jpg", categories=categories)}
    assert init(files).names == (["bolt", "nut"] if parent == "hardware" else ["bolt"])


@pytest.mark.parametrize("image_format", ["JPEG", "PNG"])
def test_boxes_in_stored_pixels_follow_the_exif_orientation(init, image_format):
    images = {f"{i}.jpg": encode_image(orientation=i, image_format=image_format) for i in range(1, 9)}
    run = init(images | {"a.json": format_coco(*images, bbox=(0, 0, 10, 10))})
    for name, content in images.items():
        upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
        left, top, right, bottom = np.divide(upright.point(lambda v: 255 * (v > 127)).getbbox(), upright.size * 2)
        assert run.boxes[name[0]] == [[0, (left + right) / 2, (top + bottom) / 2, right - left, bottom - top]], name


def test_boxes_in_upright_pixels_are_not_rotated(init):
    files = {f"{i}.jpg": encode_image((20, 40), i) for i in (6, 8)} | {f"{i}.xml": format_voc("nut") for i in (6, 8)}
    assert init(files).boxes == {"6": [BOX], "8": [BOX]}


def test_images_that_were_stretched_to_one_size_keep_their_boxes(init):
    files = make_voc_pairs("a", "b") | {f"JPEGImages/{stem}.jpg": encode_image((32, 32)) for stem in "ab"}
    assert list(init(files).boxes.values()) == [[BOX], [BOX]]


def test_a_label_map_gives_the_class_order(init):
    label_map = """item {\n name: "wing nut"\n id: 1\n display_name: "x"\n}\nitem { id: 2 name: 'nut' }\n"""
    assert init(make_voc_pairs("a", "b") | {"pascal_label_map.pbtxt": label_map}).names == ["wing nut", "nut"]


def test_a_list_that_names_no_image_is_reported(init):
    run = init(make_voc_pairs("a", "b") | {"ImageSets/Main/train.txt": "a/nb/n"})
    assert "train.txt: names no image of the dataset" in run.log


def test_two_formats_must_agree(init):
    files = make_pairs("a", "b") | {"a.xml": format_voc("nut"), "b.xml": format_voc("nut")}
    assert init(files).names == ["nut"]
    assert re.search(r"b.xml and \S+b.txt .* -format voc or -format darknet", init({"b.txt": ""}, status=1))
    assert init({"a.xml": format_voc("nut", right=40)}, "-format", "voc").boxes["a"] == [[0, 0.5, 0.25, 1, 0.5]]


ERRORS = {
    r"c.avif: the .avif format is not supported": make_pairs("a", "b") | {"c.avif": "x" * 50, "c.txt": ROW},
    r"c.txt:1: class 1 is out of range; the only class is 0": make_pairs("a", "b")
    | make_pairs("c", row="1" + ROW[1:])
    | {"a.names": "nut"},
    r"c.xml: the class 'nutt' is not in": make_voc_pairs("a", "b")
    | {"c.jpg": IMAGE, "c.xml": format_voc("nutt"), "classes.txt": "nut"},
    r"c.txt: its image could be \S+c.jpg or \S+c.png": make_pairs("a", "b", "c")
    | {"c.png": encode_image(image_format="PNG")},
    r"c.xml: states a size of 40x20, but \S+c.jpg is 30x30": make_voc_pairs("a", "b")
    | {"c.jpg": encode_image((30, 30)), "c.xml": format_voc("nut")},
    r"c.xml:1: not valid XML": make_voc_pairs("a", "b") | {"c.jpg": IMAGE, "c.xml": format_voc("nut")[:-5]},
    r"c.xml: cannot find its image": make_voc_pairs("a", "b") | {"c.xml": format_voc("nut")},
    r"c.txt and \S+c.txt are different label files": make_pairs("images/a", "images/b", "images/c")
    | {"images/c.txt": ""},
    r"val.json: cannot find its image 'a.jpg'": make_images("train/a.jpg", "train/b.jpg")
    | {"train.json": format_coco("a.jpg", "b.jpg"), "val.json": format_coco("a.jpg", bbox=(5, 5, 9, 9))},
}


@pytest.mark.parametrize("message", ERRORS)
def test_an_invalid_sample_is_an_error_unless_it_is_skipped(init, message):
    assert re.search(message, init(ERRORS[message], status=1))
    assert list(init({}, "-skip_bad").boxes.values()) == [[BOX], [BOX]]


def test_invalid_coco_files_are_errors(init):
    files = make_images("a.jpg") | {"a.json": format_coco("a.jpg", bbox=(0.1, 0.1, 0.5, 0.5))}
    assert "every bbox lies within one pixel, but COCO boxes are in pixels" in init(files, status=1)
    assert "a.json: not valid JSON" in init({"a.json": format_coco("a.jpg")[:40]}, status=1)


SMALL_CFG = """[net] width=32 height=32 channels=3 batch=2 max_batches=1000 burn_in=500 policy=steps steps=800,900
scales=.1,.1 #mine [conv] filters=4 stride=8 [conv] filters=170 activation=linear [yolo] classes=80 num=3 mask=1,2
anchors=2,2,8,8,16,16 max=1""".replace(" ", "\n")


def test_a_run_with_a_users_cfg_trains_after_it_is_moved(init, darknet, tmp_path):
    difficult = "<object><name>bolt</name><difficult>1</difficult>"
    difficult += "<bndbox><xmin>21</xmin><ymin>11</ymin><xmax>40</xmax><ymax>20</ymax></bndbox></object>"
    stems = "train/a.jpg.rf", "valid/a"
    files = make_images(*(f"{stem}.JPG" for stem in stems)) | {"../my.cfg": SMALL_CFG}
    files |= {f"{stem}.xml": format_voc("nut", "nut", extra=difficult) for stem in stems}
    run = init(files, "-cfg", "my.cfg", "-size", "48x16", "-iterations", 10, "-copy")
    assert "Boxes: 6 found, 4 imported\n  2 left out: marked as difficult" in run.log
    expected = SMALL_CFG.replace("width=32\nheight=32", "width=48\nheight=16").replace("max=1", "max=2\n")
    for old, new in (("=170", "=14"), ("=80\n", "=2\n"), ("=1000", "=10"), ("=500", "=1"), ("800,900", "8, 9")):
        expected = expected.replace(old, new)
    assert (tmp_path / "run/my.cfg").read_text() == expected.replace("[yolo]\n", "[yolo]\nscale_x_y=2\n")

    moved = (tmp_path / "run").rename(tmp_path / "moved run")
    shutil.rmtree(tmp_path / "set")
    # Darknet needs unquoted paths, and replaces the first extension that it finds.
    assert all(
        (moved / path).exists() for path in re.findall(r"(?<!recipe) = ([^\d\n]+)", (moved / "obj.data").read_text())
    )
    assert (moved / "train.txt").read_text() == "images/000000_a_jpg_rf.jpg\n"
    assert (
        (moved / "labels/000001_a.txt").read_text()
        == (moved / "images/000001_a.txt").read_text()
        == 2 * ("1" + ROW[1:])
    )
    assert (moved / "difficult/000001_a.txt").read_text() == "0 0.75 0.75 0.5 0.5\n"
    for name in ("train.txt", "obj.names", "backup/other"):
        write_or_link(tmp_path / name, "a file of another project")
    assert re.search(ITERATION_LINE, darknet("detector", "train", moved / "obj.data", moved / "my.cfg", "-map").stdout)
    assert (moved / "backup/my_final.weights").exists()


def test_anchors_are_fitted_to_a_size_that_is_not_square(init, tmp_path):
    init(make_pairs("a", "b"), "-size", "640x352")
    cfg = (tmp_path / "run/yolov4-tiny.cfg").read_text()
    assert "width=640\nheight=352\n" in cfg
    assert "anchors=320,176," in cfg
    assert "such as 640x384" in init({}, "-size", "640x360", status=2)
    assert "N or WxH" in init({}, "-size", "640x", status=2)


def test_weights_of_another_model_are_named(init, data_root):
    log = init(make_pairs("a", "b"), "-weights", data_root / "models/yolo-fastest-1.1.conv.109", status=1)
    assert log.endswith("it fits -model yolo-fastest\n")
