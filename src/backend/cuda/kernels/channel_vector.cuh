#pragma once

// Tensor access in vectors of eight channels.

#include <cstdint>

#include "backend/cuda/kernels/kernels.hpp"
#include "backend/cuda/kernels/load_store.cuh"

namespace nightjar::cuda {

/// Calls body(i) for the eight channels of a ChannelVector, unrolled so that arrays indexed by i stay in registers.
template <class Body>
NIGHTJAR_DEVICE void for_each_channel(const Body& body) {
  NIGHTJAR_UNROLL for (int i = 0; i < channels_per_vector; ++i) body(i);
}

/// Whether `tensor` is FP16 and every vector of eight channels is complete and 16-byte aligned. True if it is empty.
inline bool is_vectorizable(const Tensor& tensor) {
  return !tensor || (tensor.dtype == DataType::f16 && tensor.c % channels_per_vector == 0 &&
                     tensor.pixel_stride % channels_per_vector == 0 &&
                     reinterpret_cast<std::uintptr_t>(tensor.data) % sizeof(Uint4) == 0);
}

/// Eight channels of a tensor for which is_vectorizable() holds.
NIGHTJAR_DEVICE Uint4& get_half8(const Tensor& tensor, int pixel, int channel) {
  return *reinterpret_cast<Uint4*>(static_cast<Half*>(tensor.data) + channel + Index{pixel} * tensor.pixel_stride);
}

/// Eight consecutive channels of one pixel, as FP32 values in registers.
struct ChannelVector {
  float values[channels_per_vector] = {};

  NIGHTJAR_DEVICE float& operator[](int i) { return values[i]; }
  NIGHTJAR_DEVICE float operator[](int i) const { return values[i]; }

  NIGHTJAR_DEVICE static ChannelVector from_half8(Uint4 packed) {
    ChannelVector result;
    NIGHTJAR_UNROLL for (int i = 0; i < 4; ++i) ptx::unpack_half2(packed.words[i], result[2 * i], result[2 * i + 1]);
    return result;
  }

  [[nodiscard]] NIGHTJAR_DEVICE Uint4 to_half8() const {
    Uint4 packed;
    NIGHTJAR_UNROLL for (int i = 0; i < 4; ++i) packed.words[i] = ptx::pack_half2((*this)[2 * i], (*this)[2 * i + 1]);
    return packed;
  }

  /// `source` must be 16-byte aligned.
  NIGHTJAR_DEVICE static ChannelVector load_aligned(const float* source) {
    ChannelVector result;
    load_uint4(source, result.values);
    load_uint4(source + 4, result.values + 4);
    return result;
  }

  NIGHTJAR_DEVICE static ChannelVector load_aligned(const char* address, DataType dtype) {
    switch (dtype) {
      case DataType::f32: return load_aligned(reinterpret_cast<const float*>(address));
      case DataType::u8:  // a GPU has no u8 tensors
      case DataType::f16: break;
    }
    return from_half8(*reinterpret_cast<const Uint4*>(address));
  }

  NIGHTJAR_DEVICE void store_aligned(char* address, DataType dtype) const {
    switch (dtype) {
      case DataType::f32:
        store_uint4(values, address);
        store_uint4(values + 4, address + sizeof(Uint4));
        return;
      case DataType::u8:  // a GPU has no u8 tensors
      case DataType::f16: break;
    }
    *reinterpret_cast<Uint4*>(address) = to_half8();
  }

  /// Loads `channel_count` elements starting at `offset`, and zero-fills the rest.
  NIGHTJAR_DEVICE static ChannelVector load(const void* data, DataType dtype, Index offset, int channel_count) {
    ChannelVector result;
    const char* address = static_cast<const char*>(data) + offset * get_dtype_size(dtype);
    if (channel_count < channels_per_vector || !is_aligned(address)) {
      for_each_channel([&](int i) { result[i] = i < channel_count ? load_element(data, dtype, offset + i) : 0; });
    } else {
      result = load_aligned(address, dtype);
    }
    return result;
  }

  /// An empty tensor gives zeros.
  NIGHTJAR_DEVICE static ChannelVector load(const Tensor& tensor, Index pixel, int channel,
                                            int channel_count = channels_per_vector) {
    return tensor ? load(tensor.data, tensor.dtype, pixel * tensor.pixel_stride + channel,
                         min(channel_count, tensor.c - channel))
                  : ChannelVector{};
  }

  NIGHTJAR_DEVICE void store(const Tensor& tensor, Index pixel, int channel,
                             int channel_count = channels_per_vector) const {
    channel_count = min(channel_count, tensor.c - channel);
    const Index offset = pixel * tensor.pixel_stride + channel;
    char* address = static_cast<char*>(tensor.data) + offset * get_dtype_size(tensor.dtype);
    if (channel_count < channels_per_vector || !is_aligned(address)) {
      for_each_channel([&](int i) {
        if (i < channel_count) store_element(tensor.data, tensor.dtype, offset + i, values[i]);
      });
    } else {
      store_aligned(address, tensor.dtype);
    }
  }

  /// Flags values that are NaN or outside the FP16 range. Call this before storing to `tensor`.
  NIGHTJAR_DEVICE void report_overflow(const Tensor& tensor, const OverflowMonitor& overflow_monitor) const {
    switch (tensor.dtype) {
      case DataType::f32: return;
      case DataType::u8:  // a GPU has no u8 tensors
      case DataType::f16: break;
    }
    bool is_in_range = true;
    for_each_channel([&](int i) { is_in_range = is_in_range && fabsf(values[i]) <= max_half; });
    if (is_in_range) return;
    ptx::atomic_min(overflow_monitor.first_layer, overflow_monitor.current_layer);
    *overflow_monitor.host_flag = 1;
  }

  NIGHTJAR_DEVICE ChannelVector& operator+=(const ChannelVector& other) {
    for_each_channel([&](int i) { values[i] += other[i]; });
    return *this;
  }

  NIGHTJAR_DEVICE void multiply_add(const ChannelVector& scales, const ChannelVector& offsets) {
    for_each_channel([&](int i) { values[i] = values[i] * scales[i] + offsets[i]; });
  }

  NIGHTJAR_DEVICE void apply_activation(Activation activation) {
    dispatch_constant_activation(activation, [&](Activation constant_activation) {
      for_each_channel([&](int i) { values[i] = activate(constant_activation, values[i]); });
    });
  }
};

}  // namespace nightjar::cuda
