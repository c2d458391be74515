#include "train/sample_renderer.hpp"

namespace nightjar {

void SampleRenderer::render_samples(std::span<const PlannedSample> samples, const Tensor& output) {
  std::vector<AugmentationPlan> plans;
  std::vector<Rect> unblurred_rects;
  int rendered_count = 0;
  const auto render_pending_plans = [&] {
    const auto plan_count = static_cast<int>(plans.size());
    if (plan_count == 0) return;
    tensor_io_.render_samples({.plans = plans, .unblurred_rects = unblurred_rects},
                              output.slice_batch(rendered_count, plan_count));
    rendered_count += plan_count;
    plans.clear();
    unblurred_rects.clear();
  };
  for (const PlannedSample& sample : samples) {
    AugmentationPlan plan = sample.plan;
    if (device_cache_) {
      for (const LabeledImage& source : sample.sources)
        if (device_cache_->make_resident(source)) host_cache_.release_pixels(source.index, *source.decoded);
      if (!device_cache_->has_capacity_for(sample.sources)) {
        render_pending_plans();
        device_cache_->reset_window(sample.sources);
      }
      for (int i = 0; i < plan.warp_count; ++i)
        plan.warps[i].source.pixels = device_cache_->get_pixels(sample.sources[i]);
    }
    plan.first_unblurred_rect = static_cast<int>(unblurred_rects.size());
    unblurred_rects.append_range(sample.unblurred_rects);
    plans.push_back(plan);
  }
  render_pending_plans();
}

}  // namespace nightjar
