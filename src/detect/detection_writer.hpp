#pragma once

#include <span>

#include "base/files.hpp"
#include "detect/detections.hpp"

namespace nightjar {

/// Writes the detections of a sequence of images as CSV if the path ends in .csv, and otherwise as Darknet's JSON.
class DetectionWriter {
 public:
  /// `class_names` must outlive this object.
  DetectionWriter(const Path& path, std::span<const std::string> class_names);

  void add_image(const Path& image_path, int w, int h, const Detections& detections);
  /// Completes the file, and publishes it.
  void commit();

 private:
  OutputFile file_;
  std::span<const std::string> class_names_;
  bool is_csv_;
  Index image_count_ = 0;
};

}  // namespace nightjar
