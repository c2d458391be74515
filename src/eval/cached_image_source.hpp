#pragma once

#include "detect/inference_loop.hpp"

namespace nightjar {

/// Returns `source` with a cache of its decoded images, for repeated passes with the same channel count, one at a time.
/// Every pass reads every image, so nothing is evicted: images that do not fit in `capacity_bytes` are decoded again.
/// A loaded image is valid as long as the returned source or a copy of it exists.
ImageSource make_cached_source(ImageSource source, std::size_t capacity_bytes);

}  // namespace nightjar
