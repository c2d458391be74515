#pragma once

#include <cstdint>

#include "base/named.hpp"
#include "base/portable.hpp"

namespace nightjar {

enum class BoxMetric : std::uint8_t { mse, iou, giou, diou, ciou };

constexpr Named<BoxMetric> box_metrics[] = {{.name = "mse", .value = BoxMetric::mse},
                                            {.name = "iou", .value = BoxMetric::iou},
                                            {.name = "giou", .value = BoxMetric::giou},
                                            {.name = "diou", .value = BoxMetric::diou},
                                            {.name = "ciou", .value = BoxMetric::ciou}};

enum class HeadKind : std::uint8_t { yolo, gaussian, region };

/// What code outside this directory needs to know about a kind of head. Each kind defines its own; see heads.hpp.
struct HeadTraits {
  /// Only visit_head() reads this.
  HeadKind kind = HeadKind::yolo;
  /// Whether each of the four box coordinates is followed by the logit of its standard deviation.
  bool has_box_uncertainty = false;
  /// Whether anchors are in grid cells, rather than in pixels of the network input.
  bool has_anchors_in_cells = false;
  /// Whether each class has a sigmoid of its own. Otherwise YoloParams::softmax selects a softmax or the identity.
  bool has_class_sigmoid = true;
  /// Whether Darknet's C API reports the predicted objectness of a detection, rather than 1.
  bool reports_objectness = true;
  /// Whether compute_loss() implements YoloParams::use_task_aligned_loss.
  bool has_task_aligned_loss = false;
  /// The initial objectness bias, logit(0.01). Almost all predictions are negatives, so this prior saves the first
  /// iterations from learning that.
  float objectness_prior = -4.6F;
};

/// The scalar options of a detection head. Fields are named after their cfg keys.
struct YoloParams {
  HeadTraits traits;
  int classes = 20;
  float scale_x_y = 1;
  bool new_coords = false;
  float ignore_thresh = .5F, truth_thresh = 1, iou_thresh = 1;
  BoxMetric iou_thresh_kind = BoxMetric::iou, iou_loss = BoxMetric::mse;
  float iou_normalizer = .75F, obj_normalizer = 1, cls_normalizer = 1, delta_normalizer = 1;
  float max_delta = 3.4e38F, label_smooth_eps = 0;
  bool objectness_smooth = false, focal_loss = false, show_details = true;
  /// Set by the nightjar recipe. It replaces Darknet's loss and all of its options.
  bool use_task_aligned_loss = false;

  float uc_normalizer = 1;
  /// The offset from a Gaussian head's predicted point (yolo_point) to the box center, as a fraction of the box size.
  float point_to_center = 0;

  // [region] only. Its `thresh` key is stored in ignore_thresh.
  bool softmax = false, bias_match = false, rescore = false;
  float object_scale = 1, noobject_scale = 1, class_scale = 1, coord_scale = 1;

  /// A prediction's attributes are x, y, w, h, objectness, then the class scores. The four box coordinates are this
  /// far apart.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_box_stride() const { return traits.has_box_uncertainty ? 2 : 1; }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_objectness_index() const { return 4 * get_box_stride(); }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_first_class_index() const { return get_objectness_index() + 1; }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE int get_attribute_count() const { return get_first_class_index() + classes; }
};

/// In network input pixels, or in grid cells with HeadTraits::has_anchors_in_cells.
struct Anchor {
  float w = .5F, h = .5F;
};

}  // namespace nightjar
