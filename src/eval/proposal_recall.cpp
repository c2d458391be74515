#include "eval/proposal_recall.hpp"

#include <algorithm>

#include "base/format.hpp"

namespace nightjar {

void ProposalRecallAccumulator::add_image(Detections detections, std::span<const GroundTruth> targets) {
  constexpr float nms_iou_threshold = .4F;
  constexpr float recall_iou_threshold = .5F;
  detections.scores.clear();
  for (int i = 0; i < std::ssize(detections.candidates); ++i)
    detections.scores.push_back({.candidate_index = i, .value = detections.candidates[i].objectness});
  apply_nms(detections, {.iou_threshold = nms_iou_threshold});
  ++image_count_;
  proposal_count_ += static_cast<double>(detections.scores.size());
  for (const GroundTruth& target : targets) {
    float best_iou = 0;
    for (const ClassScore& score : detections.scores)
      best_iou = std::max(best_iou, compute_iou(detections.get_box(score), target.box));
    ++target_count_;
    iou_sum_ += best_iou;
    recalled_count_ += best_iou > recall_iou_threshold ? 1 : 0;
  }
}

std::string ProposalRecallAccumulator::format_log_line(Index image_index) const {
  return format_text("{:5} {:5} {:5}\tRPs/Img: {:.2f}\tIOU: {:.2f}%\tRecall:{:.2f}%", image_index, recalled_count_,
                     target_count_, proposal_count_ / image_count_, 100 * iou_sum_ / std::max(target_count_, 1),
                     100. * recalled_count_ / std::max(target_count_, 1));
}

}  // namespace nightjar
