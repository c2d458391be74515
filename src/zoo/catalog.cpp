#include "zoo/catalog.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/cache_directory.hpp"
#include "base/text.hpp"
#include "zoo/networks.hpp"

namespace nightjar {
namespace {

constexpr std::string_view darknet_license = "public domain (YOLO license)";
constexpr std::string_view yolov4_tiny_url =
                               "https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v4_pre",
                           yolov4_url = "https://github.com/AlexeyAB/darknet/releases/download/darknet_yolo_v3_optimal",
                           yolov7_url = "https://github.com/AlexeyAB/darknet/releases/download/yolov4";

// NOLINTBEGIN(modernize-use-designated-initializers): a table
constexpr auto pretrained_models = std::to_array<PretrainedModel>({
    {"yolo-fastest-1.1", "yolo-fastest-1.1.weights", "yolo-fastest-1.1", 0,
     "https://github.com/dog-qiuqiu/Yolo-Fastest/raw/96a2900/ModelZoo/yolo-fastest-1.1_coco", darknet_license},
    {"yolov3-tiny", "yolov3-tiny.weights", "yolov3-tiny", 0, "https://pjreddie.com/media/files", darknet_license},
    {"yolov4-tiny", "yolov4-tiny.weights", "yolov4-tiny", 0, yolov4_tiny_url, darknet_license},
    {"yolov7-tiny", "yolov7-tiny.weights", "yolov7-tiny", 0, yolov7_url, darknet_license},
    {"yolov4", "yolov4.weights", "yolov4", 0, yolov4_url, darknet_license},
    {"yolov4-tiny.conv.29", "yolov4-tiny.conv.29", "yolov4-tiny", 29, yolov4_tiny_url, darknet_license},
    {"yolov4-tiny-3l", "yolov4-tiny.conv.29", "yolov4-tiny-3l", 29, yolov4_tiny_url, darknet_license},
    {"yolov7-tiny.conv.87", "yolov7-tiny.conv.87", "yolov7-tiny", 87, yolov7_url, darknet_license},
    {"yolov4.conv.137", "yolov4.conv.137", "yolov4", 137, yolov4_url, darknet_license},
});
// NOLINTEND(modernize-use-designated-initializers)

const PretrainedModel* find_pretrained_model(std::string_view name) {
  const auto model = std::ranges::find_if(pretrained_models, [&](const PretrainedModel& candidate) {
    return candidate.name == name || get_standard_network(candidate.network_name).get_short_name() == name;
  });
  return model == pretrained_models.end() ? nullptr : &*model;
}

std::vector<std::string_view> list_model_names() {
  return {std::from_range, pretrained_models | std::views::transform(&PretrainedModel::name)};
}

Path get_model_directory() {
  const Path cache_directory = get_cache_directory();
  if (cache_directory.empty()) throw Error("there is no cache directory for models; set HOME or XDG_CACHE_HOME");
  return join_path(cache_directory, "models");
}

}  // namespace

std::string PretrainedModel::generate_cfg() const { return get_standard_network(network_name).generate_cfg({}); }

Graph PretrainedModel::create_graph() const {
  return parse_graph(split_lines(generate_cfg()), format_text("{}.cfg", network_name), [](std::string_view) {});
}

Index PretrainedModel::compute_file_size() const {
  constexpr Index header_bytes = 20;
  const Graph graph = create_graph();
  const int layer_count = is_backbone() ? graph.find_first_layer(backbone_section_count) : graph.size();
  return header_bytes + graph.count_parameters_before(layer_count) * Index{sizeof(float)};
}

std::string PretrainedModel::get_url() const {
  const char* mirror = std::getenv("NIGHTJAR_MODEL_URL");
  const std::string_view directory_url = mirror && *mirror ? mirror : base_url;
  return format_text("{}{}{}", directory_url, directory_url.ends_with('/') ? "" : "/", file_name);
}

Path PretrainedModel::get_weights_path() const { return join_path(get_model_directory(), file_name); }
Path PretrainedModel::get_cfg_path() const {
  return join_path(get_model_directory(), format_text("{}.cfg", network_name));
}

std::span<const PretrainedModel> get_pretrained_models() { return pretrained_models; }

const PretrainedModel& get_pretrained_model(std::string_view name) {
  if (const PretrainedModel* model = find_pretrained_model(name)) return *model;
  throw Error("there is no pretrained model '{}' (choose from {:n:s}){}", name, list_model_names(),
              suggest_model_name(name));
}

std::string suggest_model_name(std::string_view text) {
  return format_suggestion(text.substr(0, text.rfind(".weights")), list_model_names());
}

const PretrainedModel* find_model_unless_file_exists(const std::string& argument) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(argument, ignored) ? nullptr : find_pretrained_model(argument);
}

}  // namespace nightjar
