#include "backend/cuda/cuda_backend.hpp"

#include <algorithm>
#include <limits>

#include "backend/cuda/conv_dispatcher.hpp"
#include "backend/cuda/kernels/augmentation.hpp"
#include "backend/cuda/runtime/downloader.hpp"
#include "backend/cuda/runtime/nccl_group.hpp"
#include "backend/cuda/runtime/uploader.hpp"
#include "base/system.hpp"

namespace nightjar::cuda {
namespace {

/// The initial OverflowMonitor::first_layer, above every layer index. Every byte is 0x7f, so cudaMemset can write it.
constexpr int no_overflow = 0x7f7f7f7f;

/// The ops that the main stream runs before it waits for a side-stream op: about three layers of the backward pass.
constexpr int side_stream_join_delay = 9;

Precision make_precision(DataType dtype) {
  switch (dtype) {
    case DataType::f32: break;
    case DataType::u8: throw Error("a GPU does not support precision int8");
    case DataType::f16: return {.storage_dtype = dtype, .arithmetic = Arithmetic::fp16, .uses_loss_scaling = true};
  }
  return {.storage_dtype = dtype, .arithmetic = Arithmetic::fp32, .uses_loss_scaling = false};
}

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const CudaBackendOptions& options)
      : device_(options.device),
        precision_(make_precision(options.dtype)),
        context_(device_, options.debug_sync),
        uploader_(context_, /*budget_bytes=*/std::min<std::size_t>(device_.memory_bytes / 32, 256 << 20)),
        downloader_(context_),
        conv_dispatcher_(context_, options),
        first_overflow_layer_(context_.allocate(sizeof(int))),
        overflow_flag_(context_.allocate_pinned(sizeof(int))) {
    context_.overflow_monitor.host_flag = reinterpret_cast<int*>(overflow_flag_.get());
    context_.overflow_monitor.first_layer = reinterpret_cast<int*>(first_overflow_layer_.get());
    reset_overflow();
  }

  [[nodiscard]] std::string get_description() const override {
    return format_text(
        "GPU {} ({}, sm_{}{}), {}{}", device_.index, device_.name, device_.compute_capability,
        device_.architecture == device_.compute_capability ? "" : format_text(", code for sm_{}", device_.architecture),
        get_dtype_name(precision_.storage_dtype),
        precision_.arithmetic == Arithmetic::fp32 ? "" : " with float32 accumulation");
  }

  [[nodiscard]] Precision get_precision() const override { return precision_; }
  double get_peak_flops() override { return device_.get_nominal_peak_flops(precision_.arithmetic == Arithmetic::fp16); }

  void* get_native_context() override {
    void* driver_context = nullptr;
    context_.make_current();
    if (auto* get_current_context = find_driver_function<int(void**)>("cuCtxGetCurrent"))
      get_current_context(&driver_context);
    return driver_context;
  }

  [[nodiscard]] PlanOptions get_plan_options() const override {
    return {.pixel_alignment = 16, .side_stream_join_delay = side_stream_join_delay};
  }

  std::size_t get_available_memory() override {
    std::size_t free_bytes = 0;
    std::size_t total_bytes = 0;
    context_.make_current().check_status(cudaMemGetInfo(&free_bytes, &total_bytes), "querying free memory");
    if (device_.is_integrated) free_bytes = os::get_available_memory();  // cudaMemGetInfo counts the page cache as used
    // Reserve memory for uploads in flight, CUDA graphs, and the modules that the runtime and cuDNN load lazily.
    return free_bytes - std::min({free_bytes, total_bytes / 12, std::size_t{768} << 20});
  }

  [[nodiscard]] std::size_t get_workspace_bytes(const ConvGeometry& geometry, int channel_count,
                                                int filter_count) const override {
    return conv_dispatcher_.get_workspace_bytes(geometry, channel_count, filter_count);
  }

  void reserve_workspace(std::size_t bytes) override { context_.make_current().get_workspace(bytes); }
  Buffer allocate(std::size_t bytes) override { return context_.make_current().allocate(bytes); }

  void upload(std::span<const std::byte> host_data, void* device_data) override {
    context_.make_current();
    if (host_data.size() > max_async_upload_bytes) {
      copy_async(device_data, host_data.data(), host_data.size(), cudaMemcpyHostToDevice);
      context_.synchronize("uploading");
    } else if (!host_data.empty()) {
      uploader_.upload(host_data, [&](const std::byte* staged) {
        copy_async(device_data, staged, host_data.size(), cudaMemcpyDeviceToDevice);
      });
    }
  }

  void download(const void* device_data, std::span<std::byte> host_data) override {
    context_.make_current();
    if (!host_data.empty()) copy_async(host_data.data(), device_data, host_data.size(), cudaMemcpyDeviceToHost);
    context_.synchronize("downloading");
  }

  PendingDownload download_async(const void* device_data, std::size_t byte_count) override {
    return downloader_.download_async(device_data, byte_count);
  }

  void fill_zero(void* device_data, std::size_t bytes) override {
    if (bytes > 0)
      context_.make_current().check_status(cudaMemsetAsync(device_data, 0, bytes, context_.stream), "clearing memory");
  }

  [[nodiscard]] std::string get_device_uuid() const override { return device_.uuid; }
  [[nodiscard]] bool can_join_group() const override { return is_nccl_installed(); }
  std::unique_ptr<DeviceGroup> join_group(const GroupRequest& request) override {
    return join_nccl_group(context_.make_current(), request);
  }

  void synchronize() override { context_.make_current().synchronize("waiting for the device"); }
  void set_current_layer(int layer_index, int section_index) override {
    context_.overflow_monitor.current_layer = layer_index;
    context_.current_section_index = section_index;
  }

  void launch_graph(std::unique_ptr<CapturedGraph>& captured_graph, const std::function<void()>& enqueue_ops) override {
    context_.make_current().launch_graph(captured_graph, enqueue_ops);
  }

  void run_on_side_stream(const std::function<void()>& enqueue_ops) override {
    context_.make_current().run_on_side_stream(enqueue_ops);
  }
  void join_side_stream() override { context_.make_current().join_side_stream(); }

  std::optional<int> take_overflow_layer() override {
    if (precision_.storage_dtype == DataType::f32) return std::nullopt;
    if (*context_.overflow_monitor.host_flag == 0) return std::nullopt;
    int layer_index = 0;
    download(first_overflow_layer_.get(), std::as_writable_bytes(std::span(&layer_index, 1)));
    reset_overflow();
    return layer_index;
  }

  void load_image(const ImageView& host_image, const Rect& content_rect, const Tensor& output) override {
    context_.make_current();
    // Strides may be negative, so the image's memory can start before `host_image.data`.
    Index min_offset = 0;
    Index max_offset = 0;
    for (const Index axis_offset : {(host_image.w - 1) * host_image.x_stride, (host_image.h - 1) * host_image.y_stride,
                                    (host_image.c - 1) * host_image.c_stride})
      (axis_offset < 0 ? min_offset : max_offset) += axis_offset;
    const Index element_bytes = host_image.is_float ? sizeof(float) : 1;
    const std::span image_bytes(static_cast<const std::byte*>(host_image.data) + min_offset * element_bytes,
                                (max_offset - min_offset + 1) * element_bytes);
    uploader_.upload(image_bytes, [&](const std::byte* staged) {
      ImageView device_image = host_image;
      device_image.data = staged - min_offset * element_bytes;
      cuda::launch_image_resize(context_, device_image, content_rect, output);
    });
  }

  void render_samples(const AugmentationBatch& host_batch, const Tensor& output) override {
    const auto& [host_plans, host_rects] = host_batch;
    const bool has_blur = std::ranges::any_of(host_plans, &AugmentationPlan::blur_radius);
    const std::size_t scratch_bytes = has_blur ? 2 * sizeof(FloatPixel) * output.h * output.w : 0;
    std::byte* scratch =
        context_.make_current().get_workspace(scratch_bytes + host_plans.size_bytes() + host_rects.size_bytes());
    std::byte* plans = scratch + scratch_bytes;
    std::byte* rects = plans + host_plans.size_bytes();
    upload(std::as_bytes(host_plans), plans);
    upload(std::as_bytes(host_rects), rects);
    launch_augmentation(context_, host_plans, reinterpret_cast<const AugmentationPlan*>(plans),
                        reinterpret_cast<const Rect*>(rects), reinterpret_cast<FloatPixel*>(scratch), output);
  }

  void download_nchw(const Tensor& input, std::span<float> host_output) override {
    auto* nchw = reinterpret_cast<float*>(context_.make_current().get_workspace(host_output.size_bytes()));
    launch_nhwc_to_nchw(context_, input, nchw);
    download(nchw, std::as_writable_bytes(host_output));
  }

  // The kernels write directly to pinned host memory, so all heads need only one synchronization and no copy.
  void find_candidates(std::span<CandidateQuery> host_queries) override {
    const auto count_predictions = [](const CandidateQuery& query) {
      return query.head.get_pixel_count() * (query.head.c / query.attribute_count);
    };
    Index total_predictions = 0;
    Index total_attributes = 0;
    for (const CandidateQuery& query : host_queries) {
      total_predictions += count_predictions(query);
      total_attributes += count_predictions(query) * query.attribute_count;
    }
    context_.make_current();
    if (const std::size_t bytes = total_attributes * sizeof(float) + total_predictions; bytes > candidate_bytes_) {
      candidates_ = context_.allocate_pinned(bytes);
      candidate_bytes_ = bytes;
    }
    const auto for_each_query = [&](const auto& visit) {
      auto* attributes = reinterpret_cast<float*>(candidates_.get());
      auto* is_candidate = reinterpret_cast<std::uint8_t*>(attributes + total_attributes);
      for (CandidateQuery& query : host_queries) {
        visit(query, is_candidate, attributes);
        is_candidate += count_predictions(query);
        attributes += count_predictions(query) * query.attribute_count;
      }
    };
    for_each_query([&](const CandidateQuery& query, std::uint8_t* is_candidate, float* attributes) {
      cuda::launch_candidate_search(context_, query.head, query.attribute_count, query.objectness_index,
                                    query.raw_threshold, is_candidate, attributes);
    });
    context_.synchronize("finding candidates");
    for_each_query([&](CandidateQuery& query, const std::uint8_t* is_candidate, const float* attributes) {
      query.prediction_indices.clear();
      query.attributes.clear();
      for (Index prediction = 0, prediction_count = count_predictions(query); prediction < prediction_count;
           ++prediction) {
        if (is_candidate[prediction] == 0) continue;
        query.prediction_indices.push_back(static_cast<int>(prediction));
        query.attributes.append_range(
            std::span(attributes + prediction * query.attribute_count, query.attribute_count));
      }
    });
  }

  std::unique_ptr<InferenceConv> create_inference_conv(const ConvGeometry& geometry,
                                                       const FoldedConvParams& host_params, Epilogue epilogue,
                                                       const Tensor& input, const Tensor& output) override {
    return conv_dispatcher_.create_inference_conv(make_problem(ConvPass::forward, geometry, input, output), host_params,
                                                  epilogue);
  }

  void repack_weights(std::span<const TrainableConv> convs) override {
    context_.make_current();
    conv_dispatcher_.repack_weights(convs);
  }

  [[nodiscard]] std::size_t get_packed_weight_bytes(std::span<const TrainableConv> convs) const override {
    return conv_dispatcher_.get_training_bytes(convs);
  }

  void conv_forward(const ConvGeometry& geometry, const float* weights, const Tensor& input,
                    const Tensor& output) override {
    conv_dispatcher_.forward(make_problem(ConvPass::forward, geometry, input, output), weights,
                             /*compute_bn_stats=*/false);
  }

  void conv_batch_norm_forward(const ConvGeometry& geometry, const float* weights, const BatchNormParams& norm,
                               const Tensor& input, const Tensor& pre_activation, const Tensor& residual,
                               const Tensor& output) override {
    const bool has_bn_stats = conv_dispatcher_.forward(make_problem(ConvPass::forward, geometry, input, pre_activation),
                                                       weights, norm.batch_statistics != nullptr);
    cuda::launch_batch_norm(context_, norm, pre_activation, residual, output,
                            context_.get_reduction_workspace(pre_activation.c), has_bn_stats);
  }

  void conv_dgrad(const ConvGeometry& geometry, const float* weights, const Tensor& grad_output,
                  const Tensor& grad_input, WriteMode write_mode) override {
    conv_dispatcher_.dgrad(make_problem(ConvPass::dgrad, geometry, grad_input, grad_output), weights, write_mode);
  }

  void conv_wgrad(const ConvGeometry& geometry, const Tensor& input, const Tensor& grad_output,
                  float* grad_weight) override {
    conv_dispatcher_.wgrad(make_problem(ConvPass::wgrad, geometry, input, grad_output), grad_weight);
  }

  void batch_norm_forward(const BatchNormParams& norm, const Tensor& pre_activation, const Tensor& output) override {
    cuda::launch_batch_norm(context_, norm, pre_activation, {}, output,
                            context_.make_current().get_reduction_workspace(pre_activation.c), /*has_bn_stats=*/false);
  }

  void batch_norm_backward(const BatchNormParams& norm, const Tensor& grad_output,
                           const Tensor& pre_activation) override {
    cuda::launch_batch_norm_backward(context_, norm, grad_output, pre_activation,
                                     context_.make_current().get_reduction_workspace(pre_activation.c));
  }

  void add_activate(const Tensor& a, const Tensor& b, Activation activation, const Tensor& output) override {
    cuda::launch_add_activate(context_.make_current(), a, b, activation, output);
  }

  void dropout(const DropoutMask& mask, const Tensor& input, const Tensor& output, WriteMode write_mode) override {
    cuda::launch_dropout(context_.make_current(), mask, input, output, write_mode);
  }

  void max_pool(const Window& window, const Tensor& input, const Tensor& output) override {
    cuda::launch_max_pool(context_.make_current(), window, input, output);
  }

  void max_pool_backward(const Window& window, const Tensor& input, const Tensor& output, const Tensor& grad_output,
                         const Tensor& grad_input) override {
    // The batch is processed in slices whose argmax tensor fits in the workspace.
    Tensor argmax = output;
    constexpr int max_exact_half_integer = 2048;
    argmax.dtype = window.get_kernel_area() <= max_exact_half_integer ? DataType::f16 : DataType::f32;
    argmax.pixel_stride = round_up(output.c, channels_per_vector);
    const std::size_t bytes_per_image = Index{output.h} * output.w * argmax.pixel_stride * get_dtype_size(argmax.dtype);
    argmax.data = context_.make_current().get_workspace(bytes_per_image);
    const int max_image_count =
        static_cast<int>(std::min<std::size_t>(context_.get_workspace_bytes() / bytes_per_image, output.n));
    for (int first_image = 0; first_image < output.n; first_image += max_image_count) {
      const int image_count = std::min(max_image_count, output.n - first_image);
      cuda::launch_max_pool_backward(
          context_, window, input.slice_batch(first_image, image_count), argmax.slice_batch(0, image_count),
          grad_output.slice_batch(first_image, image_count), grad_input.slice_batch(first_image, image_count));
    }
  }

  void upsample(float scale, const Tensor& input, const Tensor& output) override {
    cuda::launch_upsample(context_.make_current(), scale, input, output);
  }

  void upsample_backward(float scale, const Tensor& grad_output, const Tensor& grad_input) override {
    cuda::launch_upsample_backward(context_.make_current(), scale, grad_output, grad_input);
  }

  void apply_generic_op(const generic_ops::Op& op, const generic_ops::OperandTensors& operands,
                        WriteMode write_mode) override {
    cuda::launch_generic_op(context_.make_current(), op, operands, write_mode);
  }

  void compute_yolo_loss(const YoloLossParams& loss, const Tensor& input, const Tensor& grad_input,
                         LossSums* loss_sums) override {
    auto* partial_sums = reinterpret_cast<LossSums*>(
        context_.make_current().get_workspace(sizeof(LossSums) * max_loss_blocks * input.n));
    cuda::launch_yolo_loss(context_, loss, input, grad_input, partial_sums, loss_sums);
  }

  void update_parameters(const OptimizerParams& optimizer, const ParameterSegment* segments, int segment_count,
                         const OptimizerBuffers& buffers) override {
    cuda::launch_optimizer_step(context_.make_current(), optimizer, segments, segment_count, buffers);
  }

  void apply_averaging(AveragingOp op, const AveragingBuffers& buffers) override {
    cuda::launch_averaging_op(context_.make_current(), op, buffers);
  }

 private:
  CudaConvProblem make_problem(ConvPass pass, const ConvGeometry& geometry, const Tensor& input, const Tensor& output) {
    context_.make_current();
    if (std::max(input.get_pixel_count(), output.get_pixel_count()) > std::numeric_limits<int>::max() / 2)
      throw Error("a micro-batch of {} images at {}x{} exceeds the GPU's limit of 2^30 pixels; raise -subdivisions",
                  input.n, input.w, input.h);
    return {.pass = pass, .geometry = geometry, .input = input, .output = output};
  }

  void copy_async(void* destination, const void* source, std::size_t bytes, cudaMemcpyKind kind) {
    context_.check_status(cudaMemcpyAsync(destination, source, bytes, kind, context_.stream), "copying");
  }

  void reset_overflow() {
    *context_.overflow_monitor.host_flag = 0;
    context_.check_status(
        cudaMemsetAsync(first_overflow_layer_.get(), no_overflow & 0xff, sizeof(int), context_.stream),
        "clearing memory");
  }

  DeviceProperties device_;
  Precision precision_;
  CudaContext context_;
  Uploader uploader_;
  Downloader downloader_;
  ConvDispatcher conv_dispatcher_;
  Buffer first_overflow_layer_, overflow_flag_, candidates_;
  std::size_t candidate_bytes_ = 0;
};

}  // namespace

std::unique_ptr<Backend> make_backend(const CudaBackendOptions& options) {
  return std::make_unique<CudaBackend>(options);
}

}  // namespace nightjar::cuda
