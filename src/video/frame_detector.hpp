#pragma once

#include <memory>

#include "detect/detect.hpp"
#include "image/image.hpp"

namespace nightjar {

/// Runs a network on video frames.
class FrameDetector {
 public:
  virtual ~FrameDetector() = default;
  /// A classifier's `top_k` best scores are attached to one box that covers the frame.
  virtual Detections detect_frame(const Image& image, const DetectOptions& options, int top_k) = 0;
};

/// Runs `network` on the calling thread.
std::unique_ptr<FrameDetector> create_direct_detector(Network& network);

/// May be called from several threads. A forward pass runs the frames that are waiting when it starts, oldest first,
/// and never waits for another frame.
std::unique_ptr<FrameDetector> create_batching_detector(Network& network);

}  // namespace nightjar
