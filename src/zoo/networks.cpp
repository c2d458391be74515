#include "zoo/networks.hpp"

#include <algorithm>
#include <array>
#include <ranges>

#include "base/error.hpp"
#include "base/plural.hpp"
#include "base/text.hpp"
#include "model/anchor_text.hpp"

namespace nightjar {

/// Builds the layer sections of a cfg. Each add_* method appends a layer and returns its index.
class CfgWriter {
 public:
  explicit CfgWriter(CfgOptions options) : options_(std::move(options)) {}

  int add_conv(int filters, int kernel_size = 1, int stride = 1) {
    return add_conv_bn(filters, kernel_size, stride, "", activation);
  }
  int add_linear_conv(int filters) { return add_conv_bn(filters, 1, 1, "", "linear"); }
  int add_depthwise_conv(int filters, int kernel_size, int stride = 1) {
    return add_conv_bn(filters, kernel_size, stride, format_text("groups={}\n", filters), activation);
  }
  int add_max_pool(int kernel_size, int stride) {
    return add_section("maxpool", format_text("size={}\nstride={}\n", kernel_size, stride));
  }
  int add_upsample() { return add_section("upsample", "stride=2\n"); }
  int add_dropout() { return add_section("dropout", "probability=0.15\n"); }
  int add_shortcut(int source_layer) {
    return add_section("shortcut", format_text("from={}\nactivation=linear\n", to_layer_reference(source_layer)));
  }

  /// A [route] concatenates `layers` along the channels. With one layer, it makes that the input of the next layer.
  int add_route(std::initializer_list<int> layers, std::string_view extra_lines = "") {
    const std::vector references(std::from_range,
                                 layers | std::views::transform([&](int layer) { return to_layer_reference(layer); }));
    return add_section("route", format_text("layers={:n}\n{}", references, extra_lines));
  }

  /// Adds the output convolution and a [yolo] section for three anchors from `first_anchor`, followed by `yolo_lines`.
  int add_yolo_head(int first_anchor, std::string_view yolo_lines, std::string_view output_activation = "linear") {
    // Each anchor predicts x, y, w, h, objectness and the class scores.
    add_section("convolutional", format_text("filters={}\nsize=1\nstride=1\npad=1\nactivation={}\n",
                                             3 * (options_.class_count + 5), output_activation));
    const std::vector<Anchor>& anchors = options_.anchors;
    return add_section(
        "yolo",
        format_text("mask={},{},{}\nanchors={}\nclasses={}\nnum={}\n{}", first_anchor, first_anchor + 1,
                    first_anchor + 2,
                    anchors.empty() ? std::string(published_anchors) : std::string(trim(format_anchors(anchors))),
                    options_.class_count, anchors.empty() ? split(published_anchors, ",").size() / 2 : anchors.size(),
                    yolo_lines));
  }

  [[nodiscard]] int get_last_layer() const { return layer_count_ - 1; }
  [[nodiscard]] bool uses_published_anchors() const { return options_.anchors.empty(); }

  // The write_* functions set these: the activation of later convolutions, and the default for options_.anchors.
  std::string_view activation = "leaky", published_anchors;
  std::string text;

 private:
  int add_section(std::string_view section_name, const std::string& lines) {
    text += format_text("\n[{}]\n{}", section_name, lines);
    return layer_count_++;
  }

  int add_conv_bn(int filters, int kernel_size, int stride, const std::string& extra_lines,
                  std::string_view activation_name) {
    return add_section("convolutional",
                       format_text("batch_normalize=1\nfilters={}\n{}size={}\nstride={}\npad=1\nactivation={}\n",
                                   filters, extra_lines, kernel_size, stride, activation_name));
  }

  /// A cfg accepts a negative offset or an absolute index. The offset is more readable for a nearby layer.
  [[nodiscard]] int to_layer_reference(int layer) const {
    return layer_count_ - layer <= 10 ? layer - layer_count_ : layer;
  }

  CfgOptions options_;
  int layer_count_ = 0;
};

namespace {

constexpr std::string_view six_anchors = "10,14, 23,27, 37,58, 81,82, 135,169, 344,319";
constexpr std::string_view nine_anchors = "12,16, 19,36, 40,28, 36,75, 76,55, 72,146, 142,110, 192,243, 459,401";

std::string make_ciou_lines(std::string_view extra_lines) {
  return format_text("{}iou_loss=ciou\niou_normalizer=0.07\nnms_kind=greedynms\n", extra_lines);
}

/// Spatial pyramid pooling: concatenates the last layer with three stride-1 max pools of it.
void add_spp(CfgWriter& writer, int small_size, int medium_size, int large_size) {
  const int source = writer.get_last_layer();
  const int small_pool = writer.add_max_pool(small_size, 1);
  writer.add_route({source});
  const int medium_pool = writer.add_max_pool(medium_size, 1);
  writer.add_route({source});
  writer.add_route({writer.add_max_pool(large_size, 1), medium_pool, small_pool, source});
}

/// Applies a 1x1 convolution and 2x upsampling to `deep_layer`, and concatenates the result with `shallow_layer`.
void add_upsample_concat(CfgWriter& writer, int deep_layer, int filters, int shallow_layer) {
  writer.add_route({deep_layer});
  writer.add_conv(filters);
  writer.add_route({writer.add_upsample(), shallow_layer});
}

/// Like add_upsample_concat() from the last layer, with a lateral 1x1 convolution on `shallow_layer` too.
void add_lateral_upsample_concat(CfgWriter& writer, int filters, int shallow_layer) {
  writer.add_conv(filters);
  const int upsampled = writer.add_upsample();
  writer.add_route({shallow_layer});
  writer.add_route({writer.add_conv(filters), upsampled});
}

void write_yolov3_tiny(CfgWriter& writer) {
  constexpr std::string_view yolo_lines = "jitter=0.3\nignore_thresh=0.7\nrandom=1\n";
  writer.published_anchors = six_anchors;
  int shallow_layer = 0;
  for (int filters = 16; filters <= 256; filters *= 2) {
    shallow_layer = writer.add_conv(filters, 3);
    writer.add_max_pool(2, 2);
  }
  writer.add_conv(512, 3);
  writer.add_max_pool(2, 1);
  writer.add_conv(1024, 3);
  const int deep_layer = writer.add_conv(256);
  writer.add_conv(512, 3);
  writer.add_yolo_head(3, yolo_lines);
  add_upsample_concat(writer, deep_layer, 128, shallow_layer);
  writer.add_conv(256, 3);
  writer.add_yolo_head(0, yolo_lines);
}

template <int HeadCount>
void write_yolov4_tiny(CfgWriter& writer) {
  const std::string yolo_lines = make_ciou_lines("jitter=0.3\nresize=1.5\nscale_x_y=1.05\nignore_thresh=0.7\n");
  writer.published_anchors = HeadCount == 2 ? six_anchors : nine_anchors;
  writer.add_conv(32, 3, 2);
  writer.add_conv(64, 3, 2);
  std::vector<int> stage_outputs;
  for (int filters = 64; filters <= 256; filters *= 2) {
    const int block_input = writer.add_conv(filters, 3);
    writer.add_route({block_input}, "groups=2\ngroup_id=1\n");
    const int inner_conv = writer.add_conv(filters / 2, 3);
    writer.add_route({writer.add_conv(filters / 2, 3), inner_conv});
    writer.add_route({block_input, stage_outputs.emplace_back(writer.add_conv(filters))});
    writer.add_max_pool(2, 2);
  }
  writer.add_conv(512, 3);
  int deep_layer = writer.add_conv(256);
  writer.add_conv(512, 3);
  writer.add_yolo_head(3 * (HeadCount - 1), yolo_lines);
  for (int level = 1; level < HeadCount; ++level) {
    add_upsample_concat(writer, deep_layer, 256 >> level, stage_outputs[3 - level]);
    deep_layer = writer.add_conv(512 >> level, 3);
    // The published two-head weights were trained with mask=1,2,3 in the second head, so anchor 0 is unused.
    writer.add_yolo_head(HeadCount == 2 && writer.uses_published_anchors() ? 1 : 3 * (HeadCount - 1 - level),
                         yolo_lines);
  }
}

void write_yolov7_tiny(CfgWriter& writer) {
  constexpr std::string_view yolo_lines =
      "jitter=0.1\nresize=1.5\nnew_coords=1\nscale_x_y=2\nobjectness_smooth=1\nignore_thresh=0.7\niou_thresh=0.2\n"
      "iou_loss=ciou\niou_normalizer=0.05\ncls_normalizer=0.5\nmax_delta=2\nnms_kind=diounms\n";
  writer.published_anchors = "10,13, 16,30, 33,23, 30,61, 62,45, 59,119, 116,90, 156,198, 373,326";
  const auto add_bypass_branch = [&](int filters) {
    const int source = writer.get_last_layer();
    const int bypass = writer.add_conv(filters);
    writer.add_route({source});
    return bypass;
  };
  const auto add_elan_block = [&](int filters) {
    writer.add_route({add_bypass_branch(filters), writer.add_conv(filters), writer.add_conv(filters, 3),
                      writer.add_conv(filters, 3)});
    return writer.add_conv(2 * filters);
  };
  writer.add_conv(32, 3, 2);
  writer.add_conv(64, 3, 2);
  std::vector stage_outputs{add_elan_block(32)};
  for (int filters = 64; filters <= 256; filters *= 2) {
    writer.add_max_pool(2, 2);
    stage_outputs.push_back(add_elan_block(filters));
  }
  const int bypass = add_bypass_branch(256);
  writer.add_conv(256);
  add_spp(writer, 5, 9, 13);
  writer.add_route({bypass, writer.add_conv(256)});
  const int deep_layer = writer.add_conv(256);
  add_lateral_upsample_concat(writer, 128, stage_outputs[2]);
  const int neck_p4 = add_elan_block(64);
  add_lateral_upsample_concat(writer, 64, stage_outputs[1]);
  std::vector outputs{add_elan_block(32)};
  for (const auto& [filters, lateral_layer] : {std::pair(128, neck_p4), std::pair(256, deep_layer)}) {
    writer.add_route({writer.add_conv(filters, 3, 2), lateral_layer});
    outputs.push_back(add_elan_block(filters / 2));
  }
  for (int level = 0; level < 3; ++level) {
    writer.add_route({outputs[level]});
    writer.add_conv(128 << level, 3);
    writer.add_yolo_head(3 * level, yolo_lines, "logistic");
  }
}

void write_yolov4(CfgWriter& writer) {
  writer.published_anchors = nine_anchors;
  writer.activation = "mish";
  writer.add_conv(32, 3);
  std::vector<int> stage_outputs;
  for (const auto& [filters, repeat_count] : {std::pair(64, 1), {128, 2}, {256, 8}, {512, 8}, {1024, 4}}) {
    const int branch_filters = stage_outputs.empty() ? filters : filters / 2;
    const int source = writer.add_conv(filters, 3, 2);
    const int bypass = writer.add_conv(branch_filters);
    writer.add_route({source});
    writer.add_conv(branch_filters);
    for (int i = 0; i < repeat_count; ++i) {
      const int residual = writer.get_last_layer();
      writer.add_conv(filters / 2);
      writer.add_conv(branch_filters, 3);
      writer.add_shortcut(residual);
    }
    writer.add_route({writer.add_conv(branch_filters), bypass});
    stage_outputs.push_back(writer.add_conv(filters));
  }
  writer.activation = "leaky";
  // Alternates 1x1 convolutions of `filters` with 3x3 convolutions of 2 * `filters`.
  const auto add_alternating_convs = [&](int filters, int conv_count) {
    for (int i = 0; i < conv_count; ++i) writer.add_conv(filters << i % 2, i % 2 == 0 ? 1 : 3);
    return writer.get_last_layer();
  };
  add_alternating_convs(512, 3);
  add_spp(writer, 5, 9, 13);
  std::vector neck_outputs{add_alternating_convs(512, 3)};
  for (const int level : {1, 2}) {
    add_lateral_upsample_concat(writer, 512 >> level, stage_outputs[4 - level]);
    neck_outputs.push_back(add_alternating_convs(512 >> level, 5));
  }
  int neck_output = neck_outputs[2];
  for (int level = 0; level < 3; ++level) {
    if (level > 0) {
      writer.add_route({neck_output});
      writer.add_route({writer.add_conv(128 << level, 3, 2), neck_outputs[2 - level]});
      neck_output = add_alternating_convs(128 << level, 5);
    }
    writer.add_conv(256 << level, 3);
    writer.add_yolo_head(
        3 * level,
        make_ciou_lines(format_text("jitter=0.3\nscale_x_y={}\nignore_thresh=0.7\niou_thresh=0.213\nmax_delta=5\n{}",
                                    std::array{1.2, 1.1, 1.05}[level], level == 2 ? "random=1\n" : "")));
  }
}

void write_yolo_fastest(CfgWriter& writer) {
  const std::string yolo_lines = make_ciou_lines("jitter=0.15\niou_thresh=0.213\n");
  writer.published_anchors = "12,18, 37,49, 52,132, 115,73, 119,199, 242,238";
  writer.add_conv(8, 3, 2);
  int shallow_layer = 0;
  // One row per stage of inverted residual blocks. `first_expanded_channels` and `stride` apply to its first block, and
  // `expanded_channels` to the `repeat_count` blocks that follow.
  for (const auto [first_expanded_channels, stride, output_channels, repeat_count, expanded_channels] :
       std::to_array<std::array<int, 5>>({{8, 1, 4, 1, 8},
                                          {24, 2, 8, 2, 32},
                                          {32, 2, 8, 2, 48},
                                          {48, 1, 16, 4, 96},
                                          {96, 2, 24, 4, 136},
                                          {136, 2, 48, 5, 224}})) {
    shallow_layer = writer.get_last_layer();
    for (int i = 0; i <= repeat_count; ++i) {
      const int residual = writer.get_last_layer();
      writer.add_conv(i == 0 ? first_expanded_channels : expanded_channels);
      writer.add_depthwise_conv(i == 0 ? first_expanded_channels : expanded_channels, 3, i == 0 ? stride : 1);
      writer.add_linear_conv(output_channels);
      if (i == 0) continue;
      writer.add_dropout();
      writer.add_shortcut(residual);
    }
  }
  const auto add_head = [&](int filters, int first_anchor) {
    for (int i = 0; i < 2; ++i) {
      writer.add_depthwise_conv(filters, 5);
      writer.add_linear_conv(filters);
    }
    writer.add_yolo_head(first_anchor, yolo_lines);
  };
  add_spp(writer, 3, 5, 9);
  const int deep_layer = writer.add_conv(96);
  add_head(96, 3);
  writer.add_route({deep_layer});
  writer.add_route({writer.add_upsample(), shallow_layer});
  add_head(120, 0);
}

constexpr std::string_view tiny_training_lines = "learning_rate=0.00261\nmomentum=0.9\n";

constexpr auto standard_networks = std::to_array<StandardNetwork>({
    {.name = "yolov3-tiny",
     .input_size = 416,
     .anchor_count = 6,
     .training_lines = "learning_rate=0.001\nmomentum=0.9\n",
     .write_layers = write_yolov3_tiny},
    {.name = "yolov4-tiny",
     .input_size = 416,
     .anchor_count = 6,
     .training_lines = tiny_training_lines,
     .write_layers = write_yolov4_tiny<2>},
    {.name = "yolov4-tiny-3l",
     .input_size = 608,
     .anchor_count = 9,
     .training_lines = tiny_training_lines,
     .write_layers = write_yolov4_tiny<3>},
    {.name = "yolov7-tiny",
     .input_size = 416,
     .anchor_count = 9,
     .training_lines = tiny_training_lines,
     .write_layers = write_yolov7_tiny},
    {.name = "yolov4",
     .input_size = 608,
     .anchor_count = 9,
     .training_lines = "learning_rate=0.0013\nmomentum=0.949\nmosaic=1\n",
     .write_layers = write_yolov4},
    {.name = "yolo-fastest-1.1",
     .input_size = 320,
     .anchor_count = 6,
     .training_lines = "learning_rate=0.001\nmomentum=0.949\n",
     .write_layers = write_yolo_fastest},
});

}  // namespace

std::string StandardNetwork::generate_cfg(CfgOptions options) const {
  const std::string net_section = format_text(
      "# {0} for {1}, written by "
      "Nightjar.\n[net]\nwidth={2}\nheight={10}\nchannels=3\nbatch={3}\nsubdivisions={4}\n"
      "max_batches={5}\nburn_in={6}\npolicy=steps\nsteps={7},{8}\nscales=0.1,0.1\n{9}decay=0.0005\nsaturation=1.5\n"
      "exposure=1.5\nhue=0.1\n",
      name, format_count(options.class_count, "class"), options.input_w > 0 ? options.input_w : input_size,
      options.batch_size, options.subdivisions, options.iteration_count, options.burn_in,
      Index{options.iteration_count} * 8 / 10, Index{options.iteration_count} * 9 / 10, training_lines,
      options.input_h > 0 ? options.input_h : input_size);
  CfgWriter writer(std::move(options));
  write_layers(writer);
  return net_section + writer.text;
}

std::span<const StandardNetwork> get_standard_networks() { return standard_networks; }

const StandardNetwork& get_standard_network(std::string_view name) {
  const auto* network = std::ranges::find_if(standard_networks, [&](const StandardNetwork& candidate) {
    return candidate.name == name || candidate.get_short_name() == name;
  });
  if (network != standard_networks.end()) return *network;
  const std::vector names(std::from_range, standard_networks | std::views::transform(&StandardNetwork::name));
  throw Error("there is no network '{}' (choose from {:n:s}){}", name, names, format_suggestion(name, names));
}

}  // namespace nightjar
