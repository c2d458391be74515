#include "backend/cuda/autotune/conv_autotuner.hpp"

#include <algorithm>
#include <cstdlib>
#include <limits>
#include <tuple>
#include <utility>

#include "backend/cuda/autotune/gemm_configs.hpp"

namespace nightjar::cuda {
namespace {

/// With at most this many input channels, most of the FP32 GEMM's K dimension would be padding.
constexpr int max_direct_conv_channels = 4;

/// The result compares lexicographically, with the parameters that affect the speed most first.
auto compute_config_distance(const GemmConfig& a, const GemmConfig& b) {
  return std::tuple(a.use_tma != b.use_tma, std::abs(a.tile_m - b.tile_m) + std::abs(a.tile_n - b.tile_n),
                    std::abs(a.split_k - b.split_k), std::abs(a.stage_count - b.stage_count));
}

}  // namespace

std::string ConvKernelConfig::get_name() const {
  if (algorithm != ConvAlgorithm::tensor_cores) return std::string(get_algorithm_name(algorithm));
  return format_text("{}x{}{}, {} stages, {} splits", gemm_config.tile_m, gemm_config.tile_n,
                     gemm_config.use_tma ? " TMA" : "", gemm_config.stage_count, gemm_config.split_k);
}

ConvAutotuner::ConvAutotuner(CudaContext& context, const CudaBackendOptions& options, std::size_t scratch_bytes)
    : context_(context),
      scratch_bytes_(scratch_bytes),
      cache_(options.cache),
      failed_algorithms_(options.failed_algorithms),
      preferred_algorithm_(options.preferred_algorithm),
      tile_shape_(options.tile_shape),
      cudnn_init_pending_(!failed_algorithms_.contains(ConvAlgorithm::cudnn) &&
                          preferred_algorithm_.value_or(ConvAlgorithm::cudnn) == ConvAlgorithm::cudnn) {}

bool ConvAutotuner::is_supported_by_cudnn(const CudaConvProblem& problem) {
  try {
    if (std::exchange(cudnn_init_pending_, false)) cudnn_ = create_cudnn_conv(context_, scratch_bytes_);
    return cudnn_ && cudnn_->supports(problem);
  } catch (const CudnnError&) {
    if (preferred_algorithm_) throw;
    cache_.stop_saving();
    return false;
  }
}

float ConvAutotuner::measure_milliseconds(const std::function<void()>& benchmark) {
  try {
    return context_.measure_milliseconds(benchmark);
  } catch (const CudnnError&) {
    cache_.stop_saving();
    return std::numeric_limits<float>::infinity();
  }
}

ConvAlgorithm ConvAutotuner::get_default_algorithm(const CudaConvProblem& problem, DataType compute_dtype) {
  const auto is_usable = [&](ConvAlgorithm algorithm) {
    if (failed_algorithms_.contains(algorithm)) return false;
    switch (algorithm) {
      case ConvAlgorithm::depthwise: return problem.is_depthwise();
      case ConvAlgorithm::direct: return problem.pass != ConvPass::wgrad;
      case ConvAlgorithm::tensor_cores: return compute_dtype == DataType::f16 && problem.supports_tensor_cores();
      case ConvAlgorithm::cudnn: return compute_dtype == problem.input.dtype && is_supported_by_cudnn(problem);
      case ConvAlgorithm::fp32_gemm: break;
    }
    return true;
  };
  if (preferred_algorithm_ && is_usable(*preferred_algorithm_)) return *preferred_algorithm_;
  if (!preferred_algorithm_) {
    if (is_usable(ConvAlgorithm::depthwise)) return ConvAlgorithm::depthwise;
    if (is_usable(ConvAlgorithm::tensor_cores)) return ConvAlgorithm::tensor_cores;
    if (is_usable(ConvAlgorithm::direct) && problem.pass == ConvPass::forward &&
        problem.get_channels_per_group() <= max_direct_conv_channels)
      return ConvAlgorithm::direct;
  }
  for (const ConvAlgorithm algorithm :
       {ConvAlgorithm::fp32_gemm, ConvAlgorithm::cudnn, ConvAlgorithm::direct, ConvAlgorithm::tensor_cores})
    if (is_usable(algorithm)) return algorithm;
  throw NoAlgorithmError(
      "no convolution kernel that passed its self-test on this GPU can run this layer ({}); report the output of "
      "'darknet selftest', and use -device cpu meanwhile",
      problem.get_cache_key());
}

ConvKernelConfig ConvAutotuner::find_fastest(const CudaConvProblem& problem, ConvAlgorithm default_algorithm,
                                             bool allow_cudnn, std::string_view cache_tag,
                                             const std::function<void(const ConvKernelConfig&)>& benchmark,
                                             const ConvKernelConfig* reference) {
  const auto scratch_floats = static_cast<Index>(scratch_bytes_ / sizeof(float));
  if (preferred_algorithm_)
    return {.algorithm = default_algorithm,
            .gemm_config = make_test_config(context_, problem, scratch_floats, tile_shape_)};
  std::vector<ConvKernelConfig> candidates;
  for (const GemmConfig& config : default_algorithm == ConvAlgorithm::tensor_cores
                                      ? get_candidate_configs(context_, problem, scratch_floats)
                                      : std::vector<GemmConfig>(1))
    candidates.push_back({.algorithm = default_algorithm, .gemm_config = config});

  const std::string key =
      format_text("{} by {} for {}", cache_tag, get_algorithm_name(default_algorithm), problem.get_cache_key());
  const ConvKernelConfig cudnn_config{.algorithm = ConvAlgorithm::cudnn};
  const std::string cached_name = cache_.find(key).value_or("");
  if (const auto cached = std::ranges::find(candidates, cached_name, &ConvKernelConfig::get_name);
      cached != candidates.end())
    return *cached;
  const bool is_cudnn_cached = cached_name == cudnn_config.get_name();
  // The reference's own stage count and split-K factor may be invalid for this problem, but every candidate is valid.
  if (reference && reference->algorithm == default_algorithm && !is_cudnn_cached)
    return std::ranges::min(candidates, {}, [&](const ConvKernelConfig& candidate) {
      return compute_config_distance(candidate.gemm_config, reference->gemm_config);
    });
  if (allow_cudnn && default_algorithm != ConvAlgorithm::cudnn && is_supported_by_cudnn(problem)) {
    if (is_cudnn_cached || (reference && reference->algorithm == ConvAlgorithm::cudnn)) return cudnn_config;
    candidates.push_back(cudnn_config);
  }
  ConvKernelConfig best = candidates[0];
  if (candidates.size() == 1) return best;
  float best_milliseconds = std::numeric_limits<float>::infinity();
  for (const ConvKernelConfig& candidate : candidates) {
    const float milliseconds = measure_milliseconds([&] { benchmark(candidate); });
    if (milliseconds >= best_milliseconds) continue;
    best_milliseconds = milliseconds;
    best = candidate;
  }
  // No other work may start until the benchmarks have finished and their channel sums are cleared.
  context_.clear_reduction_workspace();
  context_.synchronize("timing");
  cache_.store(key, best.get_name());
  return best;
}

ConvKernelConfig ConvAutotuner::find_training_config(const CudaConvProblem& problem, DataType compute_dtype,
                                                     std::string_view cache_tag,
                                                     const std::function<void(const ConvKernelConfig&)>& benchmark) {
  const std::pair key(context_.overflow_monitor.current_layer, problem.pass);
  const auto first_config = first_training_configs_.find(key);
  const ConvKernelConfig config =
      find_fastest(problem, get_default_algorithm(problem, compute_dtype), /*allow_cudnn=*/true, cache_tag, benchmark,
                   first_config == first_training_configs_.end() ? nullptr : &first_config->second);
  if (key.first != no_layer) first_training_configs_.try_emplace(key, config);
  return config;
}

}  // namespace nightjar::cuda
