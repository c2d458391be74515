// Winograd F(4, 3) for INT8 convolution, in integers and with no rounding: its INT32 accumulators equal those of the
// direct convolution. Each of the 36 tile positions is one INT16 GEMM with M = tiles, N = filters and K = input
// channels.
//
// The filter transform is scaled by 24 along each axis, which makes it integral. Transformed inputs are at most
// 255 * 72 and transformed weights at most 127 * 144, so both fit in INT16. The GEMMs and the output transform are ring
// operations on residues modulo 2^32, and give 576 * sum. Multiplying that by the modular inverse of 9 gives 64 * sum,
// which is the true value because the algorithm is selected only if 64 * sum fits in INT32 for every input.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/int8_winograd.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/int8-inl.hpp"
#include "backend/cpu/winograd-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
#if HWY_TARGET != HWY_SCALAR
namespace integer_winograd {
namespace {

constexpr hn::ScalableTag<std::int16_t> short_tag;
using ShortVec = hn::Vec<decltype(short_tag)>;
constexpr int short_lane_count = 2 * lane_count;
constexpr hn::ScalableTag<std::uint32_t> residue_tag;
using ResidueVec = hn::Vec<decltype(residue_tag)>;

constexpr int output_tile_size = 4, input_tile_size = 6, position_count = input_tile_size * input_tile_size;
constexpr int sum_factor = 64;
constexpr std::uint32_t inverse_of_nine = 0x38e38e39;
static_assert(9 * inverse_of_nine == 1);

// The interpolation points are 0, 1, -1, 2, -2 and infinity.

/// The counterpart of WinogradStride1::extrapolate_input(), for the same needed positions.
HWY_INLINE void extrapolate_input(ShortVec (&d)[6], int output_count) {
  NIGHTJAR_UNROLL for (int i = 3; i < input_tile_size; ++i) {
    if (i < output_count + 2) continue;
    d[i] = i > 3 && output_count > 1 ? d[i - 2] + hn::ShiftLeft<2>(d[i - 2] - d[std::max(i - 4, 0)]) : d[i - 2];
  }
}

HWY_INLINE void transform_input(const ShortVec (&d)[6], ShortVec (&v)[6]) {
  const ShortVec even_1 = d[4] - hn::ShiftLeft<2>(d[2]);
  const ShortVec odd_1 = d[3] - hn::ShiftLeft<2>(d[1]);
  const ShortVec even_2 = d[4] - d[2];
  const ShortVec odd_difference = d[3] - d[1];
  const ShortVec odd_2 = odd_difference + odd_difference;
  v[0] = hn::ShiftLeft<2>(d[0] - d[2]) + even_2;
  v[1] = even_1 + odd_1;
  v[2] = even_1 - odd_1;
  v[3] = even_2 + odd_2;
  v[4] = even_2 - odd_2;
  v[5] = d[5] - d[3] - (odd_2 + odd_2);
}

/// u[5] lacks a factor of 4, which would overflow INT16. transform_output() applies it.
HWY_INLINE void transform_filter(const ShortVec (&g)[3], ShortVec (&u)[6]) {
  const ShortVec even = g[0] + hn::ShiftLeft<2>(g[2]);
  u[0] = g[0] * hn::Set(short_tag, 6);
  u[1] = (g[0] + g[2] + g[1]) * hn::Set(short_tag, -4);
  u[2] = (g[0] + g[2] - g[1]) * hn::Set(short_tag, -4);
  u[3] = even + (g[1] + g[1]);
  u[4] = even - (g[1] + g[1]);
  u[5] = g[2] * hn::Set(short_tag, 6);
}

HWY_INLINE void transform_output(const ResidueVec (&m)[6], ResidueVec (&y)[4]) {
  const ResidueVec even_1 = m[1] + m[2];
  const ResidueVec odd_1 = m[1] - m[2];
  const ResidueVec even_2 = m[3] + m[4];
  const ResidueVec odd_2 = hn::ShiftLeft<1>(m[3] - m[4]);
  y[0] = m[0] + even_1 + even_2;
  y[1] = odd_1 + odd_2;
  y[2] = even_1 + hn::ShiftLeft<2>(even_2);
  y[3] = odd_1 + hn::ShiftLeft<2>(odd_2 + m[5]);
}

/// Transforms `vector_count` vectors of `src` [vector, kernel_index, lane] to `dst` [position, vector, lane], for the
/// positions in tile row `Row`.
template <int Row>
[[gnu::noinline, gnu::flatten]] void transform_filter_row(const std::int8_t* src, Index vector_count, std::int16_t* dst,
                                                          Index position_stride) {
  const hn::Rebind<std::int8_t, decltype(short_tag)> narrow_tag;
  for (Index i = 0; i < vector_count; ++i, src += Index{winograd_kernel_area} * short_lane_count)
    transform_2d<3, input_tile_size, transform_filter>(
        [&](Index y, Index x) {
          return hn::PromoteTo(short_tag, hn::LoadU(narrow_tag, src + (y * 3 + x) * short_lane_count));
        },
        [&](int y, int x, ShortVec value) {
          if (y == Row) hn::Store(value, short_tag, dst + x * position_stride + i * short_lane_count);
        });
}

/// Writes `dst` [position, channel]. A pixel outside the image reads `padding_pixel`.
[[gnu::noinline, gnu::flatten]] void transform_input_tile(const Int8ConvProblem& conv,
                                                          const std::uint8_t* padding_pixel, const OutputTile tile,
                                                          std::int16_t* dst, Index position_stride) {
  const ByteTensor input = conv.input;
  const int top = tile.y - conv.window.pad_begin;
  const int left = tile.x - conv.window.pad_begin;
  const auto transform_channels = [&](const auto& get_pixel, const auto& prepare) {
    const hn::Rebind<std::uint8_t, decltype(short_tag)> narrow_tag;
    for (int c = 0; c < input.c; c += short_lane_count) {
      std::int16_t* cursor = dst + c;
      transform_2d<input_tile_size, input_tile_size, transform_input>(
          [&](int y, int x) { return hn::PromoteTo(short_tag, hn::LoadU(narrow_tag, get_pixel(y, x) + c)); },
          [&](int /*y*/, int /*x*/, ShortVec value) {
            hn::Store(value, short_tag, cursor);
            cursor = prevent_optimization(cursor + position_stride);
          },
          prepare);
    }
  };
  if (std::min(tile.h, tile.w) == output_tile_size && input.contains(top, left) &&
      input.contains(top + input_tile_size - 1, left + input_tile_size - 1)) {
    const std::uint8_t* first_pixel = input.at(tile.batch_index, top, left);
    transform_channels([&](Index y, Index x) { return first_pixel + (y * input.w + x) * input.pixel_stride; },
                       keep_values);
    return;
  }
  const std::uint8_t* pixels[input_tile_size][input_tile_size];
  for (int y = 0; y < input_tile_size; ++y)
    for (int x = 0; x < input_tile_size; ++x)
      pixels[y][x] = input.contains(top + y, left + x) ? input.at(tile.batch_index, top + y, left + x) : padding_pixel;
  transform_channels([&](int y, int x) { return pixels[y][x]; },
                     [&](ShortVec(&values)[input_tile_size], bool is_column) {
                       extrapolate_input(values, is_column ? tile.h : tile.w);
                     });
}

/// Transforms `src` [position, filter_block_width] to `dst` [y, x, filter_block_width].
[[gnu::noinline, gnu::flatten]] void transform_output_tile(const std::int32_t* src, int column_count, std::int32_t* dst,
                                                           Index row_stride) {
  for (Index column = 0; column < column_count; column += lane_count)
    transform_2d<input_tile_size, output_tile_size, transform_output>(
        [&](Index y, Index x) {
          return hn::BitCast(residue_tag,
                             hn::Load(int_tag, src + (y * input_tile_size + x) * filter_block_width + column));
        },
        [&](Index y, Index x, ResidueVec value) {
          hn::Store(hn::BitCast(int_tag, value * hn::Set(residue_tag, inverse_of_nine)), int_tag,
                    dst + y * row_stride + x * filter_block_width + column);
        });
}

class Int8WinogradConv final : public Int8ConvAlgorithm {
 public:
  Int8WinogradConv(CpuContext& context, const Int8ConvProblem& conv, std::span<const std::int8_t> weights)
      : Int8ConvAlgorithm(sum_factor, /*offset=*/0),
        k_words_(round_up(ceil_div(conv.input.c, 2), gemm_.k_granularity)),
        block_count_(ceil_div(conv.output.c, filter_block_width)),
        matrix_words_(Index{k_words_} * filter_block_width),
        is_pretransformed_(block_count_ * get_transformed_block_bytes() <= max_pretransformed_bytes),
        padding_pixel_(round_up(conv.input.c, short_lane_count), conv.padding_value) {
    packed_weights_ = storage_.reserve<std::byte>(block_count_ * get_block_bytes());
    context.parallel_for(block_count_, ceil_div<Index>(get_raw_block_bytes(), sizeof(float)),
                         [&](int block, float* scratch) { pack_block(conv, weights, block, scratch); });
  }

  void run(CpuContext& context, const Int8ConvProblem& conv, const Int8Epilogue& epilogue) const override {
    const Index tile_count = WinogradTiling(conv.output, output_tile_size).get_tile_count();
    // A large block of tiles amortizes weights that are expensive to load or transform.
    const Index max_tiles = is_pretransformed_ && block_count_ * get_block_bytes() <= cached_weight_bytes ? 24 : 96;
    const GemmPartition partition(
        context.get_thread_count(),
        {.m = tile_count, .n = conv.output.c, .panel_count = block_count_, .tile_m = tile_granularity}, max_tiles,
        TaskSplit::panels);
    const ScratchLayout layout(*this, round_up<Index>(partition.get_max_block_m(), 4) + 4);
    partition.run(context, layout.total_words, [&](const GemmTask& task, float* scratch) {
      run_task(conv, epilogue, layout, reinterpret_cast<std::int32_t*>(scratch), task);
    });
  }

 private:
  static constexpr int tile_granularity = 2;
  static constexpr Index cached_weight_bytes = 1 << 19, max_pretransformed_bytes = 5 * cached_weight_bytes;
  /// The output transform collects up to this many tiles of a row for each call of requantize().
  static constexpr int max_run_tile_count = 8;
  static constexpr Index tile_words = Index{position_count} * filter_block_width;
  static constexpr Index output_row_words = Index{max_run_tile_count} * output_tile_size * filter_block_width;

  /// Offsets and strides in a thread's scratch buffer, in words. It holds the transformed inputs [position, tile,
  /// channel pair], one filter block's GEMM outputs [tile, position, filter], the transformed outputs [y, x, filter]
  /// and the weights of one tile row, if they are transformed on the fly.
  struct ScratchLayout {
    Index input_row_stride, input_plane_stride, products_offset, outputs_offset, weights_offset, total_words;

    ScratchLayout(const Int8WinogradConv& conv, Index max_tile_count)
        : input_row_stride(PackedMatrixLayout::pad_stride(round_up(conv.k_words_, lane_count))),
          input_plane_stride(get_plane_stride(max_tile_count * input_row_stride)),
          products_offset(position_count * input_plane_stride),
          outputs_offset(products_offset + max_tile_count * tile_words),
          weights_offset(outputs_offset + output_tile_size * output_row_words),
          total_words(weights_offset + (conv.is_pretransformed_ ? 0 : input_tile_size * conv.get_staging_stride())) {}
  };

  [[nodiscard]] Index get_staging_stride() const { return get_plane_stride(matrix_words_); }
  [[nodiscard]] Index get_raw_block_bytes() const { return matrix_words_ * 2 * winograd_kernel_area; }
  [[nodiscard]] Index get_transformed_block_bytes() const { return matrix_words_ * 4 * position_count; }
  [[nodiscard]] Index get_block_bytes() const {
    return is_pretransformed_ ? get_transformed_block_bytes() : get_raw_block_bytes();
  }

  /// The raw layout is [panel, channel pair, vector in the panel, kernel_index, filter in the vector, 2], and the
  /// transformed one is [position, panel, channel pair, filter in the panel, 2].
  void pack_block(const Int8ConvProblem& conv, std::span<const std::int8_t> weights, int block, float* scratch) const {
    std::byte* dst = packed_weights_ + block * get_block_bytes();
    auto* raw = is_pretransformed_ ? reinterpret_cast<std::int8_t*>(scratch) : reinterpret_cast<std::int8_t*>(dst);
    std::fill_n(raw, get_raw_block_bytes(), 0);
    constexpr Index vector_bytes = Index{winograd_kernel_area} * short_lane_count;
    const Index first_filter = Index{block} * filter_block_width;
    const Index channel_count = conv.input.c;
    for (Index column = 0; column < std::min<Index>(filter_block_width, conv.output.c - first_filter); ++column) {
      const std::int8_t* src = &weights[(first_filter + column) * conv.get_gemm_k()];
      std::int8_t* column_data =
          raw + (column / integer_panel_width * k_words_ * 2 + column / lane_count % 2) * vector_bytes +
          column % lane_count * 2;
      for (Index kernel_index = 0; kernel_index < winograd_kernel_area; ++kernel_index)
        for (Index c = 0; c < channel_count; ++c)
          column_data[c / 2 * 2 * vector_bytes + kernel_index * short_lane_count + c % 2] = *src++;
    }
    for (int row = 0; is_pretransformed_ && row < input_tile_size; ++row)
      transform_filters(row, raw, reinterpret_cast<std::int32_t*>(dst) + matrix_words_ * row * input_tile_size,
                        matrix_words_);
  }

  void transform_filters(int row, const std::int8_t* raw, std::int32_t* dst, Index position_words) const {
    dispatch_count<input_tile_size>(row + 1, [&](auto row_number) {
      transform_filter_row<row_number - 1>(raw, matrix_words_ / lane_count, reinterpret_cast<std::int16_t*>(dst),
                                           2 * position_words);
    });
  }

  void run_task(const Int8ConvProblem& conv, const Int8Epilogue& epilogue, const ScratchLayout& layout,
                std::int32_t* scratch, const GemmTask& task) const {
    const Range tiles = task.rows;
    const WinogradTiling tiling(conv.output, output_tile_size);
    Range gemm_rows[position_count];
    for (int position = 0; position < position_count; ++position)
      gemm_rows[position] = tiling.find_gemm_rows<WinogradStride1<output_tile_size>>(tiles, position);
    for (Index t = 0; task.has_new_rows && t < tiles.size(); ++t)
      transform_input_tile(conv, padding_pixel_.data(), tiling.get_tile(tiles.begin + t),
                           reinterpret_cast<std::int16_t*>(scratch + t * layout.input_row_stride),
                           2 * layout.input_plane_stride);
    for (Index block = task.panels.begin; block < task.panels.end; ++block) {
      const int first_filter = static_cast<int>(block) * filter_block_width;
      const int panel_count = count_block_panels(conv.output.c, first_filter);
      run_gemms(layout, scratch, gemm_rows, block, panel_count);
      zero_skipped_products(scratch + layout.products_offset, gemm_rows, tiles.size());
      write_outputs(epilogue, scratch + layout.products_offset, scratch + layout.outputs_offset, tiling, tiles,
                    first_filter);
    }
  }

  void run_gemms(const ScratchLayout& layout, std::int32_t* scratch, const Range (&gemm_rows)[position_count],
                 Index block, int panel_count) const {
    const std::byte* weights = packed_weights_ + block * get_block_bytes();
    // Each GEMM prefetches its partition of the weights that are read next.
    const Index prefetch_bytes = get_block_bytes() / position_count;
    const std::byte* next_weights = weights + (is_pretransformed_ ? prefetch_bytes : get_block_bytes());
    for (int position = 0; position < position_count; ++position) {
      if (!is_pretransformed_ && position % input_tile_size == 0)
        transform_filters(position / input_tile_size, reinterpret_cast<const std::int8_t*>(weights),
                          scratch + layout.weights_offset, get_staging_stride());
      const Range rows = gemm_rows[position];
      if (rows.size() == 0) continue;
      gemm_.run(
          {.a = reinterpret_cast<const std::byte*>(scratch + position * layout.input_plane_stride +
                                                   rows.begin * layout.input_row_stride),
           .a_stride = layout.input_row_stride * Index{sizeof(std::int32_t)},
           .b = is_pretransformed_
                    ? reinterpret_cast<const std::int32_t*>(weights) + position * matrix_words_
                    : scratch + layout.weights_offset + position % input_tile_size * get_staging_stride(),
           .c = scratch + layout.products_offset + rows.begin * tile_words + Index{position} * filter_block_width,
           .c_stride = tile_words,
           .m = rows.size(),
           .k = k_words_,
           .panel_count = panel_count,
           .prefetch_range = {next_weights + position * prefetch_bytes, static_cast<std::size_t>(prefetch_bytes)}});
    }
  }

  /// Must follow the GEMMs, which write padding rows past their last one.
  static void zero_skipped_products(std::int32_t* products, const Range (&gemm_rows)[position_count], int tile_count) {
    for (const Range rows : gemm_rows) {
      for (const Range skipped_rows : {Range{.end = rows.begin}, Range{.begin = rows.end, .end = tile_count}})
        for (Index t = skipped_rows.begin; t < skipped_rows.end; ++t)
          std::fill_n(products + t * tile_words, filter_block_width, 0);
      products += filter_block_width;
    }
  }

  static void write_outputs(const Int8Epilogue& epilogue, const std::int32_t* products, std::int32_t* outputs,
                            const WinogradTiling& tiling, Range tiles, int first_filter) {
    const Tensor& output = epilogue.output;
    const int column_count = std::min(filter_block_width, output.c - first_filter);
    for (Index tile_index = tiles.begin; tile_index < tiles.end;) {
      const OutputTile tile = tiling.get_tile(tile_index);
      // The tiles of a row that have the full width are consecutive.
      const auto run_tile_count = std::min<Index>(
          {tiles.end - tile_index, max_run_tile_count, std::max((output.w - tile.x) / output_tile_size, 1)});
      for (Index t = 0; t < run_tile_count; ++t, products += tile_words)
        transform_output_tile(products, column_count, outputs + t * output_tile_size * filter_block_width,
                              output_row_words);
      for (int y = 0; y < tile.h; ++y) {
        const Index first_pixel = output.get_pixel_index(tile.batch_index, tile.y + y, tile.x);
        requantize(epilogue, outputs + y * output_row_words,
                   {.begin = first_pixel, .end = first_pixel + run_tile_count * tile.w}, first_filter);
      }
      tile_index += run_tile_count;
    }
  }

  IntegerGemm gemm_ = select_int16_gemm();
  int k_words_, block_count_;
  Index matrix_words_;  // of one filter block at one tile position
  /// Transformed weights are 8 times larger. Those that would not stay in the cache are transformed on the fly.
  bool is_pretransformed_;
  std::vector<std::uint8_t> padding_pixel_;
  CpuScratchBuffer storage_;
  std::byte* packed_weights_;
};

/// Costs are in FP32 multiply-adds per (input channel, filter) pair.
bool is_winograd_faster(const Int8ConvProblem& conv) {
  constexpr double input_transform_cost = 2, output_transform_cost = 3, filter_transform_cost = 1.5;  // per position
  const WinogradTiling tiling(conv.output, output_tile_size);
  const auto tile_count = static_cast<double>(tiling.get_tile_count());
  const double gemm_cost = tiling.count_products<WinogradStride1<output_tile_size>>() * select_int16_gemm().cost;
  const double cost_per_tile = input_transform_cost / conv.output.c + output_transform_cost / conv.input.c;
  return gemm_cost + position_count * (tile_count * cost_per_tile + filter_transform_cost) <
         winograd_kernel_area * static_cast<double>(conv.output.get_pixel_count()) * select_int8_gemm().cost;
}

}  // namespace
}  // namespace integer_winograd

std::unique_ptr<Int8ConvAlgorithm> try_create_int8_winograd(CpuContext& context, const Int8ConvProblem& conv,
                                                            std::span<const std::int8_t> weights, Index max_sum) {
  if (conv.window.size != 3 || conv.window.stride != 1 || conv.window.dilation != 1 || conv.input.c < 16 ||
      max_sum > std::numeric_limits<std::int32_t>::max() / integer_winograd::sum_factor ||
      !integer_winograd::is_winograd_faster(conv))
    return nullptr;
  return std::make_unique<integer_winograd::Int8WinogradConv>(context, conv, weights);
}

#endif
}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
