#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <future>
#include <mutex>
#include <string>

namespace nightjar::http {

/// An unbounded HTTP response body that is broadcast to all clients, in one of Darknet's two formats. A part is one
/// JSON array element or one JPEG image. publish() never waits for clients: a slow client misses parts.
class BroadcastStream {
 public:
  enum class Format : std::uint8_t { json_array, mjpeg };

  explicit BroadcastStream(Format format) : format_(format) {}

  /// Appends a part. `make_part` is called at most once, on the thread of the first client that reads the part.
  void publish(std::move_only_function<std::string()> make_part);
  /// Ends the stream, and waits up to 1 s for the clients to read the rest.
  void close();

  [[nodiscard]] bool has_clients();
  [[nodiscard]] const char* get_content_type() const;

  /// One client's read position in the stream.
  class Reader {
   public:
    explicit Reader(BroadcastStream& stream);
    Reader(const Reader&) = delete;
    Reader& operator=(const Reader&) = delete;
    ~Reader();

    /// Returns the next bytes, which may be empty. Blocks for at most about 1 s.
    std::string read();
    [[nodiscard]] bool has_ended() const { return has_ended_; }

   private:
    BroadcastStream& stream_;
    std::int64_t next_part_index_ = 0;
    bool has_started_ = false, has_read_part_ = false, has_ended_ = false;
  };

 private:
  Format format_;
  std::mutex mutex_;
  std::condition_variable state_changed_;
  std::deque<std::shared_future<std::string>> recent_parts_;
  std::int64_t published_count_ = 0;
  int client_count_ = 0;
  bool is_closed_ = false;
};

}  // namespace nightjar::http
