// Depthwise dgrad (for strides above 1) and wgrad on NHWC tensors, vectorized over channels. Stride-1 dgrad runs as a
// forward convolution instead.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/depthwise_backward.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

/// Adjacent output pixels that are processed together, so that each input vector is loaded once for all of them.
constexpr int tile_width = register_count == 32 ? 10 : 5;

/// Calls visit(i, kx, input vector) for each output pixel x + i of the tile and each kernel column kx that is not in
/// the padding. `input_row` points to the current channel of the row's first pixel.
template <class WindowShape, class Visit>
HWY_INLINE void for_each_input(const Window& window, const FloatTensor& input, const float* input_row, int x,
                               const Visit& visit) {
  const int left = window.get_input_index(x, 0);
  if constexpr (WindowShape::size == 0) {
    for (int kx = 0; kx < window.size; ++kx) {
      NIGHTJAR_UNROLL for (int i = 0; i < tile_width; ++i) {
        const int column = window.get_input_index(x + i, kx);
        if (column >= 0 && column < input.w) visit(i, kx, load(input_row + Index{column} * input.pixel_stride));
      }
    }
  } else {
    NIGHTJAR_UNROLL for (int offset = 0; offset < (tile_width - 1) * WindowShape::stride + WindowShape::size;
                         ++offset) {
      if (static_cast<unsigned>(left + offset) >= static_cast<unsigned>(input.w)) continue;
      const Vec value = load(input_row + Index{left + offset} * input.pixel_stride);
      NIGHTJAR_UNROLL for (int kx = 0; kx < WindowShape::size; ++kx) {
        const int i = (offset - kx) / WindowShape::stride;
        if (offset >= kx && (offset - kx) % WindowShape::stride == 0 && i < tile_width) visit(i, kx, value);
      }
    }
  }
}

Index get_packed_weight_floats(const ConvProblem& conv) { return get_depthwise_algorithm().get_packed_floats(conv); }
/// The work estimate for choose_task_count(), which counts four multiply-adds as one float of memory traffic.
Index estimate_work_floats(const ConvProblem& conv) {
  return conv.output.get_pixel_count() * get_packed_weight_floats(conv) / 4;
}

/// Adds the weight gradient of output row `y` to `partial` [C / lane_count, kernel_index, lane].
template <class WindowShape>
[[gnu::flatten]] void accumulate_wgrad_row(const ConvProblem conv, int batch_index, int y, float* partial) {
  const Window& window = conv.get_window();
  const FloatTensor& input = conv.input;
  const FloatTensor& grad_output = conv.output;
  const int kernel_size = WindowShape::size > 0 ? WindowShape::size : window.size;
  for (int x = 0; x < grad_output.w; x += tile_width)
    for (int c = 0; c < input.c; c += lane_count) {
      Vec grads[tile_width];
      NIGHTJAR_UNROLL for (int i = 0; i < tile_width; ++i) grads[i] =
          x + i < grad_output.w ? load(grad_output.at(batch_index, y, x + i) + c) : zeros();
      for (int ky = 0; ky < kernel_size; ++ky) {
        if (!input.contains(window.get_input_index(y, ky), 0)) continue;
        float* partial_row = partial + (Index{c} * kernel_size + Index{ky} * lane_count) * kernel_size;
        Vec accumulators[WindowShape::size + 1];
        NIGHTJAR_UNROLL for (Vec& accumulator : accumulators) accumulator = zeros();
        for_each_input<WindowShape>(window, input, input.at(batch_index, window.get_input_index(y, ky), 0) + c, x,
                                    [&](int i, int kx, Vec value) {
                                      if constexpr (WindowShape::size > 0) {
                                        accumulators[kx] = hn::MulAdd(value, grads[i], accumulators[kx]);
                                      } else {
                                        store(hn::MulAdd(value, grads[i], load(partial_row + kx * lane_count)),
                                              partial_row + kx * lane_count);
                                      }
                                    });
        NIGHTJAR_UNROLL for (int kx = 0; kx < WindowShape::size; ++kx)
            store(load(partial_row + kx * lane_count) + accumulators[kx], partial_row + kx * lane_count);
      }
    }
}

/// Adds the gradient of input row `y`, for the vector of channels at `c`, to `accumulators` [W, lane_count].
void accumulate_dgrad_row(const ConvProblem& conv, const float* weights, int batch_index, int y, int c,
                          float* accumulators) {
  const Window window = conv.get_window();
  const FloatTensor grad_output = conv.output;
  for (int ky = 0; ky < window.size; ++ky) {
    const int scaled_output_y = y - window.get_input_index(0, ky);
    if (scaled_output_y < 0 || scaled_output_y % window.stride != 0 || scaled_output_y / window.stride >= grad_output.h)
      continue;
    const float* grad_output_row = grad_output.at(batch_index, scaled_output_y / window.stride, 0) + c;
    for (int kx = 0; kx < window.size; ++kx) {
      const Vec weight = load(weights + Index{ky * window.size + kx} * lane_count);
      const int x_begin = ceil_div(std::max(0, -window.get_input_index(0, kx)), window.stride);
      const int x_end =
          std::min(grad_output.w, ceil_div(std::max(0, conv.input.w - window.get_input_index(0, kx)), window.stride));
      for (int x = x_begin; x < x_end; ++x) {
        float* accumulator = accumulators + Index{window.get_input_index(x, kx)} * lane_count;
        store(hn::MulAdd(weight, load(grad_output_row + Index{x} * grad_output.pixel_stride), load(accumulator)),
              accumulator);
      }
    }
  }
}

}  // namespace

void depthwise_dgrad(CpuContext& context, const ConvProblem& conv, const float* weights, WriteMode write_mode) {
  float* packed_weights = context.get_workspace(get_packed_weight_floats(conv));
  get_depthwise_algorithm().pack_weights(context, conv, WeightView::make_forward(conv, weights, nullptr),
                                         packed_weights);
  const Index row_count = Index{conv.input.n} * conv.input.h;
  const int task_count = context.choose_task_count(row_count, estimate_work_floats(conv));
  context.parallel_for(task_count, Index{conv.input.w} * lane_count, [&](int task, float* accumulators) {
    const FloatTensor grad_input = conv.input;
    const Range task_rows = Range::get_partition(row_count, task_count, task);
    for (Index row = task_rows.begin; row < task_rows.end; ++row)
      for (int c = 0; c < grad_input.c; c += lane_count) {
        float* grad_input_row = grad_input.at(row * grad_input.w) + c;
        for (Index x = 0; x < grad_input.w; ++x)
          store(write_mode == WriteMode::accumulate
                    ? load(grad_input_row + x * grad_input.pixel_stride, grad_input.c - c)
                    : zeros(),
                accumulators + x * lane_count);
        accumulate_dgrad_row(conv, packed_weights + Index{c} * conv.get_window().get_kernel_area(),
                             static_cast<int>(row / grad_input.h), static_cast<int>(row % grad_input.h), c,
                             accumulators);
        for (Index x = 0; x < grad_input.w; ++x)
          store(load(accumulators + x * lane_count), grad_input_row + x * grad_input.pixel_stride, grad_input.c - c);
      }
  });
}

void depthwise_wgrad(CpuContext& context, const ConvProblem& conv, float* grad_weight) {
  const int height = conv.output.h;
  const int kernel_area = conv.get_window().get_kernel_area();
  const Index packed_floats = get_packed_weight_floats(conv);
  const int split_count = context.choose_task_count(Index{conv.output.n} * height, estimate_work_floats(conv));
  float* partials = context.get_workspace(split_count * packed_floats);
  context.parallel_for(split_count, [&](int split) {
    std::fill_n(partials + split * packed_floats, packed_floats, 0.F);
    const Range rows = Range::get_partition(Index{conv.output.n} * height, split_count, split);
    dispatch_window(conv.get_window(), [&]<class WindowShape>(WindowShape) {
      for (int row = static_cast<int>(rows.begin); row < rows.end; ++row)
        accumulate_wgrad_row<WindowShape>(conv, row / height, row % height, partials + split * packed_floats);
    });
  });
  for (int split = 1; split < split_count; ++split)
    for (Index i = 0; i < packed_floats; i += lane_count)
      store(load(partials + i) + load(partials + split * packed_floats + i), partials + i);
  for (Index c = 0; c < conv.input.c; ++c)
    for (int kernel_index = 0; kernel_index < kernel_area; ++kernel_index)
      grad_weight[c * kernel_area + kernel_index] +=
          partials[(c / lane_count * kernel_area + kernel_index) * lane_count + c % lane_count];
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
