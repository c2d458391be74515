#include "backend/cuda/autotune/kernel_validation.hpp"

#include <utility>

#include "backend/checks/kernel_checks.hpp"
#include "backend/cuda/backend_variants.hpp"
#include "backend/cuda/cudnn_conv.hpp"
#include "backend/gpu.hpp"

namespace nightjar::cuda {
namespace {

constexpr std::string_view passed_result = "passed";

/// Returns a description of the first quick check that fails, or "passed". `test_convolutions` selects either the
/// convolution checks or all the others.
std::string run_quick_checks(const std::vector<BackendFactory>& factories, bool test_convolutions) {
  for (const BackendFactory& factory : factories) {
    const auto backend = factory.create();
    for (const KernelCheck& check : make_kernel_checks()) {
      if (!check.is_quick || check.is_convolution() != test_convolutions) continue;
      try {
        if (measure_kernel_error(check, *backend) > get_kernel_tolerance(backend->get_compute_dtype()))
          return format_text("wrong result in {}: {}", check.family, check.name);
      } catch (const NoAlgorithmError&) {
        continue;  // only an algorithm that has already failed supports this case
      }
    }
  }
  return std::string(passed_result);
}

/// Returns the cached result if there is one, and otherwise runs the checks and caches their result.
std::string get_test_result(CudaBackendOptions& options, std::string_view test_name,
                            const std::vector<BackendFactory>& factories, bool test_convolutions) {
  const std::string key = format_text("test of {} in f{}", test_name, 8 * get_dtype_size(options.dtype));
  if (auto cached = options.cache.find(key)) return *std::move(cached);
  std::string result;
  try {
    result = run_quick_checks(factories, test_convolutions);
  } catch (const CudnnError& error) {
    result = error.what();
    if (cudaDeviceSynchronize() == cudaSuccess) return result;  // not cached, because the cause may be temporary
  } catch (const Error& error) {
    // An out-of-memory error, which other processes can cause, is not a kernel failure.
    if (std::string_view(error.what()).contains(cudaGetErrorString(cudaErrorMemoryAllocation)) || !test_convolutions)
      throw;
    result = error.what();
  }
  options.cache.store(key, result);
  // A fault such as an illegal address corrupts the CUDA context, which would make the remaining algorithms fail too.
  if (result != passed_result && cudaDeviceSynchronize() != cudaSuccess)
    throw Error("the kernels '{}' crashed in their self-test on this GPU ({}). They will be disabled in the next run",
                test_name, result);
  return result;
}

}  // namespace

void validate_kernels(CudaBackendOptions& options, const LogCallback& warn) {
  if (const std::string result = get_test_result(
          options, "other kernels", make_backend_variants(options, ConvAlgorithm::direct), /*test_convolutions=*/false);
      result != passed_result)
    throw GpuUnavailable(
        /*gpu_present=*/true,
        format_text("GPU {} failed its self-test: {}. Report the output of 'darknet selftest'; delete {} to test again",
                    options.device.index, result, options.cache.get_path().string()));
  for (const ConvAlgorithm algorithm : get_available_algorithms(options)) {
    const std::string result = get_test_result(options, get_algorithm_name(algorithm),
                                               make_backend_variants(options, algorithm), /*test_convolutions=*/true);
    if (result == passed_result) continue;
    options.failed_algorithms.insert(algorithm);
    warn(format_text("the convolution kernels '{}' failed their self-test on this GPU, so others are used instead ({})",
                     get_algorithm_name(algorithm), result));
  }
}

}  // namespace nightjar::cuda
