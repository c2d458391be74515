#include <format>

#include "backend/cpu/cpu_backend.hpp"
#include "backend/reference/reference_backend.hpp"
#include "engine/inference_plan.hpp"
#include "engine/lowering.hpp"
#include "engine/passes.hpp"
#include "engine/plan_dump.hpp"
#include "engine/training_plan.hpp"
#include "support.hpp"

namespace nightjar::test {
namespace {

using testing::ElementsAre;

Graph parse_plan_layers(std::string_view layers_cfg) {
  return parse_inline_cfg(std::format("[net] width=4 height=2 channels=8 {}", layers_cfg));
}

template <class Kind>
std::vector<int> list_op_layers(const ExecutionPlan& plan) {
  std::vector<int> layers;
  for (const PlannedOp& op : plan.get_ops())
    if (op.as<Kind>()) layers.push_back(op.layer);
  return layers;
}

TensorRef add_one_kib_tensor(ExecutionPlan& plan) { return plan.add_tensor({.c = 256, .h = 1, .w = 1}, DataType::f32); }

/// The unfused FP16 ops of a graph of convolutions, routes, shortcuts and heads.
struct HalfPlan {
  explicit HalfPlan(std::string_view layers_cfg) : graph(parse_plan_layers(layers_cfg)) {
    for (int layer = 0; layer < graph.size(); ++layer) {
      const Layer& node = graph.layers[layer];
      if (node.as<Conv>())
        plan.add_op(layer,
                    plan_ops::FoldedConv{
                        .layer = layer, .input = lowering.get_input(layer), .output = lowering.create_output(layer)});
      if (node.as<Route>()) lowering.lower_route(layer, *node.as<Route>());
      if (node.as<Shortcut>()) lowering.emit_input_sum(layer, Activation::linear, lowering.create_output(layer));
      if (node.as<DetectionHead>()) lowering.lower_head(layer);
    }
  }

  [[nodiscard]] std::vector<int> list_fp32_layers() const {
    std::vector<int> layers;
    for (int layer = network_input; layer < graph.size(); ++layer)
      if (plan.get_tensor(lowering.get_output(layer)).dtype == DataType::f32) layers.push_back(layer);
    return layers;
  }

  Graph graph;
  ExecutionPlan plan{1};
  Lowering lowering{graph, DataType::f16, plan};
};

TEST(DtypeSelection, PromotesHeadInputsTheLastLayerAndRequestedLayers) {
  HalfPlan lowered("[conv] [conv] [conv] filters=6 [yolo] classes=1 [route] layers=0 [conv] [conv]");
  select_dtypes(lowered.plan, lowered.graph, {1});
  EXPECT_THAT(lowered.list_fp32_layers(), ElementsAre(1, 2, 3, 6));
}

TEST(ResidualFusion, MovesTheSumAndItsActivationIntoTheEpilogue) {
  const Graph graph =
      parse_plan_layers("[conv] filters=8 [conv] filters=8 [dropout] [shortcut] from=0 activation=mish");
  InferencePlan plan = build_unbound_inference_plan(graph, *make_reference_backend(), 1);
  ASSERT_EQ(plan.execution.get_op_count(), 2);
  const std::vector<plan_ops::FoldedConv*> convs = plan.list_convs();
  EXPECT_EQ(convs[1]->residual, convs[0]->output);
  EXPECT_EQ(convs[1]->output, plan.output);
  EXPECT_EQ(convs[1]->epilogue.post_activation, Activation::mish);
}

TEST(ResidualFusion, SkipsAConvolutionWithAnotherReader) {
  HalfPlan lowered("[conv] [conv] [shortcut] from=0 [conv] [shortcut] from=1");
  fuse_residuals(lowered.plan, lowered.graph);
  EXPECT_THAT(list_op_layers<plan_ops::AddActivate>(lowered.plan), ElementsAre(2));
}

TEST(ResidualFusion, KeepsThePromotionOfTheConvolution) {
  HalfPlan lowered("[conv] [conv] [shortcut] from=0 [conv] [conv]");
  select_dtypes(lowered.plan, lowered.graph, {1});
  fuse_residuals(lowered.plan, lowered.graph);
  EXPECT_THAT(lowered.list_fp32_layers(), ElementsAre(1, 2, 4));
}

TEST(ResidualFusion, FusesOnlyLinearShortcutsInTraining) {
  const Graph graph = parse_plan_layers("[conv] [conv] [shortcut] from=0 [conv] [shortcut] from=2 activation=leaky");
  TrainingPlan plan = build_unbound_training_plan(graph, *make_reference_backend(), 1);
  plan.execution.get_ops().resize(plan.forward_op_count);
  EXPECT_THAT(list_op_layers<plan_ops::AddActivate>(plan.execution), ElementsAre(4));
}

constexpr std::string_view inverted_residual_cfg =
    "[conv] filters=16 [conv] filters=16 groups=16 size=3 pad=1 [conv] filters=8 ";

TEST(BlockFusion, FusesABlockAndAllocatesNoIntermediateTensor) {
  const Graph graph = parse_plan_layers(inverted_residual_cfg);
  InferencePlan plan = build_unbound_inference_plan(graph, *make_cpu_backend(1), 1);
  ASSERT_EQ(plan.execution.get_op_count(), 1);
  EXPECT_EQ(plan.list_convs().size(), 3);
  EXPECT_EQ(plan.activation_bytes, 2 * graph.input_shape.get_element_count() * sizeof(float));
  EXPECT_EQ(build_unbound_inference_plan(graph, *make_reference_backend(), 1).execution.get_op_count(), 3);
}

TEST(BlockFusion, ExcludesAnExpansionWithAnotherReader) {
  const Graph graph = parse_plan_layers(std::format("{} [route] layers=0,2", inverted_residual_cfg));
  const InferencePlan plan = build_unbound_inference_plan(graph, *make_cpu_backend(1), 1);
  EXPECT_THAT(list_op_layers<plan_ops::FoldedConv>(plan.execution), ElementsAre(0));
  EXPECT_THAT(list_op_layers<plan_ops::InvertedResidual>(plan.execution), ElementsAre(1));
}

TEST(PairFusion, AllocatesNoIntermediateTensorUnlessAnotherLayerReadsIt) {
  const std::string cfg =
      "[net] width=256 height=256 channels=3 [conv] filters=16 size=3 pad=1 [maxpool] size=2 stride=2";
  const InferencePlan fused = build_unbound_inference_plan(parse_inline_cfg(cfg), *make_cpu_backend(1), 1);
  EXPECT_THAT(list_op_layers<plan_ops::LayerPair>(fused.execution), ElementsAre(0));
  EXPECT_EQ(fused.activation_bytes, sizeof(float) * (256 * 256 * 3 + 128 * 128 * 16));
  const InferencePlan separate =
      build_unbound_inference_plan(parse_inline_cfg(cfg + " [route] layers=0"), *make_cpu_backend(1), 1);
  EXPECT_THAT(list_op_layers<plan_ops::LayerPair>(separate.execution), testing::IsEmpty());
}

TEST(CopyElimination, ConcatenatesEachTensorInPlaceOnce) {
  HalfPlan lowered("[conv] filters=2 [conv] filters=3 [route] layers=0,1 [conv] [route] layers=3,1");
  eliminate_copies(lowered.plan);
  EXPECT_EQ(lowered.plan.resolve_to_root(lowered.lowering.get_output(1)), lowered.lowering.get_output(2).slice(2, 3));
  EXPECT_THAT(list_op_layers<plan_ops::ConcatCopy>(lowered.plan), ElementsAre(4));
}

TEST(CopyElimination, KeepsCopiesThatConvertTheDtype) {
  HalfPlan lowered(
      "[conv] filters=6 [conv] filters=6 [yolo] classes=1 [route] layers=0 [yolo] classes=1 [route] layers=0,1 [conv]");
  select_dtypes(lowered.plan, lowered.graph);
  eliminate_copies(lowered.plan);
  EXPECT_THAT(list_op_layers<plan_ops::Cast>(lowered.plan), ElementsAre(4));
  EXPECT_THAT(list_op_layers<plan_ops::ConcatCopy>(lowered.plan), ElementsAre(5));
}

TEST(StreamAssignment, JoinsInOrderAndBeforeAnOperandIsOverwritten) {
  ExecutionPlan plan(1, {.side_stream_join_delay = 5});
  const TensorRef input = add_one_kib_tensor(plan);
  const TensorRef overwritten_grad = add_one_kib_tensor(plan);
  const TensorRef other_grad = add_one_kib_tensor(plan);
  plan.add_op(0, plan_ops::ConvWgrad{.input = input, .grad_output = other_grad});
  plan.add_op(0, plan_ops::ConvWgrad{.input = input, .grad_output = overwritten_grad});
  plan.add_op(0, plan_ops::ConvWgrad{.input = input, .grad_output = other_grad});
  plan.add_op(0, plan_ops::AddActivate{.a = input, .output = overwritten_grad});
  assign_streams(plan);
  const auto match_schedule = [](PlannedOp::Stream stream, int join_delay) {
    return testing::AllOf(testing::Field(&PlannedOp::stream, stream),
                          testing::Field(&PlannedOp::join_delay, join_delay));
  };
  using enum PlannedOp::Stream;
  EXPECT_THAT(plan.get_ops(), ElementsAre(match_schedule(side, 2), match_schedule(side, 1), match_schedule(side, 5),
                                          match_schedule(main, 0)));
}

TEST(MemoryPlanning, ReusesMemoryOfDeadTensors) {
  ExecutionPlan plan(1);
  TensorRef input = add_one_kib_tensor(plan);
  for (int layer = 0; layer < 10; ++layer) {
    const TensorRef output = add_one_kib_tensor(plan);
    plan.add_op(layer, plan_ops::AddActivate{.a = input, .output = output});
    input = output;
  }
  EXPECT_EQ(plan_memory(plan), 2048);
}

TEST(MemoryPlanning, KeepsSideStreamOperandsUntilTheJoin) {
  for (const auto& [join_delay, expected_bytes] : {std::pair(0, 2048UZ), {1, 3072UZ}}) {
    ExecutionPlan plan(1, {.side_stream_join_delay = join_delay});
    plan.add_op(0, plan_ops::ConvWgrad{.input = add_one_kib_tensor(plan), .grad_output = add_one_kib_tensor(plan)});
    plan.add_op(0, plan_ops::AddActivate{.output = add_one_kib_tensor(plan)});
    assign_streams(plan);
    EXPECT_EQ(plan_memory(plan), expected_bytes);
  }
}

TEST(PlanDump, ListsEachOpWithItsOperandsAndStream) {
  const Graph graph = parse_plan_layers("[conv] filters=8");
  ExecutionPlan plan(2, {.side_stream_join_delay = 9});
  const TensorRef input = plan.add_tensor(graph.input_shape, DataType::f32);
  const TensorRef grad = plan.add_tensor(graph.input_shape, DataType::f16);
  plan.add_op(0, plan_ops::ConvWgrad{.input = input, .grad_output = grad});
  plan.add_op(0, plan_ops::Generic{.op = generic_ops::ReduceSum{},
                                   .a = grad.slice(2, 3),
                                   .output = input.slice(0, 3),
                                   .write_mode = WriteMode::accumulate});
  plan.add_op(0, plan_ops::ConvWgrad{.input = input, .grad_output = grad});
  plan.add_op(0, plan_ops::AddActivate{.output = plan.add_tensor({.c = 1, .h = 1, .w = 1}, DataType::f32)});
  assign_streams(plan);
  plan_memory(plan);
  EXPECT_EQ(format_plan(plan, graph),
            "   op layer  stream  name                 inputs -> outputs\n"
            "    0     0  side    conv_wgrad           "
            "input=f32[2,2,4,8]@0 grad_output=f16[2,2,4,8]@512 -> (joined after op 0)\n"
            "    1     0  main    reduce_sum           "
            "a=f16[2,2,4,3]@516 output=f32[2,2,4,3]@0 -> output=f32[2,2,4,3]@0\n"
            "    2     0  side    conv_wgrad           "
            "input=f32[2,2,4,8]@0 grad_output=f16[2,2,4,8]@512 -> (joined after op 3)\n"
            "    3     0  main    add_activate         -> output=f32[2,1,1,1]@768\n");
}

}  // namespace
}  // namespace nightjar::test
