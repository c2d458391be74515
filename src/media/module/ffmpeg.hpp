#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
#include <libavutil/display.h>
#include <libavutil/imgutils.h>
#include <libavutil/opt.h>
#include <libswscale/swscale.h>
}

#include <array>
#include <memory>
#include <stdexcept>

namespace nightjar::video {

template <auto Free>
struct FfmpegDeleter {
  template <class T>
  void operator()(T* object) const {
    Free(&object);
  }
};

using CodecContext = std::unique_ptr<AVCodecContext, FfmpegDeleter<avcodec_free_context>>;
using FfmpegFrame = std::unique_ptr<AVFrame, FfmpegDeleter<av_frame_free>>;
using Packet = std::unique_ptr<AVPacket, FfmpegDeleter<av_packet_free>>;

inline int check_status(int status) {
  if (status >= 0) return status;
  std::array<char, AV_ERROR_MAX_STRING_SIZE> message{};
  av_strerror(status, message.data(), message.size());
  throw std::runtime_error(message.data());
}

template <class T>
T* check_allocation(T* object) {
  if (!object) throw std::bad_alloc();
  return object;
}

/// Forwards the errors that FFmpeg logs to the stream's CorruptionCounter. The log can contain URLs with passwords, so
/// it is printed only if OPENCV_FFMPEG_LOGLEVEL is set.
void install_ffmpeg_log_handler();

}  // namespace nightjar::video
