#include "eval/dataset_statistics.hpp"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "base/plural.hpp"
#include "eval/anchors.hpp"

namespace nightjar {
namespace {

/// Returns the anchors that the heads use, in pixels of the network input.
std::vector<Anchor> get_anchors_in_pixels(const Graph& graph) {
  std::vector<Anchor> anchors;
  for (const int layer_index : graph.get_head_indices()) {
    const DetectionHead& head = *graph.layers[layer_index].as<DetectionHead>();
    const float pixels_per_unit =
        static_cast<float>(graph.input_shape.w) / static_cast<float>(graph.get_head_geometry(layer_index).net_w);
    for (const int i : head.mask)
      anchors.push_back({.w = head.anchors[i].w * pixels_per_unit, .h = head.anchors[i].h * pixels_per_unit});
  }
  return anchors;
}

}  // namespace

std::string format_class_counts(const Dataset& training, const Dataset& validation,
                                std::span<const std::string> class_names) {
  const int class_count = static_cast<int>(class_names.size());
  const std::vector<int> train_counts = count_examples_per_class(training, class_count);
  const std::vector<int> validation_counts = count_examples_per_class(validation, class_count);
  std::string text = format_text("{:>5}{:>10}{:>10}  name\n", "class", "train", "valid");
  for (int i = 0; i < class_count; ++i)
    text += format_text("{:>5}{:>10}{:>10}  {}\n", i, train_counts[i], validation_counts[i], class_names[i]);
  return text + format_text("{:>5}{:>10}{:>10}  images\n", "", training.size(), validation.size());
}

std::string format_negative_examples(const Dataset& training) {
  if (const auto count = std::ranges::count_if(training.targets, std::ranges::empty); count > 0)
    return format_text("The training set has {}.\n", format_count(count, "negative example"));
  return "Note: the training set has no negative examples, which causes false positives on images without objects.\n"
         "Add images of typical backgrounds, each with an empty label file.\n";
}

std::string format_box_statistics(std::span<const std::vector<GroundTruth>> targets_by_image, const Graph& graph) {
  const std::vector<Anchor> box_sizes = get_box_sizes(targets_by_image, graph.input_shape.w, graph.input_shape.h);
  std::string text = format_text("Box sizes at the {}x{} input size, in pixels\n{:>8}{:>8}{:>8}{:>8}{:>8}{:>8}\n",
                                 graph.input_shape.w, graph.input_shape.h, "", "min", "10%", "median", "90%", "max");
  for (const auto& [label, dimension] : {std::pair("width", &Anchor::w), std::pair("height", &Anchor::h)}) {
    std::vector lengths(std::from_range, box_sizes | std::views::transform(dimension));
    std::ranges::sort(lengths);
    text += format_text("{:>8}", label);
    for (const std::size_t percentile : {0, 10, 50, 90, 100})
      text += format_text("{:>8.1f}", lengths[(lengths.size() - 1) * percentile / 100]);
    text += '\n';
  }
  const std::vector<Anchor> anchors = get_anchors_in_pixels(graph);
  const std::vector<Anchor> fitted_anchors = fit_anchors(box_sizes, static_cast<int>(anchors.size()), /*seed=*/0);
  return text + format_text("\nAnchors: {}\nAnchors from 'detector calc_anchors': {}\n",
                            format_anchor_fit(box_sizes, anchors), format_anchor_fit(box_sizes, fitted_anchors));
}

float compute_median_box_size(std::span<const std::vector<GroundTruth>> targets_by_image) {
  std::vector<float> areas;
  for (const GroundTruth& target : targets_by_image | std::views::join) areas.push_back(target.box.w * target.box.h);
  const auto median = areas.begin() + std::ssize(areas) / 2;
  std::ranges::nth_element(areas, median);
  return std::sqrt(*median);
}

float get_finest_stride(const Graph& graph) {
  int max_grid_w = 1;
  for (const int layer_index : graph.get_head_indices())
    max_grid_w = std::max(max_grid_w, graph.get_shape(layer_index).w);
  return static_cast<float>(graph.input_shape.w) / static_cast<float>(max_grid_w);
}

void warn_on_small_boxes(std::span<const std::vector<GroundTruth>> targets_by_image, const Graph& graph,
                         const LogCallback& warn) {
  const auto w = static_cast<float>(graph.input_shape.w);
  const auto h = static_cast<float>(graph.input_shape.h);
  const float box_pixels = compute_median_box_size(targets_by_image) * std::sqrt(w * h);
  const float stride = get_finest_stride(graph);
  if (box_pixels >= stride) return;
  const auto enlarge_side = [&](float side) {
    return round_up(static_cast<int>(std::min(std::ceil(side * stride / box_pixels), 1e6F)), 32);
  };
  warn(format_text(
      "{}: the median box spans {:.1f} pixels at {}x{}, which is less than the {:.0f} pixels of a cell of the finest "
      "head, so many objects will be missed; set width={} and height={}, or use a network with a finer head",
      graph.net_section.get_location("width").to_string(), box_pixels, w, h, stride, enlarge_side(w), enlarge_side(h)));
}

}  // namespace nightjar
