#pragma once

#include "backend/cpu/cpu_backend.hpp"
#include "eval/evaluate.hpp"
#include "support.hpp"

namespace nightjar::test {

/// A detector with two heads and random weights, and noise images of different sizes. The ground truth is every second
/// detection on the CPU, so the mAP depends on which image each detection is assigned to.
struct ScoringFixture {
  Graph graph = parse_inline_cfg(
      "[net] width=8 height=8 channels=3 letter_box=1 [conv] filters=8 size=3 stride=2 pad=1 activation=leaky "
      "[conv] filters=7 activation=linear [yolo] classes=2 num=1 anchors=2,2 [route] layers=0 [maxpool] size=2 "
      "stride=2 "
      "[conv] filters=7 activation=linear [yolo] classes=2 num=1 anchors=4,4");
  std::vector<float> parameters = make_random_parameters(graph, 1);
  std::vector<Image> images;
  ValidationSet validation;

  explicit ScoringFixture(int image_count) {
    Network network(graph, parameters, make_cpu_backend(1));
    for (int i = 0; i < image_count; ++i) {
      Image& image = images.emplace_back(8 + i % 5, 9, 3);
      std::ranges::transform(make_random_values(std::ssize(image.bytes), i), image.bytes.begin(),
                             [](float value) { return static_cast<std::uint8_t>(128 + 127 * value); });
      const Detections detections = detect(network, image.get_view(), {.score_threshold = .005F});
      std::vector<GroundTruth>& targets = validation.dataset.targets.emplace_back();
      for (const ClassScore& score : detections.scores)
        if ((score.candidate_index + i) % 2 == 0)
          targets.push_back({.box = detections.get_box(score), .class_id = score.class_id});
    }
  }

  [[nodiscard]] ImageSource make_source() const {
    return {.image_count = std::ssize(images),
            .decoder_thread_count = 2,
            .load_image = [this](Index image_index, int /*channel_count*/) {
              return MaybeOwnedImage{.owned_image = images[image_index]};
            }};
  }

  [[nodiscard]] double compute_map(Network& network) const {
    return get_primary_metric(
        evaluate_detector(network, make_source(), validation, 0, {}, [](int, const Detections&) {}).compute_metrics());
  }

  [[nodiscard]] double compute_map(std::unique_ptr<Backend> backend, int batch_size) const {
    Network network(graph, parameters, std::move(backend), batch_size);
    return compute_map(network);
  }
};

}  // namespace nightjar::test
