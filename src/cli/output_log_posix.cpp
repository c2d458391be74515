#include <algorithm>
#include <atomic>
#include <cstdio>
#include <new>

#include "base/error.hpp"
#include "base/input_registry.hpp"
#include "cli/output_log.hpp"

namespace nightjar::cli {
namespace {

/// The first line of a new log, which distinguishes it from a list or any other file that -log must not modify.
constexpr std::string_view log_header = "# Nightjar log\n";

struct OutputLog {
  OutputFile file;
  std::FILE* console_errors = stderr;
  std::atomic<bool> has_failed = false;

  /// A failure is reported once, and does not stop the command, whose console output is still complete.
  void append_text(std::string_view text) noexcept {
    if (has_failed) return;
    try {
      file.write(text);
      file.flush();
    } catch (const std::exception& error) {
      has_failed = true;
      // NOLINTNEXTLINE(modernize-use-std-print): must not throw
      static_cast<void>(std::fprintf(console_errors, "warning: the -log file is incomplete: %s\n", error.what()));
    }
  }
};

struct TeeTargets {
  std::FILE* console;
  OutputLog* log;
};

/// Returns a stream that writes to both targets, and reports the write errors of `console`. It is never closed.
std::FILE* open_tee_stream(std::FILE* console, OutputLog* log, int buffer_mode) {
  const auto write_text = [](void* cookie, const char* text, std::size_t size) -> ssize_t {
    const TeeTargets& targets = *static_cast<TeeTargets*>(cookie);
    targets.log->append_text({text, size});
    const bool is_written = std::fwrite(text, 1, size, targets.console) == size && std::fflush(targets.console) == 0;
    return is_written ? static_cast<ssize_t>(size) : 0;
  };
  std::FILE* stream = fopencookie(new TeeTargets{.console = console, .log = log}, "w", {.write = write_text});
  if (!stream || std::setvbuf(stream, nullptr, buffer_mode, BUFSIZ) != 0) throw std::bad_alloc();
  return stream;
}

bool starts_with_log_header(const Path& path) {
  InputFile file(path);
  std::string prefix(std::min<std::size_t>(log_header.size(), file.size()), '\0');
  file.read(std::as_writable_bytes(std::span(prefix)));
  unregister_input(path);
  return prefix == log_header;
}

}  // namespace

void start_output_log(const Path& path) {
  // The command has not opened its inputs yet, so the input registry cannot protect them.
  const bool has_content = std::filesystem::is_regular_file(path) && std::filesystem::file_size(path) > 0;
  if (has_content && path.extension() != ".log" && !starts_with_log_header(path))
    throw Error("{}: this file exists and is not a log; give -log a new file", path.string());
  // The streams use the log until the process has exited, so it is never destroyed.
  auto* log = new OutputLog{.file = OutputFile(path, FileWriteMode::append)};
  if (!has_content) log->append_text(log_header);
  stdout = open_tee_stream(stdout, log, _IOLBF);
  stderr = open_tee_stream(stderr, log, _IONBF);
}

}  // namespace nightjar::cli
