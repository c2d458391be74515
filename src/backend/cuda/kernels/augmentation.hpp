#pragma once

#include "backend/cuda/kernels/kernels.hpp"
#include "ops/augmentation_math.hpp"

namespace nightjar::cuda {

/// Implements TensorIo::render_samples(). `plans` is the device's copy of `host_plans`. If a plan has a blur,
/// `blur_scratch` must hold two images of output.h x output.w pixels.
void launch_augmentation(LaunchContext& context, std::span<const AugmentationPlan> host_plans,
                         const AugmentationPlan* plans, const Rect* unblurred_rects, FloatPixel* blur_scratch,
                         const Tensor& output);

}  // namespace nightjar::cuda
