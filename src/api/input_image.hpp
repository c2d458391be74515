#pragma once

#include "image/image.hpp"
#include "nightjar.h"

namespace nightjar::api {

void check_image_size(int w, int h);

/// These return CHW float arrays that the caller frees: the first is zeroed, the second holds `source` at w x h.
float* allocate_chw_image(int w, int h, int channel_count);
float* resize_to_new_chw_image(const ImageView& source, int w, int h, bool letterbox);

/// Returns the caller's image with `channel_count` channels. The result borrows the caller's memory, and owns a copy
/// only if the image must be decoded or converted.
MaybeOwnedImage load_input_image(const nightjar_image& image, int channel_count);

/// Returns a contiguous 8-bit RGB copy of the caller's image.
Image load_rgb_image(const nightjar_image& image);

}  // namespace nightjar::api
