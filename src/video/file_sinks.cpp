#include "video/file_sinks.hpp"

#include <cmath>

#include "base/input_registry.hpp"
#include "detect/darknet_json.hpp"
#include "media/video.hpp"

namespace nightjar {
namespace {

/// The maximum duration that is filled by repeating one frame. Without it, an encoder that is slower than the source
/// would accumulate an unbounded backlog.
constexpr double max_repeat_seconds = 5;

class TextSink final : public FrameSink {
 public:
  TextSink(const Path& path, std::string_view header, std::function<std::string(const Frame&)> format_frame,
           std::string_view footer)
      : file_(path, FileWriteMode::streaming), format_frame_(std::move(format_frame)), footer_(footer) {
    write_and_flush(header);
  }

  void write_frame(const SharedFrame& frame) override { write_and_flush(format_frame_(*frame)); }
  void finish() override {
    write_and_flush(footer_);
    file_.commit();
  }

 private:
  void write_and_flush(std::string_view text) {
    file_.write(text);
    file_.flush();
  }

  OutputFile file_;
  std::function<std::string(const Frame&)> format_frame_;
  std::string footer_;
};

class VideoSink final : public FrameSink {
 public:
  VideoSink(const Path& path, const FrameSource::Info& source_info)
      : writer_(path, source_info.frame_rate, source_info.w, source_info.h),
        frame_interval_(1 / source_info.frame_rate),
        max_copy_count_(static_cast<Index>(max_repeat_seconds * source_info.frame_rate) + 1),
        last_seconds_(-frame_interval_) {}

  void write_frame(const SharedFrame& frame) override {
    const auto copy_count = static_cast<int>(std::min(frame->id - std::exchange(last_id_, frame->id), max_copy_count_));
    const double seconds = frame->timestamp_seconds.value_or(last_seconds_ + copy_count * frame_interval_);
    for (int copy_number = 1; copy_number <= copy_count; ++copy_number)
      writer_.write_frame(frame->annotated_image.get(),
                          std::lerp(last_seconds_, seconds, static_cast<double>(copy_number) / copy_count));
    last_seconds_ = seconds;
  }

  void finish() override { writer_.finish(); }

 private:
  video::Writer writer_;
  double frame_interval_;
  Index max_copy_count_, last_id_ = 0;
  double last_seconds_;
};

class ImageSequenceSink final : public FrameSink {
 public:
  explicit ImageSequenceSink(std::string prefix) : prefix_(std::move(prefix)) {
    static_cast<void>(OutputFile(make_frame_path(1)));  // throws now if the path is not writable
    // Any existing image with this prefix may be overwritten, so none may be an input file.
    const Path path_prefix = std::filesystem::absolute(prefix_ + "_");
    for (const auto& entry : std::filesystem::directory_iterator(path_prefix.parent_path()))
      if (const std::string name = entry.path().filename().string();
          name.starts_with(path_prefix.filename().string()) &&
          name.size() == make_frame_path(1).filename().string().size() && name.ends_with(".jpg"))
        require_not_input(entry.path());
  }

  void write_frame(const SharedFrame& frame) override {
    write_image(make_frame_path(frame->id), frame->annotated_image.get());
  }

 private:
  [[nodiscard]] Path make_frame_path(Index frame_id) const { return format_text("{}_{:08}.jpg", prefix_, frame_id); }

  std::string prefix_;
};

/// MOTChallenge pixel coordinates start at 1. The last three fields are the unused 3D position.
std::string format_mot_lines(const Frame& frame) {
  const auto w = static_cast<float>(frame.w);
  const auto h = static_cast<float>(frame.h);
  std::string text;
  for (const auto& [box, track_id, scores] : frame.objects)
    text += format_text("{},{},{:.2f},{:.2f},{:.2f},{:.2f},{:.4f},-1,-1,-1\n", frame.id, track_id,
                        box.get_left() * w + 1, box.get_top() * h + 1, box.w * w, box.h * h, scores[0].value);
  return text;
}

}  // namespace

std::unique_ptr<FrameSink> create_json_sink(const Path& path, std::span<const std::string> class_names) {
  const auto format_frame = [class_names](const Frame& frame) {
    return std::string(frame.id > 1 ? json_frames_separator : "") +
           format_json_frame(frame.id, "", frame.detections, class_names);
  };
  return std::make_unique<TextSink>(path, json_frames_prefix, format_frame, json_frames_suffix);
}

std::unique_ptr<FrameSink> create_mot_sink(const Path& path) {
  return std::make_unique<TextSink>(path, "", format_mot_lines, "");
}

std::unique_ptr<FrameSink> create_video_sink(const Path& path, const FrameSource::Info& source_info) {
  return std::make_unique<VideoSink>(path, source_info);
}

std::unique_ptr<FrameSink> create_image_sequence_sink(const std::string& prefix) {
  return std::make_unique<ImageSequenceSink>(prefix);
}

}  // namespace nightjar
