// CPU algorithms that only large channel counts or fused layer sequences select. The kernel test cases and the random
// graphs do not reach them.

#include <ranges>
#include <tuple>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/reference/reference_backend.hpp"
#include "engine/network.hpp"
#include "graph_oracle.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

void expect_inference_matches_reference(const std::string& cfg) {
  const Graph graph = parse_inline_cfg(cfg);
  const std::vector<float> parameters = make_random_parameters(graph, 1);
  const std::vector<float> input = make_random_values(graph.input_shape.get_element_count(), 2);
  const std::vector<float> expected = run_reference_forward(graph, parameters, input);
  for (const std::string& instruction_set : get_cpu_instruction_sets())
    for (const auto& [thread_count, precision, tolerance] :
         {std::tuple(1, DataType::f32, 1e-5), {5, DataType::f32, 1e-5}, {2, DataType::f16, 5e-3}}) {
      Network network(graph, parameters, make_cpu_backend(thread_count, instruction_set, precision));
      network.set_input(input);
      network.forward();
      EXPECT_LT(compute_relative_error(network.read_output(), expected), tolerance)
          << instruction_set << " on " << thread_count << " threads: " << cfg;
    }
}

TEST(CpuShapes, FusedInvertedResidualBlocksMatchTheReference) {
  for (const std::string_view input_size : {"width=7 height=90", "width=45 height=6", "width=1 height=2"})
    for (const std::string_view depthwise_options :
         {"size=3 pad=1", "size=3 pad=1 stride=2", "size=5 pad=1", "size=5 pad=1 stride=2", "size=3 pad=1 dilation=2"})
      expect_inference_matches_reference(std::format(
          "[net] {0} channels=12 [conv] filters=40 activation=leaky [conv] filters=40 groups=40 {1} activation=swish "
          "[conv] filters=9 activation=linear [conv] filters=72 activation=mish "
          "[conv] filters=72 groups=72 size=3 pad=1 activation=leaky [conv] filters=9 activation=linear [dropout] "
          "[shortcut] from=2 [conv] filters=9 groups=9 {1} activation=relu [conv] filters=20 activation=logistic",
          input_size, depthwise_options));
}

// On five threads the layers are too short to be fused, and the result must be the same.
TEST(CpuShapes, FusedLayerPairsEqualTheSeparateLayers) {
  for (const std::string_view layers :
       {"channels=3 [conv] filters=32 size=3 pad=1 activation=mish [conv] filters=64 size=3 pad=1 stride=2",
        "channels=1 [conv] filters=27 size=5 pad=1 activation=leaky [conv] filters=5 size=4 stride=2 padding=3",
        "channels=2 [conv] filters=30 [conv] filters=8 stride=2",
        "channels=3 [conv] filters=32 size=3 pad=1 dilation=2 [conv] filters=32 size=3 pad=1 stride=2 dilation=2",
        "channels=16 [conv] filters=32 size=3 pad=1 activation=leaky [maxpool] size=2 stride=2",
        "channels=3 [maxpool] stride=2 [upsample] [conv] filters=32 [conv] filters=3 stride=2 [shortcut] from=0"}) {
    const Graph graph = parse_inline_cfg(std::format("[net] width=101 height=203 {}", layers));
    const std::vector<float> parameters = make_random_parameters(graph, 1);
    const std::vector<float> input = make_random_values(2 * graph.input_shape.get_element_count(), 2);
    for (const std::string& instruction_set : get_cpu_instruction_sets())
      for (const DataType precision : {DataType::f32, DataType::f16}) {
        const auto run_forward = [&](int thread_count, int expected_pair_count) {
          auto backend = make_cpu_backend(thread_count, instruction_set, precision);
          const auto is_pair = [](const PlannedOp& op) { return op.as<plan_ops::LayerPair>() != nullptr; };
          EXPECT_EQ(
              std::ranges::count_if(build_unbound_inference_plan(graph, *backend, 1).execution.get_ops(), is_pair),
              expected_pair_count)
              << layers;
          Network network(graph, parameters, std::move(backend), /*batch_size=*/2);
          network.set_input(input);
          network.forward(2);
          return std::vector(std::from_range, network.read_output());
        };
        EXPECT_TRUE(run_forward(2, /*expected_pair_count=*/1) == run_forward(5, /*expected_pair_count=*/0))
            << instruction_set << ": " << layers;
      }
  }
}

TEST(CpuShapes, InferenceWithManyChannelsMatchesTheReference) {
  for (const std::string_view input_shape : {"width=13 height=15 channels=168", "width=4 height=6 channels=280"})
    for (const int stride : {1, 2})
      expect_inference_matches_reference(
          std::format("[net] {} [conv] filters=200 size=3 pad=1 stride={} activation=mish", input_shape, stride));
}

// Only FP32 transforms the weights in chunks. 7937 channels are 31 chunks of 256, and one more channel.
TEST(CpuShapes, AWinogradChunkOfOneChannelMatchesTheReference) {
  const Graph graph =
      parse_inline_cfg("[net] width=12 height=12 channels=7937 [conv] filters=16 size=3 pad=1 activation=linear");
  const std::vector<float> parameters = make_random_parameters(graph, 1);
  const std::vector<float> input = make_random_values(graph.input_shape.get_element_count(), 2);
  const std::vector<float> expected = run_reference_forward(graph, parameters, input);
  for (const std::string& instruction_set : get_cpu_instruction_sets()) {
    Network network(graph, parameters, make_cpu_backend(2, instruction_set));
    network.set_input(input);
    network.forward();
    EXPECT_LT(compute_relative_error(network.read_output(), expected), 1e-5) << instruction_set;
  }
}

TEST(CpuShapes, GatedHeadsGiveTheCandidatesOfTheFullForwardPass) {
  constexpr std::string_view head = "[yolo] classes=80 num=3 anchors=1,1,2,2,3,3";
  for (const std::string& cfg :
       {std::format("[conv] filters=255 activation=linear {}", head),
        std::format("[conv] filters=255 activation=logistic {} new_coords=1", head),
        // The second head needs every output of the first head's convolution.
        std::format(
            "[conv] filters=255 activation=linear {0} [route] layers=0 [conv] filters=255 activation=linear {0}",
            head)}) {
    const Graph graph = parse_inline_cfg("[net] width=9 height=7 channels=64 " + cfg);
    const Index input_size = 2 * graph.input_shape.get_element_count();
    for (const std::string& instruction_set : get_cpu_instruction_sets())
      for (const auto& [thread_count, precision] : {std::pair(1, DataType::f32), {3, DataType::f16}}) {
        Network network(graph, make_random_values(graph.parameter_count, 1),
                        make_cpu_backend(thread_count, instruction_set, precision), /*batch_size=*/2);
        const auto find_attributes = [&](int input_seed, float candidate_threshold) {
          network.set_input(make_random_values(input_size, input_seed));
          network.start_forward(2, candidate_threshold);
          std::vector<float> attributes;
          for (const CandidateQuery& query : network.find_batch_candidates(.995F) | std::views::join)
            attributes.append_range(query.attributes);
          EXPECT_TRUE(network.finish_forward());
          return attributes;
        };
        const std::vector<float> expected = find_attributes(/*input_seed=*/2, /*candidate_threshold=*/0);
        ASSERT_FALSE(expected.empty());
        ASSERT_NE(find_attributes(/*input_seed=*/3, /*candidate_threshold=*/0), expected);  // overwrites the outputs
        EXPECT_EQ(find_attributes(/*input_seed=*/2, /*candidate_threshold=*/.995F), expected)
            << instruction_set << ": " << cfg;
        EXPECT_THROW(network.find_candidates(0, .5F), Error);
        EXPECT_THROW(network.read_output(), Error);
      }
  }
}

// Each remainder of the output size selects other Winograd positions for the tiles at the edges.
TEST(CpuShapes, PartialWinogradTilesMatchTheReference) {
  for (const int stride : {1, 2})
    for (int remainder = 0; remainder < 4; ++remainder)
      expect_inference_matches_reference(
          std::format("[net] width={} height={} channels=32 [conv] filters=44 size=3 pad={} stride={} activation=leaky",
                      stride * (12 + remainder), stride * (16 + (remainder + stride) % 4), remainder % 2, stride));
}

TEST(CpuShapes, GradientsWithManyChannelsMatchTheReference) {
  const Graph graph = parse_inline_cfg(
      "[net] width=19 height=16 channels=3 [conv] filters=136 activation=swish "
      "[conv] filters=152 size=3 pad=1 batch_normalize=1 activation=swish [conv] filters=136 activation=mish "
      "[conv] filters=72 size=3 pad=1 stride=2 activation=linear");
  const std::vector<float> parameters = make_random_parameters(graph, 1);
  const std::vector<float> expected = GradientHarness(graph, make_reference_backend()).compute_gradient(parameters);
  for (const auto& [precision, tolerance] : {std::pair(DataType::f32, 1e-4), {DataType::f16, 1e-2}})
    for (const BackendFactory& factory : get_optimized_backends(precision))
      EXPECT_LT(compute_relative_error(GradientHarness(graph, factory.create()).compute_gradient(parameters), expected),
                tolerance)
          << factory.name;
}

// Constant operands give the largest INT16 GEMM accumulator for a given K.
TEST(CpuShapes, Int16GemmDoesNotOverflowAtAnyInputScale) {
  const Graph graph = parse_inline_cfg("[net] width=3 height=3 channels=4096 [conv] filters=128 activation=linear");
  std::vector<float> parameters(graph.parameter_count, -1);
  std::fill_n(parameters.begin(), 128, 0);
  for (const BackendFactory& factory : get_optimized_backends(DataType::f16))
    for (const float value : {0.F, 1e-12F, 1.F, 1e12F}) {
      Network network(graph, parameters, factory.create());
      network.set_input(std::vector(graph.input_shape.get_element_count(), value));
      network.forward();
      EXPECT_THAT(std::vector(std::from_range, network.read_output()),
                  testing::Each(testing::FloatNear(-4096 * value, 20 * value)))
          << factory.name;
    }
}

}  // namespace
}  // namespace nightjar::test
