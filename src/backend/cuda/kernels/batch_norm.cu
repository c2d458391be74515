// Batch norm, bias and activation in training, on [N, H, W, C] tensors with threads assigned by ChannelThreadMap.
// Forward and backward each take two kernels. The first adds per-channel sums to the ReductionWorkspace. In the second,
// each block computes its channels' coefficients from those sums and applies them.
//
// Blocks add their FP32 sums atomically in FP64, in any order. That is exact unless the magnitudes differ by a factor
// of about 1e6, and even then the error is lost in the conversion back to FP32, so results are reproducible.

#include "backend/cuda/kernels/channel_thread_map.cuh"
#include "backend/cuda/kernels/channel_vector.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/load_store.cuh"
#include "ops/batch_norm_math.hpp"

namespace nightjar::cuda {
namespace {

constexpr int blocks_per_sm = 3;

struct BatchNormKernelParams {
  BatchNormParams norm;
  Tensor pre_activation;
  Tensor output_or_grad;  // the output in the forward pass, grad_output in the backward pass
  Tensor residual;
  ChannelThreadMap thread_map;
  ReductionWorkspace reduction;
  double pixel_count, inverse_pixel_count;
  bool is_shifted;  // whether the channel sums are of (x - shift), where shift is x at the center of the first image
};

/// A vector between its load and its use. With Vectorized, which requires is_vectorizable(), it stays packed as FP16.
template <bool Vectorized>
struct LoadedVector {
  std::conditional_t<Vectorized, Uint4, ChannelVector> raw;

  NIGHTJAR_DEVICE static LoadedVector load(const Tensor& tensor, int pixel, int channel) {
    if constexpr (Vectorized) {
      return {get_half8(tensor, pixel, channel)};
    } else {
      return {ChannelVector::load(tensor, pixel, channel)};
    }
  }

  NIGHTJAR_DEVICE ChannelVector operator*() const {
    if constexpr (Vectorized) {
      return ChannelVector::from_half8(raw);
    } else {
      return raw;
    }
  }
};

template <bool Vectorized>
struct LoadedPair {
  LoadedVector<Vectorized> pre_activation, second_input;  // second_input is the residual or grad_output
};

template <bool Vectorized>
NIGHTJAR_DEVICE void store_vector(const ChannelVector& values, const Tensor& tensor, int pixel, int channel) {
  if constexpr (Vectorized) {
    get_half8(tensor, pixel, channel) = values.to_half8();
  } else {
    values.store(tensor, pixel, channel);
  }
}

template <bool Vectorized>
constexpr int forward_unroll_count = Vectorized ? 4 : 1;
template <bool Vectorized>
constexpr int backward_unroll_count = Vectorized ? 2 : 1;

/// Subtracting a sample of the channel avoids cancellation in the variance when the mean is large.
NIGHTJAR_DEVICE float get_shift(const BatchNormKernelParams& params, int channel) {
  const Tensor& pre_activation = params.pre_activation;
  return params.is_shifted
             ? load_element(pre_activation.data, pre_activation.dtype,
                            pre_activation.get_pixel_index(0, pre_activation.h / 2, pre_activation.w / 2) *
                                    pre_activation.pixel_stride +
                                channel)
             : 0;
}

NIGHTJAR_DEVICE double& get_replica_sum(const BatchNormKernelParams& params, int replica, int sum_index, int channel) {
  return params.reduction.channel_sums[(replica * 2 + sum_index) * params.pre_activation.c + channel];
}

NIGHTJAR_DEVICE double reduce_replicas(const BatchNormKernelParams& params, int sum_index, int channel) {
  double sum = 0;
  NIGHTJAR_UNROLL for (int replica = 0; replica < ReductionWorkspace::replica_count; ++replica) sum +=
      get_replica_sum(params, replica, sum_index, channel);
  return sum;
}

NIGHTJAR_DEVICE void add_to_channel_sums(const BatchNormKernelParams& params, const ChannelVector (&thread_sums)[2]) {
  params.thread_map.reduce_block(thread_sums, [&](int sum_index, int channel, float sum) {
    if (channel < params.pre_activation.c)
      ptx::atomic_add(
          &get_replica_sum(params, static_cast<int>(ptx::get_block_index().x % ReductionWorkspace::replica_count),
                           sum_index, channel),
          double{sum});
  });
}

/// Count coefficients for each of a thread's channels. One thread per channel calls compute(channel, coefficients), and
/// the results are distributed through shared memory.
template <int Count>
struct ChannelCoefficients {
  ChannelVector vectors[Count];

  template <class Compute>
  NIGHTJAR_DEVICE ChannelCoefficients(const BatchNormKernelParams& params, const Compute& compute) {
    auto* shared = static_cast<float*>(ptx::get_shared_memory());
    const int channel = params.thread_map.get_block_first_channel() + ptx::get_thread_index();
    if (ptx::get_thread_index() < params.thread_map.get_block_channel_count()) {
      float channel_coefficients[Count] = {};
      if (channel < params.pre_activation.c) compute(channel, channel_coefficients);
      NIGHTJAR_UNROLL for (int i = 0; i < Count; ++i) shared[i * threads_per_block + ptx::get_thread_index()] =
          channel_coefficients[i];
    }
    ptx::sync_threads();
    NIGHTJAR_UNROLL for (int i = 0; i < Count; ++i) vectors[i] =
        ChannelVector::load_aligned(shared + i * threads_per_block + params.thread_map.get_channel_in_block());
  }
};

/// Writes {gain, offset}, such that the activation's input is x * gain + offset.
NIGHTJAR_DEVICE void compute_gain_and_offset(const ChannelBatchNorm& channel_norm, float* result) {
  result[0] = channel_norm.inv_std * channel_norm.scale;
  result[1] = channel_norm.bias - channel_norm.mean * result[0];
}

/// Runs `work`. With `has_read_sums`, the last block to have read its channels' sums then resets them and the counter.
template <class Work>
NIGHTJAR_DEVICE void run_and_clear_channel_sums(const BatchNormKernelParams& params, bool has_read_sums,
                                                const Work& work) {
  int* counter = params.reduction.counters + ptx::get_block_index().y;
  const bool is_last_block = has_read_sums && ptx::get_thread_index() == 0 &&
                             ptx::atomic_add(counter, 1) + 1 == params.thread_map.get_split_count();
  work();
  if (!has_read_sums) return;
  int& block_should_clear =
      static_cast<int*>(ptx::get_shared_memory())[4 * threads_per_block];  // after the coefficients
  if (ptx::get_thread_index() == 0) block_should_clear = is_last_block ? 1 : 0;
  ptx::sync_threads();
  const int channel = params.thread_map.get_block_first_channel() + ptx::get_thread_index();
  if (block_should_clear == 0 || ptx::get_thread_index() >= params.thread_map.get_block_channel_count() ||
      channel >= params.pre_activation.c)
    return;
  if (is_last_block) *counter = 0;
  NIGHTJAR_UNROLL for (int i = 0; i < 2 * ReductionWorkspace::replica_count; ++i)
      get_replica_sum(params, i / 2, i % 2, channel) = 0;
}

/// Adds the per-channel sums of (x - shift) and (x - shift)^2 to `params.reduction`, where x is `pre_activation`.
template <bool Vectorized>
NIGHTJAR_KERNEL_WITH_MIN_BLOCKS(threads_per_block, blocks_per_sm)
bn_stats_kernel(NIGHTJAR_GRID_CONSTANT BatchNormKernelParams params) {
  ptx::grid_dependency_wait();
  const int channel = params.thread_map.get_channel();
  const ChannelCoefficients<1> shift(params, [&](int c, float* result) { result[0] = get_shift(params, c); });
  ChannelVector thread_sums[2];
  params.thread_map.for_each_loaded_pixel<forward_unroll_count<Vectorized>>(
      /*reverse=*/true,
      [&](int pixel) { return LoadedVector<Vectorized>::load(params.pre_activation, pixel, channel); },
      [&](int /*pixel*/, const LoadedVector<Vectorized>& loaded) {
        const ChannelVector values = *loaded;
        for_each_channel([&](int i) {
          const float difference = values[i] - shift.vectors[0][i];
          thread_sums[0][i] += difference;
          thread_sums[1][i] += difference * difference;
        });
      });
  add_to_channel_sums(params, thread_sums);
}

/// output = activation(x * gain + offset) + residual. With batch statistics, the blocks with x index 0 also store them
/// and update the running statistics.
template <bool Vectorized>
NIGHTJAR_KERNEL_WITH_MIN_BLOCKS(threads_per_block, blocks_per_sm)
bn_forward_kernel(NIGHTJAR_GRID_CONSTANT BatchNormKernelParams params) {
  ptx::grid_dependency_wait();
  const BatchNormParams& norm = params.norm;
  const int channel = params.thread_map.get_channel();
  const ChannelCoefficients<2> coefficients(params, [&](int c, float* result) {
    if (!norm.batch_statistics) {
      compute_gain_and_offset(ChannelBatchNorm(norm, c, params.pre_activation.c), result);
      return;
    }
    const Moments moments(get_shift(params, c), reduce_replicas(params, 0, c) * params.inverse_pixel_count,
                          reduce_replicas(params, 1, c) * params.inverse_pixel_count);
    compute_gain_and_offset(ChannelBatchNorm(norm, c, moments), result);
    if (ptx::get_block_index().x == 0)
      update_statistics(norm, c, params.pre_activation.c, moments, static_cast<float>(params.pixel_count));
  });
  run_and_clear_channel_sums(params, norm.batch_statistics != nullptr, [&] {
    params.thread_map.for_each_loaded_pixel<forward_unroll_count<Vectorized>>(
        /*reverse=*/!params.is_shifted,  // opposite to the preceding kernel: bn_stats_kernel or the convolution
        [&](int pixel) {
          return LoadedPair<Vectorized>{
              .pre_activation = LoadedVector<Vectorized>::load(params.pre_activation, pixel, channel),
              .second_input = params.residual ? LoadedVector<Vectorized>::load(params.residual, pixel, channel)
                                              : LoadedVector<Vectorized>{}};
        },
        [&](int pixel, const LoadedPair<Vectorized>& loaded) {
          ChannelVector values = *loaded.pre_activation;
          values.multiply_add(coefficients.vectors[0], coefficients.vectors[1]);
          values.apply_activation(norm.activation);
          if (params.residual) values += *loaded.second_input;
          store_vector<Vectorized>(values, params.output_or_grad, pixel, channel);
        });
  });
}

/// Calls consume(pixel, x, dy), where x is `pre_activation` and dy is the gradient of the activation's input.
template <bool Vectorized, int UnrollCount, class Consume>
NIGHTJAR_DEVICE void for_each_activation_grad(const BatchNormKernelParams& params, bool reverse,
                                              const ChannelVector& gains, const ChannelVector& offsets,
                                              const Consume& consume) {
  const int channel = params.thread_map.get_channel();
  params.thread_map.for_each_loaded_pixel<UnrollCount>(
      reverse,
      [&](int pixel) {
        return LoadedPair<Vectorized>{
            .pre_activation = LoadedVector<Vectorized>::load(params.pre_activation, pixel, channel),
            .second_input = LoadedVector<Vectorized>::load(params.output_or_grad, pixel, channel)};
      },
      [&](int pixel, const LoadedPair<Vectorized>& loaded) {
        const ChannelVector conv_values = *loaded.pre_activation;
        ChannelVector grad_values = *loaded.second_input;
        dispatch_constant_activation(params.norm.activation, [&](Activation constant_activation) {
          for_each_channel([&](int i) {
            grad_values[i] *=
                compute_activation_derivative(constant_activation, conv_values[i] * gains[i] + offsets[i]);
          });
        });
        consume(pixel, conv_values, grad_values);
      });
}

/// Adds the per-channel sums of dy and dy * (x - mean) to `params.reduction`.
template <bool Vectorized>
NIGHTJAR_KERNEL_WITH_MIN_BLOCKS(threads_per_block, blocks_per_sm)
bn_backward_reduce_kernel(NIGHTJAR_GRID_CONSTANT BatchNormKernelParams params) {
  ptx::grid_dependency_wait();
  const ChannelCoefficients<3> coefficients(params, [&](int c, float* result) {
    const ChannelBatchNorm channel_norm(params.norm, c, params.pre_activation.c);
    compute_gain_and_offset(channel_norm, result);
    result[2] = channel_norm.mean;
  });
  ChannelVector thread_sums[2];
  for_each_activation_grad<Vectorized, backward_unroll_count<Vectorized>>(
      params, /*reverse=*/true, coefficients.vectors[0], coefficients.vectors[1],
      [&](int /*pixel*/, const ChannelVector& conv_values, const ChannelVector& grad_values) {
        thread_sums[0] += grad_values;
        for_each_channel(
            [&](int i) { thread_sums[1][i] += grad_values[i] * (conv_values[i] - coefficients.vectors[2][i]); });
      });
  add_to_channel_sums(params, thread_sums);
}

/// Overwrites `pre_activation` with its gradient. The blocks with x index 0 also accumulate the bias and scale
/// gradients.
template <bool Vectorized>
NIGHTJAR_KERNEL_WITH_MIN_BLOCKS(threads_per_block, blocks_per_sm)
bn_backward_kernel(NIGHTJAR_GRID_CONSTANT BatchNormKernelParams params) {
  ptx::grid_dependency_wait();
  const int channel = params.thread_map.get_channel();
  // ChannelBatchNorm::compute_grad_input() as result[0] * dy + result[2] * x + result[3].
  const ChannelCoefficients<4> coefficients(params, [&](int c, float* result) {
    const ChannelBatchNorm channel_norm(params.norm, c, params.pre_activation.c);
    const double sum_dy = reduce_replicas(params, 0, c);
    const double sum_dy_x_hat = reduce_replicas(params, 1, c) * channel_norm.inv_std;
    if (ptx::get_block_index().x == 0)
      accumulate_parameter_grads(params.norm, c, sum_dy, sum_dy_x_hat, params.pixel_count);
    const BatchNormGradMeans grad_means =
        make_grad_means(params.norm, sum_dy * params.inverse_pixel_count, sum_dy_x_hat * params.inverse_pixel_count);
    compute_gain_and_offset(channel_norm, result);
    result[2] = -result[0] * grad_means.mean_dy_x_hat * channel_norm.inv_std;
    result[3] = -result[0] * grad_means.mean_dy - result[2] * channel_norm.mean;
  });
  run_and_clear_channel_sums(params, /*has_read_sums=*/true, [&] {
    for_each_activation_grad<Vectorized, backward_unroll_count<Vectorized>>(
        params, /*reverse=*/false, coefficients.vectors[0], coefficients.vectors[1],
        [&](int pixel, ChannelVector conv_values, ChannelVector grad_values) {
          conv_values.multiply_add(coefficients.vectors[2], coefficients.vectors[3]);
          grad_values.multiply_add(coefficients.vectors[0], conv_values);
          store_vector<Vectorized>(grad_values, params.pre_activation, pixel, channel);
        });
  });
}

BatchNormKernelParams make_kernel_params(const LaunchContext& context, const BatchNormParams& norm,
                                         const Tensor& pre_activation, const Tensor& output_or_grad,
                                         ReductionWorkspace reduction) {
  const auto pixel_count = static_cast<double>(pre_activation.get_pixel_count());
  return {.norm = norm,
          .pre_activation = pre_activation,
          .output_or_grad = output_or_grad,
          .thread_map = ChannelThreadMap(pre_activation.get_pixel_count(), pre_activation.c,
                                         Index{blocks_per_sm} * context.sm_count, /*min_pixels_per_thread=*/2),
          .reduction = reduction,
          .pixel_count = pixel_count,
          .inverse_pixel_count = 1 / pixel_count};
}

}  // namespace

void launch_bn_stats(LaunchContext& context, const Tensor& pre_activation, ReductionWorkspace reduction) {
  BatchNormKernelParams params = make_kernel_params(context, {}, pre_activation, {}, reduction);
  params.is_shifted = true;
  launch_kernel(context, "batch norm statistics",
                is_vectorizable(pre_activation) ? bn_stats_kernel<true> : bn_stats_kernel<false>,
                params.thread_map.get_launch_config(/*grid_z=*/1, /*shared_vectors_per_thread=*/2), params);
}

void launch_batch_norm(LaunchContext& context, const BatchNormParams& norm, const Tensor& pre_activation,
                       const Tensor& residual, const Tensor& output, ReductionWorkspace reduction, bool has_bn_stats) {
  BatchNormKernelParams params = make_kernel_params(context, norm, pre_activation, output, reduction);
  params.residual = residual;
  params.is_shifted = norm.batch_statistics && !has_bn_stats;
  if (params.is_shifted) launch_bn_stats(context, pre_activation, reduction);
  const bool is_vectorized = is_vectorizable(pre_activation) && is_vectorizable(residual) && is_vectorizable(output);
  launch_kernel(context, "batch norm and activation",
                is_vectorized ? bn_forward_kernel<true> : bn_forward_kernel<false>,
                params.thread_map.get_launch_config(/*grid_z=*/1, /*shared_vectors_per_thread=*/1), params);
}

void launch_batch_norm_backward(LaunchContext& context, const BatchNormParams& norm, const Tensor& grad_output,
                                const Tensor& pre_activation, ReductionWorkspace reduction) {
  const BatchNormKernelParams params = make_kernel_params(context, norm, pre_activation, grad_output, reduction);
  const bool is_vectorized = is_vectorizable(pre_activation) && is_vectorizable(grad_output);
  launch_kernel(context, "batch norm backward reduction",
                is_vectorized ? bn_backward_reduce_kernel<true> : bn_backward_reduce_kernel<false>,
                params.thread_map.get_launch_config(/*grid_z=*/1, /*shared_vectors_per_thread=*/2), params);
  launch_kernel(context, "batch norm backward", is_vectorized ? bn_backward_kernel<true> : bn_backward_kernel<false>,
                params.thread_map.get_launch_config(/*grid_z=*/1, /*shared_vectors_per_thread=*/1), params);
}

}  // namespace nightjar::cuda
