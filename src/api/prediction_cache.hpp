#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "detect/detect.hpp"

namespace nightjar::api {

struct Prediction {
  bool is_complete = false;
  std::vector<float> output;
  /// Candidates of image 0, copied from the network only when another thread's prediction is about to overwrite them.
  std::vector<CandidateQuery> head_candidates;
};

/// Stores each thread's last prediction on one network, because Darknet's API runs inference in one call and returns
/// the boxes in another. A thread's prediction is erased when the thread exits. Callers must hold the network's lock.
class PredictionCache {
 public:
  PredictionCache() = default;
  PredictionCache(const PredictionCache&) = delete;
  PredictionCache& operator=(const PredictionCache&) = delete;
  ~PredictionCache();

  /// `predict` must fill `output` and leave image 0 at batch index 0 of `network`. Returns output.data().
  float* record_prediction(Network& network, const std::function<void(std::vector<float>& output)>& predict);
  /// Returns the candidates of the calling thread's last prediction or, if it has none, of the latest prediction.
  HeadOutputs get_head_candidates(Network& network, float threshold) const;

 private:
  std::shared_ptr<Prediction> latest_prediction_;
};

}  // namespace nightjar::api
