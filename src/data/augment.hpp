#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/random.hpp"
#include "data/image_ops.hpp"
#include "model/graph.hpp"
#include "ops/class_target.hpp"

namespace nightjar {

/// An augmented training image at the network's input size.
struct Sample {
  Image image;
  std::vector<GroundTruth> targets;        // for a detector
  std::vector<ClassTarget> class_targets;  // for a classifier
};

struct LabeledImage {
  std::shared_ptr<const DecodedImage> decoded;
  std::span<const GroundTruth> targets;  // for a detector
  int class_id = 0;                      // for a classifier
  int index = 0;                         // in the dataset
};

/// A Sample whose image has not been rendered yet.
struct PlannedSample {
  Shape shape;
  AugmentationPlan plan;
  std::vector<LabeledImage> sources;  // one for each warp of `plan`
  std::vector<Rect> unblurred_rects;
  std::vector<GroundTruth> targets;
  std::vector<ClassTarget> class_targets;

  void add_warp(LabeledImage source, const ImageWarp& warp);
  /// Renders on the calling thread. Training uses TensorIo::render_samples() instead.
  [[nodiscard]] Sample render() const;
};

ColorJitter sample_color_jitter(const AugmentOptions& options, Random& random);

/// Samples the augmentations set in a cfg: random crop, flips, rotation and shear, color jitter, mosaic or mixup, blur
/// and Gaussian noise.
class Augmenter {
 public:
  explicit Augmenter(const Graph& graph);

  /// Calls `load_next_image` once for each source image: more than once for mosaic, mixup and CutMix. It reads only the
  /// images' metadata. Without `allow_mixing`, a detector's sample has one source image.
  [[nodiscard]] PlannedSample plan_sample(Shape output_shape, const std::function<LabeledImage()>& load_next_image,
                                          Random& random, bool allow_mixing = true) const;
  /// Whether a sample can have more than one source image.
  [[nodiscard]] bool mixes_images() const {
    return options_.mosaic || options_.mixup || (is_classifier_ && options_.cutmix);
  }
  /// Returns the length of a source image's short side at which the strongest zoom does not upsample it.
  /// It is 0 for tiles, which need the full resolution.
  [[nodiscard]] int get_min_source_side(Shape output_shape) const;

 private:
  /// The region of `source` that a crop varies: the whole image, or a random tile.
  Rect sample_window(const LabeledImage& source, Random& random) const;
  AffineTransform sample_crop(const LabeledImage& source, Shape output_shape, Random& random) const;
  /// Appends a warp of `source` into `region`, and its boxes, clipped to `region`.
  void warp_region(const LabeledImage& source, const AffineTransform& transform, const Rect& region,
                   PlannedSample& sample, Random& random) const;
  void warp_full_image(const LabeledImage& source, PlannedSample& sample, Random& random) const;
  void warp_mosaic(const std::function<LabeledImage()>& load_next_image, PlannedSample& sample, Random& random) const;
  void sample_blur(PlannedSample& sample, Random& random) const;
  PlannedSample plan_detection_sample(Shape output_shape, const std::function<LabeledImage()>& load_next_image,
                                      Random& random, bool allow_mixing) const;

  AugmentOptions options_;
  bool is_classifier_, use_letterbox_;
  std::optional<Shape> tile_size_;
  float jitter_;  // the maximum displacement of each crop edge, as a fraction of the image size
  float resize_;  // the maximum zoom factor, in or out; a value below 1 only zooms out
  int max_targets_;
};

}  // namespace nightjar
