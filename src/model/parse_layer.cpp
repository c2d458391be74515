#include "model/parse_layer.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <ranges>

#include "base/plural.hpp"
#include "base/text.hpp"
#include "model/parse_head.hpp"
#include "model/shapes.hpp"

namespace nightjar {
namespace {

constexpr int max_kernel_size = 255, max_shortcut_input_count = 64;

/// Lowers one cfg section to layers. Each public parse_* method handles one section type.
class LayerParser {
 public:
  LayerParser(Section& section, Graph& graph)
      : section_(section),
        graph_(graph),
        section_index_(graph.layers.empty() ? 0 : graph.layers.back().section_index + 1) {
    options_ = {.learning_rate = section.get_float("learning_rate", 1) * (section.get_bool("dont_update") ? 0.F : 1.F),
                .clip = section.get_float("clip", 0),
                .burnin_update = section.get_int("burnin_update", 0, 0, 1000),
                .onlyforward = section.get_bool("onlyforward"),
                .train_only_bn = section.get_bool("train_only_bn"),
                .dontload = section.get_bool("dontload"),
                .dontloadscales = section.get_bool("dontloadscales")};
  }

  void parse_convolutional() {
    section_.reject_unsupported_keys({"xnor", "binary", "assisted_excitation", "sway", "rotate", "stretch",
                                      "stretch_sway", "deform", "coordconv", "grad_centr", "reverse"});
    section_.ignore_keys({"angle", "bin_output", "dot"});  // no effect in Darknet without one of the keys above
    options_.flipped = section_.get_bool("flipped");
    options_.cbn = section_.get_bool("cbn");
    const Strides strides = parse_strides();
    const ParsedActivation activation = parse_activation("logistic");
    Conv conv{.filters = section_.get_int("filters", 1, 1, max_channel_count),
              .geometry = {.window = {.size = section_.get_int("size", 1, 1, max_kernel_size),
                                      .stride = strides.get_layer_stride()},
                           .groups = section_.get_int("groups", 1, 1)},
              .padding = section_.get_int("padding", 0, 0, max_kernel_size),
              .batch_norm = section_.get_bool("batch_normalize"),
              .activation = activation.fused};
    Window& window = conv.geometry.window;
    window.dilation = section_.get_int("dilation", 1, 1, max_kernel_size);
    if (window.size == 1) window.dilation = 1;
    if (section_.get_bool("pad")) conv.padding = window.size / 2;
    window.pad_begin = conv.padding * window.dilation;
    const int share_index = section_.get_int("share_index", 0, -Section::no_limit);
    if (section_.has_key("share_index"))
      conv.shared_layer_index = graph_.find_first_layer(resolve_section_index("share_index", share_index));
    add_layer(conv);
    add_unfused_activation(activation);
    add_stride_filter(strides);
  }

  void parse_connected() {
    const ParsedActivation activation = parse_activation("logistic");
    flatten();
    add_layer(Conv{.filters = section_.get_int("output", 1, 1, max_channel_count),
                   .batch_norm = section_.get_bool("batch_normalize"),
                   .activation = activation.fused,
                   .norm_after_weights = true});
    add_unfused_activation(activation);
  }

  void parse_maxpool() {
    const Strides strides = parse_strides();
    const auto [size, padding] = parse_pool_window();
    const int channel_count = section_.get_int("out_channels", 1, 1, max_channel_count);
    section_.reject_unsupported_keys({"maxpool_zero_nonmax"});
    if (section_.get_bool("maxpool_depth")) {
      add_layer(ChannelMaxPool{.channel_count = channel_count});
      return;
    }
    add_layer(MaxPool{.window = {.size = size, .stride = strides.get_layer_stride(), .pad_begin = padding / 2},
                      .padding = padding});
    add_stride_filter(strides);
  }

  void parse_local_avgpool() {
    const Strides strides = parse_strides();
    const auto [size, padding] = parse_pool_window();
    add_layer(FixedFilter{.kind = FixedFilter::Kind::mean,
                          .size = size,
                          .stride_x = strides.get_layer_stride(),
                          .stride_y = strides.get_layer_stride(),
                          .padding = padding});
    add_stride_filter(strides);
  }

  void parse_avgpool() { add_layer(GlobalAvgPool{}); }
  void parse_batchnorm() { add_layer(BatchNorm{}); }

  void parse_route() {
    const int groups = section_.get_int("groups", 1, 1);
    add_layer(Route{.groups = groups, .group_id = section_.get_int("group_id", 0, 0, groups - 1)},
              parse_layer_references("layers"));
  }

  void parse_shortcut() {
    std::vector inputs{get_last_layer_index()};
    for (const int source_index : parse_layer_references("from"))
      inputs.push_back(add_shortcut_resampling(source_index, graph_.get_shape(inputs[0])));
    add_shortcut_weights(inputs);
    const ParsedActivation activation = parse_activation("linear");
    add_layer(Shortcut{.activation = activation.fused}, inputs);
    add_unfused_activation(activation);
  }

  void parse_sam() { parse_mul(Mul::Broadcast::elementwise); }
  void parse_scale_channels() {
    parse_mul(section_.get_bool("scale_wh") ? Mul::Broadcast::per_pixel : Mul::Broadcast::per_channel);
  }

  void parse_upsample() {
    const int stride = section_.get_int("stride", 2, -max_kernel_size, max_kernel_size);
    const float scale = section_.get_float("scale", 1, -1e6F);
    if (stride == 0) throw Error(section_.get_location("stride"), "stride must not be 0");
    if (stride > 0) add_layer(Upsample{.stride = stride, .scale = scale});
    // A negative stride downsamples, by summing each window.
    if (stride < 0) add_layer(FixedFilter{.size = -stride, .stride_x = -stride, .stride_y = -stride, .scale = scale});
  }

  template <bool UseLegacyOrder>
  void parse_reorg() {
    add_layer(Reorg{.stride = section_.get_int("stride", 1, 1, max_kernel_size),
                    .reverse = section_.get_bool("reverse"),
                    .use_legacy_order = UseLegacyOrder});
  }

  void parse_dropout() {
    const float probability = section_.get_float("probability", .2F, 0, .999F);
    const int absolute_size = section_.get_int("dropblock_size_abs", 0);
    const float relative_size = section_.get_float("dropblock_size_rel", 0, 0, .999F);
    if (section_.get_bool("dropblock")) {
      add_layer(DropBlock{.probability = probability,
                          .block_size = relative_size > 0   ? relative_size
                                        : absolute_size > 0 ? static_cast<float>(absolute_size)
                                                            : DropBlock{}.block_size});
    } else {
      add_layer(Dropout{.probability = probability});
    }
  }

  void parse_implicit() {
    const int filters = section_.get_int("filters", 128, 1, max_channel_count);
    const int atoms = section_.get_int("atoms", 1, 1, max_channel_count / filters);
    add_layer(ImplicitParameter{.count = filters * atoms,
                                .init_mean = section_.get_float("mean", 0, -1e6F, 1e6F),
                                .init_range = section_.get_float("std", .2F, 0, 1e6F)},
              {network_input});
    if (atoms > 1) add_layer(Reshape{.channel_count = filters});
  }

  void parse_crop() {
    add_layer(Crop{.w = section_.get_int("crop_width", 1, 1),
                   .h = section_.get_int("crop_height", 1, 1),
                   .flip = section_.get_bool("flip"),
                   .rescale_values = !section_.get_bool("noadjust")});
    section_.reject_unsupported_keys({"angle"});
    section_.reject_unsupported_keys({"saturation", "exposure"}, "1");
    section_.ignore_keys({"shift"});
  }

  void parse_softmax() {
    section_.reject_unsupported_keys({"tree"}, "none");
    section_.reject_unsupported_keys({"spatial", "noloss"});
    flatten();
    add_layer(Softmax{.groups = section_.get_int("groups", 1, 1),
                      .temperature = section_.get_float("temperature", 1, 1e-6F)});
  }

  void parse_cost() {
    static constexpr Named<bool> is_smooth_l1[] = {
        {.name = "sse", .value = false}, {.name = "masked", .value = false}, {.name = "smooth", .value = true}};
    section_.reject_unsupported_keys({"ratio"});
    flatten();
    add_layer(Cost{.use_smooth_l1 = section_.get_choice("type", "sse", is_smooth_l1),
                   .scale = section_.get_float("scale", 1)});
  }

  void add_head(DetectionHead head) { add_layer(std::move(head)); }

 private:
  /// An activation that is either fused into the layer or added as an ActivationLayer after it.
  struct ParsedActivation {
    Activation fused = Activation::linear;
    std::optional<UnfusedActivation> unfused;
  };

  struct Strides {
    int x, y;
    int antialiasing;  // 0: none; 1: a 3x3 blur; 2: a 2x2 mean

    /// The stride of the layer itself, equal in x and y. add_stride_filter() applies the remaining factors.
    [[nodiscard]] int get_layer_stride() const { return antialiasing > 0 ? 1 : std::gcd(x, y); }
  };

  [[nodiscard]] int get_last_layer_index() const { return graph_.size() - 1; }

  int add_layer(Layer::Op op) { return add_layer(std::move(op), {get_last_layer_index()}); }
  int add_layer(Layer::Op op, std::vector<int> inputs) {
    return graph_.append_layer({.op = std::move(op),
                                .inputs = std::move(inputs),
                                .section_index = section_index_,
                                .location = section_.get_location(),
                                .options = options_});
  }

  void flatten() {
    if (const Shape input_shape = graph_.get_shape(get_last_layer_index()); input_shape.h > 1 || input_shape.w > 1)
      add_layer(Reshape{});
  }

  ParsedActivation parse_activation(std::string_view default_name) {
    std::vector<Named<ParsedActivation>> choices;
    const auto add_choice = [&](const char* name, const ParsedActivation& activation) {
      choices.push_back({.name = name, .value = activation});
    };
    for (const auto& [name, value] : fused_activations) add_choice(name, {.fused = value});
    add_choice("revleaky", {.fused = Activation::leaky});
    for (const auto& [name, value] : elementwise_activations) add_choice(name, {.unfused = value});
    for (const auto& [name, value] : normalizing_activations) add_choice(name, {.unfused = value});
    return section_.get_choice("activation", default_name, choices);
  }

  void add_unfused_activation(const ParsedActivation& activation) {
    if (activation.unfused) add_layer(ActivationLayer{.activation = *activation.unfused});
  }

  Strides parse_strides() {
    const int stride = section_.get_int("stride", 1, 1, max_kernel_size);
    return {.x = section_.get_int("stride_x", stride, 1, max_kernel_size),
            .y = section_.get_int("stride_y", stride, 1, max_kernel_size),
            .antialiasing = section_.get_int("antialiasing", 0, 0, 2)};
  }

  void add_stride_filter(const Strides& strides) {
    FixedFilter filter{.stride_x = strides.x / strides.get_layer_stride(),
                       .stride_y = strides.y / strides.get_layer_stride()};
    if (strides.antialiasing > 0) {
      const bool is_blur = strides.antialiasing == 1;
      filter.kind = is_blur ? FixedFilter::Kind::blur : FixedFilter::Kind::mean;
      filter.size = is_blur ? 3 : 2;
      filter.padding = is_blur ? 2 : 0;
    }
    if (filter.size > 1 || filter.stride_x != filter.stride_y) add_layer(filter);
  }

  /// Returns the kernel size and the total padding of both sides.
  std::pair<int, int> parse_pool_window() {
    const int size = section_.get_int("size", section_.get_int("stride", 1, 1, max_kernel_size), 1, max_kernel_size);
    return {size, section_.get_int("padding", size - 1, 0, 2 * (size - 1))};
  }

  /// A negative `reference` is relative to the current section.
  [[nodiscard]] int resolve_section_index(std::string_view key, int reference) const {
    const int section_index = reference < 0 ? section_index_ + reference : reference;
    if (section_index < 0 || section_index >= section_index_)
      throw Error(section_.get_location(key), "{}={} must refer to an earlier layer, and this one follows {}", key,
                  reference, format_count(section_index_, "layer"));
    return section_index;
  }

  /// Returns the index of the last layer of each section that `key` lists.
  std::vector<int> parse_layer_references(std::string_view key) {
    std::vector<int> layer_indices = section_.get_int_list(key);
    if (layer_indices.empty())
      throw Error(section_.get_location(key), "[{}] needs {}= with a list of layers", section_.get_name(), key);
    for (int& layer_index : layer_indices)
      layer_index = graph_.find_first_layer(resolve_section_index(key, layer_index) + 1) - 1;
    return layer_indices;
  }

  /// Resamples a shortcut input whose size differs by an integer `ratio`, as Darknet's ResNets were trained. A larger
  /// input is subsampled with stride `ratio`, and a smaller one is upsampled by inserting zeros. Any other size is left
  /// unchanged, and shape inference rejects it. Returns the index of the layer to use as the input.
  int add_shortcut_resampling(int source_index, Shape output_shape) {
    const Shape source_shape = graph_.get_shape(source_index);
    const bool is_source_smaller = source_shape.w < output_shape.w;
    const auto [large, small] =
        is_source_smaller ? std::pair(output_shape, source_shape) : std::pair(source_shape, output_shape);
    const int ratio = ceil_div(large.w, small.w);
    const bool has_integer_ratio = is_source_smaller
                                       ? large.w == ratio * small.w && large.h == ratio * small.h
                                       : ceil_div(large.w, ratio) == small.w && ceil_div(large.h, ratio) == small.h;
    return ratio > 1 && has_integer_ratio
               ? add_layer(FixedFilter{.stride_x = ratio, .stride_y = ratio, .is_transposed = is_source_smaller},
                           {source_index})
               : source_index;
  }

  /// For a weighted shortcut (weights_type), replaces each of `inputs` with its product with trainable weights.
  void add_shortcut_weights(std::vector<int>& inputs) {
    enum class WeightsType : std::uint8_t { none, per_channel, per_input };
    static constexpr Named<WeightsType> weights_types[] = {{.name = "none", .value = WeightsType::none},
                                                           {.name = "per_channel", .value = WeightsType::per_channel},
                                                           {.name = "per_feature", .value = WeightsType::per_input},
                                                           {.name = "per_layer", .value = WeightsType::per_input}};
    static constexpr Named<std::optional<UnfusedActivation>> normalizations[] = {
        {.name = "none", .value = std::nullopt},
        {.name = "softmax", .value = UnfusedActivation::normalize_softmax},
        {.name = "relu", .value = UnfusedActivation::normalize_clamped},
        {.name = "avg_relu", .value = UnfusedActivation::normalize_clamped}};
    const WeightsType weights_type = section_.get_choice("weights_type", "none", weights_types);
    const auto normalization = section_.get_choice("weights_normalization", "none", normalizations);
    const int input_count = static_cast<int>(inputs.size());
    if (input_count > max_shortcut_input_count)
      throw Error(section_.get_location("from"), "more than the limit of {} layers", max_shortcut_input_count);
    if (weights_type == WeightsType::none) return;
    const int weights_per_input = weights_type == WeightsType::per_channel ? graph_.get_shape(inputs[0]).c : 1;
    add_layer(ImplicitParameter{.count = input_count * weights_per_input}, {network_input});
    if (weights_per_input > 1) add_layer(Reshape{.channel_count = input_count});
    if (normalization) add_layer(ActivationLayer{.activation = *normalization});
    const int weights_layer_index = get_last_layer_index();
    for (int i = 0; i < input_count; ++i) {
      add_layer(Route{.groups = input_count, .group_id = i}, {weights_layer_index});
      flatten();
      inputs[i] = add_layer(Mul{}, {inputs[i], get_last_layer_index()});
    }
  }

  void parse_mul(Mul::Broadcast broadcast) {
    const std::vector<int> sources = parse_layer_references("from");
    if (sources.size() > 1) throw Error(section_.get_location("from"), "[{}] takes one layer", section_.get_name());
    const ParsedActivation activation = parse_activation("linear");
    add_layer(Mul{.broadcast = broadcast}, {sources[0], get_last_layer_index()});
    // A Shortcut with one input only applies its activation.
    if (activation.fused != Activation::linear) add_layer(Shortcut{.activation = activation.fused});
    add_unfused_activation(activation);
  }

  Section& section_;
  Graph& graph_;
  int section_index_;
  LayerOptions options_;
};

using LayerType = std::pair<std::string_view, void (LayerParser::*)()>;

constexpr auto layer_types = std::to_array<LayerType>({{"convolutional", &LayerParser::parse_convolutional},
                                                       {"conv", &LayerParser::parse_convolutional},
                                                       {"connected", &LayerParser::parse_connected},
                                                       {"conn", &LayerParser::parse_connected},
                                                       {"maxpool", &LayerParser::parse_maxpool},
                                                       {"max", &LayerParser::parse_maxpool},
                                                       {"local_avgpool", &LayerParser::parse_local_avgpool},
                                                       {"local_avg", &LayerParser::parse_local_avgpool},
                                                       {"avgpool", &LayerParser::parse_avgpool},
                                                       {"avg", &LayerParser::parse_avgpool},
                                                       {"batchnorm", &LayerParser::parse_batchnorm},
                                                       {"route", &LayerParser::parse_route},
                                                       {"shortcut", &LayerParser::parse_shortcut},
                                                       {"sam", &LayerParser::parse_sam},
                                                       {"scale_channels", &LayerParser::parse_scale_channels},
                                                       {"upsample", &LayerParser::parse_upsample},
                                                       {"reorg", &LayerParser::parse_reorg<true>},
                                                       {"reorg3d", &LayerParser::parse_reorg<false>},
                                                       {"dropout", &LayerParser::parse_dropout},
                                                       {"implicit", &LayerParser::parse_implicit},
                                                       {"crop", &LayerParser::parse_crop},
                                                       {"softmax", &LayerParser::parse_softmax},
                                                       {"soft", &LayerParser::parse_softmax},
                                                       {"cost", &LayerParser::parse_cost}});

/// Valid Darknet sections that are not supported. They are listed so that they are not reported as misspellings.
constexpr auto unsupported_layer_types =
    std::to_array<std::string_view>({"rnn", "gru", "lstm", "crnn", "conv_lstm", "history", "contrastive", "detection",
                                     "local", "normalization", "lrn", "activation", "empty", "silence"});

}  // namespace

void validate_layer_type(const Section& section) {
  if (std::ranges::contains(unsupported_layer_types, section.get_name()))
    throw Error(section.get_location(), "[{}] layers are not supported yet", section.get_name());
  std::vector<std::string_view> names(std::from_range, layer_types | std::views::keys);
  names.append_range(get_head_section_names());
  if (!std::ranges::contains(names, section.get_name()))
    throw Error(section.get_location(), "unknown section [{}]{}", section.get_name(),
                format_suggestion(section.get_name(), names));
}

void parse_layer(Section& section, Graph& graph) {
  LayerParser parser(section, graph);
  if (std::optional<DetectionHead> head = parse_head(section)) {
    parser.add_head(std::move(*head));
  } else {
    (parser.*std::ranges::find(layer_types, section.get_name(), &LayerType::first)->second)();
  }
  graph.layers.back().stop_backward = section.get_int("stopbackward", 0);
  section.ignore_keys({"stream", "wait_stream"});
  section.reject_unknown_keys();
}

}  // namespace nightjar
