#pragma once

#include <deque>
#include <optional>

#include "detect/detections.hpp"
#include "engine/network.hpp"

namespace nightjar {

/// Returns the region of the network input that a w x h image is resized to: the whole input, or with `use_letterbox`
/// the largest centered rectangle with the image's aspect ratio.
Rect compute_content_rect(Shape input_shape, int w, int h, bool use_letterbox);

/// The raw candidate predictions of each detection head for one image, as Network returns them.
using HeadOutputs = std::span<const CandidateQuery>;
/// An objectness threshold that keeps every prediction.
constexpr float keep_all_threshold = -1;

/// Decodes the detections before NMS, with boxes normalized to `content_rect`. `head_outputs` may have been filtered
/// with a threshold lower than `score_threshold`.
Detections decode_heads(const Graph& graph, HeadOutputs head_outputs, const Rect& content_rect, float score_threshold);

/// Moving average of the raw head outputs over the last video frames. It reduces box jitter in a static scene.
class FrameAverager {
 public:
  /// Adds a frame, and returns the mean of the last `window_size` frames, which is valid until the next call.
  /// `head_outputs` must contain every prediction (see keep_all_threshold).
  HeadOutputs update_average(HeadOutputs head_outputs, int window_size);

 private:
  std::deque<std::vector<CandidateQuery>> history_;
  std::vector<CandidateQuery> mean_;
};

struct DetectOptions {
  float score_threshold = .25F, nms_threshold = .45F;   // nms_threshold is an IoU; 1 disables NMS
  bool force_letterbox = false, force_stretch = false;  // override the cfg's letter_box
  bool force_standard_nms = false;                      // overrides the cfg's nms_kind
  FrameAverager* frame_averager = nullptr;
  int mean_frames = 1;  // the window size of frame_averager
  bool use_agnostic_nms = false;
  std::span<const int> class_ids;  // the classes to keep; empty keeps all
  std::optional<Tiling> tiling;    // overrides the cfg's tile

  [[nodiscard]] bool should_tile(const Graph& graph) const { return tiling.value_or(graph.tiling) != Tiling::none; }
};

/// A user's changes to the DetectOptions of a command.
struct DetectOverrides {
  std::optional<float> nms_threshold;
  bool use_agnostic_nms = false;
  std::vector<int> class_ids;  // empty keeps all

  /// The result refers to `class_ids`.
  [[nodiscard]] DetectOptions apply_to(DetectOptions options) const {
    options.nms_threshold = nms_threshold.value_or(options.nms_threshold);
    options.use_agnostic_nms = use_agnostic_nms;
    options.class_ids = class_ids;
    return options;
  }
};

/// The thresholds for evaluation on benchmarks such as COCO.
constexpr DetectOptions evaluation_detect_options{.score_threshold = .001F, .nms_threshold = .6F};

NmsParams make_nms_params(const Graph& graph, const DetectOptions& options);

/// The stages of detection; see predictor.hpp.
class DetectionPredictor {
 public:
  using Output = std::vector<CandidateQuery>;  // one per head
  using Prediction = Detections;

  DetectionPredictor(Network& network, const DetectOptions& options);

  [[nodiscard]] Rect get_content_rect(const ImageView& image) const;
  void start_forward(int image_count) const { network_.start_forward(image_count, get_candidate_threshold()); }
  [[nodiscard]] std::optional<std::vector<Output>> try_read_outputs() const;
  [[nodiscard]] Detections postprocess(const Output& output, const ImageView& image) const;

  // The parts of try_read_outputs(), for a caller that reads the network's candidates itself.
  [[nodiscard]] float get_candidate_threshold() const;
  void average_over_frames(Output& output) const;

 private:
  Network& network_;
  DetectOptions options_;
  NmsParams nms_params_;
};

/// Runs preprocessing, the forward pass, decoding and NMS, on the whole image or on its tiles.
Detections detect(Network& network, const ImageView& image, const DetectOptions& options);

}  // namespace nightjar
