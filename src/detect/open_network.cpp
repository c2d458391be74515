#include "detect/open_network.hpp"

#include "data/calibration_file.hpp"

namespace nightjar {

std::unique_ptr<Network> open_network(Graph graph, const Path& weights_path, std::unique_ptr<Backend> backend,
                                      int batch_size, LogCallback log_warning) {
  InferenceOptions options;
  if (backend->get_precision().arithmetic == Arithmetic::int8)
    options.calibration = read_calibration(graph, weights_path);
  ParameterSource parameters = open_weights(graph, weights_path);
  return std::make_unique<Network>(std::move(graph), std::move(parameters), std::move(backend), batch_size,
                                   std::move(log_warning), std::move(options));
}

}  // namespace nightjar
