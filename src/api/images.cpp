// Native C API: drawing, resizing and saving images.

#include <algorithm>

#include "api/boundary.hpp"
#include "api/input_image.hpp"
#include "base/plural.hpp"
#include "detect/detected_objects.hpp"

using namespace nightjar;
using namespace nightjar::api;

int nightjar_draw(const nightjar_image* image, const nightjar_result* result, const char* const* class_names,
                  int class_count, unsigned char* output_rgb) {
  return run_guarded([&] {
    const Image source_image = load_rgb_image(*require_non_null(image, "image"));
    if (source_image.w != require_non_null(result, "result")->width || source_image.h != result->height)
      throw Error("the image is {}x{}, but the result is for a {}x{} image", source_image.w, source_image.h,
                  result->width, result->height);
    const auto w = static_cast<float>(source_image.w);
    const auto h = static_cast<float>(source_image.h);
    std::vector<Annotation> annotations;
    for (int i = result->count - 1; i >= 0; --i) {  // the highest score is drawn last, on top
      const auto [left, top, width, height, score, class_id] = require_non_null(result->boxes, "boxes")[i];
      if (class_id < 0 || class_id >= class_count)
        throw Error("class_id {} is out of range for {}", class_id, format_count(class_count, "class name"));
      const char* class_name =
          require_non_null(require_non_null(class_names, "class_names")[class_id], "class_names[class_id]");
      annotations.push_back(make_annotation(Box::from_edges(left / w, top / h, (left + width) / w, (top + height) / h),
                                            {.class_id = class_id, .value = score}, class_name));
    }
    std::ranges::copy(draw_annotations(source_image, annotations).bytes, require_non_null(output_rgb, "output_rgb"));
    return 1;
  });
}

float* nightjar_planes(const nightjar_image* image, int* width, int* height, int channel_count) {
  return run_guarded([&] {
    const MaybeOwnedImage source = load_input_image(*require_non_null(image, "image"), channel_count);
    if (*require_non_null(width, "width") == 0 || *require_non_null(height, "height") == 0) {
      *width = source.get_view().w;
      *require_non_null(height, "height") = source.get_view().h;
    }
    return resize_to_new_chw_image(source.get_view(), *width, *height, /*letterbox=*/false);
  });
}

void nightjar_free_planes(float* planes) { std::free(planes); }

int nightjar_save(const nightjar_image* image, const char* path) {
  return run_guarded([&] {
    if (!has_writable_image_extension(require_non_null(path, "path")))
      throw Error("{}: the file extension must be .png, .jpg or .jpeg", path);
    write_image(path, load_rgb_image(*require_non_null(image, "image")));
    return 1;
  });
}
