#pragma once

// The elementwise ops of model averaging. Ranks exchange bfloat16 differences from `base`, which is identical on all
// ranks. bfloat16 has the exponent range of FP32, so neither large batch-norm variances nor small updates need scaling.

#include <cstdint>
#include <cstring>

#include "base/portable.hpp"

namespace nightjar {

struct BFloat16 {
  std::uint16_t bits = 0;

  /// Rounds to nearest, ties to even.
  NIGHTJAR_HOST_DEVICE static BFloat16 from_float(float value) {
    std::uint32_t word = 0;
    memcpy(&word, &value, sizeof word);
    const bool is_nan = (word & 0x7fffffffU) > 0x7f800000U;  // its mantissa could carry into the sign
    return {static_cast<std::uint16_t>(is_nan ? 0x7fc0U : (word + 0x7fffU + (word >> 16 & 1U)) >> 16)};
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE float to_float() const {
    const std::uint32_t word = std::uint32_t{bits} << 16;
    float value = 0;
    memcpy(&value, &word, sizeof value);
    return value;
  }
};

/// An all-reduce buffer of bfloat16 or float. Only synchronous averaging, which must match single-rank training, uses
/// float.
struct TransferArray {
  void* data = nullptr;
  bool is_float = false;

  [[nodiscard]] NIGHTJAR_HOST_DEVICE std::size_t get_element_bytes() const {
    return is_float ? sizeof(float) : sizeof(BFloat16);
  }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE float get(Index i) const {
    return is_float ? static_cast<float*>(data)[i] : static_cast<BFloat16*>(data)[i].to_float();
  }
  NIGHTJAR_HOST_DEVICE void set(Index i, float value) const {
    if (is_float) {
      static_cast<float*>(data)[i] = value;
    } else {
      static_cast<BFloat16*>(data)[i] = BFloat16::from_float(value);
    }
  }
};

enum class AveragingOp : std::uint8_t {
  set_base,  // base = values
  pack,      // local = weight * (values - base)
  merge,     // base += reduced; values += reduced - local / weight, which keeps the updates made since pack
  replace,   // values = base + reduced
};

/// Device arrays of `count` elements each.
struct AveragingBuffers {
  float* values = nullptr;
  float* base = nullptr;  // null means all zeros; set_base requires non-null
  TransferArray local;
  TransferArray reduced;  // the sum of `local` over all ranks
  Index count = 0;
  float weight = 1;  // this rank's fraction of the global batch
};

NIGHTJAR_HOST_DEVICE void apply_averaging_op(AveragingOp op, const AveragingBuffers& buffers, Index i) {
  float& value = buffers.values[i];
  switch (op) {
    case AveragingOp::set_base: buffers.base[i] = value; break;
    case AveragingOp::pack:
      buffers.local.set(i, buffers.weight * (value - (buffers.base ? buffers.base[i] : 0)));
      break;
    case AveragingOp::merge:
      if (buffers.base) buffers.base[i] += buffers.reduced.get(i);
      value += buffers.reduced.get(i) - buffers.local.get(i) / buffers.weight;
      break;
    case AveragingOp::replace: value = (buffers.base ? buffers.base[i] : 0) + buffers.reduced.get(i); break;
  }
}

}  // namespace nightjar
