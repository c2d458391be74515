#include <print>

#include "cli/commands.hpp"
#include "config/build_config.hpp"
#include "distributed/connections.hpp"
#include "image/opencv.hpp"

namespace nightjar::cli {

void print_version() {
  std::println("Nightjar {} ({} build, GCC {})", build_config::version, build_config::build_type, __VERSION__);
  try {
    std::println("OpenCV: {}", opencv::is_available() ? opencv::get_version() : "not built in");
  } catch (const Error& error) {
    std::println("OpenCV: {}", error.what());
  }
  std::println("Gloo: {}", has_gloo() ? "built in" : "not built in, so training has one worker");
  for (const std::string& device_description : describe_devices()) std::println("{}", device_description);
}

int run_version(ArgumentParser& parser, ArgumentList args) {
  if (parser.parse(args)) print_version();
  return 0;
}

}  // namespace nightjar::cli
