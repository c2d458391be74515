#pragma once

#include <cstddef>
#include <cstdint>

namespace nightjar::opencv {

/// `dismissed` means that the user closed the window, or pressed Esc or Q.
enum class WindowState : std::uint8_t { no_display, open, dismissed };

/// The function table of the OpenCV module. Only C types cross this boundary, and no function throws, because the
/// module uses OpenCV's C++ runtime, which may differ from the caller's.
struct Module {
  /// Returns a buffer for w x h pixels, or null to make the call fail.
  using AllocateCallback = std::uint8_t* (*)(void* context, int w, int h);
  /// The buffer size that TIFFRGBAImageOK() requires.
  static constexpr std::size_t error_capacity = 1024;

  const char* version;
  bool (*decode_image)(const std::uint8_t* encoded, std::size_t size, int channels, AllocateCallback allocate,
                       void* context);
  /// Decodes to RGBA without applying the orientation. On failure, `error` may receive the cause. This calls libtiff,
  /// which OpenCV links, because OpenCV's TIFF decoder prints its errors and ignores corrupt pixel data.
  bool (*decode_tiff)(const char* encoded, std::size_t size, AllocateCallback allocate, void* context, char* error);
  /// If `should_keep_waiting` is not null, blocks until a key is pressed or it returns false.
  WindowState (*show_image)(const char* title, const std::uint8_t* rgb, int w, int h, bool (*should_keep_waiting)());
};

/// The name of the module's only exported symbol, a `const Module`.
constexpr const char* module_symbol = "nightjar_opencv_module";

}  // namespace nightjar::opencv
