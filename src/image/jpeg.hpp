#pragma once

#include "image/image_format.hpp"

namespace nightjar {

/// Decodes to 1, 3 or 4 channels without applying the orientation. Stores the EXIF segment, if any, in `exif`.
/// decode_image() describes `min_side`.
Image decode_jpeg(const EncodedImage& file, int channels, int min_side, std::string& exif);

}  // namespace nightjar
