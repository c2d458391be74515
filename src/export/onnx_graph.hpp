#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include "ops/data_type.hpp"

namespace nightjar::onnx {

using Integers = std::vector<std::int64_t>;

constexpr float max_fp16_value = 65504;

struct Attribute {
  const char* name;
  std::variant<std::int64_t, float, const char*, Integers> value;
};

/// A fixed size, or the name of a dynamic dimension.
using Dimension = std::variant<std::int64_t, const char*>;

/// Serializes an opset 13 ONNX model as protobuf. Tensors are identified by the names that the add_* methods return.
class GraphWriter {
 public:
  /// In FP16, a value beyond max_fp16_value saturates.
  std::string add_float_constant(std::span<const float> values, const Integers& shape, DataType dtype);
  std::string add_int64_constant(const Integers& values);
  std::string add_int8_constant(std::span<const std::int8_t> values, const Integers& shape);
  /// Returns the name of the node's output.
  std::string add_node(const char* op_type, const std::vector<std::string>& inputs,
                       const std::vector<Attribute>& attributes = {});
  std::string add_cast(const std::string& input, DataType dtype);

  /// Inputs and outputs are FP32.
  std::string add_input(const char* name, const std::vector<Dimension>& shape);
  void add_output(const char* name, const std::string& value, const std::vector<Dimension>& shape);

  [[nodiscard]] std::string serialize_model(const std::vector<std::pair<std::string, std::string>>& metadata) const;

 private:
  std::string add_initializer(std::span<const std::byte> bytes, int data_type, const Integers& shape);
  void write_node(const char* op_type, const std::vector<std::string>& inputs, const std::string& output_name,
                  const std::vector<Attribute>& attributes);
  void write_value_info(unsigned field_number, const char* name, const std::vector<Dimension>& shape);

  std::string graph_bytes_;
  int name_count_ = 0;
};

}  // namespace nightjar::onnx
