#pragma once

#include "ops/averaging_math.hpp"
#include "ops/heads/loss_params.hpp"
#include "ops/optimizer_math.hpp"

namespace nightjar {

/// The detection loss, the optimizer and model averaging.
class TrainingKernels {
 public:
  virtual ~TrainingKernels() = default;

  /// Overwrites `grad_input`, and writes one LossSums per image to `loss_sums`.
  virtual void compute_yolo_loss(const YoloLossParams& loss, const Tensor& input, const Tensor& grad_input,
                                 LossSums* loss_sums) = 0;
  /// One optimizer step over `segments`. Also zeroes their gradients.
  virtual void update_parameters(const OptimizerParams& params, const ParameterSegment* segments, int segment_count,
                                 const OptimizerBuffers& buffers) = 0;
  virtual void apply_averaging(AveragingOp op, const AveragingBuffers& buffers) = 0;
};

}  // namespace nightjar
