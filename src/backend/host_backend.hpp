#pragma once

#include "backend/backend.hpp"
#include "base/thread_pool.hpp"

namespace nightjar {

/// Arguments for computing one output row of a bilinear resize.
struct ResizeRowParams {
  ImageView image;
  bool is_same_size = false;  // whether pixels are converted without interpolation
  LerpCoefficients y_coefficients;
  std::span<const LerpCoefficients> x_coefficients;
  float* output = nullptr;
  int pixel_stride = 0;
};

/// Base class of the backends that compute in host memory. It implements everything except the layer kernels.
class HostBackend : public Backend {
 public:
  /// Readable padding after every allocation, so that a kernel may load a full SIMD vector at any element.
  static constexpr std::size_t tail_padding_bytes = 256;

  HostBackend(int thread_count, Arithmetic arithmetic) : thread_pool_(thread_count), arithmetic_(arithmetic) {}

  /// Final, because the kernels of this class implement only f32 tensors and no loss scaling.
  [[nodiscard]] Precision get_precision() const final {
    return {.storage_dtype = DataType::f32, .arithmetic = arithmetic_, .uses_loss_scaling = false};
  }
  [[nodiscard]] bool is_host() const override { return true; }
  std::size_t get_available_memory() override;
  /// An estimate for the packed weights or their gradients, which the Winograd transform makes four times larger, and
  /// the transformed tiles. The memory is allocated on first use.
  [[nodiscard]] std::size_t get_workspace_bytes(const ConvGeometry& geometry, int channel_count,
                                                int filter_count) const override {
    return sizeof(float) * geometry.window.get_kernel_area() *
           (Index{5} * (channel_count / geometry.groups) * filter_count + Index{512} * (channel_count + filter_count));
  }
  void reserve_workspace(std::size_t /*byte_count*/) override {}
  void synchronize() override {}
  void set_current_layer(int /*layer_index*/, int /*section_index*/) override {}
  void launch_graph(std::unique_ptr<CapturedGraph>& /*graph*/, const std::function<void()>& enqueue_ops) override {
    enqueue_ops();
  }
  std::optional<int> take_overflow_layer() override { return std::nullopt; }
  Buffer allocate(std::size_t byte_count) override { return allocate_host(byte_count); }
  void upload(std::span<const std::byte> host, void* device) override;
  void download(const void* device, std::span<std::byte> host) override;
  void fill_zero(void* device, std::size_t byte_count) override;
  void load_image(const ImageView& host_image, const Rect& content_rect, const Tensor& output) override;
  void download_nchw(const Tensor& input, std::span<float> host_output) override;
  void find_candidates(std::span<CandidateQuery> host_queries) override;
  void conv_batch_norm_forward(const ConvGeometry& geometry, const float* weights, const BatchNormParams& norm,
                               const Tensor& input, const Tensor& pre_activation, const Tensor& residual,
                               const Tensor& output) override;
  void compute_yolo_loss(const YoloLossParams& loss, const Tensor& input, const Tensor& grad_input,
                         LossSums* loss_sums) override;
  void update_parameters(const OptimizerParams& params, const ParameterSegment* segments, int segment_count,
                         const OptimizerBuffers& buffers) override;
  void apply_averaging(AveragingOp op, const AveragingBuffers& buffers) override;

  static Buffer allocate_host(std::size_t byte_count);

 protected:
  ThreadPool& get_thread_pool() { return thread_pool_; }

  /// Optional fast path: computes the leading pixels of a row and returns their count. Scalar code computes the rest.
  [[nodiscard]] virtual int resize_leading_pixels(const ResizeRowParams& /*row*/) const { return 0; }

 private:
  ThreadPool thread_pool_;
  Arithmetic arithmetic_;
  std::vector<LerpCoefficients> x_coefficients_;
  std::vector<LossSums> row_loss_sums_;
};

}  // namespace nightjar
