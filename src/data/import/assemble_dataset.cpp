#include <ranges>
#include <set>

#include "base/plural.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "data/dataset.hpp"
#include "data/import/resolver.hpp"
#include "data/labels.hpp"
#include "image/image.hpp"

namespace nightjar {
namespace {

std::optional<ValidationIssue> validate_image(const Path& path) try {
  check_image_file(path);
  return std::nullopt;
} catch (const Error& error) {
  return ValidationIssue{.kind = ValidationIssue::Kind::unreadable_image,
                         .message = has_image_extension(path)
                                        ? error.what()
                                        : format_text("{}: the {} format is not supported; convert it to JPEG or PNG",
                                                      path.string(), path.extension().string())};
}

/// Returns nullopt if no part of `box` is inside the image. Only a box that Darknet would reject is clipped.
std::optional<Box> fit_box_to_image(const Box& box) {
  const Box clipped = Box::from_edges(std::max(box.get_left(), 0.F), std::max(box.get_top(), 0.F),
                                      std::min(box.get_right(), 1.F), std::min(box.get_bottom(), 1.F));
  if (box.w <= 0 || box.h <= 0 || !intersects_image(box)) return std::nullopt;
  return std::min(box.x, box.y) <= 0 || std::max({box.x, box.y, box.w, box.h}) > 1 ? clipped : box;
}

class DatasetAssembler {
 public:
  DatasetAssembler(const FileIndex& index, const MatchedAnnotations& matched, const ImportOptions& options)
      : index_(index),
        matched_(matched),
        annotations_(matched.set.annotations),
        options_(options),
        samples_(index.get_image_count()),
        dataset_{.root = index.get_root(), .format = matched.set.format, .class_names = matched.set.class_names} {
    for (int i = 0; i < std::ssize(annotations_); ++i)
      if (const auto* image = matched.images[i]; image && !samples_[image->id].image) samples_[image->id].image = image;
    for (const FileIndex::ImageFile& image : index.get_images())
      if (!samples_[image.id].image) samples_[image.id].image = &image;
  }

  ImportedDataset assemble(std::span<const SplitHint> hints) && {
    // Lists do not override the splits that the label files state.
    if (std::ranges::all_of(annotations_, [](const ImageAnnotation& item) { return item.split == Split::unassigned; }))
      for (const SplitHint& hint : hints) apply_hint(hint);
    select_samples();
    validate_samples();
    assign_splits();
    collect_images();
    count_label_files();
    return std::move(dataset_);
  }

 private:
  struct Sample {
    const FileIndex::ImageFile* image = nullptr;
    Split split = Split::unassigned;
    bool is_listed = false;
    bool has_exact_hint = false;  // a hint names the image's directory, rather than only its file name
    std::optional<OmissionReason> omission;
  };

  void apply_hint(const SplitHint& hint) {
    const auto add_to_split = [&](const FileIndex::ImageFile& image, bool is_exact) {
      Sample& sample = samples_[image.id];
      if (is_exact < sample.has_exact_hint) return;
      sample.split = is_exact > sample.has_exact_hint ? hint.split : std::max(sample.split, hint.split);
      sample.has_exact_hint = is_exact;
      sample.is_listed |= hint.image_directory.empty();
      hinted_splits_.insert(hint.split);
    };
    if (!hint.image_directory.empty()) {
      const std::array prefixes{(hint.image_directory / "").generic_string(),
                                (std::filesystem::canonical(hint.image_directory) / "").generic_string()};
      for (const FileIndex::ImageFile& image : index_.get_images())
        if (image.path.starts_with(prefixes[0]) || image.path.starts_with(prefixes[1])) add_to_split(image, true);
    }
    std::vector<std::string_view> unmatched;
    for (const std::string& reference : hint.image_references) {
      std::vector images = index_.find_images(reference, hint.source_path);
      // A stem in a list also matches the image's mask, which has no labels.
      if (images.size() > 1)
        std::erase_if(images, [&](const auto* image) { return matched_.annotations_by_image[image->id].empty(); });
      if (images.empty()) unmatched.push_back(reference);
      if (images.size() > 1)
        throw Error("{}: '{}' could be {} or {}; add its directory to the list", hint.source_path.string(), reference,
                    images[0]->path, images[1]->path);
      for (const FileIndex::ImageFile* image : images)
        add_to_split(*image, has_stated_directory(image->path, reference));
    }
    if (!unmatched.empty())
      options_.warn(format_text("{}: cannot find {} of this list; the first is '{}'", hint.source_path.string(),
                                format_count(unmatched.size(), "image"), unmatched[0].substr(0, 300)));
  }

  void select_samples() {
    std::set<Split> labeled_splits;
    for (const auto& [sample, indices] : std::views::zip(samples_, matched_.annotations_by_image)) {
      if (indices.empty()) continue;
      if (sample.split == Split::unassigned) {
        for (const int i : indices) sample.split = std::max(sample.split, annotations_[i].split);
        for (const std::string& path : {sample.image->path, annotations_[indices[0]].label_path.generic_string()})
          if (sample.split == Split::unassigned) sample.split = index_.get_directory_split(path);
        // The list of a split is complete. A split without a list is defined by its directory.
        if (hinted_splits_.contains(sample.split == Split::unassigned ? Split::train : sample.split))
          sample.omission = OmissionReason::unlisted;
      }
      labeled_splits.insert(sample.split);
    }
    // A listed image without labels is a negative example, unless its whole split is unlabeled, as test sets often are.
    std::vector<std::string_view> negative_paths;
    for (const auto& [sample, indices] : std::views::zip(samples_, matched_.annotations_by_image)) {
      if (!indices.empty()) continue;
      if (sample.is_listed && labeled_splits.contains(sample.split))
        negative_paths.push_back(sample.image->path);
      else
        sample.omission = OmissionReason::unlabeled;
    }
    if (!negative_paths.empty())
      options_.warn(
          format_text("treating {} without a label file as background, since a list names each; the first is {}",
                      format_count(negative_paths.size(), "image"), negative_paths[0]));
    if (has_split(Split::valid) && (has_split(Split::train) || has_split(Split::unassigned))) omit_test_split();
  }

  void validate_samples() {
    std::vector<std::vector<ValidationIssue>> issues;
    for (const int i : std::views::keys(matched_.unmatched))
      if (const auto& issue = annotations_[i].issue) issues.push_back({*issue});
    for (int id = 0; id < std::ssize(samples_); ++id) {
      options_.report_progress(id, std::ssize(samples_));
      if (samples_[id].omission) continue;
      std::optional<ValidationIssue> issue = validate_image(samples_[id].image->path);
      for (const int i : matched_.annotations_by_image[id])
        if (!issue) issue = annotations_[i].issue;
      issues.emplace_back();
      if (!issue) continue;
      issues.back().push_back(*issue);
      samples_[id].omission = OmissionReason::invalid_sample;
    }
    report_validation_issues(index_.get_root().string(), issues, options_.skip_bad, options_.warn);
  }

  [[nodiscard]] bool has_split(Split dataset_split) const {
    return std::ranges::any_of(samples_,
                               [&](const Sample& sample) { return !sample.omission && sample.split == dataset_split; });
  }

  void omit_test_split() {
    for (Sample& sample : samples_)
      if (!sample.omission && sample.split == Split::test) sample.omission = OmissionReason::test_split;
  }

  /// Assigns every selected sample to train or valid. The test split is still selected only if it has to replace one.
  void assign_splits() {
    const auto reassign_split = [&](Split from, Split to) {
      for (Sample& sample : samples_) sample.split = sample.split == from ? to : sample.split;
    };
    reassign_split(Split::unassigned, Split::train);
    if (!has_split(Split::train)) reassign_split(has_split(Split::valid) ? Split::valid : Split::test, Split::train);
    reassign_split(Split::test, Split::valid);
    std::vector<Sample*> selected;
    for (Sample& sample : samples_)
      if (!sample.omission) selected.push_back(&sample);
    if (has_split(Split::valid) || selected.size() < 2) return;
    std::ranges::sort(selected, {}, &Sample::image);
    Random(options_.seed).shuffle(std::span(selected));
    const Index validation_count = std::clamp<Index>(
        std::lround(options_.validation_fraction * static_cast<double>(selected.size())), 1, std::ssize(selected) - 1);
    for (Sample* sample : std::span(selected).first(validation_count)) sample->split = Split::valid;
    dataset_.has_sampled_split = true;
  }

  void collect_images() {
    ImportSummary& summary = dataset_.summary;
    summary.images.found_count = std::ssize(index_.get_images());
    for (const FileIndex::ImageFile& image : index_.get_images()) {
      const Sample& sample = samples_[image.id];
      if (const auto omission = sample.image == &image ? sample.omission : OmissionReason::duplicate) {
        summary.images.add_omission(*omission, image.path);
        continue;
      }
      ImportedDataset::Item& item = dataset_.items.emplace_back(image.path);
      item.split = sample.split;
      for (const int i : matched_.annotations_by_image[image.id]) merge_boxes(annotations_[i], item);
      ++summary.images.imported_count;
      summary.negative_image_count += item.targets.empty();
      summary.rotated_image_count += matched_.is_rotated[image.id];
    }
  }

  /// Adds the boxes that no earlier annotation of the image has, such as COCO's instances beside its keypoints.
  void merge_boxes(const ImageAnnotation& annotation, ImportedDataset::Item& item) {
    using Kind = AnnotatedBox::Kind;
    ImportCounts& counts = dataset_.summary.boxes;
    const std::vector<GroundTruth> earlier_targets = item.targets;
    for (const AnnotatedBox& source : annotation.boxes) {
      const std::optional<Box> box = fit_box_to_image(source.box);
      const auto is_same_target = [&](const GroundTruth& target) {
        return target.class_id == source.class_id && is_same_box(target.box, *box, 1e-4F);
      };
      if (source.kind == Kind::crowd || source.kind == Kind::not_a_box) {
        counts.add_omission(source.kind == Kind::crowd ? OmissionReason::crowd : OmissionReason::not_a_box,
                            annotation.label_path);
      } else if (!box) {
        counts.add_omission(OmissionReason::no_area, annotation.label_path);
      } else if (source.kind == Kind::difficult) {
        counts.add_omission(OmissionReason::difficult, annotation.label_path);
        item.difficult_targets.push_back({.box = *box, .class_id = source.class_id});
      } else if (std::ranges::any_of(earlier_targets, is_same_target)) {
        counts.add_omission(OmissionReason::duplicate, annotation.label_path);
      } else {
        item.targets.push_back({.box = *box, .class_id = source.class_id});
        ++counts.imported_count;
        dataset_.summary.polygon_count += source.kind == Kind::polygon;
      }
    }
  }

  /// Also counts the boxes of the annotations that are left out. A label file is imported if any of its images is.
  void count_label_files() {
    ImportSummary& summary = dataset_.summary;
    std::map<std::string, std::optional<OmissionReason>> file_omissions;
    for (int i = 0; i < std::ssize(annotations_); ++i) {
      const ImageAnnotation& annotation = annotations_[i];
      const auto omission = matched_.images[i] ? samples_[matched_.images[i]->id].omission : matched_.unmatched.at(i);
      summary.boxes.found_count += std::ssize(annotation.boxes);
      if (omission) summary.boxes.add_omission(*omission, annotation.label_path, std::ssize(annotation.boxes));
      auto& file_omission = file_omissions.try_emplace(annotation.label_path.string(), omission).first->second;
      if (!omission) file_omission.reset();
    }
    summary.label_files.found_count = std::ssize(file_omissions);
    for (const auto& [path, omission] : file_omissions)
      if (omission)
        summary.label_files.add_omission(*omission, path);
      else
        ++summary.label_files.imported_count;
  }

  const FileIndex& index_;
  const MatchedAnnotations& matched_;
  const std::vector<ImageAnnotation>& annotations_;
  const ImportOptions& options_;
  std::vector<Sample> samples_;  // by image id
  std::set<Split> hinted_splits_;
  ImportedDataset dataset_;
};

}  // namespace

ImportedDataset assemble_dataset(const FileIndex& index, const MatchedAnnotations& matched,
                                 std::span<const SplitHint> hints, const ImportOptions& options) {
  return DatasetAssembler(index, matched, options).assemble(hints);
}

}  // namespace nightjar
