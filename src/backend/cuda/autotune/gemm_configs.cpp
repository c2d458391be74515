#include "backend/cuda/autotune/gemm_configs.hpp"

#include <algorithm>
#include <tuple>

#include "backend/cuda/runtime/tma_descriptors.hpp"

namespace nightjar::cuda {
namespace {

/// Shared memory that a kernel needs in addition to its pipeline stages: an upper bound on ExtraSharedStorage.
constexpr int extra_shared_bytes = 2200;
/// With fewer K tiles per split, the split-K reduction costs more than it saves.
constexpr int min_k_tiles_per_split = 3;

/// A convolution pass as gemm_count_ GEMMs of the same size, one for each group and phase.
class GemmProblem {
 public:
  GemmProblem(const LaunchContext& context, const CudaConvProblem& problem, Index scratch_floats)
      : context_(context), scratch_floats_(scratch_floats), is_wgrad_(problem.pass == ConvPass::wgrad) {
    const bool is_dgrad = problem.pass == ConvPass::dgrad;
    const std::vector<ConvPhase> phases = problem.get_phases();
    gemm_m_ = Index{problem.input.n} * phases[0].h * phases[0].w;
    gemm_n_ = is_dgrad ? problem.get_channels_per_group() : problem.get_filters_per_group();
    Index gemm_k = Index{round_up(is_dgrad ? problem.get_filters_per_group() : problem.get_channels_per_group(),
                                  channels_per_vector)} *
                   std::ranges::max(phases, {}, &ConvPhase::get_kernel_area).get_kernel_area();
    // wgrad reduces over the pixels, and its M dimension is the patch.
    if (is_wgrad_) std::swap(gemm_m_, gemm_k);
    k_tile_count_ = std::max(1, static_cast<int>(ceil_div<Index>(gemm_k, tile_k)));
    gemm_count_ = problem.geometry.groups * std::ssize(phases);
    // A TMA load must not cross from one kernel position into the next, or extend past the last filter.
    const Tensor& im2col_source = is_dgrad ? problem.output : problem.input;
    can_use_tma_ =
        context.is_hopper && problem.geometry.groups == 1 &&
        (im2col_source.c % tile_k == 0 || problem.geometry.window.size == 1) && (is_wgrad_ || gemm_n_ % 32 == 0) &&
        std::ranges::all_of(phases, [&](const ConvPhase& phase) { return supports_tma(im2col_source, phase); });
  }

  [[nodiscard]] int get_k_tile_count() const { return k_tile_count_; }
  [[nodiscard]] Index get_tile_count(const GemmConfig& shape) const {
    return gemm_count_ * ceil_div<Index>(gemm_m_, shape.tile_m) * ceil_div(gemm_n_, shape.tile_n);
  }

  /// Whether half of `shape`'s tile_m or tile_n would cover the whole dimension.
  [[nodiscard]] bool is_mostly_padding(const GemmConfig& shape) const {
    return (shape.tile_n > 32 && gemm_n_ <= shape.tile_n / 2) || (shape.tile_m > 64 && gemm_m_ <= shape.tile_m / 2);
  }

  /// `config` with the stage count and split-K factor closest to those requested that the problem and device allow.
  [[nodiscard]] GemmConfig clamp_config(GemmConfig config, int stage_count, Index split_count) const {
    const Index floats_per_split =
        is_wgrad_ ? gemm_count_ * gemm_m_ * gemm_n_ : get_tile_count(config) * config.tile_m * config.tile_n;
    const bool has_enough_counters = is_wgrad_ || get_tile_count(config) <= ReductionWorkspace::min_counter_count;
    split_count = std::max<Index>(
        1, std::min({split_count, scratch_floats_ / floats_per_split, Index{has_enough_counters ? k_tile_count_ : 1}}));
    const int k_tiles_per_split = ceil_div(k_tile_count_, static_cast<int>(split_count));
    config.split_k = ceil_div(k_tile_count_, k_tiles_per_split);
    config.use_tma = config.use_tma && can_use_tma_;
    // A wgmma that stays in flight across iterations needs a third pipeline stage.
    if (context_.is_hopper && (is_wgrad_ || config.use_tma || config.tile_n > 128))
      stage_count = std::max(stage_count, 3);
    const int stage_bytes = get_stage_bytes(config.tile_m, is_wgrad_ ? round_up(config.tile_n, 64) : config.tile_n);
    config.stage_count = context_.architecture < 80
                             ? 1
                             : std::min({stage_count, k_tiles_per_split,
                                         (context_.max_shared_memory_bytes - extra_shared_bytes) / stage_bytes});
    return config;
  }

 private:
  const LaunchContext& context_;
  Index scratch_floats_;
  bool is_wgrad_, can_use_tma_;
  Index gemm_m_, gemm_count_;
  int gemm_n_, k_tile_count_;
};

Index get_tile_area(const GemmConfig& shape) { return Index{shape.tile_m} * shape.tile_n; }

}  // namespace

std::vector<GemmConfig> get_tile_shapes(bool is_hopper) {
  std::vector<GemmConfig> shapes{{.tile_m = 64, .tile_n = 32},
                                 {.tile_m = 64, .tile_n = 64},
                                 {.tile_m = 128, .tile_n = 32},
                                 {.tile_m = 128, .tile_n = 64},
                                 {.tile_m = 128, .tile_n = 128}};
  if (!is_hopper) return shapes;
  shapes.push_back({.tile_m = 128, .tile_n = 256});
  for (std::size_t i = 0, shape_count = shapes.size(); i < shape_count; ++i)
    shapes.push_back({.tile_m = shapes[i].tile_m, .tile_n = shapes[i].tile_n, .use_tma = true});
  return shapes;
}

std::vector<GemmConfig> get_candidate_configs(const LaunchContext& context, const CudaConvProblem& problem,
                                              Index scratch_floats) {
  const GemmProblem gemm(context, problem, scratch_floats);
  const Index sm_count = context.sm_count;
  std::vector<GemmConfig> shapes = get_tile_shapes(context.is_hopper);
  std::erase_if(shapes, [&](const GemmConfig& shape) { return gemm.is_mostly_padding(shape); });
  const Index max_tile_area =
      std::min<Index>(get_tile_area(std::ranges::max(shapes, {}, get_tile_area)), Index{128} * 128);

  std::vector<GemmConfig> configs;
  for (const GemmConfig& shape : shapes) {
    const Index tile_count = gemm.get_tile_count(shape);
    const Index max_split_count = gemm.get_k_tile_count() / min_k_tiles_per_split;
    if (problem.pass == ConvPass::wgrad) {
      // Split-K supplies the parallelism, so only large tiles are tried, with enough splits for 1 to 3 blocks per SM.
      // The accumulators of those blocks must fit in half of the register file: 128 x 256 floats.
      if (2 * get_tile_area(shape) < max_tile_area) continue;
      for (const int blocks_per_sm : {1, 2, 3})
        if (blocks_per_sm * get_tile_area(shape) <= Index{128} * 256)
          configs.push_back(gemm.clamp_config(shape, /*stage_count=*/blocks_per_sm == 1 ? 4 : 3,
                                              std::min(blocks_per_sm * sm_count / tile_count, max_split_count)));
      continue;
    }
    // Small tiles are useful only when large ones cannot fill the device.
    if (2 * get_tile_area(shape) < max_tile_area && tile_count > 6 * sm_count) continue;
    for (const int split_count : {1, 2, 3, 4, 6, 8}) {
      const Index block_count = tile_count * split_count;
      if (split_count > 1 && (split_count > max_split_count || block_count > 2 * sm_count)) break;
      // A grid that occupies less than a third of the SMs is tried only with the smallest tile.
      if (3 * block_count < sm_count && get_tile_area(shape) > get_tile_area(shapes[0])) continue;
      // Fewer stages let more blocks share an SM. A small grid of small tiles hides latency with more stages instead.
      if (block_count > sm_count) configs.push_back(gemm.clamp_config(shape, /*stage_count=*/3, split_count));
      if (block_count > 2 * sm_count) configs.push_back(gemm.clamp_config(shape, /*stage_count=*/2, split_count));
      const int stage_count = block_count <= 2 * sm_count && get_tile_area(shape) <= Index{64} * 64 ? 6 : 4;
      configs.push_back(gemm.clamp_config(shape, stage_count, split_count));
    }
  }
  const auto get_sort_key = [](const GemmConfig& config) {
    return std::tuple(config.use_tma, config.tile_m, config.tile_n, config.split_k, config.stage_count);
  };
  std::ranges::sort(configs, std::ranges::greater{}, get_sort_key);
  configs.erase(std::ranges::unique(configs, {}, get_sort_key).begin(), configs.end());
  return configs;
}

GemmConfig make_test_config(const LaunchContext& context, const CudaConvProblem& problem, Index scratch_floats,
                            GemmConfig shape) {
  const int shape_hash = problem.input.w + problem.input.h / 2 + shape.tile_m / 64 + shape.tile_n / 32;
  return GemmProblem(context, problem, scratch_floats).clamp_config(shape, 2 + shape_hash % 5, 1 + shape_hash % 3);
}

}  // namespace nightjar::cuda
