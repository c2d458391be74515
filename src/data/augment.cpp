#include "data/augment.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "data/classification_augment.hpp"

namespace nightjar {
namespace {

constexpr int background_blur_radius = 8;
constexpr float min_crop_fraction = .05F;
/// Source images keep enough pixels for a crop of this fraction. A smaller crop needs several random insets near their
/// limits: with jitter=.3 and resize=1.5, fewer than 1% of the crops' sides are shorter.
constexpr float min_full_resolution_crop_fraction = .4F;
/// Darknet's limit on the cfg's gaussian_noise, which is a standard deviation in 8-bit pixel values.
constexpr int max_noise_sigma = 127;

/// Maps the source interval [low, high] to output coordinates. The result is ascending even if `scale` is negative.
std::pair<float, float> map_interval_to_output(float low, float high, float origin, float scale) {
  const float mapped_low = (low - origin) / scale;
  const float mapped_high = (high - origin) / scale;
  return {std::min(mapped_low, mapped_high), std::max(mapped_low, mapped_high)};
}

/// In output pixels.
struct BoxEdges {
  float left, top, right, bottom;
};

BoxEdges map_box_to_output(const Box& box, const Image& source, const AffineTransform& transform) {
  const auto w = static_cast<float>(source.w);
  const auto h = static_cast<float>(source.h);
  const auto [left, right] = map_interval_to_output(
      std::max(box.get_left(), 0.F) * w, std::min(box.get_right(), 1.F) * w, transform.x_origin, transform.x_scale);
  const auto [top, bottom] = map_interval_to_output(
      std::max(box.get_top(), 0.F) * h, std::min(box.get_bottom(), 1.F) * h, transform.y_origin, transform.y_scale);
  return {.left = left, .top = top, .right = right, .bottom = bottom};
}

/// Returns the bounds of the box's inscribed ellipse after `rotation`. Those of its corners would be up to twice the
/// area of a typical object.
BoxEdges rotate_box(const BoxEdges& box, const PlaneTransform& rotation) {
  if (rotation.is_identity()) return box;
  const auto [x, y] = rotation.map_point((box.left + box.right) / 2, (box.top + box.bottom) / 2);
  const double x_radius = (box.right - box.left) / 2;
  const double y_radius = (box.bottom - box.top) / 2;
  const double half_w = std::hypot(rotation.xx * x_radius, rotation.xy * y_radius);
  const double half_h = std::hypot(rotation.yx * x_radius, rotation.yy * y_radius);
  return {.left = static_cast<float>(x - half_w),
          .top = static_cast<float>(y - half_h),
          .right = static_cast<float>(x + half_w),
          .bottom = static_cast<float>(y + half_h)};
}

/// Samples a shear along both axes followed by a rotation, about the center of `region`.
PlaneTransform sample_rotation(const AugmentOptions& options, const Rect& region, Random& random) {
  if (options.rotation == 0 && options.shear == 0) return {};
  const auto sample_radians = [&](float max_degrees) {
    return random.sample_uniform(-max_degrees, max_degrees) * std::numbers::pi / 180;
  };
  const double angle = sample_radians(options.rotation);
  const double x_shear = std::tan(sample_radians(options.shear));
  const double y_shear = std::tan(sample_radians(options.shear));
  return {.center_x = region.x + region.w / 2.,
          .center_y = region.y + region.h / 2.,
          .xx = std::cos(angle) - std::sin(angle) * y_shear,
          .xy = std::cos(angle) * x_shear - std::sin(angle),
          .yx = std::sin(angle) + std::cos(angle) * y_shear,
          .yy = std::sin(angle) * x_shear + std::cos(angle)};
}

/// Shifts `origin` along one axis so that a mosaic quadrant shows the opposite end of its crop, excluding any padding
/// there. The quadrant spans [0, split) if `is_before_split`, and otherwise [split, output_size).
float shift_mosaic_origin(float origin, float scale, int source_size, int output_size, int split,
                          bool is_before_split) {
  const auto [low, high] = map_interval_to_output(0, static_cast<float>(source_size), origin, scale);
  const auto max_shift = static_cast<float>(is_before_split ? output_size - split : split);
  const float padding = std::clamp(is_before_split ? static_cast<float>(output_size) - high : low, 0.F, max_shift);
  return origin + (is_before_split ? max_shift - padding : padding - max_shift) * scale;
}

Rect to_pixel_rect(const Box& box, Shape shape) {
  const auto w = static_cast<float>(shape.w);
  const auto h = static_cast<float>(shape.h);
  const int x = std::max(0, static_cast<int>(box.get_left() * w));
  const int y = std::max(0, static_cast<int>(box.get_top() * h));
  return {.x = x,
          .y = y,
          .w = std::min(shape.w, static_cast<int>(std::ceil(box.get_right() * w))) - x,
          .h = std::min(shape.h, static_cast<int>(std::ceil(box.get_bottom() * h))) - y};
}

}  // namespace

void PlannedSample::add_warp(LabeledImage source, const ImageWarp& warp) {
  sources.push_back(std::move(source));
  plan.warps[plan.warp_count++] = warp;
}

Sample PlannedSample::render() const {
  return {.image = render_plan(plan, unblurred_rects, shape), .targets = targets, .class_targets = class_targets};
}

ColorJitter sample_color_jitter(const AugmentOptions& options, Random& random) {
  const auto sample_scale = [&](float max_scale) { return max_scale > 0 ? random.sample_scale(max_scale) : 1; };
  return {.hue = random.sample_uniform(-options.hue, options.hue),
          .saturation = sample_scale(options.saturation),
          .exposure = sample_scale(options.exposure)};
}

Augmenter::Augmenter(const Graph& graph)
    : options_(graph.training_config.augment),
      is_classifier_(graph.is_classifier()),
      use_letterbox_(graph.letter_box),
      tile_size_(graph.uses_tiles() ? std::optional(graph.input_shape) : std::nullopt),
      jitter_(graph.get_loader_head().jitter),
      resize_(graph.get_loader_head().resize),
      max_targets_(graph.get_loader_head().max_target_count) {}

int Augmenter::get_min_source_side(Shape output_shape) const {
  if (is_classifier_) return get_min_classification_source_side(options_, output_shape);
  if (tile_size_) return 0;
  const float smallest_crop_fraction = 1 / std::max(resize_, 1.F) - 2 * jitter_;
  return static_cast<int>(std::ceil(static_cast<float>(std::max(output_shape.w, output_shape.h)) /
                                    std::max(smallest_crop_fraction, min_full_resolution_crop_fraction)));
}

Rect Augmenter::sample_window(const LabeledImage& source, Random& random) const {
  // Most tiles of a large image are empty, so this fraction of the samples is positioned to contain an object.
  constexpr float object_tile_fraction = .75F;
  const Image& image = source.decoded->image;
  if (!tile_size_) return {.w = image.w, .h = image.h};
  Box focus{.x = random.sample_uniform(0, 1), .y = random.sample_uniform(0, 1)};
  if (!source.targets.empty() && random.sample_uniform(0, 1) < object_tile_fraction)
    focus = source.targets[random.sample_index(static_cast<int>(source.targets.size()))].box;
  const auto sample_start = [&](float center, int image_length, int tile_length) {
    const int start = static_cast<int>(center * static_cast<float>(image_length)) - random.sample_index(tile_length);
    return std::clamp(start, 0, image_length - tile_length);
  };
  const int w = std::min(image.w, tile_size_->w);
  const int h = std::min(image.h, tile_size_->h);
  return {.x = sample_start(focus.x, image.w, w), .y = sample_start(focus.y, image.h, h), .w = w, .h = h};
}

AffineTransform Augmenter::sample_crop(const LabeledImage& source, Shape output_shape, Random& random) const {
  const Rect window = sample_window(source, random);
  // An inset is the distance that a crop edge moves inward, as a fraction of the image size.
  const float zoom = std::max(resize_, 1 / resize_);
  const auto sample_zoom_inset = [&] {
    return random.sample_uniform((1 - zoom) / 2, resize_ < 1 ? 0 : (1 - 1 / zoom) / 2);
  };
  const float start_inset = sample_zoom_inset();
  const float end_inset = sample_zoom_inset();
  const auto sample_interval = [&](int source_size, float letterboxed_size) {
    const auto source_length = static_cast<float>(source_size);
    const float low = start_inset + random.sample_uniform(-jitter_, jitter_);
    const float high = std::max(1 - end_inset - random.sample_uniform(-jitter_, jitter_), low + min_crop_fraction);
    const float padding = use_letterbox_ ? std::max(0.F, letterboxed_size - source_length) / 2 : 0;
    return std::pair(low * source_length - padding, (high - low) * source_length + 2 * padding);
  };
  const float aspect_ratio = static_cast<float>(output_shape.w) / static_cast<float>(output_shape.h);
  const auto [left, width] = sample_interval(window.w, static_cast<float>(window.h) * aspect_ratio);
  const auto [top, height] = sample_interval(window.h, static_cast<float>(window.w) / aspect_ratio);
  const bool is_flipped = options_.flip && random.sample_bool();
  const bool is_flipped_vertically = options_.flip_vertical && random.sample_bool();
  return {.x_origin = static_cast<float>(window.x) + (is_flipped ? left + width : left),
          .x_scale = (is_flipped ? -width : width) / static_cast<float>(output_shape.w),
          .y_origin = static_cast<float>(window.y) + (is_flipped_vertically ? top + height : top),
          .y_scale = (is_flipped_vertically ? -height : height) / static_cast<float>(output_shape.h)};
}

void Augmenter::warp_region(const LabeledImage& source, const AffineTransform& transform, const Rect& region,
                            PlannedSample& sample, Random& random) const {
  const PlaneTransform rotation = sample_rotation(options_, region, random);
  sample.add_warp(source,
                  make_warp(*source.decoded, transform, sample_color_jitter(options_, random), region, rotation));
  const auto output_w = static_cast<float>(sample.shape.w);
  const auto output_h = static_cast<float>(sample.shape.h);
  for (const auto& [box, class_id] : source.targets) {
    const BoxEdges edges = rotate_box(map_box_to_output(box, source.decoded->image, transform), rotation);
    const auto clip_x = [&](float x) {
      return std::clamp(x, static_cast<float>(region.x), static_cast<float>(region.x + region.w)) / output_w;
    };
    const auto clip_y = [&](float y) {
      return std::clamp(y, static_cast<float>(region.y), static_cast<float>(region.y + region.h)) / output_h;
    };
    const Box visible =
        Box::from_edges(clip_x(edges.left), clip_y(edges.top), clip_x(edges.right), clip_y(edges.bottom));
    const float min_area = options_.min_visible_fraction * (edges.right - edges.left) * (edges.bottom - edges.top);
    if (visible.w * output_w >= 1 && visible.h * output_h >= 1 &&
        visible.w * output_w * visible.h * output_h >= min_area)
      sample.targets.push_back({.box = visible, .class_id = class_id});
  }
}

void Augmenter::warp_full_image(const LabeledImage& source, PlannedSample& sample, Random& random) const {
  const AffineTransform crop = sample_crop(source, sample.shape, random);
  warp_region(source, crop, {.w = sample.shape.w, .h = sample.shape.h}, sample, random);
}

void Augmenter::warp_mosaic(const std::function<LabeledImage()>& load_next_image, PlannedSample& sample,
                            Random& random) const {
  const Shape output_shape = sample.shape;
  const int split_x = static_cast<int>(random.sample_uniform(.2F, .8F) * static_cast<float>(output_shape.w));
  const int split_y = static_cast<int>(random.sample_uniform(.2F, .8F) * static_cast<float>(output_shape.h));
  for (const bool is_top : {true, false})
    for (const bool is_left : {true, false}) {
      const LabeledImage source = load_next_image();
      const Image& image = source.decoded->image;
      AffineTransform transform = sample_crop(source, output_shape, random);
      transform.x_origin =
          shift_mosaic_origin(transform.x_origin, transform.x_scale, image.w, output_shape.w, split_x, is_left);
      transform.y_origin =
          shift_mosaic_origin(transform.y_origin, transform.y_scale, image.h, output_shape.h, split_y, is_top);
      const Rect quadrant{.x = is_left ? 0 : split_x,
                          .y = is_top ? 0 : split_y,
                          .w = is_left ? split_x : output_shape.w - split_x,
                          .h = is_top ? split_y : output_shape.h - split_y};
      warp_region(source, transform, quadrant, sample, random);
    }
}

void Augmenter::sample_blur(PlannedSample& sample, Random& random) const {
  // Strength 0 is no blur, and 1 blurs only the background. A higher one is at most 1/8 of any box side.
  const int blur_mode = random.sample_index(3);
  int strength = blur_mode < 2 ? blur_mode : options_.blur;
  for (const GroundTruth& target : sample.targets) {
    const Rect rect = to_pixel_rect(target.box, sample.shape);
    if (strength > 1) strength = std::min(strength, std::min(rect.w, rect.h) / 8);
  }
  sample.plan.blur_radius = strength == 1 ? background_blur_radius : strength / 2;
  if (strength != 1) return;
  for (const GroundTruth& target : sample.targets)
    sample.unblurred_rects.push_back(to_pixel_rect(target.box, sample.shape));
  sample.plan.unblurred_rect_count = static_cast<int>(sample.unblurred_rects.size());
}

PlannedSample Augmenter::plan_detection_sample(Shape output_shape, const std::function<LabeledImage()>& load_next_image,
                                               Random& random, bool allow_mixing) const {
  PlannedSample sample{.shape = output_shape};
  const bool should_mix = allow_mixing && mixes_images() && random.sample_bool();
  if (should_mix && options_.mosaic) {
    warp_mosaic(load_next_image, sample, random);
  } else {
    warp_full_image(load_next_image(), sample, random);
  }
  sample.plan.is_mixup = should_mix && !options_.mosaic;
  if (sample.plan.is_mixup) warp_full_image(load_next_image(), sample, random);
  if (options_.blur > 0) sample_blur(sample, random);
  random.shuffle(std::span(sample.targets));
  if (std::ssize(sample.targets) > max_targets_) sample.targets.resize(max_targets_);
  return sample;
}

PlannedSample Augmenter::plan_sample(Shape output_shape, const std::function<LabeledImage()>& load_next_image,
                                     Random& random, bool allow_mixing) const {
  PlannedSample sample = is_classifier_ ? plan_classification_sample(options_, output_shape, load_next_image, random)
                                        : plan_detection_sample(output_shape, load_next_image, random, allow_mixing);
  if (options_.gaussian_noise > 0 && random.sample_bool()) {
    sample.plan.noise_sigma = static_cast<float>(std::min(options_.gaussian_noise, max_noise_sigma));
    sample.plan.noise_key = static_cast<std::uint32_t>(random.next_uint64());
  }
  return sample;
}

}  // namespace nightjar
