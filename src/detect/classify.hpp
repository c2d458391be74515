#pragma once

#include <optional>

#include "detect/detections.hpp"
#include "engine/network.hpp"

namespace nightjar {

/// The stages of classification; see predictor.hpp.
class ClassificationPredictor {
 public:
  using Output = std::vector<float>;  // the score of each class
  using Prediction = Output;

  explicit ClassificationPredictor(Network& network) : network_(network) {}

  /// Returns the smallest centered rectangle with the image's aspect ratio that covers the network input.
  [[nodiscard]] Rect get_content_rect(const ImageView& image) const;
  void start_forward(int image_count) const { network_.start_forward(image_count); }
  [[nodiscard]] std::optional<std::vector<Output>> try_read_outputs() const;
  static Prediction postprocess(Output scores, const ImageView& /*image*/) { return scores; }

 private:
  Network& network_;
};

/// Scales the image to cover the network input, takes the center crop, and returns the score of each class.
std::vector<float> classify(Network& network, const ImageView& image);

/// Returns the `k` highest scores in descending order.
std::vector<ClassScore> get_top_k_classes(std::span<const float> scores, int k);

}  // namespace nightjar
