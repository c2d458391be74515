#!/usr/bin/env python3
"""Baseline measurements for compare.py, each in a separate process. Times exclude Python's startup and imports.

baselines.py boxes CFG WEIGHTS SIDE THRESHOLD LIST   OpenCV's milliseconds from a JPEG file to boxes
baselines.py start ONNX SIDE                         OpenVINO's seconds from loading to the first float32 result
baselines.py errors CFG WEIGHTS ONNX SIDE IMAGE      maximum relative RMS error of a 16-bit head: Nightjar, OpenVINO
"""

import ctypes
import importlib
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from common import BUILD, DARKNET, run_command

np = importlib.import_module("numpy")


def time_opencv_detection(cfg: str, weights: str, side: str, threshold: str, list_path: str) -> None:
    cv2 = importlib.import_module("cv2")
    net = cv2.dnn.readNetFromDarknet(cfg, weights)
    heads, min_score = net.getUnconnectedOutLayersNames(), float(threshold)

    def detect(path: str) -> None:
        net.setInput(cv2.dnn.blobFromImage(cv2.imread(path), 1 / 255, (int(side), int(side)), swapRB=True))
        # A row is center x, center y, width, height, objectness and the class scores.
        rows = np.concatenate([head[head[:, 4] > min_score] for head in net.forward(heads)])
        kept, classes = np.nonzero(rows[:, 5:] > min_score)
        top_left_boxes = np.hstack([rows[kept, :2] - rows[kept, 2:4] / 2, rows[kept, 2:4]])
        cv2.dnn.NMSBoxesBatched(
            top_left_boxes.tolist(), rows[kept, 5 + classes].tolist(), classes.tolist(), min_score, 0.45
        )

    paths = Path(list_path).read_text().splitlines()
    detect(paths[0])
    begin = time.perf_counter()
    for path in paths:
        detect(path)
    print("result", 1000 * (time.perf_counter() - begin) / len(paths))


def run_openvino(onnx_path: str, precision: str, image: object) -> list[Any]:
    settings = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision}
    return list(importlib.import_module("openvino").Core().compile_model(onnx_path, "CPU", settings)([image]).values())


def time_openvino_startup(onnx_path: str, side: str) -> None:
    importlib.import_module("openvino")
    begin = time.perf_counter()
    run_openvino(onnx_path, "f32", np.zeros([1, 3, int(side), int(side)], np.float32))
    print("result", time.perf_counter() - begin)


def measure_half_errors(cfg: str, weights: str, onnx_path: str, side: str, path: str) -> None:
    cv2 = importlib.import_module("cv2")
    image = cv2.dnn.blobFromImage(cv2.imread(path), 1 / 255, (int(side), int(side)), swapRB=True)
    library = ctypes.CDLL(str(BUILD / "libdarknet.so"))
    library.load_network_custom.restype = ctypes.c_void_p
    library.network_predict_ptr.restype = ctypes.POINTER(ctypes.c_float)
    # The library returns only the last layer's output, so the cfg is truncated before each head.
    first, *rest = Path(cfg).read_text().split("[yolo]")
    texts = ["[yolo]".join([first, *rest[:count]]) for count in range(len(rest))]
    truncated_cfg, truncated_weights = Path(cfg).with_suffix(".truncated"), Path(cfg).with_suffix(".part")
    reference_heads = run_openvino(onnx_path, "f32", image)
    os.environ["DARKNET_PRECISION"] = "half"
    nightjar_heads = []
    for text, head in zip(texts, reference_heads, strict=True):
        truncated_cfg.write_text(text)
        layer_count = len(re.findall(r"^\[", text, re.MULTILINE)) - 1
        run_command(DARKNET, "partial", cfg, weights, truncated_weights, layer_count)
        net = ctypes.c_void_p(library.load_network_custom(bytes(truncated_cfg), bytes(truncated_weights), 0, 1))
        nightjar_heads.append(np.ctypeslib.as_array(library.network_predict_ptr(net, image.ctypes), head.shape))
    for heads in (nightjar_heads, run_openvino(onnx_path, "bf16", image)):
        max_error = max(
            np.linalg.norm(actual - expected) / np.linalg.norm(expected)
            for actual, expected in zip(heads, reference_heads, strict=True)
        )
        print("result", max_error)


if __name__ == "__main__":
    JOBS: dict[str, Callable[..., None]] = {
        "boxes": time_opencv_detection,
        "start": time_openvino_startup,
        "errors": measure_half_errors,
    }
    JOBS[sys.argv[1]](*sys.argv[2:])
