#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "backend/backend.hpp"

namespace nightjar {

/// The instruction sets that are compiled in and that this CPU supports, fastest first.
std::vector<std::string> get_cpu_instruction_sets();

/// Creates the SIMD CPU backend. An empty `instruction_set` selects the fastest. If `precision` is f16, GEMMs use INT16
/// operands where that is faster than FP32. u8 does the same, and asks the network to run in INT8.
std::unique_ptr<Backend> make_cpu_backend(int thread_count, std::string_view instruction_set = {},
                                          DataType precision = DataType::f32);

}  // namespace nightjar
