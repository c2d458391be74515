#pragma once

// A mock of the CUDA runtime, cuDNN and NCCL, for tests only. Kernels run on the CPU, with one fiber per CUDA thread.

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace nightjar::sim {

/// The simulated hardware, libraries and injected faults. The environment variable NIGHTJAR_SIM sets the initial
/// values, as in "arch=75,devices=2". Its keys are listed in simulator_config.cpp.
struct SimulatorConfig {
  int device_count = 1;
  int arch = 80;
  int sm_count = 4;
  int memory_mb = 1024;
  int driver_version = 99000;  // the CUDA version that the driver supports; 0 if no driver is installed
  int has_pci_gpu = 1;         // whether the PCI bus has an NVIDIA GPU
  int seed = 1;                // shuffles the execution order of blocks, warps and lanes; 0 reverses it
  /// The duration of a cuDNN convolution, as a percentage of one Nightjar kernel's. 0 if cuDNN is not installed.
  int cudnn_time_percent = 0;
  int cudnn_fails = 0;   // cuDNN convolutions return CUDNN_STATUS_ALLOC_FAILED
  int has_cublaslt = 1;  // cuDNN requires cuBLASLt
  /// Extra milliseconds for a launch with 32 to 35 KiB of shared memory: on sm_75, the 128x128 tensor-core tile.
  int tensor_core_delay = 0;
  int ptx_too_new = 0;  // the driver cannot compile the build's PTX
  /// By default, kernels launched while a timing event exists advance the clock but do not execute. If this is set,
  /// they execute, except for the timed repetitions that are captured in a CUDA graph.
  int run_timed_kernels = 0;
  int has_nccl = 1;
  int nccl_init_fails = 0;
  /// The 1-based ncclAllReduce call in which rank 1 is killed (once per run), never sends its input, blocks inside the
  /// call, returns an error, or receives a corrupt result. Call 1 is the self-test all-reduce.
  int nccl_kill_call = 0, nccl_stall_call = 0, nccl_block_call = 0, nccl_error_call = 0, nccl_corrupt_call = 0;
  int corrupt_mma = 0;      // mma and wgmma omit the last K index
  int faulting_launch = 0;  // the 1-based kernel launch that fails with cudaErrorIllegalAddress
};

/// Parses a value of NIGHTJAR_SIM. Throws Error for an unknown key or a value that is not an integer.
SimulatorConfig parse_config(std::string_view settings);

/// Replaces the configuration and resets all devices, which must have no live allocations.
void configure(const SimulatorConfig& config);
const SimulatorConfig& get_config();

struct DeviceUsage {
  bool has_context = false;
  std::size_t allocated_bytes = 0, peak_bytes = 0;
  std::int64_t allocation_count = 0, launch_count = 0, graph_launch_count = 0, cudnn_call_count = 0;
  std::int64_t device_to_host_bytes = 0, host_to_device_bytes = 0;
  std::int64_t transfer_count = 0;         // copies between the host and the device
  std::int64_t synchronization_count = 0;  // calls that block until a stream, an event or the device has finished
};

DeviceUsage get_usage(int device_index);

}  // namespace nightjar::sim
