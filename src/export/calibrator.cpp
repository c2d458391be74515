#include "export/calibrator.hpp"

#include <algorithm>
#include <ranges>

#include "base/thread_pool.hpp"
#include "detect/classify.hpp"
#include "detect/tile_layout.hpp"
#include "eval/evaluate.hpp"
#include "export/range_histogram.hpp"

namespace nightjar {
namespace {

/// A classifier's scores, or the attributes of all predictions as probabilities, multiplied by their objectness so that
/// the background has little weight.
std::vector<float> read_weighted_outputs(Network& network) {
  const Graph& graph = network.get_graph();
  if (graph.is_classifier()) return {std::from_range, network.read_output()};
  std::vector<float> outputs;
  for (const int layer : graph.get_head_indices()) {
    const HeadGeometry head = graph.get_head_geometry(layer);
    const FloatTensor logits = network.get_head_logits(layer);
    const int attribute_count = head.params.get_attribute_count();
    for (Index pixel = 0; pixel < logits.get_pixel_count(); ++pixel)
      for (const auto prediction : std::span(logits.at(pixel), logits.c) | std::views::chunk(attribute_count)) {
        const float objectness = head.to_probability(prediction[head.params.get_objectness_index()]);
        for (const float raw : prediction) outputs.push_back(objectness * head.to_probability(raw));
      }
  }
  return outputs;
}

}  // namespace

Network Calibrator::create_network(InferenceOptions options) const {
  std::unique_ptr<Backend> backend = options_.create_backend(options.calibration ? DataType::u8 : DataType::f32);
  return {graph_, parameters_, std::move(backend), /*batch_size=*/1, {}, std::move(options)};
}

ImageSource Calibrator::make_source(std::span<const Path> image_paths) const {
  return make_evaluation_source(image_paths, options_.thread_count, options_.on_skipped_image);
}

void Calibrator::run_images(Network& network, std::span<const Path> image_paths,
                            const std::function<void(Index)>& on_forward) const {
  constexpr Index max_tiles_per_image = 16;
  const auto run_image = [&](Index image_index, const MaybeOwnedImage& owner) {
    const ImageView image = owner.get_view();
    if (graph_.is_classifier()) {
      classify(network, image);
      return on_forward(image_index);
    }
    const std::vector<Tile> tiles = graph_.uses_tiles()
                                        ? compute_tile_layout(image.w, image.h, graph_.input_shape, graph_.tiling)
                                        : std::vector{Tile{.rect = {.w = image.w, .h = image.h}}};
    for (const Tile& tile : tiles | std::views::stride(ceil_div(std::ssize(tiles), max_tiles_per_image))) {
      const ImageView tile_image = image.crop(tile.rect);
      network.set_input(0, tile_image,
                        compute_content_rect(graph_.input_shape, tile_image.w, tile_image.h, graph_.letter_box));
      network.forward();
      on_forward(image_index);
    }
  };
  if (for_each_image(make_source(image_paths), graph_.input_shape.c, run_image) == 0)
    throw Error("none of the calibration images is readable");
}

Calibration Calibrator::measure_ranges(std::span<const Path> image_paths) const {
  const std::vector<int> layers = list_calibrated_layers(graph_);
  std::vector<RangeHistogram> histograms(layers.size());
  Network network = create_network({.keeps_layer_outputs = true});
  ThreadPool pool(options_.thread_count);
  run_images(network, image_paths, [&](Index image_index) {
    pool.run(static_cast<int>(layers.size()),
             [&](int i, int /*thread_index*/) { histograms[i].add_values(network.get_layer_output(layers[i])); });
    options_.on_progress(image_index + 1, std::ssize(image_paths));
  });
  Calibration calibration;
  for (const auto& [layer, histogram] : std::views::zip(layers, histograms)) {
    if (histogram.has_non_finite_value())
      throw Error(graph_.layers[layer].location, "the output of layer {} is not finite; check the weights",
                  graph_.layers[layer].section_index);
    calibration.ranges.push_back(histogram.select_range());
  }
  return calibration;
}

Accuracy Calibrator::measure_accuracy(const ValidationSet& validation,
                                      const std::optional<Calibration>& calibration) const {
  const Dataset& dataset = validation.dataset;
  Network network = create_network({.calibration = calibration});
  const ImageSource source = make_source(dataset.image_paths);
  Index done_count = 0;
  const auto on_image_done = [&](const auto&...) { options_.on_progress(++done_count, dataset.size()); };
  if (graph_.is_classifier())
    return {.primary_metric =
                evaluate_classifier(network, source, dataset, /*first_index=*/0, /*top_k=*/1, on_image_done)
                    .get_metrics()
                    .total.get_top_1_accuracy()};
  std::vector<CocoOutcome> outcomes;
  const DetectionMetrics metrics =
      evaluate_detector(network, source, validation, /*first_index=*/0, {}, on_image_done, &outcomes).compute_metrics();
  const std::vector target_counts(std::from_range,
                                  metrics.per_class | std::views::transform(&ClassMetrics::target_count));
  return {.primary_metric = compute_coco_ap(std::move(outcomes), target_counts), .mean_ap = metrics.mean_ap};
}

std::vector<int> Calibrator::rank_by_sensitivity(const Calibration& calibration,
                                                 std::span<const Path> image_paths) const {
  std::vector<std::vector<float>> fp32_outputs;  // of each forward pass
  {
    Network network = create_network({});
    run_images(network, image_paths, [&](Index) { fp32_outputs.push_back(read_weighted_outputs(network)); });
  }
  const std::set<int> sections = list_int8_sections(graph_, calibration);
  std::vector<std::pair<double, int>> errors;
  for (const int section : sections) {
    Calibration single_section = calibration;
    single_section.float_sections.insert_range(sections);
    single_section.float_sections.erase(section);
    Network network = create_network({.calibration = std::move(single_section)});
    double squared_error = 0;
    std::size_t pass_index = 0;
    run_images(network, image_paths, [&](Index) {
      for (const auto [actual, expected] :
           std::views::zip(read_weighted_outputs(network), fp32_outputs.at(pass_index++)))
        squared_error += double{actual - expected} * (actual - expected);
    });
    errors.emplace_back(squared_error, section);
    options_.on_progress(std::ssize(errors), std::ssize(sections));
  }
  std::ranges::sort(errors, std::ranges::greater{});
  return {std::from_range, errors | std::views::values};
}

std::set<int> list_int8_sections(const Graph& graph, const Calibration& calibration) {
  std::set<int> sections;
  for (int layer = 0; layer < graph.size(); ++layer)
    if (calibration.is_int8_conv(graph, layer)) sections.insert(graph.layers[layer].section_index);
  return sections;
}

}  // namespace nightjar
