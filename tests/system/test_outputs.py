"""Output files, exit statuses, signals and drawing."""

import json
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD
from darknet_process import wait_until
from live_helpers import needs_video, probe_video, run_ffmpeg
from PIL import Image

MODEL = "my.data", "net.cfg", "net.weights"
STOP_SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP]


@pytest.fixture(autouse=True)
def copy_inputs(model, shapes, tmp_path):
    for source, name in zip((*model, shapes / "valid/0000.jpg"), (*MODEL, "a.jpg"), strict=True):
        shutil.copy(source, tmp_path / name)


def start_darknet(*args, cwd, **options):
    """With SIGHUP's default action, even if the tests run under nohup."""
    command = ["env", "--default-signal=HUP", BUILD / "darknet", *map(str, args)]
    return subprocess.Popen(command, cwd=cwd, stderr=subprocess.DEVNULL, **options)


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize(
    ("args", "name"),
    [
        (["detector", "test", *MODEL, "a.jpg", "-out", "./a.jpg"], "a.jpg"),
        (["detector", "test", *MODEL, "a.jpg", "-out", "symlink.json"], "symlink.json"),
        (["detector", "test", *MODEL, "a.jpg", "-out", "hardlink.json"], "hardlink.json"),
        (["detector", "test", *MODEL, "a.jpg", "-out", "my.data"], "my.data"),
        (["detector", "test", *MODEL, "-out", "list.txt"], "list.txt"),
        (["detector", "test", *MODEL, "predictions.jpg"], "predictions.jpg"),
        (["partial", "net.cfg", "net.weights", "net.cfg", 3], "net.cfg"),
        (["partial", "net.cfg", "net.weights", "hardlink.json", 3], "hardlink.json"),
        (["export", "net.cfg", "net.weights", "symlink.onnx"], "symlink.onnx"),
        (["detector", "demo", *MODEL, "f_%08d.jpg", "-prefix", "f"], "f_00000002.jpg"),
        (["detector", "demo", *MODEL, "a.jpg", "-json_file_output", "net.weights"], "net.weights"),
    ],
)
def test_an_output_that_is_an_input_is_rejected_before_anything_is_written(darknet, tmp_path, args, name):
    (tmp_path / "list.txt").write_text("a.jpg\n")
    for link in ("symlink.json", "symlink.onnx"):
        (tmp_path / link).symlink_to("net.cfg")
    os.link(tmp_path / "net.weights", tmp_path / "hardlink.json")
    for copy in ("predictions.jpg", "f_00000002.jpg"):
        shutil.copy(tmp_path / "a.jpg", tmp_path / copy)
    before = read_files(tmp_path)
    with open(tmp_path / "list.txt") as stdin:
        assert f"{name}: this file is an input" in darknet(*args, status=1, stdin=stdin).stderr
    assert read_files(tmp_path) == before


def test_an_input_read_from_stdin_is_not_overwritten(darknet, tmp_path):
    image = Path(shutil.copy(tmp_path / "a.jpg", tmp_path / "image")).read_bytes()
    assert "is an input" in darknet("detector", "test", *MODEL, "-out", "image", input="image\n", status=1).stderr
    assert (tmp_path / "image").read_bytes() == image


def test_json_output_rejects_an_image_extension(darknet, tmp_path):
    before = read_files(tmp_path)
    assert "-out writes JSON" in darknet("detector", "test", *MODEL, "-out", "a.jpg", status=1).stderr
    assert read_files(tmp_path) == before


def test_a_replaced_file_keeps_its_mode_and_a_link_its_target(darknet, tmp_path):
    (tmp_path / "link.json").symlink_to("result.json")
    darknet("detector", "test", *MODEL, "a.jpg", "-out", "link.json")
    (tmp_path / "result.json").chmod(0o600)
    darknet("detector", "test", *MODEL, "a.jpg", "-out", "link.json")
    assert (tmp_path / "link.json").is_symlink()
    assert (tmp_path / "result.json").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize(
    "args", [["detector", "map", *MODEL], ["cfg", "yolov4"], ["detector", "test", *MODEL, "a.jpg"]]
)
def test_a_full_standard_output_is_an_error(darknet, args):
    result = darknet("-c", 'exec "$@" > /dev/full', "sh", BUILD / "darknet", *args, program="sh", status=1)
    assert "cannot write to standard output" in result.stderr


def test_closed_standard_descriptors_are_not_reused_for_output_files(darknet, tmp_path):
    args = "detector", "test", *MODEL, "-out", "result.json"
    darknet("-c", 'exec "$@" >&- 2>&-', "sh", BUILD / "darknet", *args, program="sh", input="a.jpg\n" * 200)
    assert len(json.loads((tmp_path / "result.json").read_text())) == 200


@pytest.mark.parametrize("signal_number", [*STOP_SIGNALS, signal.SIGPIPE])
def test_a_signal_leaves_valid_json_and_no_temporary_file(tmp_path, signal_number):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with start_darknet("detector", "test", *MODEL, "-out", "result.json", cwd=tmp_path, **pipes) as process:
        process.stdin.write(b"a.jpg\n" * 3)
        output = b""
        while output.count(b"Enter Image Path") < 4:
            output += process.stdout.read(4096)
        if signal_number == signal.SIGPIPE:
            process.stdout.close()
            process.stdin.write(b"a.jpg\n" * 100)
        else:
            process.send_signal(signal_number)
        assert process.wait(20) == 128 + signal_number
    assert len(json.loads((tmp_path / "result.json").read_text())) in (
        (3, 4) if signal_number == signal.SIGPIPE else (3,)
    )
    assert not list(tmp_path.glob("*.partial"))


def test_a_signal_stops_a_redirected_list_and_keeps_its_results(tmp_path):
    (tmp_path / "list.txt").write_text("a.jpg\n" * 100_000)
    args = "detector", "test", *MODEL, "-out", "result.json"
    with (
        open(tmp_path / "list.txt") as stdin,
        start_darknet(*args, cwd=tmp_path, stdin=stdin, stdout=subprocess.PIPE) as process,
    ):
        output = process.stdout.readline()
        process.terminate()
        output += process.stdout.read()
        assert process.wait(20) == 143
    assert len(json.loads((tmp_path / "result.json").read_text())) == output.count(b"Predicted") < 100_000


@pytest.fixture(scope="module")
def long_video(tmp_path_factory):
    path = tmp_path_factory.mktemp("video") / "long.avi"
    run_ffmpeg("-f", "lavfi", "-i", "testsrc=size=64x64", "-frames:v", 20000, "-c:v", "mpeg4", path)
    return path


@needs_video
@pytest.mark.parametrize("signal_number", STOP_SIGNALS)
def test_a_signal_finalizes_the_demo_outputs(long_video, tmp_path, signal_number):
    files = "-out_filename", "out.mp4", "-json_file_output", "out.json", "-dont_show"
    with start_darknet(
        "detector", "demo", *MODEL, long_video, *files, cwd=tmp_path, stdout=subprocess.DEVNULL
    ) as process:
        wait_until(lambda: (tmp_path / "out.json").exists() and "frame_id" in (tmp_path / "out.json").read_text())
        process.send_signal(signal_number)
        assert process.wait(20) == 128 + signal_number
    assert int(probe_video(tmp_path / "out.mp4")["nb_read_frames"]) == len(
        json.loads((tmp_path / "out.json").read_text())
    )


def test_init_keeps_an_existing_directory_or_link(darknet, shapes, tmp_path):
    for name in ("existing", "target"):
        (tmp_path / name).mkdir()
    (tmp_path / "existing/lost+found").mkdir()  # as at the root of a mounted file system
    (tmp_path / "link").symlink_to("target")
    (tmp_path / "dangling").symlink_to("missing")
    inode = (tmp_path / "existing").stat().st_ino
    for name in ("existing/.", "link", "dangling"):
        darknet("init", shapes, "-out", name)
        assert (tmp_path / name / "obj.data").exists()
    assert (tmp_path / "existing").stat().st_ino == inode
    assert (tmp_path / "link").is_symlink() and (tmp_path / "dangling").is_symlink()
    assert not list(tmp_path.rglob("*.partial"))


@pytest.mark.parametrize("output", ["disk", "disk/run"])
@pytest.mark.parametrize("free_kib", [0, 64])
def test_init_on_a_full_mount_point_leaves_nothing(darknet, shapes, tmp_path, output, free_kib):
    (tmp_path / "disk").mkdir()
    if (
        subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", tmp_path / "disk"], check=False).returncode
        != 0
    ):
        pytest.skip("this system does not allow unprivileged tmpfs mounts")
    # An unlinked file occupies its blocks while it is open.
    script = f"""mount -t tmpfs -o size={free_kib + 4}k none disk && exec 3> disk/x && rm disk/x && echo >&3
                 "$@"; ls -A disk"""
    result = darknet(
        "-rm", "sh", "-c", script, "sh", BUILD / "darknet", "init", shapes, "-out", output, program="unshare"
    )
    assert "No space left" in result.stderr
    assert result.stdout == ""


def draw_detections(darknet, tmp_path, names, *flags):
    """Returns the drawn image and the log."""
    (tmp_path / "my.names").write_bytes("\n".join(names).encode())
    (tmp_path / "names.data").write_text("names=my.names")
    log = darknet("detector", "test", "names.data", *MODEL[1:], "a.jpg", *flags).stderr
    return np.asarray(Image.open(tmp_path / "predictions.jpg")), log


@pytest.mark.parametrize("name", ["圆形", "دائرة", "עיגול", "वृत्त"])
def test_a_name_that_cannot_be_rendered_is_drawn_as_its_index(darknet, tmp_path, name):
    image, log = draw_detections(darknet, tmp_path, [name] * 3)
    assert np.array_equal(image, draw_detections(darknet, tmp_path, "012")[0])
    assert log.count("drawn as their class index") == 1


def test_a_font_supplies_missing_glyphs(darknet, tmp_path):
    names = ["\U0001d400"] * 3  # MATHEMATICAL BOLD CAPITAL A
    font = "/usr/share/fonts/truetype/dejavu/DejaVuSerif-Bold.ttf"
    without_font, log = draw_detections(darknet, tmp_path, names)
    assert "class index" in log
    with_font, log = draw_detections(darknet, tmp_path, names, "-font", font)
    assert "class index" not in log + draw_detections(darknet, tmp_path, ["круг", "ñ", "Ω"])[1]
    assert not np.array_equal(with_font, without_font)
    (tmp_path / "truncated.ttf").write_bytes(Path(font).read_bytes()[:5000])
    for path in ("truncated.ttf", "a.jpg"):
        assert "not a complete TrueType" in darknet("detector", "test", *MODEL, "a.jpg", "-font", path, status=1).stderr


@pytest.mark.parametrize("encoding", ["gbk", "latin-1", "cp1252"])
def test_names_in_another_encoding_are_an_error(darknet, tmp_path, encoding):
    (tmp_path / "my.names").write_bytes("circle\ncarré\ntriangle".encode(encoding))
    (tmp_path / "names.data").write_text("names=my.names")
    assert (
        "my.names:2: this name is not UTF-8"
        in darknet("detector", "test", "names.data", *MODEL[1:], "a.jpg", status=1).stderr
    )


def test_flags_set_the_line_width_and_hide_labels(darknet, tmp_path):
    def count_drawn_pixels(*flags):
        drawn = draw_detections(darknet, tmp_path, ["circle", "square", "triangle"], *flags)[0]
        return np.count_nonzero(np.abs(drawn.astype(int) - np.asarray(Image.open(tmp_path / "a.jpg"))).max(axis=2) > 30)

    thin = count_drawn_pixels("-hide_labels")
    assert 0 < thin < count_drawn_pixels()
    assert count_drawn_pixels("-hide_labels", "-line_width", 4) > 2 * thin


def test_the_report_gives_the_type_and_iou_of_each_false_positive(darknet, tmp_path):
    darknet("detector", "test", *MODEL, "a.jpg", "-out", "boxes.json", "-thresh", 0.5)
    detections = json.loads((tmp_path / "boxes.json").read_text())[0]["objects"]
    class_id, (x, y, w, h) = detections[0]["class_id"], detections[0]["relative_coordinates"].values()
    labels = {
        "localization": f"{class_id} {x} {y} {w / 4} {h}",
        "class": f"{(class_id + 1) % 3} {x} {y} {w} {h}",
        "background": "0 0.001 0.001 0.002 0.002",
    }
    (tmp_path / "list.txt").write_text("a.jpg")
    (tmp_path / "my.data").write_text(re.sub(r"valid *=.*", "valid=list.txt", (tmp_path / "my.data").read_text()))
    for (error_type, label), iou in zip(labels.items(), ("IoU 0.25<br>", "IoU 1.00<br>", ""), strict=True):
        (tmp_path / "a.txt").write_text(label)
        darknet("detector", "map", *MODEL, "-thresh", 0.5, "-report", "report.html")
        ground_truth = r"Ground truth: \w+<br>" if iou else ""
        caption = rf"<b>{error_type}</b><br>{ground_truth}Prediction: \w+ \d+%<br>{iou}<small>"
        assert re.search(caption, (tmp_path / "report.html").read_text())
