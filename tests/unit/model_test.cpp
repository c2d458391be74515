#include <cmath>
#include <limits>

#include "base/text.hpp"
#include "model/weights.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr std::string_view net_section = "[net] width=32 height=24 channels=3 ";  // lines 1 to 4

Graph parse_layers(std::string_view layers) { return parse_inline_cfg(std::string(net_section) + std::string(layers)); }

TEST(Cfg, SelectsActivationsByName) {
  const auto parse_activation = [](std::string_view name) {
    return parse_layers(std::format("[conv] activation={}", name)).layers.back();
  };
  EXPECT_EQ(parse_activation("revleaky").as<Conv>()->activation, Activation::leaky);
  for (const auto& [name, value] : fused_activations)
    EXPECT_EQ(parse_activation(name).as<Conv>()->activation, value) << name;
  for (const auto& [name, value] : elementwise_activations)
    EXPECT_EQ(parse_activation(name).as<ActivationLayer>()->activation, value) << name;
  for (const auto& [name, value] : normalizing_activations)
    EXPECT_EQ(parse_activation(name).as<ActivationLayer>()->activation, value) << name;
}

TEST(Cfg, InfersShapes) {
  const Graph graph = parse_layers(
      "[conv] filters=8 size=3 stride=2 pad=1 [maxpool] size=2 stride=1 [maxpool] stride=5 [route] layers=0,1 groups=2 "
      "[upsample] [conv] size=3 dilation=4");
  std::vector<std::array<int, 3>> shapes;
  shapes.reserve(graph.size());
  for (const Layer& layer : graph.layers) shapes.push_back({layer.shape.c, layer.shape.h, layer.shape.w});
  EXPECT_EQ(shapes, (std::vector<std::array<int, 3>>{
                        {8, 12, 16}, {8, 12, 16}, {8, 3, 4}, {8, 12, 16}, {8, 24, 32}, {1, 22, 30}}));
  EXPECT_EQ(graph.parameter_count, 8 + 8 * 27 + 1 + 72);
}

TEST(Cfg, AcceptsCommentsWhitespaceAndMixedCase) {
  std::vector<std::string> warnings;
  const Graph graph =
      parse_graph(split_lines("; note\r\n[Net] # x\r\n Width = 8 \r\nheight=8.0\rchannels=\t3\n\n[conv]\n"
                              "filters=40#32\nfilters=7\nactivation = Leaky ; x\n[route]\nlayers = 0, -1,###P6"),
                  "a.cfg", [&](std::string_view message) { warnings.emplace_back(message); });
  EXPECT_EQ(graph.layers[1].shape, (Shape{.c = 80, .h = 8, .w = 8}));
  EXPECT_EQ(graph.layers[0].as<Conv>()->activation, Activation::leaky);
  EXPECT_THAT(warnings, ElementsAre(HasSubstr("a.cfg:9: filters=7 has no effect")));
}

TEST(Cfg, AcceptsDarknetKeysThatChangeNoResult) {
  const Graph graph = parse_layers(
      "show_receptive_field=1 [conv] filters=6 angle=15 dot=1 bin_output=1 [region] classes=1 mask_scale=2");
  EXPECT_EQ(graph.size(), 2);
  EXPECT_EQ(graph.parameter_count, 6 + 6 * 3);
}

TEST(Cfg, ErrorsReportTheLineAndASuggestedFix) {
  const std::vector<std::pair<std::string_view, std::string_view>> error_cases{
      {"[conv] filtres=3", "test.cfg:6: unknown key 'filtres' in [conv]; did you mean filters?"},
      {"[convolution]", "test.cfg:5: unknown section [convolution]; did you mean convolutional?"},
      {"[conv] activation=leeky", "did you mean leaky?"},
      {"[conv] activation=silu", "test.cfg:6: activation=silu is not supported"},
      {"[conv] filters=many", "test.cfg:6: filters must be an integer, found 'many'"},
      {"[conv] stride=0", "test.cfg:6: stride must be at least 1"},
      {"[conv] filters", "test.cfg:6: expected key=value"},
      {"[conv] filters=4 groups=2", "test.cfg:5: groups=2 must divide"},
      {"[conv] size=33", "test.cfg:5: size=33 is larger than"},
      {"[conv] xnor=1", "test.cfg:6: xnor=1 is not supported yet"},
      {"[conv] [conv] filters=2 [sam] from=0",
       "test.cfg:8: to multiply layer 0, the layer before this one must be 32x24x1"},
      {"[conv] [conv] filters=2 share_index=0", "test.cfg:6: share_index refers to layer 0"},
      {"[conv] [conv] size=3 [shortcut] from=0", "test.cfg:8: layer 1 is 30x22 and layer 0 is 32x24"},
      {"[conv] [maxpool] stride=2 [route] layers=0,1", "no width and height can fix this"},
      {"[conv] [maxpool] stride=16 [upsample] stride=16 [route] layers=0,2",
       "the nearest size that works is width=32 and height=32"},
      {"[conv] [route] layers=-2",
       "test.cfg:7: layers=-2 must refer to an earlier layer, and this one follows 1 layer"},
      {"[conv] [route]", "test.cfg:6: [route] needs layers="},
      {"[conv] [lstm]", "test.cfg:6: [lstm] layers are not supported yet"},
      {"[conv] filters=255 [yolo] classes=2 num=3", "set filters=21 in the layer at line 5"},
      {"[conv] [yolo] num=2 mask=2", "test.cfg:8: mask refers to anchor 2"},
      {"[conv] [yolo] num=2 anchors=1,2,3", "test.cfg:8: num=2 needs 4 numbers"},
      {"[conv] filters=6 [yolo] classes=1 [conv]", "test.cfg:9: this layer reads layer 1, a [yolo] head"},
      {"[conv] filters=6 [yolo] classes=1 [route] layers=0 [conv] filters=7 [yolo] classes=2",
       "use the same value in every [yolo]"},
      {"learning_rate=0,001 [conv]", "use '.' as the decimal separator"},
      {"[upsample] stride=255 [upsample] stride=255", "exceeds the limit"},
  };
  for (const auto& [layers, expected_message] : error_cases)
    EXPECT_THAT(capture_error_message([&] { parse_layers(layers); }), HasSubstr(expected_message));
  EXPECT_THAT(capture_error_message([] { parse_inline_cfg("[net] width=3 [conv]"); }),
              HasSubstr("needs width, height and channels"));
  EXPECT_THAT(capture_error_message([] { parse_inline_cfg("classes=3"); }), HasSubstr("starts with [net]"));
}

Graph make_detector_graph(int class_count) {
  return parse_layers(
      std::format("[conv] filters=4 batch_normalize=1 [conv] filters={0} [yolo] classes={1} num=2 [route] layers=0 "
                  "[conv] filters=3 [conv] filters={0} [yolo] classes={1} num=2",
                  2 * (5 + class_count), class_count));
}

class WeightsFile : public testing::Test {
 protected:
  Path write_weights_file(std::span<const float> parameters) {
    write_weights(directory_.get_path() / "w", parameters, 640);
    return directory_.get_path() / "w";
  }

  TemporaryDirectory directory_;
  Graph graph_ = make_detector_graph(3);
  std::vector<float> parameters_ = make_random_parameters(graph_, 1);
};

TEST_F(WeightsFile, LoadsAFileOfTheExactSize) {
  for (const Weights& weights : {read_weights(graph_, write_weights_file(parameters_)),
                                 read_weights_or_backbone(graph_, write_weights_file(parameters_), 1)}) {
    EXPECT_EQ(weights.values, parameters_);
    EXPECT_EQ(weights.images_seen, 640);
    EXPECT_TRUE(weights.unloaded_layers.empty());
  }
}

TEST_F(WeightsFile, LoadsTheLegacyHeader) {
  // Version 0.1.0, whose images_seen (7) has 32 bits.
  std::string bytes("\0\0\0\0\1\0\0\0\0\0\0\0\7\0\0\0", 16);
  bytes.append(reinterpret_cast<const char*>(parameters_.data()), parameters_.size() * sizeof(float));
  const Weights weights = read_weights(graph_, directory_.create_file("old", bytes));
  EXPECT_EQ(weights.values, parameters_);
  EXPECT_EQ(weights.images_seen, 7);
}

TEST_F(WeightsFile, DetectsAPaddedLegacyHeaderByTheFileSize) {
  const auto create_file = [&](std::vector<std::int32_t> header, Index parameter_count) {
    std::string bytes(reinterpret_cast<const char*>(header.data()), header.size() * sizeof(std::int32_t));
    bytes.append(reinterpret_cast<const char*>(parameters_.data()), parameter_count * sizeof(float));
    return directory_.create_file("old", bytes);
  };
  parameters_[0] = 0;  // looks like padding after a 16-byte header
  for (const std::vector<std::int32_t>& header : {std::vector{0, 0, 0, 7, 0}, std::vector{0, 0, 0, 7}}) {
    const Weights weights = read_weights(graph_, create_file(header, graph_.parameter_count));
    EXPECT_EQ(weights.values, parameters_);
    EXPECT_EQ(weights.images_seen, 7);
    const Index backbone_size = graph_.count_parameters_before(1);
    const Weights backbone = read_weights_or_backbone(graph_, create_file(header, backbone_size), 1);
    EXPECT_TRUE(std::equal(parameters_.data(), &parameters_[backbone_size], backbone.values.data()));
    EXPECT_THAT(read_weights_or_backbone(make_detector_graph(1), create_file(header, graph_.parameter_count), 1)
                    .unloaded_layers,
                ElementsAre(1, 5));
  }
  EXPECT_THAT(
      capture_error_message([&] { read_weights(graph_, create_file({0, 0, 0, 7, 1}, graph_.parameter_count)); }),
      HasSubstr("past the last layer"));
}

TEST_F(WeightsFile, ReportsTheChannelCountThatTheFileFits) {
  const auto make_graph = [](int channel_count) {
    return parse_inline_cfg(
        std::format("[net] width=8 height=8 channels={} [conv] filters=5 size=3 [conv] filters=64 [conv] filters=6 "
                    "[yolo] classes=1",
                    channel_count));
  };
  for (const auto& [file_channel_count, cfg_channel_count] : {std::pair(3, 1), std::pair(1, 3), std::pair(4, 3)})
    for (const int layer_count : {1, 4}) {
      const Path path =
          write_weights_file(std::vector<float>(make_graph(file_channel_count).count_parameters_before(layer_count)));
      EXPECT_THAT(capture_error_message([&] { read_weights_or_backbone(make_graph(cfg_channel_count), path, 1); }),
                  HasSubstr(std::format("fits channels={}:", file_channel_count)));
    }
}

TEST_F(WeightsFile, TruncationAtALayerBoundaryLoadsOnlyAsABackbone) {
  const auto backbone_parameters = std::span(parameters_).first(graph_.count_parameters_before(1));
  const Weights weights = read_weights_or_backbone(graph_, write_weights_file(backbone_parameters), 1);
  EXPECT_TRUE(std::ranges::equal(std::span(weights.values).first(backbone_parameters.size()), backbone_parameters));
  EXPECT_THAT(weights.unloaded_layers, ElementsAre(1, 4, 5));
  EXPECT_EQ(weights.images_seen, 0);
  EXPECT_THAT(capture_error_message([&] { read_weights(graph_, write_weights_file(backbone_parameters)); }),
              AllOf(HasSubstr("before layer 1"), HasSubstr("backbone")));
}

TEST_F(WeightsFile, DifferentClassCountReinitializesOnlyTheHeads) {
  for (const int class_count : {1, 80}) {
    const Graph other_graph = make_detector_graph(class_count);
    const Weights weights = read_weights_or_backbone(other_graph, write_weights_file(parameters_), 1);
    EXPECT_THAT(weights.unloaded_layers, ElementsAre(1, 5));
    EXPECT_EQ(weights.images_seen, 0);
    EXPECT_TRUE(std::equal(&parameters_[graph_.count_parameters_before(4)],
                           &parameters_[graph_.count_parameters_before(5)],
                           &weights.values[other_graph.count_parameters_before(4)]));
    const Index bias_offset = other_graph.count_parameters_before(5);
    // Each anchor's objectness bias starts at logit(0.01).
    EXPECT_FLOAT_EQ(weights.values[bias_offset + 4], -4.6F);
    EXPECT_FLOAT_EQ(weights.values[bias_offset + 5 + class_count + 4], -4.6F);
    EXPECT_EQ(weights.values[bias_offset + 5], 0);
    EXPECT_THAT(capture_error_message([&] { read_weights(other_graph, write_weights_file(parameters_)); }),
                HasSubstr("classes=3"));
  }
}

TEST_F(WeightsFile, RejectsOtherSizesAndReportsActualAndExpectedSize) {
  const std::size_t expected_bytes = 20 + 4 * parameters_.size();
  parameters_.pop_back();
  EXPECT_THAT(capture_error_message([&] { read_weights_or_backbone(graph_, write_weights_file(parameters_), 1); }),
              AllOf(HasSubstr(std::format("has {} bytes, but test.cfg needs {}", expected_bytes - 4, expected_bytes)),
                    HasSubstr("inside layer 5")));
  parameters_.resize(parameters_.size() + 2);
  EXPECT_THAT(capture_error_message([&] { read_weights_or_backbone(graph_, write_weights_file(parameters_), 1); }),
              HasSubstr("past the last layer"));
  EXPECT_THAT(capture_error_message(
                  [&] { read_weights(graph_, directory_.create_file("page", "<html>Not found, sorry</html>")); }),
              HasSubstr("this is a web page"));
  EXPECT_THAT(capture_error_message([&] {
                read_weights(graph_, directory_.create_file("lfs", "version https://git-lfs.github.com/spec/v1"));
              }),
              HasSubstr("Git LFS pointer"));
  EXPECT_THAT(
      capture_error_message([&] { read_weights(graph_, directory_.create_file("cfg", "[net] and a few words more")); }),
      HasSubstr("not a Darknet"));
}

TEST_F(WeightsFile, RejectsNan) {
  parameters_.back() = std::numeric_limits<float>::quiet_NaN();
  EXPECT_THAT(capture_error_message([&] { read_weights(graph_, write_weights_file(parameters_)); }),
              HasSubstr("layer 5 contains NaN"));
  ParameterSource read_layer_parameters = open_weights(graph_, write_weights_file(parameters_));
  EXPECT_THAT(capture_error_message([&] { read_layer_parameters(5, graph_.layers[5].as<Conv>()->offsets); }),
              HasSubstr("layer 5 contains NaN"));
}

}  // namespace
}  // namespace nightjar::test
