#include "media/module/corruption_counter.hpp"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <mutex>
#include <string_view>

namespace nightjar::video {
namespace {

/// Timestamp gaps are normal with a variable frame rate, so they count as lost frames only within this many frames
/// after a demuxer error or a corrupt packet. The window covers the decoder's delay.
constexpr int gap_window_frames = 40;

void handle_log_message(void* source, int level, const char* format, va_list arguments) {
  av_log_default_callback(source, level, format, arguments);
  if (!source) return;
  const AVClass* source_class = *static_cast<const AVClass**>(source);
  if (source_class == avformat_get_class() && level <= AV_LOG_ERROR) {
    if (void* counter = static_cast<AVFormatContext*>(source)->opaque)
      static_cast<CorruptionCounter*>(counter)->add_demuxer_error();
  } else if (source_class == avcodec_get_class() && std::string_view(format).starts_with("concealing ")) {
    // With frame threads, FFmpeg 5 loses AVFrame::decode_error_flags of reordered frames.
    if (void* counter = static_cast<AVCodecContext*>(source)->opaque)
      static_cast<CorruptionCounter*>(counter)->add_concealed_frame();
  }
}

}  // namespace

void install_ffmpeg_log_handler() {
  static std::once_flag once;
  std::call_once(once, [] {
    const char* level = std::getenv("OPENCV_FFMPEG_LOGLEVEL");
    av_log_set_level(level ? static_cast<int>(std::strtol(level, nullptr, 10)) : AV_LOG_QUIET);
    av_log_set_callback(handle_log_message);
  });
}

void CorruptionCounter::set_stream(const AVFormatContext& format, AVStream& stream) {
  stream_ = &stream;
  may_start_mid_stream_ = (format.iformat->flags & (AVFMT_TS_DISCONT | AVFMT_NOTIMESTAMPS | AVFMT_GENERIC_INDEX)) != 0;
  if (format.duration > 0 && format.duration_estimation_method == AVFMT_DURATION_FROM_STREAM)
    report_.declared_seconds = static_cast<double>(format.duration) / AV_TIME_BASE;
  // The AVI demuxer shortens the duration of a truncated file, but not nb_frames, the header's duration in time_base
  // units.
  if (std::strcmp(format.iformat->name, "avi") == 0)
    report_.declared_seconds = static_cast<double>(stream.nb_frames) * av_q2d(stream.time_base);
}

void CorruptionCounter::add_demuxer_error() {
  had_demuxer_error_ = true;
  gap_window_remaining_ = gap_window_frames;
}

void CorruptionCounter::add_packet(const AVPacket& packet, AVRational time_base) {
  if (const std::int64_t timestamp = std::max(packet.pts, packet.dts); timestamp != AV_NOPTS_VALUE)
    report_.actual_seconds =
        std::max(report_.actual_seconds,
                 (static_cast<double>(timestamp) + static_cast<double>(packet.duration)) * av_q2d(time_base));
  if (packet.stream_index != stream_->index) return;
  ++packet_count_;
  // Concatenating two valid MPEG-TS files also sets this flag, so it does not prove corruption.
  if ((packet.flags & AV_PKT_FLAG_CORRUPT) != 0) gap_window_remaining_ = gap_window_frames;
}

// A captured broadcast starts with packets that reference earlier frames, so its initial errors are not counted.
void CorruptionCounter::add_decoder_error() {
  undecodable_count_ += frame_count_ > 0 || !may_start_mid_stream_ ? 1 : 0;
}

void CorruptionCounter::add_frame(const AVFrame& frame, double elapsed_frames) {
  ++frame_count_;
  flagged_count_ += frame.decode_error_flags != 0 || (frame.flags & AV_FRAME_FLAG_CORRUPT) != 0 ? 1 : 0;
  if (gap_window_remaining_ == 0) return;
  --gap_window_remaining_;
  gap_count_ += std::max<std::int64_t>(std::llround(elapsed_frames) - 1, 0);
}

CorruptionReport CorruptionCounter::get_report() const {
  // MP4 and AVI index every packet, and other containers only key frames.
  const std::int64_t unread_count =
      std::max<std::int64_t>(avformat_index_get_entries_count(stream_) - packet_count_, 0);
  // Each std::max combines two estimates of the same frames, which a sum would count twice.
  const std::int64_t lost_count = std::max(unread_count + undecodable_count_, gap_count_);
  const std::int64_t concealed_count = std::max(flagged_count_, logged_concealed_count_.load());
  CorruptionReport report = report_;
  report.corrupt_frame_count = std::max<std::int64_t>(lost_count + concealed_count, had_demuxer_error_ ? 1 : 0);
  return report;
}

}  // namespace nightjar::video
