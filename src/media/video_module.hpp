#pragma once

#include "image/opencv_module.hpp"

namespace nightjar::video {

enum class Driver : std::uint8_t { ffmpeg, gstreamer, camera };

/// An `unknown` source is treated as live unless the stream declares a duration.
enum class Liveness : std::uint8_t { live, recorded, unknown };

/// The requested camera settings. 0 keeps the current value.
struct CameraMode {
  int w = 0, h = 0, frame_rate = 0;
};

/// The metadata that a source declares. 0 means unknown.
struct StreamInfo {
  double frame_rate = 0;
  std::int64_t frame_count = 0;
  bool is_frame_count_exact = false;  // otherwise it is the duration times the frame rate
  bool is_live = false;
};

/// The errors detected while decoding a recording.
struct CorruptionReport {
  std::int64_t corrupt_frame_count = 0;             // undecodable, concealed or missing (estimated)
  double declared_seconds = 0, actual_seconds = 0;  // the duration of the longest stream
};

/// The output callbacks of an encoder. They return false on failure.
struct ByteSink {
  void* context = nullptr;
  bool (*write)(void* context, const std::uint8_t* bytes, int size) = nullptr;
  bool (*seek)(void* context, std::int64_t position) = nullptr;  // null for a pipe
};

enum class Codec : std::uint8_t { h264, mpeg4, vp8 };

struct EncoderOptions {
  const char* container = nullptr;  // FFmpeg's muxer name
  Codec codec = Codec::h264;
  double frame_rate = 0;
  int w = 0, h = 0;
  ByteSink sink;
};

struct Point {
  float x = 0, y = 0;
};

/// The function table of the video module, with the same ABI rules as opencv::Module. Frames are RGB. A function that
/// fails returns null or false.
struct Module {
  void* (*open_decoder)(const char* source, Driver driver, Liveness liveness, CameraMode mode);
  /// Sets `seconds` to the time since the first frame, or leaves it unchanged if the source has no timestamps.
  bool (*read_frame)(void* decoder, opencv::Module::AllocateCallback allocate, void* context, double* seconds);
  StreamInfo (*get_stream_info)(void* decoder);
  CorruptionReport (*get_corruption_report)(void* decoder);
  void (*close_decoder)(void* decoder);

  void* (*open_encoder)(const EncoderOptions* options);
  bool (*write_frame)(void* encoder, const std::uint8_t* pixels, int w, int h, double seconds);
  bool (*finish_encoder)(void* encoder);
  void (*close_encoder)(void* encoder);

  /// Pyramidal Lucas-Kanade optical flow between two gray images of w x h pixels.
  bool (*compute_optical_flow)(const std::uint8_t* previous_frame, const std::uint8_t* current_frame, int w, int h,
                               const Point* start_points, Point* end_points, std::uint8_t* is_tracked, int point_count);

  /// Returns the error message of the calling thread's last call, if that call failed.
  const char* (*get_last_error)();
};

/// The name of the module's only exported symbol, a `const Module`.
constexpr const char* module_symbol = "nightjar_video_module";

}  // namespace nightjar::video
