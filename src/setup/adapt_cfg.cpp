#include "setup/adapt_cfg.hpp"

#include <cmath>
#include <ranges>

#include "model/parse_head.hpp"

namespace nightjar {
namespace {

/// Edits the lines of a cfg without renumbering them, so that the locations in its parsed sections stay valid.
class CfgEditor {
 public:
  explicit CfgEditor(std::span<const std::string> lines) : lines_(std::from_range, lines) {}

  void set_value(const Section& section, std::string_view key, const auto& value) {
    // The location of an absent key is that of the section header.
    std::string& line = lines_[section.get_location(key).line - 1];
    line = format_text("{}{}={}", section.has_key(key) ? "" : line + "\n", key, value);
  }

  void comment_out(const Section& section, std::string_view key) {
    if (section.has_key(key)) lines_[section.get_location(key).line - 1].insert(0, "#");
  }

  [[nodiscard]] std::string get_text() const {
    return (lines_ | std::views::join_with('\n') | std::ranges::to<std::string>()) + "\n";
  }

 private:
  std::vector<std::string> lines_;
};

void set_iteration_count(CfgEditor& editor, Section& net, int iteration_count) {
  editor.set_value(net, "max_batches", iteration_count);
  const int old_count = net.get_int("max_batches", 0);
  if (old_count == 0) return;
  const auto scale = [&](double step) { return std::llround(step < 0 ? step : step * iteration_count / old_count); };
  if (const std::vector steps(std::from_range, net.get_float_list("steps", -1) | std::views::transform(scale));
      !steps.empty())
    editor.set_value(net, "steps", format_text("{:n}", steps));
  if (net.get_int("burn_in", 0) > iteration_count / 10) editor.set_value(net, "burn_in", iteration_count / 10);
}

}  // namespace

std::string adapt_cfg(std::span<const std::string> lines, const std::string& file_name, const CfgChanges& changes) {
  // The caller parses the result, which reports the same warnings.
  std::vector<Section> sections = parse_sections(lines, file_name, [](std::string_view /*warning*/) {});
  if (sections.empty()) throw Error("{}: has no sections; a cfg file starts with [net]", file_name);
  CfgEditor editor(lines);
  if (changes.input_w > 0) editor.set_value(sections[0], "width", changes.input_w);
  if (changes.input_h > 0) editor.set_value(sections[0], "height", changes.input_h);
  if (changes.use_tiles && *changes.use_tiles != sections[0].get_bool("tile"))
    editor.set_value(sections[0], "tile", *changes.use_tiles ? 1 : 0);
  if (changes.iteration_count > 0) set_iteration_count(editor, sections[0], changes.iteration_count);
  const Section* last_conv = nullptr;
  for (Section& section : sections) {
    if (section.get_name() == "convolutional" || section.get_name() == "conv") last_conv = &section;
    std::optional<DetectionHead> head = parse_head(section);
    if (!head) continue;
    if (changes.max_box_count > head->max_target_count) editor.set_value(section, "max", changes.max_box_count);
    if (changes.allow_neighbor_cells) editor.set_value(section, "scale_x_y", 2);
    head->params.classes = changes.class_count;
    editor.set_value(section, "classes", changes.class_count);
    editor.comment_out(section, "counters_per_class");  // they are counts of another dataset
    if (last_conv) editor.set_value(*last_conv, "filters", std::ssize(head->mask) * head->params.get_attribute_count());
  }
  return editor.get_text();
}

}  // namespace nightjar
