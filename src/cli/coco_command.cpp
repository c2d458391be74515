#include <print>

#include "base/error.hpp"
#include "cli/commands.hpp"
#include "eval/coco_categories.hpp"
#include "eval/coco_metrics.hpp"
#include "eval/coco_results.hpp"

namespace nightjar::cli {

int run_coco(ArgumentParser& parser, ArgumentList args) {
  std::string annotations_path;
  std::string results_path;
  parser.add_positional("annotations", annotations_path, "Ground truth as a COCO JSON file");
  parser.add_positional("results", results_path, "Detection results, as written by 'detector valid' with eval=coco");
  if (!parser.parse(args)) return 0;
  const CocoFile ground_truth = read_coco_file(annotations_path);
  if (ground_truth.images.empty())
    throw Error("{}: has no lists of images and categories; check the order of the arguments", annotations_path);
  CocoResults results = read_coco_detections(results_path, ground_truth, annotations_path);
  std::print("{}{}", results.is_matched_by_order ? category_order_note : "",
             compute_coco_summary(ground_truth.annotations, std::move(results.detections), get_host_thread_count({})));
  return 0;
}

}  // namespace nightjar::cli
