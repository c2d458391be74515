#include <algorithm>
#include <ranges>
#include <set>

#include "data/import/readers.hpp"

namespace nightjar {
namespace {

std::vector<XmlLabelFile> read_xml_files(const FileIndex& index, XmlLabelFile (*read_file)(const Path&)) {
  std::vector<XmlLabelFile> files;
  for (const Path& path : index.get_files(".xml"))
    if (XmlLabelFile file = read_file(path); !file.annotations.empty()) files.push_back(std::move(file));
  return files;
}

/// Appends the annotations of `files`, with class indices into set.class_names.
void append_xml_annotations(std::vector<XmlLabelFile> files, AnnotationSet& set) {
  for (XmlLabelFile& file : files)
    for (ImageAnnotation& annotation : file.annotations) {
      for (AnnotatedBox& box : annotation.issue ? std::span<AnnotatedBox>() : annotation.boxes) {
        const std::string& name = file.class_names[box.class_id];
        box.class_id = static_cast<int>(std::ranges::find(set.class_names, name) - set.class_names.begin());
        if (box.class_id == std::ssize(set.class_names) && !annotation.issue)
          annotation.issue = {.kind = ValidationIssue::Kind::class_out_of_range,
                              .message = format_text("{}: the class '{}' is not in the class list; correct it, or add "
                                                     "it to the list",
                                                     annotation.label_path.string(), name)};
      }
      set.annotations.push_back(std::move(annotation));
    }
}

}  // namespace

AnnotationSet read_voc_labels(const FileIndex& index) {
  AnnotationSet set{.format = "voc", .has_file_per_image = true};
  std::vector<XmlLabelFile> files = read_xml_files(index, read_voc_file);
  if (files.empty()) return set;
  set.class_names = read_class_list(index);
  std::set<std::string> used_names;
  for (const XmlLabelFile& file : files) used_names.insert_range(file.class_names);
  // LabelMe's converters write a list for segmentation, with these two placeholders.
  std::erase_if(set.class_names, [&](const std::string& name) {
    return (name == "_background_" || name == "__ignore__") && !used_names.contains(name);
  });
  if (set.class_names.empty()) set.class_names.assign_range(used_names);
  append_xml_annotations(std::move(files), set);
  return set;
}

AnnotationSet read_cvat_labels(const FileIndex& index) {
  AnnotationSet set{.format = "cvat"};
  std::vector<XmlLabelFile> files = read_xml_files(index, read_cvat_file);
  for (const XmlLabelFile& file : files)
    for (const std::string& name : file.class_names) find_or_add_class(set.class_names, name);
  append_xml_annotations(std::move(files), set);
  return set;
}

}  // namespace nightjar
