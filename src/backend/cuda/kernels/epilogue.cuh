#pragma once

#include "backend/cuda/kernels/channel_vector.cuh"

namespace nightjar::cuda {

/// Applies `epilogue` to `accumulators`, and stores the first `channel_count` results.
NIGHTJAR_DEVICE void apply_epilogue_and_store(ChannelVector accumulators, const ConvEpilogue& epilogue,
                                              const Tensor& output, Index pixel, int channel, int channel_count,
                                              const OverflowMonitor& overflow_monitor) {
  if (epilogue.scales)
    accumulators.multiply_add(ChannelVector::load(epilogue.scales, DataType::f32, channel, channel_count),
                              ChannelVector::load(epilogue.biases, DataType::f32, channel, channel_count));
  accumulators.apply_activation(epilogue.activations.activation);
  if (epilogue.residual) accumulators += ChannelVector::load(epilogue.residual, pixel, channel, channel_count);
  accumulators.apply_activation(epilogue.activations.post_activation);
  accumulators.report_overflow(output, overflow_monitor);
  accumulators.store(output, pixel, channel, channel_count);
}

}  // namespace nightjar::cuda
