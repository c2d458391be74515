// Demuxes and decodes with libavformat and libavcodec. Each frame is converted at its own size, pixel format and color
// space, and oriented by its display matrix, as the ffmpeg command does.

#include <chrono>
#include <cmath>
#include <opencv2/imgproc.hpp>
#include <utility>

#include "media/module/codecs.hpp"
#include "media/module/corruption_counter.hpp"

namespace nightjar::video {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds open_timeout{10}, read_timeout{5};
/// Must equal max_image_pixels of image/image.hpp.
constexpr std::int64_t max_frame_pixels = 1 << 28;
/// In seconds. In MPEG-TS and similar containers, a larger step between timestamps is a discontinuity.
constexpr double max_timestamp_step = 10;
constexpr double default_frame_rate = 25;

/// `matrix` maps (x, y) to (m[0] x + m[3] y, m[1] x + m[4] y), and may be null.
void apply_display_matrix(const cv::Mat& stored, const std::int32_t* matrix, opencv::Module::AllocateCallback allocate,
                          void* context) {
  const double rotation = matrix ? std::round(av_display_rotation_get(matrix)) : NAN;  // counterclockwise degrees
  const bool transposed = std::abs(rotation) == 90;
  cv::Mat oriented = allocate_frame(allocate, context, transposed ? cv::Size(stored.rows, stored.cols) : stored.size());
  // A rotation that is not a multiple of 90 degrees needs interpolation. The test is false for NaN.
  if (std::abs(std::remainder(rotation, 90)) > 1) {
    const cv::Point2f center(static_cast<float>(stored.cols - 1) / 2, static_cast<float>(stored.rows - 1) / 2);
    cv::warpAffine(stored, oriented, cv::getRotationMatrix2D(center, rotation, 1), oriented.size());
    return;
  }
  if (transposed) {
    cv::transpose(stored, oriented);
  } else {
    stored.copyTo(oriented);
  }
  if (!matrix || std::isnan(rotation)) return;
  if (matrix[transposed ? 3 : 0] < 0) cv::flip(oriented, oriented, 1);  // horizontally
  if (matrix[transposed ? 1 : 4] < 0) cv::flip(oriented, oriented, 0);  // vertically
}

class RgbConverter {
 public:
  /// The result is valid until the next call.
  cv::Mat convert(const AVFrame& frame) {
    const std::array<int, 5> parameters{frame.width, frame.height, frame.format, frame.colorspace, frame.color_range};
    if (parameters != parameters_) configure(frame);
    parameters_ = parameters;
    check_status(sws_scale(context_.get(), frame.data, frame.linesize, 0, frame.height, rgb_->data, rgb_->linesize));
    return {frame.height, frame.width, CV_8UC3, rgb_->data[0], static_cast<std::size_t>(rgb_->linesize[0])};
  }

 private:
  void configure(const AVFrame& frame) {
    context_.reset(sws_getContext(frame.width, frame.height, static_cast<AVPixelFormat>(frame.format), frame.width,
                                  frame.height, AV_PIX_FMT_RGB24, SWS_BICUBIC, nullptr, nullptr, nullptr));
    if (!context_) throw std::runtime_error("the pixel format is not supported");
    int* input_table = nullptr;
    int* output_table = nullptr;
    int input_is_full_range = 0;
    int output_is_full_range = 0;
    int brightness = 0;
    int contrast = 0;
    int saturation = 0;
    sws_getColorspaceDetails(context_.get(), &input_table, &input_is_full_range, &output_table, &output_is_full_range,
                             &brightness, &contrast, &saturation);
    if (frame.color_range != AVCOL_RANGE_UNSPECIFIED)
      input_is_full_range = frame.color_range == AVCOL_RANGE_JPEG ? 1 : 0;
    const int* coefficients =
        sws_getCoefficients(frame.colorspace == AVCOL_SPC_RGB ? SWS_CS_DEFAULT : frame.colorspace);
    sws_setColorspaceDetails(context_.get(), coefficients, input_is_full_range, coefficients, output_is_full_range,
                             brightness, contrast, saturation);
    // libswscale writes whole SIMD vectors, so the output rows need padding.
    rgb_.reset(check_allocation(av_frame_alloc()));
    rgb_->format = AV_PIX_FMT_RGB24;
    rgb_->width = frame.width;
    rgb_->height = frame.height;
    check_status(av_frame_get_buffer(rgb_.get(), /*align=*/64));
  }

  std::array<int, 5> parameters_{};
  std::unique_ptr<SwsContext, decltype(&sws_freeContext)> context_{nullptr, sws_freeContext};
  FfmpegFrame rgb_;
};

class FfmpegDecoder final : public Decoder {
 public:
  FfmpegDecoder(const char* source, Liveness liveness) : has_timeout_(liveness != Liveness::recorded) {
    install_ffmpeg_log_handler();
    open_container(source);
    const AVCodec* decoder = nullptr;
    stream_ =
        format_->streams[check_status(av_find_best_stream(format_.get(), AVMEDIA_TYPE_VIDEO, -1, -1, &decoder, 0))];
    corruption_counter_.set_stream(*format_, *stream_);
    init_stream_info(liveness);

    codec_.reset(check_allocation(avcodec_alloc_context3(decoder)));
    check_status(avcodec_parameters_to_context(codec_.get(), stream_->codecpar));
    codec_->opaque = &corruption_counter_;
    codec_->pkt_timebase = stream_->time_base;
    codec_->max_pixels = max_frame_pixels;
    codec_->thread_count = 0;  // 0 selects it from the core count
    // Each frame thread delays the output by one frame.
    if (info_.is_live) codec_->thread_type = FF_THREAD_SLICE;
    // The H.264 decoder disables error concealment with slice threads, so a corrupt slice would stay visible.
    if (info_.is_live && codec_->codec_id == AV_CODEC_ID_H264) codec_->thread_count = 1;
    check_status(avcodec_open2(codec_.get(), decoder, nullptr));
  }

  bool read_frame(opencv::Module::AllocateCallback allocate, void* context, double& seconds) override {
    deadline_ = Clock::now() + read_timeout;
    if (!decode_frame()) return false;
    const double step_seconds = get_timestamp_step();
    corruption_counter_.add_frame(*frame_, step_seconds * get_frame_rate());
    seconds = seconds_ += step_seconds;
    const AVFrameSideData* frame_matrix = av_frame_get_side_data(frame_.get(), AV_FRAME_DATA_DISPLAYMATRIX);
    const std::uint8_t* matrix =
        frame_matrix ? frame_matrix->data : av_stream_get_side_data(stream_, AV_PKT_DATA_DISPLAYMATRIX, nullptr);
    apply_display_matrix(converter_.convert(*frame_), reinterpret_cast<const std::int32_t*>(matrix), allocate, context);
    return true;
  }

  [[nodiscard]] StreamInfo get_stream_info() const override { return info_; }
  [[nodiscard]] CorruptionReport get_corruption_report() const override { return corruption_counter_.get_report(); }

 private:
  void open_container(const char* source) {
    AVFormatContext* format = check_allocation(avformat_alloc_context());
    format->interrupt_callback = {.callback =
                                      [](void* opaque) {
                                        const auto* self = static_cast<FfmpegDecoder*>(opaque);
                                        return self->has_timeout_ && Clock::now() > self->deadline_ ? 1 : 0;
                                      },
                                  .opaque = this};
    AVDictionary* options = nullptr;
    av_dict_set(&options, "rtsp_flags", "prefer_tcp", 0);
    av_dict_set(&options, "pattern_type", "none", 0);                            // a % in the name is literal
    const int status = avformat_open_input(&format, source, nullptr, &options);  // frees `format` on failure
    av_dict_free(&options);
    check_status(status);
    format_.reset(format);
    format->opaque = &corruption_counter_;
    check_status(avformat_find_stream_info(format, nullptr));
  }

  void init_stream_info(Liveness liveness) {
    // Use the lower rate: avg_frame_rate is too high for an AVI with empty frames, and r_frame_rate for a variable
    // frame rate or interlaced video.
    for (const AVRational rate : {stream_->avg_frame_rate, stream_->r_frame_rate})
      if (rate.num > 0 && rate.den > 0 && (info_.frame_rate == 0 || av_q2d(rate) < .99 * info_.frame_rate))
        info_.frame_rate = av_q2d(rate);
    const double duration = stream_->duration > 0
                                ? static_cast<double>(stream_->duration) * av_q2d(stream_->time_base)
                                : static_cast<double>(std::max<std::int64_t>(format_->duration, 0)) / AV_TIME_BASE;
    const int index_size = avformat_index_get_entries_count(stream_);
    info_.is_frame_count_exact = stream_->nb_frames > 0 && index_size > 0;
    info_.frame_count = info_.is_frame_count_exact ? index_size : std::llround(duration * info_.frame_rate);
    info_.is_live = liveness == Liveness::live || (liveness == Liveness::unknown && duration == 0);
  }

  [[nodiscard]] double get_frame_rate() const { return info_.frame_rate > 0 ? info_.frame_rate : default_frame_rate; }

  bool decode_frame() {
    for (;;) {
      const int status = avcodec_receive_frame(codec_.get(), frame_.get());
      if (status == 0 || status == AVERROR_EOF) return status == 0;
      if (status != AVERROR(EAGAIN)) {
        corruption_counter_.add_decoder_error();
      } else if (!send_packet()) {
        return false;
      }
    }
  }

  /// Sends one packet to the decoder. At the end of the input it starts flushing, and the next call returns false.
  bool send_packet() {
    av_packet_unref(packet_.get());
    const int status = av_read_frame(format_.get(), packet_.get());
    if (status == AVERROR(EAGAIN) && Clock::now() < deadline_) return true;
    if (status < 0) {
      if (status != AVERROR_EOF) corruption_counter_.add_demuxer_error();
      const int flush_status = avcodec_send_packet(codec_.get(), nullptr);
      if (flush_status < 0 && flush_status != AVERROR_EOF) corruption_counter_.add_decoder_error();
      return flush_status != AVERROR_EOF;
    }
    corruption_counter_.add_packet(*packet_, format_->streams[packet_->stream_index]->time_base);
    if (packet_->stream_index == stream_->index && packet_->size > 0 &&
        avcodec_send_packet(codec_.get(), packet_.get()) < 0)
      corruption_counter_.add_decoder_error();
    return true;
  }

  /// Returns the seconds since the previous frame, or one frame interval if timestamps are missing or discontinuous.
  double get_timestamp_step() {
    const double time = frame_->best_effort_timestamp == AV_NOPTS_VALUE
                            ? NAN
                            : static_cast<double>(frame_->best_effort_timestamp) * av_q2d(stream_->time_base);
    const double step_seconds = time - std::exchange(last_time_, time);
    if (std::exchange(is_first_frame_, false)) return 0;
    const bool is_discontinuity =
        (format_->iformat->flags & AVFMT_TS_DISCONT) != 0 && step_seconds > max_timestamp_step;
    return step_seconds > 0 && !is_discontinuity ? step_seconds : 1 / get_frame_rate();
  }

  bool has_timeout_;
  Clock::time_point deadline_ = Clock::now() + open_timeout;
  CorruptionCounter corruption_counter_;
  std::unique_ptr<AVFormatContext, FfmpegDeleter<avformat_close_input>> format_;
  AVStream* stream_ = nullptr;
  CodecContext codec_;
  Packet packet_{check_allocation(av_packet_alloc())};
  FfmpegFrame frame_{check_allocation(av_frame_alloc())};
  RgbConverter converter_;
  StreamInfo info_;
  bool is_first_frame_ = true;
  double last_time_ = NAN, seconds_ = 0;
};

}  // namespace

std::unique_ptr<Decoder> open_ffmpeg_decoder(const char* source, Liveness liveness) {
  return std::make_unique<FfmpegDecoder>(source, liveness);
}

}  // namespace nightjar::video
