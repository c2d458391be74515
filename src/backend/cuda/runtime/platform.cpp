#include "backend/cuda/runtime/platform.hpp"

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "base/format.hpp"
#include "base/system.hpp"

namespace nightjar::cuda {
namespace {

std::string get_library_file_name(std::string_view name, int major_version) {
  return std::filesystem::path::preferred_separator == '/' ? format_text("lib{}.so.{}", name, major_version)
                                                           : format_text("{}64_{}.dll", name, major_version);
}

/// libcudnn itself only forwards calls to its sub-libraries, and aborts the process if one is missing.
bool load_cudnn_sublibraries(int major_version) {
  const std::vector<std::string_view> names =
      major_version >= 9
          ? std::vector<std::string_view>{"cudnn_graph",
                                          "cudnn_ops",
                                          "cudnn_cnn",
                                          "cudnn_heuristic",
                                          "cudnn_engines_precompiled",
                                          "cudnn_engines_runtime_compiled"}
          : std::vector<std::string_view>{"cudnn_ops_infer", "cudnn_ops_train", "cudnn_cnn_infer", "cudnn_cnn_train"};
  return std::ranges::all_of(names, [&](std::string_view name) {
    return os::load_library(get_library_file_name(name, major_version).c_str());
  });
}

}  // namespace

bool is_nvidia_gpu_present() {
  constexpr unsigned nvidia_vendor_id = 0x10de;
  return os::has_pci_gpu(nvidia_vendor_id);
}

void* find_cudnn_symbol(int major_version, const char* name) {
  if (!load_cudnn_sublibraries(major_version)) return nullptr;
  return os::load_library_symbol(get_library_file_name("cudnn", major_version).c_str(), name);
}

bool load_cublaslt(int cuda_major_version) {
  return os::load_library(get_library_file_name("cublasLt", cuda_major_version).c_str());
}

void* find_nccl_symbol(const char* name) { return os::load_library_symbol("libnccl.so.2", name); }

}  // namespace nightjar::cuda
