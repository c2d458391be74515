#!/usr/bin/env python3
"""Measures the overhead of each interface, from pixels to final boxes, over the engine alone.

Usage, from the project's root: NIGHTJAR_TEST_DATA=../shared bench/interfaces.py. Needs: pip install numpy pillow
"""

import importlib
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from common import BUILD, DATA, print_table, run_command

sys.path.append(str(BUILD / "python"))
nightjar, np, pillow = map(importlib.import_module, ("nightjar", "numpy", "PIL.Image"))
MODEL = [DATA / f"models/yolo-fastest-1.1.{extension}" for extension in ("cfg", "weights")]


def measure_python_overhead(image_path: Path) -> float:
    """Returns the ratio of the Python call's time to that of the C call that it wraps."""
    detector, pixels, c = nightjar.Detector(*MODEL), np.asarray(pillow.open(image_path)), nightjar._library
    image, _owner = nightjar._images.to_c_image(pixels, bgr=False)
    calls: list[Callable[[], object]] = [
        lambda: detector(pixels),
        lambda: c.free_results(c.detect(detector._model.handle, image, 1, None)),
    ]
    times: list[list[float]] = [[], []]
    for iteration in range(3000):
        start = time.perf_counter()
        calls[iteration % 2]()
        times[iteration % 2].append(time.perf_counter() - start)
    return statistics.median(times[0]) / statistics.median(times[1])


def main() -> None:
    run_command("cmake", "--build", BUILD, "--target", "bench_interfaces")
    source = pillow.open(min((DATA / "data/coco74/images").glob("*.jpg")))
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        for size in ((320, 320), (640, 480), (1920, 1080)):
            source.resize(size).save(image_path := Path(directory) / "image.png")
            text = run_command(BUILD / "bench_interfaces", *MODEL, image_path).output
            times = {name: float(ms) for name, ms in re.findall(r"(.+): (.+)", text)}
            times["Python"] = times["nightjar.h"] * measure_python_overhead(image_path)
            engine = times.pop("Engine")
            rows.append(
                [f"{size[0]}x{size[1]}", f"{engine:.2f}", *(f"{ms / engine - 1:+.1%}" for ms in times.values())]
            )
    print_table("Pixels to boxes with yolo-fastest-1.1", ["Image", "Engine, ms", *times], rows)


if __name__ == "__main__":
    main()
