#pragma once

// The ops of the less common layers, written once for all backends. generic/fragment.hpp describes their interface.

#include <variant>

#include "ops/generic/activation_ops.hpp"
#include "ops/generic/broadcast_ops.hpp"
#include "ops/generic/classifier_ops.hpp"
#include "ops/generic/pooling_ops.hpp"
#include "ops/generic/random_ops.hpp"
#include "ops/generic/space_to_depth.hpp"

namespace nightjar::generic_ops {

using Op = std::variant<Multiply, ReduceSum, ActivationOp, ChannelNormalize, FixedFilter2d, ChannelMax, SpaceToDepth,
                        CropOp, DropBlockOp, SoftmaxOp, ClassificationLoss>;

}  // namespace nightjar::generic_ops
