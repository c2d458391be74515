// Max pooling and nearest-neighbor upsampling on NHWC tensors, vectorized over channels; bilinear input resizing.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/resample.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

/// The half-open bounds of the window of output pixel (y, x), clipped to the input.
struct WindowBounds {
  int top, bottom, left, right;

  WindowBounds(const Window& window, const Tensor& input, int y, int x)
      : top(std::max(0, window.get_input_index(y, 0))),
        bottom(std::min(input.h, window.get_input_index(y, window.size))),
        left(std::max(0, window.get_input_index(x, 0))),
        right(std::min(input.w, window.get_input_index(x, window.size))) {}
};

/// The lane-wise maximum of `count` vectors that are `stride` elements apart.
template <class Element>
HWY_INLINE auto reduce_max(const Element* src, Index stride, int count) {
  auto maximum = hn::Set(hn::ScalableTag<Element>(), std::numeric_limits<Element>::lowest());
  for (int i = 0; i < count; ++i) maximum = hn::Max(maximum, load(src + i * stride));
  return maximum;
}

/// Computes output row `y` for a 2x2 window. At an edge, the clipped window's pixels are repeated.
template <class Element, DataType Type>
void pool_row_2x2(const Window window, const TypedTensor<Element, Type> input, int batch_index, int y,
                  const TypedTensor<Element, Type> output) {
  for (int x = 0; x < output.w; ++x) {
    const WindowBounds bounds(window, input, y, x);
    const Element* top = input.at(batch_index, bounds.top, bounds.left);
    const Element* bottom = input.at(batch_index, bounds.bottom - 1, bounds.left);
    const Index right = Index{bounds.right - 1 - bounds.left} * input.pixel_stride;
    Element* dst = output.at(batch_index, y, x);
    for (int c = 0; c < input.c; c += lane_count_of<Element>)
      store(hn::Max(hn::Max(load(top + c), load(bottom + c)), hn::Max(load(top + right + c), load(bottom + right + c))),
            dst + c, input.c - c);
  }
}

// Separable: a vertical maximum, then a horizontal one. An n x n window needs 2n loads per output instead of n * n.
template <class Element, DataType Type>
void pool_maxima(CpuContext& context, const Window& window, const TypedTensor<Element, Type>& input,
                 const TypedTensor<Element, Type>& output) {
  const Index row_count = Index{output.n} * output.h;
  const int task_count = context.choose_task_count(
      row_count, (input.get_pixel_count() + output.get_pixel_count() * window.size) * input.c);
  const int padded_channels = round_up(input.c, lane_count_of<Element>);
  context.parallel_for(task_count, Index{input.w} * padded_channels, [=](int task, float* scratch) {
    auto* column_maxima = reinterpret_cast<Element*>(scratch);
    const Range task_rows = Range::get_partition(row_count, task_count, task);
    for (int row = static_cast<int>(task_rows.begin); row < task_rows.end; ++row) {
      const int y = row % output.h;
      if (window.size == 2 && window.pad_begin == 0) {
        pool_row_2x2(window, input, row / output.h, y, output);
        continue;
      }
      const WindowBounds row_bounds(window, input, y, 0);
      for (int x = 0; x < input.w; ++x)
        for (int c = 0; c < input.c; c += lane_count_of<Element>)
          store(reduce_max(input.at(row / output.h, row_bounds.top, x) + c, Index{input.w} * input.pixel_stride,
                           row_bounds.bottom - row_bounds.top),
                column_maxima + Index{x} * padded_channels + c);
      for (int x = 0; x < output.w; ++x) {
        const WindowBounds bounds(window, input, y, x);
        for (int c = 0; c < input.c; c += lane_count_of<Element>)
          store(reduce_max(column_maxima + Index{bounds.left} * padded_channels + c, padded_channels,
                           bounds.right - bounds.left),
                output.at(Index{row} * output.w + x) + c, input.c - c);
      }
    }
  });
}

template <class Element, DataType Type>
void repeat_pixels(CpuContext& context, float scale, const TypedTensor<Element, Type>& input,
                   const TypedTensor<Element, Type>& output) {
  const int stride = output.w / input.w;
  context.parallel_for_ranges(Index{output.n} * output.h, output.get_pixel_count() * output.c, [=](Range rows) {
    for (Index row = rows.begin; row < rows.end; ++row)
      for (int x = 0; x < output.w; ++x) {
        const Element* src = input.at(row / stride * input.w + x / stride);
        for (int c = 0; c < input.c; c += lane_count_of<Element>) {
          auto values = load(src + c);
          if constexpr (Type == DataType::f32) values *= splat(scale);
          store(values, output.at(row * output.w + x) + c, input.c - c);
        }
      }
  });
}

}  // namespace

int resize_leading_rgb_pixels([[maybe_unused]] const ResizeRowParams& row) {
#if HWY_TARGET != HWY_SCALAR
  const ImageView image = row.image;
  const int width = static_cast<int>(row.x_coefficients.size());
  if (image.c != 3 || row.pixel_stride != 3) return 0;
  float* output = row.output;
  if (image.is_float) {
    if (!row.is_same_size || image.x_stride != 1) return 0;
    const float* src = static_cast<const float*>(image.data) + row.y_coefficients.low_index * image.y_stride;
    for (Index x = 0; x + lane_count <= width; x += lane_count)
      hn::StoreInterleaved3(load(src + x), load(src + image.c_stride + x), load(src + 2 * image.c_stride + x),
                            float_tag, output + 3 * x);
    return width / lane_count * lane_count;
  }
  if (std::abs(image.c_stride) != 1 || image.x_stride < 3) return 0;
  const bool is_bgr = image.c_stride < 0;
  const auto* image_data = static_cast<const std::uint8_t*>(image.data) - (is_bgr ? 2 : 0);
  const std::uint8_t* upper_row = image_data + row.y_coefficients.low_index * image.y_stride;
  const std::uint8_t* lower_row = image_data + row.y_coefficients.high_index * image.y_stride;
  const auto load_bytes_as_float = [](auto tag, const std::uint8_t* bytes) {
    return hn::ConvertTo(tag, hn::PromoteTo(hn::RebindToSigned<decltype(tag)>(),
                                            hn::LoadU(hn::Rebind<std::uint8_t, decltype(tag)>(), bytes)));
  };
  const float byte_scale = normalize_pixel_value(std::uint8_t{1});
  if (row.is_same_size && image.x_stride == 3) {
    const int pixel_count = width / lane_count * lane_count;
    const auto load_normalized = [&](const std::uint8_t* bytes) {
      return load_bytes_as_float(float_tag, bytes) * splat(byte_scale);
    };
    for (Index i = 0; i < 3 * pixel_count; i += lane_count) store(load_normalized(upper_row + i), output + i);
    for (Index i = 0; is_bgr && i < 3 * pixel_count; i += 3 * lane_count) {
      Vec blue;
      Vec green;
      Vec red;
      hn::LoadInterleaved3(float_tag, output + i, blue, green, red);
      hn::StoreInterleaved3(red, green, blue, float_tag, output + i);
    }
    return pixel_count;
  }
  // Loads and stores four values per three-channel pixel, so it stops before the row's last source or output pixel.
  const hn::CappedTag<float, 4> float4_tag;
  const auto upper_weight = hn::Set(float4_tag, row.y_coefficients.low_weight * byte_scale);
  const auto lower_weight = hn::Set(float4_tag, row.y_coefficients.high_weight * byte_scale);
  const auto interpolate_column = [&](Index x) {
    return hn::MulAdd(load_bytes_as_float(float4_tag, upper_row + x * image.x_stride), upper_weight,
                      load_bytes_as_float(float4_tag, lower_row + x * image.x_stride) * lower_weight);
  };
  const LerpCoefficients* column_weights = row.x_coefficients.data();
  const auto rgb_shuffle = hn::SetTableIndices(float4_tag, std::array{is_bgr ? 2 : 0, 1, is_bgr ? 0 : 2, 3}.data());
  int x = 0;
  for (; x < width - 1 && column_weights[x].high_index < image.w - 1; ++x) {
    const auto pixel = hn::MulAdd(
        interpolate_column(column_weights[x].low_index), hn::Set(float4_tag, column_weights[x].low_weight),
        interpolate_column(column_weights[x].high_index) * hn::Set(float4_tag, column_weights[x].high_weight));
    hn::StoreU(hn::TableLookupLanes(pixel, rgb_shuffle), float4_tag, output + Index{3} * x);
  }
  return x;
#else
  return 0;
#endif
}

void max_pool(CpuContext& context, const Window& window, const Tensor& input, const Tensor& output) {
  if (input.dtype == DataType::u8) return pool_maxima(context, window, ByteTensor(input), ByteTensor(output));
  pool_maxima(context, window, FloatTensor(input), FloatTensor(output));
}

// Windows may overlap, so tasks are partitioned by image and channel. Partitioning by row would race on grad_input.
void max_pool_backward(CpuContext& context, const Window& window, const FloatTensor& input, const FloatTensor& output,
                       const FloatTensor& grad_output, const FloatTensor& grad_input) {
  const int channel_block_count =
      std::min(ceil_div(input.c, cache_line_floats), ceil_div(2 * context.get_thread_count(), input.n));
  context.parallel_for(input.n * channel_block_count, [=](int task) {
    const int batch_index = task / channel_block_count;
    const Range channels =
        Range::get_partition(input.c, channel_block_count, task % channel_block_count, cache_line_floats);
    for (int y = 0; y < output.h; ++y)
      for (int x = 0; x < output.w; ++x) {
        const WindowBounds bounds(window, input, y, x);
        for (int c = static_cast<int>(channels.begin); c < channels.end; c += lane_count) {
          const Vec maximum = load(output.at(batch_index, y, x) + c);
          Vec grad = load(grad_output.at(batch_index, y, x) + c, input.c - c);
          for (int input_y = bounds.top; input_y < bounds.bottom; ++input_y)
            for (int input_x = bounds.left; input_x < bounds.right; ++input_x) {
              const auto is_maximum = load(input.at(batch_index, input_y, input_x) + c) == maximum;
              float* dst = grad_input.at(batch_index, input_y, input_x) + c;
              store(load(dst, input.c - c) + hn::IfThenElseZero(is_maximum, grad), dst, input.c - c);
              grad = hn::IfThenZeroElse(is_maximum, grad);
            }
        }
      }
  });
}

void upsample(CpuContext& context, float scale, const Tensor& input, const Tensor& output) {
  if (input.dtype == DataType::u8) return repeat_pixels(context, scale, ByteTensor(input), ByteTensor(output));
  repeat_pixels(context, scale, FloatTensor(input), FloatTensor(output));
}

void upsample_backward(CpuContext& context, float scale, const FloatTensor& grad_output,
                       const FloatTensor& grad_input) {
  const int stride = grad_output.w / grad_input.w;
  const int channel_count = grad_input.c;
  context.parallel_for_ranges(
      Index{grad_input.n} * grad_input.h, grad_output.get_pixel_count() * channel_count, [=](Range rows) {
        for (Index row = rows.begin * stride; row < rows.end * stride; ++row)
          for (int x = 0; x < grad_output.w; ++x) {
            const float* src = grad_output.at(row * grad_output.w + x);
            float* dst = grad_input.at(row / stride * grad_input.w + x / stride);
            for (int c = 0; c < channel_count; c += lane_count)
              store(hn::MulAdd(load(src + c, channel_count - c), splat(scale), load(dst + c, channel_count - c)),
                    dst + c, channel_count - c);
          }
      });
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
