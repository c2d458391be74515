// Runs the ops of ops/generic_ops.hpp on fragments of one SIMD vector. The compiler auto-vectorizes their loops.

#include "backend/cpu/prelude.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/generic_ops.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/kernels-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

namespace simd = nightjar::cpu::HWY_NAMESPACE;

/// The address of an element of a tensor whose dtype run_generic_op() has checked.
float* get_address(const Tensor& tensor, Index pixel, int channel) {
  return static_cast<float*>(tensor.data) + pixel * tensor.pixel_stride + channel;
}

// These methods are not HWY_INLINE, because their callers have no target attribute until compute_rows() inlines them.
struct VectorFragment {
  static constexpr int size = lane_count;
  std::array<float, lane_count> values{};

  float& operator[](int i) { return values[i]; }
  float operator[](int i) const { return values[i]; }
  static float load_scalar(const Tensor& tensor, Index pixel, int channel) {
    return *get_address(tensor, pixel, channel);
  }

  static VectorFragment load(const Tensor& tensor, Index pixel, int channel) {
    VectorFragment fragment;
    store(simd::load(get_address(tensor, pixel, channel), tensor.c - channel), fragment.values.data());
    return fragment;
  }

  static VectorFragment exp(const VectorFragment& x) {
    VectorFragment fragment;
    store(clamped_exp(simd::load(x.values.data())), fragment.values.data());
    return fragment;
  }
};

void store_fragment(const VectorFragment& values, const Tensor& output, const generic_ops::Coord& coord,
                    WriteMode write_mode) {
  float* dst = get_address(output, coord.get_pixel_index(output), coord.channel);
  const int count = output.c - coord.channel;
  store(load(values.values.data()) + (write_mode == WriteMode::accumulate ? load(dst, count) : zeros()), dst, count);
}

template <class Op>
void compute_row(const Op& op, const generic_ops::OperandTensors& operands, WriteMode write_mode,
                 generic_ops::Coord coord) {
  for (; coord.x < operands.output.w; ++coord.x) {
    const auto pixel_op = generic_ops::bind_to_pixel<VectorFragment>(op, operands, coord);
    for (coord.channel = 0; coord.channel < operands.output.c; coord.channel += lane_count)
      store_fragment(pixel_op.template compute<VectorFragment>(operands, coord), operands.output, coord, write_mode);
  }
}

/// Computing a source coordinate costs far more than the load, so it is done once per row and channel. Along an output
/// row, a channel's sources have a constant stride in one input row; for the inverse op, in one row per x % op.stride.
void compute_row(const generic_ops::SpaceToDepth& op, const generic_ops::OperandTensors& operands, WriteMode write_mode,
                 generic_ops::Coord coord) {
  if (op.stride == 1) {
    compute_row<>(op, operands, write_mode, coord);
    return;
  }
  const Tensor& a = operands.a;
  const int period = op.is_inverse ? op.stride : 1;
  const Index source_stride = Index{op.stride / period} * a.pixel_stride;
  const bool is_contiguous = op.moves_whole_fragments(operands, lane_count);
  for (int phase = 0; phase < period; ++phase)
    for (coord.channel = 0; coord.channel < operands.output.c; coord.channel += lane_count) {
      std::array<const float*, lane_count> sources{};
      for (int i = 0; i < (is_contiguous ? 1 : lane_count); ++i) {
        const generic_ops::Coord source_coord =
            op.get_source_coord(operands, {.batch_index = coord.batch_index,
                                           .y = coord.y,
                                           .x = phase,
                                           .channel = std::min(coord.channel + i, operands.output.c - 1)});
        sources[i] = get_address(a, source_coord.get_pixel_index(a), source_coord.channel);
      }
      Index offset = 0;
      for (coord.x = phase; coord.x < operands.output.w; coord.x += period, offset += source_stride)
        store_fragment(is_contiguous
                           ? generic_ops::make_fragment<VectorFragment>([&](int i) { return sources[0][offset + i]; })
                           : generic_ops::make_fragment<VectorFragment>([&](int i) { return sources[i][offset]; }),
                       operands.output, coord, write_mode);
    }
}

template <class Op>
[[gnu::flatten]] void compute_rows(const Op op, const generic_ops::OperandTensors operands, WriteMode write_mode,
                                   Range rows) {
  const int h = operands.output.h;
  for (Index row = rows.begin; row < rows.end; ++row)
    compute_row(op, operands, write_mode,
                {.batch_index = static_cast<int>(row / h), .y = static_cast<int>(row % h), .x = 0, .channel = 0});
}

}  // namespace

void run_generic_op(CpuContext& context, const generic_ops::Op& op, const generic_ops::OperandTensors& operands,
                    WriteMode write_mode) {
  for (const Tensor* tensor : {&operands.a, &operands.b, &operands.output}) check_dtype(tensor->dtype, DataType::f32);
  const Index work_floats =
      operands.output.get_pixel_count() * operands.output.c + operands.a.get_pixel_count() * operands.a.c;
  context.parallel_for_ranges(Index{operands.output.n} * operands.output.h, work_floats, [&](Range rows) {
    std::visit([&](const auto& concrete_op) { compute_rows(concrete_op, operands, write_mode, rows); }, op);
  });
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
