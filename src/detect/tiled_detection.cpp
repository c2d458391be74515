#include "detect/tiled_detection.hpp"

#include "detect/inference_loop.hpp"
#include "detect/tile_merge.hpp"

namespace nightjar {

Detections detect_in_tiles(Network& network, const ImageView& image, const DetectOptions& options) {
  if (options.frame_averager) throw Error("mean_frames cannot be combined with tiling");
  const Graph& graph = network.get_graph();
  const std::vector<Tile> tiles =
      compute_tile_layout(image.w, image.h, graph.input_shape, options.tiling.value_or(graph.tiling));
  DetectOptions tile_options = options;
  tile_options.tiling = Tiling::none;
  std::vector<Detections> tile_detections;
  const auto load_tile = [&](Index tile_index, int /*channel_count*/) {
    return MaybeOwnedImage{.borrowed_view = image.crop(tiles[tile_index].rect)};
  };
  detect_images(network, {.image_count = std::ssize(tiles), .load_image = load_tile}, tile_options,
                [&](DetectionResult result) { tile_detections.push_back(std::move(result.prediction)); });
  if (tiles.size() == 1) return std::move(tile_detections.front());
  return merge_tile_detections(tiles, tile_detections, image.w, image.h, options.score_threshold,
                               make_nms_params(graph, options));
}

}  // namespace nightjar
