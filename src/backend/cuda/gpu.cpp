// Implements backend/gpu.hpp with the CUDA backend.

#include "backend/gpu.hpp"

#include "backend/cuda/autotune/default_precision.hpp"
#include "backend/cuda/autotune/kernel_validation.hpp"
#include "backend/cuda/backend_variants.hpp"
#include "backend/cuda/cuda_backend.hpp"
#include "backend/cuda/cudnn_conv.hpp"
#include "backend/cuda/runtime/nccl_group.hpp"

namespace nightjar {
namespace {

using cuda::CudaBackendOptions;

CudaBackendOptions make_options(const GpuRequest& request) {
  CudaBackendOptions options{.device = cuda::select_device(request.device_index), .debug_sync = request.debug_sync};
  const cuda::DeviceProperties& device = options.device;
  if (request.dtype == DataType::f16 && !device.has_tensor_cores())
    throw Error("precision half needs the tensor cores of sm_75 or later, and a build for them; GPU {} is a {} (sm_{})",
                device.index, device.name, device.compute_capability);
  options.dtype = request.dtype.value_or(device.has_tensor_cores() ? DataType::f16 : DataType::f32);
  return options;
}

}  // namespace

std::unique_ptr<Backend> open_gpu(const GpuRequest& request) {
  CudaBackendOptions options = make_options(request);
  options.cache = cuda::AutotuneCache(options.device, cuda::describe_cudnn());
  if (!request.dtype && options.dtype == DataType::f16) options.dtype = cuda::choose_default_precision(options);
  cuda::validate_kernels(options, request.warn);
  return cuda::make_backend(options);
}

std::vector<BackendFactory> get_gpu_backend_variants(const GpuRequest& request) {
  const CudaBackendOptions options = make_options(request);
  std::vector<BackendFactory> factories;
  for (const cuda::ConvAlgorithm algorithm : cuda::get_available_algorithms(options))
    factories.append_range(cuda::make_backend_variants(options, algorithm));
  // The first two variants differ in sm_count, on which every kernel's launch configuration depends.
  for (BackendFactory& factory : std::span(factories).subspan(2)) factory.is_conv_variant = true;
  return factories;
}

void set_gpu_group_defaults(const std::string& interface) { cuda::set_nccl_defaults(interface); }

bool has_cuda() { return true; }
bool has_cudnn() { return cuda::is_cudnn_installed(); }
std::vector<std::string> get_gpu_names() { return cuda::get_device_names(); }

std::vector<std::string> describe_gpus() {
  std::vector<std::string> lines = cuda::describe_devices();
  lines.insert(lines.begin() + 1, cuda::describe_cudnn());
  lines.insert(lines.begin() + 2, cuda::is_nccl_installed() ? "NCCL: installed" : "NCCL: none");
  return lines;
}

}  // namespace nightjar
