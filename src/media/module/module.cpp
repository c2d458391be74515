// The function table of the video module. No exception crosses this boundary.

#include <mutex>
#include <opencv2/core/utils/logger.hpp>
#include <opencv2/video/tracking.hpp>
#include <string>

#include "media/module/codecs.hpp"

namespace nightjar::video {
namespace {

thread_local std::string last_error;

/// Returns null, false or zeros if `call` throws.
template <class Call>
auto call_guarded(const Call& call) -> decltype(call()) try {
  last_error.clear();
  return call();
} catch (const std::exception& error) {
  last_error = error.what();
  return {};
}

cv::Mat wrap_as_mat(const std::uint8_t* pixels, int w, int h, int channels) {
  return cv::_InputArray(pixels, w * h * channels).getMat().reshape(channels, h);
}

/// OpenCV's log prints GStreamer pipelines, passwords included. These settings are process-wide, but only the
/// command-line program opens videos, so they never affect an application that links the library.
void configure_opencv() {
  static std::once_flag once;
  std::call_once(once, [] {
    cv::utils::logging::setLogLevel(cv::utils::logging::LOG_LEVEL_SILENT);
    cv::setNumThreads(0);  // each stage of the live pipeline already has a thread
  });
}

void* open_decoder(const char* source, Driver driver, Liveness liveness, CameraMode mode) {
  return call_guarded([&] {
    configure_opencv();
    return (driver == Driver::ffmpeg ? open_ffmpeg_decoder(source, liveness)
                                     : open_opencv_capture(source, driver, liveness, mode))
        .release();
  });
}

bool read_frame(void* decoder, opencv::Module::AllocateCallback allocate, void* context, double* seconds) {
  return call_guarded([&] { return static_cast<Decoder*>(decoder)->read_frame(allocate, context, *seconds); });
}

StreamInfo get_stream_info(void* decoder) {
  return call_guarded([&] { return static_cast<Decoder*>(decoder)->get_stream_info(); });
}

CorruptionReport get_corruption_report(void* decoder) {
  return static_cast<Decoder*>(decoder)->get_corruption_report();
}

void* open_encoder(const EncoderOptions* options) {
  return call_guarded([&] {
    configure_opencv();
    return open_ffmpeg_encoder(*options).release();
  });
}

bool write_frame(void* encoder, const std::uint8_t* pixels, int w, int h, double seconds) {
  return call_guarded([&] {
    static_cast<Encoder*>(encoder)->write_frame(wrap_as_mat(pixels, w, h, 3), seconds);
    return true;
  });
}

bool finish_encoder(void* encoder) {
  return call_guarded([&] {
    static_cast<Encoder*>(encoder)->finish();
    return true;
  });
}

bool compute_optical_flow(const std::uint8_t* previous_frame, const std::uint8_t* current_frame, int w, int h,
                          const Point* start_points, Point* end_points, std::uint8_t* is_tracked, int point_count) {
  return call_guarded([&] {
    cv::calcOpticalFlowPyrLK(wrap_as_mat(previous_frame, w, h, 1), wrap_as_mat(current_frame, w, h, 1),
                             cv::_InputArray(reinterpret_cast<const cv::Point2f*>(start_points), point_count),
                             cv::Mat(1, point_count, CV_32FC2, end_points), cv::Mat(point_count, 1, CV_8U, is_tracked),
                             cv::noArray(), /*winSize=*/{15, 15});
    return true;
  });
}

const char* get_last_error() { return last_error.c_str(); }

}  // namespace

extern "C" [[gnu::visibility("default")]] const Module nightjar_video_module{
    .open_decoder = open_decoder,
    .read_frame = read_frame,
    .get_stream_info = get_stream_info,
    .get_corruption_report = get_corruption_report,
    .close_decoder = [](void* decoder) { delete static_cast<Decoder*>(decoder); },
    .open_encoder = open_encoder,
    .write_frame = write_frame,
    .finish_encoder = finish_encoder,
    .close_encoder = [](void* encoder) { delete static_cast<Encoder*>(encoder); },
    .compute_optical_flow = compute_optical_flow,
    .get_last_error = get_last_error};

}  // namespace nightjar::video
