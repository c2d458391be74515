#include "train/chart.hpp"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include "base/format.hpp"
#include "image/canvas.hpp"

namespace nightjar {
namespace {

constexpr Rect plot_area{.x = 70, .y = 50, .w = 860, .h = 560};
constexpr int grid_division_count = 10, text_height = 17, min_label_spacing = 60;
constexpr Color white{255, 255, 255}, black{30, 30, 30}, gray{225, 225, 225}, blue{20, 90, 200}, red{200, 40, 40};
/// Used for a resumed chart that has no stored axis limit.
constexpr float default_max_loss = 20;

// The upper limit of the loss axis is stored as a float in the inverted low bits of the image's first 32 bytes.
void store_max_loss(Image& image, float max_loss) {
  for (int bit = 0; bit < 32; ++bit) image.bytes[bit] = 255 - (std::bit_cast<std::uint32_t>(max_loss) >> bit & 1);
}

float load_max_loss(const Image& image) {
  std::uint32_t bits = 0;
  for (int bit = 0; bit < 32; ++bit) bits |= (~image.bytes[bit] & 1U) << bit;
  return std::bit_cast<float>(bits);
}

}  // namespace

Chart::Chart(std::string title, int max_batches, std::optional<float> max_loss)
    : title_(std::move(title)), max_batches_(max_batches), fixed_max_loss_(max_loss) {}

bool Chart::resume_from_image(Image previous_chart) {
  if (previous_chart.w != width || previous_chart.h != height) return false;
  image_ = std::move(previous_chart);
  const float stored_max_loss = load_max_loss(image_);
  fixed_max_loss_ = max_loss_ = std::isnormal(stored_max_loss) && stored_max_loss > 0
                                    ? stored_max_loss
                                    : fixed_max_loss_.value_or(default_max_loss);
  return true;
}

// Returns the peak loss, rounded up to 2, 3, 5 or 10 times a power of ten. The first 10% of the iterations are ignored,
// because the loss there can be 100 times higher than later.
float Chart::fit_loss_axis() const {
  float peak_loss = 1e-3F;
  for (const auto [iteration, loss] : loss_points_)
    if (iteration > loss_points_.back().iteration / 10) peak_loss = std::max(peak_loss, loss);
  const float decade = std::pow(10.F, std::floor(std::log10(peak_loss)));
  for (const float factor : {2.F, 3.F, 5.F})
    if (factor * decade >= peak_loss) return factor * decade;
  return 10 * decade;
}

void Chart::draw_axes() {
  image_ = Image(width, height, 3, 255);
  store_max_loss(image_, max_loss_);
  Canvas canvas(image_);
  const auto draw_centered = [&](int x, int y, std::string_view text, Color color) {
    canvas.draw_text(x - canvas.measure_text_width(text_height, text) / 2, y, text_height, text, color);
  };
  for (int i = 0; i <= grid_division_count; ++i) {
    const int x = plot_area.x + plot_area.w * i / grid_division_count;
    const int y = plot_area.y + plot_area.h - plot_area.h * i / grid_division_count;
    canvas.fill_rect({.x = x, .y = plot_area.y, .w = 1, .h = plot_area.h}, gray);
    canvas.fill_rect({.x = plot_area.x, .y = y, .w = plot_area.w, .h = 1}, gray);
    draw_centered(x, plot_area.y + plot_area.h + 8, std::to_string(Index{max_batches_} * i / grid_division_count),
                  black);
    draw_centered(plot_area.x / 2, y - text_height / 2,
                  format_text("{:.4g}", max_loss_ * static_cast<float>(i) / grid_division_count), blue);
    draw_centered(plot_area.x + plot_area.w + plot_area.x / 2, y - text_height / 2,
                  format_text("{}%", 100 * i / grid_division_count), red);
  }
  canvas.draw_rect({.x = plot_area.x, .y = plot_area.y, .w = plot_area.w + 1, .h = plot_area.h + 1}, 1, black);
  draw_centered(plot_area.x / 2, 14, "loss", blue);
  draw_centered(plot_area.x + plot_area.w + plot_area.x / 2, 14, "mAP", red);
  draw_centered(width / 2, 14, title_, black);
  draw_centered(width / 2, plot_area.y + plot_area.h + 30, "iteration", black);
}

void Chart::draw_new_points() {
  Canvas canvas(image_);
  // Draws a line from points[index - 1] to points[index], and returns the pixel position of the latter.
  const auto draw_segment = [&](std::span<const Point> points, std::size_t index, float max_value, Color color) {
    const auto get_position = [&](const Point& point) {
      return std::pair(
          static_cast<float>(plot_area.x + static_cast<double>(plot_area.w) * point.iteration / max_batches_),
          plot_area.y + plot_area.h * (1 - std::clamp(point.value / max_value, 0.F, 1.F)));
    };
    const auto [from_x, from_y] = get_position(points[index > 0 ? index - 1 : 0]);
    const auto [x, y] = get_position(points[index]);
    canvas.draw_line(from_x, from_y, x, y, 2, color);
    return std::pair(x, y);
  };
  for (; drawn_loss_count_ < loss_points_.size(); ++drawn_loss_count_)
    draw_segment(loss_points_, drawn_loss_count_, max_loss_, blue);
  for (; drawn_map_count_ < map_points_.size(); ++drawn_map_count_) {
    const auto [x, y] = draw_segment(map_points_, drawn_map_count_, /*max_value=*/1, red);
    canvas.draw_line(x, y, x, y, 6, red);  // a zero-length line is the point marker
    if (drawn_map_count_ > 0 && x - last_label_x_ < min_label_spacing) continue;
    last_label_x_ = x;
    const std::string label = format_text("{:.1f}%", 100 * map_points_[drawn_map_count_].value);
    const int left = std::max(plot_area.x, static_cast<int>(x) - canvas.measure_text_width(text_height, label) - 4);
    canvas.draw_text(left, static_cast<int>(y) - text_height - 4, text_height, label, red);
  }
}

const Image& Chart::render(std::string_view status_text) {
  if (const float max_loss = fixed_max_loss_ ? *fixed_max_loss_ : fit_loss_axis();
      std::exchange(max_loss_, max_loss) != max_loss) {
    draw_axes();
    drawn_loss_count_ = drawn_map_count_ = 0;
  }
  draw_new_points();
  Canvas canvas(image_);
  canvas.fill_rect({.x = 0, .y = height - 32, .w = width, .h = 32}, white);
  canvas.draw_text(plot_area.x, height - 30, text_height, status_text, black);
  return image_;
}

}  // namespace nightjar
