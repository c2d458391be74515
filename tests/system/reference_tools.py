"""Compares `darknet coco` with pycocotools, and exported models in ONNX Runtime and OpenVINO with Nightjar.

Usage: reference_tools.py BUILD coco GROUND_TRUTH RESULTS | BUILD onnx SHARED CASE...
                          | BUILD half|int8 SHARED CFG WEIGHTS
"""

import contextlib
import importlib
import io
import json
import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import openvino
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

DARKNET = Path(sys.argv.pop(1)) / "darknet"


def compare_coco_metrics(ground_truth_path, results_path):
    start = time.perf_counter()
    text = subprocess.check_output([DARKNET, "coco", ground_truth_path, results_path], text=True)
    middle = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        ground_truth = COCO(ground_truth_path)
        evaluator = COCOeval(ground_truth, ground_truth.loadRes(results_path), "bbox")
        evaluator.evaluate()
        evaluator.accumulate()
        evaluator.summarize()
    actual = np.array(re.findall(r"= (-?[\d.]+)\n", text), float)
    return {"error": np.abs(actual - evaluator.stats).max(), "seconds": [middle - start, time.perf_counter() - middle]}


def run_export(cfg, weights, image, *flags):
    subprocess.run([DARKNET, "export", cfg, weights, "m.onnx", *flags], check=True, capture_output=True)
    onnx.checker.check_model("m.onnx", full_check=True)
    return onnxruntime.InferenceSession("m.onnx").run(None, {"images": np.stack([1 - image, image])})


def measure_export_error(data_root, name):
    """Returns the maximum absolute error of the export of a conformance.py case, at index 1 of a batch of two."""
    sys.path.append(f"{data_root}/tools")
    conformance = importlib.import_module("conformance")
    case = np.load(f"{data_root}/reference/forward/{name}.npz")
    conformance.write_model(case, "m")
    half_outputs = run_export("m.cfg", "m.weights", conformance.image(case["shape"]), "-precision", "half")
    assert all(np.isfinite(output).all() for output in half_outputs), name
    outputs = run_export("m.cfg", "m.weights", conformance.image(case["shape"]))
    count, expected = conformance.predict(str(DARKNET.with_name("libdarknet.so")), case)
    if len(outputs) == 1:
        values = outputs[0][1].ravel()[:: count // 2000 + 1]
        return float(np.abs((np.log(values) if case["softmax"] else values) - expected).max())
    boxes, scores = (output[1][np.linspace(0, count - 1, 200).astype(int)] for output in outputs)
    return float(
        np.abs(np.hstack([boxes[:, :2], np.log(boxes[:, 2:]), scores[:, :8]]) - np.delete(expected, 4, 1)).max()
    )


def measure_nms_export_error(data_root):
    """Returns the maximum absolute error of an export with trained weights and NMS, on a COCO image."""
    sys.path.append(str(DARKNET.with_name("python")))
    Path("m.cfg").write_text(
        Path(f"{data_root}/models/yolo-fastest-1.1.cfg").read_text().replace("greedynms", "default")
    )
    weights, names = f"{data_root}/models/yolo-fastest-1.1.weights", f"{data_root}/models/coco.names"
    source_image = Image.open(sorted(Path(data_root).glob("data/coco74/images/*.jpg"))[2])
    pixels = np.asarray(source_image.convert("RGB").resize((320, 320)))
    detections = importlib.import_module("nightjar").Detector("m.cfg", weights)(pixels, threshold=0.05)
    image = pixels.transpose(2, 0, 1) / np.float32(255)
    (rows,) = run_export("m.cfg", weights, image, "-nms", "-thresh", "0.05", "-names", names)
    assert json.loads(onnx.load("m.onnx").metadata_props[0].value)[:2] == ["person", "bicycle"]
    rows = np.array(sorted(rows[rows[:, 0] == 1, 1:], key=lambda row: -row[1]))
    center_boxes = np.hstack([detections.xywh[:, :2] + detections.xywh[:, 2:] / 2, detections.xywh[:, 2:]]) / 320
    assert len(rows) > 3
    return float(np.abs(rows - np.column_stack([detections.class_ids, detections.scores, center_boxes])).max())


def resize_image(path, width, height):
    """Returns a batch of one image, resized as Darknet does: bilinearly, with aligned corners."""
    image = np.asarray(Image.open(path).convert("RGB"), np.float32).transpose(2, 0, 1) / 255
    for axis, size in ((2, width), (1, height)):
        position = np.linspace(0, image.shape[axis] - 1, size)
        weight = (position % 1).reshape([-1 if i == axis else 1 for i in range(3)])
        low, high = (image.take(rounded.astype(int), axis) for rounded in (np.floor(position), np.ceil(position)))
        image = low + (high - low) * weight
    return image[None].astype(np.float32)


def measure_export_ap(precision, data_root, cfg, weights):
    """Returns the COCO AP on coco74 of Nightjar at `precision`, and of its export in two other engines."""

    def run_and_parse_ap(*args):
        return float(re.search(r"= ([\d.]+)\n", subprocess.check_output([DARKNET, *args], text=True))[1])

    Path("m.cfg").write_text(Path(cfg).read_text().replace("greedynms", "default"))
    flags = "-precision", precision, "-nms", "-thresh", "0.001", "-iou_thresh", "0.6"
    subprocess.run([DARKNET, "export", "m.cfg", weights, "m.onnx", *flags], check=True, capture_output=True)
    onnx.checker.check_model("m.onnx", full_check=True)
    session = onnxruntime.InferenceSession("m.onnx")
    compiled_model = openvino.compile_model("m.onnx", "CPU")
    engines = {"onnxruntime": lambda x: session.run(None, {"images": x})[0], "openvino": lambda x: compiled_model(x)[0]}
    annotations_path = f"{data_root}/data/coco74/instances.json"
    annotations = json.loads(Path(annotations_path).read_text())
    category_ids = sorted(category["id"] for category in annotations["categories"])
    height, width = session.get_inputs()[0].shape[2:]
    Path("m.data").write_text(f"names={data_root}/models/coco.names\nvalid={data_root}/data/coco74/images\n")
    map_args = "detector", "map", "m.data", "m.cfg", weights, "-annotations", annotations_path, "-precision", precision
    aps = {"nightjar": run_and_parse_ap(*map_args)}
    for name, run_engine in engines.items():
        results = []
        for image in annotations["images"]:
            size = np.array([image["width"], image["height"]])
            for row in run_engine(resize_image(f"{data_root}/data/coco74/images/{image['file_name']}", width, height)):
                low, high = (np.clip(row[3:5] + side * row[5:], 0, 1) * size for side in (-0.5, 0.5))
                ids = {"image_id": image["id"], "category_id": category_ids[int(row[1])]}
                results.append(ids | {"score": float(row[2]), "bbox": [*low.tolist(), *(high - low).tolist()]})
        Path("results.json").write_text(json.dumps(results))
        aps[name] = run_and_parse_ap("coco", annotations_path, "results.json")
    return aps


if sys.argv[1] in ("half", "int8"):
    print(json.dumps(measure_export_ap(*sys.argv[1:])))
elif sys.argv[1] == "coco":
    print(json.dumps(compare_coco_metrics(*sys.argv[2:])))
else:
    errors = {name: measure_export_error(sys.argv[2], name) for name in sys.argv[3:]}
    print(json.dumps(errors | {"yolo-fastest": measure_nms_export_error(sys.argv[2])}))
