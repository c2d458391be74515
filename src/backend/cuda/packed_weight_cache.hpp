#pragma once

#include <map>
#include <optional>

#include "backend/cuda/conv_problem.hpp"
#include "backend/cuda/runtime/cuda_context.hpp"

namespace nightjar::cuda {

/// A training network's weights in the layouts of their default algorithms, packed in one launch after each update.
class PackedWeightCache {
 public:
  PackedWeightCache(CudaContext& context, DataType dtype) : context_(context), dtype_(dtype) {}

  [[nodiscard]] std::size_t get_bytes(std::span<const TrainableConv> convs) const;
  /// `convs` must be the same in every call.
  void repack(std::span<const TrainableConv> convs);
  [[nodiscard]] std::optional<PackedWeights> find(const WeightPackParams& requested) const;

 private:
  [[nodiscard]] std::vector<WeightPackParams> make_pack_table(std::span<const TrainableConv> convs) const;

  CudaContext& context_;
  DataType dtype_;
  std::multimap<const float*, WeightPackParams> entries_by_source_;
  int block_count_ = 0;
  Buffer memory_, device_table_;
};

}  // namespace nightjar::cuda
