#pragma once

#include <cstdint>

#include "ops/data_type.hpp"

namespace nightjar {

/// The operand format of the multiplications in convolutions. Sums have 32 bits. With int8, only
/// the convolutions that a Calibration selects use it, and the others run as with int16.
enum class Arithmetic : std::uint8_t { fp32, fp16, int16, int8 };

/// A backend's numeric configuration.
struct Precision {
  /// The data type of activations. Inputs of detection heads, parameters and statistics are always f32.
  DataType storage_dtype = DataType::f32;
  Arithmetic arithmetic = Arithmetic::fp32;
  /// Whether training needs a LossScaler. If so, the backend's losses apply its scale, and its optimizer removes it.
  bool uses_loss_scaling = false;

  /// The floating-point type whose rounding error is comparable to that of `arithmetic`.
  [[nodiscard]] constexpr DataType get_compute_dtype() const {
    switch (arithmetic) {
      case Arithmetic::fp32: return DataType::f32;
      case Arithmetic::fp16:
      case Arithmetic::int16:
      case Arithmetic::int8: break;
    }
    return DataType::f16;
  }
};

}  // namespace nightjar
