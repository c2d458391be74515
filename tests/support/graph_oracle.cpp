#include "graph_oracle.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/random.hpp"
#include "ops/activation.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

constexpr int test_batch_size = 2;

std::string make_random_layer(Random& random, const Graph& graph, bool differentiable) {
  const auto choose = [&](std::initializer_list<int> choices) {
    return choices.begin()[random.sample_index(static_cast<int>(choices.size()))];
  };
  static constexpr std::array activations{"linear", "logistic", "mish", "swish", "leaky", "relu"};
  const std::string activation = activations[random.sample_index(differentiable ? 4 : 6)];  // first 4 are smooth
  const Shape input_shape = graph.layers.back().shape;
  // Chooses one of the last five layers, so that few layers are disconnected from the output.
  const auto choose_source_layer = [&] { return std::max(0, graph.size() - 1 - random.sample_index(5)); };
  switch (random.sample_index(12)) {
    case 0:
      return differentiable ? "[dropout]"
                            : std::format("[maxpool] size={} stride={}", choose({2, 3, 5}), choose({1, 1, 2}));
    case 1: return input_shape.w > 8 ? "[dropout] probability=.3" : "[upsample] scale=.5";
    case 2: return std::format("[route] layers=-1,{}", choose_source_layer());
    case 3:
      return std::format("[route] layers={},{},-1 groups={} group_id={}", choose_source_layer(), choose_source_layer(),
                         choose({1, 2}), choose({0, 0, 1}));
    case 4:
      return std::format("[route] layers={} groups={} group_id={}", choose_source_layer(), choose({1, 2}),
                         choose({0, 1}));
    case 5:
    case 6:
      return std::format("[shortcut] from={} activation={}", choose_source_layer(),
                         random.sample_bool() ? "linear" : activation);
    case 7:
      return std::format("[shortcut] from={},{} activation={}", choose_source_layer(), choose_source_layer(),
                         activation);
    default: break;
  }
  const int groups = choose({1, 1, 1, 2, input_shape.c});
  return std::format(
      "[conv] filters={} size={} stride={} pad=1 dilation={} groups={} batch_normalize={} activation={} {}",
      groups == input_shape.c ? input_shape.c : choose({2, 6, 16, 16, 18, 40}), choose({1, 1, 3, 3, 3, 5}),
      choose({1, 1, 1, 1, 2}), choose({1, 1, 1, 2}), groups, choose({0, 1}), activation,
      random.sample_index(6) == 0 ? std::format("share_index={}", choose_source_layer()) : "");
}

struct ChwTensor {
  Shape shape;
  std::vector<float> values;

  float& at(int c, int y, int x) { return values[(Index{c} * shape.h + y) * shape.w + x]; }
  [[nodiscard]] bool contains(int y, int x) const { return y >= 0 && y < shape.h && x >= 0 && x < shape.w; }
};

/// Visitor of a layer's op that computes the output element at (c, y, x).
struct ElementEvaluator {
  std::span<const float> parameters;
  std::vector<ChwTensor*> inputs;
  int c, y, x;

  float operator()(const Conv& conv) const {
    const Window& window = conv.geometry.window;
    const int channels_per_group = inputs[0]->shape.c / conv.geometry.groups;
    const int first_channel = c / (conv.filters / conv.geometry.groups) * channels_per_group;
    Index weight_index = conv.offsets.weights + Index{c} * channels_per_group * window.get_kernel_area();
    double sum = 0;
    for (int channel = 0; channel < channels_per_group; ++channel)
      for (int ky = 0; ky < window.size; ++ky)
        for (int kx = 0; kx < window.size; ++kx, ++weight_index)
          if (inputs[0]->contains(window.get_input_index(y, ky), window.get_input_index(x, kx)))
            sum += parameters[weight_index] *
                   inputs[0]->at(first_channel + channel, window.get_input_index(y, ky), window.get_input_index(x, kx));
    const ParameterOffsets& offsets = conv.offsets;
    if (conv.batch_norm)
      sum = (sum - parameters[offsets.running_mean + c]) / std::sqrt(parameters[offsets.running_var + c] + 1e-5) *
            parameters[offsets.scales + c];
    return activate(conv.activation, static_cast<float>(sum + parameters[offsets.biases + c]));
  }

  float operator()(const auto& /*other*/) const { throw Error("unsupported layer type in the reference forward pass"); }

  float operator()(const MaxPool& pool) const {
    float max_value = -1e30F;
    for (int window_index = 0; window_index < pool.window.get_kernel_area(); ++window_index) {
      const int row = pool.window.get_input_index(y, window_index / pool.window.size);
      const int column = pool.window.get_input_index(x, window_index % pool.window.size);
      if (inputs[0]->contains(row, column)) max_value = std::max(max_value, inputs[0]->at(c, row, column));
    }
    return max_value;
  }

  float operator()(const Route& route) const {
    int channel = c;
    std::size_t input_index = 0;
    for (; channel >= inputs[input_index]->shape.c / route.groups; ++input_index)
      channel -= inputs[input_index]->shape.c / route.groups;
    return inputs[input_index]->at(inputs[input_index]->shape.c / route.groups * route.group_id + channel, y, x);
  }

  float operator()(const Shortcut& shortcut) const {
    float sum = 0;
    for (ChwTensor* input : inputs) sum += c < input->shape.c ? input->at(c, y, x) : 0;
    return activate(shortcut.activation, sum);
  }

  float operator()(const Upsample& upsample) const {
    return upsample.scale * inputs[0]->at(c, y / upsample.stride, x / upsample.stride);
  }
  /// Supports only the resampling that a shortcut uses.
  float operator()(const FixedFilter& filter) const {
    const int stride = filter.stride_x;
    if (!filter.is_transposed) return inputs[0]->at(c, y * stride, x * stride);
    return y % stride == 0 && x % stride == 0 ? inputs[0]->at(c, y / stride, x / stride) : 0;
  }

  float operator()(const Dropout& /*dropout*/) const { return inputs[0]->at(c, y, x); }
};

}  // namespace

std::string make_random_cfg(std::uint64_t seed, bool differentiable) {
  Random random(seed);
  std::string cfg =
      std::format("[net] width={} height={} channels={} [conv] filters=16 size=3 pad=1 activation=swish",
                  4 * (2 + random.sample_index(2)), 6 + random.sample_index(7), 1 + random.sample_index(4));
  const int layer_count = 4 + random.sample_index(12);
  for (Graph graph = parse_inline_cfg(cfg); graph.size() < layer_count;) {
    const std::string extended_cfg = cfg + "\n" + make_random_layer(random, graph, differentiable);
    // Skips a layer whose input shapes are incompatible.
    if (capture_error_message([&] { parse_inline_cfg(extended_cfg); }) != "no error") continue;
    const Shape shape = parse_inline_cfg(extended_cfg).layers.back().shape;
    if (shape.c > 100 || shape.h * shape.w < 6) continue;
    graph = parse_inline_cfg(cfg = extended_cfg);
  }
  return cfg;
}

std::vector<float> run_reference_forward(const Graph& graph, std::span<const float> parameters,
                                         std::span<const float> input) {
  std::vector<ChwTensor> tensors(graph.size() + 1);
  tensors[0] = {.shape = graph.input_shape, .values = {std::from_range, input}};
  for (int layer_index = 0; layer_index < graph.size(); ++layer_index) {
    const Layer& layer = graph.layers[layer_index];
    ElementEvaluator evaluator{.parameters = parameters};
    for (const int source_layer : layer.inputs) evaluator.inputs.push_back(&tensors[source_layer + 1]);
    ChwTensor& output = tensors[layer_index + 1] = {.shape = layer.shape};
    for (evaluator.c = 0; evaluator.c < layer.shape.c; ++evaluator.c)
      for (evaluator.y = 0; evaluator.y < layer.shape.h; ++evaluator.y)
        for (evaluator.x = 0; evaluator.x < layer.shape.w; ++evaluator.x)
          output.values.push_back(std::visit(evaluator, layer.op));
  }
  return tensors.back().values;
}

GradientHarness::GradientHarness(const Graph& graph, std::unique_ptr<Backend> backend)
    : network_(graph, std::vector<float>(graph.parameter_count), std::move(backend), test_batch_size),
      grad_output_(make_random_values(test_batch_size * graph.layers.back().shape.get_element_count(), 9)) {
  for (int image_index = 0; image_index < test_batch_size; ++image_index)
    network_.set_input(
        image_index,
        ImageView::from_chw(make_random_values(graph.input_shape.get_element_count(), image_index).data(),
                            graph.input_shape.w, graph.input_shape.h, graph.input_shape.c),
        {});
  network_.set_grad_output(grad_output_);
}

double GradientHarness::compute_objective(std::span<const float> parameters) {
  network_.get_mutable_parameters().write(parameters);
  network_.forward(1);
  const std::vector<float> output = network_.read_output();
  return std::transform_reduce(output.begin(), output.end(), grad_output_.begin(), 0., std::plus{},
                               std::multiplies<double>{});
}

std::vector<float> GradientHarness::compute_gradient(std::span<const float> parameters) {
  network_.get_grads().write(std::vector<float>(parameters.size()));
  compute_objective(parameters);
  network_.backward();
  return network_.get_grads().read();
}

double compute_gradcheck_error(const Graph& graph, std::unique_ptr<Backend> backend) {
  GradientHarness harness(graph, std::move(backend));
  const std::vector<float> parameters = make_random_parameters(graph, 3);
  const std::vector<float> gradient = harness.compute_gradient(parameters);
  const std::vector<float> direction = make_random_values(graph.parameter_count, 4);
  const double total_norm = std::sqrt(std::transform_reduce(gradient.begin(), gradient.end(), gradient.begin(), 0.));
  double max_error = 0;
  const auto check_range = [&](Index begin, Index end) {
    const float scale = 1 / std::sqrt(static_cast<float>(std::max<Index>(end - begin, 1)));
    const auto compute_perturbed_objective = [&](float distance) {
      std::vector<float> perturbed = parameters;
      for (Index i = begin; i < end; ++i) perturbed[i] += distance * scale * direction[i];
      return harness.compute_objective(perturbed);
    };
    double analytic_derivative = 0;
    double squared_norm = 0;
    for (Index i = begin; i < end; ++i) {
      analytic_derivative += gradient[i] * scale * direction[i];
      squared_norm += std::pow(gradient[i] * scale, 2);
    }
    // Small steps suffer from rounding error, and large steps from non-differentiable points. An incorrect gradient has
    // a large error at every step size.
    double min_error = std::numeric_limits<double>::infinity();
    for (const float step_size : {1e-2F, 2e-3F, 5e-4F})
      min_error = std::min(min_error,
                           std::abs((compute_perturbed_objective(step_size) - compute_perturbed_objective(-step_size)) /
                                        (2 * step_size) -
                                    analytic_derivative));
    // The lower bounds handle arrays whose exact gradient is zero, such as a bias before a batch norm.
    max_error = std::max(max_error, min_error / std::max({std::sqrt(squared_norm), total_norm / 100, .1}));
  };
  for (int layer_index = 0; layer_index < graph.size(); ++layer_index)
    if (const ParameterOffsets* offsets = graph.find_parameter_offsets(layer_index)) {
      check_range(offsets->biases, offsets->biases + offsets->bias_count);
      check_range(offsets->scales, offsets->scales + offsets->norm_channel_count);
      check_range(offsets->weights, offsets->weights + offsets->weight_count);
    }
  return max_error;
}

}  // namespace nightjar::test
