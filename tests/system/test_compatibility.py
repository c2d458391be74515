"""Darknet's command lines and cfg keys: flag order and spellings, unused flags, missing commands, and hints."""

import re
import shlex
import shutil
import signal
import subprocess

import pytest
from conftest import BUILD, ROOT, edit_cfg, parse_last_map, read_weights
from PIL import Image

NO_GPU = {"CUDA_VISIBLE_DEVICES": "", "DARKNET_DEVICE": ""}


def remove_times(text):
    return re.sub(r"[\d.]+ milli-seconds", "", text)


@pytest.fixture
def image(shapes):
    return shapes / "valid/0000.jpg"


@pytest.fixture
def expected_boxes(darknet, model, image):
    text = remove_times(darknet("detector", "test", *model, image, "-ext_output", "-thresh", 0.01).stdout)
    assert "left_x" in text
    return text


@pytest.mark.parametrize(
    "command_line",
    [
        "detector -dont_show -thresh 0.01 -ext_output test FILES",
        "-i -1 --ext-output detector -threads 1 -hide_labels -threshold=0.01 test FILES -noshow",
        "-device cpu -out test detector test -ExtOutput FILES --thresh .01 -nocolour",
    ],
)
def test_flags_have_any_position_and_spelling(darknet, model, image, expected_boxes, command_line):
    args = shlex.split(command_line.replace("FILES", shlex.join(map(str, (*model, image)))))
    result = darknet(*args)
    assert remove_times(result.stdout) == expected_boxes
    assert "warning" not in result.stderr


def test_an_unused_darknet_flag_is_ignored_with_its_value(darknet, model, image, expected_boxes):
    flags = "-iou_thresh", 0.9, "--points=11", "-show_imgs"
    result = darknet("detector", "test", *flags, *model, image, "-ext_output", "-thresh", 0.01)
    assert remove_times(result.stdout) == expected_boxes
    warnings = re.findall(r"warning: 'darknet detector test' does not use (\S+), so it is ignored\n", result.stderr)
    assert warnings == ["-iou_thresh", "--points", "-show_imgs"]


@pytest.mark.parametrize(
    ("command_line", "status", "message"),
    [
        ("detector map a b c -track", 2, "unknown flag -track"),
        ("detector test a b c -iou_thresh", 2, "-iou_thresh needs a value"),
        ("detector train a b -clear 0", 2, "'-clear 0' is ambiguous"),
        ("detector -map trian a b", 2, "unknown command 'detector trian'; did you mean detector train?"),
        ("-i 0", 2, "no command was given"),
        ("ops a.cfg", 1, "Darknet's command 'ops' is not provided; 'darknet bench CFG'"),
        ("speed a.cfg", 1, "Darknet's command 'speed' is not provided; 'darknet bench CFG'"),
        ("average a.cfg", 1, "Darknet's command 'average' is not provided\n"),
        ("detector draw a b c", 1, "Darknet's command 'detector draw' is not provided\n"),
    ],
)
def test_invalid_command_lines(darknet, command_line, status, message):
    assert message in darknet(*command_line.split(), status=status).stderr


def test_training_accepts_the_flags_of_both_forks(darknet, train_args, model, tmp_path):
    files = train_args(max_batches=6, cutmix=1, head="show_details=0\n", data="saveweights=5\n")[2:]
    flags = "-verbose", "-log", "output.txt", "-clear", 1, "--save-weights", 3, "-save_labels", "-dont-show"
    result = darknet("detector", *flags, "train", *files, model[2])
    assert re.findall(r"\n (\d+): ", result.stdout) == list("123456")
    assert sorted(path.stem for path in tmp_path.glob("deep/backup/net_[0-9].weights")) == ["net_3", "net_6"]
    assert result.stderr.count("total_loss") >= 6
    assert result.stderr.count("does not use -save_labels") == 1
    log_lines = (tmp_path / "output.txt").read_text().splitlines()
    assert sorted(log_lines[1:]) == sorted((result.stdout + result.stderr).splitlines())


def test_a_detector_trains_without_cutmix(darknet, train_args, tmp_path):
    darknet(*train_args("-seed", 1, max_batches=2, mosaic=1))
    expected_weights = read_weights(tmp_path, "final")
    result = darknet(*train_args("-seed", 1, max_batches=2, mosaic=1, cutmix=1))
    assert re.search(r"warning: net.v1.cfg:\d+: cutmix=1 applies only to classifiers", result.stderr)
    assert read_weights(tmp_path, "final") == expected_weights


def test_the_resume_command_drops_clear_and_keeps_the_log(train_args, tmp_path):
    args = train_args("--clear", "1", "--log", "run.log", max_batches=100000, head="show_details=0\n")
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}
    with subprocess.Popen([BUILD / "darknet", *args], cwd=tmp_path, **options) as process:
        next(line for line in process.stdout if line.startswith(" 2: "))
        process.send_signal(signal.SIGINT)
        process.communicate()
    resume_command = (tmp_path / "run.log").read_text().splitlines()[-1]
    assert resume_command.split()[1:] == [*args[:4], "-log", "run.log", "deep/backup/net_last.weights"]


def test_a_log_is_appended_to_but_no_other_file_is(darknet, tmp_path):
    outputs = [darknet("cfg", "yolov4-tiny", "-log", "output.txt").stdout for _ in range(2)]
    assert (tmp_path / "output.txt").read_text() == "# Nightjar log\n" + "".join(outputs)
    (tmp_path / "train.txt").write_text("a.jpg\n")
    assert "is not a log" in darknet("cfg", "yolov4-tiny", "-log", "train.txt", status=1).stderr
    assert (tmp_path / "train.txt").read_text() == "a.jpg\n"


def test_map_letter_box_equals_the_cfg_key(darknet, model, shapes, tmp_path):
    for path in sorted(shapes.glob("valid/*.jpg"))[:8]:
        Image.open(path).resize((240, 80)).save(tmp_path / path.name)
        shutil.copy(path.with_suffix(".txt"), tmp_path)
    (tmp_path / "wide.list").write_text("\n".join(map(str, tmp_path.glob("*.jpg"))))
    (tmp_path / "wide.data").write_text(f"valid=wide.list\nnames={shapes}/shapes.names\n")

    def compute_map(cfg, *flags):
        return parse_last_map(darknet("detector", "map", "wide.data", cfg, model[2], *flags).stdout)

    letterbox_cfg = edit_cfg(model[1], tmp_path / "letterbox.cfg", letter_box=1)
    assert compute_map(model[1], "-letter_box") == compute_map(letterbox_cfg) != compute_map(model[1])


def test_calcanchors_is_an_alias(darknet, model):
    args = model[0], "-num_of_clusters", 3, "-width", 64, "-height", 64
    assert darknet("detector", "calcanchors", *args).stdout == darknet("detector", "calc_anchors", *args).stdout


def test_a_gpu_index_without_a_gpu_is_a_warning_only_in_inference(darknet, model, image, expected_boxes, train_args):
    result = darknet("detector", "test", *model, image, "-ext_output", "-thresh", 0.01, "-i", 0, env=NO_GPU)
    assert remove_times(result.stdout) == expected_boxes
    assert "warning: using the CPU, because" in result.stderr
    assert "warning: using the CPU" in darknet("detector", "map", *model, "-gpus", 0, env=NO_GPU).stderr
    for args in (train_args(), ["selftest"]):
        assert "a GPU was requested" in darknet(*args, "-i", 0, status=1, env=NO_GPU).stderr


def test_detect_has_built_in_names(darknet, model, shapes, image, expected_boxes, tmp_path):
    cfg = "[net] width=8 height=8 channels=3 [avgpool] [conv] filters=85 activation=linear [yolo] classes=80"
    (tmp_path / "coco.cfg").write_text(cfg.replace(" ", "\n"))
    # Zero weights give every class the score 0.25.
    (tmp_path / "coco.weights").write_bytes(bytes(16 + 4 * 85 * 4))
    program = shutil.copy(BUILD / "darknet", tmp_path)
    names = re.findall(
        r"^(.+): 25%", darknet("detect", "coco.cfg", "coco.weights", image, program=program).stdout, re.MULTILINE
    )
    assert sorted(names) == sorted((ROOT / "data/coco.names").read_text().splitlines())

    args = "detect", *model[1:], image, "-ext_output", "-thresh", 0.01
    assert "add -names FILE" in darknet(*args, status=1).stderr
    assert remove_times(darknet(*args, "-names", shapes / "shapes.names").stdout) == expected_boxes
    (tmp_path / "cfg").mkdir()
    shutil.copy(model[0], tmp_path / "cfg/coco.data")
    assert remove_times(darknet(*args).stdout) == expected_boxes


@pytest.mark.parametrize(
    ("name", "hint"),
    [("my list.txt", "on standard input: < 'my list.txt'"), ("clip.MKV", "detector demo' for a video"), ("a.jpg", ")")],
)
def test_an_input_of_the_wrong_kind_gets_a_hint(darknet, model, tmp_path, name, hint):
    (tmp_path / name).write_text("a.jpg\n")
    assert darknet("detector", "test", *model, name, status=1).stderr.endswith(hint + "\n")


def test_misspelled_keys_are_errors_in_detection(darknet, model, image, tmp_path):
    for key, value in ("mosiac", 1), ("burn_in", "10x"):
        edit_cfg(model[1], tmp_path / "typo.cfg", **{key: value})
        stderr = darknet("detector", "test", model[0], "typo.cfg", model[2], image, status=1).stderr
        assert re.search(rf"error: typo.cfg:\d+: .*{key}", stderr)
    (tmp_path / "typo.data").write_text("author=me\n" + model[0].read_text())
    stderr = darknet("detector", "test", "typo.data", *model[1:], image, status=1).stderr
    assert "typo.data:1: unknown key 'author'" in stderr


def test_nouns_agree_with_a_count_of_one(darknet, image, train_args, tmp_path):
    (tmp_path / "one.txt").write_text(f"{image}\n")
    stderr = darknet(*train_args(max_batches=1, data="train=one.txt\n")).stderr
    assert "Training on 1 image from" in stderr
    stderr = darknet(*train_args("deep/backup/net_final.weights", max_batches=1), status=1).stderr
    assert "trained for 1 iteration," in stderr


def test_check_and_train_report_an_invalid_multi_scale_size(darknet, train_args, tmp_path):
    args = train_args()
    cfg = "[net] width=96 height=96 channels=3 batch=2 max_batches=1 [max] stride=48 [upsample] stride=48 [route]"
    cfg = cfg.replace("[max]", "[conv] [max]") + " layers=0,2 [max] stride=8 [conv] filters=8 [yolo] classes=3 random=1"
    (tmp_path / "net.v1.cfg").write_text(cfg.replace(" ", "\n"))
    for command in "check", "train":
        stderr = darknet("detector", command, *args[2:], status=1).stderr
        assert "input size 160x160, which random=1 reaches; set resize_step=96 in [net]" in stderr
    edit_cfg(tmp_path / "net.v1.cfg", tmp_path / "net.v1.cfg", resize_step=96)
    darknet(*args)
