#include "video/frame_source.hpp"

#include <atomic>
#include <thread>

#include "video/bounded_queue.hpp"
#include "video/image_sequence.hpp"

namespace nightjar {
namespace {

using namespace std::chrono_literals;

constexpr std::chrono::milliseconds initial_backoff = 100ms, max_backoff = 4s;
/// The backoff is reset only after a connection that lasted longer than this.
constexpr double stable_connection_seconds = 10;
constexpr std::size_t prefetch_frame_count = 4;
/// The default applies if a source declares no frame rate, or declares its clock rate (max_frame_rate or more).
constexpr double default_frame_rate = 25, max_frame_rate = 1000;

std::string get_open_error_hint(const SourceSpec& spec) {
  if (spec.driver == video::Driver::camera)
    return "check that it is connected, that no other program is using it, and that you are in the group 'video'";
  if (spec.driver == video::Driver::gstreamer)
    return "try it with gst-launch-1.0, and check that its plugins are installed";
  if (spec.is_image || spec.is_image_sequence) return "it has no readable image";
  return spec.liveness == video::Liveness::recorded
             ? "it is not a video, or is corrupt or truncated"
             : "check the URL, the user name and the password, and that the server is running";
}

/// Returns null if the source cannot be opened.
std::unique_ptr<video::Reader> open_source(const SourceSpec& spec, const SourceOptions& options) {
  if (spec.is_image) return open_image_sequence({spec.location}, options.warn);
  if (spec.is_image_sequence)
    return open_image_sequence(list_image_sequence(spec.location, options.warn), options.warn);
  return video::open_reader(spec.location, spec.driver, spec.liveness, options.camera);
}

/// Discards the frames that were buffered while a live stream was being opened, and returns the newest. A buffered
/// frame is read without blocking, so the first read that blocks returns a current frame.
video::TimedFrame skip_buffered_frames(video::Reader& reader, video::TimedFrame frame) {
  constexpr double min_blocking_seconds = .01, min_total_seconds = .1, timeout_seconds = 1;
  for (const Stopwatch total_time; total_time.get_elapsed_seconds() < timeout_seconds;) {
    const Stopwatch read_time;
    std::optional<video::TimedFrame> next_frame = reader.read_frame();
    if (!next_frame) break;
    frame = std::move(*next_frame);
    if (read_time.get_elapsed_seconds() > min_blocking_seconds && total_time.get_elapsed_seconds() > min_total_seconds)
      break;
  }
  return frame;
}

}  // namespace

class FrameSource::CaptureWorker {
 public:
  CaptureWorker(SourceSpec spec, SourceOptions options, std::unique_ptr<video::Reader> reader, bool is_live)
      : queue(is_live ? 1 : prefetch_frame_count, is_live ? OverflowPolicy::drop_oldest : OverflowPolicy::block),
        spec_(std::move(spec)),
        options_(std::move(options)),
        reader_(std::move(reader)),
        is_live_(is_live) {}

  void run(video::TimedFrame first_frame) {
    try {
      if (options_.repeat_first_frame) {
        while (enqueue_frame(first_frame)) continue;
      } else if (is_live_) {
        for (std::optional frame = skip_buffered_frames(*reader_, std::move(first_frame));
             frame && enqueue_frame(std::move(*frame));)
          if (frame = reader_->read_frame(); !frame) frame = reconnect();
      } else {
        read_file(std::move(first_frame));
      }
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      error_ = std::current_exception();
    }
    queue.close();
  }

  void rethrow_error() {
    const std::scoped_lock lock(mutex_);
    if (error_) std::rethrow_exception(error_);
  }

  BoundedQueue<CapturedFrame> queue;
  std::atomic<bool> is_connected = true;

 private:
  /// Queues `frame`, unless skip_count skips it. Returns false if the queue is closed.
  bool enqueue_frame(video::TimedFrame frame) {
    if (frame_count_++ % (options_.skip_count + 1) != 0) return queue.is_open();
    return queue.push({.image = std::move(frame.image),
                       .frame_number = frame_count_,
                       .connection_index = connection_index_,
                       .timestamp_seconds = is_live_ || options_.repeat_first_frame ? std::nullopt : frame.seconds});
  }

  void read_file(video::TimedFrame first_frame) {
    for (std::optional frame = std::move(first_frame); frame; frame = reader_->read_frame())
      if (!enqueue_frame(std::move(*frame))) return;
    reader_->check_complete(spec_.display_name, options_.warn);
  }

  /// Reopens the source with exponential backoff. Returns the first new frame, or nullopt if stop() is called.
  std::optional<video::TimedFrame> reconnect() {
    const Stopwatch downtime;
    is_connected = false;
    queue.clear();
    if (!queue.is_open()) return std::nullopt;
    options_.warn(format_text("{} has stopped sending frames; reconnecting", spec_.display_name));
    reader_.reset();  // a camera cannot be opened twice
    if (since_connected_.get_elapsed_seconds() > stable_connection_seconds) backoff_ = initial_backoff;
    while (queue.sleep_while_open(std::exchange(backoff_, std::min(2 * backoff_, max_backoff)))) {
      auto new_reader = open_source(spec_, options_);
      std::optional<video::TimedFrame> frame = new_reader ? new_reader->read_frame() : std::nullopt;
      if (!frame) continue;
      reader_ = std::move(new_reader);
      ++connection_index_;
      is_connected = true;
      since_connected_ = {};
      options_.log_info(format_text("Reconnected to {} after a gap of {:.1f} seconds", spec_.display_name,
                                    downtime.get_elapsed_seconds()));
      return skip_buffered_frames(*reader_, std::move(*frame));
    }
    return std::nullopt;
  }

  SourceSpec spec_;
  SourceOptions options_;
  std::unique_ptr<video::Reader> reader_;
  bool is_live_;
  Index frame_count_ = 0;
  int connection_index_ = 0;
  std::chrono::milliseconds backoff_ = initial_backoff;
  Stopwatch since_connected_;
  std::mutex mutex_;
  std::exception_ptr error_;
};

FrameSource::FrameSource(const SourceSpec& spec, const SourceOptions& options) {
  auto reader = open_source(spec, options);
  std::optional<video::TimedFrame> first_frame = reader ? reader->read_frame() : std::nullopt;
  if (!first_frame) throw Error("cannot read from {}: {}", spec.display_name, get_open_error_hint(spec));
  const video::StreamInfo stream_info = reader->get_stream_info();
  const bool is_live = stream_info.is_live && !options.repeat_first_frame;
  info_ = {.name = spec.display_name,
           .w = first_frame->image.w,
           .h = first_frame->image.h,
           .frame_rate = stream_info.frame_rate > 0 && stream_info.frame_rate < max_frame_rate ? stream_info.frame_rate
                                                                                               : default_frame_rate,
           .frame_count = stream_info.is_live || options.repeat_first_frame ? 0 : stream_info.frame_count,
           .is_frame_count_exact = stream_info.is_frame_count_exact,
           .is_live = is_live};
  if (const auto [w, h, frame_rate] = options.camera;
      (w > 0 && (w != info_.w || h != info_.h)) || (frame_rate > 0 && std::abs(frame_rate - info_.frame_rate) > 1))
    options.warn(
        format_text("{} does not support the requested size or frame rate; using the nearest mode", spec.display_name));

  worker_ = std::make_shared<CaptureWorker>(spec, options, std::move(reader), is_live);
  std::promise<void> exit_promise;
  worker_exited_ = exit_promise.get_future();
  // A read from a stalled source cannot be interrupted, so the thread is detached and may outlive this object.
  std::thread([worker = worker_, frame = std::move(*first_frame), exited = std::move(exit_promise)] mutable {
    // Releases this reference before signaling, so that the thread has nothing left to close after `exited` is set.
    std::exchange(worker, {})->run(std::move(frame));
    exited.set_value();
  }).detach();
}

FrameSource::~FrameSource() {
  stop();
  worker_exited_.wait_for(1s);
}

std::optional<CapturedFrame> FrameSource::read_frame() { return worker_->queue.pop(); }
void FrameSource::rethrow_capture_error() const { worker_->rethrow_error(); }
void FrameSource::stop() { worker_->queue.close(); }
Index FrameSource::get_dropped_count() const { return worker_->queue.get_dropped_count(); }
bool FrameSource::is_connected() const { return worker_->is_connected; }

}  // namespace nightjar
