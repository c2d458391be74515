#pragma once

#include "detect/inference_loop.hpp"
#include "eval/validation_set.hpp"
#include "model/calibration.hpp"

namespace nightjar {

struct Accuracy {
  double primary_metric = 0;      // a detector's COCO AP, or a classifier's top-1 accuracy
  std::optional<double> mean_ap;  // a detector's mAP@0.5
};

/// The measurements of post-training quantization. They run on the CPU.
class Calibrator {
 public:
  struct Options {
    /// Receives f32 or u8.
    std::function<std::unique_ptr<Backend>(DataType precision)> create_backend;
    int thread_count = 1;
    LogCallback on_skipped_image;
    std::function<void(Index done_count, Index total_count)> on_progress;
  };

  /// `graph` and `parameters` must outlive this object.
  Calibrator(const Graph& graph, std::span<const float> parameters, Options options)
      : graph_(graph), parameters_(parameters), options_(std::move(options)) {}

  /// Runs the images in FP32, and selects the range of each layer's output.
  [[nodiscard]] Calibration measure_ranges(std::span<const Path> image_paths) const;
  /// Runs in FP32 if `calibration` is nullopt.
  [[nodiscard]] Accuracy measure_accuracy(const ValidationSet& validation,
                                          const std::optional<Calibration>& calibration) const;
  /// Returns the sections that run in INT8, by descending error in the network's outputs when each is the only one.
  [[nodiscard]] std::vector<int> rank_by_sensitivity(const Calibration& calibration,
                                                     std::span<const Path> image_paths) const;

 private:
  [[nodiscard]] Network create_network(InferenceOptions options) const;
  [[nodiscard]] ImageSource make_source(std::span<const Path> image_paths) const;
  /// Calls on_forward(image_index) after the forward pass of each readable image or, with tile=1, of each tile in a
  /// sample of its tiles. Throws if no image is readable.
  void run_images(Network& network, std::span<const Path> image_paths,
                  const std::function<void(Index)>& on_forward) const;

  const Graph& graph_;
  std::span<const float> parameters_;
  Options options_;
};

/// The indices of the sections whose convolutions run in INT8.
std::set<int> list_int8_sections(const Graph& graph, const Calibration& calibration);

}  // namespace nightjar
