#pragma once

#include <functional>

#include "detect/inference_loop.hpp"
#include "eval/coco_metrics.hpp"
#include "eval/metrics.hpp"
#include "eval/validation_set.hpp"

namespace nightjar {

/// Returns a source that reports each unreadable image to `on_skipped`. Every evaluation excludes such an image
/// together with its ground truth, so that the metrics are exactly those of the other images.
ImageSource make_evaluation_source(std::span<const Path> image_paths, int thread_count, LogCallback on_skipped);

/// Receives an image's dataset index and its detections.
using DetectionsCallback = std::function<void(int, const Detections&)>;

/// `source` holds the images of `validation` from `first_index` on. `on_image_done` is not called for a skipped image.
/// If `coco_outcomes` is not null, the same forward passes also append the matches for compute_coco_ap() to it.
MeanApAccumulator evaluate_detector(Network& network, const ImageSource& source, const ValidationSet& validation,
                                    int first_index, const EvalOptions& options,
                                    const DetectionsCallback& on_image_done,
                                    std::vector<CocoOutcome>* coco_outcomes = nullptr);

/// The same for a classifier. `on_image_done` receives the counts so far.
AccuracyAccumulator evaluate_classifier(Network& network, const ImageSource& source, const Dataset& dataset,
                                        int first_index, int top_k,
                                        const std::function<void(const AccuracyCounts&)>& on_image_done);

/// Returns the .data file's `top` (default 1), limited to `class_count`.
int get_top_k(DataFile& data_file, int class_count);

}  // namespace nightjar
