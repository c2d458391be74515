#pragma once

#include <future>
#include <memory>
#include <optional>

#include "base/error.hpp"
#include "base/stopwatch.hpp"
#include "image/image.hpp"
#include "video/source_spec.hpp"

namespace nightjar {

struct CapturedFrame {
  Image image;
  Index frame_number = 0;                   // starts at 1, and counts dropped frames too
  int connection_index = 0;                 // incremented by each reconnection
  std::optional<double> timestamp_seconds;  // only for a recording
  Stopwatch since_capture;
};

struct SourceOptions {
  video::CameraMode camera;
  int skip_count = 0;               // frames to skip after each delivered frame
  bool repeat_first_frame = false;  // delivers the first frame indefinitely
  LogCallback log_info, warn;       // may be called from any thread
};

/// Reads frames on its own thread. A recording delivers every frame. A live source delivers only its newest frame, and
/// is reopened whenever it fails.
class FrameSource {
 public:
  struct Info {
    std::string name;
    int w = 0, h = 0;
    double frame_rate = 0;
    Index frame_count = 0;  // 0 if unknown
    bool is_frame_count_exact = false;
    bool is_live = false;
  };

  /// Throws if the first frame cannot be read.
  FrameSource(const SourceSpec& spec, const SourceOptions& options);
  FrameSource(const FrameSource&) = delete;
  FrameSource& operator=(const FrameSource&) = delete;
  ~FrameSource();

  [[nodiscard]] const Info& get_info() const { return info_; }
  /// Blocks until a frame is available. Returns nullopt at the end of the source.
  std::optional<CapturedFrame> read_frame();
  /// Throws if reading ended with an error, such as a truncated file.
  void rethrow_capture_error() const;

  // These three are thread-safe.
  void stop();
  [[nodiscard]] Index get_dropped_count() const;
  [[nodiscard]] bool is_connected() const;

 private:
  class CaptureWorker;

  Info info_;
  std::shared_ptr<CaptureWorker> worker_;
  std::future<void> worker_exited_;
};

}  // namespace nightjar
