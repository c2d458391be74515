#include "api/boundary.hpp"

#include <atomic>
#include <cstdio>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "api/output_stream.hpp"
#include "base/system.hpp"
#include "nightjar.h"

namespace nightjar::api {
namespace {

struct LogHandler {
  nightjar_log callback = nullptr;
  void* user_data = nullptr;
};

// Fork handlers and the log handler are per process. fork_mutex blocks new API calls, and also guards log_handler.
std::mutex fork_mutex;
std::atomic<int> active_thread_count = 0;  // threads inside a CallScope
LogHandler log_handler;

void prepare_for_fork() {
  fork_mutex.lock();
  while (active_thread_count > 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
}

bool install_fork_handlers() noexcept {
  os::register_fork_handlers(prepare_for_fork, [] { fork_mutex.unlock(); });
  return true;
}

[[maybe_unused]] const bool fork_handlers_installed = install_fork_handlers();

// These are trivially destructible, so the API can be called from the caller's destructors at thread or process exit.
constexpr std::size_t max_error_length = 4095;
thread_local char last_error[max_error_length + 1];
thread_local int call_depth = 0;
using LogQueue = std::vector<std::pair<int, std::string>>;
thread_local LogQueue* pending_log_messages = nullptr;

void set_last_error(std::string_view message) { last_error[message.copy(last_error, max_error_length)] = '\0'; }

void enqueue_log_message(int level, std::string_view message) {
  if (!pending_log_messages) pending_log_messages = new LogQueue;
  pending_log_messages->emplace_back(level, message);
}

}  // namespace

CallScope::CallScope(ApiKind api_kind) noexcept : api_kind_(api_kind) {
  if (call_depth++ > 0) return;
  const std::scoped_lock lock(fork_mutex);
  ++active_thread_count;
}

CallScope::~CallScope() {
  if (--call_depth > 0) return;
  const std::unique_ptr<LogQueue> messages(std::exchange(pending_log_messages, nullptr));
  const bool should_report_error = has_failed_ && api_kind_ == ApiKind::darknet;
  --active_thread_count;
  if (!messages && !should_report_error) return;
  std::unique_lock lock(fork_mutex);
  const LogHandler handler = log_handler;
  // Printing takes the output stream's mutex, which a forked child must not inherit locked.
  if (messages && !handler.callback && api_kind_ == ApiKind::darknet)
    for (const auto& [level, message] : *messages) print_if_verbose(message.c_str());
  lock.unlock();
  if (messages && handler.callback)
    for (const auto& [level, message] : *messages) handler.callback(level, message.c_str(), handler.user_data);
  if (!should_report_error) return;
  if (handler.callback) {
    handler.callback(NIGHTJAR_WARNING, last_error, handler.user_data);
  } else {
    static_cast<void>(std::fprintf(stderr, "darknet: error: %s\n", last_error));
  }
}

void CallScope::store_current_exception() noexcept {
  has_failed_ = true;
  try {
    throw;
  } catch (const std::bad_alloc&) {
    set_last_error("out of memory");
  } catch (const std::exception& error) {
    set_last_error(error.what());
  } catch (...) {
    set_last_error("unknown exception");
  }
}

void log_info(std::string_view message) { enqueue_log_message(NIGHTJAR_NOTE, message); }
void log_warning(std::string_view message) { enqueue_log_message(NIGHTJAR_WARNING, message); }

}  // namespace nightjar::api

const char* nightjar_last_error() { return nightjar::api::last_error; }

void nightjar_set_log(nightjar_log callback, void* user_data) {
  const std::scoped_lock lock(nightjar::api::fork_mutex);
  nightjar::api::log_handler = {.callback = callback, .user_data = user_data};
}
