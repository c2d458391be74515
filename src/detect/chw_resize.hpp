#pragma once

#include "ops/resample_math.hpp"

namespace nightjar {

/// Resizes `image` as the preprocessing for a w x h network input does, and writes `output` [C, h, w], which is
/// Darknet's CHW float layout.
void resize_to_chw(const ImageView& image, int w, int h, bool use_letterbox, float* output);

}  // namespace nightjar
