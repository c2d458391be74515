// All calls to libjpeg-turbo. ErrorManager receives every warning, so a harmless one cannot mask a later error.

#include "image/jpeg.hpp"

#include <algorithm>
#include <array>
#include <csetjmp>
#include <cstdio>
#include <cstdlib>

// jpeglib.h must follow <cstdio>, and jerror.h must follow jpeglib.h.
#include <jpeglib.h>

#include <jerror.h>

#include "base/error.hpp"
#include "ops/augmentation_plan.hpp"

namespace nightjar {
namespace {

/// Without this limit, decoding a crafted progressive JPEG could take hours.
constexpr int max_scan_count = 500;
/// Cameras write a few extra bytes after a scan, and the entropy decoder reads a few bytes ahead.
constexpr std::size_t max_extraneous_bytes = 16;

// NOLINTBEGIN(modernize-avoid-setjmp-longjmp): libjpeg's error handler must not return, and no exception may cross C
struct ErrorManager : jpeg_error_mgr {
  ErrorManager() : jpeg_error_mgr{} {
    jpeg_std_error(this);
    error_exit = abort_call;
    emit_message = [](j_common_ptr codec, int level) {
      // A negative level is a warning; the others are trace messages.
      if (level < 0 && !static_cast<ErrorManager*>(codec->err)->is_harmless_warning(codec)) abort_call(codec);
    };
  }

  /// Returns false after an error. `calls` must have no local that needs a destructor.
  template <class Calls>
  bool try_calls(const Calls& calls) {
    if (setjmp(jump_buffer) != 0) return false;
    calls();
    return true;
  }

  [[noreturn]] static void abort_call(j_common_ptr codec) {
    auto* self = static_cast<ErrorManager*>(codec->err);
    self->format_message(codec, self->message.data());
    std::longjmp(self->jump_buffer, 1);
  }

  [[nodiscard]] bool is_harmless_warning(j_common_ptr codec) const {
    if (msg_code != JWRN_EXTRANEOUS_DATA)
      return msg_code == JWRN_JFIF_MAJOR || msg_code == JWRN_ADOBE_XFORM || msg_code == JWRN_NOT_SEQUENTIAL;
    const auto* decoder = reinterpret_cast<j_decompress_ptr>(codec);
    const auto skipped_bytes = static_cast<std::size_t>(msg_parm.i[0]);
    if (decoder->input_scan_number == 0 || skipped_bytes <= max_extraneous_bytes) return true;
    // A scan that ends early has lost data, unless what remains is padding: zeros that start where the scan ended.
    const std::string_view consumed = bytes.substr(0, bytes.size() - decoder->src->bytes_in_buffer);
    const std::size_t zero_count = consumed.size() - (consumed.find_last_not_of('\0') + 1);
    return zero_count >= skipped_bytes && zero_count <= skipped_bytes + max_extraneous_bytes;
  }

  std::jmp_buf jump_buffer{};
  std::array<char, JMSG_LENGTH_MAX> message{};
  std::string_view bytes;  // the file that is being decoded
};
// NOLINTEND(modernize-avoid-setjmp-longjmp)

template <class JpegStruct>
struct Codec : JpegStruct {
  Codec() : JpegStruct{} { this->err = &errors; }
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  ~Codec() { jpeg_destroy(reinterpret_cast<j_common_ptr>(static_cast<JpegStruct*>(this))); }

  ErrorManager errors;
};

J_COLOR_SPACE get_color_space(int channels) {
  return channels == 1 ? JCS_GRAYSCALE : channels == 3 ? JCS_EXT_RGB : JCS_EXT_RGBA;
}

void limit_scan_count(j_common_ptr codec) {
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number <= max_scan_count) return;
  codec->err->msg_code = JERR_BAD_SCAN_SCRIPT;
  codec->err->msg_parm.i[0] = max_scan_count + 1;
  codec->err->error_exit(codec);
}

/// Assumes Adobe's convention of inverted CMYK values, which is the only one used in practice.
Image convert_cmyk_to_rgb(const Image& cmyk) {
  Image image(cmyk.w, cmyk.h, 3);
  for (Index i = 0; i < Index{cmyk.w} * cmyk.h; ++i)
    for (int c = 0; c < 3; ++c) image.bytes[3 * i + c] = (cmyk.bytes[4 * i + c] * cmyk.bytes[4 * i + 3] + 127) / 255;
  return image;
}

/// Returns the smallest scale, in eighths, at which `short_side` is at least `min_side`. The scales from 5/8 to 7/8
/// have no SIMD code, and are slower than a full decode.
unsigned choose_scale_eighths(Index short_side, int min_side) {
  for (unsigned eighths = 1; min_side > 0 && eighths <= 4; ++eighths)
    if (short_side * eighths / 8 >= min_side) return eighths;
  return 8;
}

}  // namespace

Image decode_jpeg(const EncodedImage& file, int channels, int min_side, std::string& exif) {
  Codec<jpeg_decompress_struct> decoder;
  decoder.errors.bytes = file.bytes;
  jpeg_progress_mgr progress{.progress_monitor = limit_scan_count};
  const auto call_decoder = [&](const auto& calls) {
    if (decoder.errors.try_calls(calls)) return;
    if (decoder.errors.msg_code == JWRN_JPEG_EOF) file.throw_truncated();
    if (decoder.errors.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();
    if (decoder.errors.msg_code == JERR_BAD_PRECISION) file.throw_unsupported("samples of more than 8 bits");
    file.throw_corrupt(decoder.errors.message.data());
  };
  call_decoder([&] {
    jpeg_create_decompress(&decoder);
    decoder.progress = &progress;
    jpeg_mem_src(&decoder, reinterpret_cast<const unsigned char*>(file.bytes.data()), file.bytes.size());
    jpeg_save_markers(&decoder, JPEG_APP0 + 1, /*length_limit=*/0xffff);  // EXIF is in APP1
    jpeg_read_header(&decoder, TRUE);
  });
  file.check_size(decoder.image_width, decoder.image_height);
  for (jpeg_saved_marker_ptr marker = decoder.marker_list; marker && exif.empty(); marker = marker->next)
    if (const std::string_view data(reinterpret_cast<const char*>(marker->data), marker->data_length);
        data.starts_with("Exif"))
      exif = data;

  const bool is_cmyk = decoder.jpeg_color_space == JCS_CMYK || decoder.jpeg_color_space == JCS_YCCK;
  decoder.out_color_space = is_cmyk ? JCS_CMYK : get_color_space(channels);
  decoder.scale_num = choose_scale_eighths(std::min(decoder.image_width, decoder.image_height), min_side);
  decoder.scale_denom = 8;
  call_decoder([&] { jpeg_calc_output_dimensions(&decoder); });
  Image image;
  image.w = static_cast<int>(decoder.output_width);
  image.h = static_cast<int>(decoder.output_height);
  image.c = is_cmyk ? 4 : channels;
  const Index byte_count = Index{image.w} * image.h * image.c;
  image.bytes.reserve(byte_count + SourceImage::tail_padding_bytes);  // so that training pads it without a copy
  image.bytes.resize(byte_count);
  std::vector<JSAMPROW> rows(image.h);
  for (int y = 0; y < image.h; ++y) rows[y] = image.at(0, y);
  call_decoder([&] {
    jpeg_start_decompress(&decoder);
    while (decoder.output_scanline < decoder.output_height)
      jpeg_read_scanlines(&decoder, &rows[decoder.output_scanline], decoder.output_height - decoder.output_scanline);
    jpeg_finish_decompress(&decoder);
  });
  return is_cmyk ? convert_cmyk_to_rgb(image).convert_channels(channels) : std::move(image);
}

std::string encode_jpeg(const Image& image, int quality) {
  Codec<jpeg_compress_struct> encoder;
  unsigned char* data = nullptr;
  unsigned long size = 0;
  const bool succeeded = encoder.errors.try_calls([&] {
    jpeg_create_compress(&encoder);
    jpeg_mem_dest(&encoder, &data, &size);
    encoder.image_width = image.w;
    encoder.image_height = image.h;
    encoder.input_components = image.c;
    encoder.in_color_space = get_color_space(image.c);
    jpeg_set_defaults(&encoder);
    jpeg_set_quality(&encoder, quality, TRUE);
    jpeg_start_compress(&encoder, TRUE);
    for (int y = 0; y < image.h; ++y) {
      auto* row = const_cast<std::uint8_t*>(image.at(0, y));
      jpeg_write_scanlines(&encoder, &row, 1);
    }
    jpeg_finish_compress(&encoder);
  });
  if (!succeeded && encoder.dest && encoder.dest->term_destination)
    encoder.dest->term_destination(&encoder);  // updates `data`
  const std::unique_ptr<unsigned char, decltype(&std::free)> owner(data, std::free);
  if (!succeeded)
    throw Error("cannot encode a {}x{} image as JPEG: {}", image.w, image.h, encoder.errors.message.data());
  return {reinterpret_cast<const char*>(data), size};
}

}  // namespace nightjar
