// Kernel checks of INT8 inference.

#include "backend/checks/check_families.hpp"
#include "backend/checks/conv_cases.hpp"

namespace nightjar {
namespace {

// The ratio of the last two scales is no simple fraction, which would put many values exactly on a rounding boundary.
constexpr ConvQuantization test_quantization{.input = {.scale = 1.F / 128, .zero_point = 37},
                                             .residual = {.scale = .010371F, .zero_point = 140},
                                             .output = {.scale = .012F, .zero_point = 60}};

void check_int8_conv(KernelTestContext& context, const ConvCase& conv_case, std::size_t case_index) {
  const std::vector<float> weights = conv_case.make_weights(context);
  const std::vector<float> biases = context.make_random_values(conv_case.filter_count);
  std::vector<float> scales(conv_case.filter_count, 1);
  for (int f = 0; f < conv_case.filter_count; f += 3) scales[f] = -2;
  const Tensor input = context.make_random_tensor(conv_case.batch_size, conv_case.input_shape, 1, DataType::u8);
  const auto make_output_tensor = [&](DataType dtype) {
    return context.make_random_tensor(conv_case.batch_size, conv_case.get_output_shape(), 1, dtype);
  };
  // The cases cycle through the activations and through the kinds of residual.
  for (const DataType output_dtype : {DataType::f32, DataType::u8}) {
    const std::size_t variant = output_dtype == DataType::f32 ? case_index : case_index + 1;
    const Epilogue epilogue{.activation = fused_activations[variant % std::size(fused_activations)].value,
                            .post_activation = fused_activations[variant / 5 % 3].value};
    const Tensor output = make_output_tensor(output_dtype);
    const Tensor residual =
        variant % 4 < 2 ? make_output_tensor(variant % 4 == 0 ? DataType::u8 : DataType::f32) : Tensor{};
    context.get_backend()
        .get_int8_kernels()
        ->create_int8_conv(conv_case.get_geometry(), {.weights = weights, .scales = scales, .biases = biases}, epilogue,
                           test_quantization, input, output)
        ->run(input, residual, output);
    context.record_output(output);
  }
}

void check_int8_layers(KernelTestContext& context, int channel_count) {
  Backend& backend = context.get_backend();
  const auto make_tensor = [&](int h, int w, DataType dtype = DataType::u8) {
    return context.make_random_tensor(2, {.c = channel_count, .h = h, .w = w}, 4, dtype);
  };
  const Tensor input = make_tensor(7, 10);
  const Tensor pooled = make_tensor(4, 5);
  backend.max_pool({.size = 3, .stride = 2, .pad_begin = 1}, input, pooled);
  const Tensor pooled_2x2 = make_tensor(4, 5);
  backend.max_pool({.size = 2, .stride = 2}, input, pooled_2x2);
  const Tensor upsampled = make_tensor(14, 20);
  backend.upsample(1, input, upsampled);
  const Tensor quantized = make_tensor(7, 10);
  backend.get_int8_kernels()->quantize(test_quantization.output, make_tensor(7, 10, DataType::f32), quantized);
  for (const Tensor& output : {pooled, pooled_2x2, upsampled, quantized}) context.record_output(output);
}

}  // namespace

void add_int8_checks(Checks& checks) {
  for (std::size_t case_index = 0; case_index < conv_cases.size(); ++case_index)
    if (const ConvCase& conv_case = conv_cases[case_index];
        supports_int8_conv(conv_case.get_geometry(), conv_case.input_shape.c))
      checks.push_back({.family = "int8 convolution",
                        .name = conv_case.get_name(),
                        .run = [=](KernelTestContext& context) { check_int8_conv(context, conv_case, case_index); },
                        .needs_int8 = true});
  for (const int channel_count : {3, 32, 75})
    checks.push_back({.family = "int8 layers",
                      .name = format_text("{} channels", channel_count),
                      .run = [=](KernelTestContext& context) { check_int8_layers(context, channel_count); },
                      .needs_int8 = true});
}

}  // namespace nightjar
