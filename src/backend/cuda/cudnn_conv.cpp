// All cuDNN calls. They use the legacy convolution API, which needs no frontend library.

#include "backend/cuda/cudnn_conv.hpp"

#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <limits>
#include <map>
#include <optional>
#include <span>

#include "backend/cuda/runtime/platform.hpp"

namespace nightjar::cuda {
namespace {

template <class Function>
Function* find_cudnn_function(const char* name) {
  return reinterpret_cast<Function*>(find_cudnn_symbol(CUDNN_MAJOR, name));
}

template <class Function>
Function* require_function(const char* name) {
  if (auto* function = find_cudnn_function<Function>(name)) return function;
  throw CudnnError("the installed cuDNN has no function {}; rebuild against it, or with CUDNN=0", name);
}

/// Resolves a cuDNN function, once per call site.
#define NIGHTJAR_CUDNN(name)                                               \
  ([] {                                                                    \
    static auto* const function = require_function<decltype(name)>(#name); \
    return function;                                                       \
  }())

class CudnnConvImpl final : public CudnnConv {
 public:
  CudnnConvImpl(CudaContext& context, std::size_t workspace_bytes)
      : context_(context),
        workspace_bytes_(workspace_bytes),
        handle_(create_handle(NIGHTJAR_CUDNN(cudnnCreate), NIGHTJAR_CUDNN(cudnnDestroy))) {}

  bool supports(const CudaConvProblem& problem) override { return get_plan(problem).algorithm.has_value(); }

  void run(const CudaConvProblem& problem, void* weights, WriteMode write_mode, void* workspace) override {
    const Plan& plan = get_plan(problem);
    check_status(NIGHTJAR_CUDNN(cudnnSetStream)(handle_.get(), context_.stream));
    const int algorithm = plan.algorithm.value_or(-1);
    const float alpha = 1;  // alpha and beta are FP32 host values, even for FP16 data
    const float beta = write_mode == WriteMode::accumulate ? 1 : 0;
    if (problem.pass == ConvPass::forward) {
      check_status(NIGHTJAR_CUDNN(cudnnConvolutionForward)(
          handle_.get(), &alpha, plan.input.get(), problem.input.data, plan.filter.get(), weights, plan.conv.get(),
          static_cast<cudnnConvolutionFwdAlgo_t>(algorithm), workspace, workspace_bytes_, &beta, plan.output.get(),
          problem.output.data));
    } else if (problem.pass == ConvPass::dgrad) {
      check_status(NIGHTJAR_CUDNN(cudnnConvolutionBackwardData)(
          handle_.get(), &alpha, plan.filter.get(), weights, plan.output.get(), problem.output.data, plan.conv.get(),
          static_cast<cudnnConvolutionBwdDataAlgo_t>(algorithm), workspace, workspace_bytes_, &beta, plan.input.get(),
          problem.input.data));
    } else {
      check_status(NIGHTJAR_CUDNN(cudnnConvolutionBackwardFilter)(
          handle_.get(), &alpha, plan.input.get(), problem.input.data, plan.output.get(), problem.output.data,
          plan.conv.get(), static_cast<cudnnConvolutionBwdFilterAlgo_t>(algorithm), workspace, workspace_bytes_, &beta,
          plan.filter.get(), weights));
    }
    context_.check_launch("cuDNN convolution", cudaSuccess);
  }

 private:
  struct Plan {
    UniqueHandle<cudnnTensorDescriptor_t> input, output;
    UniqueHandle<cudnnFilterDescriptor_t> filter;
    UniqueHandle<cudnnConvolutionDescriptor_t> conv;
    std::optional<int> algorithm;
  };

  void check_status(cudnnStatus_t status) const {
    if (status != CUDNN_STATUS_SUCCESS)
      throw CudnnError("cuDNN error{}: {}",
                       context_.current_section_index == no_layer
                           ? ""
                           : format_text(" in layer {}, convolution", context_.current_section_index),
                       NIGHTJAR_CUDNN(cudnnGetErrorString)(status));
  }

  template <class Handle>
  UniqueHandle<Handle> create_handle(cudnnStatus_t (*create)(Handle*), cudnnStatus_t (*destroy)(Handle)) const {
    Handle handle = nullptr;
    check_status(create(&handle));
    return {handle, destroy};
  }

  static cudnnDataType_t to_cudnn_dtype(DataType dtype) {
    switch (dtype) {
      case DataType::f32: return CUDNN_DATA_FLOAT;
      case DataType::u8:  // a GPU has no u8 tensors
      case DataType::f16: break;
    }
    return CUDNN_DATA_HALF;
  }

  /// Whether the tensors have a dtype and alignment that cuDNN runs efficiently, and its output size equals Darknet's.
  static bool is_supported_layout(const CudaConvProblem& problem) {
    const Window& window = problem.geometry.window;
    const auto get_output_size = [&](int input_size) {
      return (input_size + 2 * window.pad_begin - (window.size - 1) * window.dilation - 1) / window.stride + 1;
    };
    const auto is_usable = [](const Tensor& tensor) {
      return reinterpret_cast<std::uintptr_t>(tensor.data) % 16 == 0 &&
             tensor.pixel_stride % channels_per_vector == 0 &&
             tensor.get_pixel_count() * tensor.pixel_stride <= std::numeric_limits<int>::max();
    };
    // cuDNN would store the weight gradients in the tensors' dtype, but they must be FP32.
    if (problem.pass == ConvPass::wgrad && problem.input.dtype != DataType::f32) return false;
    return problem.input.dtype == problem.output.dtype && problem.get_channels_per_group() % channels_per_vector == 0 &&
           problem.get_filters_per_group() % channels_per_vector == 0 && is_usable(problem.input) &&
           is_usable(problem.output) && get_output_size(problem.input.h) == problem.output.h &&
           get_output_size(problem.input.w) == problem.output.w;
  }

  const Plan& get_plan(const CudaConvProblem& problem) {
    const auto [entry, inserted] = plans_.try_emplace(problem.get_cache_key());
    Plan& plan = entry->second;
    if (inserted && is_supported_layout(problem) && create_descriptors(problem, plan))
      plan.algorithm = find_algorithm(problem, plan);
    return plan;
  }

  /// Returns false if cuDNN rejects the sizes. Descriptors take n, c, h, w regardless of the layout.
  bool create_descriptors(const CudaConvProblem& problem, Plan& plan) const {
    const cudnnDataType_t cudnn_dtype = to_cudnn_dtype(problem.input.dtype);
    const Window& window = problem.geometry.window;
    const auto set_tensor_descriptor = [&](UniqueHandle<cudnnTensorDescriptor_t>& descriptor, const Tensor& tensor) {
      descriptor =
          create_handle(NIGHTJAR_CUDNN(cudnnCreateTensorDescriptor), NIGHTJAR_CUDNN(cudnnDestroyTensorDescriptor));
      return NIGHTJAR_CUDNN(cudnnSetTensor4dDescriptorEx)(descriptor.get(), cudnn_dtype, tensor.n, tensor.c, tensor.h,
                                                          tensor.w, tensor.h * tensor.w * tensor.pixel_stride, 1,
                                                          tensor.w * tensor.pixel_stride, tensor.pixel_stride);
    };
    plan.filter =
        create_handle(NIGHTJAR_CUDNN(cudnnCreateFilterDescriptor), NIGHTJAR_CUDNN(cudnnDestroyFilterDescriptor));
    plan.conv = create_handle(NIGHTJAR_CUDNN(cudnnCreateConvolutionDescriptor),
                              NIGHTJAR_CUDNN(cudnnDestroyConvolutionDescriptor));
    const std::array statuses{
        set_tensor_descriptor(plan.input, problem.input), set_tensor_descriptor(plan.output, problem.output),
        NIGHTJAR_CUDNN(cudnnSetFilter4dDescriptor)(plan.filter.get(), cudnn_dtype, CUDNN_TENSOR_NHWC, problem.output.c,
                                                   problem.get_channels_per_group(), window.size, window.size),
        NIGHTJAR_CUDNN(cudnnSetConvolution2dDescriptor)(plan.conv.get(), window.pad_begin, window.pad_begin,
                                                        window.stride, window.stride, window.dilation, window.dilation,
                                                        CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
        NIGHTJAR_CUDNN(cudnnSetConvolutionGroupCount)(plan.conv.get(), problem.geometry.groups),
        // The default math type would let FP32 convolutions round to TF32.
        NIGHTJAR_CUDNN(cudnnSetConvolutionMathType)(
            plan.conv.get(), cudnn_dtype == CUDNN_DATA_FLOAT ? CUDNN_FMA_MATH : CUDNN_TENSOR_OP_MATH)};
    return std::ranges::count(statuses, CUDNN_STATUS_SUCCESS) == std::ssize(statuses);
  }

  /// The first of cuDNN's heuristic results that is deterministic and fits in workspace_bytes_. Its math type is not
  /// adopted, since that could enable TF32, so the workspace size is queried again with the plan's math type.
  template <class Result, class GetAlgorithms, class GetWorkspaceSize, class... Descriptors>
  std::optional<int> find_first_usable(GetAlgorithms get_algorithms, GetWorkspaceSize get_workspace_size,
                                       Descriptors... descriptors) const {
    std::array<Result, 16> results{};
    int result_count = 0;
    if (get_algorithms(handle_.get(), descriptors..., static_cast<int>(results.size()), &result_count,
                       results.data()) != CUDNN_STATUS_SUCCESS)
      return std::nullopt;
    for (const Result& result : std::span(results).first(result_count))
      if (std::size_t required_bytes = 0;
          result.status == CUDNN_STATUS_SUCCESS && result.determinism == CUDNN_DETERMINISTIC &&
          get_workspace_size(handle_.get(), descriptors..., result.algo, &required_bytes) == CUDNN_STATUS_SUCCESS &&
          required_bytes <= workspace_bytes_)
        return result.algo;
    return std::nullopt;
  }

  [[nodiscard]] std::optional<int> find_algorithm(const CudaConvProblem& problem, const Plan& plan) const {
    if (problem.pass == ConvPass::forward)
      return find_first_usable<cudnnConvolutionFwdAlgoPerf_t>(NIGHTJAR_CUDNN(cudnnGetConvolutionForwardAlgorithm_v7),
                                                              NIGHTJAR_CUDNN(cudnnGetConvolutionForwardWorkspaceSize),
                                                              plan.input.get(), plan.filter.get(), plan.conv.get(),
                                                              plan.output.get());
    if (problem.pass == ConvPass::dgrad)
      return find_first_usable<cudnnConvolutionBwdDataAlgoPerf_t>(
          NIGHTJAR_CUDNN(cudnnGetConvolutionBackwardDataAlgorithm_v7),
          NIGHTJAR_CUDNN(cudnnGetConvolutionBackwardDataWorkspaceSize), plan.filter.get(), plan.output.get(),
          plan.conv.get(), plan.input.get());
    return find_first_usable<cudnnConvolutionBwdFilterAlgoPerf_t>(
        NIGHTJAR_CUDNN(cudnnGetConvolutionBackwardFilterAlgorithm_v7),
        NIGHTJAR_CUDNN(cudnnGetConvolutionBackwardFilterWorkspaceSize), plan.input.get(), plan.output.get(),
        plan.conv.get(), plan.filter.get());
  }

  CudaContext& context_;
  std::size_t workspace_bytes_;
  UniqueHandle<cudnnHandle_t> handle_;
  std::map<std::string, Plan> plans_;
};

bool is_cudnn_disabled() {
  const char* value = std::getenv("DARKNET_CUDNN");
  return value && std::string_view(value) == "0";
}

}  // namespace

bool is_cudnn_installed() {
  return !is_cudnn_disabled() && find_cudnn_function<decltype(cudnnGetVersion)>("cudnnGetVersion") != nullptr;
}

std::unique_ptr<CudnnConv> create_cudnn_conv(CudaContext& context, std::size_t workspace_bytes) {
  if (!is_cudnn_installed()) return nullptr;
  if (const auto cuda_major = static_cast<int>(NIGHTJAR_CUDNN(cudnnGetCudartVersion)() / 1000);
      !load_cublaslt(cuda_major))
    throw CudnnError("cuDNN needs the cuBLASLt library of CUDA {}; install it, or set DARKNET_CUDNN=0", cuda_major);
  return std::make_unique<CudnnConvImpl>(context, workspace_bytes);
}

std::string describe_cudnn() {
  if (is_cudnn_disabled()) return "cuDNN: disabled by DARKNET_CUDNN=0";
  if (!is_cudnn_installed())
    return format_text("cuDNN: built in, but libcudnn.so.{} or one of its sub-libraries is not installed", CUDNN_MAJOR);
  return format_text("cuDNN: {}", NIGHTJAR_CUDNN(cudnnGetVersion)());
}

}  // namespace nightjar::cuda
