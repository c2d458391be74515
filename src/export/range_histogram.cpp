#include "export/range_histogram.hpp"

#include <bit>
#include <limits>

namespace nightjar {

void RangeHistogram::add_values(const FloatTensor& tensor) {
  ValueRange extremes = extremes_;
  for (Index pixel = 0; pixel < tensor.get_pixel_count(); ++pixel)
    for (const float value : std::span(tensor.at(pixel), tensor.c)) {
      ++counts_[std::bit_cast<std::uint32_t>(value) >> dropped_bit_count];
      extremes = extremes.unite_with({.min = value, .max = value});
    }
  extremes_ = extremes;
}

bool RangeHistogram::has_non_finite_value() const {
  for (std::uint32_t bin = 0; bin < counts_.size(); ++bin)
    if (counts_[bin] > 0 && !std::isfinite(std::bit_cast<float>(bin << dropped_bit_count))) return true;
  return false;
}

ValueRange RangeHistogram::select_range() const {
  std::vector<std::pair<float, double>> bins;  // the center and the count
  for (std::uint32_t bin = 0; bin < counts_.size(); ++bin)
    if (counts_[bin] > 0)
      bins.emplace_back(std::bit_cast<float>((2 * bin + 1) << (dropped_bit_count - 1)), counts_[bin]);
  // The rare, large activations are those of the objects, so they matter more than the background.
  constexpr double clipping_weight = 10;
  const auto compute_squared_error = [&](ValueRange range) {
    const double step = double{range.max - range.min} / max_quantized_value;
    double error = 0;
    for (const auto& [center, count] : bins) {
      const float value = std::clamp(center, extremes_.min, extremes_.max);
      const double clipping_error = value - std::clamp(value, range.min, range.max);
      error += count * (clipping_weight * clipping_error * clipping_error + step * step / 12);
    }
    return error;
  };
  constexpr int candidate_count = 20;  // for each end of the range
  ValueRange best_range;
  double min_error = std::numeric_limits<double>::infinity();
  for (int low = candidate_count; low > 0; --low)
    for (int high = candidate_count; high > 0; --high) {
      const ValueRange range{.min = extremes_.min * (static_cast<float>(low) / candidate_count),
                             .max = extremes_.max * (static_cast<float>(high) / candidate_count)};
      if (const double error = compute_squared_error(range); error < min_error) {
        min_error = error;
        best_range = range;
      }
    }
  return best_range;
}

}  // namespace nightjar
