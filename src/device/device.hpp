#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/backend.hpp"

namespace nightjar {

/// The user's device options. An unset field is read from its environment variable, or else defaults to the fastest
/// choice.
struct DeviceRequest {
  std::string device;     // cpu, cuda or reference; DARKNET_DEVICE
  std::string precision;  // float, half or int8; DARKNET_PRECISION
  std::optional<int> gpu_index;
  int thread_count = 0;     // DARKNET_THREADS
  bool debug_sync = false;  // DARKNET_DEBUG_SYNC
  /// If a GPU is present but unusable, fail instead of falling back to the CPU.
  bool for_training = false;
  /// If only `gpu_index` requests CUDA and the machine has no GPU, warn and use the CPU, as Darknet's CPU build does.
  bool is_gpu_index_optional = false;
  LogCallback warn = [](std::string_view) {};
};

/// Returns nullopt for an empty name, and u8 for int8. Throws for an unknown name.
std::optional<DataType> parse_precision(std::string_view name);

/// Selects the device and precision; no other code does. Throws if `request` cannot be satisfied.
std::unique_ptr<Backend> open_device(const DeviceRequest& request);

/// open_device(), then logs the device and precision as the first log line, followed by any warnings.
std::unique_ptr<Backend> open_device_and_log(DeviceRequest request, const LogCallback& log_info,
                                             const LogCallback& log_warning);

/// For testing: backends that together cover every kernel of the device that `request` selects.
std::vector<BackendFactory> get_backend_variants(const DeviceRequest& request);

/// Whether `request` names CUDA or a GPU index, or names no device and a GPU is visible. Creates no CUDA context.
bool selects_gpu(const DeviceRequest& request);

/// The number of host threads that `request` allows.
int get_host_thread_count(const DeviceRequest& request);

/// Returns one line per detected device.
std::vector<std::string> describe_devices();

}  // namespace nightjar
