#include "backend/gpu.hpp"

namespace nightjar {
namespace {

[[noreturn]] void throw_gpu_unavailable() {
  throw GpuUnavailable(/*gpu_present=*/false,
                       "this build has no CUDA backend; install the CUDA toolkit and run 'make GPU=1'");
}

}  // namespace

std::unique_ptr<Backend> open_gpu(const GpuRequest& /*request*/) { throw_gpu_unavailable(); }
std::vector<BackendFactory> get_gpu_backend_variants(const GpuRequest& /*request*/) { throw_gpu_unavailable(); }
void set_gpu_group_defaults(const std::string& /*interface*/) {}
bool has_cuda() { return false; }
bool has_cudnn() { return false; }
std::vector<std::string> get_gpu_names() { return {}; }

std::vector<std::string> describe_gpus() { return {"CUDA: not built in"}; }

}  // namespace nightjar
