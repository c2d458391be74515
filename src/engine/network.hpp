#pragma once

#include <map>
#include <memory>
#include <span>
#include <vector>

#include "backend/backend.hpp"
#include "engine/inference_plan.hpp"
#include "model/weights.hpp"

namespace nightjar {

/// A layer's batch norm and bias, folded to y = x * scale + bias for each channel.
struct FoldedBatchNorm {
  std::vector<float> scales, biases;
};

/// `parameters` starts at the layer's biases.
FoldedBatchNorm fold_batch_norm(const ParameterOffsets& offsets, std::span<const float> parameters);

/// An inference network, with folded batch norm, pre-packed weights, fused shortcuts and a static memory plan.
/// It owns all of its state, and must be used by one thread at a time.
class Network {
 public:
  /// `parameters` is not accessed after the constructor returns.
  Network(Graph graph, std::span<const float> parameters, std::unique_ptr<Backend> backend, int batch_size = 1,
          LogCallback log_warning = {}, InferenceOptions options = {});
  Network(Graph graph, ParameterSource parameters, std::unique_ptr<Backend> backend, int batch_size = 1,
          LogCallback log_warning = {}, InferenceOptions options = {});

  /// An estimate of the device memory that the constructor allocates.
  static std::size_t estimate_memory_bytes(const Graph& graph, Backend& backend, int batch_size);
  /// Returns the batch size for a long sequence of images. On a GPU, that is the largest power of two up to 32 that
  /// needs at most a third of `available_bytes`, which leaves room for a promotion to FP32. On the CPU, it is 1.
  static int select_batch_size(const Graph& graph, Backend& backend, std::size_t available_bytes);

  /// The number of replicas that can run concurrently in place of this network. It is limited by the thread count and
  /// the free memory, and is 0 if the backend cannot be replicated.
  [[nodiscard]] int get_max_replica_count() const;
  /// Returns a network with its own activations and `thread_count` threads that shares the current weights, and gives
  /// the same results. It may outlive this network. Needs a backend with a ReplicaFactory.
  [[nodiscard]] std::unique_ptr<Network> create_replica(int thread_count) const;

  /// Replaces all parameters, and resets the promotions to FP32. If it throws, the network must be destroyed.
  void load_parameters(std::span<const float> parameters);

  [[nodiscard]] const Graph& get_graph() const { return graph_; }
  [[nodiscard]] Backend& get_backend() const { return *backend_; }
  [[nodiscard]] int get_batch_size() const { return batch_size_; }
  [[nodiscard]] std::size_t get_activation_bytes() const { return plan_.activation_bytes; }

  /// Resizes `image` into `content_rect` of the input at `batch_index`.
  void set_input(int batch_index, const ImageView& image, const Rect& content_rect);
  /// Sets the first images of the batch from NCHW values at the network's input size.
  void set_input(std::span<const float> nchw_values);
  /// Runs the first `image_count` images of the batch. If a layer's output overflows FP16, promotes that layer to FP32
  /// permanently and runs the forward pass again.
  void forward(int image_count);
  void forward() { forward(batch_size_); }
  /// Enqueues a forward pass without waiting for it. If `candidate_threshold` is positive, the heads may skip the other
  /// predictions, so only the candidates for that threshold or a higher one can be read.
  void start_forward(int image_count, float candidate_threshold = 0);
  /// Call this after reading the results of start_forward(), so that both share one synchronization. Returns false if
  /// it has promoted a layer that overflowed FP16: the results are invalid, and the pass must be started again.
  [[nodiscard]] bool finish_forward();
  /// Whether set_input() for the next batch may come between start_forward() and the reading of its results, and would
  /// then overlap the forward pass.
  [[nodiscard]] bool can_overlap_upload() const { return !backend_->is_host() && !plan_.has_output_aliasing_input(); }
  /// Runs a forward pass that synchronizes after each op, and adds each layer's time to its entry in `layer_seconds`.
  void profile(std::span<double> layer_seconds);

  /// For each head, the predictions whose objectness may exceed `threshold`. Valid until the next call.
  std::span<const CandidateQuery> find_candidates(int batch_index, float threshold);
  /// The same for each image of the last forward pass, indexed by [image][head], with one synchronization. Only
  /// the result fields of the queries are set.
  std::vector<std::vector<CandidateQuery>> find_batch_candidates(float threshold);
  /// The last layer's output for each image of the last forward pass, in Darknet's layout, with activations applied if
  /// it is a head. Valid until the next call.
  std::span<float> read_output();
  /// The same, for as many of the first images as fit in `destination`.
  void read_output(std::span<float> destination);
  /// The FP32 input of the detection head at `layer`.
  [[nodiscard]] Tensor get_head_logits(int layer) const;
  /// Needs InferenceOptions::keeps_layer_outputs. `layer` may be network_input.
  [[nodiscard]] Tensor get_layer_output(int layer) const {
    return plan_.execution.get_tensor(layer == network_input ? plan_.input : plan_.layer_outputs.at(layer));
  }

 private:
  /// The constructor of create_replica().
  Network(const Network& original, int thread_count);

  /// Creates the kernels, the plan and its memory.
  void initialize(ParameterSource parameters);
  /// Allocates the activations if there are none, and binds `plan_`.
  void initialize_activations();
  /// Binds `plan` to the convolution kernels and to `memory`.
  void bind_plan(InferencePlan& plan, const Buffer& memory);
  /// Returns the plan that runs the first `image_count` images, and as few others as possible.
  ExecutionPlan& get_execution_plan(int image_count);
  void zero_inputs(int first_image, int end_image);
  void promote_to_fp32(int layer);
  /// Throws unless the last forward pass computed every prediction whose objectness exceeds `threshold`.
  void check_candidate_threshold(float threshold) const;
  void query_candidates(int first_image, int image_count, float threshold);

  Graph graph_;
  std::unique_ptr<Backend> backend_;
  int batch_size_;
  LogCallback log_warning_;
  InferenceOptions options_;
  std::shared_ptr<const std::vector<DeviceArray<float>>>
      layer_parameters_;                                      // indexed by layer; empty for a convolution
  std::vector<std::unique_ptr<InferenceConv>> conv_kernels_;  // indexed by layer
  InferencePlan plan_{.execution = ExecutionPlan(batch_size_)};
  /// Keyed by batch size. Their tensors are the leading images of the tensors of `plan_`.
  std::map<int, ExecutionPlan> partial_plans_;
  Buffer activation_memory_;
  int forward_image_count_ = batch_size_;  // of the last forward pass
  float candidate_threshold_ = 0;          // of the last forward pass
  bool is_forward_pending_ = false;        // between start_forward() and finish_forward()
  std::vector<CandidateQuery> queries_;
  std::vector<float> host_output_;
};

}  // namespace nightjar
