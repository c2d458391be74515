#include <cmath>
#include <ranges>

#include "base/text.hpp"
#include "data/import/resolver.hpp"
#include "data/labels.hpp"
#include "image/image_format.hpp"

namespace nightjar {
namespace {

/// Transforms a normalized box from the stored pixels to the upright image. `orientation` is the EXIF tag.
Box orient_box(Box box, int orientation) {
  if (orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8) box.x = 1 - box.x;
  if (orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7) box.y = 1 - box.y;
  return orientation >= 5 ? Box{.x = box.y, .y = box.x, .w = box.h, .h = box.w} : box;
}

/// `components` are those of a label file's directory that its image's directory lacks.
bool is_label_directory(std::span<const std::string_view> components) {
  return components.size() == 1 && (to_lower(components[0]) == "labels" || to_lower(components[0]) == "annotations");
}

/// The stated size may be that before an EXIF rotation, or before the image was scaled.
bool has_stated_aspect_ratio(const ImageAnnotation& annotation, const ImageGeometry& geometry) {
  constexpr float tolerance = .05F;
  const auto matches = [&](int w, int h) {
    return std::abs(annotation.image_w * static_cast<float>(h) / (annotation.image_h * static_cast<float>(w)) - 1) <=
           tolerance;
  };
  return matches(geometry.w, geometry.h) || (geometry.orientation >= 5 && matches(geometry.h, geometry.w));
}

class AnnotationMatcher {
 public:
  AnnotationMatcher(const FileIndex& index, MatchedAnnotations& result)
      : index_(index), result_(result), annotations_(result.set.annotations) {}

  void find_images() {
    result_.images.resize(annotations_.size());
    costs_.resize(annotations_.size());
    for (int i = 0; i < std::ssize(annotations_); ++i) find_image(i);
    if (result_.set.has_file_per_image) reject_distant_images();
    result_.annotations_by_image.resize(index_.get_image_count());
    for (int i = 0; i < std::ssize(annotations_); ++i)
      if (result_.images[i]) result_.annotations_by_image[result_.images[i]->id].push_back(i);
    for (std::vector<int>& indices : result_.annotations_by_image)
      if (indices.size() > 1) keep_best_annotations(indices);
  }

  void normalize_boxes(const ImportOptions& options) {
    result_.is_rotated.resize(index_.get_image_count());
    std::vector<std::pair<int, int>> undecided;  // annotations and orientations for which the sizes tell nothing
    std::vector<std::pair<int, ImageGeometry>> size_mismatches;
    bool has_stored_size = false;
    bool has_upright_size = false;
    for (int i = 0; i < std::ssize(annotations_); ++i) try {
        options.report_progress(i, std::ssize(annotations_));
        ImageAnnotation& annotation = annotations_[i];
        if (!result_.images[i] || !annotation.is_in_pixels || annotation.issue || annotation.boxes.empty()) continue;
        const bool states_size = annotation.image_w > 0 && annotation.image_h > 0;
        ImageGeometry geometry = read_image_geometry(result_.images[i]->path);
        if (geometry.w == 0 && (!states_size || geometry.orientation >= 5)) {
          const Image image = read_image(result_.images[i]->path, 1);
          geometry.w = image.w;
          geometry.h = image.h;
        }
        if (!states_size)
          std::tie(annotation.image_w, annotation.image_h) = std::pair<float, float>(geometry.w, geometry.h);
        normalize_annotation(annotation, result_.images[i]->path);
        if (geometry.w > 0 && !has_stated_aspect_ratio(annotation, geometry)) size_mismatches.emplace_back(i, geometry);
        if (geometry.orientation == 1 || !states_size) continue;
        if (geometry.orientation < 5 || geometry.w == geometry.h) {
          undecided.emplace_back(i, geometry.orientation);
        } else if ((annotation.image_w > annotation.image_h) == (geometry.w > geometry.h)) {
          has_upright_size = true;
        } else {
          has_stored_size = true;
          rotate_boxes(i, geometry.orientation);
        }
      } catch (const Error& error) {
        annotations_[i].issue = {.kind = ValidationIssue::Kind::unreadable_image, .message = error.what()};
      }
    reject_size_mismatches(size_mismatches);
    // The other images show whether the labeling tool ignored the orientation.
    if (has_stored_size && !has_upright_size)
      for (const auto& [i, orientation] : undecided) rotate_boxes(i, orientation);
  }

 private:
  /// How unlikely a match is. A per-image label file in a conventional location has distance 0.
  struct Cost {
    int reference_index = 0, distance = 0;
    auto operator<=>(const Cost&) const = default;
  };

  void find_image(int i) {
    std::vector<const FileIndex::ImageFile*> images;
    for (const std::string& reference : annotations_[i].image_references) {
      images = index_.find_images(reference, annotations_[i].label_path);
      if (!images.empty()) break;
      ++costs_[i].reference_index;
    }
    if (images.empty()) return reject_as_missing(i);
    if (images.size() > 1) {
      annotations_[i].issue = {
          .kind = ValidationIssue::Kind::missing_image,
          .message = format_text("{}: its image could be {} or {}; rename or remove one of them",
                                 annotations_[i].label_path.string(), images[0]->path, images[1]->path)};
      result_.unmatched[i] = OmissionReason::invalid_sample;
      return;
    }
    result_.images[i] = images[0];
    costs_[i].distance = compute_distance(annotations_[i], images[0]->path);
  }

  [[nodiscard]] int compute_distance(const ImageAnnotation& annotation, const std::string& image_path) const {
    const std::string label_path = annotation.label_path.generic_string();
    if (result_.set.has_file_per_image) {
      const auto [label_components, image_components] = diff_directories(label_path, image_path);
      const bool is_conventional = is_label_directory(label_components) && image_components.size() <= 1;
      return is_conventional ? 0 : static_cast<int>(label_components.size() + image_components.size());
    }
    // The image may only share its name with a missing one, if its split or its directory is not the stated one.
    const Split image_split = index_.get_directory_split(image_path);
    const Split label_split =
        annotation.split != Split::unassigned ? annotation.split : index_.get_directory_split(label_path);
    return (std::min(image_split, label_split) != Split::unassigned && image_split != label_split) +
           !has_stated_directory(image_path, annotation.image_references[0]);
  }

  void reject_as_missing(int i) {
    result_.images[i] = nullptr;
    result_.unmatched[i] = OmissionReason::missing_image;
    ImageAnnotation& annotation = annotations_[i];
    // A text file is a label file only by its image, so one without an image is no error.
    annotation.issue.reset();
    if (annotation.is_in_pixels)
      annotation.issue = {.kind = ValidationIssue::Kind::missing_image,
                          .message = format_text("{}: cannot find its image '{}' in the directory",
                                                 annotation.label_path.string(), annotation.image_references.back())};
  }

  /// If cam1/7.jpg is missing, cam1/7.txt must not label cam2/7.jpg. Its sibling files show where its image would be.
  void reject_distant_images() {
    std::map<Path, int> min_distances;
    for (int i = 0; i < std::ssize(annotations_); ++i)
      if (result_.images[i]) {
        int& distance =
            min_distances.try_emplace(annotations_[i].label_path.parent_path(), costs_[i].distance).first->second;
        distance = std::min(distance, costs_[i].distance);
      }
    for (int i = 0; i < std::ssize(annotations_); ++i) {
      if (!result_.images[i] || costs_[i].distance == 0) continue;
      const std::string label_path = annotations_[i].label_path.generic_string();
      if (!is_label_directory(diff_directories(label_path, result_.images[i]->path).first) &&
          costs_[i].distance > min_distances[annotations_[i].label_path.parent_path()] + 1)
        reject_as_missing(i);
    }
  }

  void keep_best_annotations(std::vector<int>& indices) {
    std::ranges::stable_sort(indices, {}, [&](int i) { return costs_[i]; });
    const int best = indices[0];
    const auto is_same = [](const AnnotatedBox& a, const AnnotatedBox& b) {
      return a.class_id == b.class_id && is_same_box(a.box, b.box, 1e-5F);
    };
    std::erase_if(indices, [&](int i) {
      if (i == best) return false;
      const bool is_duplicate = std::ranges::is_permutation(annotations_[i].boxes, annotations_[best].boxes, is_same);
      if (!result_.set.has_file_per_image) {
        const bool is_other_image = !is_duplicate && costs_[i] > costs_[best];
        if (is_other_image) reject_as_missing(i);
        return is_other_image;
      }
      if (!is_duplicate && costs_[i] == costs_[best])
        annotations_[best].issue = {
            .kind = ValidationIssue::Kind::conflicting_label_files,
            .message = format_text("{} and {} are different label files for one image; remove one of them",
                                   annotations_[best].label_path.string(), annotations_[i].label_path.string())};
      result_.images[i] = nullptr;
      result_.unmatched[i] = is_duplicate ? OmissionReason::duplicate : OmissionReason::superseded;
      annotations_[i].issue.reset();
      return true;
    });
  }

  static void normalize_annotation(ImageAnnotation& annotation, const Path& image_path) {
    const float w = annotation.image_w;
    const float h = annotation.image_h;
    for (Box& box : annotation.boxes | std::views::transform(&AnnotatedBox::box)) {
      box = {.x = box.x / w, .y = box.y / h, .w = box.w / w, .h = box.h / h};
      if (std::max({box.x, box.y, box.w, box.h}) > 1 + box_range_tolerance ||
          std::min(box.x, box.y) < -box_range_tolerance)
        annotation.issue = {
            .kind = ValidationIssue::Kind::box_out_of_range,
            .message = format_text("{}: a box of {} lies outside its {}x{} pixels", annotation.label_path.string(),
                                   image_path.filename().string(), w, h)};
    }
  }

  /// Images that all have one size were stretched to it after labeling, which keeps their normalized boxes valid.
  void reject_size_mismatches(std::span<const std::pair<int, ImageGeometry>> mismatches) {
    const auto get_size = [](const auto& mismatch) { return std::pair(mismatch.second.w, mismatch.second.h); };
    if (mismatches.size() > 1 &&
        std::ranges::adjacent_find(mismatches, std::not_equal_to{}, get_size) == mismatches.end())
      return;
    for (const auto& [i, geometry] : mismatches)
      annotations_[i].issue = {
          .kind = ValidationIssue::Kind::box_out_of_range,
          .message =
              format_text("{}: states a size of {}x{}, but {} is {}x{}; correct the size, or label the image again",
                          annotations_[i].label_path.string(), annotations_[i].image_w, annotations_[i].image_h,
                          result_.images[i]->path, geometry.w, geometry.h)};
  }

  void rotate_boxes(int i, int orientation) {
    for (AnnotatedBox& box : annotations_[i].boxes) box.box = orient_box(box.box, orientation);
    result_.is_rotated[result_.images[i]->id] = true;
  }

  const FileIndex& index_;
  MatchedAnnotations& result_;
  std::vector<ImageAnnotation>& annotations_;
  std::vector<Cost> costs_;  // by annotation
};

}  // namespace

MatchedAnnotations match_annotations(const FileIndex& index, AnnotationSet set, const ImportOptions& options) {
  MatchedAnnotations result{.set = std::move(set)};
  AnnotationMatcher matcher(index, result);
  matcher.find_images();
  matcher.normalize_boxes(options);
  return result;
}

}  // namespace nightjar
