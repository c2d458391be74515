#include <print>

#include "cli/commands.hpp"
#include "zoo/networks.hpp"

namespace nightjar::cli {

int run_cfg(ArgumentParser& parser, ArgumentList args) {
  std::string model_name;
  parser.add_positional("model", model_name,
                        "Model name, as for 'init'. The cfg has the COCO classes, to match pretrained weights");
  if (parser.parse(args)) std::print("{}", get_standard_network(model_name).generate_cfg({}));
  return 0;
}

}  // namespace nightjar::cli
