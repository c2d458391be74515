// Encodes and muxes with libavcodec and libavformat, into a ByteSink.

#include <algorithm>
#include <cmath>
#include <opencv2/imgproc.hpp>

#include "media/module/codecs.hpp"
#include "media/module/ffmpeg.hpp"

namespace nightjar::video {
namespace {

constexpr int io_buffer_bytes = 1 << 16;
constexpr int max_mpeg4_time_base = 65535, ticks_per_second = 90'000;
/// A timestamp this close to a multiple of the frame interval is snapped to it. This undoes rounding by the source's
/// container, such as Matroska's to milliseconds.
constexpr double max_rounding_seconds = .002;

void free_io_context(AVIOContext** context) {
  av_freep(static_cast<void*>(&(*context)->buffer));
  avio_context_free(context);
}

class FfmpegEncoder final : public Encoder {
 public:
  explicit FfmpegEncoder(const EncoderOptions& options) : sink_(options.sink), size_(options.w, options.h) {
    install_ffmpeg_log_handler();
    AVFormatContext* format = nullptr;
    check_status(avformat_alloc_output_context2(&format, nullptr, options.container, nullptr));
    format_.reset(format);
    open_codec(options);
    stream_ = check_allocation(avformat_new_stream(format, nullptr));
    check_status(avcodec_parameters_from_context(stream_->codecpar, codec_.get()));
    stream_->time_base = codec_->time_base;
    stream_->avg_frame_rate = codec_->framerate;
    open_io();
    check_status(avformat_write_header(format, nullptr));
  }

  void write_frame(const cv::Mat& rgb, double seconds) override {
    cv::Mat image = rgb;
    if (image.size() != size_) cv::resize(rgb, image, size_, 0, 0, cv::INTER_AREA);
    if (const cv::Size padding = cv::Size(codec_->width, codec_->height) - size_; padding != cv::Size())
      cv::copyMakeBorder(cv::Mat(image), image, 0, padding.height, 0, padding.width, cv::BORDER_REPLICATE);
    cv::cvtColor(image, yuv_, cv::COLOR_RGB2YUV_I420);

    // The encoder copies a frame that has no reference count.
    frame_->format = codec_->pix_fmt;
    frame_->width = codec_->width;
    frame_->height = codec_->height;
    frame_->quality = codec_->global_quality;
    check_status(av_image_fill_arrays(frame_->data, frame_->linesize, yuv_.data, codec_->pix_fmt, codec_->width,
                                      codec_->height, /*align=*/1));
    const double frame_rate = av_q2d(codec_->framerate);
    if (const double rounded_seconds = std::round(seconds * frame_rate) / frame_rate;
        std::abs(rounded_seconds - seconds) < max_rounding_seconds)
      seconds = rounded_seconds;
    frame_->pts = last_pts_ = std::max<std::int64_t>(last_pts_ + 1, std::llround(seconds / av_q2d(codec_->time_base)));
    encode(frame_.get());
  }

  void finish() override {
    encode(nullptr);
    check_status(av_write_trailer(format_.get()));
  }

 private:
  void open_codec(const EncoderOptions& options) {
    const AVCodec* encoder = avcodec_find_encoder(options.codec == Codec::h264    ? AV_CODEC_ID_H264
                                                  : options.codec == Codec::mpeg4 ? AV_CODEC_ID_MPEG4
                                                                                  : AV_CODEC_ID_VP8);
    if (!encoder) check_status(AVERROR_ENCODER_NOT_FOUND);
    codec_.reset(check_allocation(avcodec_alloc_context3(encoder)));
    // 4:2:0 chroma subsampling needs an even width and height.
    codec_->width = options.w + options.w % 2;
    codec_->height = options.h + options.h % 2;
    codec_->pix_fmt = AV_PIX_FMT_YUV420P;
    codec_->colorspace = AVCOL_SPC_SMPTE170M;  // BT.601, which cv::cvtColor uses
    codec_->color_range = AVCOL_RANGE_MPEG;
    codec_->thread_count = 0;  // 0 selects it from the core count
    const AVRational frame_rate = codec_->framerate = av_d2q(options.frame_rate, max_mpeg4_time_base);
    // The finest time base of at most ticks_per_second in which the frame interval is a whole number of ticks.
    codec_->time_base = {.num = 1, .den = frame_rate.num * (ticks_per_second / frame_rate.num)};
    if ((format_->oformat->flags & AVFMT_GLOBALHEADER) != 0) codec_->flags |= AV_CODEC_FLAG_GLOBAL_HEADER;
    if (options.codec == Codec::mpeg4) {
      codec_->time_base = av_inv_q(frame_rate);  // AVI stores a chunk for every time step
      codec_->codec_tag = MKTAG('D', 'I', 'V', 'X');
      codec_->flags |= AV_CODEC_FLAG_QSCALE;
      codec_->global_quality = 3 * FF_QP2LAMBDA;  // constant quantizer, as with ffmpeg -q:v 3
      codec_->thread_count = 1;                   // one thread encodes faster than inference runs
    } else if (options.codec == Codec::vp8) {
      codec_->bit_rate = std::llround(options.frame_rate * options.w * options.h);  // CRF limit: 1 bit per pixel
      av_opt_set(codec_->priv_data, "crf", "10", 0);
      av_opt_set(codec_->priv_data, "deadline", "realtime", 0);
    }
    check_status(avcodec_open2(codec_.get(), encoder, nullptr));
  }

  void open_io() {
    const auto write = [](void* opaque, auto* bytes, int size) {
      const auto* sink = static_cast<ByteSink*>(opaque);
      return sink->write(sink->context, bytes, size) ? size : AVERROR(EIO);
    };
    const auto seek = [](void* opaque, std::int64_t position, int whence) -> std::int64_t {
      const auto* sink = static_cast<ByteSink*>(opaque);
      return whence == SEEK_SET && sink->seek(sink->context, position) ? position : AVERROR(EIO);
    };
    auto* buffer = static_cast<unsigned char*>(check_allocation(av_malloc(io_buffer_bytes)));
    io_.reset(check_allocation(avio_alloc_context(buffer, io_buffer_bytes, /*write_flag=*/1, &sink_, nullptr, write,
                                                  sink_.seek ? +seek : nullptr)));
    format_->pb = io_.get();
  }

  /// A null `frame` flushes the encoder.
  void encode(const AVFrame* frame) {
    check_status(avcodec_send_frame(codec_.get(), frame));
    for (;;) {
      const int status = avcodec_receive_packet(codec_.get(), packet_.get());
      if (status == AVERROR(EAGAIN) || status == AVERROR_EOF) return;
      check_status(status);
      packet_->duration = av_rescale_q(1, av_inv_q(codec_->framerate), codec_->time_base);
      av_packet_rescale_ts(packet_.get(), codec_->time_base, stream_->time_base);
      check_status(av_interleaved_write_frame(format_.get(), packet_.get()));
    }
  }

  ByteSink sink_;
  cv::Size size_;
  cv::Mat yuv_;
  std::unique_ptr<AVIOContext, FfmpegDeleter<free_io_context>> io_;
  std::unique_ptr<AVFormatContext, decltype(&avformat_free_context)> format_{nullptr, avformat_free_context};
  AVStream* stream_ = nullptr;
  CodecContext codec_;
  FfmpegFrame frame_{check_allocation(av_frame_alloc())};
  Packet packet_{check_allocation(av_packet_alloc())};
  std::int64_t last_pts_ = -1;
};

}  // namespace

std::unique_ptr<Encoder> open_ffmpeg_encoder(const EncoderOptions& options) {
  return std::make_unique<FfmpegEncoder>(options);
}

}  // namespace nightjar::video
