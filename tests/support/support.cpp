#include "support.hpp"

#include <cmath>
#include <cstdlib>
#include <limits>
#include <ranges>

#include "backend/cpu/cpu_backend.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "model/weights.hpp"

namespace nightjar::test {

std::vector<BackendFactory> get_optimized_backends(DataType precision) {
  std::vector<BackendFactory> factories;
  for (const std::string& instruction_set : get_cpu_instruction_sets())
    factories.emplace_back(instruction_set, [=] { return make_cpu_backend(2, instruction_set, precision); });
  // The partitioning of work depends on the thread count.
  for (const int thread_count : {1, 7})
    factories.emplace_back(std::format("threads{}", thread_count),
                           [=] { return make_cpu_backend(thread_count, {}, precision); });
  return factories;
}

Graph parse_inline_cfg(std::string_view cfg) {
  return parse_graph(std::vector<std::string>(std::from_range, split(cfg, " \n") | std::views::transform([](auto line) {
                                                                 return std::string(line);
                                                               })),
                     "test.cfg", ignore_warning);
}

std::vector<std::string> get_rare_layer_cfgs() {
  std::vector<std::string> cfgs{
      "[conv] filters=3 size=3 pad=1 stride_x=2 activation=linear",
      "[conv] filters=3 size=3 pad=1 stride=2 antialiasing=1 activation=mish",
      "[maxpool] size=2 stride_y=2 stride_x=4",
      "[maxpool] size=2 stride=2 antialiasing=2",
      "[maxpool] maxpool_depth=1 out_channels=5",
      "[conv] filters=19 activation=linear [maxpool] maxpool_depth=1 out_channels=2",
      "[local_avgpool] size=3 stride=2",
      "[avgpool]",
      "[upsample] stride=-2 scale=.5",
      "[reorg] stride=2",
      "[reorg3d] stride=2",
      "[reorg] stride=2 reverse=1",
      "[reorg3d] stride=2 reverse=1",
      "[sam] from=0 activation=logistic",
      "[avgpool] [scale_channels] from=0",
      "[conv] filters=1 [scale_channels] from=0 scale_wh=1 activation=tanh",
      "[shortcut] from=0 weights_type=per_feature",
      "[conv] filters=5 [shortcut] from=0,1 weights_type=per_channel weights_normalization=softmax",
      "[conv] filters=20 [shortcut] from=0 weights_type=per_channel weights_normalization=relu",
      "[conv] filters=20 stride=2 [shortcut] from=0",
      "[upsample] [shortcut] from=0",
      "[batchnorm]",
      "[implicit] filters=16 [scale_channels] from=1",
      "[implicit] filters=2 atoms=3",
      "[connected] output=5 activation=loggy",
      "[crop] crop_width=5 crop_height=3 flip=1",
      "[dropout] dropblock=1 dropblock_size_abs=2 probability=.3"};
  const auto add_activations = [&](const auto& table) {
    for (const auto& entry : table) cfgs.push_back(std::format("[conv] filters=11 stride=4 activation={}", entry.name));
  };
  add_activations(elementwise_activations);
  add_activations(normalizing_activations);
  for (std::string& cfg : cfgs)
    cfg.insert(
        0,
        "[net] width=8 height=6 channels=4 [conv] filters=16 activation=linear [conv] filters=16 activation=linear ");
  return cfgs;
}

std::vector<float> make_random_parameters(const Graph& graph, std::uint64_t seed) {
  std::vector<float> values = make_initial_weights(graph, seed).values;
  Random random(seed);
  for (int layer_index = 0; layer_index < graph.size(); ++layer_index)
    if (const ParameterOffsets* offsets = graph.find_parameter_offsets(layer_index))
      for (Index i = offsets->biases; i < offsets->end; ++i)
        if (i < offsets->weights || i >= offsets->weights + offsets->weight_count)
          values[i] += random.sample_uniform(-.4F, .4F);
  return values;
}

std::vector<float> make_random_values(Index count, std::uint64_t seed) {
  Random random(seed);
  std::vector<float> values(count);
  for (float& value : values) value = random.sample_uniform(-1, 1);
  return values;
}

double compute_relative_error(std::span<const float> actual, std::span<const float> expected) {
  if (actual.size() != expected.size()) return std::numeric_limits<double>::infinity();
  double squared_error = 0;
  double squared_norm = 1e-12;
  for (const auto [actual_value, expected_value] : std::views::zip(actual, expected)) {
    squared_error += std::pow(actual_value - expected_value, 2);
    squared_norm += std::pow(expected_value, 2);
  }
  return std::sqrt(squared_error / squared_norm);
}

std::string capture_error_message(const std::function<void()>& function) {
  try {
    function();
  } catch (const Error& error) {
    return error.what();
  }
  return "no error";
}

void ignore_warning(std::string_view /*message*/) {}

TemporaryDirectory::TemporaryDirectory() {
  std::string path_template = testing::TempDir() + "nightjar-XXXXXX";
  if (!mkdtemp(path_template.data())) throw Error("cannot create {}", path_template);
  path_ = path_template;
}

TemporaryDirectory::~TemporaryDirectory() {
  std::error_code ignored_error;
  std::filesystem::remove_all(path_, ignored_error);
}

Path TemporaryDirectory::create_file(const Path& relative_path, std::string_view content) {
  Path file_path = path_ / relative_path;
  std::filesystem::create_directories(file_path.parent_path());
  write_file(file_path, content);
  return file_path;
}

}  // namespace nightjar::test
