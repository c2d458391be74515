#include "backend/reference/reference_backend.hpp"

#include <algorithm>
#include <limits>
#include <utility>

#include "backend/host_backend.hpp"
#include "backend/reference/reference_int8.hpp"
#include "ops/augmentation_math.hpp"
#include "ops/batch_norm_math.hpp"

namespace nightjar {
namespace {

/// Passing a Tensor checks its dtype on every access. The convolutions, which dominate the run time, convert once.
float& get_element(const FloatTensor& tensor, Index pixel_index, int c) { return tensor.at(pixel_index)[c]; }
float& get_element(const FloatTensor& tensor, int n, int y, int x, int c) { return tensor.at(n, y, x)[c]; }

/// Calls visit(n, y, x, c) for every element.
template <class Visit>
void for_each_element(const Tensor& tensor, const Visit& visit) {
  for (int n = 0; n < tensor.n; ++n)
    for (int y = 0; y < tensor.h; ++y)
      for (int x = 0; x < tensor.w; ++x)
        for (int c = 0; c < tensor.c; ++c) visit(n, y, x, c);
}

/// Calls visit(kernel_index, input pixel index) for each kernel position of output (n, y, x) that is inside `input`.
template <class Visit>
void for_each_kernel_position(const Window& window, const Tensor& input, int n, int y, int x, const Visit& visit) {
  for (int kernel_index = 0; kernel_index < window.get_kernel_area(); ++kernel_index) {
    const int input_y = window.get_input_index(y, kernel_index / window.size);
    const int input_x = window.get_input_index(x, kernel_index % window.size);
    if (input.contains(input_y, input_x)) visit(kernel_index, input.get_pixel_index(n, input_y, input_x));
  }
}

/// Calls visit(input pixel, input channel, weight index, output pixel, filter) for every multiply-add of a convolution:
/// input [N, H, W, C], weights [filters, C / groups, kernel_y, kernel_x], output [N, H', W', filters].
template <class Visit>
void for_each_multiply_add(const ConvGeometry& geometry, const Tensor& input, const Tensor& output,
                           const Visit& visit) {
  const int channels_per_group = input.c / geometry.groups;
  for_each_element(output, [&](int n, int y, int x, int filter) {
    const int first_channel = filter / (output.c / geometry.groups) * channels_per_group;
    for_each_kernel_position(geometry.window, input, n, y, x, [&](int kernel_index, Index pixel_index) {
      for (int c = 0; c < channels_per_group; ++c)
        visit(pixel_index, first_channel + c,
              (Index{filter} * channels_per_group + c) * geometry.window.get_kernel_area() + kernel_index,
              output.get_pixel_index(n, y, x), filter);
    });
  });
}

void store_accumulators(std::span<const double> accumulators, const Tensor& output, WriteMode write_mode) {
  for_each_element(output, [&](int n, int y, int x, int c) {
    float& value = get_element(output, n, y, x, c);
    value = static_cast<float>(accumulators[output.get_pixel_index(n, y, x) * output.c + c] +
                               (write_mode == WriteMode::accumulate ? value : 0));
  });
}

void convolve(const ConvGeometry& geometry, const float* weights, const FloatTensor& input, const Tensor& output) {
  std::vector<double> accumulators(output.get_pixel_count() * output.c);
  for_each_multiply_add(
      geometry, input, output, [&](Index input_pixel, int c, Index weight_index, Index output_pixel, int filter) {
        accumulators[output_pixel * output.c + filter] += double{input.at(input_pixel)[c]} * weights[weight_index];
      });
  store_accumulators(accumulators, output, WriteMode::overwrite);
}

void compute_dgrad(const ConvGeometry& geometry, const float* weights, const FloatTensor& grad_output,
                   const Tensor& grad_input, WriteMode write_mode) {
  std::vector<double> accumulators(grad_input.get_pixel_count() * grad_input.c);
  for_each_multiply_add(geometry, grad_input, grad_output,
                        [&](Index input_pixel, int c, Index weight_index, Index output_pixel, int filter) {
                          accumulators[input_pixel * grad_input.c + c] +=
                              double{grad_output.at(output_pixel)[filter]} * weights[weight_index];
                        });
  store_accumulators(accumulators, grad_input, write_mode);
}

void accumulate_wgrad(const ConvGeometry& geometry, const FloatTensor& input, const FloatTensor& grad_output,
                      float* grad_weight) {
  std::vector<double> accumulators(Index{grad_output.c} * (input.c / geometry.groups) *
                                   geometry.window.get_kernel_area());
  for_each_multiply_add(
      geometry, input, grad_output, [&](Index input_pixel, int c, Index weight_index, Index output_pixel, int filter) {
        accumulators[weight_index] += double{input.at(input_pixel)[c]} * grad_output.at(output_pixel)[filter];
      });
  for (std::size_t i = 0; i < accumulators.size(); ++i) grad_weight[i] += static_cast<float>(accumulators[i]);
}

class ReferenceConv final : public InferenceConv {
 public:
  ReferenceConv(const ConvGeometry& geometry, const FoldedConvParams& host_params, Epilogue epilogue)
      : geometry_(geometry),
        epilogue_(epilogue),
        weights_(std::from_range, host_params.weights),
        scales_(std::from_range, host_params.scales),
        biases_(std::from_range, host_params.biases) {}

  void run(const Tensor& input, const Tensor& residual, const Tensor& output) override {
    convolve(geometry_, weights_.data(), input, output);
    for_each_element(output, [&](int n, int y, int x, int c) {
      float& value = get_element(output, n, y, x, c);
      value = activate(epilogue_.activation, value * scales_[c] + biases_[c]);
      value = activate(epilogue_.post_activation, value + (residual ? get_element(residual, n, y, x, c) : 0));
    });
  }

 private:
  ConvGeometry geometry_;
  Epilogue epilogue_;
  std::vector<float> weights_, scales_, biases_;
};

/// The one-element Fragment type for generic_ops.
struct ScalarFragment {
  static constexpr int size = 1;
  float value = 0;

  float& operator[](int /*i*/) { return value; }
  float operator[](int /*i*/) const { return value; }
  static float load_scalar(const Tensor& tensor, Index pixel_index, int channel) {
    return get_element(tensor, pixel_index, channel);
  }
  static ScalarFragment load(const Tensor& tensor, Index pixel_index, int channel) {
    return {load_scalar(tensor, pixel_index, channel)};
  }
  static ScalarFragment exp(ScalarFragment x) { return {clamped_exp(x.value)}; }
};

class ReferenceBackend final : public HostBackend {
 public:
  ReferenceBackend() : HostBackend(/*thread_count=*/1, Arithmetic::fp32) {}

  [[nodiscard]] std::string get_description() const override { return "CPU (reference loops), float32"; }

  double get_peak_flops() override { return 0; }
  Int8Kernels* get_int8_kernels() override { return &int8_kernels_; }

  void render_samples(const AugmentationBatch& host_batch, const Tensor& output) override {
    const int w = output.w;
    const int pixel_count = output.h * w;
    std::vector<FloatPixel> warped(pixel_count);
    std::vector<FloatPixel> vertical_pass(pixel_count);
    for (int n = 0; n < output.n; ++n) {
      const AugmentationPlan& plan = host_batch.plans[n];
      for (int i = 0; i < pixel_count; ++i) warped[i] = warp_pixel(plan, output.c, i % w, i / w);
      for (int i = 0; i < pixel_count; ++i)
        vertical_pass[i] = blur_pixel(plan.blur_radius, &warped[i], w, i / w, output.h);
      for (int i = 0; i < pixel_count; ++i) {
        const FloatPixel pixel = is_pixel_blurred(plan, host_batch.unblurred_rects.data(), i % w, i / w)
                                     ? blur_pixel(plan.blur_radius, &vertical_pass[i], 1, i % w, w)
                                     : warped[i];
        for (int c = 0; c < output.c; ++c)
          get_element(output, n, i / w, i % w, c) = add_noise(plan, i * output.c + c, pixel.values[c]);
      }
    }
  }

  std::unique_ptr<InferenceConv> create_inference_conv(const ConvGeometry& geometry,
                                                       const FoldedConvParams& host_params, Epilogue epilogue,
                                                       const Tensor& /*input*/, const Tensor& /*output*/) override {
    return std::make_unique<ReferenceConv>(geometry, host_params, epilogue);
  }

  void conv_forward(const ConvGeometry& geometry, const float* weights, const Tensor& input,
                    const Tensor& output) override {
    convolve(geometry, weights, input, output);
  }

  void conv_dgrad(const ConvGeometry& geometry, const float* weights, const Tensor& grad_output,
                  const Tensor& grad_input, WriteMode write_mode) override {
    compute_dgrad(geometry, weights, grad_output, grad_input, write_mode);
  }

  void conv_wgrad(const ConvGeometry& geometry, const Tensor& input, const Tensor& grad_output,
                  float* grad_weight) override {
    accumulate_wgrad(geometry, input, grad_output, grad_weight);
  }

  void batch_norm_forward(const BatchNormParams& norm, const Tensor& pre_activation, const Tensor& output) override {
    for (int c = 0; c < pre_activation.c; ++c) {
      if (norm.batch_statistics) {
        double sum = 0;
        double square_sum = 0;
        for (Index p = 0; p < pre_activation.get_pixel_count(); ++p) {
          sum += get_element(pre_activation, p, c);
          square_sum += double{get_element(pre_activation, p, c)} * get_element(pre_activation, p, c);
        }
        const auto count = static_cast<double>(pre_activation.get_pixel_count());
        update_statistics(norm, c, pre_activation.c, Moments(/*shift=*/0, sum / count, square_sum / count),
                          static_cast<float>(count));
      }
      const ChannelBatchNorm channel_norm(norm, c, pre_activation.c);
      for (Index p = 0; p < pre_activation.get_pixel_count(); ++p)
        get_element(output, p, c) = activate(norm.activation, channel_norm.apply(get_element(pre_activation, p, c)));
    }
  }

  void batch_norm_backward(const BatchNormParams& norm, const Tensor& grad_output,
                           const Tensor& pre_activation) override {
    for (int c = 0; c < pre_activation.c; ++c) {
      const ChannelBatchNorm channel_norm(norm, c, pre_activation.c);
      const auto compute_dy = [&](Index p) {
        return get_element(grad_output, p, c) *
               compute_activation_derivative(norm.activation, channel_norm.apply(get_element(pre_activation, p, c)));
      };
      double sum_dy = 0;
      double sum_dy_x_hat = 0;
      for (Index p = 0; p < pre_activation.get_pixel_count(); ++p) {
        sum_dy += compute_dy(p);
        sum_dy_x_hat += double{compute_dy(p)} * channel_norm.normalize(get_element(pre_activation, p, c));
      }
      const BatchNormGradMeans grad_means = accumulate_parameter_grads(
          norm, c, sum_dy, sum_dy_x_hat, static_cast<double>(pre_activation.get_pixel_count()));
      for (Index p = 0; p < pre_activation.get_pixel_count(); ++p)
        get_element(pre_activation, p, c) =
            channel_norm.compute_grad_input(get_element(pre_activation, p, c), compute_dy(p), grad_means);
    }
  }

  void add_activate(const Tensor& a, const Tensor& b, Activation activation, const Tensor& output) override {
    for_each_element(output, [&](int n, int y, int x, int c) {
      get_element(output, n, y, x, c) =
          activate(activation, (a ? get_element(a, n, y, x, c) : 0) + (b ? get_element(b, n, y, x, c) : 0));
    });
  }

  void dropout(const DropoutMask& mask, const Tensor& input, const Tensor& output, WriteMode write_mode) override {
    for_each_element(output, [&](int n, int y, int x, int c) {
      const float masked_value = get_element(input, n, y, x, c) *
                                 mask.get_multiplier(mask.get_key(), output.get_pixel_index(n, y, x) * output.c + c);
      get_element(output, n, y, x, c) =
          masked_value + (write_mode == WriteMode::accumulate ? get_element(output, n, y, x, c) : 0);
    });
  }

  void max_pool(const Window& window, const Tensor& input, const Tensor& output) override {
    if (input.dtype == DataType::u8)
      return run_on_fp32_copies(input, output, std::bind_front(&ReferenceBackend::max_pool, this, window));
    for_each_element(output, [&](int n, int y, int x, int c) {
      float max_value = std::numeric_limits<float>::lowest();
      for_each_kernel_position(window, input, n, y, x, [&](int /*kernel_index*/, Index pixel_index) {
        max_value = std::max(max_value, get_element(input, pixel_index, c));
      });
      get_element(output, n, y, x, c) = max_value;
    });
  }

  void max_pool_backward(const Window& window, const Tensor& input, const Tensor& output, const Tensor& grad_output,
                         const Tensor& grad_input) override {
    for_each_element(output, [&](int n, int y, int x, int c) {
      float grad = get_element(grad_output, n, y, x, c);
      for_each_kernel_position(window, input, n, y, x, [&](int /*kernel_index*/, Index pixel_index) {
        if (get_element(input, pixel_index, c) == get_element(output, n, y, x, c))
          get_element(grad_input, pixel_index, c) += std::exchange(grad, 0);
      });
    });
  }

  void apply_generic_op(const generic_ops::Op& op, const generic_ops::OperandTensors& operands,
                        WriteMode write_mode) override {
    for_each_element(operands.output, [&](int n, int y, int x, int c) {
      const generic_ops::Coord coord{.batch_index = n, .y = y, .x = x, .channel = c};
      const ScalarFragment result = std::visit(
          [&](const auto& typed_op) {
            return generic_ops::bind_to_pixel<ScalarFragment>(typed_op, operands, coord)
                .template compute<ScalarFragment>(operands, coord);
          },
          op);
      get_element(operands.output, n, y, x, c) =
          result.value + (write_mode == WriteMode::accumulate ? get_element(operands.output, n, y, x, c) : 0);
    });
  }

  void upsample(float scale, const Tensor& input, const Tensor& output) override {
    if (input.dtype == DataType::u8)
      return run_on_fp32_copies(input, output, std::bind_front(&ReferenceBackend::upsample, this, scale));
    const int stride = output.w / input.w;
    for_each_element(output, [&](int n, int y, int x, int c) {
      get_element(output, n, y, x, c) = scale * get_element(input, n, y / stride, x / stride, c);
    });
  }

  void upsample_backward(float scale, const Tensor& grad_output, const Tensor& grad_input) override {
    const int stride = grad_output.w / grad_input.w;
    for_each_element(grad_output, [&](int n, int y, int x, int c) {
      get_element(grad_input, n, y / stride, x / stride, c) += scale * get_element(grad_output, n, y, x, c);
    });
  }

 private:
  ReferenceInt8Kernels int8_kernels_{*this};
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace nightjar
