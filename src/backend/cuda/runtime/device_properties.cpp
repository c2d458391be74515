#include "backend/cuda/runtime/device_properties.hpp"

#include <algorithm>
#include <atomic>

#include "backend/cuda/kernels/kernels.hpp"
#include "backend/cuda/runtime/platform.hpp"
#include "backend/gpu.hpp"
#include "base/system.hpp"

namespace nightjar::cuda {
namespace {

constexpr std::initializer_list<int> compiled_architectures = {NIGHTJAR_CUDA_ARCHITECTURES};

std::string format_cuda_version(int version) { return format_text("{}.{}", version / 1000, version % 1000 / 10); }

void require_success(cudaError_t status, int device_index) {
  if (status != cudaSuccess)
    throw GpuUnavailable(
        /*gpu_present=*/true,
        format_text("GPU {} cannot be used: {}. Check with nvidia-smi whether other processes are using it",
                    device_index, cudaGetErrorString(status)));
}

int get_driver_version() {
  int version = 0;
  return cudaDriverGetVersion(&version) == cudaSuccess ? version : 0;
}

int get_device_count() {
  static std::atomic<int> fork_count_at_init = -1;  // process-wide, like the driver's state
  if (fork_count_at_init >= 0 && fork_count_at_init != os::get_fork_count())
    throw GpuUnavailable(/*gpu_present=*/true, std::string(cuda_after_fork_message));
  int device_count = 0;
  const cudaError_t status = cudaGetDeviceCount(&device_count);
  if (status == cudaSuccess && device_count > 0) {
    fork_count_at_init = os::get_fork_count();
    return device_count;
  }
  const int driver_version = get_driver_version();
  if (driver_version == 0 || status == cudaErrorStubLibrary) {
    const bool is_gpu_present = is_nvidia_gpu_present();
    throw GpuUnavailable(
        is_gpu_present,
        is_gpu_present
            ? "there is an NVIDIA GPU but no driver; install NVIDIA's driver, or start a container with --gpus all"
            : "there is no NVIDIA driver and no NVIDIA GPU");
  }
  if (status == cudaErrorInsufficientDriver)
    throw GpuUnavailable(
        /*gpu_present=*/true,
        format_text("the driver is too old: it supports CUDA {}, and this build needs {}; update the driver, or "
                    "rebuild with an older CUDA toolkit",
                    format_cuda_version(driver_version), format_cuda_version(CUDART_VERSION)));
  if (status == cudaSuccess || status == cudaErrorNoDevice)
    throw GpuUnavailable(/*gpu_present=*/false,
                         "the NVIDIA driver reports no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES");
  throw GpuUnavailable(
      /*gpu_present=*/true,
      format_text("the NVIDIA driver failed to initialize: {}; after a driver update, restart the machine",
                  cudaGetErrorString(status)));
}

DeviceProperties query_device_properties(int device_index) {
  cudaDeviceProp properties{};
  require_success(cudaGetDeviceProperties(&properties, device_index), device_index);
  DeviceProperties device{.index = device_index,
                          .name = properties.name,
                          .uuid = {properties.uuid.bytes, sizeof properties.uuid.bytes},
                          .compute_capability = 10 * properties.major + properties.minor,
                          .sm_count = properties.multiProcessorCount,
                          .memory_bytes = properties.totalGlobalMem,
                          .is_integrated = properties.integrated != 0,
                          .max_shared_memory_bytes = static_cast<int>(properties.sharedMemPerBlockOptin),
                          .driver_version = get_driver_version()};
  require_success(cudaDeviceGetAttribute(&device.clock_khz, cudaDevAttrClockRate, device_index), device_index);
  return device;
}

[[noreturn]] void throw_unsupported_architecture(const DeviceProperties& device) {
  const bool is_too_old = device.compute_capability < std::ranges::min(compiled_architectures);
  throw GpuUnavailable(
      /*gpu_present=*/true,
      format_text("GPU {}, {} (sm_{}), is too {} for this build, which has code for {:n}; {}", device.index,
                  device.name, device.compute_capability, is_too_old ? "old" : "new", compiled_architectures,
                  device.compute_capability < 75
                      ? "rebuild on this machine with CUDA 12, the last version to support it"
                      : "run make on this machine, with a CUDA toolkit that supports the GPU"));
}

}  // namespace

double DeviceProperties::get_nominal_peak_flops(bool on_tensor_cores) const {
  // FMAs per SM per cycle. With FP32 accumulation, GeForce tensor cores have half the throughput of professional GPUs.
  const int fp32_fma_per_cycle =
      compute_capability == 60 || (compute_capability >= 70 && compute_capability <= 80) ? 64 : 128;
  const int tensor_core_fma_per_cycle = compute_capability == 80        ? 1024
                                        : compute_capability == 90      ? 2048
                                        : compute_capability / 10 == 10 ? 4096
                                        : name.contains("GeForce")      ? 256
                                                                        : 512;
  constexpr double flops_per_fma = 2, hz_per_khz = 1e3;
  return flops_per_fma * hz_per_khz * clock_khz * sm_count *
         (on_tensor_cores ? tensor_core_fma_per_cycle : fp32_fma_per_cycle);
}

DeviceProperties select_device(int device_index) {
  if (const int device_count = get_device_count(); device_index >= device_count)
    throw GpuUnavailable(/*gpu_present=*/true,
                         format_text("there is no GPU {}: {}. 'darknet version' lists them", device_index,
                                     device_count == 1 ? "the only one is 0"
                                                       : format_text("they are numbered 0 to {}", device_count - 1)));
  DeviceProperties device = query_device_properties(device_index);
  require_success(cudaSetDevice(device_index), device_index);
  cudaFuncAttributes attributes{};
  const cudaError_t status = probe_kernel(attributes);
  if (status == cudaErrorUnsupportedPtxVersion)
    throw GpuUnavailable(
        /*gpu_present=*/true,
        format_text("the driver is too old to compile this build's PTX for GPU {} (sm_{}): it supports CUDA {}, and "
                    "the PTX needs {}; update the driver, or rebuild with ARCH={}",
                    device_index, device.compute_capability, format_cuda_version(device.driver_version),
                    format_cuda_version(CUDART_VERSION), device.compute_capability));
  if (status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction)
    throw_unsupported_architecture(device);
  require_success(status, device_index);
  device.architecture = attributes.ptxVersion;
  return device;
}

std::vector<std::string> get_device_names() {
  std::vector<std::string> names;
  try {
    for (int device_index = 0, device_count = get_device_count(); device_index < device_count; ++device_index)
      names.push_back(query_device_properties(device_index).name);
  } catch (const GpuUnavailable&) {
    names.clear();
  }
  return names;
}

std::vector<std::string> describe_devices() {
  std::vector<std::string> lines{
      format_text("CUDA: {}, with code for {:n}", format_cuda_version(CUDART_VERSION), compiled_architectures)};
  try {
    for (int device_index = 0, device_count = get_device_count(); device_index < device_count; ++device_index) {
      const DeviceProperties device = query_device_properties(device_index);
      lines.push_back(format_text("GPU {}: {}, sm_{}, {} MiB, driver for CUDA {}", device_index, device.name,
                                  device.compute_capability, device.memory_bytes >> 20,
                                  format_cuda_version(device.driver_version)));
    }
  } catch (const GpuUnavailable& error) {
    lines.push_back(format_text("GPU: none, because {}", error.what()));
  }
  return lines;
}

}  // namespace nightjar::cuda
