#pragma once

#include <atomic>

#include "media/module/ffmpeg.hpp"
#include "media/video_module.hpp"

namespace nightjar::video {

/// Counts the corrupt and missing frames of a recording. FFmpeg resynchronizes and conceals errors, and reports some
/// only in its log. The log callback finds this object through `opaque` in the format and codec contexts.
class CorruptionCounter {
 public:
  /// Call this after avformat_find_stream_info(). `stream` must stay valid while the counter is used.
  void set_stream(const AVFormatContext& format, AVStream& stream);

  // These two are thread-safe.
  void add_demuxer_error();
  void add_concealed_frame() { ++logged_concealed_count_; }

  /// Call this for the packets of every stream in the container.
  void add_packet(const AVPacket& packet, AVRational time_base);
  void add_decoder_error();
  /// `elapsed_frames` is the time since the previous frame, in frame intervals.
  void add_frame(const AVFrame& frame, double elapsed_frames);

  [[nodiscard]] CorruptionReport get_report() const;

 private:
  AVStream* stream_ = nullptr;
  bool may_start_mid_stream_ = false;
  CorruptionReport report_;
  std::int64_t packet_count_ = 0, frame_count_ = 0, undecodable_count_ = 0;
  std::int64_t flagged_count_ = 0;  // frames that the decoder returned with an error flag
  std::int64_t gap_count_ = 0;      // frames that are missing according to the timestamps
  std::atomic<std::int64_t> logged_concealed_count_ = 0;
  std::atomic<bool> had_demuxer_error_ = false;
  std::atomic<int> gap_window_remaining_ = 0;
};

}  // namespace nightjar::video
