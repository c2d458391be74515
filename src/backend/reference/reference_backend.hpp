#pragma once

#include "backend/backend.hpp"

namespace nightjar {

/// Single-threaded scalar loops that accumulate in double. The other backends are tested against it.
std::unique_ptr<Backend> make_reference_backend();

}  // namespace nightjar
