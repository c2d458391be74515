#pragma once

#include <variant>

#include "eval/accuracy.hpp"
#include "eval/average_precision.hpp"

namespace nightjar {

using Metrics = std::variant<DetectionMetrics, ClassificationMetrics>;

/// The metric that training logs and plots: mAP, or top-1 accuracy.
double get_primary_metric(const Metrics& metrics);

/// Formats detection metrics as Darknet's `detector map` prints them, or a classifier's accuracy.
std::string format_metrics(const Metrics& metrics, const EvalOptions& options,
                           std::span<const std::string> class_names);

}  // namespace nightjar
