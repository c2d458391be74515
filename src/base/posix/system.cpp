#include "base/system.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <glob.h>
#include <iconv.h>
#include <linux/futex.h>
#include <malloc.h>
#include <pthread.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <fstream>
#include <limits>
#include <memory>
#include <span>
#include <thread>

#include "base/posix/cgroup_limits.hpp"

namespace nightjar::os {
namespace {

// A pthread_atfork handler can access only global state.
int fork_count = 0;
[[maybe_unused]] const int fork_counter_registration = pthread_atfork(nullptr, nullptr, [] { ++fork_count; });

}  // namespace

int get_available_core_count() {
  cpu_set_t mask;
  const int affinity_count = sched_getaffinity(0, sizeof mask, &mask) == 0
                                 ? CPU_COUNT(&mask)
                                 : static_cast<int>(std::thread::hardware_concurrency());
  return std::max(1, std::min(affinity_count,
                              read_cgroup_cpu_limit("/proc/self/cgroup", "/sys/fs/cgroup").value_or(affinity_count)));
}

void release_freed_memory() { malloc_trim(0); }

std::size_t get_available_memory() {
  double bytes =
      read_cgroup_memory_limit("/proc/self/cgroup", "/sys/fs/cgroup").value_or(std::numeric_limits<double>::max());
  std::ifstream meminfo("/proc/meminfo");
  for (std::string token; meminfo >> token;)
    if (double kibibytes = 0; token == "MemAvailable:" && meminfo >> kibibytes)
      bytes = std::min(bytes, 1024 * kibibytes);
  return static_cast<std::size_t>(std::min(bytes, 0x1p60));  // the limit keeps the cast in range
}

// Uses glob() because std::filesystem::directory_iterator terminates the process if an allocation fails.
bool has_pci_gpu(unsigned vendor_id) {
  glob_t devices{};
  glob("/sys/bus/pci/devices/*", 0, nullptr, &devices);
  const std::unique_ptr<glob_t, decltype(&globfree)> owner(&devices, globfree);
  return std::ranges::any_of(std::span(devices.gl_pathv, devices.gl_pathc), [&](const std::string& device) {
    unsigned device_vendor_id = 0;
    unsigned class_code = 0;
    std::ifstream(device + "/vendor") >> std::hex >> device_vendor_id;
    std::ifstream(device + "/class") >> std::hex >> class_code;
    constexpr unsigned display_controller_class = 3;
    return device_vendor_id == vendor_id && class_code >> 16 == display_controller_class;
  });
}

#ifdef __aarch64__
bool has_neon_dot_product() { return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
#endif

void* allocate_aligned(std::size_t bytes, std::size_t alignment) {
  void* block = std::aligned_alloc(alignment, bytes);
  if (block && alignment == huge_page_bytes) madvise(block, bytes, MADV_HUGEPAGE);
  return block;
}

void free_aligned(void* block) { std::free(block); }

void futex_wait(const std::atomic<int>& value, int old_value) {
  syscall(SYS_futex, &value, FUTEX_WAIT_PRIVATE, old_value, nullptr);
}

void futex_wake_all(const std::atomic<int>& value) {
  syscall(SYS_futex, &value, FUTEX_WAKE_PRIVATE, std::numeric_limits<int>::max());
}

unsigned get_thread_id() { return gettid(); }

int get_fork_count() { return fork_count; }
void register_fork_handlers(void (*before_fork)(), void (*after_fork)()) {
  pthread_atfork(before_fork, after_fork, after_fork);
}

std::FILE* open_file(const std::filesystem::path& path, char mode) {
  return std::fopen(path.c_str(), std::array{mode, 'e', '\0'}.data());  // e sets O_CLOEXEC
}

bool seek_file(std::FILE* file, std::uint64_t position) {
  return fseeko(file, static_cast<off_t>(position), SEEK_SET) == 0;
}

bool sync_file(std::FILE* file) { return fsync(fileno(file)) == 0; }
bool try_lock_file(std::FILE* file) { return flock(fileno(file), LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK; }
bool is_terminal(std::FILE* file) { return isatty(fileno(file)) != 0; }

bool is_regular_file(std::FILE* file) {
  struct stat status{};
  return fstat(fileno(file), &status) == 0 && S_ISREG(status.st_mode);
}

namespace {

std::optional<FileIdentity> read_file_identity(int descriptor, const char* path, int flags) {
  struct stat status{};
  if (fstatat(descriptor, path, &status, flags) != 0 || !S_ISREG(status.st_mode)) return std::nullopt;
  return FileIdentity{
      .device = status.st_dev,
      .inode = status.st_ino,
      .modification_time = static_cast<std::uint64_t>(status.st_mtim.tv_sec) * 1'000'000'000 + status.st_mtim.tv_nsec};
}

}  // namespace

std::optional<FileIdentity> get_file_identity(std::FILE* file) {
  return read_file_identity(fileno(file), "", AT_EMPTY_PATH);
}
std::optional<FileIdentity> get_file_identity(const std::filesystem::path& path) {
  return read_file_identity(AT_FDCWD, path.c_str(), 0);
}

std::optional<std::string> from_utf16(std::string bytes) {
  std::string text(bytes.size() * 2, '\0');
  char* input = bytes.data();
  char* output = text.data();
  std::size_t input_bytes_left = bytes.size();
  std::size_t output_bytes_left = text.size();
  iconv_t converter = iconv_open("UTF-8", "UTF-16");
  iconv(converter, &input, &input_bytes_left, &output, &output_bytes_left);
  iconv_close(converter);
  if (input_bytes_left != 0) return std::nullopt;
  text.resize(text.size() - output_bytes_left);
  return text;
}

std::vector<std::string> initialize_process(int argc, char** argv) {
  // If a standard descriptor were closed, the next opened file would reuse it and receive the program's output.
  for (const int descriptor : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
    if (fcntl(descriptor, F_GETFD) < 0) open("/dev/null", O_RDWR);
  return {argv + 1, argv + argc};
}

std::filesystem::path get_executable_path() { return std::filesystem::read_symlink("/proc/self/exe"); }
std::string get_program_name() { return program_invocation_name; }

std::string quote_shell_argument(const std::string& argument) {
  const auto is_shell_safe = [](char c) {
    return std::isalnum(static_cast<unsigned char>(c)) != 0 || std::string_view("-_./,:=@+").contains(c);
  };
  if (!argument.empty() && std::ranges::all_of(argument, is_shell_safe)) return argument;
  std::string quoted = "'";
  for (const char c : argument) quoted += c == '\'' ? R"('\'')" : std::string(1, c);
  return quoted + "'";
}

bool load_library(const char* library) { return dlopen(library, RTLD_NOW | RTLD_LOCAL) != nullptr; }

void* load_library_symbol(const char* library, const char* name) {
  void* handle = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  return handle ? dlsym(handle, name) : nullptr;
}

std::string get_library_error() {
  const char* message = dlerror();
  return message ? message : "";
}

}  // namespace nightjar::os
