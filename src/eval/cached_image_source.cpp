#include "eval/cached_image_source.hpp"

#include <memory>

namespace nightjar {
namespace {

class SourceImageCache {
 public:
  SourceImageCache(const ImageSource& source, std::size_t capacity_bytes)
      : load_image_(source.load_image), images_(source.image_count), free_bytes_(capacity_bytes) {}

  /// May be called concurrently for different indices.
  MaybeOwnedImage get_image(Index image_index, int channel_count) {
    Image& cached_image = images_[image_index];
    if (cached_image.bytes.empty()) {
      MaybeOwnedImage image = load_image_(image_index, channel_count);
      if (!try_reserve_bytes(image.owned_image.bytes.size())) return image;
      cached_image = std::move(image.owned_image);
    }
    return {.borrowed_view = cached_image.get_view()};
  }

 private:
  /// A borrowed image has 0 bytes, and is not cached.
  bool try_reserve_bytes(std::size_t byte_count) {
    const std::scoped_lock lock(mutex_);
    if (byte_count == 0 || byte_count > free_bytes_) return false;
    free_bytes_ -= byte_count;
    return true;
  }

  decltype(ImageSource::load_image) load_image_;
  std::vector<Image> images_;
  std::mutex mutex_;  // guards free_bytes_
  std::size_t free_bytes_;
};

}  // namespace

ImageSource make_cached_source(ImageSource source, std::size_t capacity_bytes) {
  source.load_image =
      std::bind_front(&SourceImageCache::get_image, std::make_shared<SourceImageCache>(source, capacity_bytes));
  return source;
}

}  // namespace nightjar
