#pragma once

#include <memory>
#include <span>
#include <string>

#include "data/data_file.hpp"
#include "detect/inference_loop.hpp"

namespace nightjar {

/// Buffers detections in the format of a benchmark's evaluation tools. No file is written before finish().
class ResultWriter {
 public:
  virtual ~ResultWriter() = default;
  virtual void add_result(const Path& image_path, const DetectionResult& result) = 0;
  /// Writes the results, and returns the path of their file or directory.
  virtual Path finish() = 0;
};

/// The .data key `eval` selects the format, and `results` the directory. An empty `stem` selects the default name.
/// Throws if the format would give two of `image_paths` the same identifier.
std::unique_ptr<ResultWriter> make_result_writer(DataFile& data_file, std::vector<std::string> class_names,
                                                 std::span<const Path> image_paths, const std::string& stem);

}  // namespace nightjar
