#include "eval/metrics.hpp"

#include "base/plural.hpp"

namespace nightjar {
namespace {

std::string format_accuracy(const ClassificationMetrics& metrics, std::span<const std::string> class_names) {
  std::string text;
  double accuracy_sum = 0;
  int present_class_count = 0;
  for (std::size_t i = 0; i < metrics.per_class.size(); ++i) {
    const AccuracyCounts& counts = metrics.per_class[i];
    if (counts.image_count == 0) continue;
    text += format_text("class_id = {}, name = {}, accuracy = {:.2f}% ({} of {})\n", i, class_names[i],
                        100 * counts.get_top_1_accuracy(), counts.top_1_count, counts.image_count);
    accuracy_sum += counts.get_top_1_accuracy();
    ++present_class_count;
  }
  text += format_text(" top 1 = {:f}, ", metrics.total.get_top_1_accuracy());
  if (metrics.top_k > 1) text += format_text("top {} = {:f}, ", metrics.top_k, metrics.total.get_top_k_accuracy());
  return text + format_text("mean per-class accuracy = {:f}\n", accuracy_sum / present_class_count);
}

/// Returns a line that names the classes without ground truth and gives the mean AP of the others, or "" if none.
std::string format_empty_classes(const DetectionMetrics& metrics, const EvalOptions& options,
                                 std::span<const std::string> class_names) {
  std::vector<std::string_view> empty_class_names;
  double ap_sum = 0;
  int other_count = 0;
  for (Index i = 0; i < std::ssize(metrics.per_class); ++i) {
    if (metrics.per_class[i].target_count > 0) {
      ++other_count;
    } else if (options.includes_class(i)) {
      empty_class_names.push_back(class_names[i]);
    }
    ap_sum += metrics.per_class[i].ap;
  }
  if (empty_class_names.empty()) return "";
  std::string text = format_text(" That mean includes an AP of 0 for {} without ground truth: {:n:s}.",
                                 format_count(empty_class_names.size(), "class"), empty_class_names);
  if (other_count > 0)
    text += format_text(" The mean over the {} with ground truth is {:f}.", format_count(other_count, "class"),
                        ap_sum / static_cast<double>(other_count));
  return text + '\n';
}

std::string format_mean_ap(const DetectionMetrics& metrics, const EvalOptions& options,
                           std::span<const std::string> class_names) {
  std::string text = format_text("\n detections_count = {}, unique_truth_count = {}  \n", metrics.detection_count,
                                 metrics.target_count);
  for (Index i = 0; i < std::ssize(metrics.per_class); ++i)
    if (options.includes_class(i))
      text += format_text("class_id = {}, name = {}, ap = {:.2f}%   \t (TP = {}, FP = {}) \n", i, class_names[i],
                          100 * metrics.per_class[i].ap, metrics.per_class[i].true_positives,
                          metrics.per_class[i].false_positives);
  text += format_text("\n for conf_thresh = {:.2f}, precision = {:.2f}, recall = {:.2f}, F1-score = {:.2f} \n",
                      options.confidence_threshold, metrics.precision, metrics.recall, metrics.f1);
  text += format_text(" for conf_thresh = {:.2f}, TP = {}, FP = {}, FN = {}, average IoU = {:.2f} % \n",
                      options.confidence_threshold, metrics.true_positives, metrics.false_positives,
                      metrics.target_count - metrics.true_positives, 100 * metrics.average_iou);
  text += format_text("\n IoU threshold = {:2.0f} %, used {} \n", 100 * options.iou_threshold,
                      options.recall_point_count > 0 ? format_text("{} Recall-points", options.recall_point_count)
                                                     : "Area-Under-Curve for each unique Recall");
  text += format_text(" mean average precision (mAP@{:.2f}) = {:f}, or {:.2f} % \n", options.iou_threshold,
                      metrics.mean_ap, 100 * metrics.mean_ap);
  text += format_empty_classes(metrics, options, class_names);
  if (metrics.coco_ap) return text + format_text(" COCO AP (IoU 0.50:0.95) = {:f}\n", *metrics.coco_ap);
  return text + " This is Darknet's mAP; 'detector map -coco' computes the COCO metrics, which differ.\n";
}

}  // namespace

double get_primary_metric(const Metrics& metrics) {
  if (const auto* detection = std::get_if<DetectionMetrics>(&metrics)) return detection->mean_ap;
  return std::get<ClassificationMetrics>(metrics).total.get_top_1_accuracy();
}

std::string format_metrics(const Metrics& metrics, const EvalOptions& options,
                           std::span<const std::string> class_names) {
  if (const auto* detection = std::get_if<DetectionMetrics>(&metrics))
    return format_mean_ap(*detection, options, class_names);
  return format_accuracy(std::get<ClassificationMetrics>(metrics), class_names);
}

}  // namespace nightjar
