#pragma once

#include <memory>
#include <mutex>

#include "detect/inference_loop.hpp"
#include "device/device.hpp"

namespace nightjar::api {

void validate_batch_size(int batch_size);

/// A Network behind a mutex, which the caller's threads can share and forked child processes can inherit.
class SharedNetwork {
 public:
  /// A GPU runs `batch_size` images per forward pass. The CPU gains nothing from batching, and runs one at a time.
  SharedNetwork(Graph graph, const Path& weights_path, const DeviceRequest& device_request, int batch_size);
  SharedNetwork(const SharedNetwork&) = delete;
  SharedNetwork& operator=(const SharedNetwork&) = delete;
  ~SharedNetwork();

  [[nodiscard]] const Graph& get_graph() const { return engine_->get_graph(); }

  /// Calls function(Network&) with the mutex held.
  template <class Function>
  auto run_locked(const Function& function) {
    check_usable_after_fork();
    const std::scoped_lock lock(mutex_);
    return function(*engine_);
  }

  /// Runs nightjar::detect_images(). Other threads can use the network between its batches.
  void detect_images(const ImageSource& source, const DetectOptions& options,
                     const std::function<void(DetectionResult)>& on_result);

 private:
  [[nodiscard]] bool is_forked_gpu_network() const;
  void check_usable_after_fork() const;

  std::unique_ptr<Network> engine_;
  std::mutex mutex_;
  int initial_fork_count_;
};

}  // namespace nightjar::api
