#include "image/opencv_module.hpp"

#include <algorithm>
#include <climits>
#include <cstdio>
#include <memory>
#include <set>
#include <string>
#include <string_view>

#include <opencv2/highgui.hpp>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

#include <tiffio.h>
#include <xcb/xcb.h>

namespace nightjar::opencv {
namespace {

bool decode_image(const std::uint8_t* encoded, std::size_t size, int channels, Module::AllocateCallback allocate,
                  void* context) try {
  const cv::Mat decoded =
      cv::imdecode(cv::_InputArray(encoded, static_cast<int>(size)),
                   (channels == 1 ? cv::IMREAD_GRAYSCALE : cv::IMREAD_COLOR) | cv::IMREAD_IGNORE_ORIENTATION);
  std::uint8_t* pixels = decoded.empty() ? nullptr : allocate(context, decoded.cols, decoded.rows);
  if (!pixels) return false;
  cv::Mat target(decoded.size(), CV_8UC(channels), pixels);
  if (channels == 1) {
    decoded.copyTo(target);
  } else {
    cv::cvtColor(decoded, target, channels == 3 ? cv::COLOR_BGR2RGB : cv::COLOR_BGR2RGBA);
  }
  return true;
} catch (...) {
  return false;
}

/// A file in memory, for libtiff's I/O callbacks.
struct TiffSource {
  std::string_view bytes;
  toff_t position = 0;

  static TiffSource& from_handle(thandle_t handle) { return *static_cast<TiffSource*>(handle); }

  static tmsize_t read(thandle_t handle, void* destination, tmsize_t size) {
    auto& [bytes, position] = from_handle(handle);
    const std::size_t count = position < bytes.size() ? bytes.copy(static_cast<char*>(destination), size, position) : 0;
    position += count;
    return static_cast<tmsize_t>(count);
  }

  static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    auto& [bytes, position] = from_handle(handle);
    return position = offset + (origin == SEEK_CUR ? position : origin == SEEK_END ? bytes.size() : 0);
  }

  static toff_t get_size(thandle_t handle) { return from_handle(handle).bytes.size(); }
};

/// Returning 1 keeps a message from libtiff's global handlers, which print.
int store_tiff_error(TIFF* /*tiff*/, void* error, const char* /*module*/, const char* format, va_list arguments) {
  static_cast<void>(std::vsnprintf(static_cast<char*>(error), Module::error_capacity, format, arguments));
  return 1;
}

bool decode_tiff(const char* encoded, std::size_t size, Module::AllocateCallback allocate, void* context, char* error) {
  const std::unique_ptr<TIFFOpenOptions, decltype(&TIFFOpenOptionsFree)> options(TIFFOpenOptionsAlloc(),
                                                                                 TIFFOpenOptionsFree);
  if (!options) return false;
  TIFFOpenOptionsSetErrorHandlerExtR(options.get(), store_tiff_error, error);
  TIFFOpenOptionsSetWarningHandlerExtR(
      options.get(), [](TIFF*, void*, const char*, const char*, va_list) { return 1; }, nullptr);
  TiffSource source{.bytes = {encoded, size}};
  const std::unique_ptr<TIFF, decltype(&TIFFClose)> tiff(
      TIFFClientOpenExt(
          "image", "rm", &source, TiffSource::read, [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; },
          TiffSource::seek, [](thandle_t) { return 0; }, TiffSource::get_size, nullptr, nullptr, options.get()),
      TIFFClose);
  if (!tiff || !TIFFRGBAImageOK(tiff.get(), error)) return false;
  std::uint32_t w = 0;
  std::uint32_t h = 0;
  std::uint16_t orientation = ORIENTATION_TOPLEFT;
  TIFFGetField(tiff.get(), TIFFTAG_IMAGEWIDTH, &w);
  TIFFGetField(tiff.get(), TIFFTAG_IMAGELENGTH, &h);
  TIFFGetField(tiff.get(), TIFFTAG_ORIENTATION, &orientation);
  if (std::max(w, h) > INT_MAX) return false;
  // A raster element is RGBA in memory on a little-endian CPU. Requesting the file's orientation flips nothing.
  auto* raster = reinterpret_cast<std::uint32_t*>(allocate(context, static_cast<int>(w), static_cast<int>(h)));
  return raster && TIFFReadRGBAImageOriented(tiff.get(), w, h, raster, orientation, /*stop_on_error=*/1);
}

/// OpenCV's Qt backend aborts the process if it cannot connect to the X server, so test the connection first.
bool can_connect_to_display() {
  xcb_connection_t* connection = xcb_connect(nullptr, nullptr);
  const bool is_connected = xcb_connection_has_error(connection) == 0;
  xcb_disconnect(connection);
  return is_connected;
}

WindowState show_image(const char* title, const std::uint8_t* rgb, int w, int h, bool (*should_keep_waiting)()) try {
  constexpr int escape_key = 27;
  constexpr double max_initial_width = 1280;
  constexpr double max_initial_height = 720;
  constexpr int poll_interval_ms = 50;
  static std::set<std::string> open_titles;
  if (!open_titles.contains(title)) {
    if (!can_connect_to_display()) return WindowState::no_display;
    cv::namedWindow(title, cv::WINDOW_NORMAL | cv::WINDOW_GUI_NORMAL);
    const double scale = std::min({1., max_initial_width / w, max_initial_height / h});
    cv::resizeWindow(title, cvCeil(scale * w), cvCeil(scale * h));
    open_titles.insert(title);
  }
  cv::Mat bgr;
  cv::cvtColor(cv::_InputArray(rgb, w * h * 3).getMat().reshape(3, h), bgr, cv::COLOR_RGB2BGR);
  cv::imshow(title, bgr);
  for (;;) {
    const int key = cv::waitKey(should_keep_waiting ? poll_interval_ms : 1);
    if (key == escape_key || key == 'q' || cv::getWindowProperty(title, cv::WND_PROP_VISIBLE) <= 0) break;
    if (key >= 0 || !should_keep_waiting || !should_keep_waiting()) return WindowState::open;
  }
  open_titles.clear();
  cv::destroyAllWindows();
  return WindowState::dismissed;
} catch (...) {
  return WindowState::no_display;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] const Module nightjar_opencv_module{
    .version = CV_VERSION, .decode_image = decode_image, .decode_tiff = decode_tiff, .show_image = show_image};

}  // namespace nightjar::opencv
