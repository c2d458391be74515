// Kernel checks of the convolutions, for inference and training.

#include <cmath>
#include <ranges>

#include "backend/checks/batch_norm_case.hpp"
#include "backend/checks/check_families.hpp"
#include "backend/checks/conv_cases.hpp"

namespace nightjar {
namespace {

/// Selects small cases that together cover every convolution kernel.
bool is_quick_case(const ConvCase& conv_case) {
  return (conv_case.input_shape.c == 8 && conv_case.kernel_size == 3 && conv_case.dilation == 1) ||
         (conv_case.input_shape.c == 3 && conv_case.filter_count == 8) ||
         (conv_case.input_shape.c == 64 && conv_case.stride == 2);
}

void add_conv_checks(Checks& checks, const ConvCase& conv_case, std::size_t case_index) {
  checks.emplace_back("convolution, inference", conv_case.get_name(), [=](KernelTestContext& context) {
    const std::vector<float> weights = conv_case.make_weights(context);
    const std::vector<float> biases = context.make_random_values(conv_case.filter_count);
    std::vector<float> scales(conv_case.filter_count, 1);
    for (int f = 0; f < conv_case.filter_count; f += 3) scales[f] = -2;
    const Tensor input = context.make_random_tensor(conv_case.batch_size, conv_case.input_shape);
    // First an epilogue that kernels apply in registers, then a general one with FP32 output, as before a detection
    // head.
    for (const bool use_simple_epilogue : {true, false}) {
      const Epilogue epilogue{
          .activation = fused_activations[use_simple_epilogue ? case_index % 3
                                                              : 3 + case_index % (std::size(fused_activations) - 3)]
                            .value,
          .post_activation = use_simple_epilogue || case_index % 4 != 0 ? Activation::linear : Activation::leaky};
      const Tensor output =
          context.make_random_tensor(conv_case.batch_size, conv_case.get_output_shape(), 1,
                                     use_simple_epilogue ? context.get_backend().get_dtype() : DataType::f32);
      const Tensor residual = (case_index % 2 == 0) != use_simple_epilogue
                                  ? context.make_random_tensor(conv_case.batch_size, conv_case.get_output_shape())
                                  : Tensor{};
      context.get_backend()
          .create_inference_conv(conv_case.get_geometry(), {.weights = weights, .scales = scales, .biases = biases},
                                 epilogue, input, output)
          ->run(input, residual, output);
      context.record_output(output);
    }
  });
  checks.emplace_back("convolution, training", conv_case.get_name(), [=](KernelTestContext& context) {
    const float* weights = context.upload_array(conv_case.make_weights(context));
    const Tensor input = context.make_random_tensor(conv_case.batch_size, conv_case.input_shape);
    const Tensor pre_activation = context.make_random_tensor(conv_case.batch_size, conv_case.get_output_shape());
    const Tensor output = context.make_random_tensor(conv_case.batch_size, conv_case.get_output_shape());
    // Batch statistics over few pixels would amplify rounding errors.
    const NormKind kind = pre_activation.get_pixel_count() < 30 ? NormKind::frozen
                          : case_index % 5 == 0                 ? NormKind::bias
                                                                : NormKind::batch;
    const BatchNormCase norm_case(context, conv_case.filter_count,
                                  fused_activations[case_index % std::size(fused_activations)].value, kind);
    context.get_backend().conv_batch_norm_forward(
        conv_case.get_geometry(), weights, norm_case.params, input, pre_activation,
        case_index % 2 == 0 ? context.make_random_tensor(conv_case.batch_size, conv_case.get_output_shape()) : Tensor{},
        output);
    context.record_output(pre_activation);
    context.record_output(output);
    norm_case.record_outputs(context);
  });
  checks.emplace_back("convolution, dgrad", conv_case.get_name(), [=](KernelTestContext& context) {
    const float* weights = context.upload_array(conv_case.make_weights(context));
    const Tensor grad_output = context.make_random_tensor(conv_case.batch_size, conv_case.get_output_shape());
    for (const WriteMode write_mode : {WriteMode::overwrite, WriteMode::accumulate}) {
      const Tensor grad_input = context.make_random_tensor(conv_case.batch_size, conv_case.input_shape);
      context.get_backend().conv_dgrad(conv_case.get_geometry(), weights, grad_output, grad_input, write_mode);
      context.record_output(grad_input);
    }
  });
  checks.emplace_back("convolution, wgrad", conv_case.get_name(), [=](KernelTestContext& context) {
    constexpr int guard_count = 8;  // values after the gradient, which the kernel must not change
    float* grad_weight = context.upload_array(context.make_random_values(conv_case.get_weight_count() + guard_count));
    const Tensor input = context.make_random_tensor(conv_case.batch_size, conv_case.input_shape);
    context.get_backend().conv_wgrad(conv_case.get_geometry(), input,
                                     context.make_random_tensor(conv_case.batch_size, conv_case.get_output_shape()),
                                     grad_weight);
    context.record_output(grad_weight, conv_case.get_weight_count() + guard_count);
  });
}

/// Packs the weights of several convolutions, changes them as an optimizer step would, and packs them again.
void check_packed_weights(KernelTestContext& context) {
  // NOLINTBEGIN(modernize-use-designated-initializers): a table, like conv_cases
  constexpr auto cases = std::to_array<ConvCase>(
      {{1, {16, 6, 5}, 24, 3, 2}, {2, {8, 5, 6}, 8, 3, 1, 1, 8}, {1, {16, 4, 4}, 32, 1, 1, 1, 2}});
  // NOLINTEND(modernize-use-designated-initializers)
  Backend& backend = context.get_backend();
  std::vector<float*> weights;
  std::vector<TrainableConv> convs;
  for (const ConvCase& conv_case : cases) {
    weights.push_back(context.upload_array(conv_case.make_weights(context)));
    convs.push_back({.geometry = conv_case.get_geometry(),
                     .channel_count = conv_case.input_shape.c,
                     .filter_count = conv_case.filter_count,
                     .weights = weights.back()});
  }
  backend.repack_weights(convs);
  for (const auto [conv_case, device_weights] : std::views::zip(cases, weights)) {
    const std::vector<float> new_weights = conv_case.make_weights(context);
    backend.upload(std::as_bytes(std::span(new_weights)), device_weights);
  }
  backend.repack_weights(convs);
  for (const auto [conv_case, conv] : std::views::zip(cases, convs)) {
    const Tensor input = context.make_random_tensor(conv_case.batch_size, conv_case.input_shape);
    const Tensor output = context.make_random_tensor(conv_case.batch_size, conv_case.get_output_shape());
    const Tensor grad_output = context.make_random_tensor(conv_case.batch_size, conv_case.get_output_shape());
    backend.conv_forward(conv.geometry, conv.weights, input, output);
    backend.conv_dgrad(conv.geometry, conv.weights, grad_output, input, WriteMode::overwrite);
    context.record_output(output);
    context.record_output(input);
  }
}

}  // namespace

void add_convolution_checks(Checks& checks) {
  for (std::size_t i = 0; i < conv_cases.size(); ++i) {
    const std::size_t first_check_index = checks.size();
    add_conv_checks(checks, conv_cases[i], i);
    for (KernelCheck& check : std::span(checks).subspan(first_check_index))
      check.is_quick = is_quick_case(conv_cases[i]);
  }
}

void add_packed_weight_check(Checks& checks) {
  checks.push_back({.family = "convolution, packed weights",
                    .name = "dense, depthwise and grouped",
                    .run = check_packed_weights,
                    .needs_new_backend = true});
}

}  // namespace nightjar
