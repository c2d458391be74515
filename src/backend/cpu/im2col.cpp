// im2col for FP32 and u8 tensors.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/im2col.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

/// Copies `count` elements. It stores whole vectors, so it may write up to one vector past dst + count.
template <class Element>
HWY_INLINE void copy_vectors(const Element* src, Element* dst, int count) {
  for (int i = 0; i < count; i += lane_count_of<Element>) store(load(src + i, count - i), dst + i);
}

/// Bytes are copied with one 16-byte move.
template <class Element>
HWY_INLINE void copy_three_rgb_pixels(const Element* src, Element* dst) {
  std::memcpy(dst, src, std::max<std::size_t>(9 * sizeof(Element), 16));
}

template <class Element, DataType Type>
HWY_INLINE void copy_border_window(const Window& window, const TypedTensor<Element, Type>& input, Element padding_value,
                                   int batch_index, int top, int x, Element* dst) {
  for (int ky = 0; ky < window.size; ++ky)
    for (int kx = 0; kx < window.size; ++kx, dst += input.c) {
      if (const int row = top + ky * window.dilation; input.contains(row, window.get_input_index(x, kx))) {
        copy_vectors(input.at(batch_index, row, window.get_input_index(x, kx)), dst, input.c);
      } else {
        for (int i = 0; i < input.c; i += lane_count_of<Element>)
          store(hn::Set(hn::ScalableTag<Element>(), padding_value), dst + i);
      }
    }
}

template <class Element, DataType Type>
void copy_windows(const Window window, int top_halo_rows, const TypedTensor<Element, Type> input, Element padding_value,
                  const Tensor& output, Range pixels, Element* dst, Index dst_stride) {
  const int width = output.w;
  const int height = output.h;
  // If the pixels of a kernel row are contiguous, as in a first layer, they are copied together.
  const int pixels_per_copy = window.dilation == 1 && input.pixel_stride == input.c ? window.size : 1;
  const int copy_count = pixels_per_copy * input.c;
  const Index column_stride = Index{window.dilation} * input.pixel_stride;
  const Index row_stride = column_stride * input.w;

  // The windows of the output columns in [interior_begin, interior_end) need no horizontal padding.
  const int interior_begin = ceil_div(std::max(window.pad_begin, 0), window.stride);
  const int interior_end = ceil_div(std::max(input.w - window.get_input_index(0, window.size - 1), 0), window.stride);

  for (Index pixel = pixels.begin; pixel < pixels.end;) {
    const int batch_index = static_cast<int>(pixel / width / height);
    const int top = window.get_input_index(static_cast<int>(pixel / width % height), 0) + top_halo_rows;
    const int x_begin = static_cast<int>(pixel % width);
    const int x_end = static_cast<int>(std::min<Index>(width, x_begin + pixels.end - pixel));
    const bool is_interior_row = top >= 0 && top + (window.size - 1) * window.dilation < input.h;
    pixel += x_end - x_begin;
    int x = x_begin;
    const auto copy_interior_windows = [&](const auto& copy_window) {
      const Element* src = input.at(batch_index, top, window.get_input_index(x, 0));
      for (const int x_stop = std::min(x_end, interior_end); x < x_stop; ++x, dst += dst_stride) {
        copy_window(src, dst);
        src += Index{window.stride} * input.pixel_stride;
      }
    };
    while (x < x_end) {
      if (!is_interior_row || x < interior_begin || x >= interior_end) {
        copy_border_window(window, input, padding_value, batch_index, top, x++, dst);
        dst += dst_stride;
      } else if (pixels_per_copy == 3 && copy_count == 9) {
        copy_interior_windows([&](const Element* window_src, Element* window_dst) {
          NIGHTJAR_UNROLL for (Index ky = 0; ky < 3; ++ky)
              copy_three_rgb_pixels(window_src + ky * row_stride, window_dst + ky * 9);
        });
      } else {
        copy_interior_windows([&](const Element* window_src, Element* window_dst) {
          for (int ky = 0; ky < window.size; ++ky)
            for (int kx = 0; kx < window.size; kx += pixels_per_copy, window_dst += copy_count)
              copy_vectors(window_src + ky * row_stride + kx * column_stride, window_dst, copy_count);
        });
      }
    }
  }
}

}  // namespace

void im2col(const ConvProblem& conv, int group, Range pixels, float* dst, Index dst_stride) {
  const int channel_count = conv.get_channels_per_group();
  copy_windows(conv.get_window(), conv.top_halo_rows,
               FloatTensor(conv.input.slice_channels(group * channel_count, channel_count)), 0.F, conv.output, pixels,
               dst, dst_stride);
}

void im2col(const Window& window, const ByteTensor& input, std::uint8_t padding_value, const Tensor& output,
            Range pixels, std::uint8_t* dst, Index dst_stride) {
  copy_windows(window, /*top_halo_rows=*/0, input, padding_value, output, pixels, dst, dst_stride);
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
