// Elementwise kernels on NHWC tensors, processed as [N * H * W, C] matrices.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/elementwise.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

/// output = activation(a + b), all [row_count, column_count]. A null input is treated as zeros.
void add_activate_rows(const float* a, Index a_stride, const float* b, Index b_stride, Activation activation,
                       float* output, Index output_stride, Index row_count, Index column_count) {
  if ((!a || a_stride == column_count) && (!b || b_stride == column_count) && output_stride == column_count) {
    column_count *= row_count;
    row_count = 1;
  }
  dispatch_activation(activation, [=](auto vector_activation) {
    // A tile is TileRows x TileVectors vectors. Rows that are two vectors wide are processed in pairs.
    const auto process_tile = [&]<int TileRows, int TileVectors>(Index row, Index c, int count) {
      const auto sums = VecArray<TileRows * TileVectors>::generate([&](int i) {
        const Index column = c + i % TileVectors * lane_count;
        const Vec a_value = a ? load(a + (row + i / TileVectors) * a_stride + column, count) : zeros();
        return b ? a_value + load(b + (row + i / TileVectors) * b_stride + column, count) : a_value;
      });
      const auto values = vector_activation.compute_value(sums);
      NIGHTJAR_UNROLL for (int i = 0; i < TileRows * TileVectors; ++i)
          store(values.vectors[i], output + (row + i / TileVectors) * output_stride + c + i % TileVectors * lane_count,
                count);
    };
    Index row = 0;
    for (; column_count == 2 * lane_count && row + 1 < row_count; row += 2)
      process_tile.template operator()<2, 2>(row, 0, lane_count);
    for (; row < row_count; ++row) {
      Index c = 0;
      for (; c + 4 * lane_count <= column_count; c += 4 * lane_count)
        process_tile.template operator()<1, 4>(row, c, lane_count);
      for (; c < column_count; c += lane_count)
        process_tile.template operator()<1, 1>(row, c, static_cast<int>(std::min<Index>(lane_count, column_count - c)));
    }
  });
}

}  // namespace

void apply_unfused_epilogue(const EpilogueArgs& epilogue, float* output, Index stride, int row_count,
                            int column_count) {
  const auto [activation, post_activation] = epilogue.activations;
  if (activation != Activation::linear)
    add_activate_rows(output, stride, nullptr, 0, activation, output, stride, row_count, column_count);
  if (epilogue.residual || post_activation != Activation::linear)
    add_activate_rows(output, stride, epilogue.residual, epilogue.residual_stride, post_activation, output, stride,
                      row_count, column_count);
}

void add_activate(CpuContext& context, const FloatTensor& a, const FloatTensor& b, Activation activation,
                  const FloatTensor& output) {
  context.parallel_for_ranges(output.get_pixel_count(), output.get_pixel_count() * output.c, [&](Range pixels) {
    add_activate_rows(a ? a.at(pixels.begin) : nullptr, a.pixel_stride, b ? b.at(pixels.begin) : nullptr,
                      b.pixel_stride, activation, output.at(pixels.begin), output.pixel_stride, pixels.size(),
                      output.c);
  });
}

void dropout(CpuContext& context, const DropoutMask& mask, const FloatTensor& input, const FloatTensor& output,
             WriteMode write_mode) {
  const bool is_contiguous = input.pixel_stride == input.c && output.pixel_stride == output.c;
  context.parallel_for_ranges(output.get_pixel_count(), output.get_pixel_count() * output.c, [&](Range pixels) {
    const DropoutMask local_mask = mask;
    const std::uint32_t key = local_mask.get_key();
    const Index row_count = is_contiguous ? 1 : pixels.size();
    const Index column_count = Index{pixels.size()} * output.c / row_count;
    for (Index pixel = pixels.begin; pixel < pixels.begin + row_count; ++pixel) {
      const float* src = input.at(pixel);
      float* dst = output.at(pixel);
      const auto first_index = static_cast<std::uint32_t>(pixel * output.c);
      // The compiler auto-vectorizes both loops, including the mask's hash function.
      if (write_mode == WriteMode::accumulate) {
        for (Index i = 0; i < column_count; ++i) dst[i] += src[i] * local_mask.get_multiplier(key, first_index + i);
      } else {
        for (Index i = 0; i < column_count; ++i) dst[i] = src[i] * local_mask.get_multiplier(key, first_index + i);
      }
    }
  });
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
