"""`download`, and a pretrained model's name in place of its files."""

import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from conftest import BUILD, ROOT, run_command
from live_helpers import find_free_port

MODEL = "yolo-fastest-1.1"


class Mirror:
    """A loopback server of the weights in `directory`. It records (path, offset) for each request."""

    def __init__(self, directory):
        self.requests, self.content, self.disconnect_offset, self.supports_ranges = [], None, None, True
        mirror = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                offset = int(re.search(r"\d+", self.headers.get("Range", "0"))[0]) if mirror.supports_ranges else 0
                mirror.requests.append((self.path, offset))
                path = directory / self.path.rsplit("/", 1)[1]
                if self.path.startswith("/moved/"):
                    self.send_response(302)
                    self.send_header("Location", self.path.removeprefix("/moved"))
                    return self.end_headers()
                if not path.exists():
                    return self.send_error(404)
                content = path.read_bytes() if mirror.content is None else mirror.content
                self.send_response(206 if offset else 200)
                if offset:
                    self.send_header("Content-Range", f"bytes {offset}-{len(content) - 1}/{len(content)}")
                self.send_header("Content-Length", str(len(content) - offset))
                self.end_headers()
                return self.wfile.write(content[offset : mirror.disconnect_offset])

            def log_message(self, *_):
                pass

        self.server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.server.handle_error = lambda *_: None  # ignore client disconnects
        self.url = f"http://127.0.0.1:{self.server.server_port}"
        threading.Thread(target=self.server.serve_forever, args=(0.02,), daemon=True).start()


@pytest.fixture
def mirror(data_root, tmp_path, monkeypatch):
    server = Mirror(data_root / "models")
    monkeypatch.setenv("NIGHTJAR_MODEL_URL", server.url)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.server.shutdown()
    server.server.server_close()


@pytest.fixture
def cached_path(tmp_path):
    return tmp_path / f"cache/nightjar/models/{MODEL}.weights"


@pytest.fixture
def weights(data_root):
    return (data_root / f"models/{MODEL}.weights").read_bytes()


@pytest.fixture
def image_path(data_root):
    return data_root / "data/coco74/images/000000404484.jpg"


def test_the_list_has_every_standard_network_and_downloads_nothing(darknet, mirror):
    rows = {line.split()[0]: line for line in darknet("download").stdout.splitlines()[1:]}
    assert {path.stem for path in (ROOT / "cfg").glob("yolo*.cfg")} <= set(rows)
    assert re.search(r"COCO +24\.3 +public domain.* https://\S+/yolov4-tiny.weights$", rows["yolov4-tiny"])
    assert "did you mean yolov4-tiny?" in darknet("download", "yolo4-tiny", status=1).stderr
    assert "cannot open" in darknet("detect", "yolov4-tiny.cfg", "yolov4-tiny.weights", "a.jpg", status=1).stderr
    assert "only a backbone" in darknet("detect", "yolov4-tiny.conv.29", "a.jpg", status=1).stderr
    assert "give a cfg file" in darknet("detect", "yolov4-tiny", "my.weights", "a.jpg", status=2).stderr
    darknet("detect", "yolov4-tiny", "-no_such_flag", status=2)
    assert mirror.requests == []


def test_a_name_gives_the_boxes_of_its_files_and_downloads_once(darknet, mirror, data_root, image_path, tmp_path):
    def get_box_lines(*args):
        return darknet("detect", *args, image_path, "-ext_output", "-dont_show").stdout.splitlines()[1:]

    expected = get_box_lines(ROOT / "cfg/yolov4-tiny.cfg", data_root / "models/yolov4-tiny.weights")
    assert get_box_lines("yolov4-tiny") == get_box_lines("-thresh", 0.24, "yolov4-tiny") == expected != []
    script = (
        "import nightjar, sys; print(*(box.name for box in nightjar.Detector('yolov4-tiny')(sys.argv[1])), sep=',')"
    )
    names = run_command(
        sys.executable, "-B", "-c", script, image_path, env=os.environ | {"PYTHONPATH": BUILD / "python"}
    )
    assert set(names.strip().split(",")) <= {line.split(":")[0] for line in expected}
    assert mirror.requests == [("/yolov4-tiny.weights", 0)]
    assert (tmp_path / "predictions.jpg").exists()


@pytest.mark.usefixtures("mirror")
def test_a_name_needs_no_data_file_and_has_coco_names(darknet, image_path, tmp_path):
    (tmp_path / "cfg").mkdir()
    (tmp_path / "cfg/coco.data").write_text("names=missing")
    for command in (["detect"], ["detector", "test"], ["detector", "demo"]):
        assert "dog: " in darknet(*command, MODEL, image_path, "-dont_show").stdout
    assert "a .data file is required" in darknet("detector", "map", MODEL, status=2).stderr
    assert "did you mean yolov4-tiny?" in darknet("detect", "yolov4tiny", image_path, status=2).stderr
    assert "did you mean yolov4-tiny?" in darknet("download", "yolov4-tiny.weights", status=1).stderr


@pytest.mark.usefixtures("mirror")
def test_a_truncated_file_in_the_cache_is_an_error(darknet, cached_path, weights):
    cached_path.parent.mkdir(parents=True)
    cached_path.write_bytes(weights[:5000])
    assert f"has 5000 bytes, but {len(weights)} are expected; delete it" in darknet("download", MODEL, status=1).stderr


def test_init_takes_the_network_from_the_name(darknet, mirror, shapes, cached_path):
    command = darknet("init", shapes / "valid", "-weights", "yolo-fastest").stdout
    assert f"yolo-fastest.cfg {cached_path} -map" in command
    assert len(mirror.requests) == 1


@pytest.mark.parametrize("second_server", ["resumes", "ignores ranges", "has another file"])
def test_an_interrupted_download_continues(darknet, mirror, cached_path, weights, second_server):
    mirror.disconnect_offset = 500_000
    if second_server == "has another file":
        mirror.content = bytes(len(weights))
    assert "Try again" in darknet("download", MODEL, status=1).stderr
    assert not cached_path.exists()
    mirror.disconnect_offset, mirror.content, mirror.supports_ranges = None, None, second_server != "ignores ranges"
    assert darknet("download", MODEL).stdout == f"{cached_path}\n"
    assert cached_path.read_bytes() == weights
    assert (mirror.requests[-1][1] > 490_000) == (second_server == "resumes")


@pytest.mark.parametrize("kind", ["empty", "truncated", "too long", "HTML", "HTML of the right size", "NaN"])
def test_invalid_content_never_becomes_a_model(darknet, mirror, cached_path, weights, kind):
    page = b"<!DOCTYPE html><title>Sign in to this network</title>"
    mirror.content = {
        "empty": b"",
        "truncated": weights[:-4],
        "too long": weights + bytes(4),
        "HTML": page,
        "HTML of the right size": page.ljust(len(weights)),
        "NaN": weights[:-4] + b"\xff" * 4,
    }[kind]
    assert f"save that file as {cached_path}" in darknet("download", MODEL, status=1).stderr
    assert not cached_path.exists()
    mirror.content = None
    darknet("download", MODEL, env={"NIGHTJAR_MODEL_URL": f"{mirror.url}/moved/"})
    assert cached_path.read_bytes() == weights


def test_offline_the_error_gives_the_url_and_the_path(darknet, mirror, cached_path, weights, image_path):
    address = f"127.0.0.1:{find_free_port()}"
    offline = {"NIGHTJAR_MODEL_URL": f"http://me:secret@{address}"}
    message = darknet("detect", MODEL, image_path, env=offline, status=1).stderr
    assert re.search(f"cannot download http://{address}/{MODEL}.weights: .* save that file as {cached_path}", message)
    assert "secret" not in message
    cached_path.write_bytes(weights)
    assert "%" in darknet("detect", MODEL, image_path, env=offline).stdout
    assert "404" in darknet("download", "yolov3-tiny", status=1).stderr
    assert not list(cached_path.parent.glob("*.download"))
    assert len(mirror.requests) == 1


def test_concurrent_downloads_share_one_transfer(mirror, cached_path, weights):
    processes = [subprocess.Popen([BUILD / "darknet", "download", MODEL]) for _ in range(4)]
    assert [process.wait() for process in processes] == [0] * 4
    assert cached_path.read_bytes() == weights
    assert len(mirror.requests) == 1
