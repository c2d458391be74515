#pragma once

#include "data/import/dataset_import.hpp"
#include "model/recipe.hpp"

namespace nightjar {

/// Throws unless `directory` is missing or empty.
void require_new_run_directory(const Path& directory);

struct RunContents {
  const ImportedDataset& dataset;
  std::string cfg_name, cfg_text, train_command;
  Recipe recipe = Recipe::darknet;
  bool copy_images = false;  // otherwise they are symbolic links, if the file system has those
};

/// The paths in the written lists and .data file are relative to `directory`, which is unchanged on failure.
void write_run_directory(const Path& directory, const RunContents& contents, const ImportOptions& options);

}  // namespace nightjar
