#include "engine/network.hpp"

#include <algorithm>
#include <bit>
#include <ranges>

#include "base/plural.hpp"
#include "engine/lowering.hpp"
#include "ops/batch_norm_math.hpp"
#include "ops/heads/heads.hpp"

namespace nightjar {

namespace {

std::unique_ptr<InferenceConv> create_folded_conv(Backend& backend, const ExecutionPlan& plan,
                                                  const plan_ops::FoldedConv& op, const ParameterOffsets& offsets,
                                                  std::span<const float> parameters) {
  const auto [scales, biases] = fold_batch_norm(offsets, parameters);
  const FoldedConvParams params{.weights = parameters.subspan(offsets.weights - offsets.biases, offsets.weight_count),
                                .scales = scales,
                                .biases = biases};
  const Tensor input = plan.get_tensor(op.input);
  const Tensor output = plan.get_tensor(op.output);
  if (!op.quantization) return backend.create_inference_conv(op.geometry, params, op.epilogue, input, output);
  return backend.get_int8_kernels()->create_int8_conv(op.geometry, params, op.epilogue, *op.quantization, input,
                                                      output);
}

/// Returns one array per layer. That of a convolution is empty, because its kernel holds its parameters.
std::vector<DeviceArray<float>> upload_layer_parameters(const Graph& graph, Backend& backend,
                                                        ParameterSource& parameters) {
  std::vector<DeviceArray<float>> arrays(graph.size());
  for (int layer = 0; layer < graph.size(); ++layer)
    if (const ParameterOffsets* offsets = graph.find_parameter_offsets(layer);
        offsets && !graph.layers[layer].as<Conv>())
      arrays[layer] = {backend, parameters(graph.layers[layer].section_index, *offsets)};
  return arrays;
}

ParameterSource make_flat_parameter_source(std::span<const float> parameters) {
  return [=](int /*section_index*/, const ParameterOffsets& offsets) {
    return parameters.subspan(offsets.biases, offsets.end - offsets.biases);
  };
}

/// Rounds up to 1, 2, 3, 4, 6, 8, 12, 16, 24, ... A GPU autotunes and captures each batch size, so they must be few.
int round_up_batch_size(int image_count) {
  return round_up(image_count, std::max(static_cast<int>(std::bit_floor<unsigned>(image_count)) / 2, 1));
}

}  // namespace

FoldedBatchNorm fold_batch_norm(const ParameterOffsets& offsets, std::span<const float> parameters) {
  FoldedBatchNorm folded{.scales = std::vector<float>(offsets.bias_count, 1),
                         .biases = {std::from_range, parameters.first(offsets.bias_count)}};
  for (Index i = 0; i < offsets.norm_channel_count; ++i) {
    const auto get_parameter = [&](Index offset) { return parameters[offset - offsets.biases + i]; };
    folded.scales[i] = get_parameter(offsets.scales) * compute_inv_std(get_parameter(offsets.running_var));
    folded.biases[i] -= folded.scales[i] * get_parameter(offsets.running_mean);
  }
  return folded;
}

Network::Network(Graph graph, std::span<const float> parameters, std::unique_ptr<Backend> backend, int batch_size,
                 LogCallback log_warning, InferenceOptions options)
    : Network(std::move(graph), make_flat_parameter_source(parameters), std::move(backend), batch_size,
              std::move(log_warning), std::move(options)) {}

Network::Network(Graph graph, ParameterSource parameters, std::unique_ptr<Backend> backend, int batch_size,
                 LogCallback log_warning, InferenceOptions options)
    : graph_(std::move(graph)),
      backend_(std::move(backend)),
      batch_size_(batch_size),
      log_warning_(std::move(log_warning)),
      options_(std::move(options)) {
  if (options_.calibration && !backend_->get_int8_kernels())
    throw Error("{} does not support precision int8", backend_->get_description());
  initialize(std::move(parameters));
}

Network::Network(const Network& original, int thread_count)
    : graph_(original.graph_),
      backend_(original.backend_->get_replica_factory()->create_replica_backend(thread_count)),
      batch_size_(original.batch_size_),
      log_warning_(original.log_warning_),
      options_(original.options_),
      layer_parameters_(original.layer_parameters_),
      plan_(build_inference_plan(graph_, *backend_, batch_size_, *layer_parameters_, options_)) {
  for (const std::unique_ptr<InferenceConv>& conv : original.conv_kernels_)
    conv_kernels_.push_back(conv ? backend_->get_replica_factory()->create_replica_conv(*conv) : nullptr);
  initialize_activations();
}

int Network::get_max_replica_count() const {
  const ReplicaFactory* factory = backend_->get_replica_factory();
  if (!factory) return 0;
  const std::size_t budget_bytes = backend_->get_available_memory() / 4;
  return static_cast<int>(std::min<std::size_t>(factory->get_thread_count(), budget_bytes / plan_.activation_bytes));
}

std::unique_ptr<Network> Network::create_replica(int thread_count) const {
  return std::unique_ptr<Network>(new Network(*this, thread_count));
}

void Network::load_parameters(std::span<const float> parameters) {
  // The kernels are freed first, so that only one copy of the weights is in memory.
  conv_kernels_.clear();
  partial_plans_.clear();
  if (!std::exchange(options_.fp32_layers, {}).empty()) activation_memory_.reset();
  initialize(make_flat_parameter_source(parameters));
}

void Network::initialize(ParameterSource parameters) {
  layer_parameters_ =
      std::make_shared<std::vector<DeviceArray<float>>>(upload_layer_parameters(graph_, *backend_, parameters));
  plan_ = build_inference_plan(graph_, *backend_, batch_size_, *layer_parameters_, options_);
  backend_->reserve_workspace(get_max_workspace_bytes(graph_, *backend_));
  conv_kernels_.resize(graph_.size());
  for (const plan_ops::FoldedConv* op : plan_.list_convs()) {
    backend_->set_current_layer(op->layer, graph_.layers[op->layer].section_index);
    const Layer& layer = graph_.layers[op->layer];
    const ParameterOffsets& offsets = layer.as<Conv>()->offsets;
    conv_kernels_[op->layer] =
        create_folded_conv(*backend_, plan_.execution, *op, offsets, parameters(layer.section_index, offsets));
  }
  backend_->set_current_layer(no_layer, no_layer);
  initialize_activations();
}

void Network::initialize_activations() {
  if (!activation_memory_) activation_memory_ = backend_->allocate(plan_.activation_bytes);
  bind_plan(plan_, activation_memory_);
  zero_inputs(0, batch_size_);
}

std::size_t Network::estimate_memory_bytes(const Graph& graph, Backend& backend, int batch_size) {
  return build_unbound_inference_plan(graph, backend, batch_size).activation_bytes +
         get_max_workspace_bytes(graph, backend) + graph.parameter_count * sizeof(float);
}

int Network::select_batch_size(const Graph& graph, Backend& backend, std::size_t available_bytes) {
  constexpr int max_gpu_batch_size = 32;
  int batch_size = backend.is_host() ? 1 : max_gpu_batch_size;
  while (batch_size > 1 && estimate_memory_bytes(graph, backend, batch_size) > available_bytes / 3) batch_size /= 2;
  return batch_size;
}

void Network::bind_plan(InferencePlan& plan, const Buffer& memory) {
  for (plan_ops::FoldedConv* op : plan.list_convs()) op->kernel = conv_kernels_[op->layer].get();
  plan.execution.bind_memory(memory.get());
}

ExecutionPlan& Network::get_execution_plan(int image_count) {
  const int batch_size = round_up_batch_size(image_count);
  if (batch_size >= batch_size_) return plan_.execution;
  if (const auto entry = partial_plans_.find(batch_size); entry != partial_plans_.end()) return entry->second;
  // The batch size affects only the memory layout, so both plans have the same ops and buffers.
  InferencePlan plan = build_inference_plan(graph_, *backend_, batch_size, *layer_parameters_, options_);
  std::ranges::copy(plan_.execution.get_buffers(), plan.execution.get_buffers().begin());
  bind_plan(plan, activation_memory_);
  return partial_plans_.emplace(batch_size, std::move(plan.execution)).first->second;
}

void Network::zero_inputs(int first_image, int end_image) {
  if (first_image < end_image)
    backend_->add_activate({}, {}, Activation::linear,
                           plan_.execution.get_tensor(plan_.input).slice_batch(first_image, end_image - first_image));
}

void Network::promote_to_fp32(int layer) {
  const int layer_number = graph_.layers[layer].section_index;
  if (!options_.fp32_layers.insert(layer).second)
    throw Error(graph_.layers[layer].location, "the output of layer {} is not finite; check the input and the weights",
                layer_number);
  if (log_warning_)
    log_warning_(format_text("the output of layer {} overflows FP16, so it runs in FP32 from now on", layer_number));
  InferencePlan plan = build_inference_plan(graph_, *backend_, batch_size_, *layer_parameters_, options_);
  Buffer memory = backend_->allocate(plan.activation_bytes);
  bind_plan(plan, memory);
  // Copies the current input to the new plan.
  backend_->add_activate(plan_.execution.get_tensor(plan_.input), {}, Activation::linear,
                         plan.execution.get_tensor(plan.input));
  partial_plans_.clear();
  plan_ = std::move(plan);
  activation_memory_ = std::move(memory);
}

void Network::set_input(int batch_index, const ImageView& image, const Rect& content_rect) {
  if (image.c != graph_.input_shape.c)
    throw Error(graph_.net_section.get_location("channels"), "the network expects {}, but the image has {}",
                format_count(graph_.input_shape.c, "channel"), image.c);
  backend_->load_image(image, content_rect, plan_.execution.get_tensor(plan_.input).slice_batch(batch_index, 1));
}

void Network::set_input(std::span<const float> nchw_values) {
  const auto [c, h, w] = graph_.input_shape;
  for (int batch_index = 0; batch_index < std::ssize(nchw_values) / graph_.input_shape.get_element_count();
       ++batch_index)
    set_input(batch_index,
              ImageView::from_chw(&nchw_values[batch_index * graph_.input_shape.get_element_count()], w, h, c),
              {.w = w, .h = h});
}

void Network::forward(int image_count) {
  for (bool is_finished = false; !is_finished; is_finished = finish_forward()) {
    start_forward(image_count);
    backend_->synchronize();
  }
}

void Network::start_forward(int image_count, float candidate_threshold) {
  if (is_forward_pending_) {  // an exception interrupted the previous pass, so its overflow must not count for this one
    backend_->synchronize();
    backend_->take_overflow_layer();
  }
  ExecutionPlan& plan = get_execution_plan(image_count);
  zero_inputs(image_count, plan.get_batch_size());  // the images of an earlier batch could overflow
  forward_image_count_ = image_count;
  is_forward_pending_ = true;
  candidate_threshold_ = candidate_threshold;
  plan.run(*backend_, 0, plan_.forward_op_count, candidate_threshold);
}

void Network::check_candidate_threshold(float threshold) const {
  if (candidate_threshold_ > std::max(threshold, 0.F))
    throw Error("the last forward pass computed only the predictions whose objectness exceeds {}",
                candidate_threshold_);
}

Tensor Network::get_head_logits(int layer) const {
  check_candidate_threshold(0);
  return plan_.execution.get_tensor(plan_.head_logits[layer]);
}

bool Network::finish_forward() {
  const std::optional<int> overflow_layer = backend_->take_overflow_layer();
  is_forward_pending_ = false;
  if (overflow_layer) promote_to_fp32(*overflow_layer);
  return !overflow_layer;
}

void Network::profile(std::span<double> layer_seconds) {
  candidate_threshold_ = 0;
  plan_.execution.profile(*backend_, 0, plan_.forward_op_count, layer_seconds);
}

void Network::query_candidates(int first_image, int image_count, float threshold) {
  check_candidate_threshold(threshold);
  const std::vector<int> head_layers = graph_.get_head_indices();
  queries_.resize(head_layers.size());
  for (auto&& [layer, query] : std::views::zip(head_layers, queries_)) {
    const HeadGeometry head = graph_.get_head_geometry(layer);
    query.head = plan_.execution.get_tensor(plan_.head_logits[layer]).slice_batch(first_image, image_count);
    query.attribute_count = head.params.get_attribute_count();
    query.objectness_index = head.params.get_objectness_index();
    query.raw_threshold = head.to_raw_threshold(threshold);
  }
  backend_->find_candidates(queries_);
}

std::span<const CandidateQuery> Network::find_candidates(int batch_index, float threshold) {
  query_candidates(batch_index, 1, threshold);
  return queries_;
}

std::vector<std::vector<CandidateQuery>> Network::find_batch_candidates(float threshold) {
  query_candidates(0, forward_image_count_, threshold);
  std::vector<std::vector<CandidateQuery>> image_queries(forward_image_count_,
                                                         std::vector<CandidateQuery>(queries_.size()));
  for (const auto& [head_index, query] : std::views::enumerate(queries_)) {
    // The prediction indices of a query continue from one image to the next.
    const int predictions_per_image = query.head.h * query.head.w * (query.head.c / query.attribute_count);
    for (const auto& [prediction_index, attributes] :
         std::views::zip(query.prediction_indices, query.attributes | std::views::chunk(query.attribute_count))) {
      CandidateQuery& image_query = image_queries[prediction_index / predictions_per_image][head_index];
      image_query.prediction_indices.push_back(prediction_index % predictions_per_image);
      image_query.attributes.append_range(attributes);
    }
  }
  return image_queries;
}

std::span<float> Network::read_output() {
  host_output_.resize(forward_image_count_ * graph_.layers.back().shape.get_element_count());
  read_output(host_output_);
  return host_output_;
}

void Network::read_output(std::span<float> destination) {
  check_candidate_threshold(0);
  get_execution_plan(forward_image_count_).run(*backend_, plan_.forward_op_count, plan_.execution.get_op_count());
  const Layer& last_layer = graph_.layers.back();
  const int image_count = static_cast<int>(std::ssize(destination) / last_layer.shape.get_element_count());
  backend_->download_nchw(plan_.execution.get_tensor(plan_.output).slice_batch(0, image_count), destination);
  const auto* head = last_layer.as<DetectionHead>();
  if (!head) return;
  for (const auto image_values : destination | std::views::chunk(last_layer.shape.get_element_count()))
    visit_head(head->params, [&]<class Head>(Head /*head*/) {
      Head::finish_darknet_output(head->params, Index{last_layer.shape.h} * last_layer.shape.w, image_values);
    });
}

}  // namespace nightjar
