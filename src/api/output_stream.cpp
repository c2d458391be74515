#include "api/output_stream.hpp"

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <mutex>
#include <system_error>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/system.hpp"

namespace nightjar::api {
namespace {

std::atomic<bool> is_verbose = false;
std::mutex output_file_mutex;
// It stays open at exit, because the caller's threads may outlive static destruction. Null means stdout.
std::FILE* output_file = nullptr;

}  // namespace

void set_output_stream(const char* path) {
  std::FILE* new_file = nullptr;
  if (path && *path != '\0') {
    new_file = os::open_file(path, 'w');
    if (!new_file) throw Error("{}: cannot open for writing: {}", path, std::generic_category().message(errno));
  }
  const std::scoped_lock lock(output_file_mutex);
  if (output_file) FileCloser()(output_file);
  output_file = new_file;
}

void set_verbose(bool enabled) { is_verbose = enabled; }

void print_line(const char* text) noexcept {
  const std::scoped_lock lock(output_file_mutex);
  std::FILE* stream = output_file ? output_file : stdout;
  static_cast<void>(std::fprintf(stream, "%s\n", text));
  static_cast<void>(std::fflush(stream));
}

void print_if_verbose(const char* text) noexcept {
  if (is_verbose) print_line(text);
}

}  // namespace nightjar::api
