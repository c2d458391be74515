// Kernels of the layers without weights. Tensors are [N, H, W, C], and a thread computes eight channels of one output
// pixel at a time, as assigned by ChannelThreadMap.

#include <cfloat>

#include "backend/cuda/kernels/channel_thread_map.cuh"
#include "backend/cuda/kernels/channel_vector.cuh"
#include "backend/cuda/kernels/fast_divmod.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/load_store.cuh"

namespace nightjar::cuda {
namespace {

/// Iterates over a kernel's output tensor and stores the results.
struct OutputWriter {
  Tensor tensor;
  ChannelThreadMap thread_map;
  PixelIndexer pixel_indexer;
  OverflowMonitor overflow_monitor;

  OutputWriter(const LaunchContext& context, const Tensor& output)
      : tensor(output),
        thread_map(context, output.get_pixel_count(), output.c),
        pixel_indexer(output.h, output.w),
        overflow_monitor(context.overflow_monitor) {}

  /// Stores or accumulates compute(pixel, channel) for this thread's pixels.
  template <class Compute>
  NIGHTJAR_DEVICE void write_pixels(WriteMode write_mode, const Compute& compute) const {
    ptx::grid_dependency_wait();
    const int channel = thread_map.get_channel();
    thread_map.for_each_pixel([&](int pixel) {
      const ChannelVector previous =
          write_mode == WriteMode::accumulate ? ChannelVector::load(tensor, pixel, channel) : ChannelVector{};
      ChannelVector values = compute(pixel, channel);
      if (write_mode == WriteMode::accumulate) values += previous;
      values.report_overflow(tensor, overflow_monitor);
      values.store(tensor, pixel, channel);
    });
  }
};

template <class... Args>
void launch_over_output(LaunchContext& context, const char* kernel_name, void (*kernel)(OutputWriter, Args...),
                        const Tensor& output, std::type_identity_t<Args>... args) {
  const OutputWriter writer(context, output);
  launch_kernel(context, kernel_name, kernel, writer.thread_map.get_launch_config(), writer, args...);
}

/// output = activation(a + b), elementwise. An empty input counts as zero.
NIGHTJAR_KERNEL(threads_per_block) add_activate_kernel(OutputWriter output, Tensor a, Tensor b, Activation activation) {
  output.write_pixels(WriteMode::overwrite, [&](int pixel, int channel) {
    ChannelVector sum = ChannelVector::load(a, pixel, channel);
    sum += ChannelVector::load(b, pixel, channel);
    sum.apply_activation(activation);
    return sum;
  });
}

/// output = input * mask, elementwise. The mask is a function of the element's linear NHWC index.
NIGHTJAR_KERNEL(threads_per_block) dropout_kernel(OutputWriter output, DropoutMask mask, Tensor input,
                                                  WriteMode write_mode) {
  output.write_pixels(write_mode, [&](int pixel, int channel) {
    const std::uint32_t key = mask.get_key();
    ChannelVector values = ChannelVector::load(input, pixel, channel);
    for_each_channel([&](int i) {
      values[i] *= mask.get_multiplier(key, static_cast<std::uint32_t>(Index{pixel} * input.c + channel + i));
    });
    return values;
  });
}

/// Vectorized requires is_vectorizable(tensor).
template <bool Vectorized>
NIGHTJAR_DEVICE ChannelVector load_vector(const Tensor& tensor, int pixel, int channel) {
  return Vectorized ? ChannelVector::from_half8(get_half8(tensor, pixel, channel))
                    : ChannelVector::load(tensor, pixel, channel);
}

/// Writes each window's maximum or, with WriteArgmax, the first kernel index that attains it.
template <bool Vectorized, bool WriteArgmax>
NIGHTJAR_KERNEL(threads_per_block) max_pool_kernel(OutputWriter output, Window window, Tensor input) {
  output.write_pixels(WriteMode::overwrite, [&](int pixel, int channel) {
    const PixelCoord coord = output.pixel_indexer(pixel);
    const int top = window.get_input_index(coord.y, 0);
    const int left = window.get_input_index(coord.x, 0);
    ChannelVector max_values;
    ChannelVector argmax_values;
    for_each_channel([&](int i) { max_values[i] = -FLT_MAX; });
    for (int y = max(top, 0); y < min(top + window.size, input.h); ++y)
      for (int x = max(left, 0); x < min(left + window.size, input.w); ++x) {
        const ChannelVector values =
            load_vector<Vectorized>(input, (coord.batch_index * input.h + y) * input.w + x, channel);
        const auto kernel_index = static_cast<float>((y - top) * window.size + x - left);
        for_each_channel([&](int i) {
          argmax_values[i] = values[i] > max_values[i] ? kernel_index : argmax_values[i];
          max_values[i] = fmaxf(max_values[i], values[i]);
        });
      }
    return WriteArgmax ? argmax_values : max_values;
  });
}

/// `argmax` and `grad_output` have the pooled shape. Each element of `grad_input` gathers from the windows whose argmax
/// it is, which needs no atomics and is deterministic.
template <bool Vectorized>
NIGHTJAR_KERNEL(threads_per_block) max_pool_backward_kernel(OutputWriter grad_input, Window window,
                                                            FastDivmod stride_divmod, Tensor argmax,
                                                            Tensor grad_output) {
  // The number of windows that start at or before `input_position`.
  const auto count_windows_up_to = [&](int input_position) {
    int window_count = max(input_position + window.pad_begin + window.stride, 0);
    stride_divmod.divmod(window_count);
    return window_count;
  };
  grad_input.write_pixels(WriteMode::accumulate, [&](int pixel, int channel) {
    const PixelCoord coord = grad_input.pixel_indexer(pixel);
    const int end_y = min(count_windows_up_to(coord.y), argmax.h);
    const int end_x = min(count_windows_up_to(coord.x), argmax.w);
    ChannelVector grad_sum;
    for (int y = count_windows_up_to(coord.y - window.size); y < end_y; ++y)
      for (int x = count_windows_up_to(coord.x - window.size); x < end_x; ++x) {
        const int output_pixel = (coord.batch_index * argmax.h + y) * argmax.w + x;
        const ChannelVector argmax_values = load_vector<Vectorized>(argmax, output_pixel, channel);
        const ChannelVector grad_values = load_vector<Vectorized>(grad_output, output_pixel, channel);
        const auto kernel_index = static_cast<float>((coord.y - window.get_input_index(y, 0)) * window.size + coord.x -
                                                     window.get_input_index(x, 0));
        for_each_channel([&](int i) {
          if (argmax_values[i] == kernel_index) grad_sum[i] += grad_values[i];
        });
      }
    return grad_sum;
  });
}

/// Nearest-neighbor upsampling of input [N, H, W, C] to output [N, H * stride, W * stride, C], multiplied by `scale`.
NIGHTJAR_KERNEL(threads_per_block) upsample_kernel(OutputWriter output, float scale, Tensor input, int stride) {
  output.write_pixels(WriteMode::overwrite, [&](int pixel, int channel) {
    const PixelCoord coord = output.pixel_indexer(pixel);
    ChannelVector values = ChannelVector::load(
        input, input.get_pixel_index(coord.batch_index, coord.y / stride, coord.x / stride), channel);
    for_each_channel([&](int i) { values[i] *= scale; });
    return values;
  });
}

/// Adds `scale` times the sum of each stride x stride window of `grad_output` to one pixel of `grad_input`.
NIGHTJAR_KERNEL(threads_per_block) upsample_backward_kernel(OutputWriter grad_input, float scale, Tensor grad_output,
                                                            int stride) {
  grad_input.write_pixels(WriteMode::accumulate, [&](int pixel, int channel) {
    const PixelCoord coord = grad_input.pixel_indexer(pixel);
    ChannelVector grad_sum;
    for (int y = coord.y * stride; y < (coord.y + 1) * stride; ++y)
      for (int x = coord.x * stride; x < (coord.x + 1) * stride; ++x)
        grad_sum += ChannelVector::load(grad_output, grad_output.get_pixel_index(coord.batch_index, y, x), channel);
    for_each_channel([&](int i) { grad_sum[i] *= scale; });
    return grad_sum;
  });
}

/// Adapts ChannelVector to the Fragment interface of generic_ops.
struct GenericOpFragment : ChannelVector {
  static constexpr int size = channels_per_vector;

  NIGHTJAR_DEVICE static GenericOpFragment load(const Tensor& tensor, Index pixel, int channel) {
    return {ChannelVector::load(tensor, pixel, channel)};
  }

  NIGHTJAR_DEVICE static float load_scalar(const Tensor& tensor, Index pixel, int channel) {
    return load_element(tensor.data, tensor.dtype, pixel * tensor.pixel_stride + channel);
  }

  NIGHTJAR_DEVICE static GenericOpFragment exp(GenericOpFragment values) {
    for_each_channel([&](int i) { values[i] = clamped_exp(values[i]); });
    return values;
  }
};

/// Evaluates `op` at each output coordinate. Channels past the last are zeroed, so that they cannot report an overflow.
template <class Op>
NIGHTJAR_KERNEL(threads_per_block) generic_op_kernel(OutputWriter output, Op op, generic_ops::OperandTensors operands,
                                                     WriteMode write_mode) {
  output.write_pixels(write_mode, [&](int pixel, int channel) {
    const PixelCoord coord = output.pixel_indexer(pixel);
    const generic_ops::Coord element_coord{
        .batch_index = coord.batch_index, .y = coord.y, .x = coord.x, .channel = channel};
    ChannelVector values = generic_ops::bind_to_pixel<GenericOpFragment>(op, operands, element_coord)
                               .template compute<GenericOpFragment>(operands, element_coord);
    for_each_channel([&](int i) { values[i] = channel + i < output.tensor.c ? values[i] : 0; });
    return values;
  });
}

}  // namespace

void launch_generic_op(LaunchContext& context, const generic_ops::Op& op, const generic_ops::OperandTensors& operands,
                       WriteMode write_mode) {
  std::visit(
      [&]<class Op>(const Op& typed_op) {
        launch_over_output(context, "generic op", generic_op_kernel<Op>, operands.output, typed_op, operands,
                           write_mode);
      },
      op);
}

void launch_add_activate(LaunchContext& context, const Tensor& a, const Tensor& b, Activation activation,
                         const Tensor& output) {
  launch_over_output(context, "add and activation", add_activate_kernel, output, a, b, activation);
}

void launch_dropout(LaunchContext& context, const DropoutMask& mask, const Tensor& input, const Tensor& output,
                    WriteMode write_mode) {
  launch_over_output(context, "dropout", dropout_kernel, output, mask, input, write_mode);
}

void launch_max_pool(LaunchContext& context, const Window& window, const Tensor& input, const Tensor& output) {
  launch_over_output(context, "max pool",
                     is_vectorizable(input) ? max_pool_kernel<true, false> : max_pool_kernel<false, false>, output,
                     window, input);
}

void launch_max_pool_backward(LaunchContext& context, const Window& window, const Tensor& input, const Tensor& argmax,
                              const Tensor& grad_output, const Tensor& grad_input) {
  launch_over_output(context, "max pool argmax",
                     is_vectorizable(input) ? max_pool_kernel<true, true> : max_pool_kernel<false, true>, argmax,
                     window, input);
  const bool is_vectorized = is_vectorizable(argmax) && is_vectorizable(grad_output);
  launch_over_output(context, "max pool backward",
                     is_vectorized ? max_pool_backward_kernel<true> : max_pool_backward_kernel<false>, grad_input,
                     window, FastDivmod(window.stride), argmax, grad_output);
}

void launch_upsample(LaunchContext& context, float scale, const Tensor& input, const Tensor& output) {
  launch_over_output(context, "upsample", upsample_kernel, output, scale, input, output.w / input.w);
}

void launch_upsample_backward(LaunchContext& context, float scale, const Tensor& grad_output,
                              const Tensor& grad_input) {
  launch_over_output(context, "upsample backward", upsample_backward_kernel, grad_input, scale, grad_output,
                     grad_output.w / grad_input.w);
}

}  // namespace nightjar::cuda
