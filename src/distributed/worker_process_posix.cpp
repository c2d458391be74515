#include <fcntl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <system_error>

#include "base/error.hpp"
#include "distributed/spawn_posix.hpp"
#include "distributed/worker_process.hpp"

namespace nightjar {
namespace {

std::vector<char*> to_null_terminated_array(std::vector<std::string>& strings) {
  std::vector<char*> pointers(strings.size() + 1);
  for (std::size_t i = 0; i < strings.size(); ++i) pointers[i] = strings[i].data();
  return pointers;
}

[[noreturn]] void throw_spawn_error() {
  throw Error("cannot start a worker: {}", std::generic_category().message(errno));
}

}  // namespace

WorkerProcess::WorkerProcess(std::span<const std::string> args, const std::string& launch_config,
                             std::string_view stdin_data) {
  const int stdin_descriptor = memfd_create("worker-input", MFD_CLOEXEC);
  if (stdin_descriptor < 0 ||
      pwrite(stdin_descriptor, stdin_data.data(), stdin_data.size(), 0) != std::ssize(stdin_data))
    throw_spawn_error();
  std::array<int, 2> pipe_descriptors{};
  if (pipe2(pipe_descriptors.data(), O_CLOEXEC) != 0 || fcntl(pipe_descriptors[0], F_SETFL, O_NONBLOCK) != 0)
    throw_spawn_error();
  pipe_ = pipe_descriptors[0];
  std::vector<std::string> argv_strings{program_invocation_name};
  argv_strings.append_range(args);
  std::vector<std::string> environment{format_text("{}={}", launch_config_variable, launch_config),
                                       format_text("{}={}", pipe_variable, pipe_descriptors[1])};
  for (char* const* variable = environ; *variable; ++variable) environment.emplace_back(*variable);
  const std::vector<char*> argv = to_null_terminated_array(argv_strings);
  const std::vector<char*> envp = to_null_terminated_array(environment);
  const pid_t parent_pid = getpid();

  // The child inherits the blocked signals, and unblocks them once it can handle them.
  set_stop_signal_mask(SIG_BLOCK);
  process_id_ = fork();
  if (process_id_ == 0) {
    // getppid() detects a parent that exited before PR_SET_PDEATHSIG took effect.
    // /proc/self/exe refers to the running executable even if a rebuild has replaced the file.
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) == 0 && getppid() == parent_pid &&
        fcntl(pipe_descriptors[1], F_SETFD, 0) == 0 && dup2(stdin_descriptor, STDIN_FILENO) >= 0)
      execve("/proc/self/exe", argv.data(), envp.data());
    _exit(127);  // the shell's status for a command that cannot be run
  }
  set_stop_signal_mask(SIG_UNBLOCK);
  close(pipe_descriptors[1]);
  close(stdin_descriptor);
  if (process_id_ < 0) throw_spawn_error();
}

WorkerProcess::~WorkerProcess() {
  terminate();
  close(pipe_);
}

void WorkerProcess::terminate() noexcept {
  if (exit_description_) return;
  kill(process_id_, SIGKILL);
  waitpid(process_id_, nullptr, 0);
  exit_description_.emplace();
}

void WorkerProcess::read_pipe() {
  std::array<char, 4096> buffer{};
  for (ssize_t byte_count = read(pipe_, buffer.data(), buffer.size()); byte_count > 0;
       byte_count = read(pipe_, buffer.data(), buffer.size()))
    read_buffer_.append(buffer.data(), byte_count);
}

const std::optional<std::string>& WorkerProcess::poll_exit_description() {
  int wait_status = 0;
  if (exit_description_ || waitpid(process_id_, &wait_status, WNOHANG) != process_id_) return exit_description_;
  if (WIFSIGNALED(wait_status)) {
    exit_description_ =
        format_text("was terminated by signal {} ({}){}", WTERMSIG(wait_status), sigdescr_np(WTERMSIG(wait_status)),
                    WTERMSIG(wait_status) == SIGKILL ? ", which the system also sends when it runs out of memory" : "");
  } else {
    exit_description_ =
        WEXITSTATUS(wait_status) == 0 ? "" : format_text("exited with status {}", WEXITSTATUS(wait_status));
  }
  return exit_description_;
}

void WorkerProcess::request_stop() const {
  if (!exit_description_) kill(process_id_, SIGTERM);
}

}  // namespace nightjar
