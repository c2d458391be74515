#include "backend/cuda/conv_dispatcher.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

namespace nightjar::cuda {
namespace {

constexpr float max_finite_half = 65504;

/// The memory for split-K partial sums or cuDNN: 1/128 of the device memory, and at most 64 MiB.
std::size_t get_scratch_bytes(const DeviceProperties& device) {
  return round_up<std::size_t>(std::min<std::size_t>(device.memory_bytes / 128, 64 << 20), 256);
}

/// An upper bound on the size of `conv`'s packed weights, for any layout, dtype and pass.
std::size_t get_max_packed_bytes(const TrainableConv& conv) {
  return std::max(
      get_packed_bytes(make_pack_params(conv, ConvPass::forward, ConvAlgorithm::fp32_gemm, DataType::f32).packed),
      get_packed_bytes(make_pack_params(conv, ConvPass::forward, ConvAlgorithm::direct, DataType::f32).packed));
}

}  // namespace

class ConvDispatcher::CudaInferenceConv final : public InferenceConv {
 public:
  CudaInferenceConv(ConvDispatcher& dispatcher, const CudaConvProblem& problem, const FoldedConvParams& host_params,
                    Epilogue activations)
      : dispatcher_(dispatcher), context_(dispatcher.context_), geometry_(problem.geometry) {
    // The batch-norm scale is applied in the epilogue in FP32, so it cannot push a weight out of the FP16 range.
    const bool fits_in_half =
        std::ranges::all_of(host_params.weights, [](float weight) { return std::abs(weight) < max_finite_half; });
    const DataType compute_dtype = fits_in_half ? problem.input.dtype : DataType::f32;
    algorithm_ = dispatcher.autotuner_.get_default_algorithm(problem, compute_dtype);
    WeightPackParams pack_params = make_pack_params(
        problem.with_weights(upload(host_params.weights, dispatcher.partition_workspace(problem).weights)),
        problem.pass, algorithm_, compute_dtype);

    const auto channel_bytes = round_up<std::size_t>(host_params.scales.size_bytes(), 256);
    memory_ = context_.allocate(2 * channel_bytes + get_packed_bytes(pack_params.packed));
    pack_params.packed.data = memory_.get() + 2 * channel_bytes;
    packed_weights_ = pack_params.packed;
    epilogue_ = {.scales = upload(host_params.scales, memory_.get()),
                 .biases = upload(host_params.biases, memory_.get() + channel_bytes),
                 .activations = activations};
    launch_weight_packing(context_, pack_params);
    context_.synchronize("loading weights");
  }

  void run(const Tensor& input, const Tensor& residual, const Tensor& output) override {
    context_.make_current();
    const CudaConvProblem problem{.pass = ConvPass::forward, .geometry = geometry_, .input = input, .output = output};
    ConvEpilogue epilogue = epilogue_;
    epilogue.residual = residual;
    const auto run_config = [&](const ConvKernelConfig& kernel_config) {
      dispatcher_.run(problem, kernel_config, packed_weights_, epilogue);
    };
    // The dtypes and alignment may have changed since construction: a tensor that overflowed FP16 is promoted to FP32
    // and must not be rounded again, and the tensors have been assigned addresses.
    const bool has_cudnn_layout =
        packed_weights_.layout == PackedLayout::channels_last && packed_weights_.dtype == input.dtype;
    const bool needs_fp32_fallback =
        algorithm_ == ConvAlgorithm::cudnn
            ? !has_cudnn_layout || !dispatcher_.autotuner_.is_supported_by_cudnn(problem)
            : algorithm_ == ConvAlgorithm::tensor_cores && !problem.supports_tensor_cores();
    run_config(dispatcher_.autotuner_.find_fastest(problem, needs_fp32_fallback ? ConvAlgorithm::fp32_gemm : algorithm_,
                                                   /*allow_cudnn=*/has_cudnn_layout, /*cache_tag=*/"detection",
                                                   run_config));
  }

 private:
  const float* upload(std::span<const float> host_data, std::byte* device_data) {
    context_.check_status(
        cudaMemcpyAsync(device_data, host_data.data(), host_data.size_bytes(), cudaMemcpyHostToDevice, context_.stream),
        "loading weights");
    return reinterpret_cast<const float*>(device_data);
  }

  ConvDispatcher& dispatcher_;
  CudaContext& context_;
  ConvGeometry geometry_;
  ConvAlgorithm algorithm_;
  PackedWeights packed_weights_;
  ConvEpilogue epilogue_;
  Buffer memory_;
};

ConvDispatcher::ConvDispatcher(CudaContext& context, const CudaBackendOptions& options)
    : context_(context),
      dtype_(options.dtype),
      scratch_bytes_(get_scratch_bytes(options.device)),
      autotuner_(context, options, scratch_bytes_),
      weight_cache_(context, dtype_) {}

std::size_t ConvDispatcher::get_workspace_bytes(const ConvGeometry& geometry, int channel_count,
                                                int filter_count) const {
  return get_max_packed_bytes({.geometry = geometry, .channel_count = channel_count, .filter_count = filter_count}) +
         scratch_bytes_;
}

std::size_t ConvDispatcher::get_max_workspace_bytes(std::span<const TrainableConv> convs) const {
  std::size_t max_bytes = 0;
  for (const TrainableConv& conv : convs)
    max_bytes = std::max(max_bytes, get_workspace_bytes(conv.geometry, conv.channel_count, conv.filter_count));
  return max_bytes;
}

std::size_t ConvDispatcher::get_training_bytes(std::span<const TrainableConv> convs) const {
  return weight_cache_.get_bytes(convs) + get_max_workspace_bytes(convs);
}

void ConvDispatcher::repack_weights(std::span<const TrainableConv> convs) {
  context_.get_side_workspace(get_max_workspace_bytes(convs));
  weight_cache_.repack(convs);
}

ConvDispatcher::WorkspacePartition ConvDispatcher::partition_workspace(const CudaConvProblem& problem) {
  const std::size_t bytes = get_workspace_bytes(problem.geometry, problem.input.c, problem.output.c);
  std::byte* memory =
      problem.pass == ConvPass::wgrad ? context_.get_side_workspace(bytes) : context_.get_workspace(bytes);
  return {.weights = memory, .scratch = memory + bytes - scratch_bytes_};
}

PackedWeights ConvDispatcher::get_packed_weights(const CudaConvProblem& problem, ConvAlgorithm algorithm,
                                                 const float* weights) {
  WeightPackParams pack_params = make_pack_params(problem.with_weights(weights), problem.pass, algorithm,
                                                  algorithm == ConvAlgorithm::cudnn ? problem.input.dtype : dtype_);
  if (const auto cached = weight_cache_.find(pack_params)) return *cached;
  pack_params.packed.data = partition_workspace(problem).weights;
  launch_weight_packing(context_, pack_params);
  return pack_params.packed;
}

bool ConvDispatcher::run(const CudaConvProblem& problem, const ConvKernelConfig& kernel_config,
                         const PackedWeights& weights, const ConvEpilogue& epilogue, bool compute_bn_stats) {
  const bool is_forward = problem.pass == ConvPass::forward;
  const ConvOperands conv{.input = is_forward ? problem.input : problem.output,
                          .output = is_forward ? problem.output : problem.input,
                          .weights = weights,
                          .epilogue = epilogue};
  std::byte* scratch = partition_workspace(problem).scratch;
  if (kernel_config.algorithm == ConvAlgorithm::cudnn) {
    autotuner_.get_cudnn().run(problem, weights.data,
                               !is_forward && epilogue.residual ? WriteMode::accumulate : WriteMode::overwrite,
                               scratch);
    if (epilogue.scales) launch_epilogue(context_, epilogue, problem.output);
    return false;
  }
  if (kernel_config.algorithm == ConvAlgorithm::tensor_cores)
    return launch_tensor_core_conv(context_, conv, problem.get_phases(), kernel_config.gemm_config,
                                   reinterpret_cast<float*>(scratch),
                                   context_.get_reduction_workspace(problem.output.c), compute_bn_stats);
  const auto launch_conv = kernel_config.algorithm == ConvAlgorithm::direct      ? launch_direct_conv
                           : kernel_config.algorithm == ConvAlgorithm::depthwise ? launch_depthwise_conv
                                                                                 : launch_fp32_conv;
  for (const ConvPhase& phase : problem.get_phases()) launch_conv(context_, conv, phase);
  return false;
}

std::unique_ptr<InferenceConv> ConvDispatcher::create_inference_conv(const CudaConvProblem& problem,
                                                                     const FoldedConvParams& host_params,
                                                                     Epilogue activations) {
  return std::make_unique<CudaInferenceConv>(*this, problem, host_params, activations);
}

bool ConvDispatcher::forward(const CudaConvProblem& problem, const float* weights, bool compute_bn_stats) {
  const auto run_config = [&](const ConvKernelConfig& kernel_config) {
    return run(problem, kernel_config, get_packed_weights(problem, kernel_config.algorithm, weights), {},
               compute_bn_stats);
  };
  // A kernel that does not compute the requested channel sums is timed together with the kernel that does.
  const auto benchmark = [&](const ConvKernelConfig& kernel_config) {
    if (!run_config(kernel_config) && compute_bn_stats)
      launch_bn_stats(context_, problem.output, context_.get_reduction_workspace(problem.output.c));
  };
  return run_config(autotuner_.find_training_config(problem, dtype_,
                                                    /*cache_tag=*/compute_bn_stats ? "measuring" : "training",
                                                    benchmark));
}

void ConvDispatcher::dgrad(const CudaConvProblem& problem, const float* weights, WriteMode write_mode) {
  const ConvEpilogue epilogue{.residual = write_mode == WriteMode::accumulate ? problem.input : Tensor{}};
  // With WriteMode::accumulate, benchmarks use zero weights, which leave grad_input unchanged. The weights are packed
  // once per algorithm, outside the timed runs.
  std::optional<ConvAlgorithm> packed_algorithm;
  PackedWeights packed_weights;
  const auto benchmark = [&](const ConvKernelConfig& kernel_config) {
    if (std::exchange(packed_algorithm, kernel_config.algorithm) != kernel_config.algorithm)
      packed_weights =
          get_packed_weights(problem, kernel_config.algorithm, write_mode == WriteMode::accumulate ? nullptr : weights);
    run(problem, kernel_config, packed_weights, epilogue);
  };
  const ConvKernelConfig kernel_config = autotuner_.find_training_config(problem, dtype_, "training", benchmark);
  run(problem, kernel_config, get_packed_weights(problem, kernel_config.algorithm, weights), epilogue);
}

void ConvDispatcher::wgrad(const CudaConvProblem& problem, float* grad_weight) {
  // Writes the partial gradients to the start of the side workspace, and adds their sum to `destination`.
  const auto run_config = [&](const ConvKernelConfig& kernel_config, float* destination) {
    const WorkspacePartition workspace = partition_workspace(problem);
    ConvOperands conv{
        .input = problem.input,
        .output = problem.output,
        .weights = make_pack_params(problem.with_weights(nullptr), problem.pass, kernel_config.algorithm, DataType::f32)
                       .packed};
    conv.weights.data = workspace.weights;
    const PartialSumBuffer partial_sums{
        .data = reinterpret_cast<float*>(workspace.weights),
        .capacity = std::max<Index>(conv.weights.get_element_count(), scratch_bytes_ / sizeof(float))};
    const ConvPhase phase = problem.get_phases()[0];
    int split_count = 1;
    if (kernel_config.algorithm == ConvAlgorithm::cudnn) {
      autotuner_.get_cudnn().run(problem, workspace.weights, WriteMode::overwrite, workspace.scratch);
    } else if (kernel_config.algorithm == ConvAlgorithm::tensor_cores) {
      split_count = launch_tensor_core_wgrad(context_, conv, phase, kernel_config.gemm_config, partial_sums.data);
    } else {
      split_count = (kernel_config.algorithm == ConvAlgorithm::depthwise ? launch_depthwise_wgrad : launch_fp32_wgrad)(
          context_, conv, phase, partial_sums);
    }
    launch_wgrad_reduction(context_, conv.weights, split_count, destination);
  };
  // Benchmarks accumulate into the main workspace, which is idle meanwhile and holds no state between operations.
  const auto benchmark = [&](const ConvKernelConfig& kernel_config) {
    run_config(kernel_config, reinterpret_cast<float*>(context_.get_workspace(
                                  get_workspace_bytes(problem.geometry, problem.input.c, problem.output.c))));
  };
  run_config(autotuner_.find_training_config(problem, dtype_, "training", benchmark), grad_weight);
}

}  // namespace nightjar::cuda
