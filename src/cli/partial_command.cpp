#include <print>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "model/weights.hpp"

namespace nightjar::cli {

int run_partial(ArgumentParser& parser, ArgumentList args) {
  std::string cfg_path;
  std::string weights_path;
  std::string output_path;
  std::string layer_count_text;
  parser.add_positional("cfg", cfg_path, "Network .cfg file");
  parser.add_positional("weights", weights_path, "Weights file");
  parser.add_positional("out", output_path, "Output backbone weights file");
  parser.add_positional("layers", layer_count_text, "Number of layers to keep");
  if (!parser.parse(args)) return 0;

  const Graph graph = read_graph(cfg_path, print_warning);
  const double layer_count = parse_number(layer_count_text).value_or(0);
  const int section_count = graph.layers.back().section_index + 1;
  if (layer_count < 1 || layer_count > section_count || layer_count != std::floor(layer_count))
    throw UsageError(format_text("the number of layers must be from 1 to {} for {}, not '{}'", section_count, cfg_path,
                                 layer_count_text));
  const Weights weights = read_weights_or_backbone(graph, weights_path, /*seed=*/0);
  const int end_layer_index = graph.find_first_layer(static_cast<int>(layer_count));
  if (!weights.unloaded_layers.empty() && weights.unloaded_layers[0] < end_layer_index)
    throw Error("{}: has no weights that match layer {} of {}, so keep at most that many layers", weights_path,
                graph.layers[weights.unloaded_layers[0]].section_index, cfg_path);
  write_weights(output_path, std::span(weights.values).first(graph.count_parameters_before(end_layer_index)),
                /*images_seen=*/0);
  std::println(stderr, "Saving weights to {}", output_path);
  return 0;
}

}  // namespace nightjar::cli
