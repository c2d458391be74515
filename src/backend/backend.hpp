#pragma once

#include <functional>
#include <memory>
#include <string>

#include "backend/conv_kernels.hpp"
#include "backend/device_array.hpp"
#include "backend/device_collectives.hpp"
#include "backend/device_info.hpp"
#include "backend/device_memory.hpp"
#include "backend/device_stream.hpp"
#include "backend/int8_kernels.hpp"
#include "backend/layer_kernels.hpp"
#include "backend/replica_factory.hpp"
#include "backend/tensor_io.hpp"
#include "backend/training_kernels.hpp"
#include "base/error.hpp"

namespace nightjar {

/// A backend's requirements for the ExecutionPlan and its memory layout.
struct PlanOptions {
  /// Alignment of each pixel's first channel, in bytes.
  int pixel_alignment = 1;
  /// Number of later ops that a side-stream op may overlap. Its tensors must not be overwritten until they have run.
  int side_stream_join_delay = 0;
  /// Runs a block without materializing its intermediate tensors. `residual` is added in the epilogue of the last
  /// convolution. Null if the backend has no fused kernel.
  void (*run_fused_block)(const InvertedResidualBlock&, const Tensor& input, const Tensor& residual,
                          const Tensor& output) = nullptr;
  /// Empty if the backend fuses no pairs. Otherwise run_fused_pair() is like run_fused_block().
  std::function<bool(const LayerPairGeometry&)> should_fuse_pair;
  void (*run_fused_pair)(const LayerPair&, const Tensor& input, const Tensor& residual, const Tensor& output) = nullptr;
};

/// The interface between a network and a device. A backend is used by one network, and by one thread at a time.
///
/// Pointers and tensors refer to device memory unless the parameter's name starts with `host`. Ops execute in call
/// order, possibly asynchronously; calls that return data to the host synchronize. Host input may be reused as soon as
/// a call returns.
///
/// Gradients have Darknet's sign: every `grad` is -dLoss/dx, so the optimizer adds it to the parameters.
class Backend : public DeviceInfo,
                public DeviceMemory,
                public DeviceStream,
                public DeviceCollectives,
                public TensorIo,
                public ConvKernels,
                public LayerKernels,
                public TrainingKernels {
 public:
  [[nodiscard]] virtual PlanOptions get_plan_options() const { return {}; }
  /// Null if the backend has no INT8 kernels.
  virtual Int8Kernels* get_int8_kernels() { return nullptr; }
  /// Null if the backend cannot be replicated.
  virtual ReplicaFactory* get_replica_factory() { return nullptr; }
};

struct BackendFactory {
  std::string name;
  std::function<std::unique_ptr<Backend>()> create;
  /// Whether the backend differs from the preceding one in a list only in its convolution kernels.
  bool is_conv_variant = false;
};

}  // namespace nightjar
