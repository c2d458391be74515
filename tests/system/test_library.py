"""libdarknet.so through Darknet's C API."""

import json
import os
import re
import socket
import subprocess
import sys
import time
from ctypes import byref, c_int
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, ROOT, compute_distance, run_command
from darknet_client import Container, load_library
from PIL import Image
from results import read_recorded_frames

LIBRARY = BUILD / "libdarknet.so"


@pytest.fixture(scope="module")
def library():
    return load_library(LIBRARY)


@pytest.fixture
def net(library, model):
    handle = library.load_network(bytes(model[1]), bytes(model[2]), 0)
    yield handle
    library.free_network_ptr(handle)


def as_array(image):
    return np.ctypeslib.as_array(image.data, (image.c, image.h, image.w))


def to_objects(detections, count):
    return [
        {"name": i, "confidence": d.prob[i], "relative_coordinates": {k: getattr(d.bbox, k) for k in "xywh"}}
        for d in detections[: count.value]
        for i in range(d.classes)
        if d.prob[i] > 0
    ]


def apply_nms(boxes, greedy):
    def compute_nms_iou(a, b):
        (p, s), (q, t) = (np.reshape([*o["relative_coordinates"].values()], (2, 2)) for o in (a, b))
        overlap_size = np.minimum(p + s / 2, q + t / 2) - np.maximum(p - s / 2, q - t / 2)
        intersection = overlap_size.clip(0).prod()
        distance_penalty = (((p - q) ** 2).sum() / ((s + t - overlap_size) ** 2).sum()) ** 0.6
        return intersection / (s.prod() + t.prod() - intersection) - greedy * distance_penalty

    kept = []
    for box in sorted(boxes, key=lambda box: -box["confidence"]):
        if all(other["name"] != box["name"] or compute_nms_iou(box, other) <= 0.45 for other in kept):
            kept.append(box)
    return kept


@pytest.mark.parametrize("name", ["yolo-fastest-1.1", "yolo-fastest-1.1-xl"])
def test_a_binding_gets_the_recorded_boxes(library, data_root, name):
    net = library.load_network_custom(
        *(bytes(data_root / f"models/{name}.{extension}") for extension in ("cfg", "weights")), 0, 1
    )
    meta = library.get_metadata(bytes(ROOT / "cfg/coco.data"))
    frames = read_recorded_frames(data_root, name)
    assert len(frames) == 70
    for frame in frames:
        image = library.load_image_color(bytes(data_root / frame["filename"].removeprefix("../shared/")), 0, 0)
        assert library.network_predict_image(net, image)
        count = c_int()
        detections = library.get_network_boxes(net, image.w, image.h, 0.25, 0.5, None, 1, byref(count), 0)
        candidates = to_objects(detections, count)
        # The reference was recorded with the command-line program, which uses the cfg's greedy NMS.
        actual, recorded = (
            apply_nms(candidates, greedy=True),
            [box | {"name": box["class_id"]} for box in frame["objects"]],
        )
        for boxes, other in ((actual, recorded), (recorded, actual)):
            for box in boxes:
                assert (
                    box["confidence"] < 0.252 or min(compute_distance(box, candidate) for candidate in other) <= 0.002
                )
        library.do_nms_sort(detections, count, meta.classes, 0.45)
        assert sorted(to_objects(detections, count), key=lambda box: -box["confidence"]) == apply_nms(
            candidates, greedy=False
        )
        library.free_detections(detections, count)
        library.free_image(image)
    library.free_ptrs(meta.names, meta.classes)
    library.free_network_ptr(net)


def read_documented_functions(heading):
    """Returns the names in the last column of the table under `heading` in docs/library.md."""
    table = (ROOT / "docs/library.md").read_text().split(f"### {heading}\n\n")[1].split("\n\n")[0]
    return {name for row in table.splitlines() for name in re.findall(r"`(\w+)`", row.split("|")[-2])}


def test_the_exported_symbols_are_the_declared_and_documented_ones_and_the_soname_is_versioned():
    exported = {line.split()[-1] for line in run_command("nm", "-D", "--defined-only", LIBRARY).splitlines()}
    headers = "".join(path.read_text() for path in (ROOT / "include").iterdir())
    assert exported == set(re.findall(r"^LIB_API .*?(\w+)\(", headers, re.MULTILINE))
    provided = read_documented_functions("Provided functions")
    assert provided == {name for name in exported if not name.startswith("nightjar_")}
    not_provided = read_documented_functions("Functions that are not provided")
    assert len(not_provided) == 20 and not not_provided & exported
    dynamic = run_command("readelf", "-d", LIBRARY)
    assert "soname: [libdarknet.so.0]" in dynamic
    assert not re.search(r"NEEDED.*(stdc|opencv|gloo|httplib|cud)", dynamic)


def test_image_functions(library, net, shapes):
    path = shapes / "valid/0000.jpg"
    rgb = np.asarray(Image.open(path))[:70]
    image = library.make_image(rgb.shape[1], rgb.shape[0], 3)
    assert not as_array(image).any()
    library.copy_image_from_bytes(image, rgb.tobytes())
    np.testing.assert_allclose(as_array(image), rgb.transpose(2, 0, 1) / 255, atol=1e-6)
    full_image = library.load_image_color(bytes(path), 0, 0)
    np.testing.assert_array_equal(as_array(full_image)[:, :70], as_array(image))

    def predict_output(predict_function, input_image):
        return np.array(predict_function(net, input_image)[: 8 * 8 * 24])

    side = library.network_width(net)
    letterboxed, resized = library.letterbox_image(image, side, side), library.load_image_color(bytes(path), side, side)
    assert (as_array(letterboxed)[:, 0] == 0.5).all()
    predict, letterbox = library.network_predict_image, library.network_predict_image_letterbox
    np.testing.assert_allclose(predict_output(predict, letterboxed), predict_output(letterbox, image), atol=1e-4)
    np.testing.assert_allclose(predict_output(predict, resized), predict_output(predict, full_image), atol=1e-4)
    count = c_int()
    empty_detections = library.make_network_boxes(net, 0, byref(count))
    assert count.value == 8 * 8 * 3
    assert (empty_detections[5].classes, empty_detections[5].objectness, empty_detections[5].prob[:3]) == (
        3,
        0,
        [0, 0, 0],
    )
    library.free_detections(empty_detections, count)
    library.rgbgr_image(image)
    np.testing.assert_array_equal(as_array(image), as_array(full_image)[::-1, :70])
    for input_image in (image, full_image, letterboxed, resized):
        library.free_image(input_image)


def test_the_global_detector_api(library, model, shapes):
    path = shapes / "valid/0000.jpg"
    from_file, from_bytes = Container(), Container()
    assert library.init(bytes(model[1]), bytes(model[2]), 0, 1) == 1
    count = library.detect_image(bytes(path), from_file)
    assert count == library.detect_mat(path.read_bytes(), path.stat().st_size, from_bytes) > 0
    assert bytes(from_file) == bytes(from_bytes)
    assert str(from_file[0].obj_id) in [line[0] for line in path.with_suffix(".txt").read_text().splitlines()]
    assert library.dispose() == 1
    assert library.detect_image(bytes(path), from_file) == library.get_device_name(99, b"") == -1
    version = run_command(BUILD / "darknet", "version")
    assert library.built_with_cuda() == ("CUDA: not" not in version) == (library.get_device_count() >= 0)
    assert library.built_with_opencv() == ("OpenCV: not" not in version)


def test_idle_worker_threads_sleep(library, net):
    image = library.make_image(50, 50, 3)
    assert library.network_predict_image(net, image)
    time.sleep(0.5)
    running = [task for task in Path("/proc/self/task").iterdir() if "(running)" in (task / "status").read_text()]
    assert running == [Path(f"/proc/self/task/{os.getpid()}")]
    library.free_image(image)


SENDER_SCRIPT = """
import sys
from darknet_client import load_library
library = load_library(sys.argv[1])
for line in sys.stdin:
    print(library.send_json_custom(line.strip().encode(), int(sys.argv[2]), 400000), flush=True)
"""


@pytest.mark.skipif(not (BUILD / "libdarknet-http.so").exists(), reason="this build has no HTTP server")
def test_the_json_port_streams_an_array_to_local_clients():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        command = [sys.executable, "-B", "-c", SENDER_SCRIPT, LIBRARY, str(port)]
        sender = subprocess.Popen(
            command, cwd=Path(__file__).parent, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )

        def send_json(text):
            print(text, file=sender.stdin, flush=True)
            return sender.stdout.readline() == "True\n"

        assert not send_json("0")
    assert send_json("1")

    def connect(headers="Host: localhost"):
        client = socket.create_connection(("127.0.0.1", port), timeout=20)
        client.sendall(f"GET / HTTP/1.1\r\n{headers}\r\n\r\n".encode())
        response = client.makefile("rb")
        client.close()
        return response.readline().split()[1], response

    assert connect("Host: elsewhere.example")[0] == b"403"
    assert connect("Host: localhost\r\nOrigin: http://elsewhere.example")[0] == b"403"
    clients = [connect() for _ in range(33)]
    assert [status for status, _ in clients] == [b"200"] * 32 + [b"503"]
    clients[1][1].close()
    assert send_json('{"a": 2}') and send_json("3")
    sender.stdin.close()
    assert json.loads(clients[0][1].read().split(b"\r\n\r\n")[1]) == [{"a": 2}, 3]
    assert sender.wait(20) == 0
