// Darknet-compatible API: detection arrays, NMS and JSON.

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstddef>
#include <span>
#include <utility>

#include "api/boundary.hpp"
#include "api/darknet_types.hpp"
#include "base/plural.hpp"
#include "detect/classify.hpp"
#include "detect/darknet_json.hpp"

static_assert(sizeof(detection) == 88 && offsetof(detection, objectness) == 40, "bindings depend on Darknet's layout");

namespace nightjar::api {
namespace {

/// hank-ai/darknet's `detection` since December 2025. It has another field after `sort_class`, from which on the
/// library writes only zeros, so only the size matters.
struct ExtendedDetection : detection {
  std::uint64_t padding;
};
static_assert(sizeof(ExtendedDetection) == 96);

std::atomic<bool> is_extended_detection_selected = false;

bool uses_extended_detection() {
  const char* variable = std::getenv("DARKNET_DETECTION_SIZE");
  const std::string_view size = variable ? variable : "";
  if (size.empty()) return is_extended_detection_selected;
  if (size != "88" && size != "96") throw Error("DARKNET_DETECTION_SIZE must be 88 or 96, not '{}'", size);
  return size == "96";
}

/// Validates the caller's array, and calls `function` with a span of the caller's detection type.
template <class Function>
auto visit_detections(detection* dets, int detection_count, int class_count, const Function& function) {
  const std::size_t count = std::max(detection_count, 0);
  if (count > 0) require_non_null(dets, "dets");
  if (class_count < 0) throw Error("class_count must not be negative, but is {}", class_count);
  const auto validate_and_call = [&](auto det_span) {
    for (const detection& det : det_span) {
      // An array that the caller allocated itself may have `classes` set to 0.
      if (det.classes > 0 && class_count > det.classes)
        throw Error("class_count is {}, but the detections have {}", class_count, format_count(det.classes, "class"));
      if (class_count > 0) require_non_null(det.prob, "prob");
    }
    return function(det_span);
  };
  return uses_extended_detection() ? validate_and_call(std::span(static_cast<ExtendedDetection*>(dets), count))
                                   : validate_and_call(std::span(dets, count));
}

void set_class_score(detection& det, int class_id, float probability) {
  det.prob[class_id] = probability;
  if (det.best_class_idx < 0 || probability > det.prob[det.best_class_idx]) det.best_class_idx = class_id;
}

void clear_class_scores(detection& det, int class_count) {
  std::fill_n(det.prob, class_count, 0.F);
  det.best_class_idx = -1;
}

/// Returns the boxes, and the positive scores of the first `class_count` classes.
Detections from_darknet_detections(auto det_span, int class_count) {
  Detections detections;
  detections.candidates.reserve(det_span.size());
  for (int i = 0; i < std::ssize(det_span); ++i) {
    const auto [x, y, w, h] = det_span[i].bbox;
    detections.candidates.push_back({.box = {.x = x, .y = y, .w = w, .h = h}});
    for (int class_id = 0; class_id < class_count; ++class_id)
      if (const float probability = det_span[i].prob[class_id]; probability > 0)
        detections.scores.push_back({.candidate_index = i, .class_id = class_id, .value = probability});
  }
  return detections;
}

/// Scales the box centers to at most 1, where NMS is fastest. The scale is a power of two, so no IoU changes.
std::vector<ClassScore> get_scores_after_nms(Detections detections, const NmsParams& params) {
  float max_coordinate = 1;
  for (const Candidate& candidate : detections.candidates)
    max_coordinate = std::max({max_coordinate, candidate.box.x, candidate.box.y});
  const float scale = std::exp2(-std::ceil(std::log2(std::min(max_coordinate, 1e6F))));
  for (Candidate& candidate : detections.candidates) {
    const auto [x, y, w, h] = candidate.box;
    candidate.box = {.x = scale * x, .y = scale * y, .w = scale * w, .h = scale * h};
  }
  apply_nms(detections, params);
  return std::move(detections.scores);
}

NmsKind from_darknet_nms_kind(NMS_KIND kind) {
  return kind == GREEDY_NMS ? NmsKind::greedy : kind == DIOU_NMS ? NmsKind::diou : NmsKind::standard;
}

}  // namespace

void select_extended_detection() { is_extended_detection_selected = true; }

detection* to_darknet_detections(const Detections& detections, int class_count, float x_scale, float y_scale) {
  const std::size_t detection_count = detections.candidates.size();
  const std::size_t stride = uses_extended_detection() ? sizeof(ExtendedDetection) : sizeof(detection);
  auto* bytes = allocate_for_caller<std::byte>(detection_count, stride + class_count * sizeof(float));
  auto* probabilities = reinterpret_cast<float*>(bytes + detection_count * stride);
  auto score = detections.scores.begin();
  for (std::size_t i = 0; i < detection_count; ++i) {
    const auto& [bbox, objectness, track_id] = detections.candidates[i];
    detection& det = *reinterpret_cast<detection*>(bytes + i * stride);
    det.bbox = {.x = bbox.x * x_scale, .y = bbox.y * y_scale, .w = bbox.w * x_scale, .h = bbox.h * y_scale};
    det.classes = class_count;
    det.best_class_idx = -1;
    det.prob = probabilities + i * class_count;
    det.objectness = objectness;
    for (; score != detections.scores.end() && std::cmp_equal(score->candidate_index, i); ++score)
      set_class_score(det, score->class_id, score->value);
  }
  return reinterpret_cast<detection*>(bytes);
}

}  // namespace nightjar::api

using namespace nightjar;
using namespace nightjar::api;

void diounms_sort(detection* dets, int detection_count, int class_count, float thresh, NMS_KIND nms_kind, float beta) {
  run_darknet_call([&] {
    visit_detections(dets, detection_count, class_count, [&](auto det_span) {
      const std::vector<ClassScore> scores =
          get_scores_after_nms(from_darknet_detections(det_span, class_count),
                               {.kind = from_darknet_nms_kind(nms_kind), .iou_threshold = thresh, .beta = beta});
      for (detection& det : det_span) clear_class_scores(det, class_count);
      for (const ClassScore& score : scores)
        set_class_score(det_span[score.candidate_index], score.class_id, score.value);
      std::ranges::stable_sort(det_span, std::ranges::greater{}, [](const detection& det) {
        return det.best_class_idx < 0 ? 0 : det.prob[det.best_class_idx];
      });
    });
  });
}

void do_nms_sort(detection* dets, int detection_count, int class_count, float thresh) {
  diounms_sort(dets, detection_count, class_count, thresh, DEFAULT_NMS, /*beta=*/0);
}

void do_nms_obj(detection* dets, int detection_count, int class_count, float thresh) {
  run_darknet_call([&] {
    visit_detections(dets, detection_count, class_count, [&](auto det_span) {
      Detections detections = from_darknet_detections(det_span, /*class_count=*/0);
      for (int i = 0; i < detection_count; ++i)
        if (det_span[i].objectness > 0)
          detections.scores.push_back({.candidate_index = i, .value = det_span[i].objectness});
      const std::vector<ClassScore> scores = get_scores_after_nms(std::move(detections), {.iou_threshold = thresh});
      for (detection& det : det_span) det.objectness = 0;
      for (const ClassScore& score : scores) det_span[score.candidate_index].objectness = score.value;
      for (detection& det : det_span)
        if (det.objectness == 0) clear_class_scores(det, class_count);
      std::ranges::stable_sort(det_span, std::ranges::greater{}, &detection::objectness);
    });
  });
}

char* detection_to_json(const detection* dets, int detection_count, int class_count, char* const* names,
                        long long frame_id, const char* filename) {
  return run_darknet_call([&] {
    // The array is only read.
    const Detections detections =
        visit_detections(const_cast<detection*>(dets), detection_count, class_count,
                         [&](auto det_span) { return from_darknet_detections(det_span, class_count); });
    std::vector<std::string> class_names(class_count);
    for (int i = 0; i < class_count; ++i)
      class_names[i] = require_non_null(require_non_null(names, "names")[i], "names[class_id]");
    return copy_string_for_caller(format_json_frame(frame_id, filename ? filename : "", detections, class_names));
  });
}

void top_k(const float* values, int count, int k, int* indices) {
  run_darknet_call([&] {
    if (count < 0 || k < 0) throw Error("count and k must not be negative, but are {} and {}", count, k);
    std::fill_n(require_non_null(indices, "indices"), k, -1);
    std::ranges::transform(get_top_k_classes(std::span(require_non_null(values, "values"), count), k), indices,
                           &ClassScore::class_id);
  });
}

void free_detections(detection* dets, int /*count*/) { std::free(dets); }

void free_batch_detections(det_num_pair* pairs, int count) {
  for (int i = 0; pairs && i < count; ++i) std::free(pairs[i].dets);
  std::free(pairs);
}
