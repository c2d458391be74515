// Generates the quickstart dataset: circles, squares and triangles on backgrounds with random lines.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <numbers>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "image/canvas.hpp"

namespace {

using namespace nightjar;

constexpr int image_size = 256;
enum ShapeClass : std::uint8_t { circle, square, triangle };

Color sample_color(Random& random, int min_value, int end_value) {
  const auto sample_channel = [&] {
    return static_cast<std::uint8_t>(min_value + random.sample_index(end_value - min_value));
  };
  return {sample_channel(), sample_channel(), sample_channel()};
}

/// `u` and `v` are coordinates in the shape's bounding box, in [-1, 1].
bool is_inside_shape(int class_id, float u, float v) {
  if (class_id == circle) return u * u + v * v <= 1;
  return class_id == square || std::abs(u) <= (v + 1) / 2;
}

void draw_shape(Canvas& canvas, int class_id, const Rect& bounds, Color color) {
  const auto to_unit_range = [&](int offset) {
    return static_cast<float>(2 * offset + 1) / static_cast<float>(bounds.w) - 1;
  };
  for (int y = 0; y < bounds.h; ++y)
    for (int x = 0; x < bounds.w; ++x)
      if (is_inside_shape(class_id, to_unit_range(x), to_unit_range(y)))
        canvas.fill_rect({.x = bounds.x + x, .y = bounds.y + y, .w = 1, .h = 1}, color);
}

void generate_sample(const Path& path, Random& random) {
  Image image(image_size, image_size, 3);
  Canvas canvas(image);
  const bool is_dark = random.sample_bool();
  const auto sample_background_color = [&] {
    return is_dark ? sample_color(random, 10, 90) : sample_color(random, 170, 250);
  };
  canvas.fill_rect({.w = image_size, .h = image_size}, sample_background_color());
  for (int i = 0; i < 12; ++i)
    canvas.draw_line(random.sample_uniform(0, image_size), random.sample_uniform(0, image_size),
                     random.sample_uniform(0, image_size), random.sample_uniform(0, image_size),
                     1 + random.sample_index(6), sample_background_color());

  std::vector<Box> boxes;
  std::string labels;
  for (int attempts_left = 2 + random.sample_index(6); attempts_left > 0; --attempts_left) {
    const int size = 32 + random.sample_index(70);
    const Rect bounds{
        .x = random.sample_index(image_size - size), .y = random.sample_index(image_size - size), .w = size, .h = size};
    const auto to_relative = [](int pixels) { return static_cast<float>(pixels) / image_size; };
    const Box box = Box::from_edges(to_relative(bounds.x), to_relative(bounds.y), to_relative(bounds.x + size),
                                    to_relative(bounds.y + size));
    if (std::ranges::any_of(boxes, [&](const Box& other) { return compute_iou(box, other) > 0; })) continue;
    const int class_id = random.sample_index(3);
    draw_shape(canvas, class_id, bounds, is_dark ? sample_color(random, 110, 256) : sample_color(random, 0, 150));
    boxes.push_back(box);
    labels += std::format("{} {:f} {:f} {:f} {:f}\n", class_id, box.x, box.y, box.w, box.h);
  }
  write_image(path, image);
  write_file(Path(path).replace_extension(".txt"), labels);
}

void generate_split(const Path& output_directory, const std::string& split_name, int image_count, std::uint64_t seed) {
  create_writable_directory(output_directory / split_name);
  Random random(seed);
  std::string image_list;
  for (int i = 0; i < image_count; ++i) {
    const Path path = output_directory / split_name / std::format("{:04}.jpg", i);
    generate_sample(path, random);
    image_list += path.string() + "\n";
  }
  write_file(output_directory / (split_name + ".txt"), image_list);
}

}  // namespace

int main(int argc, char** argv) try {
  const int train_image_count =
      argc == 3 ? static_cast<int>(std::clamp(parse_number(argv[2]).value_or(0), 0., 9999.)) : 0;
  if (train_image_count < 5) throw Error("usage: make_shapes OUTPUT_DIRECTORY TRAIN_IMAGE_COUNT");
  const Path output_directory = argv[1];
  generate_split(output_directory, "train", train_image_count, 1);
  generate_split(output_directory, "valid", train_image_count / 5, 2);
  write_file(output_directory / "shapes.names", "circle\nsquare\ntriangle\n");
  write_file(
      output_directory / "shapes.data",
      std::format(
          "classes = 3\ntrain = {0}/train.txt\nvalid = {0}/valid.txt\nnames = {0}/shapes.names\nbackup = {0}/backup\n",
          output_directory.string()));
  return 0;
} catch (const std::exception& error) {
  static_cast<void>(std::fputs(error.what(), stderr));
  static_cast<void>(std::fputc('\n', stderr));
  return 1;
}
