#pragma once

// One reader for each label format. Each returns no annotations if the directory has no labels in its format.

#include "data/import/file_index.hpp"
#include "data/import/markup.hpp"

namespace nightjar {

/// Reads Darknet's label files, or those of Ultralytics if there is a `config`.
AnnotationSet read_text_labels(const FileIndex& index, const std::optional<UltralyticsConfig>& config);
AnnotationSet read_coco_labels(const FileIndex& index, const LogCallback& warn);
AnnotationSet read_voc_labels(const FileIndex& index);
AnnotationSet read_cvat_labels(const FileIndex& index);

/// Returns the names in the directory's class list, such as obj.names or classes.txt, or none if it has no such file.
std::vector<std::string> read_class_list(const FileIndex& index);

/// Returns whether the file is text that starts with something other than a row of a label file.
bool is_list_file(const Path& path);

/// Returns the image references of a per-image label file. `stated_name` is the image's name in that file, if any.
std::vector<std::string> get_sidecar_references(const Path& label_path, const std::string& stated_name = "");

int find_or_add_class(std::vector<std::string>& class_names, std::string_view name);

/// `coordinates` are x, y pairs.
Box compute_bounding_box(std::span<const float> coordinates);

}  // namespace nightjar
