#include "base/files.hpp"

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/error.hpp"
#include "base/input_registry.hpp"
#include "base/paths.hpp"
#include "base/system.hpp"

namespace nightjar {
namespace {

namespace fs = std::filesystem;

std::string get_errno_message() { return std::generic_category().message(errno); }

}  // namespace

InputFile::InputFile(Path path) : path_(std::move(path)) {
  if (std::error_code ignored; fs::is_directory(path_, ignored))
    throw Error("{}: expected a file, but this is a directory", path_.string());
  file_.reset(os::open_file(path_, 'r'));
  if (!file_) throw Error("{}: cannot open: {}", path_.string(), get_errno_message());
  register_input(file_.get());
}

std::uint64_t InputFile::size() const { return fs::file_size(path_); }

void InputFile::read(std::span<std::byte> bytes) {
  if (std::fread(bytes.data(), 1, bytes.size(), file_.get()) == bytes.size()) return;
  throw Error("{}: cannot read: {}", path_.string(),
              std::feof(file_.get()) ? "unexpected end of file" : get_errno_message());
}

void InputFile::seek(std::uint64_t position) {
  if (!os::seek_file(file_.get(), position)) throw Error("{}: cannot read: {}", path_.string(), get_errno_message());
}

std::string InputFile::read_to_end(std::size_t max_bytes) {
  const auto check_size = [&](std::uint64_t byte_count) {
    if (byte_count > max_bytes)
      throw Error("{}: exceeds the size limit of {} MiB for this file type; check that the path is correct",
                  path_.string(), max_bytes >> 20);
  };
  const std::uint64_t expected_size = file_.get() != stdin && os::is_regular_file(file_.get()) ? size() : 0;
  check_size(expected_size);
  std::string content;
  // The first read requests one extra byte, so that it also reaches the end of a regular file.
  for (std::size_t chunk_size = expected_size + 1; !std::feof(file_.get()); chunk_size = 1 << 16) {
    const std::size_t old_size = content.size();
    content.resize_and_overwrite(old_size + chunk_size, [&](char* data, std::size_t) {
      return old_size + std::fread(data + old_size, 1, chunk_size, file_.get());
    });
    if (std::ferror(file_.get())) throw Error("{}: cannot read: {}", path_.string(), get_errno_message());
    check_size(content.size());
  }
  return content;
}

OutputFile::OutputFile(Path path, FileWriteMode mode) : path_(std::move(path)) {
  require_not_input(path_);
  std::error_code ignored;
  const fs::file_status status = fs::status(path_, ignored);
  if (mode == FileWriteMode::atomic && (!fs::exists(status) || fs::is_regular_file(status))) {
    path_ = resolve_symlinks(path_);  // replace the target of a symbolic link, not the link
    signal_deferral_.emplace();
    temporary_path_ = format_text("{}.{}.partial", path_.string(), os::get_thread_id());
  }
  file_.reset(
      os::open_file(temporary_path_.empty() ? path_ : temporary_path_, mode == FileWriteMode::append ? 'a' : 'w'));
  if (!file_) throw_write_error();
  // This fails on file systems without permissions, such as FAT.
  if (!temporary_path_.empty() && fs::exists(status)) fs::permissions(temporary_path_, status.permissions(), ignored);
}

OutputFile::OutputFile(OutputFile&& other) noexcept
    : path_(std::move(other.path_)),
      signal_deferral_(std::exchange(other.signal_deferral_, {})),
      temporary_path_(std::exchange(other.temporary_path_, {})),
      file_(std::move(other.file_)) {}

// Windows cannot remove or rename an open file.
OutputFile::~OutputFile() {
  file_.reset();
  if (std::error_code ignored; !temporary_path_.empty()) fs::remove(temporary_path_, ignored);
}

void OutputFile::write(std::span<const std::byte> bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_.get()) != bytes.size()) throw_write_error();
}

void OutputFile::flush() {
  if (std::fflush(file_.get()) != 0) throw_write_error();
}

bool OutputFile::is_seekable() const { return os::is_regular_file(file_.get()); }

void OutputFile::seek(std::uint64_t position) {
  if (!os::seek_file(file_.get(), position)) throw_write_error();
}

void OutputFile::sync() {
  flush();
  if (!temporary_path_.empty() && !os::sync_file(file_.get())) throw_write_error();
}

void OutputFile::commit() {
  if (std::fclose(file_.release()) != 0) throw_write_error();
  if (temporary_path_.empty()) return;
  require_not_input(path_);  // it may have been registered since the constructor ran
  std::error_code error;
  fs::rename(temporary_path_, path_, error);
  if (error) throw Error("{}: cannot write: {}", path_.string(), error.message());
  temporary_path_.clear();
  signal_deferral_.reset();
}

void OutputFile::throw_write_error() const { throw Error("{}: cannot write: {}", path_.string(), get_errno_message()); }

void write_file(const Path& path, std::string_view content) {
  OutputFile file(path);
  file.write(content);
  file.commit();
}

Path resolve_symlinks(Path path) {
  constexpr int max_link_count = 40;
  std::error_code ignored;
  for (int link_count = 0; fs::is_symlink(path, ignored); ++link_count) {
    if (link_count == max_link_count) throw Error("{}: too many levels of symbolic links", path.string());
    path = join_path(path.parent_path(), fs::read_symlink(path));
  }
  return path;
}

void create_writable_directory(const Path& directory) {
  std::error_code error;
  fs::create_directories(directory, error);
  if (error) throw Error("{}: cannot create directory: {}", directory.string(), error.message());
  // Never committed, so the destructor removes the temporary file.
  OutputFile test_file(directory / "write-test");
  test_file.write("test");
  test_file.sync();
}

}  // namespace nightjar
