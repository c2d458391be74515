#pragma once

// Operating system functions that the standard library lacks. Implemented in base/posix and base/windows.

#include <atomic>
#include <compare>
#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace nightjar::os {

/// Returns the number of cores in the process's affinity mask, limited by its cgroup CPU quota.
int get_available_core_count();
/// Returns the bytes that the process can currently allocate without swapping or being OOM-killed.
std::size_t get_available_memory();

/// Returns freed heap memory to the operating system. The allocator otherwise retains some in each per-thread arena.
void release_freed_memory();

/// Returns whether the PCI bus has a display controller with `vendor_id`, even without a driver. False on Windows.
bool has_pci_gpu(unsigned vendor_id);

#ifdef __aarch64__
/// Returns whether the CPU has the SDOT instruction.
bool has_neon_dot_product();
#endif

/// Returns null if out of memory. `bytes` must be a multiple of `alignment`. On Linux, an alignment of
/// `huge_page_bytes` requests transparent huge pages.
void* allocate_aligned(std::size_t bytes, std::size_t alignment);
void free_aligned(void* block);
constexpr std::size_t huge_page_bytes = std::size_t{2} << 20;

/// Blocks if `value` equals `old_value`, until futex_wake_all() or a spurious wakeup.
void futex_wait(const std::atomic<int>& value, int old_value);
void futex_wake_all(const std::atomic<int>& value);
/// Returns an ID that is unique among all running threads on the host.
unsigned get_thread_id();

/// Returns a counter that is incremented in a forked child, in which only the forking thread exists.
int get_fork_count();
/// `before_fork` runs before each fork(), and `after_fork` runs after it in both the parent and the child.
void register_fork_handlers(void (*before_fork)(), void (*after_fork)());

/// Opens in binary mode with close-on-exec. `mode` is 'r', 'w' or 'a'. These three functions set errno on failure.
std::FILE* open_file(const std::filesystem::path& path, char mode);
bool seek_file(std::FILE* file, std::uint64_t position);
bool sync_file(std::FILE* file);
/// Takes an exclusive lock that lasts until the file is closed. Returns false only if the file is already locked.
bool try_lock_file(std::FILE* file);
bool is_terminal(std::FILE* file);
bool is_regular_file(std::FILE* file);

/// Equal for all paths to the same file. `modification_time` distinguishes a later file that reuses the inode.
struct FileIdentity {
  std::uint64_t device = 0, inode = 0, modification_time = 0;
  auto operator<=>(const FileIdentity&) const = default;
};

/// Return nullopt unless the file exists and is a regular file.
std::optional<FileIdentity> get_file_identity(std::FILE* file);
std::optional<FileIdentity> get_file_identity(const std::filesystem::path& path);

/// Converts UTF-16 that starts with a byte-order mark to UTF-8. Returns nullopt if `bytes` is invalid.
std::optional<std::string> from_utf16(std::string bytes);

/// Initializes the standard streams, and returns the command-line arguments in UTF-8, without argv[0].
std::vector<std::string> initialize_process(int argc, char** argv);
std::filesystem::path get_executable_path();
/// Returns argv[0].
std::string get_program_name();
/// Quotes `argument` if the platform's default shell requires it.
std::string quote_shell_argument(const std::string& argument);

/// Loads `library` permanently. Returns false if it or one of its dependencies is missing.
bool load_library(const char* library);
/// Loads `library` permanently. Returns null if it or the symbol is missing; get_library_error() gives the cause.
void* load_library_symbol(const char* library, const char* name);
std::string get_library_error();

}  // namespace nightjar::os
