#include <array>

#include "base/error.hpp"
#include "base/system.hpp"
#include "distributed/spawn_windows.hpp"
#include "distributed/worker_process.hpp"

namespace nightjar {
namespace {

/// The job's processes are killed when its last handle closes, and this process holds the only handle.
HANDLE get_job_object() {
  static const HANDLE job_handle = [] {
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
    limits.BasicLimitInformation.LimitFlags =
        JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION;
    HANDLE new_job = CreateJobObjectW(nullptr, nullptr);
    SetInformationJobObject(new_job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
    return new_job;
  }();
  return job_handle;
}

[[noreturn]] void throw_spawn_error() { throw Error("cannot start a worker: {}", os::get_library_error()); }

}  // namespace

WorkerProcess::WorkerProcess(std::span<const std::string> args, const std::string& launch_config,
                             std::string_view stdin_data) {
  SECURITY_ATTRIBUTES inheritable_attributes{.nLength = sizeof inheritable_attributes, .bInheritHandle = TRUE};
  HANDLE pipe_reader = nullptr;
  HANDLE pipe_writer = nullptr;
  if (CreatePipe(&pipe_reader, &pipe_writer, &inheritable_attributes, 1 << 16) == 0) throw_spawn_error();
  SetHandleInformation(pipe_reader, HANDLE_FLAG_INHERIT, 0);
  pipe_ = to_integer(pipe_reader);
  HANDLE input_reader = nullptr;
  HANDLE input_writer = nullptr;
  if (CreatePipe(&input_reader, &input_writer, &inheritable_attributes, 0) == 0) throw_spawn_error();
  SetHandleInformation(input_writer, HANDLE_FLAG_INHERIT, 0);
  stop_event_ = to_integer(CreateEventW(&inheritable_attributes, TRUE, FALSE, nullptr));
  SetEnvironmentVariableW(
      worker_variable,
      os::to_utf16(format_text("{} {} {}", to_integer(pipe_writer), stop_event_, launch_config)).c_str());
  std::string command_line = os::quote_shell_argument(os::get_program_name());
  for (const std::string& argument : args) command_line += " " + os::quote_shell_argument(argument);
  STARTUPINFOW startup_info{.cb = sizeof startup_info,
                            .dwFlags = STARTF_USESTDHANDLES,
                            .hStdInput = input_reader,
                            .hStdOutput = GetStdHandle(STD_OUTPUT_HANDLE),
                            .hStdError = GetStdHandle(STD_ERROR_HANDLE)};
  PROCESS_INFORMATION child{};
  if (CreateProcessW(os::get_executable_path().c_str(), os::to_utf16(command_line).data(), nullptr, nullptr, TRUE,
                     CREATE_SUSPENDED, nullptr, nullptr, &startup_info, &child) == 0)
    throw_spawn_error();
  process_id_ = to_integer(child.hProcess);
  AssignProcessToJobObject(get_job_object(), child.hProcess);
  ResumeThread(child.hThread);
  CloseHandle(child.hThread);
  CloseHandle(pipe_writer);
  CloseHandle(input_reader);
  DWORD byte_count = 0;
  WriteFile(input_writer, stdin_data.data(), static_cast<DWORD>(stdin_data.size()), &byte_count, nullptr);
  CloseHandle(input_writer);
}

WorkerProcess::~WorkerProcess() {
  terminate();
  for (const std::intptr_t value : {process_id_, pipe_, stop_event_}) CloseHandle(to_handle(value));
}

void WorkerProcess::terminate() noexcept {
  if (exit_description_) return;
  TerminateProcess(to_handle(process_id_), 1);
  WaitForSingleObject(to_handle(process_id_), INFINITE);
  exit_description_.emplace();
}

void WorkerProcess::read_pipe() {
  std::array<char, 4096> buffer{};
  for (DWORD byte_count = 0; PeekNamedPipe(to_handle(pipe_), nullptr, 0, nullptr, &byte_count, nullptr) != 0 &&
                             byte_count > 0 &&
                             ReadFile(to_handle(pipe_), buffer.data(), buffer.size(), &byte_count, nullptr) != 0;)
    read_buffer_.append(buffer.data(), byte_count);
}

const std::optional<std::string>& WorkerProcess::poll_exit_description() {
  if (DWORD exit_status = 0; !exit_description_ && WaitForSingleObject(to_handle(process_id_), 0) == WAIT_OBJECT_0) {
    GetExitCodeProcess(to_handle(process_id_), &exit_status);
    exit_description_ = exit_status == 0 ? "" : format_text("exited with status {:#x}", exit_status);
  }
  return exit_description_;
}

void WorkerProcess::request_stop() const { SetEvent(to_handle(stop_event_)); }

}  // namespace nightjar
