// The rendering methods of ErrorAnalysisReport. report.cpp has the error analysis.

#include <algorithm>
#include <ranges>

#include "data/image_ops.hpp"
#include "eval/report.hpp"
#include "image/canvas.hpp"

namespace nightjar {
namespace {

constexpr std::size_t max_confusion_classes = 100, max_curve_points = 200;
constexpr int crop_size = 256;
constexpr float crop_to_box_ratio = 1.6F;
constexpr Color outline_color{0, 0, 0}, ground_truth_color{0, 230, 255}, prediction_color{255, 230, 0};

constexpr std::string_view stylesheet = R"(
body { font: 15px/1.4 system-ui, sans-serif; margin: 24px auto; max-width: 1140px; padding: 0 16px; color: #1c222b }
h2 { margin: 32px 0 4px } p, figcaption small { color: #566170 } figure { margin: 0; overflow-wrap: anywhere }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(176px, 1fr)); gap: 16px } img, svg { width: 100% }
svg { background: #f2f5f9 } polyline { fill: none; stroke: #1565c0; stroke-width: 1.5 } circle { fill: #d84315 }
table { border-collapse: collapse; font-variant-numeric: tabular-nums } .wide { overflow-x: auto }
th, td { padding: 3px 10px; text-align: right; border-bottom: 1px solid #dde3ea } tr > :first-child { text-align: left }
.wide th, .wide td { padding: 2px 6px; white-space: nowrap } .wide tr:first-child th + th { writing-mode: vertical-rl })";

std::string escape_html(std::string_view text) {
  std::string escaped;
  for (const char character : text)
    escaped += std::string_view("<>&\"'").contains(character) ? format_text("&#{};", int{character})
                                                              : std::string(1, character);
  return escaped;
}

std::string encode_base64(std::string_view bytes) {
  constexpr std::string_view alphabet = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::string text;
  for (; !bytes.empty(); bytes.remove_prefix(std::min<std::size_t>(bytes.size(), 3))) {
    unsigned group = 0;
    for (std::size_t i = 0; i < 3; ++i)
      group = group << 8 | (i < bytes.size() ? static_cast<std::uint8_t>(bytes[i]) : 0);
    for (std::size_t i = 0; i < 4; ++i) text += i <= bytes.size() ? alphabet[group >> (18 - 6 * i) & 63] : '=';
  }
  return text;
}

/// Returns a base64 JPEG of a square crop around the boxes, with a margin. At least one of the boxes must be set.
std::string render_crop(const Path& path, const std::optional<GroundTruth>& ground_truth,
                        const std::optional<GroundTruth>& prediction) {
  const Box a = ground_truth.value_or(prediction.value_or(GroundTruth{})).box;
  const Box b = prediction ? prediction->box : a;
  const Box box = Box::from_edges(std::min(a.get_left(), b.get_left()), std::min(a.get_top(), b.get_top()),
                                  std::max(a.get_right(), b.get_right()), std::max(a.get_bottom(), b.get_bottom()));
  const DecodedImage decoded(read_image(path, 3));
  const auto w = static_cast<float>(decoded.image.w);
  const auto h = static_cast<float>(decoded.image.h);
  const float source_size =
      std::clamp(crop_to_box_ratio * std::max(box.w * w, box.h * h), std::min(w, h) / 4, std::max(w, h));
  const auto get_origin = [&](float center, float length) {
    return source_size < length ? std::clamp(center * length - source_size / 2, 0.F, length - source_size)
                                : (length - source_size) / 2;
  };
  const AffineTransform transform{.x_origin = get_origin(box.x, w),
                                  .x_scale = source_size / crop_size,
                                  .y_origin = get_origin(box.y, h),
                                  .y_scale = source_size / crop_size};
  Image crop = warp_affine(decoded, transform, {.c = 3, .h = crop_size, .w = crop_size});
  const auto to_pixels = [&](float length) { return static_cast<int>(std::lround(length * crop_size / source_size)); };
  const auto draw_box = [&](const Box& drawn_box, Color color) {
    const Rect rect{.x = to_pixels(drawn_box.get_left() * w - transform.x_origin),
                    .y = to_pixels(drawn_box.get_top() * h - transform.y_origin),
                    .w = to_pixels(drawn_box.w * w),
                    .h = to_pixels(drawn_box.h * h)};
    Canvas(crop).draw_rect(rect, /*thickness=*/4, outline_color);
    Canvas(crop).draw_rect(rect, /*thickness=*/3, color);
  };
  if (ground_truth) draw_box(ground_truth->box, ground_truth_color);
  if (prediction) draw_box(prediction->box, prediction_color);
  return encode_base64(encode_jpeg(crop));
}

float compute_f1(const MeanApAccumulator::PrCurvePoint& point) {
  return 2 * point.precision * point.recall / (point.precision + point.recall);
}

/// Returns an SVG plot with recall on the x axis and precision on the y axis.
std::string render_pr_curve(std::span<const MeanApAccumulator::PrCurvePoint> curve,
                            const MeanApAccumulator::PrCurvePoint& best_point) {
  std::string points = curve.empty() ? "" : format_text("0,{:.1f}", 100 - 100 * curve[0].precision);
  for (const auto& point : curve | std::views::stride(curve.size() / max_curve_points + 1))
    points += format_text(" {:.1f},{:.1f}", 100 * point.recall, 100 - 100 * point.precision);
  return format_text(
      R"(<svg viewBox="-3 -3 106 106" role="img"><path d="M0 0h100v100H0zM0 50h100M50 0v100" fill="none" stroke="#cfd8e3" )"
      R"(stroke-width=".5"/><polyline points="{}"/><circle cx="{:.1f}" cy="{:.1f}" r="2.5"/></svg>)",
      points, 100 * best_point.recall, 100 - 100 * best_point.precision);
}

}  // namespace

std::string ErrorAnalysisReport::format_class_name(int class_id) const {
  return class_id == background_class ? "<i>background</i>" : escape_html(class_names_[class_id]);
}

std::string ErrorAnalysisReport::render_confusion_matrix() const {
  std::map<int, int> class_totals;
  std::map<int, int> row_totals;
  for (const auto& [class_pair, count] : confusion_counts_) {
    for (const int class_id : {class_pair.first, class_pair.second}) class_totals[class_id] += count;
    row_totals[class_pair.first] += count;
  }
  class_totals.erase(background_class);
  std::vector shown_classes(std::from_range, std::views::keys(class_totals));
  std::ranges::stable_sort(shown_classes, std::ranges::greater{}, [&](int class_id) { return class_totals[class_id]; });
  shown_classes.resize(std::min(shown_classes.size(), max_confusion_classes));
  shown_classes.insert(shown_classes.begin(), background_class);
  std::string text = "<div class=wide><table><tr><th>Ground truth";
  for (const int column : shown_classes) text += "<th>" + format_class_name(column);
  for (const int row : shown_classes) {
    text += "\n<tr><th>" + format_class_name(row);
    for (const int column : shown_classes) {
      // A cell is green on the diagonal and red elsewhere. Its opacity increases with its fraction of the row total.
      const auto cell = confusion_counts_.find({row, column});
      text += cell == confusion_counts_.end() ? "<td>"
                                              : format_text(R"~(<td style="background:rgba({},{:.2f})">{})~",
                                                            row == column ? "46,160,67" : "229,83,75",
                                                            .1 + .5 * cell->second / row_totals[row], cell->second);
    }
  }
  return text + "</table></div>\n";
}

std::string ErrorAnalysisReport::render_gallery(std::span<const DetectionError> errors) const {
  std::string text = errors.empty() ? "<p>There are none.<div>" : "<div class=grid>";
  for (const auto& [severity, image_index, ground_truth, prediction, confidence, kind] : errors) {
    std::string caption = kind.empty() ? "" : format_text("<b>{}</b><br>", kind);
    if (ground_truth) caption += format_text("Ground truth: {}<br>", format_class_name(ground_truth->class_id));
    if (prediction)
      caption += format_text("Prediction: {} {:.0f}%<br>", format_class_name(prediction->class_id), 100 * confidence);
    if (ground_truth && prediction)
      caption += format_text("IoU {:.2f}<br>", compute_iou(ground_truth->box, prediction->box));
    text += format_text(
        R"(<figure><img alt="" src="data:image/jpeg;base64,{}"><figcaption>{}<small>{}</small></figcaption></figure>)",
        render_crop(dataset_.image_paths[image_index], ground_truth, prediction), caption,
        escape_html(dataset_.image_paths[image_index].filename().string()));
  }
  return text + "</div>\n";
}

std::string ErrorAnalysisReport::render_html(std::string_view title, const DetectionMetrics& metrics,
                                             const MeanApAccumulator& accumulator) const {
  std::string rows;
  std::string plots;
  for (int i = 0; i < std::ssize(class_names_); ++i) {
    if (target_counts_[i] == 0) continue;
    const std::vector<MeanApAccumulator::PrCurvePoint> curve = accumulator.get_pr_curve(i);
    const auto best_point = curve.empty() ? MeanApAccumulator::PrCurvePoint{} : std::ranges::max(curve, {}, compute_f1);
    rows += format_text("\n<tr><td>{}<td>{}<td>{:.1f}%", format_class_name(i), target_counts_[i],
                        100 * metrics.per_class[i].ap);
    // The threshold is rounded to just below the confidence, since a detection must exceed the threshold.
    rows += curve.empty() ? "<td><td><td><td>"
                          : format_text("<td>{:.3f}<td>{:.2f}<td>{:.2f}<td>{:.2f}",
                                        std::ceil(1000 * best_point.confidence - 1) / 1000, best_point.precision,
                                        best_point.recall, compute_f1(best_point));
    if (!curve.empty())
      plots += format_text("<figure>{}<figcaption>{}</figcaption></figure>\n", render_pr_curve(curve, best_point),
                           format_class_name(i));
  }
  return format_text(R"(<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{0}</title><style>{1}</style>
<h1>{0}</h1><p>Darknet's mAP at an IoU of {2:.2f} is <b>{3:.2f}%</b>, on {4} images with {5} objects.
<h2>Classes</h2><p>The best threshold has the highest F1.
Classes with no objects are omitted here, and have an AP of 0 in the mAP.</p>
<table><tr><th>Class<th>Objects<th>AP<th>Best threshold<th>Precision<th>Recall<th>F1{6}</table>
<h2>Precision and recall</h2><p>Recall is on the x axis and precision on the y axis, from 0 to 1.
The dot is the best threshold.
<div class=grid>{7}</div>
<h2>Confusion matrix</h2><p>Rows are true classes and columns are predicted classes,
at a confidence threshold of {8:.2f}, most frequent first.{9}
<h2>Worst false negatives</h2><p>The largest objects that were not detected as their class.
Ground truth is blue, and predictions are yellow.{10}
<h2>Worst false positives</h2><p>The most confident ones.
A <b>duplicate</b> overlaps an object that another prediction matched,
<b>localization</b> has too low an IoU with an object of its class,
and <b>class</b> overlaps an object of another class.
<b>background</b> overlaps no labeled object, so a label may be missing.{11}</html>
)",
                     escape_html(title), stylesheet, options_.iou_threshold, 100 * metrics.mean_ap, image_count_,
                     metrics.target_count, rows, plots, options_.confidence_threshold, render_confusion_matrix(),
                     render_gallery(false_negatives_), render_gallery(false_positives_));
}

}  // namespace nightjar
