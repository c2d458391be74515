"""Clients that call the library as DarkHelp, go-darknet and hank-ai's darknet.py do."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import BUILD, ROOT, run_command, run_darknet

BUILD_FLAGS = "-Wall", "-Wextra", "-Werror", f"-I{ROOT}/include", f"-L{BUILD}", f"-Wl,-rpath,{BUILD}", "-ldarknet"


@pytest.fixture(scope="module")
def client_args(model, shapes):
    return *model[1:], shapes / "valid/0000.jpg"


@pytest.fixture(scope="module")
def expected_boxes(model, client_args, tmp_path_factory):
    """The rows of (score, class, x, y, w, h) that `detector test` finds, by descending score."""
    directory = tmp_path_factory.mktemp("expected")
    run_darknet("detector", "test", *model, client_args[2], "-dont_show", "-out", "boxes.json", cwd=directory)
    objects = json.loads((directory / "boxes.json").read_text())[0]["objects"]
    assert objects
    return sorted(
        ([o["confidence"], o["class_id"], *o["relative_coordinates"].values()] for o in objects), reverse=True
    )


def assert_same_boxes(lines, expected_boxes):
    actual = sorted(([*map(float, line.split())] for line in lines), reverse=True)
    np.testing.assert_allclose(actual, expected_boxes, atol=1e-3)


# It includes no standard header, and passes the network by value.
C_SOURCE = r"""
#include <darknet.h>
int main(int argc, char** argv) {
  assert(argc == 4);
  network* net = load_network_custom(argv[1], argv[2], 0, 1);
  const layer head = net->layers[net->n - 1];
  const image input = load_image_v2(argv[3], 0, 0, net->c), resized = resize_image(input, net->w, net->h);
  network_predict(*net, resized.data);
  int count;
  detection* dets = get_network_boxes(net, input.w, input.h, .25f, .5f, NULL, 1, &count, 0);
  diounms_sort(dets, count, head.classes, .45f, head.nms_kind, head.beta_nms);
  for (detection* d = dets; d < dets + count; ++d)
    for (uint8_t i = 0; i < head.classes; ++i)
      if (d->prob[i] > 0) printf("%f %d %f %f %f %f\n", d->prob[i], i, d->bbox.x, d->bbox.y, d->bbox.w, d->bbox.h);
  free_network(*net);
  free(net);
}
"""


def test_a_c99_client_reads_the_struct_fields(client_args, expected_boxes, tmp_path):
    run_command("gcc-12", "-std=c99", "-x", "c", "-", *BUILD_FLAGS, "-o", tmp_path / "client", input=C_SOURCE)
    assert_same_boxes(run_command(tmp_path / "client", *client_args).splitlines(), expected_boxes)


CPP_SOURCE = r"""
#define DARKNET_INCLUDE_ORIGINAL_API
#include <darknet.hpp>
int main(int, char** argv) {
  Darknet::show_version_info();
  puts(DARKNET_VERSION_SHORT);
  const Darknet::NetworkPtr net = load_network_custom(argv[1], argv[2], 1, 1);
  calculate_binary_weights(net);
  const DarknetImage input = load_image_v2(argv[3], net->w, net->h, 0);
  network_predict_ptr(net, input.data);
  int count;
  const DarknetDetection* dets = get_network_boxes(net, net->w, net->h, .1f, .5f, nullptr, 0, &count, 0);
  for (const auto& [key, heatmap] : Darknet::create_yolo_heatmaps(net)) {
    cv::Mat1f expected(net->h, net->w, 0.f);
    for (const detection* d = dets; d < dets + count; ++d)
      for (int i = 0; i < d->classes; ++i)
        for (int y = 0; y < net->h; ++y)
          for (int x = 0; x < net->w; ++x)
            if ((key < 0 || key == i) && std::abs(x + .5 - d->bbox.x) < d->bbox.w / 2 &&
                std::abs(y + .5 - d->bbox.y) < d->bbox.h / 2)
              expected(y, x) += d->prob[i];
    printf("%d %f %f\n", key, cv::sum(expected)[0], cv::norm(heatmap, expected, cv::NORM_L1));
  }
  free_network_ptr(net);
  free(net);
}
"""


@pytest.mark.skipif(not os.path.exists("/usr/include/opencv4"), reason="OpenCV is not installed")
def test_a_cpp17_client_gets_the_version_and_heatmaps(client_args, tmp_path):
    flags = "-std=c++17", "-Wshadow", "-isystem/usr/include/opencv4", "-x", "c++", "-", *BUILD_FLAGS, "-lopencv_core"
    run_command("g++-12", *flags, "-o", tmp_path / "client", input=CPP_SOURCE)
    banner, version, *lines = run_command(tmp_path / "client", *client_args).splitlines()
    assert banner == f"Nightjar {version}" and version in run_command(BUILD / "darknet", "version")
    keys, sums, errors = np.loadtxt(lines).T
    assert keys.tolist() == [-1, 0, 1, 2]
    assert sums[0] > 100 and errors.max() < 1e-2


CTYPES_SOURCE = """
import sys
from ctypes import POINTER, byref, c_int, cast
import darknet_client
library_path, struct_name, setup, cfg, weights, image_path = sys.argv[1:]
library = darknet_client.load_library(library_path)
net, count = library.load_network_custom(cfg.encode(), weights.encode(), 0, 1), c_int()
if setup == "dimensions":
    library.darknet_network_dimensions(net, None, None, byref(count))
    assert count.value == 3
args = image_path.encode(), 0, 0
library.network_predict_image(net, library.load_image_v2(*args, 3) if setup == "v2" else library.load_image_color(*args))
dets = library.get_network_boxes(net, 1, 1, 0.01, 0.5, None, 1, byref(count), 0)
assert count.value > 1
library.do_nms_sort(dets, count, 3, 0.45)
for d in cast(dets, POINTER(getattr(darknet_client, struct_name)))[: count.value]:
    for i in range(d.classes):
        if d.prob[i] > 0.25:
            print(d.prob[i], i, d.bbox.x, d.bbox.y, d.bbox.w, d.bbox.h)
"""


@pytest.mark.parametrize(
    ("struct_name", "setup", "size_override"),
    [
        ("Detection", "none", ""),
        ("ExtendedDetection", "dimensions", ""),
        ("ExtendedDetection", "v2", ""),
        ("ExtendedDetection", "none", "96"),
        ("Detection", "dimensions", "88"),
    ],
)
def test_a_ctypes_client_gets_its_detection_layout(client_args, expected_boxes, struct_name, setup, size_override):
    args = "-B", "-c", CTYPES_SOURCE, BUILD / "libdarknet.so", struct_name, setup, *client_args
    environment = os.environ | {"DARKNET_DETECTION_SIZE": size_override}
    text = run_command(sys.executable, *args, cwd=Path(__file__).parent, env=environment)
    assert_same_boxes(text.splitlines(), expected_boxes)
