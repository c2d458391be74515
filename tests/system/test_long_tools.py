"""Every Darknet cfg, comparisons with reference tools, full training from `init`, and large datasets."""

import json
import os
import re
import resource
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, edit_cfg, get_coco_files, measure_seconds_and_mebibytes, parse_last_map, run_command
from dataset_formats import read_bccd, to_pixel_corners, write_dataset, write_or_link
from PIL import Image

UNSUPPORTED_CFGS = {
    r"\[(crnn|gru|lstm|rnn)\] layers": {
        "crnn.train",
        "gru",
        "lstm.train",
        "rnn",
        "rnn.train",
        "yolov3-tiny_occlusion_track",
    },
    r"xnor=1": {"darknet53_448_xnor", "tiny-yolo_xnor", "yolov3-tiny_xnor"},
    r"\[contrastive\] layers": {"yolov4-tiny_contrastive"},
    r"tree=": {"yolo9000"},
    r"\[detection\] layers": {"t1.test"},
    r"": {"cspx-p7-mish", "cspx-p7-mish_hp"},  # any error message
}


def test_every_cfg_runs_or_is_rejected_for_a_listed_reason(darknet, data_root, tmp_path):
    cfgs = sorted((data_root / "darknet-cfg").glob("*.cfg"))
    assert len(cfgs) == 87
    for cfg in cfgs:
        reason = next((reason for reason, names in UNSUPPORTED_CFGS.items() if cfg.stem in names), None)
        if reason is not None:
            assert re.search(rf"{cfg.name}:\d+: {reason}", darknet("bench", cfg, status=1).stderr)
            continue
        side = int(re.search(r"^width *= *(\d+)", cfg.read_text(), re.MULTILINE)[1])
        small = edit_cfg(cfg, tmp_path / cfg.name, width=128, height=128) if side > 256 else cfg
        assert "Training: " in darknet("bench", small, "-batch", 2, "-seconds", 0).stdout, cfg.name


@pytest.fixture(scope="module")
def run_reference_tool(tmp_path_factory):
    directory = tmp_path_factory.mktemp("venv")
    run_command(sys.executable, "-m", "venv", directory)
    run_command(directory / "bin/pip", "install", "onnx", "onnxruntime", "openvino", "pillow", "pycocotools")
    script = directory / "bin/python", "-B", Path(__file__).with_name("reference_tools.py"), BUILD
    return lambda *args: json.loads(run_command(*script, *args, cwd=directory))


def test_coco_metrics_match_pycocotools(run_reference_tool, darknet_with_data, data_root, tmp_path):
    (tmp_path / "work/my.data").write_text((data_root / "data/coco74/coco74.data").read_text() + "\neval=coco\n")
    darknet_with_data("detector", "valid", "my.data", *get_coco_files("yolo-fastest-1.1-xl")[1:])
    ground_truth, results = data_root / "data/coco74/instances.json", tmp_path / "work/results/coco_results.json"
    assert any(box["iscrowd"] for box in json.loads(ground_truth.read_text())["annotations"])
    small = run_reference_tool("coco", ground_truth, results)

    # 68 copies of the images, with 500,000 detections made by jittering those with the highest scores.
    data, rng = json.loads(ground_truth.read_text()), np.random.default_rng(1)
    best = sorted(json.loads(results.read_text()), key=lambda box: -box["score"])[:7353]
    id_offsets = range(0, 68 * 10**6, 10**6)
    data["images"] = [image | {"id": image["id"] + offset} for offset in id_offsets for image in data["images"]]
    boxes = [box | {"image_id": box["image_id"] + offset} for offset in id_offsets for box in data["annotations"]]
    data["annotations"] = [box | {"id": i} for i, box in enumerate(boxes, 1)]
    detections = [
        box | {"image_id": box["image_id"] + offset, "bbox": (box["bbox"] * rng.uniform(0.9, 1.1, 4)).round(2).tolist()}
        for offset in id_offsets
        for box in best
    ]
    assert len(detections) >= 500_000
    (tmp_path / "ground_truth.json").write_text(json.dumps(data))
    (tmp_path / "detections.json").write_text(json.dumps(detections))
    large = run_reference_tool("coco", tmp_path / "ground_truth.json", tmp_path / "detections.json")
    print("coco74:", small, "500,000 detections:", large)
    assert max(small["error"], large["error"]) < 1e-4


def test_exports_match_in_onnx_runtime(run_reference_tool, data_root):
    cases = "yolov2-tiny yolov2 yolov4-tiny yolov4-csp yolov7-tiny yolov3-tiny-prn Gaussian_yolov3_BDD darknet19 alexnet cifar"
    cases += " efficientnet_b0 yolov4-sam-mish-csp-reorg-bfm activations antialiasing dilation groups odd-shapes pools weighted-shortcut"
    errors = run_reference_tool("onnx", data_root, *cases.split())
    print(errors)
    assert max(errors.values()) < 0.002


@pytest.mark.parametrize("cfg", ["models/yolo-fastest-1.1.cfg", "darknet-cfg/yolov4-tiny.cfg"])
def test_fp16_exports_keep_the_coco_ap(run_reference_tool, data_root, cfg):
    aps = run_reference_tool("half", data_root, data_root / cfg, data_root / f"models/{Path(cfg).stem}.weights")
    print(aps)
    assert min(aps.values()) > max(max(aps.values()) - 0.01, 0.1)


@pytest.mark.parametrize(
    "cfg", ["models/yolo-fastest-1.1.cfg", "models/yolo-fastest-1.1-xl.cfg", "darknet-cfg/yolov4-tiny.cfg"]
)
def test_int8_and_its_export_keep_the_coco_ap(run_reference_tool, darknet, data_root, tmp_path, cfg):
    images = sorted((data_root / "data/coco74/images").glob("*.jpg"))
    for name, half in (("calibration", images[::2]), ("held_out", images[1::2])):
        (tmp_path / name).write_text("".join(f"{image}\n" for image in half))
        (tmp_path / f"{name}.data").write_text(f"valid={name}\nnames={data_root}/models/coco.names\n")
    model = data_root / cfg, shutil.copy(data_root / f"models/{Path(cfg).stem}.weights", tmp_path)
    print(darknet("calibrate", "calibration.data", *model).stdout)
    outputs = [darknet("detector", "map", "held_out.data", *model, "-coco", "-precision", p) for p in ("float", "int8")]
    float_ap, int8_ap = (float(re.search(r"= ([\d.]+)\n", output.stdout)[1]) for output in outputs)
    aps = run_reference_tool("int8", data_root, *model)
    print("Held-out COCO AP in FP32 and INT8:", float_ap, int8_ap, "all images:", aps)
    assert int8_ap >= float_ap - 0.01 > 0.1
    assert all(abs(ap - aps["nightjar"]) <= 0.01 for ap in aps.values())


def test_the_command_printed_by_init_reaches_the_expected_map(darknet, data_root, tmp_path):
    backbone = data_root / "models/yolo-fastest-1.1.conv.109"
    command = darknet(
        "init", write_dataset(data_root, "voc", tmp_path / "voc"), "-model", "yolo-fastest", "-weights", backbone
    )
    score = parse_last_map(darknet(*shlex.split(command.stdout)[1:], "-seed", 1).stdout)
    print("mAP@0.5:", score)
    assert score >= 0.82


@pytest.mark.parametrize("label_format", ["darknet", "coco"])
def test_init_imports_100000_images_with_repeated_names_in_30_seconds(darknet, tmp_path, label_format):
    source = tmp_path / "set"
    source.mkdir()
    Image.new("RGB", (8, 8)).save(tmp_path / "a.jpg")
    image_bytes = (tmp_path / "a.jpg").read_bytes()
    names = [f"s{sequence}/images/{frame}.jpg" for sequence in range(5000) for frame in range(20)]
    for i, name in enumerate(names):
        write_or_link(source / name, image_bytes)
        if label_format == "darknet":
            write_or_link((source / name.replace("images", "labels")).with_suffix(".txt"), f"0 .5 .5 .{i + 1} .5")
    if label_format == "darknet":
        (source / "train.txt").write_text("".join(f"C:/data/{name}\n" for name in names))
    else:
        images = [{"id": i, "file_name": name, "width": 8, "height": 8} for i, name in enumerate(names)]
        boxes = [{"image_id": i, "category_id": 1, "bbox": [0, 0, 2 + i % 5, 2 + i % 3]} for i in range(len(names))]
        categories = [{"id": 1, "name": "a"}]
        (source / "a.json").write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    log = darknet("init", source).stderr
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    user_seconds, system_seconds = after.ru_utime - before.ru_utime, after.ru_stime - before.ru_stime
    print("User and system CPU seconds:", user_seconds, system_seconds)
    assert "Boxes: 100000 found, 100000 imported" in log
    assert user_seconds + system_seconds < 30


def test_a_blood_cell_classifier_reaches_the_expected_accuracy(darknet, data_root, tmp_path):
    names, lists = ["RBC", "WBC", "Platelets"], {"train": [[], [], []], "valid": [[], [], []]}
    for split, image, rows in read_bccd(data_root):
        source_image = Image.open(image)
        for number, row in enumerate(rows):
            path = tmp_path / f"{image.stem}_{number}_{names[int(row[0])]}.png"
            source_image.crop(to_pixel_corners(row)).resize((40, 40)).save(path)
            lists[split][int(row[0])].append(f"{path.name}\n")
    max_class_size = max(map(len, lists["train"]))
    (tmp_path / "train").write_text(
        "".join("".join(class_paths) * (max_class_size // len(class_paths)) for class_paths in lists["train"])
    )
    (tmp_path / "valid").write_text("".join(map("".join, lists["valid"])))
    (tmp_path / "labels").write_text("\n".join(names))
    (tmp_path / "my.data").write_text("train=train\nvalid=valid\nlabels=labels")
    cfg = "[net] width=32 height=32 channels=3 batch=32 max_batches=1500 learning_rate=.03 policy=poly max_crop=40 angle=20"
    cfg += "".join(
        f" [conv] filters={n} size=3 pad=1 batch_normalize=1 activation=leaky [maxpool] stride=2" for n in (16, 32, 64)
    )
    (tmp_path / "net.cfg").write_text(
        f"{cfg} [avgpool] [connected] output=3 activation=linear [softmax]".replace(" ", "\n")
    )
    darknet("classifier", "train", "my.data", "net.cfg", "-seed", 1)
    text = darknet("classifier", "valid", "my.data", "net.cfg", "backup/net_final.weights").stdout
    print(*text.splitlines()[-4:], sep="\n")
    assert float(text.split()[-1]) >= 0.95


def test_dataset_validation_memory_scales_linearly(model, shapes, tmp_path):
    """Also prints the run time. The images and labels are hard links to a few files."""
    source_directory = shutil.copytree(shapes / "train", tmp_path / "sources")  # links cannot cross file systems
    sources, measurements = sorted(source_directory.glob("*.jpg")), []
    for first, end in ((0, 100_000), (100_000, 1_000_000)):
        for i in range(first, end):
            if i % 1000 == 0:
                (tmp_path / str(i // 1000)).mkdir()
            for extension in (".jpg", ".txt"):
                os.link(f"{str(sources[i % len(sources)])[:-4]}{extension}", f"{tmp_path}/{i // 1000}/{i}{extension}")
        (tmp_path / "list").write_text("".join(f"{i // 1000}/{i}.jpg\n" for i in range(end)))
        (tmp_path / "my.data").write_text("train=list")
        measurements.append(measure_seconds_and_mebibytes("detector", "check", "my.data", model[1], cwd=tmp_path))
    print("Seconds and MiB for 100,000 and 1,000,000 images:", measurements)
    assert measurements[1][1] < 11 * measurements[0][1]
