#include "backend/cuda/backend_variants.hpp"

#include "backend/cuda/autotune/gemm_configs.hpp"
#include "backend/cuda/cudnn_conv.hpp"

namespace nightjar::cuda {

std::vector<ConvAlgorithm> get_available_algorithms(const CudaBackendOptions& options) {
  std::vector<ConvAlgorithm> algorithms{ConvAlgorithm::fp32_gemm, ConvAlgorithm::direct, ConvAlgorithm::depthwise};
  if (options.dtype == DataType::f16) algorithms.push_back(ConvAlgorithm::tensor_cores);
  if (is_cudnn_installed()) algorithms.push_back(ConvAlgorithm::cudnn);
  return algorithms;
}

std::vector<BackendFactory> make_backend_variants(CudaBackendOptions options, ConvAlgorithm algorithm) {
  options.preferred_algorithm = algorithm;
  options.cache = {};
  const auto make_factory = [&](std::string_view suffix) {
    return BackendFactory{.name = format_text("{}{}", get_algorithm_name(algorithm), suffix),
                          .create = [options] { return make_backend(options); }};
  };
  std::vector<BackendFactory> factories;
  if (algorithm == ConvAlgorithm::tensor_cores) {
    for (const GemmConfig& shape : get_tile_shapes(options.device.is_hopper())) {
      options.tile_shape = shape;
      factories.push_back(
          make_factory(format_text(", {}x{}{}", shape.tile_m, shape.tile_n, shape.use_tma ? " TMA" : "")));
    }
    return factories;
  }
  if (algorithm != ConvAlgorithm::fp32_gemm) return {make_factory("")};
  // The FP32 kernels choose larger tiles when there are fewer SMs.
  for (const int sm_count : {1, 200}) {
    options.device.sm_count = sm_count;
    factories.push_back(make_factory(sm_count == 1 ? ", large" : ", small"));
  }
  return factories;
}

}  // namespace nightjar::cuda
