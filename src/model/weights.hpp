#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "model/graph.hpp"

namespace nightjar {

/// A graph's flat parameters, in the order of a .weights file.
struct Weights {
  std::vector<float> values;
  std::uint64_t images_seen = 0;
  /// Ascending indices of the layers whose parameters were not loaded from a file.
  std::vector<int> unloaded_layers;
};

/// Initializes every layer's parameters from `seed`.
Weights make_initial_weights(const Graph& graph, std::uint64_t seed);

/// For inference: the file must match `graph` exactly.
Weights read_weights(const Graph& graph, const Path& path);

/// Returns one layer's parameters, starting at its biases. The span is valid until the next call. `section_index` is
/// for error messages.
using ParameterSource = std::move_only_function<std::span<const float>(int section_index, const ParameterOffsets&)>;

/// Like read_weights(), but keeps only one layer in memory at a time.
ParameterSource open_weights(const Graph& graph, const Path& path);

/// For training: also accepts a backbone, which is a file that ends at a layer boundary or that matches `graph` except
/// for the class count. Missing layers are initialized as in make_initial_weights(), and `images_seen` is then 0.
Weights read_weights_or_backbone(const Graph& graph, const Path& path, std::uint64_t seed);

/// Returns the class count for which the file has all layers of `graph`, or nullopt if there is none.
std::optional<int> infer_class_count(const Graph& graph, const Path& path);

/// Writes the file atomically.
void write_weights(const Path& path, std::span<const float> values, std::uint64_t images_seen);

/// Writes and syncs a temporary file. The caller renames it to `path` with commit().
OutputFile stage_weights(const Path& path, std::span<const float> values, std::uint64_t images_seen);

/// Reads `images_seen` from the file's header. Returns 0 if the header cannot be read.
std::uint64_t read_images_seen(const Path& path);

/// The section index of the first layer with a NaN or infinite parameter, or -1.
int find_first_non_finite_layer(const Graph& graph, std::span<const float> values);

}  // namespace nightjar
