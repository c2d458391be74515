#include "media/video.hpp"

#include "base/error.hpp"
#include "base/text.hpp"
#include "config/build_config.hpp"
#include "image/opencv.hpp"

namespace nightjar::video {
namespace {

const Module& get_module() {
  const std::string_view file = build_config::video_module;
  if (file.empty())
    throw Error(
        "this build has no video or optical flow; they need Linux, and the packages of 'scripts/install-deps.sh "
        "opencv'");
  static const Module& loaded_module =
      *static_cast<const Module*>(opencv::load_module(std::string(file), module_symbol));
  return loaded_module;
}

EncoderOptions get_encoder_options(const Path& path) {
  const std::string extension = to_lower(path.extension().string());
  if (extension == ".mp4" || extension == ".m4v") return {.container = "mp4"};
  if (extension == ".mov") return {.container = "mov"};
  if (extension == ".mkv") return {.container = "matroska"};
  if (extension == ".avi") return {.container = "avi", .codec = Codec::mpeg4};
  if (extension == ".webm") return {.container = "webm", .codec = Codec::vp8};
  throw Error("{}: the video file extension must be .mp4, .m4v, .mov, .mkv, .avi or .webm", path.string());
}

class ModuleReader final : public Reader {
 public:
  explicit ModuleReader(Handle decoder) : decoder_(std::move(decoder)) {}

  std::optional<TimedFrame> read_frame() override {
    TimedFrame frame{.image = Image(0, 0, 3)};
    // The module leaves this negative if the source has no timestamps.
    double seconds = -1;
    if (!get_module().read_frame(decoder_.get(), opencv::allocate_image, &frame.image, &seconds)) {
      error_ = get_module().get_last_error();
      return std::nullopt;
    }
    if (seconds >= 0) frame.seconds = seconds;
    return frame;
  }

  [[nodiscard]] StreamInfo get_stream_info() const override { return get_module().get_stream_info(decoder_.get()); }

  void check_complete(const std::string& name, const LogCallback& warn) const override {
    if (!error_.empty()) throw Error("{}: cannot decode a frame: {}", name, error_);
    const auto [corrupt_frame_count, declared_seconds, actual_seconds] =
        get_module().get_corruption_report(decoder_.get());
    // Some muxers declare an inexact duration, so a small shortfall is ignored, and a moderate one is only a warning.
    constexpr double tolerance_seconds = 1;
    constexpr double min_duration_fraction = .9;
    if (declared_seconds - actual_seconds > tolerance_seconds) {
      const std::string message =
          format_text("{}: its data ends after {:.1f} of {:.1f} seconds", name, actual_seconds, declared_seconds);
      if (actual_seconds < min_duration_fraction * declared_seconds || corrupt_frame_count > 0)
        throw Error("{}; the file is truncated", message);
      warn(message);
    }
    if (corrupt_frame_count > 0)
      throw Error("{}: about {} of its frames are corrupt or missing; the decodable frames were processed", name,
                  corrupt_frame_count);
  }

 private:
  Handle decoder_;
  std::string error_;
};

}  // namespace

std::unique_ptr<Reader> open_reader(const std::string& source, Driver driver, Liveness liveness, CameraMode mode) {
  Handle decoder(get_module().open_decoder(source.c_str(), driver, liveness, mode), get_module().close_decoder);
  return decoder ? std::make_unique<ModuleReader>(std::move(decoder)) : nullptr;
}

Writer::Writer(const Path& path, double frame_rate, int w, int h)
    : path_(path), encoder_(nullptr, get_module().close_encoder) {
  EncoderOptions options = get_encoder_options(path);
  options.frame_rate = frame_rate;
  options.w = w;
  options.h = h;
  options.sink = {
      .context = this, .write = [](void* context, const std::uint8_t* bytes, int size) {
        auto* self = static_cast<Writer*>(context);
        return self->try_file_operation([&](OutputFile& file) { file.write(std::as_bytes(std::span(bytes, size))); });
      }};
  file_ = std::make_unique<OutputFile>(path, FileWriteMode::streaming);
  if (file_->is_seekable())
    options.sink.seek = [](void* context, std::int64_t position) {
      return static_cast<Writer*>(context)->try_file_operation([&](OutputFile& file) { file.seek(position); });
    };
  encoder_.reset(get_module().open_encoder(&options));
  check_result(encoder_ != nullptr);
}

bool Writer::try_file_operation(const std::function<void(OutputFile&)>& operation) noexcept try {
  operation(*file_);
  return true;
} catch (...) {
  file_error_ = std::current_exception();
  return false;
}

void Writer::check_result(bool succeeded) const {
  if (file_error_) std::rethrow_exception(file_error_);
  if (!succeeded) throw Error("{}: cannot encode the video: {}", path_.string(), get_module().get_last_error());
}

void Writer::write_frame(const Image& frame, double seconds) {
  check_result(get_module().write_frame(encoder_.get(), frame.bytes.data(), frame.w, frame.h, seconds));
}

void Writer::finish() {
  check_result(get_module().finish_encoder(encoder_.get()));
  file_->commit();
}

std::vector<std::optional<Point>> track_points(const Image& previous_frame, const Image& current_frame,
                                               std::span<const Point> start_points) {
  std::vector<Point> end_points(start_points.size());
  std::vector<std::uint8_t> is_tracked(start_points.size());
  if (!get_module().compute_optical_flow(previous_frame.bytes.data(), current_frame.bytes.data(), previous_frame.w,
                                         previous_frame.h, start_points.data(), end_points.data(), is_tracked.data(),
                                         static_cast<int>(start_points.size())))
    throw Error("optical flow failed on frames of {}x{}", previous_frame.w, previous_frame.h);
  std::vector<std::optional<Point>> result(start_points.size());
  for (std::size_t i = 0; i < result.size(); ++i)
    if (is_tracked[i] != 0) result[i] = end_points[i];
  return result;
}

}  // namespace nightjar::video
