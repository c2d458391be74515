// Kernel checks of the ops that write a network's input.

#include "backend/checks/check_families.hpp"
#include "base/format.hpp"
#include "ops/augmentation_plan.hpp"

namespace nightjar {
namespace {

void check_resize(KernelTestContext& context, int w, int h, const Rect& content_rect) {
  std::vector<std::uint8_t> bytes(Index{w} * h * 3);
  for (std::uint8_t& byte : bytes) byte = context.get_random().sample_index(256);
  Tensor output{.n = 1, .h = 12, .w = 16, .c = 3, .pixel_stride = 3};
  output.data = context.upload_array(context.make_random_values(output.get_pixel_count() * 3));
  context.get_backend().load_image(ImageView::from_hwc(bytes.data(), w, h, 3), content_rect, output);
  context.record_output(FloatTensor(output).at(0), output.get_pixel_count() * 3);
}

/// Renders a rotated crop, a mosaic with a background blur, and a mixup with blur and noise. The crops include padding.
void check_augmentation(KernelTestContext& context, Shape shape) {
  Random& random = context.get_random();
  const auto sample_warp = [&](const Rect& region, double shear) {
    const int w = 1 + random.sample_index(30);
    const int h = 1 + random.sample_index(30);
    std::vector<std::uint8_t> bytes(w * h * shape.c + SourceImage::tail_padding_bytes);
    for (std::uint8_t& byte : bytes) byte = random.sample_index(256);
    return ImageWarp{.source = {.pixels = context.upload_array(bytes), .w = w, .h = h, .mean_color = 0x40a08020},
                     .source_x = SourceCoordinate::from_affine(1.1 * w, -1.2 * w / shape.w, shear * w / shape.h),
                     .source_y = SourceCoordinate::from_affine(-.1 * h, shear * h / shape.w, 1.2 * h / shape.h),
                     .color_jitter = {.hue = random.sample_uniform(-.2F, .2F),
                                      .saturation = random.sample_scale(1.5F),
                                      .exposure = random.sample_scale(1.5F)},
                     .region = region};
  };
  const Rect whole{.w = shape.w, .h = shape.h};
  const std::vector<AugmentationPlan> plans{
      {.warps = {sample_warp(whole, .3)}, .warp_count = 1},
      {.warps = {sample_warp(whole, 0), sample_warp({.x = 3, .w = shape.w - 3, .h = 2}, 0),
                 sample_warp({.y = 2, .w = 3, .h = shape.h - 2}, 0),
                 sample_warp({.x = 3, .y = 2, .w = shape.w - 3, .h = shape.h - 2}, 0)},
       .warp_count = 4,
       .blur_radius = 8,
       .first_unblurred_rect = 1,
       .unblurred_rect_count = 1},
      {.warps = {sample_warp(whole, 0), sample_warp(whole, 0)},
       .warp_count = 2,
       .is_mixup = true,
       .blur_radius = 2,
       .noise_sigma = 20,
       .noise_key = 7},
      {.warps = {sample_warp(whole, 0)}, .warp_count = 1, .noise_sigma = 127, .noise_key = 8}};
  const std::vector<Rect> unblurred_rects{whole, {.x = 1, .y = 1, .w = 3, .h = shape.h - 2}};
  const Tensor output = context.make_random_tensor(static_cast<int>(plans.size()), shape);
  context.get_backend().render_samples({.plans = plans, .unblurred_rects = unblurred_rects}, output);
  context.record_output(output);
}

}  // namespace

void add_resize_checks(Checks& checks) {
  checks.emplace_back("resize", "stretched",
                      [](KernelTestContext& context) { check_resize(context, 37, 29, {.w = 16, .h = 12}); });
  checks.emplace_back("resize", "letterbox",
                      [](KernelTestContext& context) { check_resize(context, 5, 7, {.x = 4, .w = 8, .h = 12}); });
  checks.emplace_back("resize", "cropped",
                      [](KernelTestContext& context) { check_resize(context, 37, 11, {.x = -12, .w = 40, .h = 12}); });
}

void add_augmentation_checks(Checks& checks) {
  for (const Shape shape : {Shape{.c = 3, .h = 9, .w = 19}, {.c = 1, .h = 67, .w = 5}, {.c = 4, .h = 3, .w = 259}})
    checks.emplace_back("augmentation", format_text("{}x{}x{}", shape.w, shape.h, shape.c),
                        [=](KernelTestContext& context) { check_augmentation(context, shape); });
}

}  // namespace nightjar
