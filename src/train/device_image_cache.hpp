#pragma once

#include <unordered_map>
#include <vector>

#include "backend/device_memory.hpp"
#include "data/augment.hpp"

namespace nightjar {

/// Decoded images in device memory. The first images that fit stay resident for the whole run. The others pass through
/// a window buffer, in which the mosaic partners of later samples find them.
class DeviceImageCache {
 public:
  /// Memory is allocated on demand. The window exceeds its part of `capacity_bytes` if a single sample needs more.
  DeviceImageCache(DeviceMemory& memory, std::size_t capacity_bytes);

  /// Uploads `source` permanently, unless it is already on the device or does not fit. Returns whether it did.
  bool make_resident(const LabeledImage& source);
  /// Whether the window has capacity for those of `sources` that are not on the device.
  [[nodiscard]] bool has_capacity_for(std::span<const LabeledImage> sources) const;
  /// Empties the window, and reserves capacity for `sources`. Ops that read the window must have been enqueued.
  void reset_window(std::span<const LabeledImage> sources);
  /// Returns the device address of the pixels of `source`, after uploading them to the window if necessary.
  const std::uint8_t* get_pixels(const LabeledImage& source);

 private:
  /// A buffer that is filled from its start.
  struct Arena {
    Buffer buffer;
    std::size_t capacity_bytes = 0, used_bytes = 0;
  };

  const std::uint8_t* upload_image(const LabeledImage& source, Arena& arena);
  /// Returns the bytes of those of `sources` that are not on the device.
  [[nodiscard]] std::size_t count_missing_bytes(std::span<const LabeledImage> sources) const;

  DeviceMemory& memory_;
  std::size_t window_bytes_;
  std::size_t min_available_bytes_;  // resident images leave this much free, even if other processes allocate too
  bool is_full_ = false;
  std::vector<Arena> resident_arenas_;
  Arena window_;
  std::unordered_map<int, const std::uint8_t*> resident_pixels_, window_pixels_;  // by dataset index
};

}  // namespace nightjar
