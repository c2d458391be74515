#include "backend/cuda/packed_weight_cache.hpp"

#include <tuple>

namespace nightjar::cuda {

// Caching weights for the FP32 GEMM would double the parameter memory, so those are packed for each use instead.
std::vector<WeightPackParams> PackedWeightCache::make_pack_table(std::span<const TrainableConv> convs) const {
  std::vector<WeightPackParams> table;
  for (const TrainableConv& conv : convs)
    if (conv.is_depthwise()) {
      table.push_back(make_pack_params(conv, ConvPass::forward, ConvAlgorithm::depthwise, dtype_));
    } else if (dtype_ == DataType::f16) {
      for (const ConvPass pass : {ConvPass::forward, ConvPass::dgrad})
        table.push_back(make_pack_params(conv, pass, ConvAlgorithm::tensor_cores, dtype_));
    }
  return table;
}

std::size_t PackedWeightCache::get_bytes(std::span<const TrainableConv> convs) const {
  std::size_t total_bytes = 0;
  for (const WeightPackParams& pack_params : make_pack_table(convs))
    total_bytes += get_packed_bytes(pack_params.packed);
  return total_bytes;
}

void PackedWeightCache::repack(std::span<const TrainableConv> convs) {
  if (!device_table_) {
    std::vector<WeightPackParams> table = make_pack_table(convs);
    if (table.empty()) return;
    memory_ = context_.allocate(get_bytes(convs));
    std::byte* next_address = memory_.get();
    for (WeightPackParams& pack_params : table) {
      pack_params.packed.data = next_address;
      pack_params.first_block = block_count_;
      next_address += get_packed_bytes(pack_params.packed);
      block_count_ += get_packing_block_count(pack_params.packed);
      entries_by_source_.emplace(pack_params.source, pack_params);
    }
    const std::size_t table_bytes = std::span(table).size_bytes();
    device_table_ = context_.allocate(table_bytes);
    context_.check_status(
        cudaMemcpyAsync(device_table_.get(), table.data(), table_bytes, cudaMemcpyHostToDevice, context_.stream),
        "uploading");
  }
  launch_weight_packing(context_, reinterpret_cast<const WeightPackParams*>(device_table_.get()),
                        static_cast<int>(entries_by_source_.size()), block_count_);
}

std::optional<PackedWeights> PackedWeightCache::find(const WeightPackParams& requested) const {
  const auto get_layout_key = [](const WeightPackParams& params) {
    return std::tuple(params.filter_stride, params.channel_stride, params.packed.dtype, params.packed.layout,
                      params.packed.group_count, params.packed.filter_count);
  };
  for (auto [entry, end] = entries_by_source_.equal_range(requested.source); entry != end; ++entry)
    if (get_layout_key(entry->second) == get_layout_key(requested)) return entry->second.packed;
  return std::nullopt;
}

}  // namespace nightjar::cuda
