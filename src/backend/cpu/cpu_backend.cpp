// Dispatches each op to a kernel by its shape, and selects the Highway target by the CPU's features.

#include "backend/cpu/cpu_backend.hpp"

#include <algorithm>
#include <ranges>

#include "backend/cpu/prelude.hpp"
#include "base/error.hpp"
#include "base/plural.hpp"
#include "base/text.hpp"

#ifndef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/cpu_backend.cpp"
#endif
#include <hwy/foreach_target.h>

#include "backend/cpu/int8-inl.hpp"

HWY_BEFORE_NAMESPACE();
namespace nightjar::cpu::HWY_NAMESPACE {
namespace {

namespace kernels = nightjar::cpu::HWY_NAMESPACE;

CpuConvAlgorithm choose_algorithm(const ConvProblem& conv) {
  if (conv.is_depthwise()) return get_depthwise_algorithm();
  return find_winograd_algorithm(conv).value_or(get_gemm_conv_algorithm());
}

class PackedConv final : public CpuInferenceConv {
 public:
  PackedConv(CpuContext& context, const ConvProblem& conv, const FoldedConvParams& host_params, Epilogue epilogue)
      : context_(&context), conv_(conv), epilogue_(epilogue), algorithm_(choose_algorithm(conv)) {
    const Index bias_floats = round_up(conv.output.c, cache_line_floats);
    biases_ = storage_->reserve<float>(bias_floats + algorithm_.get_packed_floats(conv));
    packed_weights_ = biases_ + bias_floats;
    std::fill(std::ranges::copy(host_params.biases, biases_).out, packed_weights_, 0.F);
    algorithm_.pack_weights(context, conv,
                            WeightView::make_forward(conv, host_params.weights.data(), host_params.scales.data()),
                            packed_weights_);
  }

  void run(const Tensor& input, const Tensor& residual, const Tensor& output) override {
    FusedStage stage = make_stage(this);
    bind_tensors(stage, input, stage, residual, output);
    algorithm_.run(*context_, stage.conv, packed_weights_, stage.epilogue);
  }

  void run_gated(const Tensor& input, const Tensor& output, const OutputGate& gate) override {
    if (!is_gating_profitable(conv_, gate)) return run(input, {}, output);
    FusedStage stage = make_stage(this);
    bind_tensors(stage, input, stage, {}, output);
    run_gated_conv(*context_, stage.conv, packed_weights_, stage.epilogue, gate);
  }

  [[nodiscard]] std::unique_ptr<InferenceConv> clone(CpuContext& context) const override {
    auto copy = std::make_unique<PackedConv>(*this);
    copy->context_ = &context;
    return copy;
  }

  static void run_fused_block(const InvertedResidualBlock& block, const Tensor& input, const Tensor& residual,
                              const Tensor& output) {
    FusedStage expand = make_stage(block.expand);
    FusedStage depthwise = make_stage(block.depthwise);
    FusedStage project = make_stage(block.project);
    bind_tensors(block.expand ? expand : depthwise, input, block.project ? project : depthwise, residual, output);
    depthwise.conv.output.n = input.n;  // a partial batch has fewer images than the kernels were created for
    run_inverted_residual_block(*dynamic_cast<PackedConv&>(*block.depthwise).context_, expand, depthwise, project);
  }

  static void run_fused_pair(const LayerPair& pair, const Tensor& input, const Tensor& residual, const Tensor& output) {
    FusedStage first = make_stage(pair.first);
    FusedStage second = make_stage(pair.second);
    if (!pair.second) second.conv = {.geometry = {.window = pair.pool_window}, .input = first.conv.output};
    bind_tensors(first, input, second, residual, output);
    run_layer_pair(*dynamic_cast<PackedConv&>(*pair.first).context_, first, second);
  }

 private:
  static FusedStage make_stage(const InferenceConv* inference_conv) {
    const auto* packed_conv = dynamic_cast<const PackedConv*>(inference_conv);
    if (!packed_conv) return {};
    return {.conv = packed_conv->conv_,
            .packed_weights = packed_conv->packed_weights_,
            .epilogue = {.biases = packed_conv->biases_, .activations = packed_conv->epilogue_},
            .algorithm = packed_conv->algorithm_};
  }

  static void bind_tensors(FusedStage& first, const Tensor& input, FusedStage& last, const FloatTensor& residual,
                           const Tensor& output) {
    first.conv.input = input;
    last.conv.output = output;
    last.epilogue.residual = residual.at(0);
    last.epilogue.residual_stride = residual.pixel_stride;
  }

  CpuContext* context_;
  ConvProblem conv_;
  Epilogue epilogue_;
  CpuConvAlgorithm algorithm_;
  std::shared_ptr<CpuScratchBuffer> storage_ = std::make_shared<CpuScratchBuffer>();
  float *biases_, *packed_weights_;
};

#if HWY_TARGET != HWY_SCALAR
class CpuInt8Kernels final : public Int8Kernels {
 public:
  explicit CpuInt8Kernels(CpuContext& context) : context_(context) {}

  std::unique_ptr<InferenceConv> create_int8_conv(const ConvGeometry& geometry, const FoldedConvParams& host_params,
                                                  Epilogue epilogue, const ConvQuantization& quantization,
                                                  const Tensor& input, const Tensor& output) override {
    return kernels::create_int8_conv(
        context_,
        {.window = geometry.window, .input = input, .output = output, .padding_value = quantization.input.quantize(0)},
        host_params, epilogue, quantization);
  }

  void quantize(Quantization quantization, const Tensor& input, const Tensor& output) override {
    kernels::quantize(context_, quantization, input, output);
  }

 private:
  CpuContext& context_;
};

std::unique_ptr<Int8Kernels> create_int8_kernels(CpuContext& context) {
  return std::make_unique<CpuInt8Kernels>(context);
}
#else
std::unique_ptr<Int8Kernels> create_int8_kernels(CpuContext& /*context*/) { return nullptr; }
#endif

/// `precision` is the narrowest type whose rounding error the caller accepts.
Arithmetic choose_arithmetic(DataType precision) {
  switch (precision) {
    case DataType::f32: break;
    case DataType::f16: return has_fast_int16() ? Arithmetic::int16 : Arithmetic::fp32;
    case DataType::u8: return Arithmetic::int8;
  }
  return Arithmetic::fp32;
}

std::string_view describe_arithmetic(DataType precision) {
  switch (precision) {
    case DataType::f32: break;
    case DataType::f16: return has_fast_int16() ? "int16 GEMM" : "float32 (int16 is no faster on this CPU)";
    case DataType::u8: return "int8";
  }
  return "float32";
}

class CpuBackend final : public HostBackend, public ReplicaFactory {
 public:
  CpuBackend(int thread_count, std::string_view instruction_set, DataType precision)
      : HostBackend(thread_count, choose_arithmetic(precision)),
        context_(get_thread_pool()),
        int8_kernels_(create_int8_kernels(context_)),
        use_int16_(precision != DataType::f32 && has_fast_int16()),
        instruction_set_(instruction_set),
        precision_(precision) {
    if (precision == DataType::u8 && !int8_kernels_)
      throw Error("precision int8 needs SSE4 or NEON, but the instruction set is '{}'", instruction_set);
  }

  Int8Kernels* get_int8_kernels() override { return int8_kernels_.get(); }
  ReplicaFactory* get_replica_factory() override { return this; }
  [[nodiscard]] std::string get_description() const override {
    return format_text("CPU ({}, {}), {}", instruction_set_, format_count(get_thread_count(), "thread"),
                       describe_arithmetic(precision_));
  }
  [[nodiscard]] PlanOptions get_plan_options() const override {
    return {.run_fused_block = PackedConv::run_fused_block,
            .should_fuse_pair = std::bind_back(should_fuse_pair, get_thread_count()),
            .run_fused_pair = PackedConv::run_fused_pair};
  }
  double get_peak_flops() override { return measure_peak_flops(context_, use_int16_); }

  [[nodiscard]] int get_thread_count() const override { return context_.get_thread_count(); }

  [[nodiscard]] std::unique_ptr<Backend> create_replica_backend(int thread_count) const override {
    return std::make_unique<CpuBackend>(thread_count, instruction_set_, precision_);
  }

  std::unique_ptr<InferenceConv> create_replica_conv(const InferenceConv& conv) override {
    return dynamic_cast<const CpuInferenceConv&>(conv).clone(context_);
  }

  void render_samples(const AugmentationBatch& host_batch, const Tensor& output) override {
    kernels::render_samples(context_, host_batch, output);
  }

  std::unique_ptr<InferenceConv> create_inference_conv(const ConvGeometry& geometry,
                                                       const FoldedConvParams& host_params, Epilogue epilogue,
                                                       const Tensor& input, const Tensor& output) override {
    return std::make_unique<PackedConv>(context_, make_problem(geometry, input, output), host_params, epilogue);
  }

  void conv_forward(const ConvGeometry& geometry, const float* weights, const Tensor& input,
                    const Tensor& output) override {
    const ConvProblem problem = make_problem(geometry, input, output);
    pack_and_run(problem, WeightView::make_forward(problem, weights, nullptr), {});
  }

  void conv_dgrad(const ConvGeometry& geometry, const float* weights, const Tensor& grad_output,
                  const Tensor& grad_input, WriteMode write_mode) override {
    const ConvProblem problem = make_problem(geometry, grad_input, grad_output);
    if (geometry.window.stride == 1) {
      // Stride-1 dgrad is a forward convolution of grad_output with the flipped weights.
      ConvProblem dgrad_problem = make_problem(geometry, grad_output, grad_input);
      Window& window = dgrad_problem.geometry.window;
      window.pad_begin = (window.size - 1) * window.dilation - window.pad_begin;
      pack_and_run(dgrad_problem, WeightView::make_flipped(problem, weights),
                   EpilogueArgs::from_write_mode(grad_input, write_mode));
    } else {
      (problem.is_depthwise() ? depthwise_dgrad : gemm_conv_dgrad)(context_, problem, weights, write_mode);
    }
  }

  void conv_wgrad(const ConvGeometry& geometry, const Tensor& input, const Tensor& grad_output,
                  float* grad_weight) override {
    const ConvProblem problem = make_problem(geometry, input, grad_output);
    const auto kernel = problem.is_depthwise()                  ? depthwise_wgrad
                        : is_winograd_wgrad_profitable(problem) ? winograd_wgrad
                                                                : gemm_conv_wgrad;
    kernel(context_, problem, grad_weight);
  }

  void batch_norm_forward(const BatchNormParams& norm, const Tensor& pre_activation, const Tensor& output) override {
    kernels::batch_norm_forward(context_, norm, pre_activation, output);
  }

  void batch_norm_backward(const BatchNormParams& norm, const Tensor& grad_output,
                           const Tensor& pre_activation) override {
    kernels::batch_norm_backward(context_, norm, grad_output, pre_activation);
  }

  void add_activate(const Tensor& a, const Tensor& b, Activation activation, const Tensor& output) override {
    kernels::add_activate(context_, a, b, activation, output);
  }

  void dropout(const DropoutMask& mask, const Tensor& input, const Tensor& output, WriteMode write_mode) override {
    kernels::dropout(context_, mask, input, output, write_mode);
  }

  void max_pool(const Window& window, const Tensor& input, const Tensor& output) override {
    kernels::max_pool(context_, window, input, output);
  }

  void max_pool_backward(const Window& window, const Tensor& input, const Tensor& output, const Tensor& grad_output,
                         const Tensor& grad_input) override {
    kernels::max_pool_backward(context_, window, input, output, grad_output, grad_input);
  }

  void upsample(float scale, const Tensor& input, const Tensor& output) override {
    kernels::upsample(context_, scale, input, output);
  }

  void upsample_backward(float scale, const Tensor& grad_output, const Tensor& grad_input) override {
    kernels::upsample_backward(context_, scale, grad_output, grad_input);
  }

  void apply_generic_op(const generic_ops::Op& op, const generic_ops::OperandTensors& operands,
                        WriteMode write_mode) override {
    run_generic_op(context_, op, operands, write_mode);
  }

 protected:
  [[nodiscard]] int resize_leading_pixels(const ResizeRowParams& row) const override {
    return resize_leading_rgb_pixels(row);
  }

 private:
  [[nodiscard]] ConvProblem make_problem(const ConvGeometry& geometry, const Tensor& input,
                                         const Tensor& output) const {
    return {.geometry = geometry, .input = input, .output = output, .allow_int16 = use_int16_};
  }

  /// Training changes the weights every iteration, so each call packs them into the workspace.
  void pack_and_run(const ConvProblem& problem, const WeightView& weights, const EpilogueArgs& epilogue) {
    const CpuConvAlgorithm algorithm = choose_algorithm(problem);
    float* packed_weights = context_.get_workspace(algorithm.get_packed_floats(problem));
    algorithm.pack_weights(context_, problem, weights, packed_weights);
    algorithm.run(context_, problem, packed_weights, epilogue);
  }

  CpuContext context_;
  std::unique_ptr<Int8Kernels> int8_kernels_;
  bool use_int16_;
  std::string instruction_set_;
  DataType precision_;
};

}  // namespace

std::unique_ptr<Backend> make_backend(int thread_count, std::string_view instruction_set, DataType precision) {
  return std::make_unique<CpuBackend>(thread_count, instruction_set, precision);
}

}  // namespace nightjar::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace nightjar {
namespace cpu {
namespace {

struct InstructionSet {
  std::string_view name;
  std::int64_t target;  // Highway target bit
  std::unique_ptr<Backend> (*factory)(int thread_count, std::string_view instruction_set, DataType precision);
};

std::vector<InstructionSet> get_supported_instruction_sets() {
  std::vector<InstructionSet> sets = {{.name = "avx512", .target = HWY_AVX3, .factory = HWY_CHOOSE_AVX3(make_backend)},
                                      {.name = "avx2", .target = HWY_AVX2, .factory = HWY_CHOOSE_AVX2(make_backend)},
                                      {.name = "sse4", .target = HWY_SSE4, .factory = HWY_CHOOSE_SSE4(make_backend)},
                                      {.name = "neon", .target = HWY_NEON, .factory = HWY_CHOOSE_NEON(make_backend)}};
  // The static target is the compiler's baseline, so it runs wherever this program does. Highway may not report it: its
  // NEON target also requires AES, which no kernel uses.
  const std::int64_t supported_targets = hwy::SupportedTargets() | HWY_STATIC_TARGET;
  std::erase_if(sets, [&](const InstructionSet& set) { return !set.factory || (supported_targets & set.target) == 0; });
  if (!std::ranges::contains(sets, HWY_STATIC_TARGET, &InstructionSet::target))
    sets.push_back({.name = HWY_STATIC_TARGET == HWY_SCALAR ? "scalar" : "baseline",
                    .target = HWY_STATIC_TARGET,
                    .factory = &HWY_STATIC_DISPATCH(make_backend)});
  return sets;
}

}  // namespace
}  // namespace cpu

std::vector<std::string> get_cpu_instruction_sets() {
  std::vector<std::string> names;
  for (const cpu::InstructionSet& set : cpu::get_supported_instruction_sets()) names.emplace_back(set.name);
  return names;
}

std::unique_ptr<Backend> make_cpu_backend(int thread_count, std::string_view instruction_set, DataType precision) {
  for (const cpu::InstructionSet& set : cpu::get_supported_instruction_sets())
    if (instruction_set.empty() || instruction_set == set.name) return set.factory(thread_count, set.name, precision);
  throw Error("this CPU does not support the instruction set '{}'; choose from {::s}", instruction_set,
              get_cpu_instruction_sets());
}

}  // namespace nightjar
#endif
