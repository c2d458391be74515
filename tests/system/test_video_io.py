"""`detector demo` with corrupt files, image sequences and live streams, and the videos that it writes."""

import itertools
import json
import re
import socket
import time
from pathlib import Path

import numpy as np
import pytest
from conftest import run_command
from darknet_process import DarknetProcess, wait_until
from live_helpers import MockServer, decode_frame_number, encode_frame_number, needs_video, probe_video, run_ffmpeg
from PIL import Image
from video_helpers import FRAME_COUNT, H264, count_frames, decode_with_ffmpeg, generate_video

pytestmark = needs_video


@pytest.mark.parametrize("extension", ["mkv", "mp4", "ts", "avi", "flv"])
def test_corrupt_frames_are_counted_after_the_others_are_processed(run_demo, tmp_path, extension):
    path = generate_video(tmp_path / f"video.{extension}", H264 + " -vf noise=alls=20:allf=t -g 25", frame_count=150)
    data = bytearray(path.read_bytes())
    data[len(data) // 2 : len(data) * 11 // 20] = bytes(len(data) * 11 // 20 - len(data) // 2)
    path.write_bytes(data)
    result = run_demo(path, status=1)
    assert 1 <= int(re.search(r"about (\d+) of its frames are corrupt or missing", result.stderr)[1]) <= 50
    assert count_frames(result) >= 100


@pytest.mark.parametrize("extension", ["mkv", "avi", "flv", "webm"])
def test_a_truncated_file_is_an_error(run_demo, tmp_path, extension):
    path = generate_video(tmp_path / f"video.{extension}", "-vf noise=alls=20:allf=t", frame_count=100)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert "the file is truncated" in run_demo(path, status=1).stderr


@pytest.mark.parametrize("extension", ["mkv", "ts", "flv", "mp4", "avi"])
def test_audio_may_be_longer_than_the_video(run_demo, tmp_path, extension):
    path = tmp_path / f"video.{extension}"
    run_ffmpeg(
        "-f",
        "lavfi",
        "-i",
        "testsrc=size=96x64:duration=1",
        "-f",
        "lavfi",
        "-i",
        "sine=duration=5",
        *H264.split(),
        path,
    )
    result = run_demo(path)
    assert count_frames(result) == 25
    assert "warning" not in result.stderr


def test_a_recording_may_start_between_key_frames(run_demo, tmp_path):
    path = generate_video(tmp_path / "video.ts", H264 + " -g 20", frame_count=60)
    path.write_bytes(path.read_bytes()[188 * 20 :])
    assert count_frames(run_demo(path)) == len(decode_with_ffmpeg(path))


def test_numbered_images_have_the_boxes_of_detector_test(darknet, run_demo, model, shapes, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    variants = [
        ((128, 128), "RGB", {"format": "JPEG"}),
        ((300, 200), "RGB", {"format": "JPEG", "subsampling": 0}),
        ((64, 96), "L", {"format": "JPEG"}),
        ((128, 128), "RGBA", {"format": "PNG"}),
        ((160, 100), "RGB", {"format": "JPEG", "exif": exif, "subsampling": 1}),
    ]
    names = [f"100%_{number}.jpg" for number in (8, 9, 10, 12, 100)]
    for index, (name, (size, mode, options)) in enumerate(zip(names, variants, strict=True)):
        Image.open(shapes / f"valid/{index:04}.jpg").resize(size).convert(mode).save(tmp_path / name, **options)
    result = run_demo("100%%_%d.jpg", "-json_file_output", "demo.json")
    assert "frame 11 is missing (88 in total)" in result.stderr
    darknet("detector", "test", *model, "-out", "test.json", input="\n".join(names))
    actual, expected = (
        [f["objects"] for f in json.loads((tmp_path / f"{n}.json").read_text())] for n in ("demo", "test")
    )
    for detection in itertools.chain(*expected):
        del detection["pixel_box"]  # only `detector test` writes this key
    assert actual == expected
    assert sum(map(len, expected)) > 3

    (tmp_path / names[1]).write_bytes(b"")
    result = run_demo("100%%_%d.jpg", status=1)
    assert count_frames(result) == 4
    assert "1 of its 5 images could not be read" in result.stderr
    assert "no file matches this pattern" in run_demo("%03d.png", status=1).stderr


def test_a_stream_may_change_its_size(model, tmp_path):
    with (
        MockServer() as camera,
        DarknetProcess(["detector", "demo", *model, f"http://{camera.address}", "-prefix", "p"], tmp_path) as run,
    ):
        for size in (320, 240), (640, 360), (160, 120):
            camera.size = size
            wait_until(lambda size=size: size in {Image.open(path).size for path in tmp_path.glob("p_*.jpg")})
        run.send_sigint()
        run.wait_for_exit(130)
    assert "reconnecting" not in run.stderr


def test_live_latency_does_not_depend_on_the_core_count(model, tmp_path):
    """The sender pauses after its last frame, so any frame that the decoder buffers is never processed."""
    library = tmp_path / "cores.so"
    run_command("gcc", "-shared", "-fPIC", Path(__file__).with_name("mock_core_count.c"), "-o", library)
    frames = b"".join(encode_frame_number(number).tobytes() for number in range(200))
    source = ["-f", "rawvideo", "-pix_fmt", "gray", "-s", "320x240", "-i", "-"]
    stream = run_ffmpeg(*source, *H264.split(), "-tune", "zerolatency", "-g", 1, "-f", "h264", "-", input=frames)
    packets = [b"\0\0\0\1\x67" + packet for packet in stream.split(b"\0\0\0\1\x67")[1:]]

    def read_last_frame_number(prefix):
        paths = list(tmp_path.glob(f"{prefix}_*.jpg"))
        return decode_frame_number(Image.open(max(paths))) if paths else None

    for core_count in (2, 32):
        environment = {"LD_PRELOAD": str(library), "MOCK_CORE_COUNT": str(core_count)}
        with socket.create_server(("127.0.0.1", 0)) as server:
            server.settimeout(30)
            url = f"tcp://127.0.0.1:{server.getsockname()[1]}"
            args = "detector", "demo", *model, url, "-threads", 1, "-prefix", core_count, "-dontdraw_bbox"
            with DarknetProcess(args, tmp_path, env=environment) as run, server.accept()[0] as connection:
                for index, packet in enumerate(packets):
                    connection.sendall(packet)
                    time.sleep(0.04 if index > 150 else 0)
                # The parser emits frame 199 only when the next begins. At the 5 s read timeout the decoder is flushed.
                wait_until(lambda prefix=core_count: read_last_frame_number(prefix) == 198, timeout=3)
                assert "reconnecting" not in run.stderr


def test_an_odd_frame_size_is_padded(run_demo, tmp_path):
    pixels = np.zeros((95, 127, 3), np.uint8)
    pixels[:, -1] = pixels[-1] = 255
    Image.fromarray(pixels).save(tmp_path / "1.png")
    run_demo("%d.png", "-out_filename", "out.m4v", "-dontdraw_bbox")
    assert probe_video(tmp_path / "out.m4v")["codec_tag_string"] == "avc1"
    (frame,) = decode_with_ffmpeg(tmp_path / "out.m4v")
    assert frame.shape == (96, 128, 3)
    assert np.abs(frame[:95, :127].astype(int) - pixels).max() < 60


@pytest.mark.parametrize("output", ["out.mp4", "out.avi", "out.mkv"])
@pytest.mark.parametrize(("source", "fps"), [("in.avi", 25), ("in.mp4", 119.947), ("in.mkv", 30000 / 1001)])
def test_the_output_has_the_frame_rate_and_duration_of_the_input(run_demo, tmp_path, source, fps, output):
    run_ffmpeg(
        "-i",
        generate_video(tmp_path / "encoded.mp4", f"{H264} -r {fps}", frame_count=60, fps=fps),
        "-c",
        "copy",
        tmp_path / source,
    )
    run_demo(source, "-out_filename", output)
    numerator, denominator = map(int, probe_video(tmp_path / output)["avg_frame_rate"].split("/"))
    assert numerator / denominator == pytest.approx(fps, abs=0.01)
    assert get_duration(tmp_path / output) == pytest.approx(60 / fps, abs=0.01)


def test_a_variable_frame_rate_is_kept(run_demo, tmp_path):
    path = generate_video(tmp_path / "in.mkv", H264 + " -vf setpts=N*N/25/TB -fps_mode passthrough")
    run_demo(path, "-out_filename", "out.mp4")
    times = run_command(
        "ffprobe", "-v", "error", "-show_entries", "packet=pts_time", "-of", "csv=p=0", tmp_path / "out.mp4"
    )
    assert sorted(map(float, times.split())) == pytest.approx([n * n / 25 for n in range(FRAME_COUNT)], abs=0.002)


def get_duration(path):
    return float(run_command("ffprobe", "-v", "error", "-show_entries", "format=duration", "-of", "csv=p=0", path))
