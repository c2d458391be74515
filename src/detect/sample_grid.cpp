#include "detect/sample_grid.hpp"

#include <algorithm>

#include "data/loader.hpp"
#include "detect/annotate.hpp"

namespace nightjar {

Image draw_sample(const Sample& sample, std::span<const std::string> class_names) {
  std::vector<Annotation> annotations;
  const auto add_annotation = [&](const Box& box, int class_id) {
    annotations.push_back(
        {.box = box,
         .color_index = class_id,
         .label = class_names.empty() ? std::to_string(class_id) : get_drawable_name(class_names[class_id], class_id)});
  };
  for (const auto& [box, class_id] : sample.targets) add_annotation(box, class_id);
  // A box of zero height at the top left corner is drawn as a bar, whose length is proportional to the class's weight.
  for (const auto& [class_id, weight] : sample.class_targets) add_annotation({.x = weight / 2, .w = weight}, class_id);
  return draw_annotations(sample.image, annotations);
}

Image draw_sample_grid(const Dataset& dataset, const Graph& graph, std::span<const std::string> class_names,
                       int thread_count, const LogCallback& warn) {
  constexpr int grid_size = 4;
  const auto [c, h, w] = graph.input_shape;
  DataLoader loader(dataset, graph,
                    {.thread_count = thread_count,
                     .end_iteration = 1,
                     .batch_size = grid_size * grid_size,
                     .get_input_shape = [&](int /*iteration*/) { return graph.input_shape; }},
                    warn);
  Image grid_image(grid_size * w, grid_size * h, 3);
  for (int i = 0; i < grid_size * grid_size; ++i) {
    const Image cell_image = draw_sample(loader.get_next_samples(1)[0].render(), class_names);
    for (int y = 0; y < h; ++y)
      std::copy_n(cell_image.at(0, y), 3 * w, grid_image.at(i % grid_size * w, i / grid_size * h + y));
  }
  return grid_image;
}

}  // namespace nightjar
