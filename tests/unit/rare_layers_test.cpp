#include <numeric>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/reference/reference_backend.hpp"
#include "benchmark/synthetic_trainer.hpp"
#include "detect/classify.hpp"
#include "engine/network.hpp"
#include "graph_oracle.hpp"
#include "model/weights.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

using testing::FloatNear;
using testing::Pointwise;

std::vector<float> run_inference(const Graph& graph, std::span<const float> parameters, std::span<const float> input,
                                 std::unique_ptr<Backend> backend = make_cpu_backend(1)) {
  Network network(graph, parameters, std::move(backend));
  network.set_input(input);
  network.forward();
  return {std::from_range, network.read_output()};
}

void expect_backends_agree(const std::string& cfg) {
  const Graph graph = parse_inline_cfg(cfg);
  const std::vector<float> parameters = make_random_parameters(graph, 1);
  const std::vector<float> input = make_random_values(graph.input_shape.get_element_count(), 1);
  const std::vector<float> expected_gradient =
      GradientHarness(graph, make_reference_backend()).compute_gradient(parameters);
  for (const BackendFactory& factory : get_optimized_backends()) {
    EXPECT_LT(compute_relative_error(GradientHarness(graph, factory.create()).compute_gradient(parameters),
                                     expected_gradient),
              1e-4)
        << cfg << factory.name;
    EXPECT_LT(compute_relative_error(run_inference(graph, parameters, input, factory.create()),
                                     run_inference(graph, parameters, input, make_reference_backend())),
              1e-5)
        << cfg << factory.name;
  }
}

TEST(RareLayers, PassGradcheckAndMatchTheReferenceOnAllBackends) {
  for (const std::string& cfg : get_rare_layer_cfgs()) {
    EXPECT_LT(compute_gradcheck_error(parse_inline_cfg(cfg), make_cpu_backend(2)), .01) << cfg;
    expect_backends_agree(cfg);
  }
}

// The reference outputs recorded from Darknet cover the other layer types.
TEST(RareLayers, ComputeTheExpectedOutputs) {
  const std::vector<float> input{1, 2, 3, 4, 5, 6, 7, 8};
  const auto expect_output = [&](const std::string& layers, const std::vector<float>& parameters,
                                 const std::vector<float>& expected) {
    EXPECT_THAT(run_inference(parse_inline_cfg("[net] width=4 height=2 channels=1 " + layers), parameters, input),
                Pointwise(FloatNear(1e-4F), expected))
        << layers;
  };
  expect_output("[conv] stride_x=2 activation=linear", {0, 1}, {1, 3, 5, 7});
  expect_output("[maxpool] size=2 stride_y=2 padding=0", {}, {6, 7, 8});
  expect_output("[upsample] stride=-2", {}, {14, 22});
  expect_output("[dropout] [maxpool] stride=2 [shortcut] from=0", {}, {7, 11});
  expect_output("[dropout] [maxpool] stride=2 [route] layers=0 [shortcut] from=1", {}, {7, 2, 11, 4, 5, 6, 7, 8});
  expect_output("[reorg3d] stride=2", {}, {1, 3, 2, 4, 5, 7, 6, 8});
  expect_output("[reorg3d] stride=2 [reorg] stride=2 reverse=1", {}, input);
  expect_output("[crop] crop_width=2 crop_height=1", {}, {3, 5});
  expect_output("[conv] activation=stair", {-.5F, 1}, {0, .5F, 1, 1.5F, 2, 2.5F, 3, 3.5F});
  expect_output("[conv] activation=relu6", {-1.5F, 1}, {0, .5F, 1.5F, 2.5F, 3.5F, 4.5F, 5.5F, 6});
  expect_output("[avgpool] [batchnorm]", {1, 2, .5F, 4}, {5});
  expect_output("[avgpool] [connected] batch_normalize=1 activation=linear", {1, 2, 3, 5, 4}, {7});
  expect_output("[avgpool] [implicit] filters=1 [scale_channels] from=0", {2}, {9});
  expect_output("[avgpool] [conv] filters=2 activation=normalize_channels", {0, 0, 1, 3}, {.25F, .75F});
  expect_output("[maxpool] stride=2 [softmax] temperature=2 [cost]", {}, {.26894F, .73106F});
}

TEST(RareLayers, AllReorgVariantsMatchTheReference) {
  for (const std::string_view section : {"[reorg]", "[reorg3d]", "[reorg] reverse=1", "[reorg3d] reverse=1"})
    for (const auto& [stride, filters] : {std::pair(2, 64), {2, 48}, {3, 81}})
      expect_backends_agree(
          std::format("[net] width=18 height=6 channels=2 [conv] filters={} {} stride={}", filters, section, stride));
}

TEST(RareLayers, DropBlockDropsAtMostOneBlockPerChannelAndPreservesTheMean) {
  const Graph graph = parse_inline_cfg(
      "[net] width=10 height=10 channels=500 max_batches=100 [dropout] dropblock=1 dropblock_size_abs=4 "
      "probability=.1");
  TrainingNetwork network(graph, {}, make_cpu_backend(1), 1);
  network.set_input(0, ImageView::from_chw(std::vector(50'000, 1.F).data(), 10, 10, 500), {});
  network.forward(1, 0);
  EXPECT_THAT(network.read_output(), testing::Each(1));
  network.forward(1, 85);
  const std::vector<float> output = network.read_output();
  for (auto channel_begin = output.begin(); channel_begin != output.end(); channel_begin += 100)
    EXPECT_THAT(std::count(channel_begin, channel_begin + 100, 0), testing::AnyOf(0, 16));
  EXPECT_GT(std::ranges::count(output, 0), 3000);
  EXPECT_NEAR(std::reduce(output.begin(), output.end(), 0.) / 50'000, 1, .01);
}

TEST(Classifier, GradientsAndLossesMatchDarknet) {
  const Graph graph = parse_inline_cfg(
      "[net] width=1 height=1 channels=1 [conv] filters=2 activation=linear [softmax] [cost] scale=.5");
  TrainingNetwork network(graph, std::vector{0.F, std::log(3.F), 0.F, 0.F}, make_cpu_backend(1), 1);
  const float pixel = 2;
  network.set_input(0, ImageView::from_chw(&pixel, 1, 1, 1), {}, std::vector{ClassTarget{}});
  network.forward(0);
  network.backward();
  EXPECT_THAT(network.get_grads().read(), Pointwise(FloatNear(1e-6F), {1.125F, -1.125F, 2.25F, -2.25F}));
  const std::vector<HeadLoss> losses = network.read_losses();
  EXPECT_FLOAT_EQ(losses.at(0).compute_reported_loss(graph.layers[1]), std::log(4.F));
  EXPECT_FLOAT_EQ(losses.at(1).compute_reported_loss(graph.layers[2]), 1.125F);
}

TEST(Classifier, CenterCropsTheInput) {
  Network network(parse_inline_cfg("[net] width=2 height=2 channels=1 [cost]"), std::span<const float>(),
                  make_cpu_backend(1));
  const std::array pixels{1.F, 2.F, 3.F, 4.F, 5.F, 6.F, 7.F, 8.F};
  const auto get_network_input = [&](int w, int h) {
    return std::vector(std::from_range, classify(network, ImageView::from_chw(pixels.data(), w, h, 1)));
  };
  EXPECT_THAT(get_network_input(4, 2), testing::ElementsAre(2, 3, 6, 7));
  EXPECT_THAT(get_network_input(2, 4), testing::ElementsAre(3, 4, 5, 6));
}

TEST(LayerOptions, DontloadSkipsArraysAndFlippedTransposesWeights) {
  const TemporaryDirectory directory;
  const Path path = directory.get_path() / "a.weights";
  const Graph graph = parse_inline_cfg(
      "[net] width=1 height=1 channels=1 [conv] dontload=1 [conv] batch_normalize=1 dontloadscales=1 [conv]");
  write_weights(path, std::array{5.F, 6.F, 7.F, 8.F}, 9);
  const Weights backbone = read_weights_or_backbone(graph, path, 1);
  EXPECT_THAT(std::span(backbone.values).subspan(2), testing::ElementsAre(5, 1, 0, 1, 6, 7, 8));
  EXPECT_THAT(backbone.unloaded_layers, testing::ElementsAre(0));
  write_weights(path, make_random_values(9, 1), 9);
  EXPECT_EQ(read_weights_or_backbone(graph, path, 1).values, make_random_values(9, 1));

  const Graph flipped_graph = parse_inline_cfg("[net] width=1 height=1 channels=3 [conv] filters=2 flipped=1 cbn=1");
  write_weights(path, std::array{0.F, 0.F, 1.F, 2.F, 3.F, 4.F, 5.F, 6.F}, 0);
  EXPECT_THAT(read_weights(flipped_graph, path).values, testing::ElementsAre(0, 0, 1, 3, 5, 2, 4, 6));
  EXPECT_THAT(open_weights(flipped_graph, path)(0, *flipped_graph.find_parameter_offsets(0)),
              testing::ElementsAre(0, 0, 1, 3, 5, 2, 4, 6));
}

TEST(LayerOptions, FreezeOrClipTheWeights) {
  const auto describe_update = [](std::string_view layer_option) {
    const Graph graph = parse_inline_cfg(
        std::format("[net] width=4 height=4 channels=3 burn_in=5 [conv] filters=2 batch_normalize=1 {} "
                    "[connected] output=3 activation=linear [softmax]",
                    layer_option));
    const std::vector<float> parameters_before = make_initial_weights(graph, 1).values;
    SyntheticTrainer trainer(graph, parameters_before, make_cpu_backend(1), 2);
    trainer.run_step(.1F);
    const std::vector<float> parameters_after = trainer.get_network().get_parameters().read();
    const Index weight_index = graph.find_parameter_offsets(0)->weights;
    return std::format("{} {}", parameters_after[0] == parameters_before[0] ? "frozen" : "updated",
                       parameters_after[weight_index] == parameters_before[weight_index] ? "frozen"
                       : std::abs(parameters_after[weight_index]) == .001F               ? "clipped"
                                                                                         : "updated");
  };
  EXPECT_EQ(describe_update(""), "updated updated");
  EXPECT_EQ(describe_update("clip=.001"), "updated clipped");
  EXPECT_EQ(describe_update("train_only_bn=1"), "updated frozen");
  for (const std::string_view layer_option : {"dont_update=1", "onlyforward=1", "burnin_update=1"})
    EXPECT_EQ(describe_update(layer_option), "frozen frozen");
}

TEST(HostBackends, RejectTensorsThatAreNotF32) {
  float storage = 0;
  const Tensor tensor{.data = &storage, .dtype = DataType::f16, .n = 1, .h = 1, .w = 1, .c = 1, .pixel_stride = 1};
  for (const auto& backend : {make_cpu_backend(1), make_reference_backend()}) {
    EXPECT_THROW(backend->add_activate({}, {}, Activation::linear, tensor), std::logic_error);
    EXPECT_THROW(backend->conv_forward({}, &storage, tensor, tensor), std::logic_error);
    EXPECT_THROW(backend->download_nchw(tensor, std::span(&storage, 1)), std::logic_error);
    EXPECT_THROW(
        backend->apply_generic_op(generic_ops::Multiply{}, {.a = tensor, .output = tensor}, WriteMode::overwrite),
        std::logic_error);
  }
}

}  // namespace
}  // namespace nightjar::test
