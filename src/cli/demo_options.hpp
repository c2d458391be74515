#pragma once

#include "cli/detect_arguments.hpp"
#include "cli/draw_arguments.hpp"
#include "cli/model_arguments.hpp"
#include "video/frame_processor.hpp"
#include "video/preview_server.hpp"

namespace nightjar::cli {

/// The arguments of `detector demo` and `classifier demo`.
struct DemoOptions {
  ModelArguments model_args;
  std::vector<std::string> source_names;
  std::string video_path, image_prefix, json_path, mot_path, post_host;
  std::string source_label;  // identifies the source in shared outputs; empty if it is the only one
  int camera_index = -1, time_limit_seconds = 0;
  SourceOptions source_options;
  ProcessingOptions processing;
  PreviewOptions preview;
  DetectArguments detect_args;
  DrawArguments draw_args;
  bool ext_output = false, dont_show = false, dont_draw = false;

  void add_arguments(ArgumentParser& parser);
  void validate() const;
  /// The options of source `index` of several, which has its own output files and ports.
  [[nodiscard]] DemoOptions create_source_options(int index) const;
};

}  // namespace nightjar::cli
