#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <set>

#include "data/image_ops.hpp"

namespace nightjar {

struct ImageCacheOptions {
  int channel_count = 3;
  /// Large images are downscaled, as long as both sides keep at least this many pixels. 0 keeps their size.
  int min_side = 0;
  std::size_t capacity_bytes = 0;
  /// The number of most recently decoded images that are likely to be needed again.
  std::size_t window_size = 0;
};

/// Decodes images and caches them in host memory. All methods are thread-safe.
///
/// A full cache evicts the image that has just left the window, and keeps the older ones. Every epoch visits each image
/// once in a new random order, so those are as likely to be needed as any other, and LRU would hit less often.
class ImageCache {
 public:
  /// The window may use this much memory even if the capacity is lower.
  static constexpr std::size_t min_window_bytes = std::size_t{512} << 20;

  ImageCache(std::span<const Path> paths, const ImageCacheOptions& options)
      : paths_(paths), options_(options), images_(paths.size()) {}

  std::shared_ptr<const DecodedImage> get_image(int index);
  /// Frees the pixels of `decoded`, which is image `index`. From now on, get_image() returns only its metadata.
  void release_pixels(int index, const DecodedImage& decoded);
  [[nodiscard]] std::size_t get_used_bytes();

 private:
  [[nodiscard]] std::shared_ptr<const DecodedImage> load_image(int index) const;
  void insert_image(int index, std::shared_ptr<const DecodedImage> decoded);
  void evict_image(const std::deque<int>::iterator& position);

  std::span<const Path> paths_;
  ImageCacheOptions options_;
  std::mutex mutex_;
  std::condition_variable decode_finished_;
  std::set<int> decoding_indices_;
  std::vector<std::shared_ptr<const DecodedImage>> images_;
  std::deque<int> stored_indices_;  // of the images that have pixels, oldest first
  std::size_t used_bytes_ = 0;
};

}  // namespace nightjar
