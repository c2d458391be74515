#include "api/shared_network.hpp"

#include <tuple>

#include "api/boundary.hpp"
#include "backend/gpu.hpp"
#include "base/system.hpp"
#include "detect/open_network.hpp"

namespace nightjar::api {

void validate_batch_size(int batch_size) {
  constexpr int max_batch_size = 1 << 16;
  if (batch_size < 1 || batch_size > max_batch_size)
    throw Error("the batch size must be from 1 to {}, not {}", max_batch_size, batch_size);
}

SharedNetwork::SharedNetwork(Graph graph, const Path& weights_path, const DeviceRequest& device_request, int batch_size)
    : initial_fork_count_(os::get_fork_count()) {
  validate_batch_size(batch_size);
  std::unique_ptr<Backend> backend = open_device_and_log(device_request, log_info, log_warning);
  const int micro_batch_size = backend->is_host() ? 1 : batch_size;
  engine_ = open_network(std::move(graph), weights_path, std::move(backend), micro_batch_size, log_warning);
}

// A forked child must not call the CUDA driver, even to free inherited memory, so it leaks the engine.
SharedNetwork::~SharedNetwork() {
  if (is_forked_gpu_network()) std::ignore = engine_.release();
}

void SharedNetwork::detect_images(const ImageSource& source, const DetectOptions& options,
                                  const std::function<void(DetectionResult)>& on_result) {
  check_usable_after_fork();
  nightjar::detect_images(*engine_, source, options, on_result, &mutex_);
}

bool SharedNetwork::is_forked_gpu_network() const {
  return initial_fork_count_ != os::get_fork_count() && !engine_->get_backend().is_host();
}

void SharedNetwork::check_usable_after_fork() const {
  if (is_forked_gpu_network()) throw Error("{}", cuda_after_fork_message);
}

}  // namespace nightjar::api
