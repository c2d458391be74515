#include "model/weights.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <optional>
#include <ranges>

#include "base/plural.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace nightjar {
namespace {

static_assert(std::endian::native == std::endian::little, ".weights files are little-endian");

template <class T>
std::span<T> slice_range(std::span<T> values, Index begin, Index end) {
  return values.subspan(begin, end - begin);
}

/// The detection head that directly follows the convolution at `layer_index`, or null.
const DetectionHead* find_following_head(const Graph& graph, int layer_index) {
  return layer_index + 1 < graph.size() ? graph.layers[layer_index + 1].as<DetectionHead>() : nullptr;
}

void reset_batch_norm(const ParameterOffsets& offsets, std::span<float> values) {
  std::ranges::fill(values.subspan(offsets.scales, offsets.norm_channel_count), 1.F);
  std::ranges::fill(values.subspan(offsets.running_var, offsets.norm_channel_count), 1.F);
}

void initialize_layer(const Graph& graph, int layer_index, std::uint64_t seed, std::span<float> values) {
  const ParameterOffsets& offsets = *graph.find_parameter_offsets(layer_index);
  reset_batch_norm(offsets, values);
  Random random(seed, RandomStream::weight_init, layer_index);
  if (const auto* implicit = graph.layers[layer_index].as<ImplicitParameter>())
    for (float& value : values.subspan(offsets.biases, offsets.bias_count))
      value = implicit->init_mean + random.sample_uniform(-implicit->init_range, implicit->init_range);
  if (offsets.weight_count == 0) return;
  // Darknet's initialization: uniform in +-sqrt(2 / fan_in).
  const float range =
      std::sqrt(2.F * static_cast<float>(offsets.bias_count) / static_cast<float>(offsets.weight_count));
  for (float& weight : values.subspan(offsets.weights, offsets.weight_count))
    weight = random.sample_uniform(-range, range);
  if (const DetectionHead* head = find_following_head(graph, layer_index))
    for (int channel = head->params.get_objectness_index(); channel < offsets.bias_count;
         channel += head->params.get_attribute_count())
      values[offsets.biases + channel] = head->params.traits.objectness_prior;
}

bool is_all_finite(std::span<const float> values) {
  int has_non_finite = 0;  // no early exit, so that the loop is vectorized
  for (const float value : values) has_non_finite |= std::isfinite(value) ? 0 : 1;
  return has_non_finite == 0;
}

void read_layer_parameters(InputFile& file, std::string_view file_name, int section_index, std::span<float> values) {
  constexpr std::size_t chunk_size = 1 << 15;  // validated while still in the cache
  for (const auto chunk : values | std::views::chunk(chunk_size)) {
    file.read(std::as_writable_bytes(std::span(chunk)));
    if (!is_all_finite(chunk))
      throw Error(
          "{}: layer {} contains NaN or infinity, so the training that wrote it diverged; use an earlier checkpoint",
          file_name, section_index);
  }
}

/// For flipped=1: the file stores the weights with the filter as the innermost dimension.
void transpose_flipped_weights(const ParameterOffsets& offsets, std::span<float> layer_parameters) {
  const std::span weights = layer_parameters.subspan(offsets.weights - offsets.biases, offsets.weight_count);
  const std::vector stored(std::from_range, weights);
  for (Index i = 0; i < offsets.weight_count; ++i)
    weights[i % offsets.bias_count * (offsets.weight_count / offsets.bias_count) + i / offsets.bias_count] = stored[i];
}

constexpr Index header_bytes_v01 = 16, header_bytes_v02 = 20;
constexpr Index parameter_bytes = sizeof(float);

struct WeightsHeader {
  Index byte_count = 0;
  std::uint64_t images_seen = 0;
};

WeightsHeader read_header(InputFile& file, std::string_view file_name) {
  std::array<std::int32_t, 3> version{};
  file.read(std::as_writable_bytes(std::span(version)));
  const auto [major, minor, revision] = version;
  const std::string prefix = to_lower(trim({reinterpret_cast<const char*>(version.data()), sizeof version}));
  if (prefix.starts_with("version http"))
    throw Error("{}: this is a Git LFS pointer, not the weights; fetch them with 'git lfs pull'", file_name);
  if (prefix.contains("<!doc") || prefix.contains("<html") || prefix.contains("<?xml"))
    throw Error("{}: this is a web page, not the weights; download the file itself, and not the page that links to it",
                file_name);
  if (major < 0 || major > 1000 || minor < 0 || minor > 1000)
    throw Error("{}: not a Darknet .weights file; check the order of the arguments and the download", file_name);
  // `images_seen` follows the version. It has 64 bits from version 0.2 on, and 32 bits before.
  WeightsHeader header{.byte_count = major * 10 + minor >= 2 ? header_bytes_v02 : header_bytes_v01};
  file.read(std::as_writable_bytes(std::span(&header.images_seen, 1)).first(header.byte_count - sizeof version));
  return header;
}

/// Returns nullopt if the layers of `graph` do not accept an input with `channel_count` channels.
std::optional<Graph> replace_input_channels(const Graph& graph, int channel_count) {
  Graph result{.net_section = graph.net_section, .input_shape = graph.input_shape};
  result.input_shape.c = channel_count;
  try {
    for (const Layer& layer : graph.layers) result.append_layer(layer);
  } catch (const Error&) {
    return std::nullopt;
  }
  return result;
}

class WeightsReader {
 public:
  WeightsReader(const Graph& graph, const Path& path) : graph_(graph), file_name_(path.string()), file_(path) {
    file_size_ = static_cast<Index>(file_.size());
    if (file_size_ < header_bytes_v02)
      throw Error("{}: has {}, which is too short for a .weights file", file_name_, format_count(file_size_, "byte"));
    const WeightsHeader header = read_header(file_, file_name_);
    header_bytes_ = header.byte_count;
    images_seen_ = header.images_seen;
    if (header_bytes_ == header_bytes_v01) detect_header_padding();
  }

  [[nodiscard]] bool is_exact_match() const { return file_size_ == compute_file_size(graph_.parameter_count); }

  /// The number of layers in the file, or nullopt if it does not end at a layer boundary.
  [[nodiscard]] std::optional<int> find_backbone_layer_count() const {
    if (is_exact_match()) return graph_.size();
    Index parameter_count = 0;
    for (int layer_index = 0; layer_index < graph_.size(); ++layer_index)
      if (const ParameterOffsets* offsets = graph_.find_parameter_offsets(layer_index)) {
        parameter_count += offsets->end - offsets->biases - get_omitted_range(layer_index).size();
        if (file_size_ == compute_file_size(parameter_count)) return layer_index + 1;
      }
    return std::nullopt;
  }

  /// The file's class count minus the cfg's, or nullopt if no class count explains the file size.
  [[nodiscard]] std::optional<Index> infer_extra_class_count() const {
    Index parameters_per_class = 0;
    for (int layer_index = 0; layer_index < graph_.size(); ++layer_index)
      parameters_per_class += count_parameters_per_class(layer_index);
    const Index surplus_bytes = file_size_ - compute_file_size(graph_.parameter_count);
    if (parameters_per_class == 0 || surplus_bytes % (parameter_bytes * parameters_per_class) != 0) return std::nullopt;
    const Index extra_class_count = surplus_bytes / (parameter_bytes * parameters_per_class);
    return graph_.get_class_count() + extra_class_count >= 1 ? std::optional(extra_class_count) : std::nullopt;
  }

  /// Reads the first `layer_count` layers. If `extra_class_count` is nonzero, skips the layers whose size depends on
  /// the class count.
  Weights read(int layer_count, Index extra_class_count) {
    Weights weights{.values = std::vector<float>(graph_.parameter_count)};
    Index file_offset = header_bytes_;
    for (int layer_index = 0; layer_index < graph_.size(); ++layer_index) {
      const ParameterOffsets* offsets = graph_.find_parameter_offsets(layer_index);
      if (!offsets) continue;
      const auto values = slice_range(std::span(weights.values), offsets->biases, offsets->end);
      const Index extra_parameter_count = extra_class_count * count_parameters_per_class(layer_index);
      const ParameterRange omitted = get_omitted_range(layer_index);
      const Layer& layer = graph_.layers[layer_index];
      if (layer_index < layer_count && extra_parameter_count == 0 && omitted.size() < std::ssize(values)) {
        file_.seek(file_offset);
        read_layer_parameters(file_, file_name_, layer.section_index, values.first(omitted.begin));
        read_layer_parameters(file_, file_name_, layer.section_index, values.subspan(omitted.end));
        if (omitted.size() > 0) reset_batch_norm(*offsets, weights.values);
        if (layer.options.flipped) transpose_flipped_weights(*offsets, values);
      } else {
        weights.unloaded_layers.push_back(layer_index);
      }
      file_offset += parameter_bytes * (std::ssize(values) - omitted.size() + extra_parameter_count);
    }
    if (is_exact_match()) weights.images_seen = images_seen_;
    return weights;
  }

  ParameterSource make_parameter_source() && {
    Index max_layer_size = 0;
    std::vector<Index> flipped_layer_offsets;
    for (int layer_index = 0; layer_index < graph_.size(); ++layer_index)
      if (const ParameterOffsets* offsets = graph_.find_parameter_offsets(layer_index)) {
        max_layer_size = std::max(max_layer_size, offsets->end - offsets->biases);
        if (graph_.layers[layer_index].options.flipped) flipped_layer_offsets.push_back(offsets->biases);
      }
    return [file = std::move(file_), file_name = file_name_, header_bytes = header_bytes_, flipped_layer_offsets,
            buffer = std::make_unique_for_overwrite<float[]>(max_layer_size)](int section_index,
                                                                              const ParameterOffsets& offsets) mutable {
      const std::span values(buffer.get(), offsets.end - offsets.biases);
      file.seek(header_bytes + parameter_bytes * offsets.biases);
      read_layer_parameters(file, file_name, section_index, values);
      if (std::ranges::contains(flipped_layer_offsets, offsets.biases)) transpose_flipped_weights(offsets, values);
      return std::span<const float>(values);
    };
  }

  [[noreturn]] void throw_size_mismatch() const {
    throw Error("{}: has {} bytes, but {} needs {}. {}", file_name_, file_size_, graph_.net_section.get_location().file,
                compute_file_size(graph_.parameter_count), describe_size_mismatch());
  }

 private:
  /// A range of a layer's parameters, relative to the offset of its biases.
  struct ParameterRange {
    Index begin = 0, end = 0;

    [[nodiscard]] Index size() const { return end - begin; }
  };

  /// PyTorch-YOLOv3 writes version 0.0, but pads the header with zeros to `header_bytes_v02`. Only the file size
  /// distinguishes that padding from a first bias of 0. A layer boundary is stronger evidence than a class count.
  void detect_header_padding() {
    std::uint32_t padding = 0;
    file_.read(std::as_writable_bytes(std::span(&padding, 1)));
    if (padding != 0 || find_backbone_layer_count()) return;
    header_bytes_ = header_bytes_v02;
    if (!find_backbone_layer_count() && !infer_extra_class_count()) header_bytes_ = header_bytes_v01;
  }

  /// The parameters that a backbone omits because of dontload or dontloadscales. Empty if the file matches exactly.
  [[nodiscard]] ParameterRange get_omitted_range(int layer_index) const {
    const ParameterOffsets& offsets = *graph_.find_parameter_offsets(layer_index);
    const LayerOptions& options = graph_.layers[layer_index].options;
    if (is_exact_match()) return {};
    if (options.dontload) return {.end = offsets.end - offsets.biases};
    if (!options.dontloadscales || offsets.norm_channel_count == 0) return {};
    return {.begin = offsets.scales - offsets.biases,
            .end = offsets.running_var + offsets.norm_channel_count - offsets.biases};
  }

  [[nodiscard]] Index compute_file_size(Index parameter_count) const {
    return header_bytes_ + parameter_bytes * parameter_count;
  }

  [[nodiscard]] Index count_parameters_per_class(int layer_index) const {
    const ParameterOffsets* offsets = graph_.find_parameter_offsets(layer_index);
    if (!offsets) return 0;
    // In a classifier, the last layer with parameters has one output per class.
    if (graph_.is_classifier() && offsets->end == graph_.parameter_count &&
        offsets->bias_count == graph_.get_class_count())
      return (offsets->end - offsets->biases) / offsets->bias_count;
    const DetectionHead* head = find_following_head(graph_, layer_index);
    return head ? (offsets->end - offsets->biases) / head->params.get_attribute_count() : 0;
  }

  /// The channel count of a gray, RGB or RGBA input with which the file would load for training, or nullopt.
  [[nodiscard]] std::optional<int> infer_input_channel_count() const {
    for (const int channel_count : {3, 1, 4})
      if (const std::optional<Graph> candidate = replace_input_channels(graph_, channel_count)) {
        const WeightsReader reader(*candidate, file_.get_path());
        if (reader.find_backbone_layer_count() || reader.infer_extra_class_count()) return channel_count;
      }
    return std::nullopt;
  }

  [[nodiscard]] std::string describe_size_mismatch() const {
    int layer_index = 0;
    while (layer_index < graph_.size() &&
           compute_file_size(graph_.count_parameters_before(layer_index + 1)) <= file_size_)
      ++layer_index;
    const std::string end_description =
        layer_index == graph_.size()
            ? format_text("It continues past the last layer, {}", graph_.layers.back().section_index)
            : format_text("It ends {} layer {} (line {})", find_backbone_layer_count() ? "before" : "inside",
                          graph_.layers[layer_index].section_index, graph_.layers[layer_index].location.line);
    if (find_backbone_layer_count())
      return end_description + ", so it is a backbone: train from it before running inference";
    if (const auto extra_class_count = infer_extra_class_count())
      return format_text("{}, and matches this network with classes={}: use the cfg that it was trained with",
                         end_description, graph_.get_class_count() + *extra_class_count);
    if (const auto channel_count = infer_input_channel_count())
      return format_text("{}, and fits channels={}: set that in [net], or use weights for channels={}", end_description,
                         *channel_count, graph_.input_shape.c);
    return end_description + ": it belongs to another cfg, or is truncated";
  }

  const Graph& graph_;
  std::string file_name_;
  InputFile file_;
  Index file_size_ = 0, header_bytes_ = 0;
  std::uint64_t images_seen_ = 0;
};

}  // namespace

Weights make_initial_weights(const Graph& graph, std::uint64_t seed) {
  Weights weights{.values = std::vector<float>(graph.parameter_count)};
  for (int layer_index = 0; layer_index < graph.size(); ++layer_index) {
    if (!graph.find_parameter_offsets(layer_index)) continue;
    initialize_layer(graph, layer_index, seed, weights.values);
    weights.unloaded_layers.push_back(layer_index);
  }
  return weights;
}

Weights read_weights(const Graph& graph, const Path& path) {
  WeightsReader reader(graph, path);
  if (!reader.is_exact_match()) reader.throw_size_mismatch();
  return reader.read(graph.size(), /*extra_class_count=*/0);
}

ParameterSource open_weights(const Graph& graph, const Path& path) {
  WeightsReader reader(graph, path);
  if (!reader.is_exact_match()) reader.throw_size_mismatch();
  return std::move(reader).make_parameter_source();
}

Weights read_weights_or_backbone(const Graph& graph, const Path& path, std::uint64_t seed) {
  WeightsReader reader(graph, path);
  const auto layer_count = reader.find_backbone_layer_count();
  const auto extra_class_count = layer_count ? 0 : reader.infer_extra_class_count();
  if (!extra_class_count) reader.throw_size_mismatch();
  Weights weights = reader.read(layer_count.value_or(graph.size()), *extra_class_count);
  for (const int layer_index : weights.unloaded_layers) initialize_layer(graph, layer_index, seed, weights.values);
  return weights;
}

std::optional<int> infer_class_count(const Graph& graph, const Path& path) {
  const WeightsReader reader(graph, path);
  if (!reader.is_exact_match() && reader.find_backbone_layer_count()) return std::nullopt;
  return reader.infer_extra_class_count().transform(
      [&](Index extra_class_count) { return static_cast<int>(graph.get_class_count() + extra_class_count); });
}

OutputFile stage_weights(const Path& path, std::span<const float> values, std::uint64_t images_seen) {
  static constexpr std::array<std::int32_t, 3> version{0, 2, 5};
  OutputFile file(path);
  file.write(std::as_bytes(std::span(version)));
  file.write(std::as_bytes(std::span(&images_seen, 1)));
  file.write(std::as_bytes(values));
  file.sync();
  return file;
}

void write_weights(const Path& path, std::span<const float> values, std::uint64_t images_seen) {
  stage_weights(path, values, images_seen).commit();
}

std::uint64_t read_images_seen(const Path& path) {
  try {
    InputFile file(path);
    return read_header(file, path.string()).images_seen;
  } catch (const Error&) {
    return 0;
  }
}

int find_first_non_finite_layer(const Graph& graph, std::span<const float> values) {
  for (int layer_index = 0; layer_index < graph.size(); ++layer_index) {
    const ParameterOffsets* offsets = graph.find_parameter_offsets(layer_index);
    if (offsets && !is_all_finite(slice_range(values, offsets->biases, offsets->end)))
      return graph.layers[layer_index].section_index;
  }
  return -1;
}

}  // namespace nightjar
