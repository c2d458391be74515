#include <hwy/targets.h>

#include <cmath>
#include <limits>
#include <set>

#include "backend/checks/kernel_checks.hpp"
#include "backend/cpu/cpu_backend.hpp"
#include "backend/reference/reference_backend.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

class OptimizedBackend : public testing::TestWithParam<BackendFactory> {};

TEST_P(OptimizedBackend, PassesTheKernelTable) {
  KernelTester tester(GetParam());
  for (const KernelCheck& test_case : make_kernel_checks()) {
    if (!tester.is_applicable(test_case)) continue;
    EXPECT_LE(tester.measure_error(test_case), get_kernel_tolerance(tester.get_compute_dtype()))
        << test_case.family << ": " << test_case.name;
  }
}

INSTANTIATE_TEST_SUITE_P(Kernels, OptimizedBackend, testing::ValuesIn(get_optimized_backends()),
                         [](const auto& test_info) { return test_info.param.name; });

INSTANTIATE_TEST_SUITE_P(HalfKernels, OptimizedBackend, testing::ValuesIn(get_optimized_backends(DataType::f16)),
                         [](const auto& test_info) { return test_info.param.name; });

// The CPU and the reference backend share these ops, so this tests only their division among threads.
TEST(HostBackend, LossAndOptimizerResultsAreFiniteAndIndependentOfThreadCount) {
  const BackendFactory factory{.create = [] { return make_cpu_backend(3); }};
  const KernelTester tester(factory);
  std::set<std::string> families;
  for (const KernelCheck& test_case : make_kernel_checks()) {
    if (tester.is_applicable(test_case)) continue;
    families.insert(test_case.family);
    EXPECT_EQ(measure_kernel_error(test_case, *factory.create()), 0) << test_case.family << ": " << test_case.name;
  }
  EXPECT_THAT(families, testing::ElementsAre("loss scaling", "model averaging", "optimizer", "yolo head"));
}

TEST(KernelTable, DetectsOutOfBoundsWrites) {
  const auto backend = make_cpu_backend(1);
  const KernelCheck overrun_case{.run = [&](KernelTestContext& context) {
    Tensor tensor = context.make_random_tensor(1, {.c = 3, .h = 2, .w = 2});
    tensor.n += &context.get_backend() == backend.get() ? 1 : 0;
    context.get_backend().add_activate({}, {}, Activation::linear, tensor);
    context.record_output(tensor);
  }};
  EXPECT_GT(measure_kernel_error(overrun_case, *backend), .1);
}

TEST(KernelTable, FailsOnANonFiniteReference) {
  const auto backend = make_cpu_backend(1);
  for (const float value : {std::numeric_limits<float>::quiet_NaN(), std::numeric_limits<float>::infinity()}) {
    const KernelCheck check{.run = [&](KernelTestContext& context) {
      context.record_output(std::vector{1.F, &context.get_backend() == backend.get() ? 1.F : value});
    }};
    EXPECT_EQ(measure_kernel_error(check, *backend), std::numeric_limits<double>::infinity());
  }
}

TEST(Activations, StayFiniteForAnyFiniteInput) {
  constexpr float max_float = std::numeric_limits<float>::max();
  std::vector<float> inputs{-max_float, -1e20F, -200, -88.8F, -1e-40F, 0, 88.8F, 200, 1e20F, max_float};
  std::vector<BackendFactory> factories = get_optimized_backends();
  factories.emplace_back("reference", make_reference_backend);
  for (const BackendFactory& factory : factories)
    for (const Activation activation : {Activation::logistic, Activation::mish, Activation::swish}) {
      const auto backend = factory.create();
      const DeviceArray<float> values(*backend, inputs);
      const int count = static_cast<int>(inputs.size());
      const Tensor tensor{.data = values.data(), .n = 1, .h = 1, .w = 1, .c = count, .pixel_stride = count};
      backend->add_activate(tensor, {}, activation, tensor);
      for (const float value : values.read()) EXPECT_TRUE(std::isfinite(value)) << factory.name;
      EXPECT_FLOAT_EQ(values.read().back(), activation == Activation::logistic ? 1 : max_float) << factory.name;
      EXPECT_NEAR(values.read()[2], 0, 1e-30) << factory.name;
    }
  for (const float x : inputs)
    EXPECT_TRUE(std::isfinite(clamped_exp(x)) && std::isfinite(compute_activation_derivative(Activation::mish, x)));
}

TEST(Dropout, DropsTheExpectedFractionAndPreservesTheMean) {
  const std::uint32_t seed = 5;
  const DropoutMask mask{.seed = &seed, .layer_index = 1, .probability = .2F};
  double dropped_count = 0;
  double sum = 0;
  constexpr int count = 100'000;
  for (int i = 0; i < count; ++i) {
    sum += mask.get_multiplier(mask.get_key(), i);
    dropped_count += mask.get_multiplier(mask.get_key(), i) == 0 ? 1 : 0;
  }
  EXPECT_NEAR(dropped_count / count, .2, .005);
  EXPECT_NEAR(sum / count, 1, .007);
}

TEST(LoadImage, AlignsCornersAndFillsThePadding) {
  const auto backend = make_reference_backend();
  const std::vector<std::uint8_t> bytes{0, 255, 51, 51};
  const DeviceArray<float> output(*backend, 15);
  backend->load_image(ImageView::from_hwc(bytes.data(), 2, 2, 1), {.x = 1, .w = 3, .h = 3},
                      {.data = output.data(), .n = 1, .h = 3, .w = 5, .c = 1, .pixel_stride = 1});
  EXPECT_THAT(output.read(), testing::Pointwise(testing::FloatNear(1e-6F), {.5F, 0.F, .5F, 1.F, .5F, .5F, .1F, .35F,
                                                                            .6F, .5F, .5F, .2F, .2F, .2F, .5F}));
}

TEST(LoadImage, LastRowIsCorrectForEveryInputHeight) {
  const auto backend = make_cpu_backend(1);
  for (const int output_height : {64, 320, 416}) {
    const DeviceArray<float> output(*backend, output_height);
    for (int input_height = 1; input_height <= 1100; ++input_height) {
      const std::vector<std::uint8_t> white_pixels(input_height, 255);
      backend->load_image(ImageView::from_hwc(white_pixels.data(), 1, input_height, 1), {.w = 1, .h = output_height},
                          {.data = output.data(), .n = 1, .h = output_height, .w = 1, .c = 1, .pixel_stride = 1});
      ASSERT_THAT(output.read(), testing::Each(testing::FloatNear(1, 1e-6F)))
          << input_height << " to " << output_height;
    }
  }
}

TEST(CpuBackend, RejectsLossScaling) {
  const auto backend = make_cpu_backend(1);
  LossScaler loss_scaler;
  EXPECT_THAT(capture_error_message([&] { backend->update_parameters({}, nullptr, 0, {.loss_scaler = &loss_scaler}); }),
              testing::HasSubstr("loss scaling"));
  EXPECT_THAT(
      capture_error_message([&] { backend->compute_yolo_loss({.loss_scaler = &loss_scaler}, {}, {}, nullptr); }),
      testing::HasSubstr("loss scaling"));
}

TEST(CpuBackend, StartsIfHighwayReportsNoVectorTarget) {
  hwy::SetSupportedTargetsForTest(HWY_EMU128);  // a target that is never compiled
  EXPECT_EQ(get_cpu_instruction_sets().size(), 1);
  EXPECT_NO_THROW(make_cpu_backend(1));
  hwy::SetSupportedTargetsForTest(0);
}

TEST(CpuBackend, RejectsAnUnknownInstructionSet) {
  EXPECT_THAT(capture_error_message([] { make_cpu_backend(1, "mmx"); }),
              testing::HasSubstr("does not support the instruction set 'mmx'"));
}

}  // namespace
}  // namespace nightjar::test
