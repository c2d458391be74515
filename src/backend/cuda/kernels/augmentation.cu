// Kernels that render augmented training samples. In each, a thread computes one pixel at a time.

#include "backend/cuda/kernels/augmentation.hpp"
#include "backend/cuda/kernels/fast_divmod.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/load_store.cuh"

namespace nightjar::cuda {
namespace {

/// Adds the noise of `plan` to `pixel`, and stores it at `coord` of `output`.
NIGHTJAR_DEVICE void store_sample_pixel(const AugmentationPlan& plan, const FloatPixel& pixel, const PixelCoord& coord,
                                        Index pixel_index, const Tensor& output) {
  const int first_element = (coord.y * output.w + coord.x) * output.c;
  for (int c = 0; c < max_image_channels; ++c)
    if (c < output.c)
      store_element(output.data, output.dtype, pixel_index * output.pixel_stride + c,
                    plan.noise_sigma > 0 ? add_noise(plan, first_element + c, pixel.values[c]) : pixel.values[c]);
}

/// Renders every sample of the batch that has no blur.
NIGHTJAR_KERNEL(threads_per_block) render_samples_kernel(const AugmentationPlan* plans, Tensor output,
                                                         PixelIndexer pixel_indexer) {
  ptx::grid_dependency_wait();
  for_each_index(output.get_pixel_count(), [&](Index pixel) {
    const PixelCoord coord = pixel_indexer(static_cast<int>(pixel));
    const AugmentationPlan& plan = plans[coord.batch_index];
    if (plan.blur_radius == 0)
      store_sample_pixel(plan, warp_pixel(plan, output.c, coord.x, coord.y), coord, pixel, output);
  });
}

// The three passes of a blurred sample. `output` has batch size 1.

NIGHTJAR_KERNEL(threads_per_block) warp_kernel(const AugmentationPlan* plan, FloatPixel* warped, Tensor output,
                                               PixelIndexer pixel_indexer) {
  ptx::grid_dependency_wait();
  for_each_index(output.get_pixel_count(), [&](Index pixel) {
    const PixelCoord coord = pixel_indexer(static_cast<int>(pixel));
    warped[pixel] = warp_pixel(*plan, output.c, coord.x, coord.y);
  });
}

NIGHTJAR_KERNEL(threads_per_block) vertical_blur_kernel(int radius, const FloatPixel* warped, FloatPixel* vertical_pass,
                                                        Tensor output, PixelIndexer pixel_indexer) {
  ptx::grid_dependency_wait();
  for_each_index(output.get_pixel_count(), [&](Index pixel) {
    vertical_pass[pixel] =
        blur_pixel(radius, warped + pixel, output.w, pixel_indexer(static_cast<int>(pixel)).y, output.h);
  });
}

NIGHTJAR_KERNEL(threads_per_block) horizontal_blur_kernel(const AugmentationPlan* plan, const Rect* unblurred_rects,
                                                          const FloatPixel* warped, const FloatPixel* vertical_pass,
                                                          Tensor output, PixelIndexer pixel_indexer) {
  ptx::grid_dependency_wait();
  for_each_index(output.get_pixel_count(), [&](Index pixel) {
    const PixelCoord coord = pixel_indexer(static_cast<int>(pixel));
    const FloatPixel result = is_pixel_blurred(*plan, unblurred_rects, coord.x, coord.y)
                                  ? blur_pixel(plan->blur_radius, vertical_pass + pixel, 1, coord.x, output.w)
                                  : warped[pixel];
    store_sample_pixel(*plan, result, coord, pixel, output);
  });
}

}  // namespace

void launch_augmentation(LaunchContext& context, std::span<const AugmentationPlan> host_plans,
                         const AugmentationPlan* plans, const Rect* unblurred_rects, FloatPixel* blur_scratch,
                         const Tensor& output) {
  const PixelIndexer pixel_indexer(output.h, output.w);
  launch_kernel(context, "augmentation", render_samples_kernel,
                make_grid_stride_config(context, output.get_pixel_count()), plans, output, pixel_indexer);
  for (int i = 0; i < output.n; ++i) {
    if (host_plans[i].blur_radius == 0) continue;
    const Tensor sample = output.slice_batch(i, 1);
    const KernelLaunchConfig config = make_grid_stride_config(context, sample.get_pixel_count());
    FloatPixel* warped = blur_scratch;
    FloatPixel* vertical_pass = blur_scratch + sample.get_pixel_count();
    launch_kernel(context, "warp", warp_kernel, config, plans + i, warped, sample, pixel_indexer);
    launch_kernel(context, "vertical blur", vertical_blur_kernel, config, host_plans[i].blur_radius, warped,
                  vertical_pass, sample, pixel_indexer);
    launch_kernel(context, "horizontal blur", horizontal_blur_kernel, config, plans + i, unblurred_rects, warped,
                  vertical_pass, sample, pixel_indexer);
  }
}

}  // namespace nightjar::cuda
