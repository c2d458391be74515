#pragma once

// Every header that the kernels use and that must be compiled once, before Highway switches targets. Otherwise its
// inline functions are compiled for AVX-512 too, and the linker may keep that definition for every target.

#include <hwy/base.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <functional>
#include <limits>
#include <memory>
#include <numbers>
#include <numeric>
#include <optional>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

#include "backend/cpu/block_sizes.hpp"
#include "backend/cpu/context.hpp"
#include "backend/cpu/conv_problem.hpp"
#include "backend/cpu/gemm_args.hpp"
#include "backend/cpu/gemm_partition.hpp"
#include "backend/cpu/prefetch_queue.hpp"
#include "backend/cpu/winograd_tiling.hpp"
#include "base/stopwatch.hpp"
#include "base/system.hpp"
#include "ops/batch_norm_math.hpp"
