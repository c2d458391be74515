#pragma once

#include <map>
#include <vector>

#include "engine/execution_plan.hpp"

namespace nightjar {

/// Assigns a gradient tensor to each activation while the backward ops are emitted, and tracks which channels have been
/// written. Gradients are aliased like their activations, so an in-place concatenation needs no backward op. The first
/// write to a channel overwrites and later writes accumulate, so zero-filling is rarely needed.
class GradientTracker {
 public:
  struct WriteTarget {
    TensorRef grad;
    WriteMode write_mode;
  };

  explicit GradientTracker(ExecutionPlan& plan) : plan_(plan) {}

  /// Whether any channel of the gradient of `activation` has been written.
  bool has_grad(TensorRef activation);
  /// Returns the gradient of `activation`, after emitting ops that zero-fill its unwritten channels.
  TensorRef get_initialized_grad(int layer, TensorRef activation);
  /// Returns the gradient tensor of `activation` and the mode in which the caller's next op must write it.
  WriteTarget get_write_target(int layer, TensorRef activation);
  /// Emits an op that adds `source_grad` to the gradient of `activation`.
  void accumulate_grad(int layer, TensorRef source_grad, TensorRef activation);
  /// Makes `source_grad` the gradient of `activation` with no copy; later ops may then modify it. Returns false unless
  /// `activation` is a whole root buffer of the same dtype that has no gradient buffer yet.
  bool alias_grad(TensorRef source_grad, TensorRef activation);

 private:
  struct GradientBuffer {
    TensorRef grad;
    std::vector<char> is_written;  // one flag per channel
  };

  struct GradientSlice {
    TensorRef grad;
    std::span<char> is_written;
  };

  GradientSlice get_grad_slice(TensorRef activation);

  ExecutionPlan& plan_;
  std::map<int, GradientBuffer> grad_buffers_;  // keyed by the index of the activation's root buffer
};

}  // namespace nightjar
