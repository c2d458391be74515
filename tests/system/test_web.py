"""The preview page and the HTTP streams, in live detection and in training."""

import json
import re
import socket

import pytest
from darknet_process import DarknetProcess, wait_until
from live_helpers import (
    MockServer,
    decode_frame_number,
    find_free_port,
    get_coco_model,
    get_status,
    needs_http,
    needs_video,
    read_mjpeg_frame,
    send_request,
)

pytestmark = needs_http
CLASS_NAME = '<img src=x onerror="alert(1)"> & \\ é'


@pytest.fixture
def start_demo(data_root, tmp_path):
    """Returns a function that starts detection on a mock camera, with class names that need HTML and JSON escaping."""
    (tmp_path / "my.names").write_text(f"{CLASS_NAME}\n" * 80)
    (tmp_path / "my.data").write_text("classes=80\nnames=my.names\n")
    with MockServer() as camera:
        args = "detector", "demo", "my.data", *get_coco_model(data_root)[1:], f"http://me:secret@{camera.address}"
        yield lambda *flags: DarknetProcess([*args, *flags], tmp_path)


@needs_video
def test_the_streams_use_darknet_formats_and_tolerate_stalled_clients(start_demo):
    mjpeg_port, json_port = find_free_port(), find_free_port()
    with start_demo("-mjpeg_port", mjpeg_port, "-json_port", json_port, "-thresh", 0.01, "-dontdraw_bbox") as run:
        wait_until(lambda: "Objects:" in run.stdout)
        stalled_clients = [send_request(mjpeg_port) for _ in range(31)]
        stream, json_stream = send_request(mjpeg_port, "/any/path"), send_request(json_port)
        assert send_request(mjpeg_port).status == 503
        for client in stalled_clients:
            client.close()
        assert stream.headers["Content-Type"] == "multipart/x-mixed-replace; boundary=mjpegstream"
        numbers = [decode_frame_number(read_mjpeg_frame(stream)) for _ in range(10)]
        assert numbers == sorted(numbers) != numbers[::-1]
        wait_until(lambda: send_request(mjpeg_port).status == 200)
        before = len(run.stdout)
        wait_until(lambda: CLASS_NAME in run.stdout[before:])
        run.send_sigint()
        frames = json.loads(json_stream.read())
        run.wait_for_exit(130)
    assert len(frames) > 3
    assert {detection["name"] for frame in frames for detection in frame["objects"]} == {CLASS_NAME}


@needs_video
def test_the_page_accepts_only_local_same_origin_requests(start_demo):
    port = find_free_port()
    with start_demo("-web", port) as run:
        wait_until(lambda: "Objects:" in run.stdout)
        assert f"http://127.0.0.1:{port}/\n" in run.stderr
        assert not re.search(r"https?:|innerHTML", send_request(port).read().decode())
        assert read_mjpeg_frame(send_request(port, "/video")).size == (320, 240)
        assert "secret" not in get_status(port)["source"]

        assert send_request(port, "/threshold", "POST", "0.01", Origin=f"http://127.0.0.1:{port}").status == 200
        wait_until(lambda: get_status(port)["classes"])
        assert {row["name"] for row in get_status(port)["classes"]} == {CLASS_NAME}
        for body in ("nan", "2", "", "0"):
            assert send_request(port, "/threshold", "POST", body).status == 400
        assert send_request(port, "/threshold", "POST", "0.9", Origin="http://elsewhere.example").status == 403
        assert get_status(port)["threshold"] == 0.01

        assert send_request(port, "/video", Host="elsewhere.example").status == 403
        assert send_request(port, "/video", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="image").status == 403
        assert send_request(port, "/", Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document").status == 200
        with pytest.raises(ConnectionRefusedError):
            socket.create_connection(("127.0.0.2", port))


@needs_video
def test_another_bind_address_requires_the_token(start_demo):
    port = find_free_port()
    with start_demo("-web", port, "-bind", "127.0.0.2") as run:
        wait_until(lambda: "Objects:" in run.stdout)
        token = re.search(r"\?token=(\w{32})\n", run.stderr)[1]
        for path in ("/", "/video", "/status", "/?token=", f"/?token={token[:-1]}", f"/?token={token}{token}"):
            assert send_request(port, path, host="127.0.0.2").status == 401
        assert send_request(port, f"/status?token={token}", host="127.0.0.2").status == 200
        assert send_request(port, "/status", host="127.0.0.2", Authorization=f"Bearer {token}").status == 200


def test_training_shows_its_chart_and_workers(train_args, darknet, tmp_path):
    web_port, mjpeg_port = find_free_port(), find_free_port()
    command = train_args("-web", web_port, "-mjpeg_port", mjpeg_port, "-workers", 2, "-map", max_batches=100_000)
    with socket.create_server(("127.0.0.1", web_port)):
        assert f"cannot listen on port {web_port}" in darknet(*command, status=1).stderr
    with DarknetProcess(command, tmp_path) as run:
        run.wait_for_iteration(1)
        assert read_mjpeg_frame(send_request(mjpeg_port)).size == (1000, 700)
        wait_until(lambda: get_status(web_port)["map"] is not None)
        status = get_status(web_port)
        assert send_request(web_port, "/threshold", "POST", "0.5").status == 400
    assert status["iteration"] >= 100
    assert status["average_loss"] > 0
    assert [worker["rate"] > 0 for worker in status["workers"]] == [True, True]
