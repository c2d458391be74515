"""The nightjar package."""

import importlib
import io
import json
import logging
import multiprocessing
import pickle
import struct
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from conftest import BUILD, edit_cfg, run_command
from PIL import Image

sys.path.insert(0, str(BUILD / "python"))
nightjar = importlib.import_module("nightjar")


@pytest.fixture(scope="module")
def detector(model, shapes):
    return nightjar.Detector(*model[1:], shapes / "shapes.names")


@pytest.fixture(scope="module")
def image_path(shapes):
    return shapes / "valid/0000.jpg"


@pytest.mark.parametrize("flags", [[], ["-letter_box"]])
def test_boxes_match_the_command_line_program(darknet, detector, model, shapes, tmp_path, flags):
    paths = sorted((shapes / "valid").glob("*.jpg"))
    args = "detector", "test", *model, "-dont_show", "-thresh", 0.1, "-out", "boxes.json", *flags
    darknet(*args, input="\n".join(map(str, paths)))
    results = detector.detect_batch(paths, threshold=0.1, letterbox=bool(flags))
    assert sum(map(len, results)) > len(paths)
    for result, frame in zip(results, json.loads((tmp_path / "boxes.json").read_text()), strict=True):
        expected = sorted(frame["objects"], key=lambda box: -box["confidence"])
        assert [(box.name, round(box.score, 6)) for box in result] == [(o["name"], o["confidence"]) for o in expected]
        relative_boxes = result.xywh / ([result.width, result.height] * 2)
        relative_boxes[:, :2] += relative_boxes[:, 2:] / 2
        np.testing.assert_allclose(
            relative_boxes, np.reshape([[*o["relative_coordinates"].values()] for o in expected], (-1, 4)), atol=1e-6
        )


def test_every_input_type_gives_the_same_boxes(detector, image_path):
    expected = list(detector(image_path))
    assert expected
    pil_image = Image.open(image_path)
    rgb = np.asarray(pil_image)
    bgr = rgb[..., ::-1].copy()
    inputs = [
        str(image_path),
        image_path.read_bytes(),
        bytearray(image_path.read_bytes()),
        pil_image,
        pil_image.convert("RGBA"),
        rgb,
    ]
    inputs += [bgr[..., ::-1], np.pad(rgb, ((1, 2), (3, 4), (0, 0)))[1:-2, 3:-4], rgb[::-1].copy()[::-1]]
    inputs += [np.asfortranarray(rgb), np.asarray(pil_image.convert("RGBA"))[..., :3]]
    assert [list(detector(image)) for image in inputs] == [expected] * len(inputs)
    assert [list(result) for result in detector.detect_batch(inputs)] == [expected] * len(inputs)
    assert list(detector(bgr, bgr=True)) == list(detector.detect_batch(np.stack([rgb, rgb]))[1]) == expected
    gray = pil_image.convert("L")
    tiff_16_bit = io.BytesIO()
    Image.fromarray(np.asarray(gray).astype(np.uint16) * 257).save(tiff_16_bit, "TIFF")
    assert (
        list(detector(Image.open(tiff_16_bit), threshold=0.01))
        == list(detector(np.asarray(gray), threshold=0.01))
        != []
    )


def test_views_are_not_copied(image_path):
    rgb = np.asarray(Image.open(image_path))
    for view in (rgb, rgb[5:, 7:], rgb[::-1], rgb[::2], rgb[..., ::-1]):
        assert np.shares_memory(nightjar._images.to_c_image(view, False)[1], rgb)


def test_results_convert_and_draw(detector, image_path, tmp_path):
    result = detector(image_path)
    assert np.asarray(result).tolist() == [list(box[:6]) for box in result]
    assert result.xyxy[0, 2] == pytest.approx(result[0].left + result[0].width)
    assert result[0].name in repr(result)
    assert list(pickle.loads(pickle.dumps(result))) == list(result)
    empty_result = detector(image_path, threshold=1)
    assert np.asarray(empty_result).shape == (0, 6)
    rgb = np.asarray(Image.open(image_path))
    np.testing.assert_array_equal(empty_result.draw(), rgb)
    assert (result.draw() != rgb).any()
    np.testing.assert_array_equal(detector(rgb[..., ::-1].copy(), bgr=True).draw(), result.draw()[..., ::-1])
    result.save(tmp_path / "boxes é.png")
    np.testing.assert_array_equal(Image.open(tmp_path / "boxes é.png"), result.draw())


def test_invalid_arguments_raise_with_their_cause(detector, model, image_path):
    for call, exception_type, message in [
        (lambda: nightjar.Detector("absent.cfg", model[2]), nightjar.Error, "absent.cfg: cannot open"),
        (lambda: nightjar.Detector(*model[1:], ["one"]), ValueError, "classes=3"),
        (lambda: nightjar.Detector(*model[1:], size=2**32 + 64), ValueError, "size is out of range"),
        (lambda: detector(image_path, classes=[2**32]), ValueError, "classes is out of range"),
        (lambda: detector("absent.jpg"), nightjar.Error, "absent.jpg"),
        (lambda: detector(f"{image_path}\0.png"), ValueError, "null byte"),
        (lambda: detector(b""), nightjar.Error, "empty"),
        (lambda: detector(np.zeros((0, 5, 3), np.uint8)), nightjar.Error, "empty"),
        (lambda: detector(None), TypeError, "cv2.imread"),
        (lambda: detector(np.zeros((5, 5, 3))), TypeError, "uint8"),
        (lambda: detector(np.zeros((3, 50, 50), np.uint8)), ValueError, "HWC"),
        (lambda: detector(image_path, threshold=25), nightjar.Error, "from 0 to 1"),
        (lambda: detector.detect_batch(str(image_path)), TypeError, "one image"),
        (lambda: detector(image_path).save("boxes.gif"), nightjar.Error, ".png"),
        (lambda: pickle.dumps(detector), TypeError, "each process"),
    ]:
        with pytest.raises(exception_type, match=message):
            call()
    assert detector.detect_batch([]) == []


def test_logs_and_closes(model, image_path, caplog, capfd):
    with (
        caplog.at_level(logging.INFO, "nightjar"),
        nightjar.Detector(*model[1:], ["a", "c", "x"], threads=1) as detector,
    ):
        assert detector.names == ("a", "c", "x")
        assert caplog.messages == [f"Device: {detector.device}"]
    with pytest.raises(ValueError, match="closed"):
        detector(image_path)
    assert capfd.readouterr() == ("", "")


def test_a_call_releases_the_gil(detector, image_path, tmp_path):
    """The call blocks on a FIFO that only another Python thread writes, so it deadlocks unless the GIL is released."""
    run_command("mkfifo", tmp_path / "pipe.jpg")
    threading.Timer(0.2, (tmp_path / "pipe.jpg").write_bytes, [image_path.read_bytes()]).start()
    expected = list(detector(tmp_path / "pipe.jpg"))
    with ThreadPoolExecutor(8) as pool:
        assert [list(result) for result in pool.map(detector, [image_path] * 64)] == [expected] * 64


def test_a_forked_child_uses_its_parents_detector(detector, image_path):
    expected = list(detector(image_path))
    child = multiprocessing.get_context("fork").Process(target=lambda: sys.exit(list(detector(image_path)) != expected))
    child.start()
    child.join(60)
    assert child.exitcode == 0


def test_an_allocation_failure_raises_an_error(model, image_path, tmp_path):
    huge_cfg = edit_cfg(model[1], tmp_path / "huge.cfg", width=8192, height=8192)
    script = f"""
import resource, nightjar
pages = int(open("/proc/self/statm").read().split()[0])
resource.setrlimit(resource.RLIMIT_AS, (4096 * pages + (400 << 20), -1))
try:
    nightjar.Detector("{huge_cfg}", "{model[2]}", threads=2)
except nightjar.Error as error:
    print(error, len(nightjar.Detector("{model[1]}", "{model[2]}", threads=2)("{image_path}")) > 0)
"""
    text = run_command(sys.executable, "-B", "-c", script, cwd=BUILD / "python")
    assert text.startswith("out of memory") and text.endswith("True\n")


def test_track_ids_persist_as_the_image_translates(detector, image_path):
    pixels, tracker = np.asarray(Image.open(image_path)), nightjar.Tracker(0.5)
    first = tracker.update(detector(pixels))
    assert [track.box for track in first] == [box for box in detector(pixels) if box.score > 0.5] != []
    # The model's localization error depends on the offset within a grid cell, so the image moves by exactly one cell.
    cell_size = 32
    for shift in range(4, cell_size + 1, 4):
        detections = detector(np.roll(pixels, -shift, 0), threshold=0.1)
        last = tracker.update(detections)
    assert (last[0].id, last[0].frames, last[0].box.name) == (1, 9, first[0].box.name)
    assert last[0].box in list(detections)
    first_center, last_center = (tracks[0].box.top + tracks[0].box.height / 2 for tracks in (first, last))
    assert last_center == pytest.approx(first_center - cell_size, abs=4)
    with pytest.raises(nightjar.Error, match="from 0 to 1"):
        nightjar.Tracker(25)


def test_slices_masks_and_index_arrays_select_a_result(detector, image_path):
    result = detector(image_path, threshold=0.01, nms=1)
    boxes = list(result)
    assert len(boxes) > 2 and result[np.int64(1)] == boxes[1]
    for index, expected in [
        (slice(1), boxes[:1]),
        (slice(None, None, -2), boxes[::-2]),
        (result.scores > boxes[2].score, boxes[:2]),
        (np.array([2, 0]), [boxes[2], boxes[0]]),
        ([-1], boxes[-1:]),
        ([], []),
    ]:
        subset = result[index]
        assert isinstance(subset, nightjar.Result) and (subset.width, subset.height) == (result.width, result.height)
        assert list(subset) == expected and subset.scores.tolist() == [box.score for box in expected]
    np.testing.assert_array_equal(result[[]].draw(), Image.open(image_path))
    assert list(result) == boxes
    for index in len(boxes), [[0]], [True]:
        with pytest.raises(IndexError):
            result[index]


def test_the_tracker_takes_any_sequence_of_boxes():
    pear, plum = nightjar.Box(10, 10, 20, 20, 0.9, 0, "pear"), nightjar.Box(100, 10, 20, 20, 0.8, 7, "plum")
    tracker = nightjar.Tracker()
    assert tracker.update([pear, plum]) == [(1, pear, 1), (2, plum, 1)]
    assert tracker.update((plum, pear._replace(left=11))) == [(1, pear._replace(left=11), 2), (2, plum, 2)]
    assert tracker.update([]) == []
    with pytest.raises(TypeError, match="sequence of Box"):
        tracker.update([(10, 10, 20, 20)])


@pytest.mark.skipif(not (BUILD / "libdarknet-opencv.so").exists(), reason="TIFF needs OpenCV")
@pytest.mark.parametrize(
    ("tag", "value", "cause"),
    [
        (258, 12, "12-bit samples"),
        (262, 99, "PhotometricInterpretation=99"),
        (259, 7, "Not a JPEG file"),
        (339, 3, "floating-point"),
        (None, None, "is corrupt"),
    ],
)
def test_a_bad_tiff_raises_its_cause_and_prints_nothing(detector, image_path, capfd, tag, value, cause):
    file = io.BytesIO()
    Image.open(image_path).convert("L").save(file, "TIFF", compression="tiff_lzw", tiffinfo={339: 1})
    encoded = bytearray(file.getvalue())
    if tag:  # overwrites the value of an IFD entry that holds one SHORT
        struct.pack_into("<H", encoded, encoded.rindex(struct.pack("<HHI", tag, 3, 1)) + 8, value)
    else:
        encoded[40:400] = b"\xff" * 360
    with pytest.raises(nightjar.Error, match=cause):
        detector(bytes(encoded))
    assert capfd.readouterr() == ("", "")
