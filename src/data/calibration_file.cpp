#include "data/calibration_file.hpp"

#include <nlohmann/json.hpp>

#include "base/system.hpp"
#include "base/text.hpp"
#include "model/digest.hpp"
#include "model/weights.hpp"

namespace nightjar {
namespace {

constexpr int calibration_version = 1;

/// As text, because many JSON tools round 64-bit integers.
std::string format_digest(std::uint64_t digest) { return format_text("{:016x}", digest); }

std::uint64_t compute_weights_digest(const Graph& graph, const Path& weights_path) {
  ParameterSource parameters = open_weights(graph, weights_path);
  std::uint64_t digest = graph.parameter_count;
  for (int layer = 0; layer < graph.size(); ++layer)
    if (const ParameterOffsets* offsets = graph.find_parameter_offsets(layer))
      digest = update_digest(digest, parameters(graph.layers[layer].section_index, *offsets));
  return digest;
}

std::string_view get_activation_name(Activation activation) { return find_name(fused_activations, activation); }
std::string_view get_activation_name(UnfusedActivation activation) {
  return is_elementwise(activation) ? find_name(elementwise_activations, activation)
                                    : find_name(normalizing_activations, activation);
}

/// Covers what determines the ranges besides the weights: each section's inputs and activation. It is independent of
/// the input size.
std::uint64_t compute_cfg_digest(const Graph& graph) {
  std::string description;
  for (const Layer& layer : graph.layers) {
    for (const int input : layer.inputs)
      if (input != network_input && graph.layers[input].section_index != layer.section_index)
        description += format_text("{}>{} ", graph.layers[input].section_index, layer.section_index);
    std::visit(
        [&](const auto& op) {
          if constexpr (requires { op.activation; }) description += get_activation_name(op.activation);
        },
        layer.op);
  }
  return compute_digest(std::vector<float>(std::from_range, description));
}

Calibration parse_calibration(const nlohmann::json& json, const Graph& graph, std::uint64_t weights_digest) {
  if (json.at("version") != calibration_version) throw Error("has an unsupported version");
  if (json.at("weights_digest") != format_digest(weights_digest)) throw Error("was made for other weights");
  Calibration calibration{.float_sections = json.at("float_layers")};
  for (const nlohmann::json& entry : json.at("ranges")) {
    const ValueRange range{.min = entry.at(0), .max = entry.at(1)};
    if (range.min > 0 || range.max < 0 || !std::isfinite(range.max - range.min))
      throw Error("has the invalid range {}", entry.dump());
    calibration.ranges.push_back(range);
  }
  if (json.at("cfg_digest") != format_digest(compute_cfg_digest(graph)) ||
      calibration.ranges.size() != list_calibrated_layers(graph).size())
    throw Error("was made for another cfg");
  for (const int section : calibration.float_sections)
    if (section < 0 || section > graph.layers.back().section_index)
      throw Error("lists the nonexistent layer {} in float_layers", section);
  return calibration;
}

}  // namespace

Path get_calibration_path(const Path& weights_path) { return Path(weights_path) += ".int8.json"; }

std::string serialize_calibration(const Graph& graph, const Calibration& calibration, std::uint64_t weights_digest) {
  nlohmann::json json{{"version", calibration_version},
                      {"weights_digest", format_digest(weights_digest)},
                      {"cfg_digest", format_digest(compute_cfg_digest(graph))},
                      {"float_layers", calibration.float_sections}};
  for (const auto [min, max] : calibration.ranges) json["ranges"].push_back({min, max});
  return json.dump() + "\n";
}

Calibration read_calibration(const Graph& graph, const Path& weights_path) {
  const std::uint64_t weights_digest = compute_weights_digest(graph, weights_path);
  const Path path = get_calibration_path(weights_path);
  const auto make_error = [&](std::string_view problem) {
    return Error("precision int8 needs the calibration file {}, which {}. Run: darknet calibrate DATA {} {}",
                 path.string(), problem, os::quote_shell_argument(graph.layers.front().location.file),
                 os::quote_shell_argument(weights_path.string()));
  };
  if (!std::filesystem::exists(path)) throw make_error("does not exist");
  const std::string text = read_text(InputFile(path));
  try {
    return parse_calibration(nlohmann::json::parse(text), graph, weights_digest);
  } catch (const nlohmann::json::exception&) {
    throw make_error("is corrupt");
  } catch (const Error& error) {
    throw make_error(error.what());
  }
}

}  // namespace nightjar
