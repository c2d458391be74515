"""Videos, streams and clients for the tests of `detector demo`."""

import http.client
import io
import json
import shutil
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from conftest import BUILD, ROOT, run_command
from PIL import Image

needs_video = pytest.mark.skipif(
    not (BUILD / "libdarknet-video.so").exists() or not shutil.which("ffmpeg"), reason="needs OpenCV and ffmpeg"
)
needs_http = pytest.mark.skipif(not (BUILD / "libdarknet-http.so").exists(), reason="this build has no HTTP server")


def get_coco_model(data_root, name="yolo-fastest-1.1"):
    return ROOT / "cfg/coco.data", data_root / f"models/{name}.cfg", data_root / f"models/{name}.weights"


def run_ffmpeg(*args, **options):
    command = ["ffmpeg", "-v", "error", "-y", *map(str, args)]
    return subprocess.run(command, stdout=subprocess.PIPE, check=True, **options).stdout


def probe_video(video):
    args = "-v", "error", "-count_frames", "-show_streams", "-of", "json"
    return json.loads(run_command("ffprobe", *args, video))["streams"][0]


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def send_request(port, path="/", method="GET", body=None, host="127.0.0.1", **headers):
    connection = http.client.HTTPConnection(host, port, timeout=20)
    connection.request(method, path, body, {name.replace("_", "-"): value for name, value in headers.items()})
    return connection.getresponse()


def get_status(port):
    return json.load(send_request(port, "/status"))


def read_mjpeg_frame(stream):
    assert stream.readline() == b"--mjpegstream\r\n"
    assert stream.readline() == b"Content-Type: image/jpeg\r\n"
    length = int(stream.readline().removeprefix(b"Content-Length: "))
    assert stream.readline() == b"\r\n"
    return Image.open(io.BytesIO(stream.read(length)))


def encode_frame_number(frame_number, width=320, height=240):
    """Returns a grayscale image whose 16 vertical stripes are the bits of `frame_number`."""
    stripes = np.array([255 * (frame_number >> bit & 1) for bit in range(16)], np.uint8)
    return np.tile(stripes.repeat(width // 16), (height, 1))


def decode_frame_number(image):
    row = np.asarray(image.convert("L"))[image.height // 2]
    return sum(1 << bit for bit in range(16) if row[int((bit + 0.5) * len(row) / 16)] > 128)


class MockServer:
    """A mock MJPEG camera that streams numbered frames while `enabled`, and records POST requests in `posts`."""

    def __init__(self, fps=50):
        self.enabled, self.posts, self.start, self.fps = True, [], time.monotonic(), fps
        self.size = 320, 240
        mock = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.send_response(200 if mock.enabled else 503)
                self.send_header("Content-Type", "multipart/x-mixed-replace; boundary=frame")
                self.end_headers()
                while mock.enabled:
                    jpeg = io.BytesIO()
                    Image.fromarray(encode_frame_number(mock.get_frame_number(), *mock.size)).convert("RGB").save(
                        jpeg, "JPEG"
                    )
                    header = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {jpeg.tell()}\r\n\r\n"
                    self.wfile.write(header.encode() + jpeg.getvalue() + b"\r\n")
                    time.sleep(1 / fps)

            def do_POST(self):
                mock.posts.append((self.path, json.loads(self.rfile.read(int(self.headers["Content-Length"])))))
                self.send_response(204 if mock.enabled else 500)
                self.end_headers()

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *_: None  # ignore client disconnects
        self.address = f"127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()

    def get_frame_number(self):
        return int((time.monotonic() - self.start) * self.fps)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.enabled = False
        self.server.shutdown()
        self.server.server_close()
