#include <numeric>

#include "engine/passes.hpp"

namespace nightjar {
namespace {

/// A partition of the buffers into groups that must have one encoding, because ops move elements between them
/// unchanged.
class BufferGroups {
 public:
  struct Group {
    bool has_int8_writer = false, needs_fp32 = false;
    ValueRange range;

    [[nodiscard]] bool is_quantized() const { return has_int8_writer && !needs_fp32; }
  };

  explicit BufferGroups(const ExecutionPlan& plan, int buffer_count)
      : plan_(plan), parents_(buffer_count), groups_(buffer_count) {
    std::ranges::iota(parents_, 0);
  }

  Group& get_group(TensorRef ref) { return groups_[find_root(ref)]; }
  /// Must precede all changes to the groups.
  void merge(TensorRef a, TensorRef b) { parents_[find_root(a)] = find_root(b); }

 private:
  [[nodiscard]] int find_root(TensorRef ref) const {
    int index = plan_.resolve_to_root(ref).buffer_index;
    while (parents_[index] != index) index = parents_[index];
    return index;
  }

  const ExecutionPlan& plan_;
  std::vector<int> parents_;
  std::vector<Group> groups_;
};

/// Whether each element of the op's output is an element of its input.
bool only_moves_elements(const PlannedOp& op) {
  const auto* upsample = op.as<plan_ops::UpsampleForward>();
  return op.as<plan_ops::MaxPoolForward>() || op.as<plan_ops::ConcatCopy>() || (upsample && upsample->scale == 1);
}

class PlanQuantizer {
 public:
  PlanQuantizer(ExecutionPlan& plan, const Graph& graph, const Calibration& calibration)
      : plan_(plan),
        graph_(graph),
        calibration_(calibration),
        groups_(plan, static_cast<int>(plan.get_buffers().size())) {}

  void run() {
    select_encodings();
    std::vector<PlannedOp> result;
    for (PlannedOp& op : plan_.get_ops()) {
      if (is_int8_conv(op)) quantize_conv(std::get<plan_ops::FoldedConv>(op.op), result);
      result.push_back(std::move(op));
    }
    plan_.get_ops() = std::move(result);
  }

 private:
  [[nodiscard]] bool is_int8_conv(const PlannedOp& op) const {
    const auto* conv = op.as<plan_ops::FoldedConv>();
    return conv && calibration_.is_int8_conv(graph_, conv->layer) &&
           is_piecewise_linear(conv->epilogue.post_activation);
  }

  void select_encodings() {
    for (const PlannedOp& op : plan_.get_ops())
      if (only_moves_elements(op)) groups_.merge(op.get_operands().front().ref, op.get_operands().back().ref);
    for (const PlannedOp& op : plan_.get_ops())
      if (is_int8_conv(op)) {
        const TensorRef output = op.as<plan_ops::FoldedConv>()->output;
        const auto range = plan_.get_buffer(output).layer.and_then(
            [&](int layer) { return calibration_.find_output_range(graph_, layer); });
        BufferGroups::Group& group = groups_.get_group(output);
        group.has_int8_writer = true;
        group.needs_fp32 |= !range;
        group.range = group.range.unite_with(range.value_or(ValueRange()));
      } else if (!only_moves_elements(op)) {
        for (const plan_ops::Operand& operand : op.get_operands()) groups_.get_group(operand.ref).needs_fp32 = true;
      }
    const std::span buffers = plan_.get_buffers();
    for (int index = 0; index < std::ssize(buffers); ++index)
      groups_.get_group({.buffer_index = index}).needs_fp32 |= buffers[index].is_input || buffers[index].is_output;
    for (int index = 0; index < std::ssize(buffers); ++index)
      if (groups_.get_group({.buffer_index = index}).is_quantized()) buffers[index].dtype = DataType::u8;
  }

  /// Sets the encodings of `conv`. If its input is f32, it reads a quantized copy, whose op is appended to `ops`.
  void quantize_conv(plan_ops::FoldedConv& conv, std::vector<PlannedOp>& ops) {
    const auto get_quantization = [&](TensorRef ref) {
      return ref ? Quantization::from_range(groups_.get_group(ref).range) : Quantization();
    };
    ConvQuantization quantization{.input = get_quantization(conv.input),
                                  .residual = get_quantization(conv.residual),
                                  .output = get_quantization(conv.output)};
    if (!groups_.get_group(conv.input).is_quantized()) {
      const int input_layer = graph_.layers[conv.layer].inputs[0];
      quantization.input = Quantization::from_range(calibration_.get_input_range(graph_, conv.layer));
      TensorRef& copy = quantized_copies_[input_layer];
      if (!copy) {
        copy = plan_.add_tensor(graph_.get_shape(input_layer), DataType::u8);
        ops.push_back(
            {.layer = conv.layer,
             .op = plan_ops::Quantize{.quantization = quantization.input, .input = conv.input, .output = copy}});
      }
      conv.input = copy;
    }
    conv.quantization = quantization;
  }

  ExecutionPlan& plan_;
  const Graph& graph_;
  const Calibration& calibration_;
  BufferGroups groups_;
  std::map<int, TensorRef> quantized_copies_;  // keyed by layer
};

}  // namespace

void quantize_to_int8(ExecutionPlan& plan, const Graph& graph, const Calibration& calibration) {
  PlanQuantizer(plan, graph, calibration).run();
}

}  // namespace nightjar
