#include "model/parse_head.hpp"

#include <algorithm>
#include <ranges>

#include "base/plural.hpp"
#include "model/shapes.hpp"
#include "ops/heads/heads.hpp"

namespace nightjar {
namespace {

constexpr int max_anchor_count = 256;

void parse_yolo_params(Section& section, YoloParams& params) {
  params.scale_x_y = section.get_float("scale_x_y", 1);
  params.new_coords = section.get_bool("new_coords");
  params.ignore_thresh = section.get_float("ignore_thresh", params.ignore_thresh);
  params.truth_thresh = section.get_float("truth_thresh", 1);
  params.iou_thresh = section.get_float("iou_thresh", 1);
  params.iou_thresh_kind =
      section.get_choice("iou_thresh_kind", "iou", std::span(box_metrics).subspan(1));  // all but mse
  params.iou_loss = section.get_choice("iou_loss", "mse", box_metrics);
  params.iou_normalizer = section.get_float("iou_normalizer", params.iou_normalizer);
  params.obj_normalizer = section.get_float("obj_normalizer", 1);
  params.cls_normalizer = section.get_float("cls_normalizer", 1);
  params.delta_normalizer = section.get_float("delta_normalizer", 1);
  params.max_delta = section.get_float("max_delta", params.max_delta);
  params.label_smooth_eps = section.get_float("label_smooth_eps", 0, 0, 1);
  params.objectness_smooth = section.get_bool("objectness_smooth");
  params.focal_loss = section.get_bool("focal_loss");
}

void parse_anchors(Section& section, DetectionHead& head) {
  const int anchor_count = section.get_int("num", 1, 1, max_anchor_count);
  const std::vector<float> anchor_sizes = section.get_float_list("anchors");
  if (section.has_key("anchors") && std::ssize(anchor_sizes) < Index{2} * anchor_count)
    throw Error(section.get_location("anchors"), "num={} needs {} numbers in anchors, found {}", anchor_count,
                2 * anchor_count, anchor_sizes.size());
  head.anchors.resize(anchor_count);
  if (!anchor_sizes.empty())
    for (std::size_t i = 0; i < head.anchors.size(); ++i)
      head.anchors[i] = {.w = anchor_sizes[2 * i], .h = anchor_sizes[2 * i + 1]};
  head.mask = section.get_int_list("mask");
  if (head.mask.empty()) head.mask.append_range(std::views::iota(0, anchor_count));
  for (const int anchor_index : head.mask)
    if (anchor_index < 0 || anchor_index >= anchor_count)
      throw Error(section.get_location("mask"), "mask refers to anchor {}, but num={} allows only {}", anchor_index,
                  anchor_count, anchor_count == 1 ? "0" : format_text("0 to {}", anchor_count - 1));
}

std::vector<float> parse_class_weights(Section& section, const YoloParams& params) {
  std::vector<float> weights = section.get_float_list("counters_per_class");
  if (weights.empty()) return weights;
  if (std::ssize(weights) != params.classes)
    throw Error(section.get_location("counters_per_class"), "counters_per_class needs {}, one per class, found {}",
                format_count(params.classes, "count"), weights.size());
  const float max_count = std::max(std::ranges::max(weights), 1.F);
  for (float& weight : weights) weight = std::min(params.max_delta, max_count / std::max(weight, 1.F));
  return weights;
}

/// Parses the keys that every kind of head has.
DetectionHead parse_common_keys(Section& section, const HeadTraits& traits) {
  static constexpr Named<NmsKind> nms_kinds[] = {{.name = "default", .value = NmsKind::standard},
                                                 {.name = "greedynms", .value = NmsKind::greedy},
                                                 {.name = "diounms", .value = NmsKind::diou}};
  section.reject_unsupported_keys({"tree", "embedding_layer", "map"}, "none");
  DetectionHead head{.params = {.traits = traits}};
  head.params.classes = section.get_int("classes", head.params.classes, 1, max_channel_count);
  parse_anchors(section, head);
  head.nms_kind = section.get_choice("nms_kind", "default", nms_kinds);
  head.beta_nms = section.get_float("beta_nms", head.beta_nms);
  head.params.show_details = section.get_bool("show_details", true);
  head.max_target_count = section.get_int("max", head.max_target_count, 1, 100'000);
  head.jitter = section.get_float("jitter", head.jitter, 0, 1);
  head.resize = section.get_float("resize", 1, .01F, 100);
  head.random = section.get_float("random", 0, 0, 10);
  section.ignore_keys({"uc_normalizer", "beta1", "track_history_size", "track_ciou_norm", "dets_for_track",
                       "dets_for_show", "sim_thresh"});
  section.ignore_keys({"names"});  // go-darknet appends it to the cfg, for get_metadata()
  return head;
}

DetectionHead parse_yolo_keys(Section& section, const HeadTraits& traits) {
  DetectionHead head = parse_common_keys(section, traits);
  parse_yolo_params(section, head.params);
  head.class_weights = parse_class_weights(section, head.params);
  return head;
}

DetectionHead parse_yolo_head(Section& section) { return parse_yolo_keys(section, YoloHead::traits); }

DetectionHead parse_gaussian_head(Section& section) {
  static constexpr Named<float> point_offsets[] = {
      {.name = "right_bottom", .value = -.5F}, {.name = "center", .value = 0}, {.name = "left_top", .value = .5F}};
  DetectionHead head = parse_yolo_keys(section, GaussianHead::traits);
  head.params.uc_normalizer = section.get_float("uc_normalizer", 1);
  head.params.point_to_center = section.get_choice("yolo_point", "center", point_offsets);
  section.reject_unsupported_keys({"new_coords", "focal_loss"});
  return head;
}

DetectionHead parse_region_head(Section& section) {
  DetectionHead head = parse_common_keys(section, RegionHead::traits);
  YoloParams& params = head.params;
  params.softmax = section.get_bool("softmax");
  params.bias_match = section.get_bool("bias_match");
  params.rescore = section.get_bool("rescore");
  params.ignore_thresh = section.get_float("thresh", .5F);
  params.object_scale = section.get_float("object_scale", 1);
  params.noobject_scale = section.get_float("noobject_scale", 1);
  params.class_scale = section.get_float("class_scale", 1);
  params.coord_scale = section.get_float("coord_scale", 1);
  section.reject_unsupported_keys({"coords"}, "4");
  section.reject_unsupported_keys({"classfix", "focal_loss"});
  section.ignore_keys({"absolute", "log", "sqrt", "mask_scale"});
  return head;
}

using HeadParser = Named<DetectionHead (*)(Section&)>;

constexpr HeadParser head_parsers[] = {{.name = "yolo", .value = parse_yolo_head},
                                       {.name = "gaussian_yolo", .value = parse_gaussian_head},
                                       {.name = "region", .value = parse_region_head}};

}  // namespace

std::vector<std::string_view> get_head_section_names() {
  return {std::from_range, head_parsers | std::views::transform(&HeadParser::name)};
}

std::optional<DetectionHead> parse_head(Section& section) {
  const HeadParser* parser = std::ranges::find(head_parsers, section.get_name(), &HeadParser::name);
  if (parser == std::end(head_parsers)) return std::nullopt;
  return parser->value(section);
}

}  // namespace nightjar
