#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "backend/backend.hpp"

namespace nightjar {

/// The targets of a micro-batch, concatenated in device memory: image i has targets [offsets[i], offsets[i + 1]).
template <class Target>
class TargetBuffer {
 public:
  /// A buffer that holds nothing, for a network that has no loss of this kind.
  TargetBuffer() = default;

  TargetBuffer(Backend& backend, int batch_size, int max_targets_per_image)
      : max_targets_per_image_(max_targets_per_image),
        host_offsets_(batch_size + 1),
        targets_(backend, static_cast<std::size_t>(batch_size) * max_targets_per_image),
        offsets_(backend, host_offsets_.size()) {}

  /// Must be called with `batch_index` = 0, 1, 2... in order. Targets beyond the maximum are dropped.
  void set_targets(int batch_index, std::span<const Target> targets) {
    if (host_offsets_.empty()) return;
    host_targets_.resize(host_offsets_[batch_index]);
    host_targets_.append_range(targets.first(std::min(targets.size(), max_targets_per_image_)));
    host_offsets_[batch_index + 1] = static_cast<int>(host_targets_.size());
  }

  void upload() {
    if (host_offsets_.empty()) return;
    targets_.write(host_targets_);
    offsets_.write(host_offsets_);
  }

  [[nodiscard]] const Target* get_device_targets() const { return targets_.data(); }
  [[nodiscard]] const int* get_device_offsets() const { return offsets_.data(); }

 private:
  std::size_t max_targets_per_image_ = 0;
  std::vector<Target> host_targets_;
  std::vector<int> host_offsets_;
  DeviceArray<Target> targets_;
  DeviceArray<int> offsets_;
};

}  // namespace nightjar
