"""Fixtures and helpers of the system tests."""

import os
import re
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from fixture_cache import use_cached_directory

ROOT = Path(__file__).resolve().parents[2]
sys.path.append(str(ROOT / "tests/gpu_bundle"))
from results import compute_distance, edit_cfg, parse_last_map  # noqa: F401

BUILD = Path(os.environ.get("NIGHTJAR_BUILD", ROOT / "build")).resolve()
SIM = BUILD / "sim"
# An environment that loads Debian's C++ runtime instead of GCC 16's.
DEBIAN_ENV = os.environ | {"LD_LIBRARY_PATH": f"/usr/lib/{os.uname().machine}-linux-gnu", "LD_BIND_NOW": "1"}
ITERATION_LINE = (
    r"(?m)^ (\d+): [\d.]+, [\d.]+ avg loss, [\d.]+ rate, [\d.]+ seconds, (\d+) images, [\d.]+ hours left"
    r"(?:, epoch [\d.]+)?\n"
)


def run_darknet(*args, cwd, status=0, env=None, program=BUILD / "darknet", **options):
    """Runs the program without DISPLAY, asserts its exit `status`, and returns the CompletedProcess."""
    environment = {k: v for k, v in os.environ.items() if k != "DISPLAY"} | (env or {})
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run(
        [program, *map(str, args)], cwd=cwd, env=environment, capture_output=True, text=True, check=False, **options
    )
    assert result.returncode == status, result.stderr[-3000:]
    return result


def run_command(*args, **options):
    """Runs any command, asserts that it succeeds, and returns its stdout."""
    result = subprocess.run([*map(str, args)], capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout


def measure_seconds_and_mebibytes(*args, cwd):
    """Runs the program, asserts that it succeeds, and returns its wall time and peak resident memory."""
    start, peak_kib = time.monotonic(), 0
    child = subprocess.Popen([BUILD / "darknet", *args], cwd=cwd, stdout=subprocess.DEVNULL)
    while child.poll() is None:
        status_text = Path(f"/proc/{child.pid}/status").read_text()
        peak_kib = max([peak_kib, *map(int, re.findall(r"VmHWM:\s+(\d+)", status_text))])
        time.sleep(0.02)
    assert child.returncode == 0
    return time.monotonic() - start, peak_kib / 1024


def get_coco_files(name):
    return "../shared/data/coco74/coco74.data", f"../shared/models/{name}.cfg", f"../shared/models/{name}.weights"


@pytest.fixture
def darknet(tmp_path):
    return lambda *args, **options: run_darknet(*args, cwd=tmp_path, **options)


@pytest.fixture(scope="session")
def data_root():
    if not os.environ.get("NIGHTJAR_TEST_DATA"):
        pytest.skip("NIGHTJAR_TEST_DATA is not set")
    return (ROOT / os.environ["NIGHTJAR_TEST_DATA"]).resolve()


@pytest.fixture
def darknet_with_data(data_root, tmp_path):
    """Runs the program in tmp_path/work, where the datasets' relative paths (../shared/...) resolve."""
    (tmp_path / "shared").symlink_to(data_root)
    (tmp_path / "work").mkdir()
    return lambda *args, **options: run_darknet(*args, cwd=tmp_path / "work", **options)


@pytest.fixture(scope="session")
def cache_directory(tmp_path_factory):
    """CTest sets NIGHTJAR_TEST_CACHE, so that all test files share the dataset and the model."""
    return Path(os.environ.get("NIGHTJAR_TEST_CACHE") or tmp_path_factory.mktemp("cache")).resolve()


@pytest.fixture(scope="session")
def shapes(cache_directory):
    """The directory of a synthetic dataset with 200 training images. Tests must not modify it."""
    generator = BUILD / "make_shapes"
    directory = cache_directory / "shapes"
    with use_cached_directory(directory, [generator, __file__], partial(run_command, generator, directory, 200)):
        yield directory


@pytest.fixture(scope="session")
def model(cache_directory, shapes):
    """The .data, .cfg and .weights paths of a detector trained on `shapes`. Tests must not modify them."""
    directory = cache_directory / "model"

    def train():
        (directory / "small.data").write_text((shapes / "shapes.data").read_text().replace(f"{shapes}/backup", "."))
        edit_cfg(ROOT / "cfg/shapes.cfg", directory / "small.cfg", max_batches=500)
        # The thread count is fixed, so that the weights do not depend on which test file trains them.
        run_darknet("detector", "train", "small.data", "small.cfg", "-seed", 1, "-threads", 2, cwd=directory)

    input_paths = BUILD / "darknet", BUILD / "make_shapes", ROOT / "cfg/shapes.cfg", __file__
    with use_cached_directory(directory, input_paths, train):
        yield shapes / "shapes.data", directory / "small.cfg", directory / "small_final.weights"


def write_training_files(directory, shapes, *flags, head="", data="", **keys):
    """Writes my.data and net.v1.cfg, and returns the arguments of a short training run in `directory`.

    `keys` override [net] options; `head` and `data` are extra lines for the last cfg section and the .data file.
    Checkpoints are written to deep/backup.
    """
    text = (shapes / "shapes.data").read_text().replace(str(shapes / "backup"), "deep/backup")
    (directory / "my.data").write_text(data + text)
    keys = {"batch": 4, "max_batches": 20, "burn_in": 5} | keys
    edit_cfg(ROOT / "cfg/shapes.cfg", directory / "net.v1.cfg", head, **keys)
    return "detector", "train", "my.data", "net.v1.cfg", *flags


@pytest.fixture
def train_args(shapes, tmp_path):
    return partial(write_training_files, tmp_path, shapes)


@pytest.fixture
def run_demo(darknet, model):
    return partial(darknet, "detector", "demo", *model, "-dont_show")


@pytest.fixture(scope="module")
def gpu(tmp_path_factory):
    """Returns a function that gives run_darknet's options for a simulated GPU. `config` sets NIGHTJAR_SIM."""
    if not (SIM / "darknet").exists():
        pytest.skip("the simulator needs CUDA's and cuDNN's headers")
    cache = tmp_path_factory.mktemp("autotune")

    def make_options(precision="", config=""):
        env = {"DARKNET_DEVICE": "cuda", "DARKNET_PRECISION": precision, "NIGHTJAR_SIM": config}
        return {"program": SIM / "darknet", "env": env | {"XDG_CACHE_HOME": str(cache)}}

    return make_options


def read_weights(directory, tag):
    return (directory / f"deep/backup/net_{tag}.weights").read_bytes()


def parse_weights(weights):
    return np.frombuffer(weights, "<f4", offset=20)
