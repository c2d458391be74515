#include "base/system.hpp"

#include "base/windows/utf16.hpp"

// These must be included after windows.h.
#include <fcntl.h>
#include <io.h>
#include <malloc.h>
#include <shellapi.h>

#include <array>
#include <bit>
#include <clocale>
#include <cstring>
#include <system_error>
#include <thread>

namespace nightjar::os {
namespace {

#ifdef _MSC_VER
// MSVC's std::filesystem decodes narrow strings with the C locale. The C runtime is linked statically, so this does not
// affect other modules.
const char* const utf8_paths = std::setlocale(LC_CTYPE, ".UTF8");
#endif

HANDLE get_file_handle(std::FILE* file) { return reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(file))); }

std::vector<std::string> get_command_line_args() {
  int arg_count = 0;
  wchar_t** wide_args = CommandLineToArgvW(GetCommandLineW(), &arg_count);
  std::vector<std::string> args(arg_count);
  for (int i = 0; i < arg_count; ++i) args[i] = to_utf8(wide_args[i]).value_or("");
  LocalFree(wide_args);
  return args;
}

}  // namespace

std::optional<std::string> to_utf8(std::wstring_view text) {
  std::string result(3 * text.size(), '\0');
  result.resize(WideCharToMultiByte(CP_UTF8, WC_ERR_INVALID_CHARS, text.data(), static_cast<int>(text.size()),
                                    result.data(), static_cast<int>(result.size()), nullptr, nullptr));
  if (result.empty() && !text.empty()) return std::nullopt;
  return result;
}

std::wstring to_utf16(std::string_view text) {
  std::wstring result(text.size(), L'\0');
  const int size = static_cast<int>(text.size());
  result.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), size, result.data(), size));
  return result;
}

int get_available_core_count() {
  DWORD_PTR process_mask = 0;
  DWORD_PTR system_mask = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &process_mask, &system_mask);
  return process_mask != system_mask ? std::popcount(process_mask)
                                     : static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

void release_freed_memory() { _heapmin(); }

std::size_t get_available_memory() {
  MEMORYSTATUSEX status{.dwLength = sizeof status};
  GlobalMemoryStatusEx(&status);
  return status.ullAvailPhys;
}

bool has_pci_gpu(unsigned /*vendor_id*/) { return false; }

void* allocate_aligned(std::size_t bytes, std::size_t alignment) { return _aligned_malloc(bytes, alignment); }
void free_aligned(void* block) { _aligned_free(block); }

void futex_wait(const std::atomic<int>& value, int old_value) {
  WaitOnAddress(const_cast<std::atomic<int>*>(&value), &old_value, sizeof old_value, INFINITE);
}

void futex_wake_all(const std::atomic<int>& value) { WakeByAddressAll(const_cast<std::atomic<int>*>(&value)); }

unsigned get_thread_id() { return GetCurrentThreadId(); }

// Windows does not fork.
int get_fork_count() { return 0; }
void register_fork_handlers(void (* /*before_fork*/)(), void (* /*after_fork*/)()) {}

// The mode flag N prevents child processes from inheriting the handle.
std::FILE* open_file(const std::filesystem::path& path, char mode) {
  return _wfopen(path.c_str(), std::array{static_cast<wchar_t>(mode), L'b', L'N', L'\0'}.data());
}

bool seek_file(std::FILE* file, std::uint64_t position) {
  return _fseeki64(file, static_cast<std::int64_t>(position), SEEK_SET) == 0;
}

bool sync_file(std::FILE* file) { return _commit(_fileno(file)) == 0; }

bool try_lock_file(std::FILE* file) {
  return LockFile(get_file_handle(file), 0, 0, 1, 0) != 0 || GetLastError() != ERROR_LOCK_VIOLATION;
}

bool is_terminal(std::FILE* file) {
  DWORD mode = 0;
  return GetConsoleMode(get_file_handle(file), &mode) != 0;
}

bool is_regular_file(std::FILE* file) { return GetFileType(get_file_handle(file)) == FILE_TYPE_DISK; }

std::optional<FileIdentity> get_file_identity(std::FILE* file) {
  BY_HANDLE_FILE_INFORMATION info{};
  if (!is_regular_file(file) || GetFileInformationByHandle(get_file_handle(file), &info) == 0) return std::nullopt;
  return FileIdentity{.device = info.dwVolumeSerialNumber,
                      .inode = std::uint64_t{info.nFileIndexHigh} << 32 | info.nFileIndexLow,
                      .modification_time = std::bit_cast<std::uint64_t>(info.ftLastWriteTime)};
}

std::optional<FileIdentity> get_file_identity(const std::filesystem::path& path) {
  std::error_code ignored;
  std::FILE* file = std::filesystem::is_regular_file(path, ignored) ? open_file(path, 'r') : nullptr;
  if (!file) return std::nullopt;
  const std::optional<FileIdentity> identity = get_file_identity(file);
  static_cast<void>(std::fclose(file));
  return identity;
}

std::optional<std::string> from_utf16(std::string bytes) {
  if (bytes.size() % 2 != 0) return std::nullopt;
  std::wstring text(bytes.size() / 2, L'\0');
  std::memcpy(text.data(), bytes.data(), bytes.size());
  if (text[0] != 0xfeff)
    for (wchar_t& code_unit : text) code_unit = std::byteswap(code_unit);
  return to_utf8(std::wstring_view(text).substr(1));
}

std::vector<std::string> initialize_process(int /*argc*/, char** /*argv*/) {
  SetConsoleCP(CP_UTF8);
  SetConsoleOutputCP(CP_UTF8);
  if (DWORD mode = 0; GetConsoleMode(get_file_handle(stderr), &mode) != 0)
    SetConsoleMode(get_file_handle(stderr), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
  _setmode(_fileno(stdin), _O_BINARY);  // an image list on stdin may be UTF-16
  std::vector<std::string> args = get_command_line_args();
  return {args.begin() + 1, args.end()};
}

std::filesystem::path get_executable_path() {
  std::wstring name(1 << 15, L'\0');
  name.resize(GetModuleFileNameW(nullptr, name.data(), static_cast<DWORD>(name.size())));
  return name;
}

std::string get_program_name() { return get_command_line_args()[0]; }

// Follows the rules of CommandLineToArgvW: backslashes are doubled if a quote follows them.
std::string quote_shell_argument(const std::string& argument) {
  if (!argument.empty() && argument.find_first_of(" \t\"&|<>^();") == std::string::npos) return argument;
  std::string quoted = "\"";
  std::size_t backslash_count = 0;
  for (const char c : argument) {
    if (c == '"') quoted.append(backslash_count + 1, '\\');
    backslash_count = c == '\\' ? backslash_count + 1 : 0;
    quoted += c;
  }
  return quoted.append(backslash_count, '\\') + '"';
}

bool load_library(const char* library) { return LoadLibraryW(to_utf16(library).c_str()) != nullptr; }

void* load_library_symbol(const char* library, const char* name) {
  HMODULE handle = LoadLibraryW(to_utf16(library).c_str());
  return handle ? reinterpret_cast<void*>(GetProcAddress(handle, name)) : nullptr;
}

std::string get_library_error() { return std::system_category().message(static_cast<int>(GetLastError())); }

}  // namespace nightjar::os
