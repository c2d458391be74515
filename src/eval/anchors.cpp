#include "eval/anchors.hpp"

#include <algorithm>
#include <numeric>

#include "base/error.hpp"
#include "base/plural.hpp"
#include "base/random.hpp"

namespace nightjar {
namespace {

constexpr int kmeans_restart_count = 10, max_kmeans_iterations = 100;
constexpr std::size_t max_kmeans_samples = 20'000;

/// The anchor with the highest IoU with a box of `box_size`, when both have the same center.
struct NearestAnchor {
  int index = 0;
  float max_iou = -1;

  NearestAnchor(Anchor box_size, std::span<const Anchor> anchors) {
    for (int i = 0; i < std::ssize(anchors); ++i) {
      const float intersection = std::min(box_size.w, anchors[i].w) * std::min(box_size.h, anchors[i].h);
      const float anchor_iou = intersection / (box_size.w * box_size.h + anchors[i].w * anchors[i].h - intersection);
      index = anchor_iou > max_iou ? i : index;
      max_iou = std::max(max_iou, anchor_iou);
    }
  }
};

double compute_mean_iou(std::span<const Anchor> box_sizes, std::span<const Anchor> anchors) {
  double iou_sum = 0;
  for (const Anchor box_size : box_sizes) iou_sum += NearestAnchor(box_size, anchors).max_iou;
  return iou_sum / static_cast<double>(box_sizes.size());
}

/// Samples each further centroid with probability proportional to (1 - IoU)^2 with the nearest earlier centroid.
std::vector<Anchor> init_kmeans_plus_plus(std::span<const Anchor> box_sizes, int anchor_count, Random& random) {
  std::vector anchors{box_sizes[random.sample_index(static_cast<int>(box_sizes.size()))]};
  std::vector<double> cumulative_weights(box_sizes.size());
  while (std::ssize(anchors) < anchor_count) {
    std::ranges::transform(box_sizes, cumulative_weights.begin(),
                           [&](Anchor box_size) { return std::pow(1. - NearestAnchor(box_size, anchors).max_iou, 2); });
    std::partial_sum(cumulative_weights.begin(), cumulative_weights.end(), cumulative_weights.begin());
    anchors.push_back(box_sizes[std::ranges::lower_bound(cumulative_weights,
                                                         cumulative_weights.back() * random.sample_uniform(0, 1)) -
                                cumulative_weights.begin()]);
  }
  return anchors;
}

void run_kmeans(std::span<const Anchor> box_sizes, std::vector<Anchor>& anchors) {
  struct ClusterSum {
    double w = 0, h = 0, count = 0;
  };
  for (int iteration = 0, moved_count = 1; moved_count > 0 && iteration < max_kmeans_iterations; ++iteration) {
    std::vector<ClusterSum> sums(anchors.size());
    for (const Anchor box_size : box_sizes) {
      ClusterSum& sum = sums[NearestAnchor(box_size, anchors).index];
      sum = {.w = sum.w + box_size.w, .h = sum.h + box_size.h, .count = sum.count + 1};
    }
    moved_count = 0;
    for (std::size_t i = 0; i < anchors.size(); ++i) {
      if (sums[i].count == 0) continue;
      const Anchor centroid{.w = static_cast<float>(sums[i].w / sums[i].count),
                            .h = static_cast<float>(sums[i].h / sums[i].count)};
      moved_count += centroid.w != anchors[i].w || centroid.h != anchors[i].h ? 1 : 0;
      anchors[i] = centroid;
    }
  }
}

}  // namespace

std::vector<Anchor> get_box_sizes(std::span<const std::vector<GroundTruth>> targets_by_image, int w, int h) {
  std::vector<Anchor> box_sizes;
  for (const std::vector<GroundTruth>& targets : targets_by_image)
    for (const auto& [box, class_id] : targets)
      box_sizes.push_back({.w = box.w * static_cast<float>(w), .h = box.h * static_cast<float>(h)});
  return box_sizes;
}

std::vector<Anchor> fit_anchors(std::span<const Anchor> box_sizes, int anchor_count, std::uint64_t seed) {
  if (box_sizes.empty()) throw Error("no training image has a labeled box");
  Random random(seed);
  std::vector sample(std::from_range, box_sizes);
  random.shuffle(std::span(sample));
  sample.resize(std::min(sample.size(), max_kmeans_samples));
  std::vector<Anchor> best_anchors;
  for (int restart = 0; restart < kmeans_restart_count; ++restart) {
    std::vector<Anchor> anchors = init_kmeans_plus_plus(sample, anchor_count, random);
    run_kmeans(sample, anchors);
    if (best_anchors.empty() || compute_mean_iou(sample, anchors) > compute_mean_iou(sample, best_anchors))
      best_anchors = anchors;
  }
  std::ranges::stable_sort(best_anchors, {}, [](Anchor anchor) { return anchor.w * anchor.h; });
  return best_anchors;
}

std::string format_anchor_fit(std::span<const Anchor> box_sizes, std::span<const Anchor> anchors) {
  const auto covered_count =
      std::ranges::count_if(box_sizes, [&](Anchor box_size) { return NearestAnchor(box_size, anchors).max_iou > .5F; });
  return format_text("avg IoU = {:.2f} %, and {:.1f}% of the {} an anchor with an IoU above 0.5",
                     100 * compute_mean_iou(box_sizes, anchors),
                     100 * static_cast<double>(covered_count) / static_cast<double>(box_sizes.size()),
                     format_count(box_sizes.size(), "box has", "boxes have"));
}

}  // namespace nightjar
