"""`detector demo` with several sources."""

import json
import re
import socket
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest
from darknet_process import DarknetProcess, wait_until
from live_helpers import MockServer, needs_video, run_ffmpeg

pytestmark = needs_video


@pytest.fixture
def clip_urls(shapes, tmp_path):
    """Four different clips on a loopback server. Each pans over one image."""
    for i in range(4):
        pan = f"scale=320:320,crop={256 - 32 * i}:256:'2*n':0"
        image = shapes / f"valid/000{i}.jpg"
        run_ffmpeg("-loop", 1, "-i", image, "-vf", pan, "-frames:v", 15 + 5 * i, tmp_path / f"{i}.mkv")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield [f"http://127.0.0.1:{server.server_port}/{i}.mkv" for i in range(4)]
        server.shutdown()


@pytest.mark.parametrize("flags", [["-track", "-avgframes", 2], ["-tile", "-classes", "0,1", "-nms", 0.3]])
def test_each_stream_gives_the_boxes_that_it_gives_alone(run_demo, clip_urls, tmp_path, flags):
    together = run_demo(*clip_urls, *flags, "-json_file_output", "all.json", "-out_filename", "all.avi")
    for number, url in enumerate(clip_urls, 1):
        alone = run_demo(url, *flags, "-json_file_output", "one.json")
        expected = (tmp_path / "one.json").read_text()
        assert (tmp_path / f"all_{number}.json").read_text() == expected
        assert together.stdout.count(f"Objects: source {number}\n") == len(json.loads(expected)) == 10 + 5 * number
        assert (tmp_path / f"all_{number}.avi").exists()
        if "-track" in flags:
            counts = re.search(r"Distinct objects: .*\n", alone.stderr)[0]
            assert f"source {number}: {counts}" in together.stderr
            track_ids = {detection["track_id"] for frame in json.loads(expected) for detection in frame["objects"]}
            assert sum(map(int, re.findall(r"\d+", counts))) == len(track_ids) > 0


def test_a_stalled_or_failed_source_does_not_hold_the_others(model, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as silent, MockServer() as camera, MockServer() as stopping_camera:
        urls = [f"http://{address}/" for address in (stopping_camera.address, camera.address)]
        urls.insert(0, f"http://127.0.0.1:{silent.getsockname()[1]}/")
        with DarknetProcess(["detector", "demo", *model, *urls], tmp_path) as demo:

            def count_frames(number):
                return demo.stdout.count(f"Objects: source {number}\n")

            wait_until(lambda: count_frames(2) > 0)
            stopping_camera.enabled = False
            wait_until(lambda: "reconnecting" in demo.stderr)
            frame_count = count_frames(3)
            wait_until(lambda: count_frames(3) > frame_count + 10)
            silent.close()
            wait_until(lambda: "error: source 1: cannot read from" in demo.stderr)
            frame_count = count_frames(3)
            wait_until(lambda: count_frames(3) > frame_count + 10)
            demo.send_sigint()
            demo.wait_for_exit(130)


def test_a_failed_source_gives_a_nonzero_status(run_demo, clip_urls, tmp_path):
    (tmp_path / "broken.mp4").write_text("not a video")
    result = run_demo("broken.mp4", clip_urls[0], status=1)
    assert "source 2: 15 frames" in result.stderr
    assert "port 9001 is in two" in run_demo(*clip_urls, "-web", 9000, "-json_port", 9001, status=2).stderr
