// Darknet-compatible API: the read-only description of a network's layers.

#include <algorithm>
#include <array>
#include <cstddef>

#include "api/darknet_types.hpp"

static_assert(sizeof(layer) == 2616 && sizeof(network) == 656, "bindings depend on Darknet's layout");

namespace nightjar::api {
namespace {

LAYER_TYPE get_layer_type(const Section& section) {
  // Each name is a prefix, which also matches the abbreviations of the section's name. The first match is used.
  static constexpr auto types =
      std::to_array<std::pair<std::string_view, LAYER_TYPE>>({{"conv", CONVOLUTIONAL},
                                                              {"conn", CONNECTED},
                                                              {"max", MAXPOOL},
                                                              {"local_avg", LOCAL_AVGPOOL},
                                                              {"soft", SOFTMAX},
                                                              {"dropout", DROPOUT},
                                                              {"crop", CROP},
                                                              {"route", ROUTE},
                                                              {"cost", COST},
                                                              {"avg", AVGPOOL},
                                                              {"shortcut", SHORTCUT},
                                                              {"scale_channels", SCALE_CHANNELS},
                                                              {"sam", SAM},
                                                              {"batchnorm", BATCHNORM},
                                                              {"region", REGION},
                                                              {"yolo", YOLO},
                                                              {"gaussian_yolo", GAUSSIAN_YOLO},
                                                              {"reorg3d", REORG},
                                                              {"reorg", REORG_OLD},
                                                              {"upsample", UPSAMPLE},
                                                              {"implicit", IMPLICIT}});
  for (const auto& [prefix, type] : types)
    if (section.get_name().starts_with(prefix)) return type;
  throw Error(section.get_location(), "darknet.h has no LAYER_TYPE for [{}]; use nightjar.h", section.get_name());
}

NMS_KIND to_darknet_nms_kind(NmsKind kind) {
  return kind == NmsKind::greedy ? GREEDY_NMS : kind == NmsKind::diou ? DIOU_NMS : DEFAULT_NMS;
}

}  // namespace

std::vector<layer> to_darknet_layers(const Graph& graph, std::span<const Section> layer_sections) {
  std::vector<layer> layers(layer_sections.size());
  Shape previous_shape = graph.input_shape;
  for (int section_index = 0; section_index < std::ssize(layers); ++section_index) {
    // A section's output is that of the last graph layer that it was lowered to.
    const Layer& last_layer = graph.layers[graph.find_first_layer(section_index + 1) - 1];
    const LAYER_TYPE type = get_layer_type(layer_sections[section_index]);
    const Shape output = last_layer.shape;
    const Shape input = type == ROUTE ? output : previous_shape;
    layer& entry = layers[section_index];
    entry = {.type = type,
             .outputs = static_cast<int>(output.get_element_count()),
             .h = input.h,
             .w = input.w,
             .c = input.c,
             .out_h = output.h,
             .out_w = output.w,
             .out_c = output.c,
             .n = type == CONVOLUTIONAL ? output.c : 0};
    if (const auto* head = last_layer.as<DetectionHead>()) {
      entry.n = static_cast<int>(head->mask.size());
      entry.classes = head->params.classes;
      entry.nms_kind = to_darknet_nms_kind(head->nms_kind);
      entry.beta_nms = head->beta_nms;
    }
    previous_shape = output;
  }
  return layers;
}

}  // namespace nightjar::api
