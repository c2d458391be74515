#include "distributed/protocol.hpp"

#include <iomanip>
#include <sstream>

namespace nightjar {

std::string WorkerLaunchConfig::serialize() const {
  std::ostringstream stream;
  stream << local_index << ' ' << rendezvous_port << ' ' << std::quoted(key_prefix) << ' ' << generated_seed << ' '
         << is_restart << ' ' << weights_path << ' ' << is_checkpoint << ' ' << nccl_failed;
  return stream.str();
}

WorkerLaunchConfig WorkerLaunchConfig::deserialize(const std::string& text) {
  WorkerLaunchConfig config;
  std::istringstream(text) >> config.local_index >> config.rendezvous_port >> std::quoted(config.key_prefix) >>
      config.generated_seed >> config.is_restart >> config.weights_path >> config.is_checkpoint >> config.nccl_failed;
  return config;
}

}  // namespace nightjar
