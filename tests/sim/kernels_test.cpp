#include <algorithm>
#include <cstdlib>
#include <ranges>

#include "backend/checks/kernel_checks.hpp"
#include "backend/gpu.hpp"
#include "simulator.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

struct GpuTestConfig {
  int arch;
  DataType dtype;
  int seed;
};

class SimulatedArchitecture : public testing::TestWithParam<GpuTestConfig> {};

/// Without NIGHTJAR_TEST_LONG, this runs a sample. Each tensor-core variant runs a rotating third of the cases, and so
/// does each of the three architectures in FP32; the first-use self-test cases always run. sm_90 runs only the
/// tensor-core variants, because its other kernels are the same as sm_80's.
TEST_P(SimulatedArchitecture, PassesTheKernelTable) {
  const auto [arch, dtype, seed] = GetParam();
  const bool run_all_cases = std::getenv("NIGHTJAR_TEST_LONG") != nullptr;
  sim::configure({.arch = arch, .seed = seed, .cudnn_time_percent = 100});
  int variant_count = 0;
  for (const auto& [variant_index, factory] : std::views::enumerate(get_gpu_backend_variants({.dtype = dtype}))) {
    const bool uses_tensor_cores = factory.name.starts_with("tensor cores");
    if (!run_all_cases && !uses_tensor_cores && arch == 90) continue;
    KernelTester tester(factory);
    int case_count = 0;
    for (const auto& [case_index, test_case] : std::views::enumerate(make_kernel_checks())) {
      const Index sampling_index = uses_tensor_cores        ? case_index + variant_index
                                   : dtype == DataType::f32 ? case_index + arch % 3
                                                            : 0;
      const bool is_selected = run_all_cases || test_case.is_quick || sampling_index % 3 == 0;
      if (!tester.is_applicable(test_case) || !is_selected) continue;
      ++case_count;
      ASSERT_LE(tester.measure_error(test_case), get_kernel_tolerance(dtype))
          << factory.name << ", " << test_case.family << ": " << test_case.name;
    }
    EXPECT_GT(case_count, 0) << factory.name;
    ++variant_count;
  }
  EXPECT_GT(variant_count, 0);
}

INSTANTIATE_TEST_SUITE_P(Kernels, SimulatedArchitecture,
                         testing::Values(GpuTestConfig{.arch = 75, .dtype = DataType::f32, .seed = 1},
                                         GpuTestConfig{.arch = 75, .dtype = DataType::f16, .seed = 2},
                                         GpuTestConfig{.arch = 80, .dtype = DataType::f32, .seed = 3},
                                         GpuTestConfig{.arch = 80, .dtype = DataType::f16, .seed = 4},
                                         GpuTestConfig{.arch = 90, .dtype = DataType::f16, .seed = 5},
                                         GpuTestConfig{.arch = 61, .dtype = DataType::f32, .seed = 0}),
                         [](const auto& test_info) {
                           return std::format("sm{}_f{}", test_info.param.arch,
                                              8 * get_dtype_size(test_info.param.dtype));
                         });

}  // namespace
}  // namespace nightjar::test
