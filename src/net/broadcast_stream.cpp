#include "net/broadcast_stream.hpp"

#include <algorithm>
#include <thread>
#include <utility>
#include <vector>

#include "base/format.hpp"

namespace nightjar::http {
namespace {

constexpr std::size_t max_buffered_parts = 1024;
constexpr std::chrono::seconds wait_timeout{1};
/// The delay between two reads of one client, so that a fast source does not wake every client for every frame.
constexpr std::chrono::milliseconds min_read_interval{25};

}  // namespace

void BroadcastStream::publish(std::move_only_function<std::string()> make_part) {
  const std::scoped_lock lock(mutex_);
  recent_parts_.emplace_back(std::async(std::launch::deferred, std::move(make_part)));
  if (recent_parts_.size() > (format_ == Format::json_array ? max_buffered_parts : 1)) recent_parts_.pop_front();
  ++published_count_;
  state_changed_.notify_all();
}

void BroadcastStream::close() {
  std::unique_lock lock(mutex_);
  if (std::exchange(is_closed_, true)) return;
  state_changed_.notify_all();
  state_changed_.wait_for(lock, wait_timeout, [&] { return client_count_ == 0; });
}

bool BroadcastStream::has_clients() {
  const std::scoped_lock lock(mutex_);
  return client_count_ > 0;
}

const char* BroadcastStream::get_content_type() const {
  return format_ == Format::json_array ? "application/json" : "multipart/x-mixed-replace; boundary=mjpegstream";
}

BroadcastStream::Reader::Reader(BroadcastStream& stream) : stream_(stream) {
  const std::scoped_lock lock(stream.mutex_);
  ++stream.client_count_;
  if (stream.format_ == Format::json_array) next_part_index_ = stream.published_count_;
}

BroadcastStream::Reader::~Reader() {
  const std::scoped_lock lock(stream_.mutex_);
  --stream_.client_count_;
  stream_.state_changed_.notify_all();
}

std::string BroadcastStream::Reader::read() {
  const bool is_json = stream_.format_ == Format::json_array;
  if (!std::exchange(has_started_, true)) return is_json ? "[\n" : "";
  if (has_read_part_) std::this_thread::sleep_for(min_read_interval);
  std::unique_lock lock(stream_.mutex_);
  stream_.state_changed_.wait_for(lock, wait_timeout,
                                  [&] { return stream_.is_closed_ || next_part_index_ < stream_.published_count_; });
  // A browser displays an MJPEG frame only when the next one begins, so the last frame is resent after wait_timeout.
  const std::int64_t part_count = std::min<std::int64_t>(is_json ? stream_.published_count_ - next_part_index_ : 1,
                                                         std::ssize(stream_.recent_parts_));
  const std::vector parts(stream_.recent_parts_.end() - part_count, stream_.recent_parts_.end());
  next_part_index_ = stream_.published_count_;
  has_ended_ = stream_.is_closed_;
  lock.unlock();

  std::string bytes;
  for (const auto& part : parts) {
    const bool has_previous_part = std::exchange(has_read_part_, true);
    if (is_json && has_previous_part) bytes += ", \n";
    if (!is_json)
      bytes +=
          format_text("--mjpegstream\r\nContent-Type: image/jpeg\r\nContent-Length: {}\r\n\r\n", part.get().size());
    bytes += part.get();
  }
  if (is_json && has_ended_) bytes += "\n]";
  return bytes;
}

}  // namespace nightjar::http
