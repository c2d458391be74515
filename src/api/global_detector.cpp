// The C functions of yolo_v2_class.hpp, which C# programs bind: one global detector, and build and device queries.

#include <algorithm>
#include <atomic>
#include <memory>

#include "api/boundary.hpp"
#include "api/json_port.hpp"
#include "backend/gpu.hpp"
#include "image/opencv.hpp"
#include "yolo_v2_class.hpp"

static_assert(sizeof(bbox_t) == 44 && sizeof(bbox_t_container) == 44'000, "bindings depend on Darknet's layout");

using namespace nightjar;
using namespace nightjar::api;

namespace {

/// The pointer is never destroyed, because the caller's threads may outlive static destruction. A call in progress
/// holds a reference, so init() and dispose() do not free a detector that is in use.
std::atomic<std::shared_ptr<Detector>>& get_global_detector() {
  static auto& detector = *new std::atomic<std::shared_ptr<Detector>>;
  return detector;
}

/// Returns the number of boxes, which may exceed the capacity of `container`, or -1 on failure.
int detect_into_container(const nightjar_image& image, bbox_t_container* container) {
  return run_darknet_call([&] {
           require_non_null(container, "container");
           const std::shared_ptr<Detector> detector = get_global_detector().load();
           if (!detector) throw Error("the detector is not initialized; call init first");
           const std::vector<bbox_t> boxes = detector->detect(image);
           std::copy_n(boxes.begin(), std::min(boxes.size(), std::size(container->candidates)), container->candidates);
           return std::optional(static_cast<int>(boxes.size()));
         })
      .value_or(-1);
}

}  // namespace

int init(const char* cfg_path, const char* weights_path, int gpu_index, int batch_size) {
  return run_darknet_call([&] {
    get_global_detector() = nullptr;  // free the previous model before loading the new one
    get_global_detector() = std::make_shared<Detector>(
        require_non_null(cfg_path, "cfg_path"), require_non_null(weights_path, "weights_path"), gpu_index, batch_size);
    return 1;
  });
}

int dispose() {
  return run_guarded([] {
    get_global_detector() = nullptr;
    return 1;
  });
}

int detect_image(const char* filename, bbox_t_container* container) {
  return detect_into_container({.path = filename}, container);
}

int detect_mat(const uint8_t* data, size_t length, bbox_t_container* container) {
  return detect_into_container({.encoded = data, .encoded_size = length}, container);
}

int get_device_count() {
  return has_cuda() ? run_guarded([] { return static_cast<int>(get_gpu_names().size()); }) : -1;
}

int get_device_name(int gpu_index, char* name) {
  return run_guarded([&] {
           const std::vector<std::string> device_names = get_gpu_names();
           if (gpu_index < 0 || gpu_index >= std::ssize(device_names)) throw Error("GPU {} does not exist", gpu_index);
           *std::ranges::copy(device_names[gpu_index], require_non_null(name, "name")).out = '\0';
           return std::optional(1);
         })
      .value_or(-1);
}

bool built_with_cuda() { return has_cuda(); }
bool built_with_cudnn() { return run_guarded(has_cudnn); }
bool built_with_opencv() { return opencv::is_available(); }

bool send_json_custom(const char* text, int port, int /*timeout*/) {
  return run_darknet_call([&] {
    send_to_json_port(port, require_non_null(text, "text"));
    return true;
  });
}
