// INT8 convolution as im2col + GEMM, with M = output pixels, N = filters and K = kernel area x channels.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/int8_gemm_conv.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/int8-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
#if HWY_TARGET != HWY_SCALAR
namespace {

class Int8GemmConv final : public Int8ConvAlgorithm {
 public:
  /// Packs the weights as [panel, word along K, filter in the panel], zero-padded.
  Int8GemmConv(CpuContext& context, const Int8ConvProblem& conv, std::span<const std::int8_t> weights, IntegerGemm gemm)
      : Int8ConvAlgorithm(/*factor=*/1, gemm.a_zero_point),
        gemm_(gemm),
        k_words_(round_up(ceil_div(conv.get_gemm_k(), values_per_word), gemm.k_granularity)) {
    const int panel_count = ceil_div(conv.output.c, integer_panel_width);
    const Index panel_words = Index{k_words_} * integer_panel_width;
    const Index k = conv.get_gemm_k();
    packed_weights_ = storage_.reserve<std::int32_t>(panel_count * panel_words);
    context.parallel_for(panel_count, [&](int panel) {
      std::int32_t* dst = packed_weights_ + panel * panel_words;
      std::fill_n(dst, panel_words, 0);
      const int first_filter = panel * integer_panel_width;
      for (int column = 0; column < std::min(integer_panel_width, conv.output.c - first_filter); ++column) {
        const std::int8_t* src = &weights[(first_filter + column) * k];
        std::int32_t* word = dst + column;
        for (Index i = 0; i < k / values_per_word; ++i, src += values_per_word, word += integer_panel_width)
          std::memcpy(word, src, values_per_word);
        std::memcpy(word, src, k % values_per_word);
      }
    });
  }

  void run(CpuContext& context, const Int8ConvProblem& conv, const Int8Epilogue& epilogue) const override {
    const Index m = conv.output.get_pixel_count();
    const int filter_count = conv.output.c;
    const int block_count = ceil_div(filter_count, filter_block_width);
    const bool needs_im2col = !ConvGeometry{.window = conv.window}.is_pointwise();
    const GemmPartition partition(context.get_thread_count(),
                                  {.m = m, .n = filter_count, .panel_count = block_count, .tile_m = row_granularity},
                                  /*max_block_m=*/Index{16} * rows_per_gemm, TaskSplit::rows);
    // An odd number of cache lines, so that the rows map to different cache sets.
    const Index row_bytes = Index{k_words_} * values_per_word;
    const Index im2col_stride = row_bytes < 128 ? row_bytes : round_up<Index>(row_bytes, 128) + 64;
    constexpr Index accumulator_words = Index{rows_per_gemm} * filter_block_width;
    const Index block_words = Index{k_words_} * filter_block_width;

    const auto run_task = [&](const GemmTask& task, float* scratch) {
      auto* accumulators = reinterpret_cast<std::int32_t*>(scratch);
      auto* im2col_buffer = reinterpret_cast<std::uint8_t*>(scratch + accumulator_words);
      const Range pixels = task.rows;
      const Range blocks = task.panels;
      for (Index first_pixel = pixels.begin; first_pixel < pixels.end; first_pixel += rows_per_gemm) {
        const Range rows{.begin = first_pixel, .end = std::min(pixels.end, first_pixel + rows_per_gemm)};
        if (needs_im2col)
          im2col(conv.window, conv.input, conv.padding_value, conv.output, rows, im2col_buffer, im2col_stride);
        for (Index block = blocks.begin; block < blocks.end; ++block) {
          const int first_filter = static_cast<int>(block) * filter_block_width;
          const std::int32_t* weights = packed_weights_ + block * block_words;
          const bool is_next_block_cold = first_pixel == pixels.begin && block + 1 < blocks.end;
          gemm_.run({.a = reinterpret_cast<const std::byte*>(needs_im2col ? im2col_buffer : conv.input.at(first_pixel)),
                     .a_stride = needs_im2col ? im2col_stride : conv.input.pixel_stride,
                     .b = weights,
                     .c = accumulators,
                     .c_stride = filter_block_width,
                     .m = rows.size(),
                     .k = k_words_,
                     .panel_count = count_block_panels(filter_count, first_filter),
                     .prefetch_range =
                         std::as_bytes(std::span(weights + block_words, is_next_block_cold ? block_words : 0))});
          requantize(epilogue, accumulators, rows, first_filter);
        }
      }
    };
    partition.run(context, accumulator_words + (needs_im2col ? rows_per_gemm * im2col_stride / values_per_word : 0),
                  run_task);
  }

 private:
  static constexpr int values_per_word = 4;
  static constexpr int row_granularity = 4, rows_per_gemm = 48;

  IntegerGemm gemm_;
  int k_words_;
  CpuScratchBuffer storage_;
  std::int32_t* packed_weights_;
};

}  // namespace

std::unique_ptr<Int8ConvAlgorithm> create_int8_gemm_conv(CpuContext& context, const Int8ConvProblem& conv,
                                                         std::span<const std::int8_t> weights) {
  return std::make_unique<Int8GemmConv>(context, conv, weights, select_int8_gemm());
}

#endif
}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
