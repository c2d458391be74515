#include "detect/classify.hpp"

#include <algorithm>
#include <ranges>

#include "detect/predictor.hpp"

namespace nightjar {

Rect ClassificationPredictor::get_content_rect(const ImageView& image) const {
  const auto [c, h, w] = network_.get_graph().input_shape;
  const bool is_wider_than_input = Index{image.w} * h > Index{image.h} * w;
  static constexpr Index max_side = 1 << 30;  // an extreme aspect ratio would overflow int
  const auto scale_side = [](int side, int numerator, int denominator) {
    return static_cast<int>(std::min<Index>(Index{side} * numerator / denominator, max_side));
  };
  const int scaled_w = is_wider_than_input ? scale_side(image.w, h, image.h) : w;
  const int scaled_h = is_wider_than_input ? h : scale_side(image.h, w, image.w);
  return {.x = (w - scaled_w) / 2, .y = (h - scaled_h) / 2, .w = scaled_w, .h = scaled_h};
}

std::optional<std::vector<ClassificationPredictor::Output>> ClassificationPredictor::try_read_outputs() const {
  const Graph& graph = network_.get_graph();
  std::vector<Output> outputs;
  for (const auto values : network_.read_output() | std::views::chunk(graph.layers.back().shape.get_element_count()))
    outputs.emplace_back(std::from_range, values | std::views::take(graph.get_class_count()));
  if (!network_.finish_forward()) return std::nullopt;
  return outputs;
}

std::vector<float> classify(Network& network, const ImageView& image) {
  return predict_image(network, ClassificationPredictor(network), image);
}

std::vector<ClassScore> get_top_k_classes(std::span<const float> scores, int k) {
  std::vector<ClassScore> top_classes(scores.size());
  for (int i = 0; i < std::ssize(scores); ++i) top_classes[i] = {.class_id = i, .value = scores[i]};
  std::ranges::stable_sort(top_classes, std::ranges::greater{}, &ClassScore::value);
  top_classes.resize(std::min<std::size_t>(k, top_classes.size()));
  return top_classes;
}

}  // namespace nightjar
