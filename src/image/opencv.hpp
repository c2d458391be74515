#pragma once

#include <string>

#include "image/image_format.hpp"
#include "image/opencv_module.hpp"

/// Optional features that use OpenCV. Loading OpenCV takes longer than detection on one image, so these are in a
/// shared library (the module) that is loaded on first use.
namespace nightjar::opencv {

bool is_available();
/// Returns an empty string in a build without OpenCV.
std::string get_version();
/// Returns the pixels of a TIFF, WebP or BMP file in their stored orientation. Requires is_available().
Image decode_image(const EncodedImage& file, int channels);
/// Shows an RGB image in a window. All calls must come from one thread.
WindowState show_image(const std::string& title, const Image& image, bool wait_for_key);

/// Loads a module through the run path (rpath), and returns the address of its function table, `symbol`.
const void* load_module(const std::string& file, const char* symbol);
/// A Module::AllocateCallback whose context is an Image. Reallocates `image` as w x h with the same channel count.
std::uint8_t* allocate_image(void* image, int w, int h) noexcept;

}  // namespace nightjar::opencv
