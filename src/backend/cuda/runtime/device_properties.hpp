#pragma once

#include <string>
#include <vector>

namespace nightjar::cuda {

/// A GPU that this build can run on.
struct DeviceProperties {
  int index = 0;
  std::string name;
  std::string uuid;            // 16 bytes
  int compute_capability = 0;  // 86 for 8.6
  int sm_count = 0, clock_khz = 0;
  std::size_t memory_bytes = 0;
  bool is_integrated = false;       // whether it shares the host's memory
  int max_shared_memory_bytes = 0;  // per thread block
  /// The compilation target of the running code. It is below compute_capability if the build has no exact match.
  int architecture = 0;
  int driver_version = 0;  // the CUDA version that the driver supports: 13000 for 13.0

  [[nodiscard]] bool has_tensor_cores() const { return architecture >= 75; }
  /// Later GPUs can run sm_90 code too, but not sm_90a code, which has wgmma.
  [[nodiscard]] bool is_hopper() const { return architecture == 90 && compute_capability == 90; }
  /// Theoretical FLOP/s, from the compute capability, SM count and clock rate.
  [[nodiscard]] double get_nominal_peak_flops(bool on_tensor_cores) const;
};

/// Makes `device_index` this thread's current device. Throws GpuUnavailable with a specific message for each cause.
DeviceProperties select_device(int device_index);

/// Empty if the driver reports no GPU.
std::vector<std::string> get_device_names();
/// Returns a line with the CUDA version and the compiled architectures, then one line per GPU.
std::vector<std::string> describe_devices();

}  // namespace nightjar::cuda
