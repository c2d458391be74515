// INT8 inference: the weight format, the limits of the integer sums, and whole networks.

#include <algorithm>
#include <ranges>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/reference/reference_backend.hpp"
#include "engine/network.hpp"
#include "engine/plan_dump.hpp"
#include "export/range_histogram.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

std::vector<float> run_network(const Graph& graph, std::span<const float> parameters, std::span<const float> input,
                               std::unique_ptr<Backend> backend, const std::optional<Calibration>& calibration) {
  const auto batch_size = static_cast<int>(std::ssize(input) / graph.input_shape.get_element_count());
  Network network(graph, parameters, std::move(backend), batch_size, {}, {.calibration = calibration});
  network.set_input(input);
  network.forward();
  network.forward();  // the memory plan must not overwrite the input
  return {std::from_range, network.read_output()};
}

Calibration calibrate_on_input(const Graph& graph, std::span<const float> parameters, std::span<const float> input) {
  Network network(graph, parameters, make_cpu_backend(1), 2, {}, {.keeps_layer_outputs = true});
  network.set_input(input);
  network.forward();
  Calibration calibration;
  for (const int layer : list_calibrated_layers(graph)) {
    RangeHistogram histogram;
    histogram.add_values(network.get_layer_output(layer));
    calibration.ranges.push_back(histogram.select_range());
  }
  return calibration;
}

std::vector<std::unique_ptr<Backend>> create_int8_backends() {
  std::vector<std::unique_ptr<Backend>> backends;
  for (const std::string& instruction_set : get_cpu_instruction_sets())
    for (const int thread_count : {1, 5})
      if (auto backend = make_cpu_backend(thread_count, instruction_set); backend->get_int8_kernels())
        backends.push_back(std::move(backend));
  EXPECT_FALSE(backends.empty());
  return backends;
}

TEST(Int8Weights, EachGroupFitsInInt16AndOneUsesMostOfIt) {
  for (const int channel_count : {1, 3, 16, 301})
    for (const float offset : {0.F, 1.F, -50.F}) {
      std::vector<float> weights = make_random_values(Index{9} * channel_count, 1);
      for (float& weight : weights) weight += offset;
      std::vector<std::int8_t> quantized(round_up<Index>(std::ssize(weights), 8));
      const float scale = quantize_filter(weights, /*factor=*/-3, /*kernel_area=*/9, quantized);
      for (Index i = 0; i < std::ssize(weights); ++i)
        EXPECT_NEAR(scale * quantized[i % 9 * channel_count + i / 9], -3 * weights[i], .5001 * scale);
      std::vector<int> sums(quantized.size() / 2);  // the positive and the negative sum of each group
      for (Index i = 0; i < std::ssize(quantized); ++i)
        sums[i / 8 * 4 + i % 4 / 2 * 2 + (quantized[i] < 0 ? 1 : 0)] += std::abs(quantized[i]);
      EXPECT_THAT(std::ranges::max(sums), testing::AllOf(testing::Ge(124), testing::Le(128)));
    }
}

// Equal weights and saturated inputs give the largest sums. Winograd's limit is between 448 and 472 such channels.
TEST(Int8Convolution, TheLargestSumsAreExact) {
  for (const auto& [kernel_size, channel_count] : {std::pair(3, 448), {3, 472}, {3, 1024}, {4, max_int8_gemm_k / 16}}) {
    const Graph graph = parse_inline_cfg(
        std::format("[net] width={0} height={0} channels={1} [conv] filters=16 size={2} activation=linear [dropout]",
                    kernel_size == 3 ? 10 : kernel_size, channel_count, kernel_size));
    const Index k = Index{kernel_size} * kernel_size * channel_count;
    std::vector<float> parameters(16);
    for (int filter = 0; filter < 16; ++filter) parameters.insert(parameters.end(), k, filter % 2 == 0 ? 1 : -1);
    const Calibration calibration{.ranges = std::vector(3, ValueRange{.max = 1})};
    const std::vector<float> input(graph.input_shape.get_element_count(), 1);
    const std::vector<float> expected = run_network(graph, parameters, input, make_reference_backend(), calibration);
    EXPECT_NEAR(expected.front(), static_cast<double>(k), .02 * static_cast<double>(k));
    for (std::unique_ptr<Backend>& backend : create_int8_backends())
      EXPECT_LT(
          compute_relative_error(run_network(graph, parameters, input, std::move(backend), calibration), expected),
          1e-6)
          << channel_count;
  }
}

TEST(Int8Convolution, ManyChannelsMatchTheReference) {
  for (const std::string_view input_shape : {"width=14 height=11 channels=216", "width=43 height=38 channels=18",
                                             "width=13 height=17 channels=64", "width=16 height=13 channels=64"}) {
    const Graph graph = parse_inline_cfg(
        std::format("[net] {} [conv] filters=168 size=3 pad=1 activation=mish [dropout]", input_shape));
    const std::vector<float> parameters = make_random_parameters(graph, 1);
    const std::vector<float> input = make_random_values(graph.input_shape.get_element_count(), 2);
    const Calibration calibration{.ranges = std::vector(3, ValueRange{.min = -1, .max = 1})};
    const std::vector<float> expected = run_network(graph, parameters, input, make_reference_backend(), calibration);
    for (std::unique_ptr<Backend>& backend : create_int8_backends())
      EXPECT_LT(
          compute_relative_error(run_network(graph, parameters, input, std::move(backend), calibration), expected),
          1e-3);
  }
}

struct Int8NetworkCase {
  std::string_view layers;
  int quantize_op_count;
};

TEST(Int8Network, IsCloseToFp32AndConvertsOnlyAroundFp32Layers) {
  constexpr Int8NetworkCase cases[] = {
      {.layers = "[maxpool] size=2 stride=2 [conv] filters=20 activation=swish [upsample] [route] layers=-1,0",
       .quantize_op_count = 1},
      {.layers = "[route] layers=-1 groups=2 group_id=1 [conv] filters=17 activation=relu [route] layers=-1,-1,0",
       .quantize_op_count = 1},
      {.layers = "[conv] filters=32 activation=mish [shortcut] from=0 activation=leaky", .quantize_op_count = 1},
      {.layers = "[conv] filters=32 activation=linear [shortcut] from=0 activation=swish", .quantize_op_count = 2},
      {.layers = "[conv] filters=32 activation=relu6", .quantize_op_count = 2},
      {.layers = "[upsample] scale=2", .quantize_op_count = 2},
      {.layers = "[conv] filters=40 activation=leaky [conv] filters=40 groups=40 size=3 pad=1 activation=leaky "
                 "[conv] filters=32 activation=linear [shortcut] from=0",
       .quantize_op_count = 2}};
  for (const auto& [layers, quantize_op_count] : cases) {
    SCOPED_TRACE(layers);
    const Graph graph = parse_inline_cfg(
        std::format("[net] width=12 height=10 channels=3 [conv] filters=32 size=3 pad=1 batch_normalize=1 "
                    "activation=leaky {} [conv] filters=24 size=3 pad=1 activation=leaky [conv] filters=16 "
                    "activation=linear",
                    layers));
    const std::vector<float> parameters = make_random_parameters(graph, 1);
    const std::vector<float> input = make_random_values(2 * graph.input_shape.get_element_count(), 2);
    const Calibration calibration = calibrate_on_input(graph, parameters, input);
    const InferencePlan plan =
        build_unbound_inference_plan(graph, *make_cpu_backend(1), 1, {.calibration = calibration});
    EXPECT_EQ(std::ranges::count_if(plan.execution.get_ops(), &PlannedOp::as<plan_ops::Quantize>), quantize_op_count)
        << format_plan(plan.execution, graph);

    const std::vector<float> fp32_output = run_network(graph, parameters, input, make_cpu_backend(1), std::nullopt);
    const std::vector<float> expected = run_network(graph, parameters, input, make_reference_backend(), calibration);
    EXPECT_THAT(compute_relative_error(expected, fp32_output), testing::AllOf(testing::Gt(1e-3), testing::Lt(.04)));
    for (std::unique_ptr<Backend>& backend : create_int8_backends())
      EXPECT_LT(
          compute_relative_error(run_network(graph, parameters, input, std::move(backend), calibration), expected),
          2e-3);
  }
}

TEST(Int8Network, HeadsAndSensitiveLayersStayInFloatingPoint) {
  const Graph graph = parse_inline_cfg(
      "[net] width=8 height=8 channels=3 [conv] filters=16 [conv] filters=16 [conv] filters=18 activation=linear "
      "[yolo] classes=1 num=3 anchors=1,1,2,2,3,3");
  Calibration calibration = Calibration::make_uniform(graph);
  calibration.float_sections = {0};
  EXPECT_FALSE(calibration.is_int8_conv(graph, 0));
  EXPECT_TRUE(calibration.is_int8_conv(graph, 1));
  EXPECT_FALSE(calibration.is_int8_conv(graph, 2));
}

TEST(RangeHistogram, ClipsOnlyAnOutlierThatIsRareEnough) {
  const auto select_range = [](Index value_count) {
    std::vector<float> values = make_random_values(value_count, 1);
    values.back() = 10;
    RangeHistogram histogram;
    histogram.add_values(Tensor{.data = values.data(), .n = 1, .h = 1, .w = 1, .c = static_cast<int>(value_count)});
    return histogram.select_range();
  };
  EXPECT_EQ(select_range(1000).max, 10);
  EXPECT_THAT(select_range(4'000'000), testing::FieldsAre(testing::FloatNear(-1, .01), testing::Lt(8)));
}

}  // namespace
}  // namespace nightjar::test
