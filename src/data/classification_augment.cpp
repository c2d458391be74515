#include "data/classification_augment.hpp"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace nightjar {
namespace {

/// Returns {min_crop, max_crop}, with their defaults.
std::pair<float, float> get_crop_range(const AugmentOptions& options, Shape output_shape) {
  return {static_cast<float>(options.min_crop > 0 ? options.min_crop : output_shape.w),
          static_cast<float>(options.max_crop > 0 ? options.max_crop : 2 * output_shape.w)};
}

/// Resizes the image so that its short side is uniform in [min_crop, max_crop] pixels, and takes a crop of
/// `output_shape` at a random position, with random aspect ratio, flip, rotation and color jitter.
ImageWarp sample_rotated_crop(const AugmentOptions& options, Shape output_shape, const DecodedImage& decoded,
                              const Rect& region, Random& random) {
  const auto to_float = [](int value) { return static_cast<float>(value); };
  const float w = to_float(decoded.image.w);
  const float h = to_float(decoded.image.h);
  const float aspect_ratio = options.aspect > 0 ? random.sample_scale(options.aspect) : 1;
  const auto [min_crop, max_crop] = get_crop_range(options, output_shape);
  const float y_scale = std::min(h, w / aspect_ratio) / random.sample_uniform(min_crop, max_crop);
  const float x_scale = y_scale * aspect_ratio;
  const auto sample_center = [&](float length, float crop_length) {
    return (length + random.sample_uniform(-1, 1) * std::max(length - crop_length, 0.F)) / 2;
  };
  const float center_x = sample_center(w, to_float(output_shape.w) * x_scale);
  const float center_y = sample_center(h, to_float(output_shape.h) * y_scale);
  const float signed_x_scale = options.flip && random.sample_bool() ? -x_scale : x_scale;
  const float angle = random.sample_uniform(-1, 1) * options.angle * std::numbers::pi_v<float> / 180;
  // Maps the center of the output to `center`.
  const auto make_coordinate = [&](double center, double x_step, double y_step) {
    return SourceCoordinate::from_affine(center - (x_step * output_shape.w + y_step * output_shape.h) / 2, x_step,
                                         y_step);
  };
  return {.source = decoded.get_view(),
          .source_x = make_coordinate(center_x, signed_x_scale * std::cos(angle), -signed_x_scale * std::sin(angle)),
          .source_y = make_coordinate(center_y, y_scale * std::sin(angle), y_scale * std::cos(angle)),
          .color_jitter = sample_color_jitter(options, random),
          .region = region};
}

}  // namespace

PlannedSample plan_classification_sample(const AugmentOptions& options, Shape output_shape,
                                         const std::function<LabeledImage()>& load_next_image, Random& random) {
  PlannedSample sample{.shape = output_shape};
  // Each further image takes its label_weight from the first, so the weights sum to 1.
  const auto add_next_crop = [&](const Rect& region, float label_weight) {
    const LabeledImage source = load_next_image();
    if (!sample.class_targets.empty()) sample.class_targets[0].weight -= label_weight;
    sample.class_targets.push_back({.class_id = source.class_id, .weight = label_weight});
    sample.add_warp(source, sample_rotated_crop(options, output_shape, *source.decoded, region, random));
  };
  const auto paste_next_crop = [&](const Rect& region) {
    add_next_crop(region,
                  static_cast<float>(region.w * region.h) / static_cast<float>(output_shape.w * output_shape.h));
  };
  const auto sample_length = [&](int length, float min_fraction, float max_fraction) {
    return static_cast<int>(random.sample_uniform(min_fraction, max_fraction) * static_cast<float>(length));
  };

  const Rect whole_output{.w = output_shape.w, .h = output_shape.h};
  add_next_crop(whole_output, 1);
  const bool should_mix = (options.mosaic || options.cutmix || options.mixup) && random.sample_bool();
  if (should_mix && options.mosaic && (!options.cutmix || random.sample_bool())) {
    const int split_x = sample_length(output_shape.w, .2F, .8F);
    const int split_y = sample_length(output_shape.h, .2F, .8F);
    paste_next_crop({.x = split_x, .w = output_shape.w - split_x, .h = split_y});
    paste_next_crop({.y = split_y, .w = split_x, .h = output_shape.h - split_y});
    paste_next_crop({.x = split_x, .y = split_y, .w = output_shape.w - split_x, .h = output_shape.h - split_y});
  } else if (should_mix && options.cutmix) {
    Rect region{.w = sample_length(output_shape.w, .3F, .8F), .h = sample_length(output_shape.h, .3F, .8F)};
    region.x = random.sample_index(output_shape.w - region.w + 1);
    region.y = random.sample_index(output_shape.h - region.h + 1);
    paste_next_crop(region);
  } else if (should_mix) {
    sample.plan.is_mixup = true;
    add_next_crop(whole_output, .5F);
  }
  if (options.blur > 0 && random.sample_bool()) sample.plan.blur_radius = std::max(options.blur / 2, 1);
  return sample;
}

int get_min_classification_source_side(const AugmentOptions& options, Shape output_shape) {
  const auto [min_crop, max_crop] = get_crop_range(options, output_shape);
  const float max_stretch = options.aspect > 0 ? std::max(options.aspect, 1 / options.aspect) : 1;
  return static_cast<int>(std::ceil(std::min(std::max(min_crop, max_crop) * max_stretch, 1e9F)));
}

}  // namespace nightjar
