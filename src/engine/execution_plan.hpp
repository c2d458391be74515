#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "engine/plan_ops.hpp"

namespace nightjar {

/// The storage that TensorRefs slice: a tensor of `shape` for each image of the batch.
struct PlannedBuffer {
  Shape shape;
  DataType dtype = DataType::f32;
  /// The layer whose output it is. Unset for a temporary or a gradient.
  std::optional<int> layer;
  /// Whether the caller writes it. Its memory is never reused, and it is never a view of another buffer.
  bool is_input = false;
  /// Whether the caller reads it. Its memory is not reused after its last op.
  bool is_output = false;
  /// If set, the buffer is a view of these channels, and has no memory of its own. Otherwise it is a root buffer.
  TensorRef parent;
  std::size_t offset = 0;  // of a root buffer, in bytes; set by plan_memory()
};

/// An op, with its layer and its schedule.
struct PlannedOp {
  enum class Stream : std::uint8_t { main, side };

  int layer = no_layer;
  plan_ops::Op op;
  Stream stream = Stream::main;
  /// The number of later ops that a side-stream op overlaps before the main stream waits for it.
  int join_delay = 0;

  template <class Kind>
  [[nodiscard]] const Kind* as() const {
    return std::get_if<Kind>(&op);
  }

  /// Omits empty operands.
  [[nodiscard]] plan_ops::Operands get_operands() const;
};

/// A list of ops, and the buffers that they access. Lowering adds the ops, and the passes in passes.hpp rewrite them.
/// After plan_memory() and bind_memory(), run() may be called any number of times, and does not allocate.
class ExecutionPlan {
 public:
  explicit ExecutionPlan(int batch_size, PlanOptions options = {})
      : batch_size_(batch_size), options_(std::move(options)) {}

  [[nodiscard]] const PlanOptions& get_options() const { return options_; }
  /// Error messages name a layer by the index of its cfg section.
  void set_section_indices(std::vector<int> section_indices) { section_indices_ = std::move(section_indices); }
  [[nodiscard]] int get_section_index(int layer) const { return section_indices_[layer]; }

  void add_op(int layer, plan_ops::Op op) { ops_.push_back({.layer = layer, .op = std::move(op)}); }
  [[nodiscard]] std::vector<PlannedOp>& get_ops() { return ops_; }
  [[nodiscard]] const std::vector<PlannedOp>& get_ops() const { return ops_; }
  [[nodiscard]] int get_batch_size() const { return batch_size_; }
  [[nodiscard]] int get_op_count() const { return static_cast<int>(ops_.size()); }

  /// Adds a buffer, and returns all of its channels.
  TensorRef add_tensor(Shape shape, DataType dtype);
  [[nodiscard]] std::span<PlannedBuffer> get_buffers() { return buffers_; }
  [[nodiscard]] PlannedBuffer& get_buffer(TensorRef ref) { return buffers_[ref.buffer_index]; }
  [[nodiscard]] const PlannedBuffer& get_buffer(TensorRef ref) const { return buffers_[ref.buffer_index]; }
  void mark_input(TensorRef ref) { get_buffer(ref).is_input = true; }
  void mark_output(TensorRef ref) { get_buffer(ref).is_output = true; }
  /// Follows views, and returns the same channels as a slice of the root buffer.
  [[nodiscard]] TensorRef resolve_to_root(TensorRef ref) const;
  /// For each buffer, the number of operands that read it directly (not through a view), plus 1 if it is an output.
  [[nodiscard]] std::vector<int> count_readers() const;
  /// The size of a root buffer, including the padding of its pixels.
  [[nodiscard]] std::size_t get_byte_count(const PlannedBuffer& buffer) const;

  void bind_memory(std::byte* memory) { memory_ = memory; }
  /// An empty `ref` gives an empty Tensor. Before bind_memory(), the data pointer is null.
  [[nodiscard]] Tensor get_tensor(TensorRef ref) const;
  /// Runs the ops in [first_op, end_op), as a captured graph if the backend supports that. If `candidate_threshold` is
  /// positive, the heads may omit the predictions whose objectness does not exceed it.
  void run(Backend& backend, int first_op, int end_op, float candidate_threshold = 0);
  /// Synchronizes after each op, and adds its time to the entry of its layer in `layer_seconds`.
  void profile(Backend& backend, int first_op, int end_op, std::span<double> layer_seconds) const;

 private:
  [[nodiscard]] int get_pixel_stride(const PlannedBuffer& buffer) const;

  int batch_size_;
  PlanOptions options_;
  std::vector<int> section_indices_;  // indexed by layer
  std::vector<PlannedBuffer> buffers_;
  std::vector<PlannedOp> ops_;
  std::byte* memory_ = nullptr;
  std::map<std::pair<int, int>, std::unique_ptr<CapturedGraph>> captured_graphs_;  // keyed by (first_op, end_op)
};

}  // namespace nightjar
