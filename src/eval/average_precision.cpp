#include "eval/average_precision.hpp"

#include <algorithm>
#include <ranges>

#include "base/error.hpp"

namespace nightjar {
namespace {

struct TargetMatch {
  int target_index = -1;
  float iou = 0;
};

TargetMatch find_best_match(const Box& box, int class_id, std::span<const GroundTruth> targets, float iou_threshold) {
  TargetMatch best{.iou = iou_threshold};
  for (int i = 0; i < std::ssize(targets); ++i)
    if (targets[i].class_id == class_id)
      if (const float target_iou = compute_iou(box, targets[i].box); target_iou > best.iou)
        best = {.target_index = i, .iou = target_iou};
  return best;
}

/// `precisions[i]` is the precision at true positive i + 1, where the recall is (i + 1) / target_count.
double compute_average_precision(std::vector<double> precisions, Index target_count, int recall_point_count) {
  if (precisions.empty()) return 0;
  // Interpolated precision: the maximum precision at this or any higher recall.
  for (std::size_t i = precisions.size() - 1; i > 0; --i)
    precisions[i - 1] = std::max(precisions[i - 1], precisions[i]);
  if (recall_point_count == 0)
    return std::ranges::fold_left(precisions, 0., std::plus{}) / static_cast<double>(target_count);
  double sum = 0;
  for (Index point = 0; point < recall_point_count; ++point) {
    const Index required_true_positives =
        std::max<Index>(1, ceil_div<Index>(point * target_count, recall_point_count - 1));
    if (required_true_positives <= std::ssize(precisions)) sum += precisions[required_true_positives - 1];
  }
  return sum / recall_point_count;
}

double divide_or_zero(double numerator, Index denominator) {
  return denominator > 0 ? numerator / static_cast<double>(denominator) : 0;
}

}  // namespace

void MeanApAccumulator::add_image(const Detections& detections, std::span<const GroundTruth> targets,
                                  std::span<const GroundTruth> difficult_targets) {
  for (const GroundTruth& target : targets) ++class_stats_[target.class_id].target_count;
  std::vector<ClassScore> scores = detections.scores;
  std::ranges::stable_sort(scores, std::ranges::greater{}, &ClassScore::value);
  std::vector<bool> is_matched(targets.size());
  for (const ClassScore& score : scores) {
    const Box& box = detections.get_box(score);
    const TargetMatch match = find_best_match(box, score.class_id, targets, options_.iou_threshold);
    if (match.target_index < 0 &&
        find_best_match(box, score.class_id, difficult_targets, options_.iou_threshold).target_index >= 0)
      continue;
    const bool is_true_positive = match.target_index >= 0 && !is_matched[match.target_index];
    if (is_true_positive) is_matched[match.target_index] = true;
    if (is_true_positive && score.value > options_.confidence_threshold) iou_sum_ += match.iou;
    class_stats_[score.class_id].outcomes.push_back({.confidence = score.value, .is_true_positive = is_true_positive});
  }
}

std::string MeanApAccumulator::serialize() const {
  std::string bytes;
  const auto write_value = [&](const auto& value) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
  };
  write_value(iou_sum_);
  for (const ClassStats& stats : class_stats_) {
    write_value(stats.target_count);
    write_value(std::ssize(stats.outcomes));
    std::ranges::for_each(stats.outcomes, write_value);
  }
  return bytes;
}

void MeanApAccumulator::merge_serialized(std::string_view bytes) {
  const auto read_value = [&](auto value) {
    if (bytes.size() < sizeof value) throw Error("another worker's evaluation results are truncated");
    bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
    bytes.remove_prefix(sizeof value);
    return value;
  };
  iou_sum_ += read_value(0.);
  for (ClassStats& stats : class_stats_) {
    stats.target_count += read_value(Index{});
    std::generate_n(std::back_inserter(stats.outcomes), read_value(Index{}),
                    [&] { return read_value(DetectionOutcome{}); });
  }
}

std::vector<MeanApAccumulator::PrCurvePoint> MeanApAccumulator::get_pr_curve(int class_id) const {
  const ClassStats& stats = class_stats_[class_id];
  std::vector<PrCurvePoint> points;
  for (const auto [rank, outcome] : std::views::enumerate(stats.outcomes))
    if (const auto true_positives = static_cast<double>(points.size() + 1); outcome.is_true_positive)
      points.push_back({.confidence = outcome.confidence,
                        .precision = static_cast<float>(divide_or_zero(true_positives, rank + 1)),
                        .recall = static_cast<float>(divide_or_zero(true_positives, stats.target_count))});
  return points;
}

DetectionMetrics MeanApAccumulator::compute_metrics() {
  const auto included_class_count =
      std::ranges::count_if(std::views::iota(Index{0}, std::ssize(class_stats_)),
                            [&](Index class_id) { return options_.includes_class(class_id); });
  DetectionMetrics metrics;
  for (ClassStats& stats : class_stats_) {
    std::ranges::stable_sort(stats.outcomes, std::ranges::greater{}, &DetectionOutcome::confidence);
    ClassMetrics& class_metrics = metrics.per_class.emplace_back();
    std::vector<double> precisions;
    for (const auto [rank, outcome] : std::views::enumerate(stats.outcomes)) {
      if (outcome.is_true_positive)
        precisions.push_back(divide_or_zero(static_cast<double>(precisions.size() + 1), rank + 1));
      if (outcome.confidence > options_.confidence_threshold)
        ++(outcome.is_true_positive ? class_metrics.true_positives : class_metrics.false_positives);
    }
    class_metrics.ap =
        compute_average_precision(std::move(precisions), stats.target_count, options_.recall_point_count);
    class_metrics.target_count = stats.target_count;
    metrics.mean_ap += class_metrics.ap / static_cast<double>(included_class_count);
    metrics.detection_count += std::ssize(stats.outcomes);
    metrics.target_count += stats.target_count;
    metrics.true_positives += class_metrics.true_positives;
    metrics.false_positives += class_metrics.false_positives;
  }
  const auto true_positives = static_cast<double>(metrics.true_positives);
  const Index predicted_positives = metrics.true_positives + metrics.false_positives;
  metrics.precision = divide_or_zero(true_positives, predicted_positives);
  metrics.recall = divide_or_zero(true_positives, metrics.target_count);
  metrics.f1 = divide_or_zero(2 * true_positives, predicted_positives + metrics.target_count);
  metrics.average_iou = divide_or_zero(iou_sum_, predicted_positives);
  return metrics;
}

}  // namespace nightjar
