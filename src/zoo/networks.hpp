#pragma once

#include <span>
#include <string>
#include <vector>

#include "ops/ops.hpp"

namespace nightjar {

/// The settings of a generated cfg that are independent of the architecture.
struct CfgOptions {
  int class_count = 80;
  int input_w = 0, input_h = 0;                                                      // 0 selects the published size
  int batch_size = 64, subdivisions = 1, iteration_count = 500'000, burn_in = 1000;  // burn_in: warmup iterations
  /// Sorted by ascending area. If empty, the published COCO anchors are used.
  std::vector<Anchor> anchors;
};

class CfgWriter;

/// A published architecture. Its layer order matches the original cfg, so the published weights and backbones load.
struct StandardNetwork {
  std::string_view name;
  int input_size, anchor_count;
  std::string_view training_lines;  // optimizer and augmentation keys of [net]
  void (*write_layers)(CfgWriter&);

  /// The name without a version, as in yolo-fastest for yolo-fastest-1.1.
  [[nodiscard]] std::string_view get_short_name() const { return name.substr(0, name.find("-1.1")); }
  [[nodiscard]] std::string generate_cfg(CfgOptions options) const;
};

std::span<const StandardNetwork> get_standard_networks();
const StandardNetwork& get_standard_network(std::string_view name);

}  // namespace nightjar
