// Field numbers and enum values are those of onnx.proto.

#include "export/onnx_graph.hpp"

#include <algorithm>
#include <cmath>
#include <protozero/pbf_writer.hpp>
#include <ranges>

#include "base/error.hpp"

namespace nightjar::onnx {
namespace {

using protozero::pbf_writer;

constexpr int float_type = 1, int8_type = 3, int64_type = 7, float16_type = 10, ir_version = 7, opset_version = 13;
constexpr unsigned graph_input_field = 11, graph_output_field = 12;
/// A protobuf message is limited to 2 GiB, of which 16 MiB is reserved here for nodes and metadata.
constexpr std::size_t max_graph_bytes = (std::size_t{1} << 31) - (1 << 24);

int get_onnx_type(DataType dtype) {
  switch (dtype) {
    case DataType::f32: return float_type;
    case DataType::u8: return int8_type;
    case DataType::f16: break;
  }
  return float16_type;
}

/// Rounds to nearest, ties to even. The leading 1 of a normal significand carries into the exponent field.
std::uint16_t to_fp16_bits(float value) {
  constexpr int min_exponent = -14;
  constexpr int fraction_bits = 10;
  const float magnitude = std::min(std::abs(value), max_fp16_value);
  const int exponent = std::max(std::ilogb(magnitude), min_exponent);
  const auto significand = static_cast<int>(std::lrint(std::ldexp(magnitude, fraction_bits - exponent)));
  return (std::signbit(value) ? 0x8000 : 0) + ((exponent - min_exponent) << fraction_bits) + significand;
}

void add_attribute(pbf_writer& node_proto, const Attribute& attribute) {
  pbf_writer attribute_proto(node_proto, 5);
  attribute_proto.add_string(1, attribute.name);
  if (const auto* float_value = std::get_if<float>(&attribute.value)) attribute_proto.add_float(2, *float_value);
  if (const auto* int_value = std::get_if<std::int64_t>(&attribute.value)) attribute_proto.add_int64(3, *int_value);
  if (const auto* string_value = std::get_if<const char*>(&attribute.value))
    attribute_proto.add_string(4, *string_value);
  if (const auto* int_list = std::get_if<Integers>(&attribute.value))
    for (const std::int64_t item : *int_list) attribute_proto.add_int64(8, item);
  constexpr int attribute_types[] = {2, 1, 3, 7};  // INT, FLOAT, STRING, INTS: the order of Attribute::value
  attribute_proto.add_enum(20, attribute_types[attribute.value.index()]);
}

}  // namespace

std::string GraphWriter::add_initializer(std::span<const std::byte> bytes, int data_type, const Integers& shape) {
  if (graph_bytes_.size() + bytes.size() > max_graph_bytes)
    throw Error("this network exceeds ONNX's file size limit of 2 GiB");
  std::string name = format_text("constant_{}", ++name_count_);
  pbf_writer graph(graph_bytes_);
  pbf_writer tensor(graph, 5);  // GraphProto.initializer
  for (const std::int64_t length : shape) tensor.add_int64(1, length);
  tensor.add_int32(2, data_type);
  tensor.add_string(8, name);
  tensor.add_bytes(9, reinterpret_cast<const char*>(bytes.data()), bytes.size());
  return name;
}

std::string GraphWriter::add_float_constant(std::span<const float> values, const Integers& shape, DataType dtype) {
  if (dtype == DataType::f32) return add_initializer(std::as_bytes(values), float_type, shape);
  const std::vector fp16_values(std::from_range, values | std::views::transform(to_fp16_bits));
  return add_initializer(std::as_bytes(std::span(fp16_values)), get_onnx_type(dtype), shape);
}

std::string GraphWriter::add_cast(const std::string& input, DataType dtype) {
  return add_node("Cast", {input}, {{.name = "to", .value = get_onnx_type(dtype)}});
}

std::string GraphWriter::add_int64_constant(const Integers& values) {
  return add_initializer(std::as_bytes(std::span(values)), int64_type, {std::ssize(values)});
}

std::string GraphWriter::add_int8_constant(std::span<const std::int8_t> values, const Integers& shape) {
  return add_initializer(std::as_bytes(values), int8_type, shape);
}

void GraphWriter::write_node(const char* op_type, const std::vector<std::string>& inputs,
                             const std::string& output_name, const std::vector<Attribute>& attributes) {
  pbf_writer graph(graph_bytes_);
  pbf_writer node_proto(graph, 1);
  for (const std::string& name : inputs) node_proto.add_string(1, name);
  node_proto.add_string(2, output_name);
  node_proto.add_string(3, output_name);  // NodeProto.name
  node_proto.add_string(4, op_type);
  for (const Attribute& attribute : attributes) add_attribute(node_proto, attribute);
}

std::string GraphWriter::add_node(const char* op_type, const std::vector<std::string>& inputs,
                                  const std::vector<Attribute>& attributes) {
  std::string name = format_text("{}_{}", op_type, ++name_count_);
  write_node(op_type, inputs, name, attributes);
  return name;
}

void GraphWriter::write_value_info(unsigned field_number, const char* name, const std::vector<Dimension>& shape) {
  pbf_writer graph(graph_bytes_);
  pbf_writer value_info(graph, field_number);
  value_info.add_string(1, name);
  pbf_writer type_proto(value_info, 2);
  pbf_writer tensor(type_proto, 1);
  tensor.add_int32(1, float_type);
  pbf_writer shape_proto(tensor, 2);
  for (const Dimension& dimension : shape) {
    pbf_writer dimension_proto(shape_proto, 1);
    if (const auto* length = std::get_if<std::int64_t>(&dimension)) dimension_proto.add_int64(1, *length);
    if (const auto* string_value = std::get_if<const char*>(&dimension)) dimension_proto.add_string(2, *string_value);
  }
}

std::string GraphWriter::add_input(const char* name, const std::vector<Dimension>& shape) {
  write_value_info(graph_input_field, name, shape);
  return name;
}

void GraphWriter::add_output(const char* name, const std::string& value, const std::vector<Dimension>& shape) {
  write_node("Identity", {value}, name, {});
  write_value_info(graph_output_field, name, shape);
}

std::string GraphWriter::serialize_model(const std::vector<std::pair<std::string, std::string>>& metadata) const {
  std::string graph_name_field;
  pbf_writer(graph_name_field).add_string(2, "network");
  std::string bytes;
  pbf_writer model_proto(bytes);
  model_proto.add_int64(1, ir_version);
  model_proto.add_string(2, "Nightjar");
  model_proto.add_bytes_vectored(7, graph_name_field, graph_bytes_);
  pbf_writer(model_proto, 8).add_int64(2, opset_version);  // ModelProto.opset_import
  for (const auto& [key, value] : metadata) {
    pbf_writer entry(model_proto, 14);
    entry.add_string(1, key);
    entry.add_string(2, value);
  }
  return bytes;
}

}  // namespace nightjar::onnx
