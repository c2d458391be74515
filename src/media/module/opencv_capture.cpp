#include <opencv2/imgproc.hpp>
#include <opencv2/videoio.hpp>

#include "media/module/codecs.hpp"

namespace nightjar::video {
namespace {

/// A GStreamer pipeline without a duration may report an arbitrary frame count.
constexpr double max_frame_count = 1e12;

class OpencvCapture final : public Decoder {
 public:
  OpencvCapture(const char* source, Driver driver, Liveness liveness, CameraMode mode)
      : capture_(source, driver == Driver::camera ? cv::CAP_V4L2 : cv::CAP_GSTREAMER), liveness_(liveness) {
    if (!capture_.isOpened()) throw std::runtime_error("it cannot be opened");
    if (mode.w > 0) {
      capture_.set(cv::CAP_PROP_FOURCC,
                   cv::VideoWriter::fourcc('M', 'J', 'P', 'G'));  // USB is too slow for large raw frames
      capture_.set(cv::CAP_PROP_FRAME_WIDTH, mode.w);
      capture_.set(cv::CAP_PROP_FRAME_HEIGHT, mode.h);
    }
    if (mode.frame_rate > 0) capture_.set(cv::CAP_PROP_FPS, mode.frame_rate);
  }

  bool read_frame(opencv::Module::AllocateCallback allocate, void* context, double& /*seconds*/) override {
    if (!capture_.read(bgr_) || bgr_.depth() != CV_8U) return false;
    cv::cvtColor(bgr_, allocate_frame(allocate, context, bgr_.size()),
                 bgr_.channels() == 1 ? cv::COLOR_GRAY2RGB : cv::COLOR_BGR2RGB);
    return true;
  }

  [[nodiscard]] StreamInfo get_stream_info() const override {
    const double frame_count = capture_.get(cv::CAP_PROP_FRAME_COUNT);
    const bool has_length = frame_count >= 1 && frame_count < max_frame_count;
    return {.frame_rate = capture_.get(cv::CAP_PROP_FPS),
            .frame_count = has_length ? static_cast<std::int64_t>(frame_count) : 0,
            .is_live = liveness_ == Liveness::live || (liveness_ == Liveness::unknown && !has_length)};
  }

 private:
  cv::VideoCapture capture_;
  Liveness liveness_;
  cv::Mat bgr_;
};

}  // namespace

std::unique_ptr<Decoder> open_opencv_capture(const char* source, Driver driver, Liveness liveness, CameraMode mode) {
  return std::make_unique<OpencvCapture>(source, driver, liveness, mode);
}

}  // namespace nightjar::video
