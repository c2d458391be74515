#pragma once

// Parsers of XML and YAML files, defined in markup.cpp, or in no_markup.cpp if pugixml or yaml-cpp is missing.

#include <map>

#include "data/import/annotations.hpp"

namespace nightjar {

/// A Pascal VOC file, which has one annotation, or a file in CVAT's format for images.
struct XmlLabelFile {
  /// Indexed by the class_id of the boxes. For CVAT, they are in the order of the label list.
  std::vector<std::string> class_names;
  std::vector<ImageAnnotation> annotations;
};

/// Both return no annotations for XML of another kind. An error in a VOC file is the issue of its annotation.
XmlLabelFile read_voc_file(const Path& path);
XmlLabelFile read_cvat_file(const Path& path);

/// An Ultralytics data.yaml.
struct UltralyticsConfig {
  std::string dataset_root;
  std::vector<std::string> class_names;
  std::map<Split, std::vector<std::string>> split_paths;
  bool has_keypoints = false;

  bool operator==(const UltralyticsConfig&) const = default;
};

/// Returns nullopt unless the YAML is a mapping with a `names` key.
std::optional<UltralyticsConfig> read_ultralytics_config(const Path& path);

}  // namespace nightjar
