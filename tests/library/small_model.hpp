#pragma once

#include <malloc.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "darknet.h"
#include "model/weights.hpp"
#include "support.hpp"

namespace nightjar::test {

using ModelPtr = std::unique_ptr<nightjar_model, decltype(&nightjar_close)>;

struct NetworkDeleter {
  void operator()(network* net) const { darknet_free_neural_network(&net); }
};
using NetworkPtr = std::unique_ptr<network, NetworkDeleter>;

/// Temporary cfg and weights files of a detector with two heads, two classes and pseudorandom weights.
class SmallModel {
 public:
  static constexpr int width = 32, height = 24, class_count = 2;

  explicit SmallModel(int channels = 3, std::string_view net_options = "", std::string_view head_options = "") {
    const std::string head_cfg = std::format(
        "[convolutional] filters=7 size=1 activation=linear [yolo] classes=2 num=2 "
        "anchors=8,8,14,12 {} mask=",
        head_options);
    std::string cfg_text = std::format(
        "[net] width={} height={} channels={} {} [convolutional] batch_normalize=1 filters=8 size=3 stride=2 pad=1 "
        "activation=leaky [convolutional] filters=8 size=3 stride=2 pad=1 activation=leaky {}0 [route] layers=1 "
        "[maxpool] size=2 stride=2 {}1",
        width, height, channels, net_options, head_cfg, head_cfg);
    std::vector<float> parameters = make_random_parameters(parse_inline_cfg(cfg_text), 1);
    std::ranges::replace_if(parameters, [](float value) { return value < -4; }, 0);  // reset the objectness biases
    write_weights(weights_path, parameters, 0);
    std::ranges::replace(cfg_text, ' ', '\n');
    directory.create_file("small.cfg", cfg_text);
  }

  [[nodiscard]] ModelPtr open_model(nightjar_options options = {}) const {
    return {nightjar_open(cfg_path.c_str(), weights_path.c_str(), nullptr, &options), nightjar_close};
  }

  [[nodiscard]] NetworkPtr load_net(int batch_size = 1) const {
    return NetworkPtr(load_network_custom(cfg_path.c_str(), weights_path.c_str(), 0, batch_size));
  }

  TemporaryDirectory directory;
  std::string cfg_path = directory.get_path() / "small.cfg", weights_path = directory.get_path() / "small.weights";
};

inline std::vector<std::uint8_t> make_random_bytes(Index count, std::uint64_t seed) {
  std::vector<std::uint8_t> bytes;
  for (const float value : make_random_values(count, seed))
    bytes.push_back(static_cast<int>(1e4F * std::abs(value)) % 256);
  return bytes;
}

/// Returns each image's boxes as a flat list of (left, top, width, height, score, class). Empty on failure.
inline std::vector<std::vector<float>> detect_flattened(const ModelPtr& model, std::span<const nightjar_image> images,
                                                        const nightjar_settings* settings = nullptr) {
  const std::unique_ptr<nightjar_result[], decltype(&nightjar_free_results)> results(
      nightjar_detect(model.get(), images.data(), static_cast<int>(images.size()), settings), nightjar_free_results);
  std::vector<std::vector<float>> values(results ? images.size() : 0);
  for (std::size_t i = 0; i < values.size(); ++i)
    for (const nightjar_box& result_box : std::span(results[i].boxes, results[i].count))
      values[i].append_range(std::array{result_box.left, result_box.top, result_box.width, result_box.height,
                                        result_box.score, static_cast<float>(result_box.class_id)});
  return values;
}

inline std::vector<float> detect_flattened(const ModelPtr& model, const nightjar_image& image,
                                           const nightjar_settings* settings = nullptr) {
  return detect_flattened(model, std::span(&image, 1), settings).at(0);
}

inline std::vector<float> flatten_detections(const detection* detections, int count) {
  std::vector<float> values;
  for (const detection& entry : std::span(detections, count))
    values.append_range(std::array{entry.bbox.x, entry.bbox.y, entry.bbox.w, entry.bbox.h, entry.objectness,
                                   entry.prob[0], entry.prob[1]});
  return values;
}

/// Returns the flattened result of get_network_boxes().
inline std::vector<float> get_flattened_boxes(const NetworkPtr& net, float threshold = .2F) {
  int count = 0;
  detection* detections = get_network_boxes(net.get(), 100, 80, threshold, 0, nullptr, 0, &count, 0);
  std::vector<float> values = flatten_detections(detections, count);
  free_detections(detections, count);
  return values;
}

inline image make_image_view(std::vector<float>& chw_input) {
  return {.w = SmallModel::width, .h = SmallModel::height, .c = 3, .data = chw_input.data()};
}

inline std::vector<float> make_random_input(std::uint64_t seed, int batch_size = 1) {
  return make_random_values(Index{3} * SmallModel::width * SmallModel::height * batch_size, seed);
}

inline Index get_heap_usage() {
  const auto heap_stats = mallinfo2();
  return static_cast<Index>(heap_stats.uordblks + heap_stats.hblkhd);
}

}  // namespace nightjar::test
