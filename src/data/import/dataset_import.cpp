#include "data/import/dataset_import.hpp"

#include <algorithm>
#include <ranges>

#include "base/plural.hpp"
#include "data/import/readers.hpp"
#include "data/import/resolver.hpp"
#include "data/import/split_hints.hpp"

namespace nightjar {
namespace {

namespace fs = std::filesystem;

/// A conversion between formats may move each edge by a pixel, which is this fraction of a small image.
constexpr float conversion_tolerance = .02F;

/// Returns null if the image has no valid annotation.
const ImageAnnotation* find_valid_annotation(const MatchedAnnotations& matched, int image_id) {
  const std::vector<int>& indices = matched.annotations_by_image[image_id];
  return indices.empty() || matched.set.annotations[indices[0]].issue ? nullptr : &matched.set.annotations[indices[0]];
}

/// Returns whether `other` has each box of the image, except those that a conversion may drop.
bool has_boxes_in(const MatchedAnnotations& matched, const MatchedAnnotations& other, int image_id) {
  const auto get_boxes = [&](const MatchedAnnotations& source) {
    std::vector<AnnotatedBox> boxes;
    for (const int i : source.annotations_by_image[image_id])
      if (!source.set.annotations[i].issue) boxes.append_range(source.set.annotations[i].boxes);
    return boxes;
  };
  const std::vector other_boxes = get_boxes(other);
  return std::ranges::all_of(get_boxes(matched), [&](const AnnotatedBox& a) {
    return a.kind > AnnotatedBox::Kind::polygon || std::ranges::any_of(other_boxes, [&](const AnnotatedBox& b) {
             return is_same_box(a.box, b.box, conversion_tolerance) &&
                    (!matched.set.has_class_names || !other.set.has_class_names ||
                     matched.set.class_names[a.class_id] == other.set.class_names[b.class_id]);
           });
  });
}

/// Selects the format that labels the most images, after checking that no other format contradicts it.
const MatchedAnnotations& select_format(std::span<const MatchedAnnotations> candidates, const FileIndex& index,
                                        const LogCallback& warn) {
  const auto image_ids = std::views::iota(0, index.get_image_count());
  const MatchedAnnotations& best = *std::ranges::max_element(candidates, {}, [&](const MatchedAnnotations& matched) {
    return std::pair(
        std::ranges::count_if(image_ids, [&](int id) { return find_valid_annotation(matched, id) != nullptr; }),
        matched.set.has_class_names);
  });
  for (const MatchedAnnotations& other : candidates) {
    if (&other == &best) continue;
    int extra_image_count = 0;
    for (const int id : image_ids) {
      const ImageAnnotation* a = find_valid_annotation(best, id);
      const ImageAnnotation* b = find_valid_annotation(other, id);
      extra_image_count += b && !a;
      if (a && b && !(has_boxes_in(best, other, id) && has_boxes_in(other, best, id)))
        throw Error("{} and {} have different boxes for {}; select the labels with -format {} or -format {}",
                    a->label_path.string(), b->label_path.string(),
                    Path(best.images[best.annotations_by_image[id][0]]->path).filename().string(), best.set.format,
                    other.set.format);
    }
    if (extra_image_count > 0)
      warn(format_text("using the {0} labels, although only the {1} labels cover {2}; -format {1} selects those",
                       best.set.format, other.set.format, format_count(extra_image_count, "image")));
  }
  return best;
}

}  // namespace

ImportedDataset import_dataset(const Path& source, const ImportOptions& options) {
  const auto accepts = [&](std::string_view format) { return options.format.empty() || options.format == format; };
  const bool is_config = fs::is_regular_file(source) && (source.extension() == ".yaml" || source.extension() == ".yml");
  if (!is_config && !fs::is_directory(source))
    throw Error("{}: {}", source.string(),
                fs::exists(source) ? "expected a directory of images and labels, or a data.yaml" : "no such directory");
  FileIndex index(fs::canonical(is_config ? fs::absolute(source).parent_path() : source));

  Path config_path;
  if (accepts("ultralytics"))
    config_path = is_config ? index.get_root() / source.filename() : find_ultralytics_config(index);
  const auto config = config_path.empty() ? std::nullopt : read_ultralytics_config(config_path);
  if (!config && !config_path.empty()) throw Error("{}: needs a 'names' key with the class names", source.string());
  std::vector<SplitHint> hints;
  if (config) hints = read_config_splits(index, *config, config_path, options.warn);
  if (hints.empty()) hints = read_split_lists(index, options.warn);
  if (const std::vector paths = find_external_paths(index, hints); !paths.empty()) {
    options.warn(format_text("taking {} from outside {}; the first is {}",
                             format_count(std::ranges::count_if(paths, is_image_name), "image"), source.string(),
                             paths[0].string()));
    index = FileIndex(index.get_root(), paths);
  }
  if (index.get_images().empty())
    throw Error("{}: there is no image in this directory or its subdirectories", index.get_root().string());

  std::vector<MatchedAnnotations> candidates;
  const auto add_candidate = [&](AnnotationSet set) {
    if (!set.annotations.empty()) candidates.push_back(match_annotations(index, std::move(set), options));
  };
  if (config) add_candidate(read_text_labels(index, config));
  if (accepts("coco")) add_candidate(read_coco_labels(index, options.warn));
  if (accepts("voc")) add_candidate(read_voc_labels(index));
  if (accepts("cvat")) add_candidate(read_cvat_labels(index));
  if (accepts("darknet") && !config) add_candidate(read_text_labels(index, std::nullopt));
  if (candidates.empty())
    throw Error("{}: found {}, but no labels in {}", source.string(), format_count(index.get_image_count(), "image"),
                options.format.empty() ? "the format of Darknet, Ultralytics, Pascal VOC, CVAT or COCO"
                                       : format_text("the {} format", options.format));

  const MatchedAnnotations& matched = select_format(candidates, index, options.warn);
  if (!matched.set.has_class_names)
    options.warn("there is no .names file or classes.txt, so the classes are named by index");
  return assemble_dataset(index, matched, hints, options);
}

}  // namespace nightjar
