#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "base/signals.hpp"

namespace nightjar {

using Path = std::filesystem::path;

/// Never closes stdin: the signal handler calls dup2() on descriptor 0, so no other file may reuse it.
struct FileCloser {
  void operator()(std::FILE* file) const {
    if (file != stdin) static_cast<void>(std::fclose(file));
  }
};

/// A file opened for reading. Every failure throws an Error that includes the path.
class InputFile {
 public:
  explicit InputFile(Path path);
  /// Takes ownership of an open file, such as stdin. `name` is used in error messages.
  InputFile(std::FILE* file, Path name) : path_(std::move(name)), file_(file) {}

  [[nodiscard]] const Path& get_path() const { return path_; }
  [[nodiscard]] std::uint64_t size() const;
  /// Reads exactly bytes.size() bytes, or throws.
  void read(std::span<std::byte> bytes);
  void seek(std::uint64_t position);
  /// Reads to the end of the file, which may be a pipe. Throws if there are more than `max_bytes` bytes.
  std::string read_to_end(std::size_t max_bytes);

 private:
  Path path_;
  std::unique_ptr<std::FILE, FileCloser> file_;
};

enum class FileWriteMode : std::uint8_t {
  atomic,     // writes a temporary file that commit() renames to the target, so no partial file is visible
  streaming,  // writes the target directly, so other programs can read it as it grows
  append,
};

/// All file output goes through this class. It rejects a target that is a registered input, preserves the permissions
/// of a file that it replaces, and throws on every failure. A device or a pipe, such as /dev/stdout, is always written
/// directly.
class OutputFile {
 public:
  explicit OutputFile(Path path, FileWriteMode mode = FileWriteMode::atomic);
  OutputFile(OutputFile&& other) noexcept;
  OutputFile& operator=(OutputFile&&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  void write(std::string_view text) { write(std::as_bytes(std::span(text))); }
  void flush();
  [[nodiscard]] bool is_seekable() const;
  void seek(std::uint64_t position);
  /// Flushes the data to disk, for files that must survive a power failure. Call it before commit().
  void sync();
  void commit();

 private:
  [[noreturn]] void throw_write_error() const;

  Path path_;
  std::optional<SignalDeferralGuard> signal_deferral_;  // prevents a signal from leaking the temporary file
  Path temporary_path_;                                 // empty if there is no temporary file to remove
  std::unique_ptr<std::FILE, FileCloser> file_;
};

void write_file(const Path& path, std::string_view content);

/// Returns the final target of a chain of symbolic links. The target need not exist.
Path resolve_symlinks(Path path);

/// Creates `directory` and its parents, and verifies that it is writable by writing a temporary file.
void create_writable_directory(const Path& directory);

}  // namespace nightjar
