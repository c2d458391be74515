#pragma once

// The backend's system dependencies other than the CUDA runtime. The simulator has its own implementation.

namespace nightjar::cuda {

/// Whether the PCI bus has an NVIDIA GPU, regardless of whether a driver is installed.
bool is_nvidia_gpu_present();

/// The address of the cuDNN function `name`, or null unless the library and all its sub-libraries are installed. cuDNN
/// is loaded at run time so that it stays optional.
void* find_cudnn_symbol(int major_version, const char* name);

/// Returns false if the library is missing. cuDNN loads it on demand, and aborts the process if that fails.
bool load_cublaslt(int cuda_major_version);

/// The address of the NCCL function `name`, or null if the library is not installed.
void* find_nccl_symbol(const char* name);

}  // namespace nightjar::cuda
