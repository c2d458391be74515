#pragma once

#include <span>
#include <vector>

#include "ops/resample_math.hpp"
#include "ops/tensor.hpp"

namespace nightjar {

struct AugmentationBatch;  // see ops/augmentation_plan.hpp

/// Selects the predictions of `head` whose raw objectness exceeds `raw_threshold`. A prediction is one anchor at one
/// grid cell. Cell indices continue from one image of the batch to the next.
struct CandidateQuery {
  Tensor head;
  int attribute_count = 0, objectness_index = 4;  // per prediction; see YoloParams
  float raw_threshold = 0;
  /// Result: cell index * anchors per cell + anchor index, ascending, which is Darknet's order.
  std::vector<int> prediction_indices;
  std::vector<float> attributes;  // result: [prediction, attribute_count] raw values
};

/// Transfers that convert between the host's formats and NHWC tensors.
class TensorIo {
 public:
  virtual ~TensorIo() = default;

  /// Resizes `host_image` into `content_rect` of `output` (batch size 1), and fills the rest with letterbox_gray. Any
  /// part of `content_rect` outside `output` is cropped.
  virtual void load_image(const ImageView& host_image, const Rect& content_rect, const Tensor& output) = 0;
  /// Renders plan i of `host_batch` into image i of `output`, which has 1, 3 or 4 channels, as values in [0, 1]. The
  /// plans' source pixels are in device memory.
  virtual void render_samples(const AugmentationBatch& host_batch, const Tensor& output) = 0;
  /// Copies `input` to the host in Darknet's layout, NCHW.
  virtual void download_nchw(const Tensor& input, std::span<float> host_output) = 0;
  virtual void find_candidates(std::span<CandidateQuery> host_queries) = 0;
};

}  // namespace nightjar
