#include "detect/darknet_json.hpp"

#include <utility>

#include "base/format.hpp"
#include "data/data_file.hpp"
#include "data/json_output.hpp"

namespace nightjar {

std::string format_pixel_box(const Box& box, int w, int h) {
  const auto image_w = static_cast<float>(w);
  const auto image_h = static_cast<float>(h);
  return format_text("{:.2f},{:.2f},{:.2f},{:.2f}", box.get_left() * image_w, box.get_top() * image_h, box.w * image_w,
                     box.h * image_h);
}

std::string format_json_frame(Index frame_id, std::string_view file_name, const Detections& detections,
                              std::span<const std::string> class_names, std::optional<Shape> image_size) {
  constexpr float min_score = .005F;  // fixed in Darknet, whatever the detection threshold
  std::string text = format_text("{{\n \"frame_id\":{}, \n", frame_id);
  if (!file_name.empty()) text += format_text(" \"filename\":{}, \n", to_json_string(file_name));
  if (image_size) text += format_text(" \"image_size\":[{},{}], \n", image_size->w, image_size->h);
  text += " \"objects\": [ \n";
  std::string_view separator;
  for (const ClassScore& score : detections.scores) {
    if (score.value <= min_score || is_hidden_class(class_names[score.class_id])) continue;
    const auto& [box, objectness, track_id] = detections.candidates[score.candidate_index];
    text += format_text(
        R"({}  {{"class_id":{}, "name":{}, "relative_coordinates":{{"center_x":{:f}, "center_y":{:f}, )"
        R"("width":{:f}, "height":{:f}}}, {}"confidence":{:f}{}}})",
        std::exchange(separator, ", \n"), score.class_id, to_json_string(class_names[score.class_id]), box.x, box.y,
        box.w, box.h,
        image_size ? format_text(R"("pixel_box":[{}], )", format_pixel_box(box, image_size->w, image_size->h)) : "",
        score.value, track_id > 0 ? format_text(R"(, "track_id":{})", track_id) : "");
  }
  return text + "\n ] \n}";
}

}  // namespace nightjar
