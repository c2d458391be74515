#include "eval/coco_metrics.hpp"

#include <algorithm>
#include <array>
#include <ranges>
#include <span>
#include <tuple>

#include "base/format.hpp"
#include "base/portable.hpp"
#include "base/thread_pool.hpp"

namespace nightjar {
namespace {

constexpr int iou_threshold_count = 10, recall_point_count = 101, max_detections_per_image = 100;

struct AreaRange {
  std::string_view name;
  double min_area, max_area;

  [[nodiscard]] bool contains(const CocoBox& box) const { return box.area >= min_area && box.area <= max_area; }
};

constexpr std::array<AreaRange, 4> area_ranges{{{.name = "all", .min_area = 0, .max_area = 1e10},
                                                {.name = "small", .min_area = 0, .max_area = 32 * 32},
                                                {.name = "medium", .min_area = 32 * 32, .max_area = 96 * 96},
                                                {.name = "large", .min_area = 96 * 96, .max_area = 1e10}}};

/// A threshold_index of -1 averages over all IoU thresholds.
struct CocoMetric {
  bool is_precision;
  int area_index = 0, max_detections = max_detections_per_image, threshold_index = -1;
};

constexpr auto coco_metrics = std::to_array<CocoMetric>({{.is_precision = true},
                                                         {.is_precision = true, .threshold_index = 0},
                                                         {.is_precision = true, .threshold_index = 5},
                                                         {.is_precision = true, .area_index = 1},
                                                         {.is_precision = true, .area_index = 2},
                                                         {.is_precision = true, .area_index = 3},
                                                         {.is_precision = false, .max_detections = 1},
                                                         {.is_precision = false, .max_detections = 10},
                                                         {.is_precision = false},
                                                         {.is_precision = false, .area_index = 1},
                                                         {.is_precision = false, .area_index = 2},
                                                         {.is_precision = false, .area_index = 3}});

/// Returns numpy.linspace(.5, .95, 10)[threshold_index] with the same rounding, since pycocotools compares against it.
double get_iou_threshold(int threshold_index) {
  return threshold_index == iou_threshold_count - 1 ? .95
                                                    : .5 + threshold_index * ((.95 - .5) / (iou_threshold_count - 1));
}

/// For a crowd annotation, the denominator is the detection's area instead of the union.
double compute_coco_iou(const CocoBox& detection, const CocoBox& target) {
  const double w = std::min(detection.x + detection.w, target.x + target.w) - std::max(detection.x, target.x);
  const double h = std::min(detection.y + detection.h, target.y + target.h) - std::max(detection.y, target.y);
  if (w <= 0 || h <= 0) return 0;
  return w * h /
         (target.is_crowd ? detection.w * detection.h : detection.w * detection.h + target.w * target.h - w * h);
}

std::uint64_t get_mask_bit(int area_index, int threshold_index) {
  return std::uint64_t{1} << (area_index * iou_threshold_count + threshold_index);
}

/// Matches the detections of one category in one image, which are sorted by descending score. Each is matched to the
/// unmatched target with the highest IoU, preferring targets that are not ignored (crowd, or outside the area range).
void match_detections(std::span<const CocoBox> detections, std::span<const CocoBox> targets,
                      std::vector<CocoOutcome>& outcomes) {
  std::vector<std::uint64_t> matched_masks(targets.size());
  std::vector<std::pair<int, double>> candidates;  // (target index, IoU)
  for (const auto& [rank, box] : std::views::enumerate(detections | std::views::take(max_detections_per_image))) {
    candidates.clear();
    for (int i = 0; i < std::ssize(targets); ++i)
      if (const double box_iou = compute_coco_iou(box, targets[i]); box_iou >= get_iou_threshold(0))
        candidates.emplace_back(i, box_iou);
    CocoOutcome& outcome = outcomes.emplace_back(box.score, box.category_index, static_cast<int>(rank));
    for (int area_index = 0; area_index < std::ssize(area_ranges); ++area_index)
      for (int threshold_index = 0; threshold_index < iou_threshold_count; ++threshold_index) {
        const std::uint64_t mask_bit = get_mask_bit(area_index, threshold_index);
        std::tuple best(false, 0., -1);  // (target is not ignored, IoU, target index), maximized lexicographically
        for (const auto [i, box_iou] : candidates)
          if (box_iou >= get_iou_threshold(threshold_index) &&
              (targets[i].is_crowd || (matched_masks[i] & mask_bit) == 0))
            best = std::max(best, {!targets[i].is_crowd && area_ranges[area_index].contains(targets[i]), box_iou, i});
        const auto [is_true_positive, match_iou, match_index] = best;
        if (match_index >= 0) matched_masks[match_index] |= mask_bit;
        if (is_true_positive) outcome.true_positive_mask |= mask_bit;
        if (match_index >= 0 ? !is_true_positive : !area_ranges[area_index].contains(box))
          outcome.ignored_mask |= mask_bit;
      }
  }
}

/// Returns the recall, or the 101-point interpolated AP, of one category. `outcomes` are sorted by descending score.
double compute_metric(std::span<const CocoOutcome> outcomes, Index target_count, const CocoMetric& metric,
                      int threshold_index) {
  const std::uint64_t mask_bit = get_mask_bit(metric.area_index, threshold_index);
  std::vector<double> precisions;
  double detection_count = 0;
  for (const CocoOutcome& outcome : outcomes) {
    if (outcome.rank >= metric.max_detections || (outcome.ignored_mask & mask_bit) != 0) continue;
    ++detection_count;
    if ((outcome.true_positive_mask & mask_bit) != 0)
      precisions.push_back(static_cast<double>(precisions.size() + 1) / detection_count);
  }
  const auto get_recall = [&](std::size_t true_positives) {
    return static_cast<double>(true_positives) / static_cast<double>(target_count);
  };
  if (!metric.is_precision) return get_recall(precisions.size());
  double sum = 0;
  double max_precision = 0;
  std::size_t true_positives = precisions.size();
  for (int point = recall_point_count - 1; point >= 0; --point) {
    for (; true_positives > 0 && get_recall(true_positives) >= point * .01; --true_positives)
      max_precision = std::max(max_precision, precisions[true_positives - 1]);
    sum += max_precision;
  }
  return sum / recall_point_count;
}

using CocoMetricValues = std::array<double, coco_metrics.size()>;

CocoMetricValues evaluate_category(std::span<const CocoBox> detections, std::span<const CocoBox> targets) {
  std::vector<CocoOutcome> outcomes;
  for (const auto image_detections : detections | std::views::chunk_by([](const CocoBox& a, const CocoBox& b) {
                                       return a.image_index == b.image_index;
                                     }))
    match_detections(image_detections,
                     std::ranges::equal_range(targets, image_detections.front().image_index, {}, &CocoBox::image_index),
                     outcomes);
  std::ranges::stable_sort(outcomes, std::ranges::greater{}, &CocoOutcome::score);
  CocoMetricValues values{};
  for (auto&& [metric, value] : std::views::zip(coco_metrics, values)) {
    const Index target_count = std::ranges::count_if(
        targets, [&](const CocoBox& box) { return !box.is_crowd && area_ranges[metric.area_index].contains(box); });
    if (target_count == 0) value = -1;
    for (int threshold_index = 0; target_count > 0 && threshold_index < iou_threshold_count; ++threshold_index)
      if (metric.threshold_index < 0 || metric.threshold_index == threshold_index)
        value += compute_metric(outcomes, target_count, metric, threshold_index) /
                 (metric.threshold_index < 0 ? iou_threshold_count : 1);
  }
  return values;
}

}  // namespace

void match_coco_image(std::vector<CocoBox> targets, std::vector<CocoBox> detections,
                      std::vector<CocoOutcome>& outcomes) {
  std::ranges::stable_sort(targets, {}, &CocoBox::category_index);
  std::ranges::stable_sort(detections, {},
                           [](const CocoBox& box) { return std::pair(box.category_index, -box.score); });
  for (const auto category_detections : detections | std::views::chunk_by([](const CocoBox& a, const CocoBox& b) {
                                          return a.category_index == b.category_index;
                                        }))
    match_detections(
        category_detections,
        std::ranges::equal_range(targets, category_detections.front().category_index, {}, &CocoBox::category_index),
        outcomes);
}

double compute_coco_ap(std::vector<CocoOutcome> outcomes, std::span<const Index> target_counts) {
  std::ranges::stable_sort(
      outcomes, {}, [](const CocoOutcome& outcome) { return std::pair(outcome.category_index, -outcome.score); });
  double ap_sum = 0;
  int ap_count = 0;
  for (const auto [category_index, target_count] : std::views::enumerate(target_counts)) {
    const auto category_outcomes = std::ranges::equal_range(outcomes, category_index, {}, &CocoOutcome::category_index);
    for (int threshold_index = 0; target_count > 0 && threshold_index < iou_threshold_count;
         ++threshold_index, ++ap_count)
      ap_sum += compute_metric(category_outcomes, target_count, coco_metrics[0], threshold_index);
  }
  return ap_sum / std::max(ap_count, 1);
}

std::string compute_coco_summary(std::vector<CocoBox> targets, std::vector<CocoBox> detections, int thread_count) {
  std::ranges::stable_sort(targets, {},
                           [](const CocoBox& box) { return std::pair(box.category_index, box.image_index); });
  std::ranges::stable_sort(
      detections, {}, [](const CocoBox& box) { return std::tuple(box.category_index, box.image_index, -box.score); });
  std::vector<CocoMetricValues> category_values(targets.empty() ? 0 : targets.back().category_index + 1);
  ThreadPool(thread_count).run(static_cast<int>(category_values.size()), [&](int category_index, int /*thread*/) {
    category_values[category_index] =
        evaluate_category(std::ranges::equal_range(detections, category_index, {}, &CocoBox::category_index),
                          std::ranges::equal_range(targets, category_index, {}, &CocoBox::category_index));
  });
  std::string text;
  for (const auto& [i, metric] : std::views::enumerate(coco_metrics)) {
    double sum = 0;
    int category_count = 0;
    for (const CocoMetricValues& values : category_values) {
      sum += std::max(values[i], 0.);
      category_count += values[i] >= 0 ? 1 : 0;
    }
    text += format_text(
        " COCO Average {} @[ IoU={:<9} | area={:>6} | maxDets={:>3} ] = {:f}\n",
        metric.is_precision ? "Precision (AP)" : "Recall    (AR)",
        metric.threshold_index < 0 ? "0.50:0.95" : format_text("{:.2f}", get_iou_threshold(metric.threshold_index)),
        area_ranges[metric.area_index].name, metric.max_detections, category_count > 0 ? sum / category_count : -1);
  }
  return text;
}

}  // namespace nightjar
