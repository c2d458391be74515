#pragma once

#include <vector>

#include "backend/cuda/conv_problem.hpp"

namespace nightjar::cuda {

/// The tile shapes that the tensor-core kernels support, each also with use_tma if `is_hopper`.
std::vector<GemmConfig> get_tile_shapes(bool is_hopper);

/// The configurations to benchmark for `problem`; never empty. `scratch_floats` limits the split-K partial sums.
std::vector<GemmConfig> get_candidate_configs(const LaunchContext& context, const CudaConvProblem& problem,
                                              Index scratch_floats);

/// A configuration with the tile size of `shape`. Its stage_count and split_k vary with `problem`, for test coverage.
GemmConfig make_test_config(const LaunchContext& context, const CudaConvProblem& problem, Index scratch_floats,
                            GemmConfig shape);

}  // namespace nightjar::cuda
