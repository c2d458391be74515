#pragma once

#include <optional>
#include <string_view>

#include "image/image.hpp"

namespace nightjar {

/// Plots the average loss and the mAP of a training run against the iteration.
class Chart {
 public:
  static constexpr int width = 1000, height = 700;

  /// If `max_loss` is nullopt, the loss axis is scaled to the data.
  Chart(std::string title, int max_batches, std::optional<float> max_loss);

  /// Continues drawing on the chart of a previous run, keeping its loss axis. Returns false if the size is wrong.
  bool resume_from_image(Image previous_chart);
  void add_loss_point(int iteration, float loss) { loss_points_.push_back({.iteration = iteration, .value = loss}); }
  void add_map_point(int iteration, double mean_ap) {
    map_points_.push_back({.iteration = iteration, .value = static_cast<float>(mean_ap)});
  }
  /// Draws the points added since the last call, or redraws everything if the loss axis has changed.
  const Image& render(std::string_view status_text);

 private:
  struct Point {
    int iteration;
    float value;
  };

  [[nodiscard]] float fit_loss_axis() const;
  void draw_axes();
  void draw_new_points();

  std::string title_;
  int max_batches_;
  std::optional<float> fixed_max_loss_;
  std::vector<Point> loss_points_, map_points_;
  Image image_;
  float max_loss_ = 0;  // upper limit of the loss axis drawn in `image_`
  std::size_t drawn_loss_count_ = 0, drawn_map_count_ = 0;
  float last_label_x_ = 0;
};

}  // namespace nightjar
