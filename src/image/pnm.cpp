#include "image/pnm.hpp"

#include <algorithm>
#include <charconv>

#include "base/error.hpp"

namespace nightjar {
namespace {

constexpr int max_maxval = 65535;

/// Reads decimal numbers between whitespace and comments.
struct Tokenizer {
  const EncodedImage& file;
  std::size_t offset = 2;  // after the magic number

  int read_number(std::size_t max_digits = std::string_view::npos) {
    while (std::string_view(" \t\r\n\v\f#").contains(file.get_range(offset, 1)[0]))
      offset = file.bytes[offset] == '#' ? file.bytes.find_first_of("\r\n", offset) : offset + 1;
    const std::string_view digits = file.bytes.substr(offset, max_digits);
    int value = 0;
    const auto [end, error] = std::from_chars(std::to_address(digits.begin()), std::to_address(digits.end()), value);
    if (error != std::errc{} || value < 0) file.throw_corrupt(format_text("no valid number at byte {}", offset));
    offset += end - std::to_address(digits.begin());
    return value;
  }
};

}  // namespace

Image decode_pnm(const EncodedImage& file) {
  const int format_index = file.bytes[1] - '1';  // P1 to P3 are ASCII bitmap, gray and RGB; P4 to P6 are binary
  const bool is_binary = format_index >= 3;
  const bool is_bitmap = format_index % 3 == 0;
  const int channels = format_index % 3 == 2 ? 3 : 1;
  Tokenizer tokenizer{.file = file};
  const int w = tokenizer.read_number();
  const int h = tokenizer.read_number();
  file.check_size(w, h);
  const int maxval = is_bitmap ? 1 : tokenizer.read_number();
  if (maxval < 1 || maxval > max_maxval) file.throw_corrupt(format_text("maxval is {}", maxval));

  const Index sample_count = Index{w} * h * channels;
  const Index sample_bytes = is_binary && maxval > 255 ? 2 : 1;
  // For an ASCII file, this is a lower bound.
  const Index raster_bytes = is_binary && is_bitmap ? Index{ceil_div(w, 8)} * h : sample_count * sample_bytes;
  // One whitespace byte ends the header, or two if it was written in Windows' text mode.
  const bool has_crlf = is_binary && file.bytes.substr(tokenizer.offset).starts_with("\r\n") &&
                        file.bytes.size() >= tokenizer.offset + 2 + raster_bytes;
  const std::string_view raster = file.get_range(tokenizer.offset + (has_crlf ? 2 : 1), raster_bytes);
  const auto get_byte = [&](Index i) -> int { return static_cast<std::uint8_t>(raster[i]); };
  const auto read_sample = [&](Index i) {
    if (!is_binary) return tokenizer.read_number(is_bitmap ? 1 : std::string_view::npos);
    if (is_bitmap) return get_byte(i / w * ceil_div(w, 8) + i % w / 8) >> (7 - i % w % 8) & 1;
    return sample_bytes == 2 ? get_byte(2 * i) << 8 | get_byte(2 * i + 1) : get_byte(i);
  };

  std::vector<std::uint8_t> lookup_table(maxval + 1);
  for (int value = 0; value <= maxval; ++value) lookup_table[value] = (value * 255 + maxval / 2) / maxval;
  if (is_bitmap) std::ranges::reverse(lookup_table);  // 1 is black
  Image image(w, h, channels);
  for (Index i = 0; i < sample_count; ++i) image.bytes[i] = lookup_table[std::min(read_sample(i), maxval)];
  return image;
}

}  // namespace nightjar
