// The part of hank-ai/darknet's C++ API that DarkHelp uses, for C++17 and later. It is header-only and wraps darknet.h,
// so it does not depend on the compiler's C++ ABI. It requires OpenCV. Failures throw std::runtime_error.
#ifndef DARKNET_HPP
#define DARKNET_HPP

#include <map>
#include <memory>
#include <opencv2/core.hpp>
#include <stdexcept>

#include "darknet.h"

namespace Darknet {

using NetworkPtr = DarknetNetworkPtr;
using MMats = std::map<int, cv::Mat>;

inline void show_version_info() { darknet_show_version_info(); }

/// Returns a CV_32FC1 image at the network's input size for each class, and the sum of all classes at key -1. A pixel
/// is the sum of the scores above `threshold` of the boxes that cover it, in the last prediction and before NMS.
inline MMats create_yolo_heatmaps(NetworkPtr net, float threshold = .1F) {
  const cv::Rect bounds(0, 0, network_width(net), network_height(net));
  int count = 0;
  const auto deleter = [&](detection* dets) { free_detections(dets, count); };
  const std::unique_ptr<detection[], decltype(deleter)> detections(
      get_network_boxes(net, bounds.width, bounds.height, threshold, /*hier=*/0, /*map=*/nullptr, /*relative=*/0,
                        &count, /*letterbox=*/0),
      deleter);
  if (!detections) throw std::runtime_error(nightjar_last_error());

  MMats heatmaps;
  for (int index = 0; index < net->n; ++index)
    for (int key = -1; key < net->layers[index].classes; ++key)
      heatmaps.try_emplace(key, bounds.size(), CV_32FC1, cv::Scalar(0));
  for (int index = 0; index < count; ++index) {
    const detection& det = detections[index];
    const auto [x, y, w, h] = det.bbox;
    const cv::Rect2f clipped = cv::Rect2f(x - w / 2, y - h / 2, w, h) & cv::Rect2f(bounds);
    const cv::Rect region(cv::Point(clipped.tl()), cv::Point(clipped.br()));  // rounds each edge
    for (int class_id = 0; class_id < det.classes; ++class_id)
      if (det.prob[class_id] > 0 && !region.empty())
        for (const int key : {-1, class_id}) heatmaps[key](region) += det.prob[class_id];
  }
  return heatmaps;
}

}  // namespace Darknet

#endif
