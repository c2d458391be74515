#pragma once

#include <optional>

#include "data/import/dataset_import.hpp"
#include "model/recipe.hpp"

namespace nightjar {

struct NewRunOptions {
  Path output_directory, backbone_path;
  Path cfg_path;                                      // if set, it replaces network_name
  std::string network_name;                           // if empty, it is selected from the box sizes
  std::optional<Recipe> recipe;                       // if unset, nightjar if it supports the cfg
  int input_w = 0, input_h = 0, iteration_count = 0;  // 0 selects a default
  std::optional<bool> use_tiles;                      // if unset, it is selected from the box sizes
  bool copy_images = false;
  ImportOptions import_options;
  LogCallback log_info;
};

/// Imports the dataset at `source`, and writes it with a cfg into options.output_directory, which is unchanged on
/// failure. Returns the training command line.
std::string write_new_run(const Path& source, const NewRunOptions& options);

}  // namespace nightjar
