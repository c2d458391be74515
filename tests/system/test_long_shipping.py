"""The packages and the other builds, each used from outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import BUILD, DEBIAN_ENV, ROOT, compute_distance, edit_cfg, run_command


@pytest.fixture
def example_args(model, shapes):
    return *model[1:], shapes / "shapes.names", shapes / "valid/0000.jpg"


@pytest.fixture
def expected_boxes(example_args):
    """The boxes, as examples/detect.c and examples/detect.py print them."""
    return parse_boxes(run_command(BUILD / "detect", *example_args))


def parse_boxes(text):
    boxes = re.findall(r"\w+ \d+% at [-\d, x]+", text)
    assert boxes, text
    return boxes


def test_the_deb_and_the_tarball(model, example_args, expected_boxes, tmp_path):
    run_command("cpack", "--config", BUILD / "CPackConfig.cmake", "-B", tmp_path)
    deb = next(tmp_path.glob("*.deb"))
    assert "libjpeg62-turbo" in run_command("dpkg-deb", "--field", deb, "Depends")
    run_command("apt-get", "install", "--simulate", deb)
    run_command("dpkg-deb", "--extract", deb, tmp_path / "deb")
    shutil.unpack_archive(next(tmp_path.glob("*.tar.gz")), tmp_path / "tar")
    for prefix in (tmp_path / "deb/usr", next((tmp_path / "tar").iterdir())):
        program, library = prefix / "bin/darknet", next(prefix.rglob("libdarknet.so.0"))
        text = run_command(
            program, "detector", "test", *model, example_args[-1], "-dont_show", cwd=tmp_path, env=DEBIAN_ENV
        )
        assert text.count("%") == len(expected_boxes)
        assert (
            parse_boxes(run_command(BUILD / "detect", *example_args, env=DEBIAN_ENV | {"LD_PRELOAD": str(library)}))
            == expected_boxes
        )
        for binary in (program, library):
            assert (f"libjpeg.so.62 => {prefix}" in run_command("ldd", binary)) == (prefix.name != "usr")


def test_the_gpu_bundle_is_small_and_runs_from_an_empty_directory(data_root, tmp_path):
    if not (BUILD / "tests/gpu_bundle").exists():
        pytest.skip("this build has no CUDA backend")
    run_command("cmake", "--build", BUILD, "--parallel", os.cpu_count(), "--target", "ptx_builds")
    run_command(ROOT / "scripts/build-gpu-bundle.sh", BUILD, data_root, cwd=ROOT)
    archive = BUILD / "nightjar-gpu-bundle.tar.xz"
    assert archive.stat().st_size < 60 << 20
    run_command("tar", "xf", archive, cwd=tmp_path)
    args = "--device", "cpu", "--quick"
    assert "10 passed" in run_command("nightjar-gpu-bundle/run", *args, cwd=tmp_path, env={"PATH": "/usr/bin:/bin"})


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_pip_install(example_args, expected_boxes, tmp_path, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    run_command(sys.executable, "-m", "venv", tmp_path / "venv")
    python = tmp_path / "venv/bin/python"
    without_cuda = "--config-settings=cmake.define.NIGHTJAR_CUDA=OFF"
    if source == "wheel":
        run_command(python, "-m", "pip", "wheel", "--no-deps", without_cuda, "--wheel-dir", tmp_path, ROOT)
        run_command(python, "-m", "pip", "install", next(tmp_path.glob("*.whl")))
    else:
        run_command(python, "-m", "pip", "install", without_cuda, f"git+file://{ROOT}")
    assert (
        parse_boxes(run_command(python, ROOT / "examples/detect.py", *example_args, cwd=tmp_path, env=DEBIAN_ENV))
        == expected_boxes
    )
    assert "Nightjar" in run_command(tmp_path / "venv/bin/darknet", "version", env=DEBIAN_ENV)
    package = next(tmp_path.glob("venv/lib/*/site-packages/nightjar"))
    assert (package / "py.typed").exists()
    assert f"libhwy.so.1 => {package}" in run_command("ldd", package / "libdarknet.so")


def test_thread_sanitizer_reports_no_race():
    directory = BUILD / "tsan"
    switches = [f"-DNIGHTJAR_{name}=OFF" for name in ("CUDA", "CUDNN", "OPENCV", "GLOO")]
    run_command(
        "cmake",
        "-S",
        ROOT,
        "-B",
        directory,
        *switches,
        "-DNIGHTJAR_TESTS=ON",
        "-DNIGHTJAR_SANITIZE=thread",
        "-DCMAKE_CXX_FLAGS_RELEASE=-O1",
    )
    run_command("cmake", "--build", directory, "--parallel", os.cpu_count(), "--target", "library_tests")
    text = run_command(
        directory / "library_tests",
        "--gtest_filter=On/Threads*:ThreadWithout*:NightjarApi*",
        env=os.environ | {"DARKNET_THREADS": "3"},
    )
    assert text.count("OK ] On/Threads") == 4


class TestWindows:
    BUILD_DIRECTORY = BUILD / "windows"

    @pytest.fixture(scope="class")
    def wine(self, tmp_path_factory):
        if not (shutil.which("micromamba") or "MINGW_FOLDER" in os.environ):
            pytest.skip("MinGW needs micromamba or MINGW_FOLDER")
        run_command(ROOT / "scripts/build-windows.sh", self.BUILD_DIRECTORY)
        variables = os.environ | {
            "WINEPREFIX": str(tmp_path_factory.mktemp("wine")),
            "WINEDEBUG": "-all",
            "LC_ALL": "C.UTF-8",
        }
        yield lambda program, *args, **options: run_command(
            "wine", self.BUILD_DIRECTORY / program, *args, env=variables, **options
        )
        subprocess.run(["wineserver", "--kill"], env=variables, check=False)

    def test_the_dlls_detect_and_export_the_same_symbols(self, wine, example_args, expected_boxes):
        assert parse_boxes(wine("detect.exe", *example_args)) == expected_boxes
        cfg, weights, names, image = example_args
        assert wine("uselib.exe", names, cfg, weights, image, 0.25).count("obj_id") == len(expected_boxes)
        tables = [
            run_command("objdump", "-p", self.BUILD_DIRECTORY / f"{name}.dll") for name in ("darknet", "yolo_cpp_dll")
        ]
        expected_symbols = {
            line.split()[-1] for line in run_command("nm", "-D", "--defined-only", BUILD / "libdarknet.so").splitlines()
        }
        for table in tables:
            assert set(re.findall(r"^\t\[ *\d+\] (\w+)$", table, re.MULTILINE)) == expected_symbols
            assert not re.search(r"DLL Name: lib", table)

    def test_threads_and_paths_through_the_dll(self, wine, example_args, tmp_path):
        shutil.copy(example_args[3], tmp_path / "фото é.jpg")
        compiler = Path(os.environ.get("MINGW_FOLDER", self.BUILD_DIRECTORY / "mingw")) / "bin/x86_64-w64-mingw32-g++"
        inputs = ROOT / "tests/system/windows_host.cpp", f"-I{ROOT}/include", self.BUILD_DIRECTORY / "darknet.dll"
        run_command(compiler, "-std=c++23", "-static", *inputs, "-o", self.BUILD_DIRECTORY / "windows_host.exe")
        assert wine("windows_host.exe", *example_args[:2], cwd=tmp_path).strip() == "all results match"

    def test_the_program_trains_and_detects_with_unicode_paths(self, wine, darknet, model, shapes, tmp_path):
        directory = tmp_path / "мои 文件"
        directory.mkdir()
        image = shutil.copy(shapes / "valid/0000.jpg", directory / "é.jpg")
        (directory / "list.txt").write_text(f"{image}\r\n", "utf-16")
        with open(directory / "list.txt") as paths:
            wine(
                "darknet.exe",
                "detector",
                "test",
                *model,
                "-dont_show",
                "-out",
                directory / "windows.json",
                stdin=paths,
                cwd=directory,
            )
        darknet("detector", "test", *model, image, "-dont_show", "-out", "linux.json")
        windows, linux = (
            json.loads(path.read_text())[0] for path in (directory / "windows.json", tmp_path / "linux.json")
        )
        assert windows["filename"] == linux["filename"]
        assert max(compute_distance(*pair) for pair in zip(windows["objects"], linux["objects"], strict=True)) < 1e-4
        (directory / "my.data").write_text(model[0].read_text().replace(str(shapes / "backup"), "копии"))
        cfg = edit_cfg(model[1], directory / "сеть.cfg", max_batches=210, batch=4)
        assert "\n 210: " in wine(
            "darknet.exe", "detector", "train", "my.data", cfg, "-map", "-dont_show", cwd=directory
        )
        darknet("detector", "map", model[0], cfg, directory / "копии/сеть_final.weights")
        assert "All checks passed" in wine("darknet.exe", "selftest", "-quick")
