#include "train/device_image_cache.hpp"

#include <algorithm>

namespace nightjar {
namespace {

/// Each arena of resident images is twice as large as the previous one, within these limits.
constexpr std::size_t min_arena_bytes = 1 << 20, max_arena_bytes = 256 << 20;
constexpr std::size_t max_window_bytes = std::size_t{2} << 30;

}  // namespace

DeviceImageCache::DeviceImageCache(DeviceMemory& memory, std::size_t capacity_bytes)
    : memory_(memory),
      window_bytes_(std::min(capacity_bytes / 4, max_window_bytes)),
      min_available_bytes_(memory.get_available_memory()),
      resident_arenas_(1) {
  min_available_bytes_ -= std::min(min_available_bytes_, capacity_bytes - window_bytes_);
}

bool DeviceImageCache::make_resident(const LabeledImage& source) {
  const std::size_t byte_count = count_missing_bytes({&source, 1});
  if (is_full_ || byte_count == 0) return false;
  if (const Arena& arena = resident_arenas_.back(); arena.used_bytes + byte_count > arena.capacity_bytes) {
    const std::size_t available_bytes = std::max(memory_.get_available_memory(), min_available_bytes_);
    const std::size_t arena_bytes =
        std::min(std::max(byte_count, std::clamp(2 * arena.capacity_bytes, min_arena_bytes, max_arena_bytes)),
                 available_bytes - min_available_bytes_);
    is_full_ = arena_bytes < byte_count;
    if (is_full_) return false;
    resident_arenas_.push_back({.buffer = memory_.allocate(arena_bytes), .capacity_bytes = arena_bytes});
  }
  resident_pixels_[source.index] = upload_image(source, resident_arenas_.back());
  return true;
}

bool DeviceImageCache::has_capacity_for(std::span<const LabeledImage> sources) const {
  return window_.used_bytes + count_missing_bytes(sources) <= window_.capacity_bytes;
}

void DeviceImageCache::reset_window(std::span<const LabeledImage> sources) {
  window_pixels_.clear();
  window_.used_bytes = 0;
  if (has_capacity_for(sources)) return;
  window_ = {};  // frees the old buffer first, to lower the peak memory use
  // Other workers on the device may have allocated memory since the constructor measured it.
  const std::size_t capacity_bytes =
      std::max(std::min(window_bytes_, memory_.get_available_memory() / 4), count_missing_bytes(sources));
  window_ = {.buffer = memory_.allocate(capacity_bytes), .capacity_bytes = capacity_bytes};
}

const std::uint8_t* DeviceImageCache::get_pixels(const LabeledImage& source) {
  if (const auto entry = resident_pixels_.find(source.index); entry != resident_pixels_.end()) return entry->second;
  const std::uint8_t*& pixels = window_pixels_[source.index];
  if (!pixels) pixels = upload_image(source, window_);
  return pixels;
}

const std::uint8_t* DeviceImageCache::upload_image(const LabeledImage& source, Arena& arena) {
  const std::span bytes = std::as_bytes(std::span(source.decoded->image.bytes));
  std::byte* device_bytes = arena.buffer.get() + arena.used_bytes;
  for (std::size_t offset = 0; offset < bytes.size(); offset += max_async_upload_bytes)
    memory_.upload(bytes.subspan(offset, std::min(max_async_upload_bytes, bytes.size() - offset)),
                   device_bytes + offset);
  arena.used_bytes += bytes.size();
  return reinterpret_cast<const std::uint8_t*>(device_bytes);
}

std::size_t DeviceImageCache::count_missing_bytes(std::span<const LabeledImage> sources) const {
  std::size_t byte_count = 0;
  for (const LabeledImage& source : sources)
    if (!resident_pixels_.contains(source.index) && !window_pixels_.contains(source.index))
      byte_count += source.decoded->image.bytes.size();
  return byte_count;
}

}  // namespace nightjar
