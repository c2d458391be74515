// The conversions to u8: the epilogue of an INT8 convolution, and the quantization of an FP32 tensor.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/requantize.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/int8-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
#if HWY_TARGET != HWY_SCALAR
namespace {

constexpr int block_vectors = filter_block_width / lane_count;
using FilterBlock = VecArray<block_vectors>;
constexpr hn::Rebind<std::uint8_t, FloatTag> narrow_tag;

/// Quantization::quantize() for filter_block_width values.
class BlockQuantizer {
 public:
  explicit BlockQuantizer(Quantization quantization)
      : inverse_scale_(splat(1 / quantization.scale)),
        zero_point_(splat(static_cast<float>(quantization.zero_point))) {}

  HWY_INLINE void store(const FilterBlock& values, std::uint8_t* dst) const {
    const FilterBlock elements = map_vectors(
        [&](Vec value) { return hn::Min(hn::MulAdd(value, inverse_scale_, zero_point_), splat(max_quantized_value)); },
        values);
#if HWY_TARGET == HWY_AVX2
    // Each pack saturates, and interleaves the 128-bit halves of its operands.
    const auto pack_pair = [&](int i) {
      return _mm256_packs_epi32(_mm256_cvtps_epi32(elements.vectors[i].raw),
                                _mm256_cvtps_epi32(elements.vectors[i + 1].raw));
    };
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(dst),
                        _mm256_permutevar8x32_epi32(_mm256_packus_epi16(pack_pair(0), pack_pair(2)),
                                                    _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
#else
    NIGHTJAR_UNROLL for (Index v = 0; v < block_vectors; ++v)
        hn::StoreU(hn::DemoteTo(narrow_tag, hn::NearestInt(elements.vectors[v])), narrow_tag, dst + v * lane_count);
#endif
  }

 private:
  Vec inverse_scale_, zero_point_;
};

HWY_INLINE FilterBlock load_block(const float* src) {
  return FilterBlock::generate([=](Index v) { return load(src + v * lane_count); });
}

/// The rows of one filter block of a tensor. It is absent if `data` is null.
struct BlockRows {
  std::byte* data = nullptr;
  Index stride = 0;  // in bytes
  bool is_quantized = false;

  static BlockRows from_tensor(const Tensor& tensor, Index first_pixel, int first_filter) {
    const Index element_bytes = get_dtype_size(tensor.dtype);
    return {.data = static_cast<std::byte*>(tensor.data) +
                    (first_pixel * tensor.pixel_stride + first_filter) * element_bytes,
            .stride = tensor.pixel_stride * element_bytes,
            .is_quantized = tensor.dtype == DataType::u8};
  }
};

/// Reads and writes whole filter blocks.
template <class VectorActivation>
[[gnu::noinline, gnu::flatten]] void requantize_rows(const Int8Epilogue& epilogue, const std::int32_t* accumulators,
                                                     int row_count, int first_filter, BlockRows residual,
                                                     BlockRows output) {
  const FilterBlock multipliers = load_block(epilogue.multipliers + first_filter);
  const FilterBlock biases = load_block(epilogue.biases + first_filter);
  const Quantization residual_quantization = epilogue.quantization.residual;
  const Vec residual_scale = splat(residual_quantization.scale);
  const Vec residual_offset = splat(residual_quantization.dequantize(0));
  const bool has_post_activation = epilogue.activations.post_activation != Activation::linear;
  const Vec post_slope = splat(compute_activation_derivative(epilogue.activations.post_activation, -1));
  const BlockQuantizer quantizer(epilogue.quantization.output);
  for (int row = 0; row < row_count; ++row, accumulators += filter_block_width, output.data += output.stride) {
    FilterBlock values = VectorActivation::compute_value(FilterBlock::generate([&](Index v) {
      return hn::MulAdd(hn::ConvertTo(float_tag, hn::Load(int_tag, accumulators + v * lane_count)),
                        multipliers.vectors[v], biases.vectors[v]);
    }));
    if (residual.data) {
      values = FilterBlock::generate([&](Index v) {
        if (!residual.is_quantized)
          return values.vectors[v] + load(reinterpret_cast<const float*>(residual.data) + v * lane_count);
        const auto elements =
            hn::LoadU(narrow_tag, reinterpret_cast<const std::uint8_t*>(residual.data) + v * lane_count);
        return hn::MulAdd(hn::ConvertTo(float_tag, hn::PromoteTo(int_tag, elements)), residual_scale,
                          values.vectors[v] + residual_offset);
      });
      residual.data += residual.stride;
    }
    if (has_post_activation) values = map_vectors([=](Vec value) { return leaky_relu(value, post_slope); }, values);
    if (output.is_quantized) {
      quantizer.store(values, reinterpret_cast<std::uint8_t*>(output.data));
    } else {
      NIGHTJAR_UNROLL for (Index v = 0; v < block_vectors; ++v)
          store(values.vectors[v], reinterpret_cast<float*>(output.data) + v * lane_count);
    }
  }
}

void copy_rows(const BlockRows& src, const BlockRows& dst, int row_count, int column_count) {
  const int row_bytes = column_count * get_dtype_size(src.is_quantized ? DataType::u8 : DataType::f32);
  for (int row = 0; row < row_count; ++row)
    std::memcpy(dst.data + row * dst.stride, src.data + row * src.stride, row_bytes);
}

}  // namespace

void requantize(const Int8Epilogue& epilogue, const std::int32_t* accumulators, Range pixels, int first_filter) {
  decltype(&requantize_rows<VectorActivation<Activation::linear>>) kernel = nullptr;
  dispatch_activation(epilogue.activations.activation, [&]<class Kind>(Kind) { kernel = requantize_rows<Kind>; });
  const auto get_rows = [&](const Tensor& tensor, Index row) {
    return BlockRows::from_tensor(tensor, pixels.begin + row, first_filter);
  };
  const auto get_residual_rows = [&](Index row) {
    return epilogue.residual ? get_rows(epilogue.residual, row) : BlockRows();
  };
  const int column_count = epilogue.output.c - first_filter;
  if (column_count >= filter_block_width) {
    kernel(epilogue, accumulators, pixels.size(), first_filter, get_residual_rows(0), get_rows(epilogue.output, 0));
    return;
  }
  // The last, partial block passes through a buffer of whole blocks.
  constexpr int buffer_rows = 16;
  std::array<float, Index{buffer_rows} * filter_block_width> buffer{};
  const auto to_buffer = [&](const BlockRows& rows) {
    return BlockRows{.data = reinterpret_cast<std::byte*>(buffer.data()),
                     .stride = sizeof buffer / buffer_rows,
                     .is_quantized = rows.is_quantized};
  };
  for (Index row = 0; row < pixels.size(); row += buffer_rows) {
    const int row_count = std::min(buffer_rows, pixels.size() - static_cast<int>(row));
    const BlockRows residual = get_residual_rows(row);
    const BlockRows output = get_rows(epilogue.output, row);
    if (residual.data) copy_rows(residual, to_buffer(residual), row_count, column_count);
    kernel(epilogue, accumulators + row * filter_block_width, row_count, first_filter,
           residual.data ? to_buffer(residual) : BlockRows(), to_buffer(output));
    copy_rows(to_buffer(output), output, row_count, column_count);
  }
}

void quantize(CpuContext& context, Quantization quantization, const FloatTensor& input, const ByteTensor& output) {
  const bool is_contiguous = input.pixel_stride == input.c && output.pixel_stride == output.c;
  context.parallel_for_ranges(input.get_pixel_count(), input.get_pixel_count() * input.c, [&](Range pixels) {
    const BlockQuantizer quantizer(quantization);
    const Index row_count = is_contiguous ? 1 : pixels.size();
    const Index column_count = Index{pixels.size()} * input.c / row_count;
    for (Index pixel = pixels.begin; pixel < pixels.begin + row_count; ++pixel) {
      const float* src = input.at(pixel);
      std::uint8_t* dst = output.at(pixel);
      Index i = 0;
      for (; i + filter_block_width <= column_count; i += filter_block_width)
        quantizer.store(load_block(src + i), dst + i);
      if (i == column_count) continue;
      std::array<std::uint8_t, filter_block_width> tail{};
      quantizer.store(load_block(src + i), tail.data());
      std::copy_n(tail.data(), column_count - i, dst + i);
    }
  });
}

#endif
}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
