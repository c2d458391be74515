#pragma once

// A predictor divides a task into the stages that the inference loop overlaps:
//
//   get_content_rect(image)        The region of the network input that the image is resized to.
//   start_forward(image_count)     Enqueues the network's forward pass.
//   try_read_outputs()             Finishes the network's forward pass, and returns one Output per image. Returns
//                                  nullopt if the pass must be repeated; see Network::finish_forward().
//   postprocess(output, image)     Returns the Prediction. It does not access the device, and is thread-safe.

#include "engine/network.hpp"

namespace nightjar {

/// Runs all stages for one image.
template <class Predictor>
Predictor::Prediction predict_image(Network& network, const Predictor& predictor, const ImageView& image) {
  network.set_input(0, image, predictor.get_content_rect(image));
  for (;;) {
    predictor.start_forward(1);
    if (auto outputs = predictor.try_read_outputs()) return predictor.postprocess(std::move(outputs->front()), image);
  }
}

}  // namespace nightjar
