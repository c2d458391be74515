#include "detect/detection_writer.hpp"

#include "base/text.hpp"
#include "data/data_file.hpp"
#include "data/json_output.hpp"
#include "detect/darknet_json.hpp"

namespace nightjar {
namespace {

/// A leading apostrophe keeps a spreadsheet from evaluating the text as a formula.
std::string to_csv_text(std::string_view text) {
  std::string field = !text.empty() && std::string_view("=+-@\t\r\n").contains(text.front()) ? "\"'" : "\"";
  for (const char character : replace_invalid_utf8(text)) field.append(character == '"' ? 2 : 1, character);
  return field + '"';
}

}  // namespace

DetectionWriter::DetectionWriter(const Path& path, std::span<const std::string> class_names)
    : file_(path), class_names_(class_names), is_csv_(to_lower(path.extension().string()) == ".csv") {
  file_.write(is_csv_ ? "filename,image_width,image_height,class_id,name,confidence,left,top,width,height\n"
                      : json_frames_prefix);
}

void DetectionWriter::add_image(const Path& image_path, int w, int h, const Detections& detections) {
  if (!is_csv_) {
    if (image_count_ > 0) file_.write(json_frames_separator);
    file_.write(
        format_json_frame(++image_count_, image_path.string(), detections, class_names_, Shape{.h = h, .w = w}));
    return;
  }
  for (const ClassScore& score : detections.scores)
    if (const std::string& name = class_names_[score.class_id]; !is_hidden_class(name))
      file_.write(format_text("{},{},{},{},{},{:f},{}\n", to_csv_text(image_path.string()), w, h, score.class_id,
                              to_csv_text(name), score.value, format_pixel_box(detections.get_box(score), w, h)));
}

void DetectionWriter::commit() {
  if (!is_csv_) file_.write(json_frames_suffix);
  file_.commit();
}

}  // namespace nightjar
