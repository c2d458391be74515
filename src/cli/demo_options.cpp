#include "cli/demo_options.hpp"

#include <limits>
#include <set>

#include "cli/preview_arguments.hpp"

namespace nightjar::cli {

void DemoOptions::add_arguments(ArgumentParser& parser) {
  model_args.add_arguments(parser);
  parser.add_positional_list("source", source_names,
                             "Video files, URLs, camera devices or GStreamer pipelines (default: a camera)");
  parser.add_int_option("c", camera_index, 0, 999, "Camera index (default: 0)");
  parser.add_int_option("width", source_options.camera.w, 1, 16384, "Camera frame width");
  parser.add_int_option("height", source_options.camera.h, 1, 16384, "Camera frame height");
  parser.add_int_option("fps", source_options.camera.frame_rate, 1, 1000, "Camera frame rate");
  parser.add_int_option("s", source_options.skip_count, 0, 100'000, "Frames to skip after each processed frame");
  if (model_args.task == Task::classification) {
    parser.add_int_option("t", processing.top_k, 1, 100, "Number of classes to report");
  } else {
    parser.add_fraction_option("thresh", processing.detect_options.score_threshold, "Confidence threshold");
    detect_args.add_arguments(parser);
    model_args.add_input_options(parser);
    parser.add_int_option("avgframes", processing.detect_options.mean_frames, 1, 64,
                          "Average the network's output over N frames");
    parser.add_flag("track", processing.use_tracking, "Assign persistent track IDs to objects");
    parser.add_int_option("detect_every", processing.detection_interval, 1, 1000,
                          "Run the network on every Nth frame, and propagate boxes by optical flow in between");
    parser.add_string_option("mot_file", mot_path, "Write the tracks to this file in MOTChallenge format");
  }
  parser.add_flag("ext_output", ext_output, "Print box coordinates in pixels");
  parser.add_flag("dont_show", dont_show, "Do not open a window");
  parser.add_flag("dontdraw_bbox", dont_draw, "Do not draw boxes");
  draw_args.add_arguments(parser);
  parser.add_string_option("out_filename", video_path, "Write a video: .mp4, .m4v, .mov, .mkv, .avi or .webm");
  parser.add_string_option("prefix", image_prefix, "Write the frames as PREFIX_00000001.jpg, PREFIX_00000002.jpg, ...");
  parser.add_string_option("json_file_output", json_path, "Write the detections to this JSON file");
  parser.add_string_option("http_post_host", post_host, "Post each frame's JSON to this HOST[:PORT]/PATH");
  add_preview_options(parser, preview);
  parser.add_int_option("json_port", preview.json_port, 1, 65535, "Stream the detections on this port");
  parser.add_int_option("time_limit_sec", time_limit_seconds, 0, std::numeric_limits<int>::max(),
                        "Stop after this many seconds");
  parser.add_flag("benchmark", source_options.repeat_first_frame, "Benchmark inference by repeating the first frame");
}

void DemoOptions::validate() const {
  if (!source_names.empty() && camera_index >= 0)
    throw UsageError("-c selects a camera and cannot be combined with another source");
  if ((source_options.camera.w > 0) != (source_options.camera.h > 0))
    throw UsageError("-width and -height must be used together");
  if (!mot_path.empty() && !processing.use_tracking) throw UsageError("-mot_file requires -track");
  std::set<int> ports;
  for (const int first_port : {preview.web_port, preview.mjpeg_port, preview.json_port})
    for (int i = 0; first_port > 0 && source_names.size() > 1 && i < std::ssize(source_names); ++i)
      if (first_port + i > std::numeric_limits<std::uint16_t>::max() || !ports.insert(first_port + i).second)
        throw UsageError(
            format_text("each port flag takes {} consecutive ports, one per source, but port {} is in two of these "
                        "ranges or above 65535",
                        source_names.size(), first_port + i));
  std::vector<Path> output_paths;
  for (const std::string& output_path : {video_path, json_path, mot_path}) {
    if (output_path.empty()) continue;
    for (const Path& other_path : output_paths)
      if (std::error_code ignored_error;
          std::filesystem::weakly_canonical(std::filesystem::absolute(other_path)) ==
              std::filesystem::weakly_canonical(std::filesystem::absolute(output_path)) ||
          std::filesystem::equivalent(other_path, output_path, ignored_error))
        throw UsageError(format_text("{} is the path of two outputs; use different paths", output_path));
    output_paths.emplace_back(output_path);
  }
}

DemoOptions DemoOptions::create_source_options(int index) const {
  DemoOptions options = *this;
  options.source_label = format_text("source {}", index + 1);
  for (std::string* path : {&options.video_path, &options.json_path, &options.mot_path})
    if (!path->empty())
      path->insert(path->size() - Path(*path).extension().string().size(), format_text("_{}", index + 1));
  if (!image_prefix.empty()) options.image_prefix += format_text("_{}", index + 1);
  for (int* port : {&options.preview.web_port, &options.preview.mjpeg_port, &options.preview.json_port})
    if (*port > 0) *port += index;
  return options;
}

}  // namespace nightjar::cli
