#include <gtest/gtest.h>
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"  // RapidCheck uses std::aligned_storage
#include <rapidcheck/gtest.h>
#pragma GCC diagnostic pop

#include <algorithm>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/reference/reference_backend.hpp"
#include "engine/network.hpp"
#include "graph_oracle.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

using testing::Each;

std::string generate_cfg(bool differentiable) {
  std::string cfg =
      make_random_cfg(*rc::gen::noShrink(rc::gen::resize(100, rc::gen::arbitrary<std::uint64_t>())), differentiable);
  RC_LOG(cfg);
  return cfg;
}

RC_GTEST_PROP(RandomGraphs, InferenceMatchesTheReferenceInterpreter, ()) {
  const Graph graph = parse_inline_cfg(generate_cfg(/*differentiable=*/false));
  const std::vector<float> parameters = make_random_parameters(graph, 1);
  const std::vector<float> input = make_random_values(2 * graph.input_shape.get_element_count(), 2);
  std::vector<float> expected = run_reference_forward(graph, parameters, std::span(input).first(input.size() / 2));
  expected.append_range(run_reference_forward(graph, parameters, std::span(input).last(input.size() / 2)));
  std::vector<BackendFactory> factories = get_optimized_backends();
  factories.emplace_back("reference", make_reference_backend);
  for (const BackendFactory& factory : factories) {
    Network network(graph, parameters, factory.create(), 2);
    network.set_input(input);
    network.forward();
    network.forward();  // the memory plan must not overwrite the input
    RC_LOG(factory.name);
    RC_ASSERT(compute_relative_error(network.read_output(), expected) < 1e-5);
  }
}

RC_GTEST_PROP(RandomGraphs, TrainingMatchesTheReferenceOnAllBackends, ()) {
  const Graph graph = parse_inline_cfg(generate_cfg(/*differentiable=*/false));
  const std::vector<float> parameters = make_random_parameters(graph, 1);
  GradientHarness reference(graph, make_reference_backend());
  const std::vector<float> expected = reference.compute_gradient(parameters);
  for (const BackendFactory& factory : get_optimized_backends()) {
    GradientHarness harness(graph, factory.create());
    RC_LOG(factory.name);
    RC_ASSERT(compute_relative_error(harness.compute_gradient(parameters), expected) < 1e-3);
    RC_ASSERT(compute_relative_error(harness.get_network().read_output(), reference.get_network().read_output()) <
              1e-4);
    RC_ASSERT(compute_relative_error(harness.get_network().get_parameters().read(),
                                     reference.get_network().get_parameters().read()) < 1e-5);
  }
}

RC_GTEST_PROP(RandomGraphs, GradientsMatchFiniteDifferences, ()) {
  RC_ASSERT(compute_gradcheck_error(parse_inline_cfg(generate_cfg(/*differentiable=*/true)), make_cpu_backend(2)) <
            .01);
}

TEST(BackwardPass, MatchesFiniteDifferencesForEachLayer) {
  const std::string cfg_prefix =
      "[net] width=6 height=5 channels=2 [conv] filters=4 activation=linear [conv] filters=6 activation=linear ";
  for (const std::string layer_cfg :
       {"[conv] filters=3 size=3 pad=1 activation=linear",
        "[conv] filters=3 size=3 stride=2 pad=1 batch_normalize=1 activation=logistic",
        "[conv] filters=4 size=3 pad=1 groups=2 dilation=2 activation=mish",
        "[conv] filters=6 size=3 pad=1 groups=6 stride=2 activation=swish", "[conv] filters=2 activation=leaky",
        "[conv] filters=2 batch_normalize=1 activation=relu",
        "[conv] filters=6 activation=swish [conv] filters=6 activation=swish share_index=-1",
        "[maxpool] size=2 stride=2", "[maxpool] size=3 stride=1", "[route] layers=-1,0,-1",
        "[route] layers=0,1 groups=2 group_id=1", "[shortcut] from=0 activation=mish",
        "[route] layers=0 [shortcut] from=1,0", "[upsample] stride=3 scale=2", "[dropout] probability=.5"}) {
    const Graph graph = parse_inline_cfg(cfg_prefix + layer_cfg);
    EXPECT_LT(compute_gradcheck_error(graph, make_reference_backend()), .005) << layer_cfg;
    EXPECT_LT(compute_gradcheck_error(graph, make_cpu_backend(2)), .005) << layer_cfg;
  }
}

std::string make_three_conv_cfg(std::string_view second_conv_options) {
  constexpr std::string_view conv_cfg = "[conv] filters=4 batch_normalize=1 activation=mish";
  return std::format("[net] width=4 height=4 channels=3 {0} {0} {1} {0}", conv_cfg, second_conv_options);
}

TEST(StopBackward, ValueOneFreezesTheLayerAndAllEarlierLayers) {
  const Graph graph = parse_inline_cfg(make_three_conv_cfg("stopbackward=1"));
  const std::vector<float> parameters = make_random_parameters(graph, 1);
  GradientHarness harness(graph, make_cpu_backend(1));
  const std::vector<float> gradient = harness.compute_gradient(parameters);
  const std::vector<float> parameters_after = harness.get_network().get_parameters().read();
  const Index frozen_count = graph.count_parameters_before(2);
  EXPECT_THAT(std::vector(gradient.begin(), gradient.begin() + frozen_count), Each(0));
  EXPECT_NE(gradient.back(), 0);
  // This range includes the running statistics.
  EXPECT_TRUE(std::equal(parameters_after.begin(), parameters_after.begin() + frozen_count, parameters.begin()));
  EXPECT_NE(parameters_after, parameters);
}

TEST(StopBackward, LargerValueFreezesUntilThatIteration) {
  const Graph graph = parse_inline_cfg(make_three_conv_cfg("stopbackward=50"));
  for (const int iteration : {49, 50}) {
    GradientHarness harness(graph, make_cpu_backend(1));
    harness.compute_objective(make_random_parameters(graph, 1));
    harness.get_network().backward(graph.find_last_stopped_layer(iteration));
    const std::vector<float> gradient = harness.get_network().get_grads().read();
    EXPECT_EQ(gradient[graph.count_parameters_before(2) - 1] != 0, iteration == 50);
    EXPECT_NE(gradient.back(), 0);
  }
}

TEST(TrainingNetwork, ResizesWithinThePreallocatedMemory) {
  const Graph graph = parse_inline_cfg(make_three_conv_cfg(""));
  const std::vector<Shape> input_shapes{{.c = 3, .h = 32, .w = 16}};
  TrainingNetwork network(graph, make_random_parameters(graph, 1), make_cpu_backend(1), 2, input_shapes);
  const auto get_fixed_size_bytes = [&](const Graph& fixed_graph) {
    return build_unbound_training_plan(fixed_graph, network.get_backend(), 2).activation_bytes;
  };
  EXPECT_GT(network.get_activation_bytes(), get_fixed_size_bytes(graph));
  EXPECT_EQ(network.get_activation_bytes(), get_fixed_size_bytes(graph.make_resized(16, 32)));
  network.resize(16, 32);
  EXPECT_EQ(network.get_graph().layers.back().shape, (Shape{.c = 4, .h = 32, .w = 16}));
  EXPECT_THAT(capture_error_message([&] { network.resize(64, 64); }), testing::HasSubstr("no memory was planned"));
}

/// Covers Winograd, a fused inverted residual block and a generic op.
constexpr std::string_view partial_batch_cfg =
    "[net] width=12 height=12 channels=3 [conv] filters=32 batch_normalize=1 [conv] filters=32 size=3 pad=1 "
    "[conv] filters=64 [conv] filters=64 groups=64 size=3 pad=1 [conv] filters=32 [batchnorm] [avgpool]";

TEST(Network, PartialBatchGivesTheOutputsOfTheFullBatch) {
  const Graph graph = parse_inline_cfg(partial_batch_cfg);
  const Index input_size = graph.input_shape.get_element_count();
  const std::vector<float> input = make_random_values(9 * input_size, 2);
  Network network(graph, make_random_parameters(graph, 1), make_cpu_backend(2), /*batch_size=*/9);
  network.set_input(input);
  network.forward();
  const std::vector expected(std::from_range, network.read_output());
  for (int image_count = 1; image_count < 9; ++image_count) {  // with the last images of `input`, so outputs change
    network.set_input(std::span(input).last(image_count * input_size));
    network.forward(image_count);
    EXPECT_LT(compute_relative_error(network.read_output(), std::span(expected).last(image_count * 32UZ)), 1e-5)
        << image_count;
  }
}

TEST(Network, ReloadedParametersGiveTheOutputOfANewNetwork) {
  const Graph graph = parse_inline_cfg(partial_batch_cfg);
  const auto run_partial_batch = [&](Network& network) {
    network.set_input(make_random_values(graph.input_shape.get_element_count(), 3));
    network.forward(1);
    return std::vector(std::from_range, network.read_output());
  };
  Network network(graph, make_random_parameters(graph, 1), make_cpu_backend(1), /*batch_size=*/2);
  Network new_network(graph, make_random_parameters(graph, 2), make_cpu_backend(1), /*batch_size=*/2);
  EXPECT_NE(run_partial_batch(network), run_partial_batch(new_network));
  network.load_parameters(make_random_parameters(graph, 2));
  EXPECT_EQ(run_partial_batch(network), run_partial_batch(new_network));
}

TEST(Network, HeadOutputIncludesTheActivation) {
  const Graph graph = parse_inline_cfg("[net] width=1 height=1 channels=6 [yolo] classes=1 scale_x_y=2");
  Network network(graph, std::span<const float>(), make_cpu_backend(1));
  network.set_input(std::vector<float>{100, 0, 3, -4, 0, -100});
  network.forward();
  EXPECT_THAT(std::vector(std::from_range, network.read_output()),
              testing::Pointwise(testing::FloatNear(1e-6F), {1.5F, .5F, 3.F, -4.F, .5F, 0.F}));
}

}  // namespace
}  // namespace nightjar::test
