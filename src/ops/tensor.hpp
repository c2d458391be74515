#pragma once

#include <cstdint>

#include "ops/data_type.hpp"
#include "ops/ops.hpp"

namespace nightjar {

/// A non-owning NHWC view of device memory. Consecutive pixels are `pixel_stride` elements apart, so a channel slice is
/// also a Tensor, and concatenation ([route]) needs no copy.
struct Tensor {
  void* data = nullptr;
  DataType dtype = DataType::f32;
  int n = 0, h = 0, w = 0, c = 0, pixel_stride = 0;

  NIGHTJAR_HOST_DEVICE explicit operator bool() const { return data != nullptr; }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE Index get_pixel_count() const { return Index{n} * h * w; }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE Index get_pixel_index(int batch_index, int y, int x) const {
    return (Index{batch_index} * h + y) * w + x;
  }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE bool contains(int y, int x) const { return y >= 0 && y < h && x >= 0 && x < w; }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE Tensor slice_channels(int start, int count) const {
    Tensor view = make_offset_view(start);
    view.c = count;
    return view;
  }

  [[nodiscard]] NIGHTJAR_HOST_DEVICE Tensor slice_batch(int start, int count) const {
    Tensor view = make_offset_view(get_pixel_index(start, 0, 0) * pixel_stride);
    view.n = count;
    return view;
  }

 private:
  [[nodiscard]] NIGHTJAR_HOST_DEVICE Tensor make_offset_view(Index element_offset) const {
    Tensor view = *this;
    if (data) view.data = static_cast<char*>(data) + element_offset * get_dtype_size(dtype);
    return view;
  }
};

/// A Tensor whose dtype is Type, and whose elements can therefore be accessed. The conversion from Tensor is the only
/// check: convert once per op, in host code.
template <class Element, DataType Type>
struct TypedTensor : Tensor {
  TypedTensor() = default;
  /// Throws if tensor.dtype is not Type.
  TypedTensor(const Tensor& tensor) : Tensor(tensor) { check_dtype(dtype, Type); }

  /// The address of a pixel's first channel.
  [[nodiscard]] NIGHTJAR_HOST_DEVICE Element* at(Index pixel_index) const {
    return static_cast<Element*>(data) + pixel_index * pixel_stride;
  }
  [[nodiscard]] NIGHTJAR_HOST_DEVICE Element* at(int batch_index, int y, int x) const {
    return at(get_pixel_index(batch_index, y, x));
  }
};

using FloatTensor = TypedTensor<float, DataType::f32>;
using ByteTensor = TypedTensor<std::uint8_t, DataType::u8>;

/// Whether an op overwrites its output tensor or accumulates into it.
enum class WriteMode : std::uint8_t { overwrite, accumulate };

/// The epilogue of an inference convolution: post_activation(activation(accumulator + bias) + residual).
struct Epilogue {
  Activation activation = Activation::linear, post_activation = Activation::linear;
};

/// The batch norm, bias and activation that follow a training convolution. Pointers are to device memory.
struct BatchNormParams {
  Activation activation = Activation::linear;
  const float* biases = nullptr;  // null: activation only
  const float* scales = nullptr;  // null: no batch norm
  float* running_mean = nullptr;
  float* running_var = nullptr;
  /// [2, C], saved for the backward pass: the batch mean, then the inverse standard deviation. Null in a frozen layer,
  /// which normalizes with the running statistics and does not update them.
  float* batch_statistics = nullptr;
  float momentum = 0;  // running += momentum * (batch statistic - running)
  float* grad_bias = nullptr;
  float* grad_scale = nullptr;
};

}  // namespace nightjar
