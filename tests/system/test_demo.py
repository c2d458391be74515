"""`detector demo`: input sources, output files and the window."""

import importlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, run_command, run_darknet
from darknet_process import DarknetProcess, wait_until
from live_helpers import (
    MockServer,
    decode_frame_number,
    find_free_port,
    get_coco_model,
    needs_http,
    needs_video,
    probe_video,
    run_ffmpeg,
)
from PIL import Image

pytestmark = needs_video
sys.path.insert(0, str(BUILD / "python"))
nightjar = importlib.import_module("nightjar")


@pytest.fixture(scope="module")
def car_video(data_root):
    return data_root / "data/video/car-detection.mp4"


@pytest.fixture(scope="module")
def demo_args(data_root):
    return "detector", "demo", *get_coco_model(data_root)


@pytest.fixture(scope="module")
def clip(car_video, tmp_path_factory):
    """Twenty frames with a car."""
    path = tmp_path_factory.mktemp("clip") / "a clip: 100%.mp4"
    run_ffmpeg("-ss", 5.6, "-i", car_video, "-frames:v", 20, "-an", "-preset", "ultrafast", path)
    return path


def read_json_frames(path):
    return json.loads(Path(path).read_text())


def to_pixel_box(detection):
    x, y, w, h = detection["relative_coordinates"].values()
    return [768 * (x - w / 2), 432 * (y - h / 2), 768 * w, 432 * h]


def test_every_frame_of_a_file_is_processed_and_matches_the_library(darknet, demo_args, car_video, data_root, tmp_path):
    result = darknet(*demo_args, car_video, "-out_filename", "out.avi", "-json_file_output", "out.json", "-ext_output")
    assert "No display is available" in result.stderr
    assert len(re.findall(r"Objects:\n\n(?:.+\n)*\nFPS:[\d.]+ \t AVG_FPS:[\d.]+\n", result.stdout)) == 377
    assert re.search(r"\ncar: \d+%\t\(left_x: +\d+ +top_y: +\d+ +width: +\d+ +height: +\d+\)\n", result.stdout)
    video = probe_video(tmp_path / "out.avi")
    assert (video["nb_read_frames"], video["r_frame_rate"], video["width"]) == ("377", "25/2", 768)
    frames = read_json_frames(tmp_path / "out.json")
    assert [frame["frame_id"] for frame in frames] == list(range(1, 378))
    assert sum(len(frame["objects"]) for frame in frames) > 50

    detector = nightjar.Detector(*get_coco_model(data_root)[1:])
    raw = run_ffmpeg("-i", car_video, "-fps_mode", "passthrough", "-pix_fmt", "bgr24", "-f", "rawvideo", "-")
    for frame, image in zip(frames, np.frombuffer(raw, np.uint8).reshape(-1, 432, 768, 3), strict=True):
        actual = sorted(frame["objects"], key=lambda detection: -detection["confidence"])
        rows = [
            [*to_pixel_box(detection), 1000 * detection["confidence"], detection["class_id"]] for detection in actual
        ]
        expected = np.asarray(detector(image, bgr=True)) * [1, 1, 1, 1, 1000, 1]
        np.testing.assert_allclose(np.reshape(rows, (-1, 6)), expected, atol=2e-3)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.mp4", "h264"), ("a b.MKV", "h264"), ("a.mov", "h264"), ("a.webm", "vp8")]
)
def test_the_extension_selects_the_codec(darknet, demo_args, clip, tmp_path, name, codec):
    darknet(*demo_args, clip, "-out_filename", name)
    assert [probe_video(tmp_path / name)[key] for key in ("codec_name", "nb_read_frames")] == [codec, "20"]


def test_frame_skipping_preserves_frame_numbers_and_duration(darknet, demo_args, clip, tmp_path):
    darknet(*demo_args, clip, "-s", 5, "-prefix", "p", "-out_filename", "a.avi", "-avgframes", 2, "-letter_box")
    assert sorted(path.name for path in tmp_path.glob("p_*")) == [f"p_{i:08}.jpg" for i in (1, 7, 13, 19)]
    assert probe_video(tmp_path / "a.avi")["nb_read_frames"] == "19"


def test_a_gstreamer_pipeline_is_a_valid_source(darknet, demo_args):
    if not list(Path("/usr/lib").glob("*/gstreamer-1.0/libgstvideotestsrc.so")):
        pytest.skip("needs gstreamer1.0-plugins-base")
    assert darknet(*demo_args, "videotestsrc num-buffers=7 ! videoconvert ! appsink").stdout.count("Objects:") == 7


def test_track_ids_persist_and_optical_flow_propagates_boxes(data_root, car_video, tmp_path):
    def run_tracking(*flags):
        args = "detector", "demo", *get_coco_model(data_root, "yolo-fastest-1.1-xl"), car_video, "-track", *flags
        run_darknet(*args, "-json_file_output", "out.json", "-mot_file", "out.txt", cwd=tmp_path)
        return [
            (frame["frame_id"], detection)
            for frame in read_json_frames(tmp_path / "out.json")
            for detection in frame["objects"]
        ]

    detections = run_tracking()
    rows = np.loadtxt(tmp_path / "out.txt", delimiter=",")
    expected = sorted(
        [number, detection["track_id"], *np.add(to_pixel_box(detection), [1, 1, 0, 0])]
        for number, detection in detections
    )
    np.testing.assert_allclose(sorted(rows[:, :6].tolist()), expected, atol=0.01)
    # The model assigns many different classes to cars seen from above, so tracks are counted by ID.
    assert sorted(np.bincount(rows[:, 1].astype(int)))[-4:] == pytest.approx([27, 45, 50, 51], abs=2)
    assert len(rows) < 180

    def get_center(detection):
        return np.multiply([*detection["relative_coordinates"].values()][:2], [768, 432])

    center_errors = [
        min(np.linalg.norm(get_center(detection) - get_center(other)) for other in same_frame)
        for number, detection in run_tracking("-detect_every", 5)
        if number % 5 == 0 and (same_frame := [other for frame, other in detections if frame == number])
    ]
    assert len(center_errors) > 8
    assert np.median(center_errors) < 12  # a car moves about 40 pixels in the four propagated frames


def test_a_stream_reconnects_with_new_frames_and_sigint_finalizes_the_outputs(demo_args, tmp_path):
    files = "-prefix", "p", "-dontdraw_bbox", "-out_filename", "a.mp4", "-json_file_output", "a.json"
    with (
        MockServer() as camera,
        DarknetProcess([*demo_args, f"http://me:secret@{camera.address}/?pwd=secret", *files], tmp_path) as run,
    ):
        wait_until(lambda: run.stdout.count("Objects:") > 5)
        camera.enabled = False
        wait_until(lambda: "reconnecting" in run.stderr)
        disconnect_frame = camera.get_frame_number()
        wait_until(lambda: camera.get_frame_number() > disconnect_frame + 25)
        before = run.stdout.count("Objects:")
        camera.enabled = True
        wait_until(lambda: run.stdout.count("Objects:") > before + 5)
        run.send_sigint()
        run.wait_for_exit(130)
    numbers = [decode_frame_number(Image.open(path)) for path in sorted(tmp_path.glob("p_*"))]
    assert numbers == sorted(numbers)
    assert numbers[before] > disconnect_frame + 25
    assert (
        len(read_json_frames(tmp_path / "a.json"))
        == len(numbers)
        <= int(probe_video(tmp_path / "a.mp4")["nb_read_frames"]) + 8
    )
    assert re.search(r"Reconnected .* after a gap of [\d.]+ seconds(.|\n)* (was|were) dropped", run.stderr)
    assert "secret" not in run.stdout + run.stderr


def test_a_camera_uses_the_requested_mode_and_reconnects(darknet, demo_args, tmp_path):
    library = tmp_path / "camera.so"
    run_command("gcc", "-shared", "-fPIC", Path(__file__).with_name("mock_camera.c"), "-o", library)
    args, env = [*demo_args, "-c", 7, "-width", 320, "-height", 240, "-fps", 20], {"LD_PRELOAD": str(library)}
    with DarknetProcess([*args, "-prefix", "p"], tmp_path, env=env) as run:
        wait_until(lambda: "Objects:" in run.stdout)
        (tmp_path / "UNPLUGGED").touch()
        wait_until(lambda: "reconnecting" in run.stderr)
        assert "check that it is connected" in darknet(*args, env=env, status=1).stderr
        (tmp_path / "UNPLUGGED").unlink()
        wait_until(lambda: "Reconnected" in run.stderr)
        before = run.stdout.count("Objects:")
        wait_until(lambda: run.stdout.count("Objects:") > before)
        run.process.terminate()
        run.wait_for_exit(143)
    assert "the camera /dev/video7: 320x240, 20 FPS, live" in run.stderr
    assert {Image.open(path).size for path in tmp_path.glob("p_*")} == {(320, 240)}
    unsupported_mode_log = darknet(
        *demo_args, "-c", 7, "-width", 700, "-height", 500, "-time_limit_sec", 1, env=env
    ).stderr
    assert "does not support the requested size or frame rate" in unsupported_mode_log
    assert "640x480" in unsupported_mode_log


@needs_http
def test_frames_are_posted(darknet, demo_args, clip, tmp_path):
    with MockServer() as server:
        args = *demo_args, clip, "-json_file_output", "a.json", "-http_post_host", f"me:secret@{server.address}/in?a=1"
        darknet(*args)
        assert server.posts == [("/in?a=1", frame) for frame in read_json_frames(tmp_path / "a.json")]
        server.enabled = False
        message = darknet(*args, status=1).stderr
    assert "status 500" in message
    assert "20 frames could not be posted" in message
    assert "secret" not in message
    assert len(read_json_frames(tmp_path / "a.json")) == 20


def test_a_benchmark_repeats_one_frame(darknet, demo_args, clip):
    reports = re.findall(
        r"Objects:\n\n((?:.+\n)*)", darknet(*demo_args, clip, "-benchmark", "-time_limit_sec", 1).stdout
    )
    assert len(reports) > 3
    assert len(set(reports)) == 1


def test_the_escape_key_exits(demo_args, tmp_path):
    if not shutil.which("xvfb-run") or not shutil.which("xdotool"):
        pytest.skip("needs xvfb-run and xdotool")
    script = """timeout 60 "$@" & window=$(timeout 20 xdotool search --sync --onlyvisible --name ^Demo$ | head -1)
                while kill -0 $! && xdotool windowfocus $window key Escape; do sleep .3; done; wait $!"""
    with MockServer() as camera:
        args = BUILD / "darknet", *demo_args, f"http://{camera.address}", "-json_file_output", "a.json"
        run_command("xvfb-run", "-a", "sh", "-c", script, "sh", *args, cwd=tmp_path, timeout=90)
    assert read_json_frames(tmp_path / "a.json")


@pytest.mark.parametrize(
    ("args", "status", "message"),
    [
        (["missing.mp4"], 1, "missing.mp4: cannot open"),
        (["0"], 1, "use -c 0"),
        (["existing.json"], 1, "it is not a video"),
        (["me:secret@cam/1"], 1, "must start with its protocol"),
        (["rtsp://me:secret@127.0.0.1:{closed}/1", "-json_file_output", "existing.json"], 1, "check the URL"),
        (["in.mp4", "rtsp://me:secret@127.0.0.1:{closed}/1"], 1, "source 2: cannot read from"),
        (["videotestsrc ! fakesink"], 1, "appsink"),
        (["in.mp4", "-c", 1], 2, "cannot be combined with another source"),
        (["in.mp4", "-fps", 5], 2, "apply only to a camera"),
        (["in.mp4", "-mot_file", "a.txt"], 2, "requires -track"),
        (["in.mp4", "-out_filename", "./in.mp4"], 1, "would be overwritten"),
        (["in.mp4", "-track", "-mot_file", "a", "-json_file_output", "./a"], 2, "the path of two outputs"),
        (["in.mp4", "-out_filename", "a.gif", "-json_file_output", "existing.json"], 1, "extension must be .mp4"),
        (["in.mp4", "-out_filename", "no/a.mp4"], 1, "No such file"),
        (["in.mp4", "-prefix", "no/a"], 1, "No such file"),
        (["in.mp4", "-json_file_output", "/dev/full"], 1, "No space left"),
    ],
)
def test_invalid_arguments_are_reported_and_overwrite_nothing(
    darknet, demo_args, clip, tmp_path, args, status, message
):
    shutil.copy(clip, tmp_path / "in.mp4")
    (tmp_path / "existing.json").write_text("[]")
    text = darknet(*demo_args, *(str(arg).format(closed=find_free_port()) for arg in args), status=status).stderr
    assert message in text
    assert "secret" not in text
    assert (tmp_path / "existing.json").read_text() == "[]"
    assert (tmp_path / "in.mp4").read_bytes() == clip.read_bytes()


def test_a_truncated_file_fails_after_its_frames_are_processed(darknet, demo_args, car_video, tmp_path):
    run_ffmpeg("-i", car_video, "-c", "copy", "-movflags", "faststart", tmp_path / "partial.mp4")
    os.truncate(tmp_path / "partial.mp4", 200_000)
    assert "truncated" in darknet(*demo_args, "partial.mp4", "-json_file_output", "a.json", status=1).stderr
    assert 0 < len(read_json_frames(tmp_path / "a.json")) < 377


@pytest.mark.parametrize("name", ["a.mp4", "a.avi", "a.mkv"])
def test_a_video_write_error_is_reported(demo_args, clip, tmp_path, name):
    limited = "-c", 'ulimit -f 24; exec "$@"', "sh", BUILD / "darknet"
    result = run_darknet(*limited, *demo_args, clip, "-out_filename", name, program="sh", cwd=tmp_path, status=1)
    assert f"{name}: cannot write: File too large" in result.stderr
