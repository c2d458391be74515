#pragma once

#include "data/augment.hpp"

namespace nightjar {

/// Samples the augmentations of a classifier: random crop, rotation, flip and color jitter, and optionally mixup,
/// CutMix or mosaic, and blur. The weight of each class target (soft label) is the fraction of the sample that comes
/// from its image.
PlannedSample plan_classification_sample(const AugmentOptions& options, Shape output_shape,
                                         const std::function<LabeledImage()>& load_next_image, Random& random);

/// Augmenter::get_min_source_side() for a classifier.
int get_min_classification_source_side(const AugmentOptions& options, Shape output_shape);

}  // namespace nightjar
