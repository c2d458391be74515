#pragma once

#include <exception>
#include <memory>
#include <optional>

#include "base/error.hpp"
#include "image/image.hpp"
#include "media/video_module.hpp"

/// Video I/O and optical flow through FFmpeg and OpenCV. These libraries are slow to load, so they are in a module that
/// is loaded on first use. In a build without the module, every function throws.
namespace nightjar::video {

using Handle = std::unique_ptr<void, void (*)(void*)>;

struct TimedFrame {
  Image image;                    // RGB
  std::optional<double> seconds;  // since the first frame, if the source has timestamps
};

class Reader {
 public:
  virtual ~Reader() = default;
  /// Returns nullopt at the end of the stream, or if a live source has failed.
  virtual std::optional<TimedFrame> read_frame() = 0;
  [[nodiscard]] virtual StreamInfo get_stream_info() const = 0;
  /// Call this after the last frame of a recording. Throws if frames were corrupt or missing. `name` is for messages.
  virtual void check_complete(const std::string& name, const LogCallback& warn) const = 0;
};

/// Returns null if `source` cannot be opened.
std::unique_ptr<Reader> open_reader(const std::string& source, Driver driver, Liveness liveness, CameraMode mode);

class Writer {
 public:
  /// The extension of `path` selects the container and codec. Frames are scaled to w x h, and padded to an even size.
  Writer(const Path& path, double frame_rate, int w, int h);
  Writer(const Writer&) = delete;
  Writer& operator=(const Writer&) = delete;

  void write_frame(const Image& frame, double seconds);
  void finish();

 private:
  /// Runs `operation` in an encoder callback, which must not throw. Stores an exception in file_error_.
  bool try_file_operation(const std::function<void(OutputFile&)>& operation) noexcept;
  void check_result(bool succeeded) const;

  Path path_;
  std::unique_ptr<OutputFile> file_;
  std::exception_ptr file_error_;
  Handle encoder_;
};

/// Sparse optical flow between two gray images. Returns the new position of each point, or nullopt if it is lost.
std::vector<std::optional<Point>> track_points(const Image& previous_frame, const Image& current_frame,
                                               std::span<const Point> start_points);

}  // namespace nightjar::video
