#pragma once

#include <format>

#include "base/random.hpp"
#include "data/dataset.hpp"
#include "image/image.hpp"

namespace nightjar::test {

/// Writes PNG images of random pixels and random sizes up to `max_side`, each with one box and one of two classes.
inline Dataset write_noise_dataset(const Path& directory, int image_count, int max_side, int channel_count = 3) {
  Dataset dataset;
  Random random(1);
  for (int i = 0; i < image_count; ++i) {
    const int w = max_side - random.sample_index(max_side / 2);
    Image image(w, max_side - random.sample_index(max_side / 2), channel_count);
    for (std::uint8_t& byte : image.bytes) byte = random.sample_index(256);
    write_image(dataset.image_paths.emplace_back(directory / std::format("{}.png", i)), image);
    dataset.targets.push_back({{.box = {.x = random.sample_uniform(.3F, .7F), .y = .5F, .w = .6F, .h = .7F}}});
    dataset.class_ids.push_back(i % 2);
  }
  return dataset;
}

}  // namespace nightjar::test
