#pragma once

#include "model/calibration.hpp"
#include "ops/data_type.hpp"

namespace nightjar {

struct OnnxExportOptions {
  std::vector<std::string> class_names;
  DataType dtype = DataType::f32;  // of the weights and activations, except for the model's inputs, outputs and heads
  /// If set, the inputs and weights of its INT8 convolutions pass through QuantizeLinear and DequantizeLinear.
  std::optional<Calibration> calibration;
  bool include_nms = false;
  float confidence_threshold = .25F, iou_threshold = .45F;
  int max_boxes_per_class = 300;
};

/// Returns the serialized ONNX model. docs/tools.md describes its inputs and outputs.
std::string export_onnx(const Graph& graph, std::span<const float> parameters, const OnnxExportOptions& options);

}  // namespace nightjar
