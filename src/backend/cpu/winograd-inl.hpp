// Winograd convolution for 3x3 kernels. Transforming the input tiles and the filters turns a convolution into one GEMM
// for each position in the transformed tile, with up to 4x fewer multiplications in total.

#if defined(NIGHTJAR_CPU_WINOGRAD_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef NIGHTJAR_CPU_WINOGRAD_INL
#undef NIGHTJAR_CPU_WINOGRAD_INL
#else
#define NIGHTJAR_CPU_WINOGRAD_INL
#endif

#include "backend/cpu/kernels-inl.hpp"
#include "backend/cpu/winograd_variants-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {

constexpr int winograd_kernel_area = 3 * 3;

/// Applies Transform1d along both axes. Reads [InputSize, InputSize] with load_element(y, x), and writes
/// [OutputSize, OutputSize] with store_element(y, x, value). prepare(values, is_column) may modify each 1D input.
template <int InputSize, int OutputSize, auto Transform1d, class Load, class Store, class Prepare>
HWY_INLINE void transform_2d(const Load& load_element, const Store& store_element, const Prepare& prepare) {
  using V = decltype(load_element(0, 0));
  V intermediate[OutputSize][InputSize];
  NIGHTJAR_UNROLL for (int x = 0; x < InputSize; ++x) {
    V column[InputSize];
    V result[OutputSize];
    NIGHTJAR_UNROLL for (int y = 0; y < InputSize; ++y) column[y] = load_element(y, x);
    prepare(column, /*is_column=*/true);
    Transform1d(column, result);
    NIGHTJAR_UNROLL for (int y = 0; y < OutputSize; ++y) intermediate[y][x] = result[y];
  }
  NIGHTJAR_UNROLL for (int y = 0; y < OutputSize; ++y) {
    V result[OutputSize];
    prepare(intermediate[y], /*is_column=*/false);
    Transform1d(intermediate[y], result);
    NIGHTJAR_UNROLL for (int x = 0; x < OutputSize; ++x) store_element(y, x, result[x]);
  }
}

constexpr auto keep_values = [](auto& /*values*/, bool /*is_column*/) {};

template <int InputSize, int OutputSize, auto Transform1d, class Load, class Store>
HWY_INLINE void transform_2d(const Load& load_element, const Store& store_element) {
  transform_2d<InputSize, OutputSize, Transform1d>(load_element, store_element, keep_values);
}

inline bool is_winograd_supported(const ConvProblem& conv) {
  const Window& window = conv.get_window();
  return window.size == 3 && window.stride <= 2 && window.dilation == 1 && conv.geometry.groups == 1 &&
         std::min(conv.input.c, conv.output.c) >= min_winograd_channels;
}

/// The stride between the matrices (planes) of consecutive tile positions: an odd number of cache lines, so that they
/// map to different cache sets.
inline Index get_plane_stride(Index plane_floats) {
  return round_up<Index>(plane_floats, Index{2} * cache_line_floats) + cache_line_floats;
}

/// Transforms the zero-padded InputSize x InputSize tile of `tensor` at (top, left). Writes `dst` as
/// [OutputSize * OutputSize, C], with rows `plane_stride` floats apart. `prepare` applies only if `is_partial`.
template <int InputSize, int OutputSize, auto Transform1d, class Prepare = decltype(keep_values)>
[[gnu::noinline, gnu::flatten]] void transform_tile(const FloatTensor& tensor, int batch_index, int top, int left,
                                                    float* dst, Index plane_stride, bool is_partial = false,
                                                    const Prepare prepare = {}) {
  const Index pixel_stride = tensor.pixel_stride;
  const Index row_stride = tensor.w * pixel_stride;
  const int channel_count = tensor.c;
  const float* tile_data = tensor.at(0) + tensor.get_pixel_index(batch_index, top, left) * pixel_stride;
  const auto transform_channels = [&](const auto& is_in_bounds, const auto& prepare_values) {
    for (int c = 0; c < channel_count; c += lane_count) {
      float* next_dst = dst + c;
      transform_2d<InputSize, OutputSize, Transform1d>(
          [&](int y, int x) {
            return is_in_bounds(y, x) ? load(tile_data + c + y * row_stride + x * pixel_stride) : zeros();
          },
          [&](int /*y*/, int /*x*/, Vec value) {
            store(value, next_dst);
            next_dst = prevent_optimization(next_dst + plane_stride);
          },
          prepare_values);
    }
  };
  if (!is_partial && tensor.contains(top, left) && tensor.contains(top + InputSize - 1, left + InputSize - 1)) {
    transform_channels([](int /*y*/, int /*x*/) { return true; }, keep_values);
  } else {
    const auto h = static_cast<unsigned>(tensor.h);
    const auto w = static_cast<unsigned>(tensor.w);
    transform_channels(
        [&](int y, int x) {
          const auto input_y = static_cast<unsigned>(top + y);  // a negative value wraps and fails the bounds check
          const auto input_x = static_cast<unsigned>(left + x);
          return input_y < h && input_x < w;
        },
        prepare);
  }
}

struct PixelCoordinates {
  int y, x;
};

/// The top-left input pixel of `tile`, which may be in the padding.
HWY_INLINE PixelCoordinates get_input_origin(const ConvProblem& conv, const OutputTile& tile) {
  return {.y = conv.get_window().get_input_index(tile.y, 0) + conv.top_halo_rows,
          .x = conv.get_window().get_input_index(tile.x, 0)};
}

template <class Variant>
HWY_INLINE void transform_input_tile(const FloatTensor& input, PixelCoordinates origin, const OutputTile& tile,
                                     float* dst, Index plane_stride) {
  constexpr int size = Variant::input_tile_size;
  transform_tile<size, size, Variant::transform_input>(
      input, tile.batch_index, origin.y, origin.x, dst, plane_stride,
      /*is_partial=*/std::min(tile.h, tile.w) < Variant::output_tile_size,
      [h = tile.h, w = tile.w](Vec(&values)[size], bool is_column) {
        Variant::extrapolate_input(values, is_column ? h : w);
      });
}

/// Applies the output transform and the epilogue to one tile, `src` [position, filter]. `output` and `epilogue` start
/// at the panel's first filter.
template <class Variant>
[[gnu::noinline, gnu::flatten]] void transform_output_tile(const float* src, Index plane_stride,
                                                           const FloatTensor& output, const OutputTile& tile,
                                                           const EpilogueArgs& epilogue) {
  constexpr int input_size = Variant::input_tile_size;
  constexpr int output_size = Variant::output_tile_size;
  // Local copies, because the compiler assumes that vector stores alias the arguments.
  const int channel_count = output.c;
  const int height = tile.h;
  const int width = tile.w;
  const Index pixel_stride = output.pixel_stride;
  const Index row_stride = output.w * pixel_stride;
  const Index first_pixel = output.get_pixel_index(tile.batch_index, tile.y, tile.x);
  float* const first_dst = output.at(first_pixel);
  const Index residual_stride = epilogue.residual_stride;
  const Index residual_row_stride = output.w * residual_stride;
  const float* const residual = epilogue.residual ? epilogue.residual + first_pixel * residual_stride : nullptr;
  const Activation activation = epilogue.activations.activation;
  const Vec negative_slope = splat(compute_activation_derivative(activation, -1));

  for (int c = 0; c < channel_count; c += lane_count) {
    const Vec bias = epilogue.biases ? load(epilogue.biases + c) : zeros();
    const int count = channel_count - c;
    const float* cursor = src + c;
    Vec rows[input_size][output_size];
    NIGHTJAR_UNROLL for (int y = 0; y < input_size; ++y) {
      Vec products[input_size];
      NIGHTJAR_UNROLL for (Vec& product : products) product =
          load(std::exchange(cursor, prevent_optimization(cursor + plane_stride)));
      Variant::transform_output(products, rows[y]);
    }
    for (Index x = 0; x < width; ++x) {
      Vec column[input_size];
      NIGHTJAR_UNROLL for (int y = 0; y < input_size; ++y) column[y] = rows[y][x];
      VecArray<output_size> values;
      Variant::transform_output(column, values.vectors);
      values = map_vectors([=](Vec value) { return value + bias; }, values);
      if (HWY_LIKELY(is_piecewise_linear(activation))) {
        values = map_vectors([=](Vec value) { return leaky_relu(value, negative_slope); }, values);
      } else {
        dispatch_activation(activation,
                            [&](auto vector_activation) { values = vector_activation.compute_value(values); });
      }
      float* dst = first_dst + x * pixel_stride + c;
      if (HWY_LIKELY(height == output_size && count >= lane_count && !residual)) {
        NIGHTJAR_UNROLL for (int y = 0; y < output_size; ++y) store(values.vectors[y], dst + y * row_stride);
        continue;
      }
      NIGHTJAR_UNROLL for (int y = 0; y < output_size; ++y) {
        if (y == height) break;
        if (residual) values.vectors[y] += load(residual + y * residual_row_stride + x * residual_stride + c, count);
        store(values.vectors[y], dst + y * row_stride, count);
      }
    }
  }
  for (int y = 0; y < height && epilogue.activations.post_activation != Activation::linear; ++y)
    apply_unfused_epilogue({.activations = {.post_activation = epilogue.activations.post_activation}},
                           first_dst + y * row_stride, pixel_stride, width, channel_count);
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
