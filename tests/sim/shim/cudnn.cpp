// Mock of the cuDNN functions that the backend calls, as reference loops over the descriptors. It checks the backend
// against the documented API; it does not test cuDNN itself.

#include <cudnn.h>

#include <array>
#include <map>
#include <string_view>
#include <vector>

#include "backend/cuda/runtime/platform.hpp"
#include "base/portable.hpp"
#include "ptx_emulation.hpp"

// NOLINTBEGIN(readability-identifier-naming): cuDNN API names

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

struct cudnnTensorStruct {
  cudnnDataType_t type;
  std::array<int, 4> sizes, strides;  // n, c, h, w
};

struct cudnnFilterStruct : cudnnTensorStruct {};

struct cudnnConvolutionStruct {
  int pad = 0, stride = 1, dilation = 1, groups = 1;
  cudnnMathType_t math_type = CUDNN_DEFAULT_MATH;
};

// NOLINTEND(readability-identifier-naming)

namespace nightjar::cuda {
namespace {

/// Indices into the operands of run_convolution().
constexpr int input_operand = 0, weight_operand = 1, output_operand = 2;
constexpr int usable_algorithm = 1, oversized_algorithm = 2;

struct ConvOperand {
  cudnnTensorStruct layout;
  void* data;

  ConvOperand(const cudnnTensorStruct* descriptor, const void* memory)
      : layout(*descriptor), data(const_cast<void*>(memory)) {}

  [[nodiscard]] Index get_offset(Index n, Index c, Index y, Index x) const {
    return n * layout.strides[0] + c * layout.strides[1] + y * layout.strides[2] + x * layout.strides[3];
  }
  [[nodiscard]] float load(Index i) const {
    return layout.type == CUDNN_DATA_FLOAT ? static_cast<float*>(data)[i]
                                           : ptx::from_half(static_cast<std::uint16_t*>(data)[i]);
  }
  void store(Index i, float value) const {
    if (layout.type == CUDNN_DATA_FLOAT) static_cast<float*>(data)[i] = value;
    if (layout.type == CUDNN_DATA_HALF) static_cast<std::uint16_t*>(data)[i] = ptx::to_half(value);
  }

  template <class Visitor>
  void for_each_element(const Visitor& visitor) const {
    for (int n = 0; n < layout.sizes[0]; ++n)
      for (int c = 0; c < layout.sizes[1]; ++c)
        for (int y = 0; y < layout.sizes[2]; ++y)
          for (int x = 0; x < layout.sizes[3]; ++x) visitor(n, c, y, x);
  }
};

/// `operands` are input (NCHW indices), weights (KCRS) and output (NKPQ). Computes operands[result_index] from the
/// other two, and adds `beta` times its previous value.
void run_convolution(const std::array<ConvOperand, 3>& operands, int result_index, const cudnnConvolutionStruct& conv,
                     float beta) {
  const auto& [input, weights, output] = operands;
  const ConvOperand& result = operands[result_index];
  std::vector<double> accumulators(result.layout.sizes[0] * result.layout.strides[0]);
  const auto [filter_count, channels_per_group, kernel_height, kernel_width] = weights.layout.sizes;
  const int a = (result_index + 1) % 3;
  const int b = (result_index + 2) % 3;
  output.for_each_element([&](int n, int k, int y, int x) {
    const int first_channel = k / (filter_count / conv.groups) * channels_per_group;
    for (int kernel_index = 0; kernel_index < kernel_height * kernel_width; ++kernel_index) {
      const int input_y = y * conv.stride - conv.pad + kernel_index / kernel_width * conv.dilation;
      const int input_x = x * conv.stride - conv.pad + kernel_index % kernel_width * conv.dilation;
      if (input_y < 0 || input_y >= input.layout.sizes[2] || input_x < 0 || input_x >= input.layout.sizes[3]) continue;
      std::array offsets{input.get_offset(n, first_channel, input_y, input_x),
                         weights.get_offset(k, 0, kernel_index / kernel_width, kernel_index % kernel_width),
                         output.get_offset(n, k, y, x)};
      for (int c = 0; c < channels_per_group; ++c) {
        accumulators[offsets[result_index]] += operands[a].load(offsets[a]) * operands[b].load(offsets[b]);
        offsets[input_operand] += input.layout.strides[1];
        offsets[weight_operand] += weights.layout.strides[1];
      }
    }
  });
  result.for_each_element([&](int n, int c, int y, int x) {
    const Index i = result.get_offset(n, c, y, x);
    result.store(i, static_cast<float>(accumulators[i] + (beta != 0 ? beta * result.load(i) : 0)));
  });
}

cudnnStatus_t enqueue_convolution(cudnnHandle_t handle, const std::array<ConvOperand, 3>& operands, int result_index,
                                  const cudnnConvolutionStruct* conv, int algorithm, const void* beta) {
  const bool rounds_to_tf32 =
      operands[input_operand].layout.type == CUDNN_DATA_FLOAT && conv->math_type != CUDNN_FMA_MATH;
  if (rounds_to_tf32 || algorithm != usable_algorithm ||
      operands[input_operand].layout.type != operands[output_operand].layout.type)
    return CUDNN_STATUS_BAD_PARAM;
  if (sim::get_config().cudnn_fails != 0) return CUDNN_STATUS_ALLOC_FAILED;
  const cudaError_t status =
      sim::launch_cudnn(handle->stream, [=, conv_desc = *conv, beta_value = *static_cast<const float*>(beta)] {
        run_convolution(operands, result_index, conv_desc, beta_value);
      });
  return status == cudaSuccess ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_EXECUTION_FAILED;
}

/// Only the last result is usable: the first is nondeterministic, and the second needs a 1 TiB workspace.
constexpr auto get_algorithms = []<class Result>(cudnnHandle_t, auto, auto, auto, auto, int, int* count,
                                                 Result* results) {
  using Algorithm = decltype(Result::algo);
  *count = 3;
  results[0] = {.algo = Algorithm{}, .determinism = CUDNN_NON_DETERMINISTIC};
  results[1] = {.algo = static_cast<Algorithm>(oversized_algorithm), .determinism = CUDNN_DETERMINISTIC};
  results[2] = {.algo = static_cast<Algorithm>(usable_algorithm), .determinism = CUDNN_DETERMINISTIC};
  return CUDNN_STATUS_SUCCESS;
};

constexpr auto get_workspace_size = [](cudnnHandle_t, auto, auto, auto, auto, auto algorithm, std::size_t* bytes) {
  *bytes = algorithm == oversized_algorithm ? std::size_t{1} << 40 : 0;
  return CUDNN_STATUS_SUCCESS;
};

constexpr auto create_handle = []<class T>(T** handle) {
  *handle = new T{};
  return CUDNN_STATUS_SUCCESS;
};

constexpr auto destroy_handle = [](auto* handle) {
  delete handle;
  return CUDNN_STATUS_SUCCESS;
};

/// The static_cast checks each mock against the signature in cudnn.h.
#define NIGHTJAR_MOCK_SYMBOL(name, ...) {#name, reinterpret_cast<void*>(static_cast<decltype(&(name))>(__VA_ARGS__))}

std::map<std::string_view, void*> get_mock_symbols() {
  return {
      NIGHTJAR_MOCK_SYMBOL(cudnnGetVersion, [] { return std::size_t{CUDNN_VERSION}; }),
      NIGHTJAR_MOCK_SYMBOL(cudnnGetCudartVersion, [] { return std::size_t{CUDART_VERSION}; }),
      NIGHTJAR_MOCK_SYMBOL(cudnnGetErrorString, [](auto) { return "simulated failure"; }),
      NIGHTJAR_MOCK_SYMBOL(cudnnCreate, create_handle),
      NIGHTJAR_MOCK_SYMBOL(cudnnCreateTensorDescriptor, create_handle),
      NIGHTJAR_MOCK_SYMBOL(cudnnCreateFilterDescriptor, create_handle),
      NIGHTJAR_MOCK_SYMBOL(cudnnCreateConvolutionDescriptor, create_handle),
      NIGHTJAR_MOCK_SYMBOL(cudnnDestroy, destroy_handle),
      NIGHTJAR_MOCK_SYMBOL(cudnnDestroyTensorDescriptor, destroy_handle),
      NIGHTJAR_MOCK_SYMBOL(cudnnDestroyFilterDescriptor, destroy_handle),
      NIGHTJAR_MOCK_SYMBOL(cudnnDestroyConvolutionDescriptor, destroy_handle),
      NIGHTJAR_MOCK_SYMBOL(cudnnGetConvolutionForwardAlgorithm_v7, get_algorithms),
      NIGHTJAR_MOCK_SYMBOL(cudnnGetConvolutionBackwardDataAlgorithm_v7, get_algorithms),
      NIGHTJAR_MOCK_SYMBOL(cudnnGetConvolutionBackwardFilterAlgorithm_v7, get_algorithms),
      NIGHTJAR_MOCK_SYMBOL(cudnnGetConvolutionForwardWorkspaceSize, get_workspace_size),
      NIGHTJAR_MOCK_SYMBOL(cudnnGetConvolutionBackwardDataWorkspaceSize, get_workspace_size),
      NIGHTJAR_MOCK_SYMBOL(cudnnGetConvolutionBackwardFilterWorkspaceSize, get_workspace_size),
      NIGHTJAR_MOCK_SYMBOL(cudnnSetStream,
                           [](auto handle, auto stream) {
                             handle->stream = stream;
                             return CUDNN_STATUS_SUCCESS;
                           }),
      NIGHTJAR_MOCK_SYMBOL(
          cudnnSetTensor4dDescriptorEx,
          [](auto tensor, auto type, int n, int c, int h, int w, int n_stride, int c_stride, int h_stride,
             int w_stride) {
            *tensor = {.type = type, .sizes = {n, c, h, w}, .strides = {n_stride, c_stride, h_stride, w_stride}};
            return CUDNN_STATUS_SUCCESS;
          }),
      NIGHTJAR_MOCK_SYMBOL(cudnnSetFilter4dDescriptor,
                           [](auto filter, auto type, auto format, int k, int c, int h, int w) {
                             *filter = {{.type = type, .sizes = {k, c, h, w}, .strides = {h * w * c, 1, w * c, c}}};
                             return format == CUDNN_TENSOR_NHWC ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_NOT_SUPPORTED;
                           }),
      NIGHTJAR_MOCK_SYMBOL(
          cudnnSetConvolution2dDescriptor,
          [](auto conv, int pad, int, int stride, int, int dilation, int, auto mode, auto compute_type) {
            *conv = {.pad = pad, .stride = stride, .dilation = dilation};
            return mode == CUDNN_CROSS_CORRELATION && compute_type == CUDNN_DATA_FLOAT ? CUDNN_STATUS_SUCCESS
                                                                                       : CUDNN_STATUS_NOT_SUPPORTED;
          }),
      NIGHTJAR_MOCK_SYMBOL(cudnnSetConvolutionGroupCount,
                           [](auto conv, int groups) {
                             conv->groups = groups;
                             return CUDNN_STATUS_SUCCESS;
                           }),
      NIGHTJAR_MOCK_SYMBOL(cudnnSetConvolutionMathType,
                           [](auto conv, auto math_type) {
                             conv->math_type = math_type;
                             return CUDNN_STATUS_SUCCESS;
                           }),
      NIGHTJAR_MOCK_SYMBOL(cudnnConvolutionForward,
                           [](auto handle, auto, auto x_desc, auto x, auto w_desc, auto w, auto conv, auto algorithm,
                              auto, auto, auto beta, auto y_desc, auto y) {
                             return enqueue_convolution(handle, {{{x_desc, x}, {w_desc, w}, {y_desc, y}}},
                                                        output_operand, conv, algorithm, beta);
                           }),
      NIGHTJAR_MOCK_SYMBOL(cudnnConvolutionBackwardData,
                           [](auto handle, auto, auto w_desc, auto w, auto y_desc, auto y, auto conv, auto algorithm,
                              auto, auto, auto beta, auto x_desc, auto x) {
                             return enqueue_convolution(handle, {{{x_desc, x}, {w_desc, w}, {y_desc, y}}},
                                                        input_operand, conv, algorithm, beta);
                           }),
      NIGHTJAR_MOCK_SYMBOL(cudnnConvolutionBackwardFilter,
                           [](auto handle, auto, auto x_desc, auto x, auto y_desc, auto y, auto conv, auto algorithm,
                              auto, auto, auto beta, auto w_desc, auto w) {
                             return enqueue_convolution(handle, {{{x_desc, x}, {w_desc, w}, {y_desc, y}}},
                                                        weight_operand, conv, algorithm, beta);
                           }),
  };
}

}  // namespace

bool load_cublaslt(int /*cuda_major_version*/) { return sim::get_config().has_cublaslt != 0; }

void* find_cudnn_symbol(int /*major_version*/, const char* name) {
  return sim::get_config().cudnn_time_percent != 0 ? get_mock_symbols().at(name) : nullptr;
}

}  // namespace nightjar::cuda
