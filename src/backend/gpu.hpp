#pragma once

// The interface to the CUDA backend. A build links either backend/cuda or the stubs in backend/no_gpu.

#include <optional>
#include <string>
#include <vector>

#include "backend/backend.hpp"

namespace nightjar {

struct GpuRequest {
  int device_index = 0;
  std::optional<DataType> dtype;  // default: f16 if the GPU has tensor cores
  bool debug_sync = false;
  LogCallback warn;
};

/// No GPU is usable. The message gives the cause and the fix.
class GpuUnavailable : public Error {
 public:
  GpuUnavailable(bool gpu_present, const std::string& message) : Error("{}", message), gpu_present_(gpu_present) {}
  /// Whether the machine has a GPU that this build is expected to support.
  [[nodiscard]] bool is_gpu_present() const { return gpu_present_; }

 private:
  bool gpu_present_;
};

/// Validates the kernels, which takes a second or two, on the first use of each combination of GPU, driver and build.
std::unique_ptr<Backend> open_gpu(const GpuRequest& request);

/// Backends that together cover every kernel and convolution algorithm of the GPU, ignoring cached validation results.
std::vector<BackendFactory> get_gpu_backend_variants(const GpuRequest& request);

/// Restricts NCCL to a network interface, unless the user's environment names one. It sets environment variables, so
/// call it before any other thread starts.
void set_gpu_group_defaults(const std::string& interface);

/// Whether this build has the CUDA backend, and whether that backend can use cuDNN.
bool has_cuda();
bool has_cudnn();

/// The names of the GPUs that are visible to the driver. Creates no CUDA context.
std::vector<std::string> get_gpu_names();

constexpr std::string_view cuda_after_fork_message =
    "this process was forked after CUDA was initialized, so it cannot use a GPU; load models after the fork, or start "
    "processes with 'spawn'";

/// Returns the CUDA build configuration, then one line per GPU or the reason that none is available. Creates no CUDA
/// context.
std::vector<std::string> describe_gpus();

}  // namespace nightjar
