#include "backend/cuda/autotune/default_precision.hpp"

#include "backend/cuda/conv_dispatcher.hpp"

namespace nightjar::cuda {
namespace {

/// The time of a compute-bound 3x3 convolution on zeros, using the built-in kernels.
float measure_convolution_milliseconds(const DeviceProperties& device, DataType dtype) {
  constexpr int spatial_size = 52, channel_count = 128;
  CudaContext context(device, /*debug_sync=*/false);
  ConvDispatcher dispatcher(
      context, {.device = device,
                .dtype = dtype,
                .preferred_algorithm = dtype == DataType::f16 ? ConvAlgorithm::tensor_cores : ConvAlgorithm::fp32_gemm,
                .tile_shape = {.tile_m = 128, .tile_n = 128}});
  Tensor input{
      .dtype = dtype, .n = 2, .h = spatial_size, .w = spatial_size, .c = channel_count, .pixel_stride = channel_count};
  Tensor output = input;
  const std::size_t tensor_bytes = input.get_pixel_count() * channel_count * get_dtype_size(dtype);
  const Buffer memory = context.allocate(2 * tensor_bytes);
  context.check_status(cudaMemsetAsync(memory.get(), 0, tensor_bytes, context.stream), "clearing memory");
  input.data = memory.get();
  output.data = memory.get() + tensor_bytes;
  const CudaConvProblem problem{
      .pass = ConvPass::forward, .geometry = {.window = {.size = 3, .pad_begin = 1}}, .input = input, .output = output};
  return context.measure_milliseconds(
      [&] { dispatcher.forward(problem, /*weights=*/nullptr, /*compute_bn_stats=*/false); });
}

}  // namespace

DataType choose_default_precision(CudaBackendOptions& options) {
  if (options.device.compute_capability != 75) return DataType::f16;
  const std::string key = "default precision";
  if (!options.cache.find(key))
    options.cache.store(key, measure_convolution_milliseconds(options.device, DataType::f32) <
                                     measure_convolution_milliseconds(options.device, DataType::f16)
                                 ? "float"
                                 : "half");
  return options.cache.find(key) == "float" ? DataType::f32 : DataType::f16;
}

}  // namespace nightjar::cuda
