#pragma once

#include <functional>
#include <memory>
#include <optional>

namespace nightjar {

/// Backend state for replaying a sequence of ops with low launch overhead, such as a CUDA graph.
struct CapturedGraph {
  virtual ~CapturedGraph() = default;
};

/// The layer index of ops that belong to no layer.
constexpr int no_layer = -1;

/// The order in which ops run, graph capture, and the errors that ops report asynchronously.
class DeviceStream {
 public:
  virtual ~DeviceStream() = default;

  virtual void synchronize() = 0;
  /// Sets the layer that subsequent ops belong to. take_overflow_layer() returns `layer_index`, and error messages
  /// print `section_index`, the layer's number in the cfg.
  virtual void set_current_layer(int layer_index, int section_index) = 0;
  /// Runs `enqueue_ops`, or replays its capture in `graph`, which must be null on the first call. `enqueue_ops` must
  /// make identical calls every time, with no host-device transfers.
  virtual void launch_graph(std::unique_ptr<CapturedGraph>& graph, const std::function<void()>& enqueue_ops) = 0;
  /// Runs `enqueue_ops`, possibly concurrently with later ops until the matching join_side_stream(). Only conv_wgrad()
  /// may run on the side stream.
  virtual void run_on_side_stream(const std::function<void()>& enqueue_ops) { enqueue_ops(); }
  /// Makes later ops wait for the oldest run_on_side_stream() that has not been joined.
  virtual void join_side_stream() {}
  /// Returns and resets the index of the first layer that stored a value outside the range of its tensor's data type.
  /// It does not synchronize, so it must follow a call that does.
  virtual std::optional<int> take_overflow_layer() = 0;
};

}  // namespace nightjar
