// Benchmarks the engine and each C and C++ API on the same image, in round-robin order. Usage: CFG WEIGHTS IMAGE

#include <algorithm>
#include <print>

#include "base/stopwatch.hpp"
#include "darknet.h"
#include "detect/detect.hpp"
#include "device/device.hpp"
#include "image/image.hpp"
#include "yolo_v2_class.hpp"

using namespace nightjar;

namespace {

struct InterfaceBenchmark {
  std::string_view name;
  std::function<void()> run;
  std::vector<double> durations;
};

/// Prints each median latency in milliseconds. The first 3 calls of each round warm up caches and threads, and are
/// not counted.
void time_round_robin(std::span<InterfaceBenchmark> benchmarks) {
  for (const Stopwatch total_stopwatch; total_stopwatch.get_elapsed_seconds() < 10;)
    for (InterfaceBenchmark& benchmark : benchmarks)
      for (int call_index = 0; call_index < 8; ++call_index) {
        const Stopwatch stopwatch;
        benchmark.run();
        if (call_index >= 3) benchmark.durations.push_back(stopwatch.get_elapsed_seconds());
      }
  for (InterfaceBenchmark& benchmark : benchmarks) {
    std::ranges::sort(benchmark.durations);
    std::println("{}: {:.4f}", benchmark.name, 1000 * benchmark.durations[benchmark.durations.size() / 2]);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) throw Error("usage: CFG WEIGHTS IMAGE");
  const Graph graph = read_graph(argv[1], [](std::string_view) {});
  Network engine(graph, open_weights(graph, argv[2]), open_device({}));
  const Image decoded_image = read_image(argv[3], 3);
  const nightjar_image input{.pixels = decoded_image.bytes.data(), .width = decoded_image.w, .height = decoded_image.h};
  Detector detector(argv[1], argv[2]);
  nightjar_model* model = nightjar_open(argv[1], argv[2], nullptr, nullptr);
  network* net = load_network_custom(argv[1], argv[2], /*clear=*/0, /*batch_size=*/1);
  const image chw_image = make_image(decoded_image.w, decoded_image.h, 3);
  const auto run_darknet_api = [&] {
    copy_image_from_bytes(chw_image, reinterpret_cast<const char*>(decoded_image.bytes.data()));
    network_predict_image(net, chw_image);
    int detection_count = 0;
    detection* detections = get_network_boxes(net, decoded_image.w, decoded_image.h, /*thresh=*/.25F, /*hier=*/0,
                                              /*map=*/nullptr, /*relative=*/0, &detection_count, /*letterbox=*/0);
    do_nms_sort(detections, detection_count, graph.get_last_head().params.classes, .45F);
    free_detections(detections, detection_count);
  };
  std::vector<InterfaceBenchmark> benchmarks{
      {.name = "Engine", .run = [&] { detect(engine, decoded_image.get_view(), {}); }},
      {.name = "nightjar.h", .run = [&] { nightjar_free_results(nightjar_detect(model, &input, 1, nullptr)); }},
      {.name = "Detector", .run = [&] { detector.detect(input, .25F); }},
      {.name = "darknet.h", .run = run_darknet_api}};
  time_round_robin(benchmarks);
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fputs(error.what(), stderr));
  return 1;
}
