#include "device/device.hpp"

#include <cstdlib>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/gpu.hpp"
#include "backend/reference/reference_backend.hpp"
#include "base/error.hpp"
#include "base/plural.hpp"
#include "base/system.hpp"
#include "base/text.hpp"

namespace nightjar {
namespace {

constexpr int max_thread_count = 1024;

std::string get_setting(const std::string& requested, const char* environment_variable) {
  const char* value = std::getenv(environment_variable);
  return to_lower(requested.empty() && value ? value : requested);
}

/// Empty if neither `request` nor the environment selects a device. A GPU index implies CUDA.
std::string get_device_setting(const DeviceRequest& request) {
  return get_setting(request.device.empty() && request.gpu_index ? "cuda" : request.device, "DARKNET_DEVICE");
}

/// Returns on_gpu(gpu_request) if CUDA is requested, or if no device is requested and a GPU is usable. Otherwise
/// returns on_host(device, precision).
template <class OnGpu, class OnHost>
auto select_device(const DeviceRequest& request, const OnGpu& on_gpu, const OnHost& on_host) {
  const std::string device = get_device_setting(request);
  const std::optional<DataType> precision = parse_precision(get_setting(request.precision, "DARKNET_PRECISION"));
  if (!device.empty() && device != "cpu" && device != "cuda" && device != "reference")
    throw Error("unknown device '{}'; choose cpu, cuda or reference", device);
  if (precision == DataType::u8 && selects_gpu(request))
    throw Error("precision int8 is not supported on a GPU; choose precision half, or device cpu");
  if (request.gpu_index && device != "cuda")
    throw Error("a GPU index was specified together with device '{}'; remove one of them", device);

  if ((device.empty() || device == "cuda") && precision != DataType::u8) {
    GpuRequest gpu_request{.device_index = request.gpu_index.value_or(0),
                           .debug_sync = request.debug_sync || get_setting({}, "DARKNET_DEBUG_SYNC") == "1",
                           .warn = request.warn};
    gpu_request.dtype = precision;
    try {
      return on_gpu(gpu_request);
    } catch (const GpuUnavailable& error) {
      const bool is_gpu_optional = request.is_gpu_index_optional && !error.is_gpu_present() &&
                                   get_setting(request.device, "DARKNET_DEVICE") != "cuda";
      if (device == "cuda" && !is_gpu_optional) throw Error("a GPU was requested, but {}", error.what());
      if (error.is_gpu_present() && request.for_training)
        throw Error("{}. To train on the CPU instead, add -device cpu", error.what());
      if (error.is_gpu_present() || request.gpu_index)
        request.warn(format_text("using the CPU, because {}", error.what()));
    }
  }
  if (precision.value_or(DataType::f32) != DataType::f32 && device == "reference")
    throw Error("the reference device supports only precision 'float'");
  return on_host(device, precision.value_or(DataType::f32));
}

}  // namespace

std::optional<DataType> parse_precision(std::string_view name) {
  constexpr Named<DataType> precisions[] = {{.name = "float", .value = DataType::f32},
                                            {.name = "half", .value = DataType::f16},
                                            {.name = "int8", .value = DataType::u8}};
  if (name.empty()) return std::nullopt;
  for (const auto& [precision_name, dtype] : precisions)
    if (precision_name == to_lower(name)) return dtype;
  throw Error("unknown precision '{}'; choose float, half or int8", name);
}

int get_host_thread_count(const DeviceRequest& request) {
  const std::string text =
      get_setting(request.thread_count != 0 ? std::to_string(request.thread_count) : "", "DARKNET_THREADS");
  if (text.empty()) return os::get_available_core_count();
  const double count = parse_number(text).value_or(0);
  if (count < 1 || count > max_thread_count || count != std::floor(count))
    throw Error("the number of threads must be from 1 to {}, not '{}'", max_thread_count, text);
  return static_cast<int>(count);
}

bool selects_gpu(const DeviceRequest& request) {
  const std::string device = get_device_setting(request);
  return device == "cuda" || (device.empty() && !get_gpu_names().empty());
}

std::unique_ptr<Backend> open_device(const DeviceRequest& request) {
  return select_device(request, open_gpu, [&](const std::string& device, DataType precision) {
    if (precision == DataType::u8 && request.for_training)
      throw Error("precision int8 is only for inference; train with precision float or half");
    return device == "reference"
               ? make_reference_backend()
               : make_cpu_backend(get_host_thread_count(request), get_setting({}, "DARKNET_CPU_ISA"), precision);
  });
}

std::unique_ptr<Backend> open_device_and_log(DeviceRequest request, const LogCallback& log_info,
                                             const LogCallback& log_warning) {
  std::vector<std::string> warnings;
  request.warn = [&](std::string_view message) { warnings.emplace_back(message); };
  std::unique_ptr<Backend> backend = open_device(request);
  log_info("Device: " + backend->get_description());
  for (const std::string& warning : warnings) log_warning(warning);
  return backend;
}

std::vector<BackendFactory> get_backend_variants(const DeviceRequest& request) {
  return select_device(request, get_gpu_backend_variants, [&](const std::string& /*device*/, DataType precision) {
    std::vector<BackendFactory> factories;
    for (const std::string& instruction_set : get_cpu_instruction_sets())
      factories.emplace_back(instruction_set, [=, thread_count = get_host_thread_count(request)] {
        return make_cpu_backend(thread_count, instruction_set, precision);
      });
    return factories;
  });
}

std::vector<std::string> describe_devices() {
  std::vector<std::string> lines = describe_gpus();
  lines.push_back(format_text("CPU: {}, instruction sets {:n:s}", format_count(os::get_available_core_count(), "core"),
                              get_cpu_instruction_sets()));
  return lines;
}

}  // namespace nightjar
