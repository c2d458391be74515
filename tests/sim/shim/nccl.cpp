// Mock of multi-process NCCL. Ranks exchange their buffers as files in the working directory. As with real NCCL, a
// missing rank blocks the other ranks' streams forever. Each all-reduce also writes the device usage to usage.<rank>.

#include <nccl.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <format>
#include <fstream>
#include <map>
#include <string_view>
#include <vector>

#include "backend/cuda/runtime/platform.hpp"
#include "base/files.hpp"
#include "ops/averaging_math.hpp"
#include "runtime.hpp"

using nightjar::TransferArray;

// NOLINTNEXTLINE(readability-identifier-naming): NCCL API name
struct ncclComm {
  nightjar::Path directory;
  int rank = 0, world_size = 0, call_count = 0;
  bool in_progress = true;  // a call returned ncclInProgress, and ncclCommGetAsyncError has not been called since

  [[nodiscard]] nightjar::Path get_input_path(int source_rank) const {
    return directory / std::format("{}.{}", call_count, source_rank);
  }

  /// Writes the result of the latest all-reduce to `output`. Returns false if a rank has not written its input yet.
  [[nodiscard]] bool try_reduce(TransferArray output, std::size_t count) const {
    for (int source = 0; source < world_size; ++source)
      if (!std::filesystem::exists(get_input_path(source))) return false;
    const auto element_count = static_cast<nightjar::Index>(count);
    std::vector<std::byte> bytes(count * output.get_element_bytes());
    const TransferArray input{.data = bytes.data(), .is_float = output.is_float};
    for (int source = 0; source < world_size; ++source) {
      nightjar::InputFile(get_input_path(source)).read(bytes);
      for (nightjar::Index i = 0; i < element_count; ++i)
        output.set(i, (source == 0 ? 0 : output.get(i)) + input.get(i));
    }
    if (is_fault_due(nightjar::sim::get_config().nccl_corrupt_call)) output.set(0, .5F);
    return true;
  }

  [[nodiscard]] bool is_fault_due(int call_number) const { return rank == 1 && call_count == call_number; }
};

namespace nightjar::cuda {
namespace {

[[noreturn]] void block_forever() {
  for (;;) pause();
}

ncclResult_t all_reduce(const void* input, void* output, std::size_t count, ncclDataType_t type, ncclRedOp_t operation,
                        ncclComm_t communicator, cudaStream_t stream) {
  if ((type != ncclBfloat16 && type != ncclFloat32) || operation != ncclSum ||
      std::exchange(communicator->in_progress, true))
    return ncclInvalidUsage;
  ++communicator->call_count;
  const TransferArray result{.data = output, .is_float = type == ncclFloat32};
  sim::block_stream(stream, [=] { return communicator->try_reduce(result, count); });
  sim::write_usage_report(std::format("usage.{}", communicator->rank));
  const sim::SimulatorConfig& config = sim::get_config();
  // The directory "died" keeps a restarted worker from being killed again.
  if (communicator->is_fault_due(config.nccl_kill_call) && std::filesystem::create_directory("died"))
    kill(getpid(), SIGKILL);
  if (communicator->is_fault_due(config.nccl_block_call)) block_forever();
  if (communicator->is_fault_due(config.nccl_error_call)) return ncclSystemError;
  if (communicator->is_fault_due(config.nccl_stall_call)) return ncclInProgress;
  OutputFile file(communicator->get_input_path(communicator->rank));
  file.write(std::span(static_cast<const std::byte*>(input), count * result.get_element_bytes()));
  file.commit();
  return ncclInProgress;
}

ncclResult_t get_unique_id(ncclUniqueId* id) {
  std::format_to_n(id->internal, sizeof id->internal - 1, "nccl-{}", getpid());
  return std::filesystem::create_directory(id->internal) ? ncclSuccess : ncclSystemError;
}

ncclResult_t init_communicator(ncclComm_t* communicator, int world_size, ncclUniqueId id, int rank,
                               ncclConfig_t* config) {
  const char* interface_name = std::getenv("NCCL_SOCKET_IFNAME");
  if (config->blocking != 0 || !interface_name || std::string_view(interface_name) != "=lo") return ncclInvalidArgument;
  if (sim::get_config().nccl_init_fails != 0 && rank == 1) return ncclSystemError;
  *communicator = new ncclComm{.directory = id.internal, .rank = rank, .world_size = world_size};
  return ncclInProgress;
}

ncclResult_t get_async_error(ncclComm_t communicator, ncclResult_t* state) {
  *state = std::exchange(communicator->in_progress, false) ? ncclInProgress : ncclSuccess;
  return ncclSuccess;
}

/// The real ncclCommAbort can also block, so the backend must not rely on it.
ncclResult_t abort_communicator(ncclComm_t /*communicator*/) { block_forever(); }

const char* get_error_string(ncclResult_t status) {
  return status == ncclSystemError ? "unhandled system error" : "invalid usage";
}

}  // namespace

#define NIGHTJAR_NCCL_SYMBOL(name, mock_function) \
  {#name, reinterpret_cast<void*>(static_cast<decltype(name)*>(mock_function))}

void* find_nccl_symbol(const char* name) {
  static const std::map<std::string_view, void*> mock_symbols{
      NIGHTJAR_NCCL_SYMBOL(ncclAllReduce, all_reduce),
      NIGHTJAR_NCCL_SYMBOL(ncclGetUniqueId, get_unique_id),
      NIGHTJAR_NCCL_SYMBOL(ncclCommInitRankConfig, init_communicator),
      NIGHTJAR_NCCL_SYMBOL(ncclCommGetAsyncError, get_async_error),
      NIGHTJAR_NCCL_SYMBOL(ncclCommAbort, abort_communicator),
      NIGHTJAR_NCCL_SYMBOL(ncclGetErrorString, get_error_string)};
  return sim::get_config().has_nccl != 0 ? mock_symbols.at(name) : nullptr;
}

}  // namespace nightjar::cuda
