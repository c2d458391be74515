// Depthwise convolution on NHWC tensors, vectorized over channels.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/depthwise.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

Index get_depthwise_packed_floats(const ConvProblem& conv) {
  return Index{round_up(conv.input.c, lane_count)} * conv.get_window().get_kernel_area();
}

/// Writes [C / lane_count, kernel_index, lane], zero-padded.
void pack_depthwise_weights(CpuContext& /*context*/, const ConvProblem& conv, const WeightView& weights,
                            float* packed_weights) {
  for (int first_channel = 0; first_channel < conv.input.c; first_channel += lane_count)
    for (int kernel_index = 0; kernel_index < conv.get_window().get_kernel_area(); ++kernel_index)
      for (int c = first_channel; c < first_channel + lane_count; ++c)
        *packed_weights++ = c < conv.input.c ? weights.at(c, 0, 0, kernel_index) : 0;
}

/// Applies the fused epilogue and stores consecutive pixels of an output row, for one vector of channels.
struct RowWriter {
  float* dst;
  const float* residual;
  Index stride, residual_stride;
  int remaining_channels;
  Vec bias, negative_slope;

  RowWriter(const FloatTensor& output, const EpilogueArgs& epilogue, int c)
      : dst(output.at(0) + c),
        residual(epilogue.is_fusable() && epilogue.residual ? epilogue.residual + c : nullptr),
        stride(output.pixel_stride),
        residual_stride(epilogue.residual_stride),
        remaining_channels(output.c - c),
        bias(epilogue.biases ? load(epilogue.biases + c) : zeros()),
        negative_slope(splat(epilogue.get_negative_slope())) {}

  /// Whether store_next_plain() may replace store_next().
  [[nodiscard]] bool is_plain() const { return !residual && remaining_channels >= lane_count; }

  HWY_INLINE void store_next_plain(Vec accumulator) {
    store(leaky_relu(accumulator, negative_slope), dst);
    dst += stride;
  }

  HWY_INLINE void store_next(Vec accumulator) {
    accumulator = leaky_relu(accumulator, negative_slope);
    if (HWY_UNLIKELY(residual)) {
      accumulator += load(residual, remaining_channels);
      residual += residual_stride;
    }
    store(accumulator, dst, remaining_channels);
    dst += stride;
  }
};

/// Sliding-window kernel for one output row. Each input vector is loaded once, and accumulated into every output whose
/// window contains it.
template <int Size, int Stride>
[[gnu::flatten]] void convolve_row_static(int padding, const FloatTensor input, int ring_height,
                                          const float* packed_weights, int y, const FloatTensor output,
                                          const EpilogueArgs epilogue) {
  // The number of later outputs whose windows overlap the current one. accumulators[i] belongs to output x + i.
  constexpr int lookahead = (Size - 1) / Stride;
  static constexpr std::array<float, Index{Size} * lane_count> zero_weights{};
  // A padding row reads the nearest input row, with zero weights.
  const int top = y * Stride - padding;
  const float* input_rows[Size];
  NIGHTJAR_UNROLL for (int ky = 0; ky < Size; ++ky) {
    const bool is_all_padding = top + Size <= 0 || top >= input.h;
    input_rows[ky] = is_all_padding ? nullptr : input.at(0, std::clamp(top + ky, 0, input.h - 1) % ring_height, 0);
  }
  const unsigned width = input_rows[0] ? input.w : 0;
  for (int c = 0; c < output.c; c += lane_count, packed_weights += Index{Size} * Size * lane_count) {
    Vec weights[Size][Size];
    NIGHTJAR_UNROLL for (int ky = 0; ky < Size; ++ky) {
      const float* row_weights =
          input.contains(top + ky, 0) ? packed_weights + Index{ky} * Size * lane_count : zero_weights.data();
      NIGHTJAR_UNROLL for (int kx = 0; kx < Size; ++kx) weights[ky][kx] = load(row_weights + Index{kx} * lane_count);
    }
    RowWriter writer(output, epilogue, c);
    Vec accumulators[lookahead + 1];
    NIGHTJAR_UNROLL for (Vec& accumulator : accumulators) accumulator = writer.bias;
    int column = Size - Stride - lookahead * Stride - padding;
    Index offset = Index{column} * input.pixel_stride + c;
    // Consumes the next Stride input columns, and returns the output that they complete.
    const auto advance_window = [&](bool may_be_padding) {
      NIGHTJAR_UNROLL for (int oldest_kx = Size - Stride; oldest_kx < Size;
                           ++oldest_kx, ++column, offset += input.pixel_stride) {
        if (const auto unsigned_column = static_cast<unsigned>(column);
            may_be_padding && HWY_UNLIKELY(unsigned_column >= width))
          continue;
        NIGHTJAR_UNROLL for (int ky = 0; ky < Size; ++ky) {
          const Vec value = load(input_rows[ky] + offset);
          NIGHTJAR_UNROLL for (int i = 0; i * Stride <= oldest_kx; ++i) accumulators[i] =
              hn::MulAdd(value, weights[ky][oldest_kx - i * Stride], accumulators[i]);
        }
      }
      const Vec completed = accumulators[0];
      NIGHTJAR_UNROLL for (int i = 0; i < lookahead; ++i) accumulators[i] = accumulators[i + 1];
      accumulators[lookahead] = writer.bias;
      return completed;
    };
    NIGHTJAR_UNROLL for (int i = 0; i < lookahead; ++i) advance_window(/*may_be_padding=*/true);
    // The interior loop has no branches, and is unrolled until the accumulators are back in their registers.
    const int interior_count =
        writer.is_plain() && column >= 0 ? std::min(output.w, (static_cast<int>(width) - column) / Stride) : 0;
    int x = 0;
    for (; x + lookahead < interior_count; x += lookahead + 1) {
      NIGHTJAR_UNROLL for (int i = 0; i <= lookahead; ++i) {
        writer.store_next_plain(advance_window(/*may_be_padding=*/false));
        offset = prevent_optimization(offset);
      }
    }
    for (; x < output.w; ++x) writer.store_next(advance_window(/*may_be_padding=*/true));
  }
}

void convolve_row_generic(const Window& window, const FloatTensor& input, int ring_height, const float* packed_weights,
                          int y, const FloatTensor& output, const EpilogueArgs& epilogue) {
  for (int c = 0; c < output.c; c += lane_count, packed_weights += Index{window.get_kernel_area()} * lane_count) {
    RowWriter writer(output, epilogue, c);
    for (int x = 0; x < output.w; ++x) {
      Vec accumulator = writer.bias;
      for (int ky = 0; ky < window.size; ++ky) {
        if (!input.contains(window.get_input_index(y, ky), 0)) continue;
        const float* input_row = input.at(0, window.get_input_index(y, ky) % ring_height, 0) + c;
        Vec row_sum = zeros();
        for (int kx = 0; kx < window.size; ++kx)
          if (input.contains(0, window.get_input_index(x, kx)))
            row_sum = hn::MulAdd(load(input_row + Index{window.get_input_index(x, kx)} * input.pixel_stride),
                                 load(packed_weights + Index{ky * window.size + kx} * lane_count), row_sum);
        accumulator += row_sum;
      }
      writer.store_next(accumulator);
    }
  }
}

void run_depthwise_conv(CpuContext& context, const ConvProblem& conv, const float* packed_weights,
                        const EpilogueArgs& epilogue) {
  const FloatTensor& output = conv.output;
  context.parallel_for_ranges(
      Index{output.n} * output.h, output.get_pixel_count() * get_depthwise_packed_floats(conv) / 4, [&](Range rows) {
        FloatTensor output_row = output;
        for (int i = static_cast<int>(rows.begin); i < rows.end; ++i) {
          output_row.data = output.at(Index{i} * output.w);
          depthwise_conv_row(conv.get_window(), conv.input.slice_batch(i / output.h, 1), conv.input.h, packed_weights,
                             i % output.h, output_row, epilogue.offset_by(Index{i} * output.w, 0));
        }
      });
}

}  // namespace

void depthwise_conv_row(const Window& window, const FloatTensor& input, int ring_height, const float* packed_weights,
                        int y, const FloatTensor& output, const EpilogueArgs& epilogue) {
  dispatch_window(window, [&]<class WindowShape>(WindowShape) {
    if constexpr (WindowShape::size > 0) {
      convolve_row_static<WindowShape::size, WindowShape::stride>(window.pad_begin, input, ring_height, packed_weights,
                                                                  y, output, epilogue);
    } else {
      convolve_row_generic(window, input, ring_height, packed_weights, y, output, epilogue);
    }
  });
  if (!epilogue.is_fusable()) apply_unfused_epilogue(epilogue, output.at(0), output.pixel_stride, output.w, output.c);
}

CpuConvAlgorithm get_depthwise_algorithm() {
  return {.get_packed_floats = get_depthwise_packed_floats,
          .pack_weights = pack_depthwise_weights,
          .run = run_depthwise_conv};
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
