#pragma once

#include "image/image_format.hpp"

namespace nightjar {

/// Decodes PBM, PGM and PPM, binary or ASCII, to gray or RGB. Samples are scaled by 255 / maxval.
Image decode_pnm(const EncodedImage& file);

}  // namespace nightjar
