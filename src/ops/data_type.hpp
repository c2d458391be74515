#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>

#include "base/portable.hpp"

namespace nightjar {

/// The element type of a tensor. Code that depends on it uses a switch with no default, or compares it with the one
/// type that a fast path supports, so that a new type causes a compiler warning wherever it needs code.
/// u8 is a quantized activation, which only the CPU supports; see ops/quantization.hpp.
enum class DataType : std::uint8_t { f32, f16, u8 };

NIGHTJAR_HOST_DEVICE constexpr int get_dtype_size(DataType dtype) {
  switch (dtype) {
    case DataType::f32: return 4;
    case DataType::u8: return 1;
    case DataType::f16: break;
  }
  return 2;
}

constexpr const char* get_dtype_name(DataType dtype) {
  switch (dtype) {
    case DataType::f32: return "float32";
    case DataType::u8: return "int8";
    case DataType::f16: break;
  }
  return "float16";
}

/// A separate function, so that check_dtype() inlines to one comparison.
[[noreturn]] inline void throw_dtype_mismatch(DataType actual, DataType expected) {
  throw std::logic_error(std::string("expected data of type ") + get_dtype_name(expected) + ", but got " +
                         get_dtype_name(actual));
}

/// Host code calls this once before it, or a kernel that it launches, accesses data through a typed pointer.
inline void check_dtype(DataType actual, DataType expected) {
  if (actual != expected) throw_dtype_mismatch(actual, expected);
}

}  // namespace nightjar
