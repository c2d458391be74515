#pragma once

// Loads and stores of single elements and of 16-byte vectors.

#include <cstdint>
#include <cstring>

#include "backend/cuda/kernels/ptx.cuh"
#include "ops/tensor.hpp"

namespace nightjar::cuda {

using Half = std::uint16_t;

constexpr float max_half = 65504;

/// The unit of a 128-bit load or store, like CUDA's uint4.
struct alignas(16) Uint4 {
  unsigned words[4];
};

NIGHTJAR_DEVICE bool is_aligned(const void* address) {
  return reinterpret_cast<std::uintptr_t>(address) % sizeof(Uint4) == 0;
}

/// Copies 16 bytes between aligned memory and an array in registers.
NIGHTJAR_DEVICE void load_uint4(const void* source, void* destination) {
  const Uint4 packed = *static_cast<const Uint4*>(source);
  std::memcpy(destination, &packed, sizeof packed);
}

NIGHTJAR_DEVICE void store_uint4(const void* source, void* destination) {
  Uint4 packed;
  std::memcpy(&packed, source, sizeof packed);
  *static_cast<Uint4*>(destination) = packed;
}

NIGHTJAR_DEVICE float load_element(const void* data, DataType dtype, Index offset) {
  switch (dtype) {
    case DataType::f32: return static_cast<const float*>(data)[offset];
    case DataType::u8:  // a GPU has no u8 tensors
    case DataType::f16: break;
  }
  return ptx::from_half(static_cast<const Half*>(data)[offset]);
}

NIGHTJAR_DEVICE void store_element(void* data, DataType dtype, Index offset, float value) {
  switch (dtype) {
    case DataType::f32: static_cast<float*>(data)[offset] = value; return;
    case DataType::u8:  // a GPU has no u8 tensors
    case DataType::f16: break;
  }
  static_cast<Half*>(data)[offset] = ptx::to_half(value);
}

}  // namespace nightjar::cuda
