#include <print>

#include "base/text.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "data/calibration_file.hpp"
#include "data/data_file.hpp"
#include "export/onnx_export.hpp"
#include "model/weights.hpp"

namespace nightjar::cli {

int run_export(ArgumentParser& parser, ArgumentList args) {
  OnnxExportOptions options;
  std::string cfg_path;
  std::string weights_path;
  std::string output_path;
  std::string names_path;
  std::string precision;
  parser.add_model_positionals(cfg_path, weights_path);
  parser.add_positional("out", output_path, "The .onnx file to write");
  parser.add_string_option("names", names_path,
                           "Class names file, or a .data file that specifies one (default: class indices)");
  parser.add_string_option("precision", precision,
                           "float (default), half for FP16, or int8 for Q/DQ nodes after 'darknet calibrate'");
  parser.add_flag("nms", options.include_nms, "Include NMS, so that the model outputs final detections");
  parser.add_fraction_option("thresh", options.confidence_threshold, "Confidence threshold, with -nms");
  parser.add_fraction_option("iou_thresh", options.iou_threshold, "NMS IoU threshold, with -nms");
  if (!parser.parse(args)) return 0;
  if (to_lower(Path(output_path).extension().string()) != ".onnx")
    throw UsageError("the output file must end in .onnx");
  const std::optional<DataType> dtype = parse_precision(precision);
  options.dtype = dtype == DataType::f16 ? DataType::f16 : DataType::f32;

  const Graph graph = read_graph(cfg_path, print_warning);
  if (dtype == DataType::u8) options.calibration = read_calibration(graph, weights_path);
  if (options.include_nms) graph.require_task(Task::detection);
  const int class_count = graph.get_loss_indices().empty() ? 0 : graph.get_class_count();
  if (!names_path.empty())
    options.class_names = names_path.ends_with(".data")
                              ? DataFile(names_path, print_warning).read_class_names(class_count)
                              : read_names_file(names_path, class_count);
  for (int i = 0; names_path.empty() && i < class_count; ++i) options.class_names.push_back(std::to_string(i));
  if (options.include_nms && graph.get_last_head().nms_kind != NmsKind::standard)
    print_warning("ONNX NMS uses standard IoU instead of the cfg's nms_kind, so it may keep fewer boxes");
  write_file(output_path, export_onnx(graph, read_weights(graph, weights_path).values, options));
  std::println(stderr, "Wrote {}", output_path);
  return 0;
}

}  // namespace nightjar::cli
