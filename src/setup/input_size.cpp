#include "setup/input_size.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "base/text.hpp"
#include "eval/dataset_statistics.hpp"

namespace nightjar {
namespace {

constexpr int size_multiple = 32;
/// Limits of the geometric mean of the input's width and height, and of their ratio.
constexpr float max_mean_side = 1024, max_aspect_ratio = 4;

float get_finest_stride(const StandardNetwork& network) {
  return nightjar::get_finest_stride(parse_graph(split_lines(network.generate_cfg({})), "", [](std::string_view) {}));
}

int round_to_size_multiple(float side) {
  return std::max(static_cast<int>(std::lround(side / size_multiple)), 1) * size_multiple;
}

}  // namespace

InputSizeChoice choose_input_size(std::span<const StandardNetwork* const> networks, DatasetScale scale) {
  const auto get_required_side = [&](const StandardNetwork* network) {
    return get_finest_stride(*network) / scale.box_size;
  };
  const auto suitable_network = std::ranges::find_if(networks, [&](const StandardNetwork* network) {
    return get_required_side(network) <= std::numbers::sqrt2_v<float> * static_cast<float>(network->input_size);
  });
  const StandardNetwork* network = suitable_network == networks.end() ? networks.back() : *suitable_network;
  const auto published_side = static_cast<float>(network->input_size);
  const float required_side = get_required_side(network);
  const float mean_side = std::clamp(required_side, published_side, max_mean_side);
  const float aspect_ratio = std::clamp(scale.aspect_ratio, 1 / max_aspect_ratio, max_aspect_ratio);
  InputSizeChoice choice{.network = network,
                         .w = round_to_size_multiple(mean_side * std::sqrt(aspect_ratio)),
                         .h = round_to_size_multiple(mean_side / std::sqrt(aspect_ratio))};
  const auto get_mean_side = [&] { return std::sqrt(static_cast<float>(choice.w * choice.h)); };
  while (required_side <= max_mean_side && get_mean_side() < required_side)
    (static_cast<float>(choice.w) < aspect_ratio * static_cast<float>(choice.h) ? choice.w : choice.h) += size_multiple;

  choice.explanation = format_text(
      "Network: {} at {}x{}, for images with an aspect ratio of {:.2f}. The median box spans {:.1f} pixels, and a cell "
      "of the finest head spans {:.0f}",
      network->get_short_name(), choice.w, choice.h, scale.aspect_ratio, scale.box_size * get_mean_side(),
      get_finest_stride(*network));
  if (const StandardNetwork* preferred = networks[0]; network != preferred || required_side > published_side)
    choice.explanation +=
        format_text(". With {0} at its usual {1}x{1}, that box would span only {2:.1f} pixels of a cell of {3:.0f}",
                    preferred->get_short_name(), preferred->input_size,
                    scale.box_size * static_cast<float>(preferred->input_size), get_finest_stride(*preferred));
  return choice;
}

}  // namespace nightjar
