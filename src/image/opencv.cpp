#include "image/opencv.hpp"

#include <array>
#include <cstdlib>
#include <string_view>

#include "base/error.hpp"
#include "base/signals.hpp"
#include "base/system.hpp"
#include "config/build_config.hpp"

namespace nightjar::opencv {
namespace {

const Module& get_module() {
  static const Module& loaded_module =
      *static_cast<const Module*>(load_module(build_config::opencv_module, module_symbol));
  return loaded_module;
}

}  // namespace

const void* load_module(const std::string& file, const char* symbol) {
  const void* function_table = os::load_library_symbol(file.c_str(), symbol);
  if (!function_table)
    throw Error("cannot load {}: {}; keep it in the program's directory", file, os::get_library_error());
  return function_table;
}

std::uint8_t* allocate_image(void* image, int w, int h) noexcept try {
  if (Index{w} * h > max_image_pixels) return nullptr;
  auto& target = *static_cast<Image*>(image);
  target = Image(w, h, target.c);
  return target.bytes.data();
} catch (const std::bad_alloc&) {
  return nullptr;
}

bool is_available() { return !std::string_view(build_config::opencv_module).empty(); }

std::string get_version() { return is_available() ? get_module().version : ""; }

Image decode_image(const EncodedImage& file, int channels) {
  if (file.format == ImageFormat::tiff) {
    Image rgba(0, 0, 4);
    std::array<char, Module::error_capacity> error{"its pixel data is invalid"};
    if (!get_module().decode_tiff(file.bytes.data(), file.bytes.size(), allocate_image, &rgba, error.data()))
      file.throw_corrupt(error.data());
    return rgba.convert_channels(channels);
  }
  Image image(0, 0, channels);
  if (!get_module().decode_image(reinterpret_cast<const std::uint8_t*>(file.bytes.data()), file.bytes.size(), channels,
                                 allocate_image, &image))
    file.throw_corrupt("its pixel data is invalid, or in an unsupported encoding");
  return image;
}

WindowState show_image(const std::string& title, const Image& image, bool wait_for_key) {
  if (!is_available() || !std::getenv("DISPLAY")) return WindowState::no_display;
  return get_module().show_image(title.c_str(), image.bytes.data(), image.w, image.h,
                                 wait_for_key ? +[] { return get_stop_signal() == 0; } : nullptr);
}

}  // namespace nightjar::opencv
