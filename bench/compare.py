#!/usr/bin/env python3
"""Benchmarks Nightjar against other frameworks on the CPU, and prints the tables of docs/performance.md.

Usage, from the project's root: NIGHTJAR_TEST_DATA=../shared bench/compare.py [TABLE...]
Tables: forward, int8, boxes, directories, training, start, errors.
Needs: pip install numpy pillow onnx openvino nncf 'opencv-python<5' torch
"""

import importlib
import os
import re
import statistics
import sys
import tempfile
import time
from functools import cache
from importlib.metadata import version
from pathlib import Path

from common import (
    BATCH_SIZE,
    BUILD,
    DARKNET,
    DATA,
    ProcessResult,
    copy_cfg,
    create_working_directory,
    print_table,
    run_command,
    run_tool,
)

MODELS = [("yolo-fastest-1.1", 320), ("yolov4-tiny", 416), ("yolov7-tiny", 416), ("yolov4", 416)]
# Only the forward and int8 tables include these.
HELD_OUT_MODELS = [("yolov4-csp", 416), ("yolov4-csp-swish", 448)]
IMAGES = sorted((DATA / "data/coco74/images").glob("*.jpg"))
SCRATCH = tempfile.TemporaryDirectory()
WORK = create_working_directory(Path(SCRATCH.name))


class Model:
    """A cfg at one input size, with its published weights or seeded random ones, and its ONNX export."""

    def __init__(self, name: str, side: int) -> None:
        self.title, self.side = f"{name}, {side}", side
        self.cfg = copy_cfg(name, WORK.parent, width=side, height=side)
        self.weights, self.onnx_path = self.cfg.with_suffix(".weights"), self.cfg.with_suffix(".onnx")
        self.threshold = 0.25
        if (published_weights := DATA / f"models/{name}.weights").exists():
            self.weights.symlink_to(published_weights)  # the calibration file is written beside the link
        else:
            self.threshold = 0.5  # random weights score near 0.25
            run_tool("torchnet.py", "weights", self.cfg, self.weights, IMAGES[0])
        run_tool("torchnet.py", "onnx", self.cfg, self.weights, self.onnx_path)

    def detect(self, images: list[Path]) -> ProcessResult:
        (WORK / "list").write_text("".join(f"{image}\n" for image in images))
        args = [DATA / "data/coco74/coco74.data", self.cfg, self.weights, "-dont_show", "-thresh", self.threshold]
        return run_command(DARKNET, "detector", "test", *args, cwd=WORK, stdin_path=WORK / "list")

    def measure_milliseconds_per_image(self, images: list[Path]) -> float:
        startup_seconds = self.detect(images[:1]).seconds
        return 1000 * (self.detect(images[:1] + images).seconds - startup_seconds) / len(images)


load_model = cache(Model)


def run_baseline(*args: object) -> ProcessResult:
    return run_command(sys.executable, Path(__file__).with_name("baselines.py"), *args)


def print_forward_table() -> None:
    rows, ratios = [], []
    for model in (load_model(*case) for case in MODELS + HELD_OUT_MODELS):
        rows.append([model.title])
        for precision, engine in (("float", "openvino-f32"), ("half", "openvino")):
            args = [model.cfg, model.weights, f"ours={BUILD}/libdarknet.so", f"{engine}={model.onnx_path}"]
            timings = run_tool("time_peers.py", *args, DARKNET_PRECISION=precision)
            nightjar, baseline = timings.find_numbers(r"^\S+ +([\d.]+)")
            bench = run_command(DARKNET, "bench", model.cfg, "-batch", 0, "-seconds", 0, "-precision", precision)
            gflops = 1000 * bench.find_numbers(r"([\d.]+) GFLOP per image")[0] / nightjar
            peak_fraction = gflops / bench.find_numbers(r"peak (\d+)")[0]
            rows[-1] += [f"{nightjar:.2f} ({peak_fraction:.0%})", f"{baseline:.2f} ({baseline / nightjar:.2f}x)"]
            ratios.append(baseline / nightjar)
    means = [f"{statistics.geometric_mean(ratios[first::2]):.2f}x" for first in (0, 1)]
    headings = ["Model", "Float32", "OpenVINO float32", "16 bits", "OpenVINO bfloat16"]
    print_table("Forward pass, ms", headings, [*rows, ["Geometric mean", "", means[0], "", means[1]]])


def print_int8_table() -> None:
    """Neither engine keeps sensitive layers in floating point, since random weights have no accuracy to measure."""
    (WORK / "calibration").write_text("".join(f"{image}\n" for image in IMAGES[:4]))
    (WORK / "calibration.data").write_text("valid=calibration")
    rows, ratios = [], []
    for model in (load_model(*case) for case in MODELS + HELD_OUT_MODELS):
        peer_path = model.cfg.with_suffix(".xml")
        run_tool("quantize_peer.py", model.onnx_path, peer_path)
        run_command(DARKNET, "calibrate", "calibration.data", model.cfg, model.weights, "-max_loss", 1, cwd=WORK)
        args = [model.cfg, model.weights, f"ours={BUILD}/libdarknet.so", f"openvino={peer_path}"]
        nightjar, baseline = run_tool("time_peers.py", *args, DARKNET_PRECISION="int8").find_numbers(r"^\S+ +([\d.]+)")
        rows.append([model.title, f"{nightjar:.2f}", f"{baseline:.2f} ({baseline / nightjar:.2f}x)"])
        ratios.append(baseline / nightjar)
    rows.append(["Geometric mean", "", f"{statistics.geometric_mean(ratios):.2f}x"])
    print_table("Forward pass, ms", ["Model", "INT8", "OpenVINO INT8"], rows)


def print_boxes_table() -> None:
    def measure_once(model: Model, images: list[Path]) -> tuple[float, float]:
        nightjar = model.measure_milliseconds_per_image(images)
        args = [model.cfg, model.weights, model.side, model.threshold, WORK / "list"]
        return nightjar, run_baseline("boxes", *args).find_numbers(r"^result (.+)")[0]

    rows = []
    for case, images in zip(MODELS, (IMAGES * 4, IMAGES, IMAGES, IMAGES[:12]), strict=True):
        nightjar, baseline = map(
            statistics.median, zip(*(measure_once(load_model(*case), images) for _ in range(3)), strict=True)
        )
        rows.append([load_model(*case).title, f"{nightjar:.2f}", f"{baseline:.2f} ({baseline / nightjar:.1f}x)"])
    print_table("JPEG file to boxes, ms", ["Model", "Nightjar", "OpenCV DNN"], rows)


def print_directories_table() -> None:
    """The bound is one thread's time to decode an image and to run the network, divided by the core count."""
    pillow = importlib.import_module("PIL.Image")

    def measure_once(model: Model, images: list[Path]) -> tuple[float, float, float]:
        start = time.perf_counter()
        for image in IMAGES:
            pillow.open(image).load()
        decode_ms = 1000 * (time.perf_counter() - start) / len(IMAGES)
        bench = run_command(DARKNET, "bench", model.cfg, model.weights, "-batch", 0, "-seconds", 1, "-threads", 1)
        bound_ms = (bench.find_numbers(r"^Inference: ([\d.]+)")[0] + decode_ms) / len(os.sched_getaffinity(0))
        image_ms = model.measure_milliseconds_per_image(images)
        return image_ms, bound_ms, bound_ms / image_ms

    rows = []
    for case, images in zip(MODELS, (IMAGES * 10, IMAGES * 2), strict=False):
        measurements = (measure_once(load_model(*case), images) for _ in range(7))
        image_ms, bound_ms, fraction = map(statistics.median, zip(*measurements, strict=True))
        rows.append([load_model(*case).title, f"{image_ms:.2f}", f"{bound_ms:.2f}", f"{fraction:.0%}"])
    print_table("Long lists of images, ms", ["Model", "Per image", "Lower bound", "Fraction"], rows)


def print_training_table() -> None:
    def measure_once(cfg: Path) -> list[float]:
        """Returns Nightjar's images/s in both precisions, then PyTorch's, then Nightjar's peak memory."""
        runs = [
            run_command(DARKNET, "detector", "train", data_file, cfg, "-dont_show", "-precision", precision, cwd=WORK)
            for precision in ("float", "half")
        ]
        nightjar_throughputs = [
            BATCH_SIZE / statistics.median(result.find_numbers(r"([\d.]+) seconds")) for result in runs
        ]
        return [
            *nightjar_throughputs,
            *run_tool("torchnet.py", "train", cfg, BATCH_SIZE).find_numbers(r": ([\d.]+) images/s"),
            runs[0].peak_megabytes,
        ]

    data_file = WORK / "coco.data"
    data_file.write_text((DATA / "data/coco74/coco74.data").read_text().replace("valid =", "train ="))
    rows = []
    for name, side in MODELS[:2]:
        cfg = copy_cfg(name, WORK, width=side, height=side, batch=BATCH_SIZE, subdivisions=1, random=0, max_batches=10)
        medians = list(map(statistics.median, zip(*(measure_once(cfg) for _ in range(3)), strict=True)))
        rows.append([f"{name}, {side}"])
        for nightjar, baseline in zip(medians[:2], medians[2:4], strict=True):
            rows[-1] += [f"{nightjar:.1f}", f"{baseline:.1f} ({nightjar / baseline:.2f}x)"]
        rows[-1].append(f"{medians[4]:.0f}")
    headings = ["Model", "Float32", "PyTorch float32", "16 bits", "PyTorch bfloat16", "Peak MB, float32"]
    print_table("Training, images/s", headings, rows)


def print_start_table() -> None:
    model = load_model(*MODELS[3])
    repetitions = [(model.detect(IMAGES[:1]), run_baseline("start", model.onnx_path, model.side)) for _ in range(5)]
    nightjar = statistics.median(first.seconds for first, _ in repetitions)
    baseline = statistics.median(second.find_numbers(r"^result (.+)")[0] for _, second in repetitions)
    rows = [
        ["Seconds to the first result", f"{nightjar:.2f}", f"{baseline:.2f} ({baseline / nightjar:.1f}x)"],
        ["Peak MB", *(f"{result.peak_megabytes:.0f}" for result in repetitions[-1])],
    ]
    print_table("Start, in float32", [model.title, "Nightjar", "OpenVINO"], rows)


def print_errors_table() -> None:
    rows = []
    for model in (load_model(*case) for case in MODELS):
        errors = run_baseline("errors", model.cfg, model.weights, model.onnx_path, model.side, IMAGES[0]).find_numbers(
            r"^result (.+)"
        )
        rows.append([model.title, *(f"{error:.2%}" for error in errors)])
    print_table("Relative RMS error of the worst head", ["Model", "16 bits", "OpenVINO bfloat16"], rows)


def main() -> None:
    os.environ["DARKNET_DEVICE"] = "cpu"
    tables = {
        "forward": print_forward_table,
        "int8": print_int8_table,
        "boxes": print_boxes_table,
        "directories": print_directories_table,
        "training": print_training_table,
        "start": print_start_table,
        "errors": print_errors_table,
    }
    selected = [tables[name] for name in sys.argv[1:] or tables]
    print(
        *re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[:1],
        run_command(DARKNET, "version").output,
    )
    print(f"OpenVINO {version('openvino')}, PyTorch {version('torch')}")
    with SCRATCH:
        for print_selected_table in selected:
            print_selected_table()


if __name__ == "__main__":
    main()
