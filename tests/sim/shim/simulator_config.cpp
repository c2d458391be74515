#include <charconv>
#include <map>
#include <ranges>

#include "base/error.hpp"
#include "base/text.hpp"
#include "simulator.hpp"

namespace nightjar::sim {

SimulatorConfig parse_config(std::string_view settings) {
  SimulatorConfig config;
  const std::map<std::string_view, int*> fields_by_key{{"devices", &config.device_count},
                                                       {"arch", &config.arch},
                                                       {"multiprocessors", &config.sm_count},
                                                       {"memory_mb", &config.memory_mb},
                                                       {"driver", &config.driver_version},
                                                       {"has_pci_gpu", &config.has_pci_gpu},
                                                       {"seed", &config.seed},
                                                       {"cudnn", &config.cudnn_time_percent},
                                                       {"cudnn_fails", &config.cudnn_fails},
                                                       {"cublaslt", &config.has_cublaslt},
                                                       {"tensor_core_delay", &config.tensor_core_delay},
                                                       {"ptx_too_new", &config.ptx_too_new},
                                                       {"run_timed_kernels", &config.run_timed_kernels},
                                                       {"nccl", &config.has_nccl},
                                                       {"nccl_fails_init", &config.nccl_init_fails},
                                                       {"nccl_dies_at", &config.nccl_kill_call},
                                                       {"nccl_stalls_at", &config.nccl_stall_call},
                                                       {"nccl_blocks_at", &config.nccl_block_call},
                                                       {"nccl_fails_at", &config.nccl_error_call},
                                                       {"nccl_corrupts_at", &config.nccl_corrupt_call},
                                                       {"wrong_mma", &config.corrupt_mma},
                                                       {"crash_at", &config.faulting_launch}};
  if (fields_by_key.size() != sizeof config / sizeof(int)) throw Error("a field of SimulatorConfig has no key");
  for (const std::string_view setting : split(settings, ",")) {
    const std::string_view key = setting.substr(0, setting.find('='));
    const auto field = fields_by_key.find(key);
    if (field == fields_by_key.end())
      throw Error("NIGHTJAR_SIM: unknown key '{}'; choose from {::s}", key, std::views::keys(fields_by_key));
    const std::string_view value = setting.substr(std::min(key.size() + 1, setting.size()));
    const char* end = std::to_address(value.end());
    if (std::from_chars(std::to_address(value.begin()), end, *field->second) !=
        std::from_chars_result{.ptr = end, .ec = {}})
      throw Error("NIGHTJAR_SIM: {} must be an integer, found '{}'", key, value);
  }
  return config;
}

}  // namespace nightjar::sim
