"""Tracking accuracy by py-motmetrics, RTSP latency, the preview page in a browser, and a soak test."""

import os
import re
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from conftest import BUILD, edit_cfg, run_command
from darknet_process import DarknetProcess, wait_until
from live_helpers import (
    decode_frame_number,
    find_free_port,
    get_coco_model,
    get_status,
    needs_video,
    run_ffmpeg,
    send_request,
)
from PIL import Image
from selenium import webdriver

pytestmark = needs_video
TEST_DIRECTORY = Path(__file__).parent


def test_track_ids_persist_through_crossings_noise_and_occlusion(tmp_path):
    run_command(sys.executable, "-m", "venv", tmp_path)
    run_command(tmp_path / "bin/pip", "install", "motmetrics", "numpy<2")  # motmetrics 1.4 calls numpy.asfarray
    env = os.environ | {"PYTHONPATH": str(BUILD / "python")}
    scores = run_command(tmp_path / "bin/python", "-B", TEST_DIRECTORY / "evaluate_tracking.py", *range(1, 11), env=env)
    print("IDF1:", scores)
    assert min(map(float, scores.split())) >= 0.9


@contextmanager
def serve_rtsp(port, start):
    command = [sys.executable, "-B", TEST_DIRECTORY / "rtsp_server.py", str(port), str(start)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            assert server.stdout.readline() == b"ready\n"
            yield
        finally:
            server.kill()


def test_rtsp_latency_is_bounded_with_a_slow_model(data_root, tmp_path):
    data, cfg, weights = get_coco_model(data_root, "yolo-fastest-1.1-xl")
    slow_cfg = edit_cfg(cfg, tmp_path / "slow.cfg", width=1280, height=1280)
    port, start, wall_start = find_free_port(), time.monotonic(), time.time()
    args = "detector", "demo", data, slow_cfg, weights, f"rtsp://me:secret@127.0.0.1:{port}/live", "-threads", 1
    with ExitStack() as stack:
        with serve_rtsp(port, start):
            run = stack.enter_context(DarknetProcess([*args, "-prefix", "p", "-dontdraw_bbox"], tmp_path))
            wait_until(lambda: "Objects:" in run.stdout)
            time.sleep(120)
        wait_until(lambda: "reconnecting" in run.stderr)
        time.sleep(3)
        before, restarted = run.stdout.count("Objects:"), time.monotonic() - start
        with serve_rtsp(port, start):
            wait_until(lambda: run.stdout.count("Objects:") > before + 20)
            run.send_sigint()
            run.wait_for_exit(130)
    frame_paths = sorted(tmp_path.glob("p_*"))
    capture_times = np.array([decode_frame_number(Image.open(path)) / 25 for path in frame_paths])
    write_times = np.array([path.stat().st_mtime - wall_start for path in frame_paths])
    latencies, inference_seconds = write_times - capture_times, np.median(np.diff(write_times))
    first, last = np.median(latencies[: before // 4]), np.median(latencies[3 * before // 4 : before])
    print(f"Inference {inference_seconds:.3f} s; latency {first:.3f} s to {last:.3f} s, max {latencies.max():.3f} s")
    assert inference_seconds > 1 / 25
    assert last < first + 0.05
    assert latencies.max() < 2 * inference_seconds + 0.2
    assert (np.diff(capture_times) > 0).all()
    assert capture_times[before] > restarted
    assert "secret" not in run.stdout + run.stderr


def start_browser():
    """Starts headless Chromium, which resolves no host but 127.0.0.1."""
    options = webdriver.ChromeOptions()
    for flag in ("headless", "no-sandbox", "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"):
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options=options, service=webdriver.chrome.service.Service("/usr/bin/chromedriver"))


def test_a_browser_renders_the_page_with_escaped_class_names(data_root, tmp_path):
    name, port = "<b>car</b> & <script>co", find_free_port()
    (tmp_path / "my.names").write_text(f"{name}\n" * 80)
    (tmp_path / "my.data").write_text("classes=80\nnames=my.names\n")
    run_ffmpeg("-ss", 6.4, "-i", data_root / "data/video/car-detection.mp4", "-frames:v", 1, tmp_path / "car.png")
    args = "detector", "demo", "my.data", *get_coco_model(data_root, "yolo-fastest-1.1-xl")[1:], "car.png", "-benchmark"
    with (
        DarknetProcess([*args, "-web", port, "-time_limit_sec", 100, "-threads", 1], tmp_path) as run,
        start_browser() as page,
    ):
        wait_until(lambda: "Objects:" in run.stdout)
        page.get(f"http://127.0.0.1:{port}/")
        wait_until(lambda: page.execute_script("return video.naturalWidth") == 768)
        wait_until(lambda: page.execute_script("return rows.textContent") == f"ClassCount{name}1")
        page.find_element("id", "threshold").send_keys(webdriver.Keys.END)
        wait_until(lambda: page.execute_script("return rows.textContent") == "ClassCount")
        assert get_status(port)["threshold"] == 1
        assert page.get_log("browser") == []
        run.send_sigint()
        wait_until(lambda: page.execute_script("return state.textContent") == "Not running")


def test_memory_is_constant_over_50000_frames(data_root, tmp_path):
    run_ffmpeg(
        "-stream_loop",
        132,
        "-i",
        data_root / "data/video/car-detection.mp4",
        "-c",
        "copy",
        "-an",
        tmp_path / "long.mp4",
    )
    web_port, json_port = find_free_port(), find_free_port()
    args = (
        "detector",
        "demo",
        *get_coco_model(data_root),
        "long.mp4",
        "-track",
        "-detect_every",
        2,
        "-out_filename",
        "a.avi",
    )
    with DarknetProcess(
        [*args, "-json_file_output", "a.json", "-web", web_port, "-json_port", json_port], tmp_path
    ) as run:
        wait_until(lambda: "Objects:" in run.stdout)
        samples = []
        while (frame := get_status(web_port)["frame"]) < 48_000:
            clients = [send_request(web_port, "/video") for _ in range(10)] + [
                send_request(json_port) for _ in range(10)
            ]
            time.sleep(1.5)
            status = Path(f"/proc/{run.process.pid}/status").read_text()
            samples.append((frame, int(re.search(r"RssAnon:\s+(\d+)", status)[1]) / 1024))
            for client in clients:
                client.close()
            time.sleep(0.5)
        run.wait_for_exit()
    early, late = (
        np.median([size for frame_number, size in samples if low <= frame_number < low + 10_000])
        for low in (8000, 38_000)
    )
    print("MiB:", *(f"{size:.0f}" for _, size in samples))
    print(f"Memory: {early:.1f} MiB early, {late:.1f} MiB late")
    assert "50141 frames in" in run.stderr
    assert late < 1.05 * early
