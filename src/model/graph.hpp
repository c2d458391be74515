#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/files.hpp"
#include "model/layers.hpp"
#include "model/training_config.hpp"
#include "ops/heads/head_geometry.hpp"

namespace nightjar {

enum class Task : std::uint8_t { detection, classification };

enum class Tiling : std::uint8_t {
  none,
  single_scale,  // the cfg's tile=1: training and inference see tiles at the image's own resolution
  multi_scale    // also coarser tiles and the whole image, for a network that was trained on whole images
};

/// A parsed cfg file: typed layers with inferred shapes. It holds no parameter values and does not use a device.
struct Graph {
  Section net_section;  // kept for line numbers in later error messages
  Shape input_shape;
  bool letter_box = false;
  Tiling tiling = Tiling::none;
  TrainingConfig training_config;
  std::vector<Layer> layers;
  Index parameter_count = 0;

  [[nodiscard]] int size() const { return static_cast<int>(layers.size()); }
  [[nodiscard]] Shape get_shape(int layer_index) const {
    return layer_index == network_input ? input_shape : layers[layer_index].shape;
  }
  /// The layer indices of the detection heads.
  [[nodiscard]] std::vector<int> get_head_indices() const;
  /// The layer indices of the detection heads and classifier losses.
  [[nodiscard]] std::vector<int> get_loss_indices() const;
  /// The head whose options configure NMS. Throws if the graph has no head.
  [[nodiscard]] const DetectionHead& get_last_head() const;
  /// The head whose options configure the data loader: the last head, or defaults for a classifier.
  [[nodiscard]] const DetectionHead& get_loader_head() const;
  [[nodiscard]] HeadGeometry get_head_geometry(int layer_index) const;
  [[nodiscard]] bool is_classifier() const;
  [[nodiscard]] bool uses_tiles() const { return tiling != Tiling::none; }
  [[nodiscard]] int get_class_count() const;
  /// Throws if the network does not support `task`.
  void require_task(Task task) const;
  /// Returns null if the layer has no parameters, or shares those of another layer.
  [[nodiscard]] const ParameterOffsets* find_parameter_offsets(int layer_index) const;
  /// The index of the first layer of cfg section `section_index`, or size() if there is no such section.
  [[nodiscard]] int find_first_layer(int section_index) const;
  /// The total parameter count of the layers before `layer_index`.
  [[nodiscard]] Index count_parameters_before(int layer_index) const;
  /// The index of the last layer whose stopbackward is active at `iteration`, or -1.
  [[nodiscard]] int find_last_stopped_layer(int iteration) const;
  /// The index of the last layer that is never trained, or -1.
  [[nodiscard]] int find_last_frozen_layer() const { return find_last_stopped_layer(Section::no_limit); }
  [[nodiscard]] Graph make_resized(int width, int height) const;
  /// Infers the layer's shape, assigns its parameter offsets, and returns its index.
  int append_layer(Layer layer);
};

Graph parse_graph(std::span<const std::string> lines, const std::string& file_name, const LogCallback& warn,
                  Shape input_size = {});
/// If `input_size` is not empty, its w and h replace the cfg's width and height.
Graph read_graph(const Path& cfg_path, const LogCallback& warn, Shape input_size = {});

}  // namespace nightjar
