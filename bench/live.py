#!/usr/bin/env python3
"""Compares the frame rate of `detector demo` with the CPU time of its stages, and measures it with stalled clients.

Usage, from the project's root: NIGHTJAR_TEST_DATA=../shared bench/live.py
Needs ffmpeg, which times decoding and encoding alone with the libraries that OpenCV uses.
"""

import os
import socket
import statistics
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

from common import DARKNET, DATA, print_table, run_command

PLAY_COUNT = 3
FRAME_COUNT = PLAY_COUNT * 377  # car-detection.mp4 has 377 frames
REPETITIONS, CORE_COUNT = 5, len(os.sched_getaffinity(0))
MODEL = DATA / "models/yolo-fastest-1.1.cfg", DATA / "models/yolo-fastest-1.1.weights"
DEMO = DARKNET, "detector", "demo", "cfg/coco.data", *MODEL, "-dont_show", "-device", "cpu"


def measure_on_all_cores(measure: Callable[[], float]) -> float:
    """SMT siblings slow each other down, so a stage is timed on all cores concurrently, as in the pipeline."""
    with ThreadPoolExecutor(CORE_COUNT) as pool:
        return statistics.mean(pool.map(lambda _: measure(), range(CORE_COUNT)))


def measure_cpu_ms_per_frame(*args: object) -> float:
    command = "ffmpeg", "-benchmark", "-threads", 1, "-filter_threads", 1, *args, "-f", "null", "-"
    return measure_on_all_cores(
        lambda: 1000 * sum(run_command(*command).find_numbers(r"[us]time=([\d.]+)s")) / FRAME_COUNT
    )


def measure_fps(*args: object) -> float:
    return run_command(*DEMO, *args).find_numbers(r"seconds, ([\d.]+) FPS")[0]


def measure_fps_with_clients(video: Path, client_count: int) -> float:
    """Half of the clients request MJPEG and half JSON. They connect, stall for a second, disconnect and repeat."""
    # Binding to port 0 finds two free ports, which are released for the demo to use.
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        ports = first.getsockname()[1], second.getsockname()[1]
    stopped = threading.Event()

    def run_stalled_clients() -> None:
        while not stopped.wait(0.02):
            with suppress(OSError), ExitStack() as stack:
                for i in range(client_count):
                    client = stack.enter_context(socket.create_connection(("127.0.0.1", ports[i % 2])))
                    client.sendall(b"GET / HTTP/1.0\r\n\r\n")
                time.sleep(1)

    threading.Thread(target=run_stalled_clients).start()
    try:
        return measure_fps(video, "-mjpeg_port", ports[0], "-json_port", ports[1])
    finally:
        stopped.set()


def measure_once(video: Path) -> dict[str, float]:
    """The decoding and encoding times include color conversion."""
    output_path = video.with_name("out.avi")
    decoding_ms = measure_cpu_ms_per_frame("-i", video, "-pix_fmt", "bgr24")
    encoder = "-vf", "format=bgr24", "-c:v", "mpeg4", "-q:v", 3, "-threads", 1
    encoding_ms = measure_cpu_ms_per_frame("-i", video, *encoder) - decoding_ms
    network_ms = measure_on_all_cores(
        lambda: 1000 / measure_fps(video, "-benchmark", "-time_limit_sec", 3, "-threads", 1)
    )
    max_fps = 1000 * CORE_COUNT / (decoding_ms + network_ms + encoding_ms)
    measured_fps = measure_fps(video, "-out_filename", output_path, "-json_file_output", video.with_name("out.json"))
    return {
        "Decoding, ms": decoding_ms,
        "Network on one thread, ms": network_ms,
        "Encoding, ms": encoding_ms,
        "Upper bound from these times, FPS": max_fps,
        "Measured FPS": measured_fps,
        "Measured FPS / upper bound": measured_fps / max_fps,
        "FPS with 20 stalled clients / FPS with none": measure_fps_with_clients(video, 20)
        / measure_fps_with_clients(video, 0),
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        video = Path(directory) / "cars.mp4"
        run_command(
            "ffmpeg",
            "-stream_loop",
            PLAY_COUNT - 1,
            "-i",
            DATA / "data/video/car-detection.mp4",
            "-c",
            "copy",
            "-an",
            video,
        )
        repetitions = [measure_once(video) for _ in range(REPETITIONS)]
    columns = {name: [metrics[name] for metrics in repetitions] for name in repetitions[0]}
    rows = [
        [name, *(f"{statistic(values):.2f}" for statistic in (statistics.median, min, max))]
        for name, values in columns.items()
    ]
    print_table("Live detection", ["", "Median", "Min", "Max"], rows)


if __name__ == "__main__":
    main()
