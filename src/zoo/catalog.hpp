#pragma once

#include <span>
#include <string>
#include <string_view>

#include "model/graph.hpp"

namespace nightjar {

/// A weights file that the author of a standard network has published.
struct PretrainedModel {
  std::string_view name, file_name, network_name;
  /// The number of leading cfg sections in a backbone. 0 for a complete model, which detects the COCO classes.
  int backbone_section_count = 0;
  std::string_view base_url, license;

  [[nodiscard]] bool is_backbone() const { return backbone_section_count > 0; }
  [[nodiscard]] std::string generate_cfg() const;
  [[nodiscard]] Graph create_graph() const;
  /// The exact size of the file, which follows from the cfg.
  [[nodiscard]] Index compute_file_size() const;
  /// Uses the mirror in NIGHTJAR_MODEL_URL, if that is set.
  [[nodiscard]] std::string get_url() const;
  /// The paths in the cache directory.
  [[nodiscard]] Path get_weights_path() const;
  [[nodiscard]] Path get_cfg_path() const;
};

std::span<const PretrainedModel> get_pretrained_models();

/// Also accepts a name without its version. Throws if there is no such model.
const PretrainedModel& get_pretrained_model(std::string_view name);

/// Returns format_suggestion() among the names of the models.
std::string suggest_model_name(std::string_view text);

/// Interprets an argument that may be a path or a model's name. Returns null for a path: an existing file takes
/// precedence over a model with the same name.
const PretrainedModel* find_model_unless_file_exists(const std::string& argument);

}  // namespace nightjar
