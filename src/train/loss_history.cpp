#include "train/loss_history.hpp"

namespace nightjar {

void LossHistory::restore(std::span<const float> values, int iteration) {
  for (; values.size() >= 2 && values[0] > 0 && values[0] <= static_cast<float>(iteration); values = values.subspan(2))
    values_.append_range(values.first(2));
}

void LossHistory::add(int iteration, float loss, int max_batches) {
  constexpr int max_point_count = 1000;
  const int last_iteration = values_.empty() ? -max_batches : static_cast<int>(values_[values_.size() - 2]);
  if (iteration - max_batches / max_point_count < last_iteration) return;
  values_.push_back(static_cast<float>(iteration));
  values_.push_back(loss);
}

std::vector<MetricPoint> LossHistory::merge_with_log(std::span<const MetricPoint> log_points) const {
  std::vector<MetricPoint> points;
  for (const MetricPoint& point : log_points)
    if (point.is_map || values_.empty() || static_cast<float>(point.iteration) < values_[0]) points.push_back(point);
  for (std::size_t i = 0; i < values_.size(); i += 2)
    points.push_back({.iteration = static_cast<int>(values_[i]), .value = values_[i + 1]});
  return points;
}

}  // namespace nightjar
