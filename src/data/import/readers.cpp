#include "data/import/readers.hpp"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/text.hpp"
#include "data/data_file.hpp"

namespace nightjar {
namespace {

/// Returns the class lists of the first kind that the directory has, from the most to the least reliable.
std::vector<Path> find_class_lists(const FileIndex& index) {
  std::vector paths(std::from_range, index.get_files(".names"));
  // Darknet's data directory also has the lists of other datasets, and the .data file selects one.
  std::set<Path> selected_names;
  for (const Path& data_path : index.get_files(".data"))
    if (paths.size() > 1 && std::filesystem::file_size(data_path) < max_text_bytes)
      for (const std::string& line : split_lines(InputFile(data_path).read_to_end(max_text_bytes)))
        if (const std::vector fields = split(line, "=/\\\""); fields.size() > 1 && fields[0] == "names")
          selected_names.emplace(fields.back());
  const auto is_selected = [&](const Path& path) { return selected_names.contains(path.filename()); };
  if (std::ranges::any_of(paths, is_selected)) return {std::from_range, std::views::filter(paths, is_selected)};

  const auto add_text_files = [&](std::initializer_list<std::string_view> stems) {
    for (const Path& path : index.get_files(".txt"))
      if (std::ranges::contains(stems, to_lower(path.stem().string())) && is_list_file(path)) paths.push_back(path);
  };
  paths.append_range(index.get_files(".labels"));
  add_text_files({"classes"});
  if (paths.empty())
    add_text_files({"labels", "_classes", "class_list", "class_names", "classnames", "label_list", "names"});
  if (paths.empty())
    for (const Path& path : index.get_files(".pbtxt"))
      if (to_lower(path.stem().string()).contains("label")) paths.push_back(path);
  return paths;
}

/// Reads TensorFlow's label map, which VoTT also writes: `item { id: 1 name: 'car' }` for each class.
std::vector<std::string> read_label_map(const Path& path) {
  const std::string text = read_text(InputFile(path), max_text_bytes);
  std::map<double, std::string> names_by_id;
  for (const std::string_view item : split(text, "}")) {
    // Quotes alternate the keys with the strings.
    const std::vector parts = split(item, "'\"");
    std::optional<double> id;
    std::optional<std::string_view> name;
    for (std::size_t i = 0; i < parts.size(); i += 2) {
      const std::vector tokens = split(parts[i], " \t\r\n{:,");
      for (const auto [key, value] : tokens | std::views::pairwise)
        if (key == "id") id = parse_number(value);
      if (!tokens.empty() && tokens.back() == "name" && i + 1 < parts.size()) name = parts[i + 1];
    }
    if (id && name) names_by_id[*id] = *name;
  }
  return {std::from_range, std::views::values(names_by_id)};
}

}  // namespace

std::vector<std::string> read_class_list(const FileIndex& index) {
  std::vector<std::string> names;
  Path names_path;
  for (const Path& path : find_class_lists(index)) {
    // labelImg saves a list in each directory, which lacks the classes that were added later.
    std::vector<std::string> other_names =
        to_lower(path.extension().string()) == ".pbtxt" ? read_label_map(path) : read_names_file(path, std::nullopt);
    if (const auto [a, b] = std::ranges::mismatch(names, other_names); a != names.end() && b != other_names.end())
      throw Error("{} and {} list different classes; keep one of them", names_path.string(), path.string());
    if (other_names.size() <= names.size()) continue;
    names = std::move(other_names);
    names_path = path;
  }
  return names;
}

bool is_list_file(const Path& path) try {
  for (const std::string& line : read_lines(path, max_list_bytes))
    if (const std::vector fields = split(line, " \t"); !fields.empty())
      return fields.size() < 5 || !parse_number(fields[0]) || is_image_name(fields.back());
  return false;
} catch (const Error&) {
  return false;
}

std::vector<std::string> get_sidecar_references(const Path& label_path, const std::string& stated_name) {
  const Path stem_path = Path(label_path).replace_extension();
  std::vector references{is_image_name(stated_name)
                             ? stem_path.generic_string() + Path(stated_name).extension().string()
                             : label_path.generic_string()};
  if (is_image_name(stem_path)) references.push_back(stem_path.generic_string());  // a.jpg.txt
  if (!stated_name.empty()) references.push_back(stated_name);
  return references;
}

int find_or_add_class(std::vector<std::string>& class_names, std::string_view name) {
  const auto class_id = std::ranges::find(class_names, name) - class_names.begin();
  if (class_id == std::ssize(class_names)) class_names.emplace_back(name);
  return static_cast<int>(class_id);
}

Box compute_bounding_box(std::span<const float> coordinates) {
  if (coordinates.size() < 2) return {};
  const auto [left, right] = std::ranges::minmax(coordinates | std::views::stride(2));
  const auto [top, bottom] = std::ranges::minmax(coordinates.subspan(1) | std::views::stride(2));
  return Box::from_edges(left, top, right, bottom);
}

}  // namespace nightjar
