#pragma once

// Internal interfaces of the video module. They report errors as exceptions, which module.cpp catches at the boundary.

#include <memory>
#include <opencv2/core.hpp>

#include "media/video_module.hpp"

namespace nightjar::video {

class Decoder {
 public:
  virtual ~Decoder() = default;
  /// See Module::read_frame.
  virtual bool read_frame(opencv::Module::AllocateCallback allocate, void* context, double& seconds) = 0;
  [[nodiscard]] virtual StreamInfo get_stream_info() const = 0;
  [[nodiscard]] virtual CorruptionReport get_corruption_report() const { return {}; }
};

class Encoder {
 public:
  virtual ~Encoder() = default;
  /// Scales `rgb` to the video size if the sizes differ.
  virtual void write_frame(const cv::Mat& rgb, double seconds) = 0;
  virtual void finish() = 0;
};

/// For files and URLs.
std::unique_ptr<Decoder> open_ffmpeg_decoder(const char* source, Liveness liveness);
std::unique_ptr<Encoder> open_ffmpeg_encoder(const EncoderOptions& options);
/// For cameras and GStreamer pipelines.
std::unique_ptr<Decoder> open_opencv_capture(const char* source, Driver driver, Liveness liveness, CameraMode mode);

/// Calls `allocate`, and wraps the buffer in an RGB cv::Mat.
inline cv::Mat allocate_frame(opencv::Module::AllocateCallback allocate, void* context, cv::Size size) {
  std::uint8_t* pixels = allocate(context, size.width, size.height);
  if (!pixels) throw std::runtime_error("a frame is too large");
  return {size, CV_8UC3, pixels};
}

}  // namespace nightjar::video
