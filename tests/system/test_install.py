"""`cmake --install`, and the examples built against the installation with Debian's GCC 12."""

import os
import re
import sys

import pytest
from conftest import BUILD, DEBIAN_ENV, ROOT, run_command


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The installation prefix. It is moved after installing, to test that the installation is relocatable."""
    directory = tmp_path_factory.mktemp("installed")
    run_command("cmake", "--install", BUILD, "--prefix", directory / "first")
    return (directory / "first").rename(directory / "moved")


@pytest.fixture(scope="module")
def examples(prefix):
    compilers = "-DCMAKE_C_COMPILER=gcc-12", "-DCMAKE_CXX_COMPILER=g++-12", "-DCMAKE_COMPILE_WARNING_AS_ERROR=ON"
    run_command(
        "cmake",
        "-S",
        prefix / "share/doc/nightjar/examples",
        "-B",
        prefix / "out",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        *compilers,
    )
    run_command("cmake", "--build", prefix / "out", "--parallel", 2)
    return prefix / "out"


def test_every_front_end_detects_the_same_objects(prefix, examples, model, shapes, tmp_path):
    data, cfg, weights = model
    names, image = shapes / "shapes.names", shapes / "valid/0000.jpg"

    def detect_classes(*args, **variables):
        text = run_command(*args, cwd=tmp_path, env=DEBIAN_ENV | variables)
        return sorted(re.findall(rf"\b({'|'.join(names.read_text().split())})\b", text.replace(str(shapes), "")))

    expected = detect_classes(prefix / "bin/darknet", "detector", "test", *model, image, "-dont_show")
    assert expected
    assert "cannot load" not in run_command(prefix / "bin/darknet", "version", env=DEBIAN_ENV)
    assert detect_classes(examples / "detect", cfg, weights, names, image) == expected
    assert detect_classes(examples / "darknet_calls", cfg, weights, data, image) == expected
    assert detect_classes(examples / "uselib", names, cfg, weights, image, 0.25) == expected
    (tmp_path / "list.txt").write_bytes(f"\ufeff{image}\r\n\r\n{image}".encode())
    assert detect_classes(examples / "uselib", names, cfg, weights, "list.txt", 0.25) == sorted(expected * 2)
    script = sys.executable, "-B", ROOT / "examples/detect.py"
    assert detect_classes(*script, cfg, weights, names, image, PYTHONPATH=str(BUILD / "python")) == expected


def read_rpath(path):
    match = re.search(r"R(?:UN)?PATH.*\[(.*)\]", run_command("readelf", "-d", path))
    return match[1].split(":") if match else []


def test_no_rpath_entry_depends_on_the_working_directory(prefix, tmp_path):
    for path in BUILD / "darknet", *BUILD.glob("libdarknet*.so"):
        assert read_rpath(path)[0] == "$ORIGIN"
        assert all(entry.startswith(("/", "$ORIGIN")) for entry in read_rpath(path)), path
    library_directory = next(prefix.rglob("pkgconfig")).parent
    assert read_rpath(prefix / "bin/darknet") == [f"$ORIGIN/../{library_directory.relative_to(prefix)}/nightjar"]
    assert read_rpath(library_directory / "libdarknet.so") == ["$ORIGIN/nightjar"]
    assert not any(map(read_rpath, library_directory.glob("nightjar/*.so")))
    for name in "libstdc++.so.6", "libm.so.6":
        (tmp_path / name).touch()
    for program in BUILD / "darknet", prefix / "bin/darknet":
        assert "cannot load" not in run_command(program, "version", cwd=tmp_path)


def test_the_installed_program_has_the_coco_names(prefix, data_root, tmp_path):
    files = (data_root / f"models/yolo-fastest-1.1.{extension}" for extension in ("cfg", "weights"))
    image_list = (data_root / "data/coco74/valid.txt").read_text().replace("../shared", str(data_root))
    assert "person: " in run_command(
        prefix / "bin/darknet", "detect", *files, "-dont_show", cwd=tmp_path, input=image_list
    )


def test_uselib_tracks_in_a_video(examples, data_root):
    if "videoio" not in run_command("readelf", "-d", examples / "uselib"):
        pytest.skip("OpenCV is not installed")
    files = (data_root / f"models/yolo-fastest-1.1-xl.{extension}" for extension in ("cfg", "weights"))
    text = run_command(
        examples / "uselib",
        ROOT / "data/coco.names",
        *files,
        data_root / "data/video/car-detection.mp4",
        env=DEBIAN_ENV,
    )
    assert text.count("Frame ") == 377
    ids = re.findall(r"^car - .*track_id = (\d+)", text, re.MULTILINE)
    assert len(ids) > 3 * len(set(ids)) > 0


@pytest.mark.parametrize(
    ("header", "compiler"),
    [
        ("darknet.h", "gcc-12 -x c -std=c99"),
        ("nightjar.h", "gcc-12 -x c -std=c99"),
        ("yolo_v2_class.hpp", "g++-12 -x c++ -std=c++17"),
    ],
)
def test_headers_compile_with_strict_warnings_through_pkg_config(prefix, tmp_path, header, compiler):
    environment = os.environ | {"PKG_CONFIG_PATH": str(next(prefix.rglob("pkgconfig")))}
    flags = run_command("pkg-config", "--cflags", "--libs", "nightjar", env=environment).split()
    source = f"#include <{header}>\nint main(void) {{ return !nightjar_version(); }}\n"
    warning_flags = (
        "-Wall",
        "-Wextra",
        "-Wshadow",
        "-Wconversion",
        "-pedantic-errors",
        "-Werror",
        "-Wno-sign-conversion",
    )
    run_command(*compiler.split(), *warning_flags, "-", *flags, "-o", tmp_path / "program", input=source)
    run_command(tmp_path / "program", env={"LD_LIBRARY_PATH": str(next(prefix.rglob("pkgconfig")).parent)})


MAT_SOURCE = r"""
#include <yolo_v2_class.hpp>
int main(int, char** argv) {
  Detector detector(argv[1], argv[2]);
  const image_t file = Detector::load_image(argv[3]);
  cv::Mat mat = cv::Mat(file.h + 9, file.w + 9, CV_8UC3)(cv::Rect(2, 3, file.w, file.h));
  for (int i = 0; i < 3 * file.w * file.h; ++i)
    mat.ptr(i / file.w % file.h, i % file.w)[2 - i / file.w / file.h] = cv::saturate_cast<uchar>(255 * file.data[i]);
  for (const auto& boxes : {detector.detect(argv[3]), detector.detect(mat), detector.detect(*Detector::mat_to_image(mat)),
                            detector.detect_resized(*detector.mat_to_image_resize(mat), mat.cols, mat.rows)})
    std::cout << boxes.size() << ',' << boxes.at(0).x << ',' << boxes[0].h << ',' << int(1000 * boxes[0].prob) << ' ';
}
"""


@pytest.mark.skipif(not os.path.exists("/usr/include/opencv4"), reason="OpenCV is not installed")
def test_a_cv_mat_gives_the_same_boxes_as_its_file(model, shapes, tmp_path):
    paths = f"-I{ROOT}/include", "-I/usr/include/opencv4", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}"
    run_command(
        "g++-12", "-x", "c++", "-", *paths, "-ldarknet", "-lopencv_core", "-o", tmp_path / "mat", input=MAT_SOURCE
    )
    summaries = run_command(tmp_path / "mat", *model[1:], shapes / "valid/0000.jpg", env=DEBIAN_ENV).split()
    assert summaries == [summaries[0]] * 4


TRACKERS_SOURCE = r"""
#include <opencv2/imgproc.hpp>
#include <yolo_v2_class.hpp>
int main() {
  cv::Mat scene(60, 80, CV_8UC3), frame;
  cv::randu(scene, 0, 255);
  Tracker_optflow flow;
  track_kalman_t kalman(1000, 3, 40, cv::Size(640, 480));
  for (int i = 0; i <= 20; ++i) {
    cv::warpAffine(scene, frame, cv::Matx23d(8, 0, 2.5 * i, 0, 8, -.4 * i), {640, 480});
    if (i == 0) flow.update_tracking_flow(frame, {{200, 200, 80, 60, .5, 7}, {5000, 0, 9, 9}});
    const bbox_t box = kalman.correct(i == 0 ? flow.cur_bbox_vec : flow.tracking_flow(frame)).at(0);
    if (i == 1 || i == 20) std::cout << box.track_id << ' ' << box.x << ' ' << box.y << ' ' << box.w << ' ';
  }
  std::cout << flow.cur_bbox_vec.size() << ' ' << flow.cur_bbox_vec[0].obj_id << ' ';
  for (int i = 0; i < 3; ++i) kalman.predict();
  std::cout << kalman.predict().at(0).x << '\n';

  preview_boxes_t previews(20, 30);
  cv::Mat halves(40, 80, CV_8UC1, 10);
  halves.colRange(40, 80) = 20;
  for (int i = 0; i <= 30; ++i) {
    const bbox_t left{0, 0, 9, 9, 1, 0, 1}, right{70, 30, 99, 99, 1, 0, 2};
    previews.set(halves, i == 0 ? std::vector{left, right} : std::vector{right});
    cv::Mat1b canvas(40, 80, uchar{0});
    previews.draw(canvas);
    if (i >= 29) std::cout << +canvas(20, 10) << ' ' << +canvas(20, 30) << ' ';
  }
}
"""


@pytest.mark.skipif(not (BUILD / "libdarknet-video.so").exists(), reason="this build has no OpenCV")
def test_darknet_trackers_track_a_translating_scene(prefix, tmp_path):
    directory = next(prefix.rglob("pkgconfig")).parent
    paths = f"-I{prefix}/include", "-I/usr/include/opencv4", f"-L{directory}", f"-Wl,-rpath,{directory}"
    libraries = "-ldarknet", "-lopencv_core", "-lopencv_imgproc"
    run_command("g++-12", "-x", "c++", "-", *paths, *libraries, "-o", tmp_path / "track", input=TRACKERS_SOURCE)
    tracks, thumbnails = run_command(tmp_path / "track", env=DEBIAN_ENV).splitlines()
    assert thumbnails.split() == ["10", "20", "0", "20"]  # the lost track expires; the other keeps its position
    numbers = [int(field) for field in tracks.split()]
    assert numbers[::4] == [0, 1, 1]  # track ID 0 (unconfirmed), track ID 1, and one remaining box
    assert numbers == pytest.approx([0, 202, 200, 80, 1, 250, 192, 80, 1, 7, 260], abs=1)
