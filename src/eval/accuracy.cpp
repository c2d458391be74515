#include "eval/accuracy.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace nightjar {

double AccuracyCounts::get_top_1_accuracy() const {
  return static_cast<double>(top_1_count) / static_cast<double>(std::max<Index>(image_count, 1));
}

double AccuracyCounts::get_top_k_accuracy() const {
  return static_cast<double>(top_k_count) / static_cast<double>(std::max<Index>(image_count, 1));
}

AccuracyCounts& AccuracyCounts::operator+=(const AccuracyCounts& other) {
  image_count += other.image_count;
  top_1_count += other.top_1_count;
  top_k_count += other.top_k_count;
  return *this;
}

void AccuracyAccumulator::add_image(std::span<const float> scores, int class_id) {
  const Index label_rank =
      std::ssize(scores) - 1 - std::ranges::count_if(scores, [&](float score) { return score < scores[class_id]; });
  add_counts(
      class_id,
      {.image_count = 1, .top_1_count = label_rank == 0 ? 1 : 0, .top_k_count = label_rank < metrics_.top_k ? 1 : 0});
}

void AccuracyAccumulator::add_counts(int class_id, const AccuracyCounts& counts) {
  metrics_.per_class[class_id] += counts;
  metrics_.total += counts;
}

std::string AccuracyAccumulator::serialize() const {
  return {reinterpret_cast<const char*>(metrics_.per_class.data()), std::span(metrics_.per_class).size_bytes()};
}

void AccuracyAccumulator::merge_serialized(std::string_view bytes) {
  std::vector<AccuracyCounts> per_class(metrics_.per_class.size());
  if (bytes.size() != std::span(per_class).size_bytes())
    throw Error("another worker's evaluation results are truncated");
  bytes.copy(reinterpret_cast<char*>(per_class.data()), bytes.size());
  for (int class_id = 0; class_id < std::ssize(per_class); ++class_id) add_counts(class_id, per_class[class_id]);
}

}  // namespace nightjar
