#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "engine/target_buffer.hpp"
#include "engine/training_plan.hpp"

namespace nightjar {

/// The statistics of one loss layer over one micro-batch, as Darknet's log defines them.
struct HeadLoss {
  int layer = 0;
  LossSums sums;

  /// The loss value that Darknet reports, which is not exactly the function that the gradients minimize.
  [[nodiscard]] float compute_reported_loss(const Layer& loss_layer) const;
};

using PendingLosses = std::function<std::vector<HeadLoss>()>;

/// A trainable network: parameters and gradients in flat device buffers, and the execution plan of one micro-batch.
class TrainingNetwork {
 public:
  /// Allocates memory once, for the largest plan among `graph` and `graph` resized to each of `other_sizes`.
  /// Batch norm's running statistics will be averaged over `replica_count` replicas, which scales their momentum.
  TrainingNetwork(Graph graph, std::span<const float> parameters, std::shared_ptr<Backend> backend, int batch_size,
                  std::span<const Shape> other_sizes = {}, int replica_count = 1);

  /// The device memory that the constructor allocates.
  static std::size_t estimate_memory_bytes(const Graph& graph, Backend& backend, int batch_size,
                                           std::span<const Shape> other_sizes);

  [[nodiscard]] const Graph& get_graph() const { return graph_; }
  [[nodiscard]] Backend& get_backend() const { return *backend_; }
  [[nodiscard]] const DeviceArray<float>& get_parameters() const { return parameters_; }
  /// Marks the packed weights as stale, so that the next forward() repacks them.
  [[nodiscard]] DeviceArray<float>& get_mutable_parameters() {
    weights_packed_ = false;
    return parameters_;
  }
  /// The gradients, accumulated over the micro-batches since the last optimizer step zeroed them.
  [[nodiscard]] DeviceArray<float>& get_grads() { return grads_; }
  /// Has one element if the backend uses loss scaling; otherwise it is empty.
  [[nodiscard]] DeviceArray<LossScaler>& get_loss_scaler() { return loss_scaler_; }
  [[nodiscard]] std::size_t get_activation_bytes() const { return activation_bytes_; }

  /// The size must be one of those passed to the constructor.
  void resize(int width, int height);

  /// The images of the next forward(). resize() invalidates the tensor.
  [[nodiscard]] Tensor get_input() const { return plan_.execution.get_tensor(plan_.input); }
  /// Must be called with `batch_index` = 0, 1, 2... in order. Detection heads train on `targets`, truncated to the
  /// last head's `max` option, and classifier losses on `class_targets`.
  void set_targets(int batch_index, std::span<const GroundTruth> targets, std::span<const ClassTarget> class_targets);
  /// Resizes `image` into the input tensor, and calls set_targets().
  void set_input(int batch_index, const ImageView& image, std::span<const GroundTruth> targets,
                 std::span<const ClassTarget> class_targets = {});
  /// Also computes the heads' gradients. `seed` determines the dropout masks. Region and DropBlock layers depend on
  /// `iteration`.
  void forward(std::uint32_t seed, int iteration = Section::no_limit);
  /// Accumulates into get_grads(), for the layers whose index is greater than `stop_layer`.
  void backward(int stop_layer = -1);
  /// Returns the losses of the last forward(). Synchronizes with the device.
  [[nodiscard]] std::vector<HeadLoss> read_losses() const { return read_losses_async()(); }
  /// Does not synchronize. The result waits only for the ops so far, and must not outlive the network.
  [[nodiscard]] PendingLosses read_losses_async() const;
  /// Runs forward and backward, synchronizing after each op, and adds each layer's time to `layer_seconds`.
  void profile(std::span<double> layer_seconds);

  /// For a network whose last layer is not a loss: read that layer's output and set its gradient, both NCHW.
  std::vector<float> read_output();
  void set_grad_output(std::span<const float> nchw_values);

 private:
  void bind_losses();
  void repack_weights_if_stale();

  Graph graph_;
  std::shared_ptr<Backend> backend_;
  int batch_size_;
  DeviceArray<float> parameters_, grads_;
  std::vector<TrainableConv> convs_;
  bool weights_packed_ = false;  // whether the backend has packed the current weights
  DeviceArray<std::uint32_t> seed_and_iteration_;
  DeviceArray<LossScaler> loss_scaler_;
  TargetBuffer<GroundTruth> targets_;
  TargetBuffer<ClassTarget> class_targets_;
  DeviceArray<LossSums> loss_sums_;
  std::vector<Buffer> auxiliary_buffers_;  // anchors, masks, class weights and batch statistics
  TrainingBindings bindings_;
  TrainingPlan plan_{.execution = ExecutionPlan(0)};
  std::size_t activation_bytes_ = 0;
  Buffer activation_memory_;
};

}  // namespace nightjar
