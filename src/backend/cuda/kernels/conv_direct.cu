// Memory-bound convolutions (direct and depthwise), and the standalone epilogue.

#include "backend/cuda/kernels/channel_thread_map.cuh"
#include "backend/cuda/kernels/channel_vector.cuh"
#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/fast_divmod.cuh"
#include "backend/cuda/kernels/im2col_indexer.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/load_store.cuh"

namespace nightjar::cuda {
namespace {

/// Calls visit(kernel_index, input_pixel) for each kernel position whose input is in bounds.
template <class Visit>
NIGHTJAR_DEVICE void for_each_kernel_position(const Tensor& input, const ConvPhase& phase,
                                              const PixelCoord& window_origin, const Visit& visit) {
  for (int kernel_y = 0; kernel_y < phase.kernel_h; ++kernel_y)
    for (int kernel_x = 0; kernel_x < phase.kernel_w; ++kernel_x) {
      const int y = window_origin.y + kernel_y * phase.dilation;
      const int x = window_origin.x + kernel_x * phase.dilation;
      if (is_in_bounds(input, y, x))
        visit(phase.get_kernel_index(kernel_y, kernel_x), input.get_pixel_index(window_origin.batch_index, y, x));
    }
}

/// Forward or dgrad on NHWC tensors, with FP32 weights [group, kernel index, channel, padded filter]. A thread computes
/// eight filters of one pixel at a time. Grid: x and y follow `thread_map`, and z is the group.
template <bool Depthwise>
NIGHTJAR_KERNEL(threads_per_block) direct_conv_kernel(ConvOperands conv, Im2colIndexer im2col,
                                                      ChannelThreadMap thread_map, OverflowMonitor overflow_monitor) {
  ptx::grid_dependency_wait();
  const PackedWeights& weights = conv.weights;
  const int group = static_cast<int>(ptx::get_block_index().z);
  const int filter = thread_map.get_channel();
  const auto load_weights = [&](int kernel_index, int channel) {
    return ChannelVector::load_aligned(static_cast<const float*>(weights.data) +
                                       weights.get_offset(group, filter, kernel_index, channel));
  };
  thread_map.for_each_pixel([&](int pixel) {
    ChannelVector accumulators;
    for_each_kernel_position(
        conv.input, im2col.phase, im2col.get_window_origin(pixel), [&](int kernel_index, Index input_pixel) {
          if constexpr (Depthwise) {
            const ChannelVector input_values = ChannelVector::load(conv.input, input_pixel, filter);
            const ChannelVector weight_values = load_weights(kernel_index, 0);
            for_each_channel([&](int i) { accumulators[i] += input_values[i] * weight_values[i]; });
          } else {
            for (int c = 0; c < weights.channel_count; ++c) {
              const float input_value =
                  load_element(conv.input.data, conv.input.dtype,
                               input_pixel * conv.input.pixel_stride + group * weights.channel_count + c);
              const ChannelVector weight_values = load_weights(kernel_index, c);
              for_each_channel([&](int i) { accumulators[i] += input_value * weight_values[i]; });
            }
          }
        });
    apply_epilogue_and_store(accumulators, conv.epilogue, conv.output, im2col.get_output_pixel(pixel, conv.output),
                             group * weights.filter_count + filter,
                             min(int{channels_per_vector}, weights.filter_count - filter), overflow_monitor);
  });
}

/// Input and grad_output are NHWC. A block reduces its pixels into partial_sums [split, kernel index, padded channel].
/// Grid: x and y follow `thread_map`, and z is the kernel index.
NIGHTJAR_KERNEL(threads_per_block) depthwise_wgrad_kernel(ConvOperands conv, Im2colIndexer im2col,
                                                          ChannelThreadMap thread_map, float* partial_sums) {
  ptx::grid_dependency_wait();
  const ConvPhase& phase = im2col.phase;
  const int kernel_index = static_cast<int>(ptx::get_block_index().z);
  const int dy = kernel_index / phase.kernel_w * phase.dilation;
  const int dx = kernel_index % phase.kernel_w * phase.dilation;
  const int channel = thread_map.get_channel();
  ChannelVector accumulators[1];
  thread_map.for_each_pixel([&](int pixel) {
    const PixelCoord window_origin = im2col.get_window_origin(pixel);
    if (!is_in_bounds(conv.input, window_origin.y + dy, window_origin.x + dx)) return;
    const ChannelVector input_values = ChannelVector::load(
        conv.input, conv.input.get_pixel_index(window_origin.batch_index, window_origin.y + dy, window_origin.x + dx),
        channel);
    const ChannelVector grad_output = ChannelVector::load(conv.output, pixel, channel);
    for_each_channel([&](int i) { accumulators[0][i] += input_values[i] * grad_output[i]; });
  });
  float* partial_grad_weight = partial_sums + ptx::get_block_index().x * conv.weights.get_element_count() +
                               conv.weights.get_offset(0, 0, kernel_index, 0);
  thread_map.reduce_block(accumulators, [&](int /*sum_index*/, int c, float total) { partial_grad_weight[c] = total; });
}

/// Elementwise and in place on `pre_activation` [N, H, W, C].
NIGHTJAR_KERNEL(threads_per_block) epilogue_kernel(ConvEpilogue epilogue, Tensor pre_activation,
                                                   ChannelThreadMap thread_map, OverflowMonitor overflow_monitor) {
  ptx::grid_dependency_wait();
  const int channel = thread_map.get_channel();
  thread_map.for_each_pixel([&](int pixel) {
    const ChannelVector values = ChannelVector::load(pre_activation, pixel, channel);
    // Checked before the activation too, since a logistic maps an overflow in cuDNN's output to a finite value.
    values.report_overflow(pre_activation, overflow_monitor);
    apply_epilogue_and_store(values, epilogue, pre_activation, pixel, channel,
                             min(int{channels_per_vector}, pre_activation.c - channel), overflow_monitor);
  });
}

template <bool Depthwise>
void launch_direct_conv_kernel(LaunchContext& context, const char* kernel_name, const ConvOperands& conv,
                               const ConvPhase& phase) {
  check_dtype(conv.weights.dtype, DataType::f32);
  const Im2colIndexer im2col(conv, phase);
  const ChannelThreadMap thread_map(context, im2col.pixel_count, conv.weights.filter_count);
  launch_kernel(context, kernel_name, direct_conv_kernel<Depthwise>,
                thread_map.get_launch_config(conv.weights.group_count), conv, im2col, thread_map,
                context.overflow_monitor);
}

}  // namespace

void launch_direct_conv(LaunchContext& context, const ConvOperands& conv, const ConvPhase& phase) {
  launch_direct_conv_kernel<false>(context, "direct convolution", conv, phase);
}

void launch_depthwise_conv(LaunchContext& context, const ConvOperands& conv, const ConvPhase& phase) {
  launch_direct_conv_kernel<true>(context, "depthwise convolution", conv, phase);
}

int launch_depthwise_wgrad(LaunchContext& context, const ConvOperands& conv, const ConvPhase& phase,
                           PartialSumBuffer partial_sums) {
  const Im2colIndexer im2col(conv, phase);
  const ChannelThreadMap thread_map(
      im2col.pixel_count, conv.input.c,
      min<Index>(partial_sums.capacity / conv.weights.get_element_count(), context.sm_count),
      /*min_pixels_per_thread=*/4);
  launch_kernel(context, "depthwise weight gradient", depthwise_wgrad_kernel,
                thread_map.get_launch_config(phase.get_kernel_area(), /*shared_vectors_per_thread=*/1), conv, im2col,
                thread_map, partial_sums.data);
  return thread_map.get_split_count();
}

void launch_epilogue(LaunchContext& context, const ConvEpilogue& epilogue, const Tensor& pre_activation) {
  const ChannelThreadMap thread_map(context, pre_activation.get_pixel_count(), pre_activation.c);
  launch_kernel(context, "convolution epilogue", epilogue_kernel, thread_map.get_launch_config(), epilogue,
                pre_activation, thread_map, context.overflow_monitor);
}

cudaError_t probe_kernel(cudaFuncAttributes& attributes) {
  return cudaFuncGetAttributes(&attributes, reinterpret_cast<const void*>(epilogue_kernel));
}

}  // namespace nightjar::cuda
