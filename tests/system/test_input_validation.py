"""Encoding and syntax variants of the input files, and dataset validation before training."""

import re
import resource
import shutil
import struct
import zlib

import numpy as np
import pytest
from conftest import ITERATION_LINE, ROOT, edit_cfg
from PIL import Image

ENCODERS = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "extra whitespace": lambda text: ("\n" + text.replace("\n", " \t\n\n\t ")).encode(),
    "no-break spaces": lambda text: text.replace("=", "\u00a0=\u00a0").replace("\n", "\u00a0\n").encode(),
    "UTF-8 BOM": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "UTF-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
}


@pytest.fixture
def files(shapes, tmp_path):
    """Writes a small dataset with its configuration, and returns the contents of its text files by name."""
    (tmp_path / "my sét/images").mkdir(parents=True)
    (tmp_path / "my sét/labels").mkdir()
    texts = {"a.names": "".join(f"é #{name}\n" for name in (shapes / "shapes.names").read_text().split())}
    for i in range(12):
        shutil.copy(shapes / f"valid/{i:04}.jpg", tmp_path / f"my sét/images/{i}.jpg.rf.1.JPG")
        texts[f"my sét/labels/{i}.jpg.rf.1.txt"] = (shapes / f"valid/{i:04}.txt").read_text()
    for name, numbers in (("train", range(9)), ("valid", range(9, 12))):
        texts[f"my sét/{name}.txt"] = "".join(f"images/{i}.jpg.rf.1.JPG\n" for i in numbers)
    texts["a.data"] = "names = a.names\ntrain = my sét/train.txt\nvalid = my sét/valid.txt\n"
    texts["a.cfg"] = edit_cfg(
        ROOT / "cfg/shapes.cfg", tmp_path / "a.cfg", batch=2, max_batches=2, policy="steps", steps="1,2", scales=".1,.1"
    ).read_text()
    for name, text in texts.items():
        (tmp_path / name).write_text(text)
    return texts


@pytest.fixture
def run_check(darknet, files):
    def run(*flags, **options):
        result = darknet("detector", "check", "a.data", "a.cfg", *flags, **options)
        return re.sub(r"\d+ MiB are free", "", result.stdout) + result.stderr

    return run


@pytest.mark.parametrize("encoding", ENCODERS)
def test_every_encoding_gives_the_same_report(run_check, files, tmp_path, encoding):
    expected = run_check("-sheet", "expected.png")
    for name, text in files.items():
        (tmp_path / name).write_bytes(ENCODERS[encoding](text))
    assert run_check("-sheet", "actual.png") == expected
    assert (tmp_path / "actual.png").read_bytes() == (tmp_path / "expected.png").read_bytes()
    assert "é #" in expected


@pytest.mark.parametrize(
    ("names", "pattern", "replacement"),
    [
        (r"a\.(cfg|data)", r"(?m)^(\w+)( *=.*)", lambda match: f"{match[1].upper()}\t{match[2]}  # a comment"),
        (r"a\.cfg", r"\[net\]", "[Net] ; first\nmax_epochs=300"),
        (r"a\.data", r"= (.*)", lambda match: '= "' + match[1].replace("/", "\\") + '"'),
        (r".*/train.txt", r"images/(.*)", r'"my sét\\images\\\1"'),
        (r".*/labels/.*", r"\.", ","),
        (r".*/labels/.*", r"(?m)^(\d) ", r"\1.0\t"),
        (r".*/labels/.*", r"0\.(\d+)", lambda match: f"{float(match[0]):.9E}"),
    ],
)
def test_every_syntax_variant_gives_the_same_report(run_check, files, tmp_path, names, pattern, replacement):
    expected = run_check()
    for name in filter(re.compile(names).fullmatch, files):
        assert re.search(pattern, files[name])
        (tmp_path / name).write_text(re.sub(pattern, replacement, files[name]))
    assert run_check() == expected


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_every_image_format_is_converted_and_oriented(run_check, files, darknet, tmp_path, channels):
    (tmp_path / "a.cfg").write_text(files["a.cfg"].replace("channels=3", f"channels={channels}"))
    (tmp_path / "a.data").write_text("train=one.txt")
    (tmp_path / "a.txt").write_text("0 .5 .5 1.004 .5")
    ramp = np.tile(np.arange(20, 220, dtype=np.uint8), (120, 1))
    gray, exif = Image.fromarray(ramp), Image.Exif()
    exif[274] = 6
    variants = [(gray.convert(mode), "png", {}) for mode in ("RGB", "L", "P", "LA", "RGBA")]
    variants += [
        (Image.fromarray(ramp * np.uint16(257)), "png", {}),
        (gray, "bmp", {}),
        (gray.convert("CMYK"), "jpg", {}),
    ]
    variants += [(gray, "jpeg", {"progressive": True}), (gray.transpose(2), "jpg", {"exif": exif})]
    if "OpenCV: not" not in darknet("version").stdout:
        variants += [(gray, "tiff", {}), (gray.convert("RGB"), "webp", {"lossless": True})]
    sheets = []
    for image, extension, options in variants:
        image.save(tmp_path / f"a.{extension}", **options)
        (tmp_path / "one.txt").write_text(f"a.{extension}")
        run_check("-sheet", "sheet.png")
        sheets.append(np.asarray(Image.open(tmp_path / "sheet.png"), float))
        assert np.abs(sheets[-1] - sheets[0]).mean() < 1, (image.mode, extension)
    assert re.search(ITERATION_LINE, darknet("detector", "train", "a.data", "a.cfg").stdout)


def test_all_validation_errors_are_reported_together_and_can_be_skipped(run_check, darknet, model, tmp_path):
    directory = tmp_path / "my sét"
    for i, text in enumerate(
        ["0 120 80 30 30", "9 .5 .5 .1 .1", "0 .1 .1 .2 .1 .2 .2", "0 nan .5 .1 .1", "\n7 .5 .5 .1 .1"]
    ):
        (directory / f"labels/{i}.jpg.rf.1.txt").write_text(text)
    (directory / "images/5.jpg.rf.1.JPG").unlink()
    (directory / "images/6.jpg.rf.1.JPG").write_bytes(b"")
    (directory / "images/7.jpg.rf.1.JPG").write_bytes((directory / "images/7.jpg.rf.1.JPG").read_bytes()[:-200])
    (tmp_path / "b.data").write_text("names=a.names\nvalid=my sét/train.txt")
    for args in (("train", "a.data", "a.cfg"), ("check", "a.data", "a.cfg"), ("map", "b.data", *model[1:])):
        result = darknet("detector", *args, status=1)
        assert not re.search(ITERATION_LINE, result.stdout)
        for pattern in (
            r"are missing or ambiguous: 1\n.*train.txt:6: cannot find",
            r"Images that cannot be read: 2\n.*6.jpg.rf.1.JPG: the file is empty\n.*7.jpg.rf.1.JPG: the JPEG file is truncated",
            r"number of fields: 1\n.*2.jpg.rf.1.txt:1: .* polygons",
            r"non-numeric field: 1\n.*'nan'",
            r"out of range: 2\n.*1.jpg.rf.1.txt:1: class 9.*\n.*4.jpg.rf.1.txt:2: class 7",
            r"does not fit the image: 1\n.*pixels",
        ):
            assert re.search(pattern, result.stderr), pattern
        assert darknet("detector", *args, "-skip_bad").stderr.count("skipping a sample") == 8


def test_images_that_fail_only_when_decoded_are_skipped_and_reported(files, darknet, tmp_path):
    for number in (1, 10):
        (tmp_path / f"my sét/images/{number}.jpg.rf.1.JPG").write_bytes(b"\xff\xd8\xff" + bytes(99) + b"\xff\xd9")
    (tmp_path / "a.cfg").write_text(files["a.cfg"].replace("max_batches=2", "max_batches=5"))
    trained = darknet("detector", "train", "a.data", "a.cfg", "-map")
    assert re.search(r"skipping an image: .*/1.jpg.rf.1.JPG", trained.stderr)
    assert re.search(r"/10.jpg.rf.1.JPG: .*the image is excluded from evaluation", trained.stderr)
    args = "detector", "map", "a.data", "a.cfg", "backup/a_best.weights"
    assert "only 2 of the 3 images" in darknet(*args, status=1).stderr
    ground_truth_count = sum(files[f"my sét/labels/{number}.jpg.rf.1.txt"].count("\n") for number in (9, 11))
    for text in (trained.stdout, darknet(*args, "-skip_bad").stdout):
        assert f"unique_truth_count = {ground_truth_count} " in text


@pytest.mark.parametrize("command", [("recall",), ("map", "-coco"), ("valid",)])
def test_every_evaluation_gives_the_results_of_the_decodable_images(files, darknet, model, tmp_path, command):
    def evaluate(*flags, status=0):
        shutil.rmtree(tmp_path / "results", ignore_errors=True)
        result = darknet("detector", command[0], "a.data", *model[1:], *command[1:], *flags, status=status)
        metrics = re.findall(r"Recall:.*|Average .*", result.stdout + result.stderr)
        return metrics + sorted(path.read_text() for path in tmp_path.glob("results/*")), result.stderr

    list_path = tmp_path / "my sét/valid.txt"
    list_path.write_text(files["my sét/valid.txt"].replace("images/10.jpg.rf.1.JPG\n", ""))
    expected, _ = evaluate()
    assert any(expected)

    list_path.write_text(files["my sét/valid.txt"])
    (tmp_path / "my sét/images/10.jpg.rf.1.JPG").write_bytes(b"\xff\xd8\xff" + bytes(99) + b"\xff\xd9")
    for results, log in (evaluate(status=1), evaluate("-skip_bad")):
        assert results == expected
        assert "/10.jpg.rf.1.JPG: " in log


def test_suspicious_inputs_only_warn(run_check, files, tmp_path):
    directory = tmp_path / "my sét"
    for i in range(9):
        (directory / f"labels/{i}.jpg.rf.1.txt").write_text("0 .5 .5 .2 .2\n" * 3 * (i % 2) + "0 .5 .5 0 .1" * (i == 3))
    (directory / "labels/0.jpg.rf.1.txt").unlink()
    (directory / "valid.txt").write_text("./images/../images/1.jpg.rf.1.JPG")
    (tmp_path / "a.cfg").write_text(files["a.cfg"].replace("steps=1,2", "steps=1,3") + "max=2\n")
    text = run_check()
    for pattern in (
        "no label file",
        "zero area",
        "no training example",
        "also in the validation set",
        "set max=3",
        "exceeds max_batches",
    ):
        assert re.search(f"warning: .*{pattern}", text), pattern
    shutil.rmtree(directory / "labels")
    assert re.search(
        r"none of its images has a label file.*images/0.jpg.rf.1.txt.*labels/0.jpg.rf.1.txt", run_check(status=1)
    )


def create_oversized_png():
    header = b"IHDR" + struct.pack(">IIBBBBB", 18000, 18000, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n\0\0\0\r" + header + struct.pack(">I", zlib.crc32(header)) + b"\0\0\0\0IDAT" + bytes(40)


NET, LABELS, IMAGE = (
    "[net]\nwidth=4096\nheight=4096\nchannels=3\n",
    "my sét/labels/1.jpg.rf.1.txt",
    "my sét/images/1.jpg.rf.1.JPG",
)
OVERSIZED_INPUTS = {
    "text file": ("a.cfg", 17 << 20, "a.cfg: exceeds the size limit of 16 MiB"),
    "list": ("my sét/train.txt", 2 << 30, "train.txt: exceeds the size limit of 1024 MiB"),
    "image file": (IMAGE, 2 << 30, "1.JPG: exceeds the size limit of 1024 MiB"),
    "lines": ("a.names", "\n" * 2_000_000, "a.names: exceeds the limit of 1048576 lines"),
    "line": ("a.data", "train=" + "x" * 200_000, "a.data:1: line exceeds the length limit"),
    "layers": ("a.cfg", NET + "[dropout]\n" * 6000, "limit of 5000 layers"),
    "side": ("a.cfg", NET.replace("4096", "99999") + "[conv]", "a.cfg:3: height must be at most 32768"),
    "tensor": (
        "a.cfg",
        NET + "[conv]\nfilters=4096",
        "a.cfg:5: this layer's output, 4096x4096x4096, exceeds the limit",
    ),
    "parameters": ("a.cfg", NET + "[avgpool]\n" + "[conv]\nfilters=99999\n" * 2, "a.cfg:8: .* parameters"),
    "boxes": (LABELS, "0 .5 .5 .1 .1\n" * 100_001, "1.txt:100001: more than the limit of 100000 boxes"),
    "pixels": (IMAGE, create_oversized_png(), "18000x18000 exceeds the limit of 256 megapixels"),
}


@pytest.mark.parametrize("limit", OVERSIZED_INPUTS)
def test_oversized_input_is_rejected_before_allocation(run_check, tmp_path, limit):
    name, content, message = OVERSIZED_INPUTS[limit]
    with open(tmp_path / name, "wb") as file:
        if isinstance(content, int):
            file.truncate(content)
        else:
            file.write(content if isinstance(content, bytes) else content.encode())

    def set_resource_limits():
        resource.setrlimit(resource.RLIMIT_AS, (10**9, 10**9))
        resource.setrlimit(resource.RLIMIT_CPU, (1, 1))

    assert re.search(message, run_check(status=1, preexec_fn=set_resource_limits))
