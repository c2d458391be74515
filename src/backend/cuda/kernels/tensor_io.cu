// Kernels at the network's boundary: input preprocessing, layout conversion and candidate extraction.

#include "backend/cuda/kernels/fast_divmod.cuh"
#include "backend/cuda/kernels/launch.cuh"
#include "backend/cuda/kernels/load_store.cuh"

namespace nightjar::cuda {
namespace {

/// Resizes `image` bilinearly into `content_rect` of output [1, H, W, C], and pads the rest with gray. A thread
/// computes one pixel at a time.
NIGHTJAR_KERNEL(threads_per_block) image_resize_kernel(ImageView image, Rect content_rect, Tensor output,
                                                       PixelIndexer pixel_indexer) {
  ptx::grid_dependency_wait();
  for_each_index(output.get_pixel_count(), [&](Index pixel) {
    const PixelCoord coord = pixel_indexer(static_cast<int>(pixel));
    const int x = coord.x - content_rect.x;
    const int y = coord.y - content_rect.y;
    const bool is_inside = x >= 0 && x < content_rect.w && y >= 0 && y < content_rect.h;
    const LerpCoefficients x_samples =
        is_inside ? LerpCoefficients::from_position(x, image.w, content_rect.w) : LerpCoefficients{};
    const LerpCoefficients y_samples =
        is_inside ? LerpCoefficients::from_position(y, image.h, content_rect.h) : LerpCoefficients{};
    for (int c = 0; c < output.c; ++c) {
      const float value = image.is_float ? sample_bilinear<float>(image, x_samples, y_samples, c)
                                         : sample_bilinear<std::uint8_t>(image, x_samples, y_samples, c);
      store_element(output.data, output.dtype, pixel * output.pixel_stride + c, is_inside ? value : letterbox_gray);
    }
  });
}

/// Converts input [N, H, W, C] to FP32 [N, C, H, W]. A thread writes one element at a time.
NIGHTJAR_KERNEL(threads_per_block) nhwc_to_nchw_kernel(Tensor input, float* nchw) {
  ptx::grid_dependency_wait();
  const Index plane_size = Index{input.h} * input.w;
  for_each_index(input.get_pixel_count() * input.c, [&](Index index) {
    const Index plane_index = index / plane_size;
    nchw[index] = load_element(
        input.data, input.dtype,
        (plane_index / input.c * plane_size + index % plane_size) * input.pixel_stride + plane_index % input.c);
  });
}

/// Threads that copy one prediction's attributes, so that the writes to host memory are coalesced.
constexpr int threads_per_prediction = 16;

/// `head` is [1, H, W, anchors x attribute_count], and a prediction is one anchor at one cell. Flags the predictions
/// whose raw objectness exceeds `raw_threshold`, and copies their attributes.
NIGHTJAR_KERNEL(threads_per_block) candidate_search_kernel(FloatTensor head, int attribute_count, int objectness_index,
                                                           float raw_threshold, FastDivmod anchor_divmod,
                                                           Index prediction_count, std::uint8_t* is_candidate,
                                                           float* attributes) {
  ptx::grid_dependency_wait();
  const auto get_raw_attributes = [&](Index prediction) {
    int cell = static_cast<int>(prediction);
    const int anchor = anchor_divmod.divmod(cell);
    return head.at(cell) + anchor * attribute_count;
  };
  for_each_index(prediction_count, [&](Index prediction) {
    is_candidate[prediction] = get_raw_attributes(prediction)[objectness_index] > raw_threshold ? 1 : 0;
  });
  for_each_index(prediction_count * threads_per_prediction, [&](Index index) {
    const float* raw_attributes = get_raw_attributes(index / threads_per_prediction);
    if (!(raw_attributes[objectness_index] > raw_threshold)) return;
    for (Index attribute = index % threads_per_prediction; attribute < attribute_count;
         attribute += threads_per_prediction)
      attributes[index / threads_per_prediction * attribute_count + attribute] = raw_attributes[attribute];
  });
}

}  // namespace

void launch_image_resize(LaunchContext& context, const ImageView& image, const Rect& content_rect,
                         const Tensor& output) {
  launch_kernel(context, "resize", image_resize_kernel, make_grid_stride_config(context, output.get_pixel_count()),
                image, content_rect, output, PixelIndexer(output.h, output.w));
}

void launch_nhwc_to_nchw(LaunchContext& context, const Tensor& input, float* nchw) {
  launch_kernel(context, "NHWC to NCHW conversion", nhwc_to_nchw_kernel,
                make_grid_stride_config(context, input.get_pixel_count() * input.c), input, nchw);
}

void launch_candidate_search(LaunchContext& context, const Tensor& head, int attribute_count, int objectness_index,
                             float raw_threshold, std::uint8_t* is_candidate, float* attributes) {
  const Index prediction_count = head.get_pixel_count() * (head.c / attribute_count);
  launch_kernel(context, "objectness threshold", candidate_search_kernel,
                make_grid_stride_config(context, prediction_count * threads_per_prediction), head, attribute_count,
                objectness_index, raw_threshold, FastDivmod(head.c / attribute_count), prediction_count, is_candidate,
                attributes);
}

}  // namespace nightjar::cuda
