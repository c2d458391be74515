#include "data/image_cache.hpp"

#include <algorithm>
#include <ranges>

namespace nightjar {

std::shared_ptr<const DecodedImage> ImageCache::get_image(int index) {
  std::unique_lock lock(mutex_);
  decode_finished_.wait(lock, [&] { return !decoding_indices_.contains(index); });
  if (images_[index]) return images_[index];
  decoding_indices_.insert(index);
  lock.unlock();
  const auto finish_decode = [&] {
    lock.lock();
    decoding_indices_.erase(index);
    decode_finished_.notify_all();
  };
  std::shared_ptr<const DecodedImage> decoded;
  try {
    decoded = load_image(index);
  } catch (...) {
    finish_decode();
    throw;
  }
  finish_decode();
  if (!images_[index]) insert_image(index, decoded);  // unless release_pixels() was called during the decode
  return decoded;
}

void ImageCache::release_pixels(int index, const DecodedImage& decoded) {
  auto metadata = std::make_shared<const DecodedImage>(decoded.copy_metadata());
  const std::scoped_lock lock(mutex_);
  const auto newest_first = stored_indices_ | std::views::reverse;
  if (const auto entry = std::ranges::find(newest_first, index); entry != newest_first.end())
    evict_image(std::prev(entry.base()));
  images_[index] = std::move(metadata);
}

std::size_t ImageCache::get_used_bytes() {
  const std::scoped_lock lock(mutex_);
  return used_bytes_;
}

std::shared_ptr<const DecodedImage> ImageCache::load_image(int index) const {
  // This leaves room in the range of SourceCoordinate for crops that are several times larger than the image.
  constexpr int max_side = 1 << 15;
  Image image = read_image(paths_[index], options_.channel_count, options_.min_side);
  const int factor = std::max(options_.min_side > 0 ? std::min(image.w, image.h) / options_.min_side : 1,
                              ceil_div(std::max(image.w, image.h), max_side));
  return std::make_shared<const DecodedImage>(factor > 1 ? downscale_image(image, factor) : std::move(image));
}

void ImageCache::insert_image(int index, std::shared_ptr<const DecodedImage> decoded) {
  stored_indices_.push_back(index);
  used_bytes_ += decoded->image.bytes.size();
  images_[index] = std::move(decoded);
  while (used_bytes_ > options_.capacity_bytes && stored_indices_.size() > options_.window_size)
    evict_image(stored_indices_.end() - static_cast<Index>(options_.window_size) - 1);
  while (used_bytes_ > std::max(options_.capacity_bytes, min_window_bytes)) evict_image(stored_indices_.begin());
}

void ImageCache::evict_image(const std::deque<int>::iterator& position) {
  used_bytes_ -= std::exchange(images_[*position], nullptr)->image.bytes.size();
  stored_indices_.erase(position);
}

}  // namespace nightjar
