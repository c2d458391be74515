#pragma once

// All op descriptors that the graph and the backends share.

#include "ops/activation.hpp"
#include "ops/heads/head_params.hpp"
#include "ops/shape.hpp"
#include "ops/unfused_activation.hpp"
#include "ops/window.hpp"

namespace nightjar {

constexpr float batch_norm_epsilon = 1e-5F;

}  // namespace nightjar
