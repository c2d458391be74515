#pragma once

#include <future>
#include <memory>
#include <optional>

#include "base/stopwatch.hpp"
#include "detect/detected_objects.hpp"

namespace nightjar {

/// A processed frame with its detections, as the sinks receive it.
struct Frame {
  Index id = 0;  // starts at 1, and counts dropped frames too
  int w = 0, h = 0;
  std::string source_label;                 // empty if there is only one source
  std::optional<double> timestamp_seconds;  // only for a recording
  Stopwatch since_capture;
  double fps = 0, average_fps = 0;  // over about the last second, and since the start
  Detections detections;
  std::vector<DetectedObject> objects;
  /// Evaluated lazily, by the first thread that waits for it.
  std::shared_future<Image> annotated_image;
};

using SharedFrame = std::shared_ptr<const Frame>;

/// A consumer of processed frames.
class FrameSink {
 public:
  virtual ~FrameSink() = default;
  virtual void write_frame(const SharedFrame& frame) = 0;
  /// Flushes and finalizes the output. It is also called after an error.
  virtual void finish() {}
};

}  // namespace nightjar
