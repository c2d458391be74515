#include "data/import/markup.hpp"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <cmath>
#include <numbers>
#include <pugixml.hpp>

#include "base/error.hpp"
#include "base/text.hpp"
#include "data/import/readers.hpp"

namespace nightjar {
namespace {

/// Reads one XML file into an XmlLabelFile. Error messages include the line number.
class XmlLabelReader {
 public:
  explicit XmlLabelReader(const Path& path) : path_(path), text_(InputFile(path).read_to_end(max_list_bytes)) {}

  XmlLabelFile read_voc() && {
    ImageAnnotation annotation{.label_path = path_, .is_in_pixels = true};
    std::string file_name;
    try {
      const pugi::xml_node root = parse_root("annotation");
      if (!root) return {};
      file_name = root.child_value("filename");
      if (const pugi::xml_node size = root.child("size"); !size.child("width").text().empty()) {
        annotation.image_w = read_number(size, "width");
        annotation.image_h = read_number(size, "height");
      }
      annotation.boxes.resize(std::ranges::distance(root.children("object")));
      auto box = annotation.boxes.begin();
      for (const pugi::xml_node object : root.children("object")) *box++ = read_voc_object(object);
    } catch (const Error& error) {
      annotation.issue = {.kind = ValidationIssue::Kind::unreadable_label_file, .message = error.what()};
    }
    // The XML file's stem takes precedence over <filename>, which is often stale after the image was renamed.
    annotation.image_references = get_sidecar_references(path_, file_name);
    file_.annotations.push_back(std::move(annotation));
    return std::move(file_);
  }

  XmlLabelFile read_cvat() && {
    const pugi::xml_node root = parse_root("annotations");
    if (const pugi::xml_node track = root.child("track"))
      throw Error(get_location(track.offset_debug()), "this is CVAT's format for video; export 'CVAT for images'");
    for (const pugi::xml_node scope : root.child("meta").children())  // a task, a job or a project
      for (const pugi::xml_node label : scope.child("labels").children("label"))
        if (!label.child("parent") && std::string_view(label.child_value("type")) != "tag")
          find_or_add_class(file_.class_names, label.child_value("name"));
    for (const pugi::xml_node image : root.children("image")) {
      ImageAnnotation annotation{.label_path = path_,
                                 .image_references = {image.attribute("name").value()},
                                 .is_in_pixels = true,
                                 .image_w = image.attribute("width") ? read_number(image, "width") : 0,
                                 .image_h = image.attribute("height") ? read_number(image, "height") : 0,
                                 .split = parse_split_name(image.attribute("subset").value()).split};
      // A project's export has one directory of images for each subset.
      if (const pugi::xml_attribute subset = image.attribute("subset"))
        annotation.image_references[0].insert(0, format_text("{}/", subset.value()));
      for (const pugi::xml_node shape : image.children())
        if (shape.attribute("label") && std::string_view(shape.name()) != "tag")
          annotation.boxes.push_back(read_cvat_shape(shape));
      file_.annotations.push_back(std::move(annotation));
    }
    return std::move(file_);
  }

 private:
  [[nodiscard]] Location get_location(std::ptrdiff_t offset) const {
    const auto end = text_.begin() + std::clamp<std::ptrdiff_t>(offset, 0, std::ssize(text_));
    return {.file = path_.string(), .line = 1 + static_cast<int>(std::count(text_.begin(), end, '\n'))};
  }

  /// Returns a null node if the root element has another name, even if the rest of the file is invalid.
  pugi::xml_node parse_root(const char* name) {
    const auto result =
        document_.load_buffer(text_.data(), text_.size(), pugi::parse_default | pugi::parse_trim_pcdata);
    if (!result && document_.child(name))
      throw Error(get_location(result.offset), "not valid XML: {}", result.description());
    return document_.child(name);
  }

  float parse_coordinate(std::string text, pugi::xml_node node, const char* name) const {
    std::ranges::replace(text, ',', '.');
    const std::optional<double> value = parse_number(text);
    if (!value || std::abs(*value) > 1e9)
      throw Error(get_location(node.offset_debug()), "<{}> needs a number in '{}'", node.name(), name);
    return static_cast<float>(*value);
  }

  /// Reads an attribute or a child element.
  float read_number(pugi::xml_node node, const char* name) const {
    return parse_coordinate(node.attribute(name).as_string(node.child_value(name)), node, name);
  }

  AnnotatedBox read_voc_object(pugi::xml_node object) {
    const pugi::xml_node box = object.child("bndbox");
    if (!box || object.child("name").text().empty())
      throw Error(get_location(object.offset_debug()), "an <object> needs a <name> and a <bndbox>");
    const auto [left, right] = std::minmax({read_number(box, "xmin"), read_number(box, "xmax")});
    const auto [top, bottom] = std::minmax({read_number(box, "ymin"), read_number(box, "ymax")});
    // Pascal VOC coordinates are 1-based and inclusive.
    return {
        .box = Box::from_edges(left - 1, top - 1, right, bottom),
        .class_id = find_or_add_class(file_.class_names, object.child_value("name")),
        .kind = object.child("difficult").text().as_bool() ? AnnotatedBox::Kind::difficult : AnnotatedBox::Kind::box};
  }

  AnnotatedBox read_cvat_shape(pugi::xml_node shape) {
    const std::string_view type = shape.name();
    const auto read = [&](const char* name) { return read_number(shape, name); };
    AnnotatedBox result{.class_id = find_or_add_class(file_.class_names, shape.attribute("label").value())};
    Box& box = result.box;
    const float angle = shape.attribute("rotation") ? read("rotation") * std::numbers::pi_v<float> / 180 : 0;
    const float cosine = std::abs(std::cos(angle));
    const float sine = std::abs(std::sin(angle));
    if (type == "box") {
      box = Box::from_edges(read("xtl"), read("ytl"), read("xbr"), read("ybr"));
      box = {.x = box.x, .y = box.y, .w = box.w * cosine + box.h * sine, .h = box.w * sine + box.h * cosine};
    } else if (type == "ellipse") {
      box = {.x = read("cx"),
             .y = read("cy"),
             .w = 2 * std::hypot(read("rx") * cosine, read("ry") * sine),
             .h = 2 * std::hypot(read("rx") * sine, read("ry") * cosine)};
    } else if (type == "mask") {
      box = Box::from_edges(read("left"), read("top"), read("left") + read("width"), read("top") + read("height"));
    } else if (type == "polygon") {
      std::vector<float> coordinates;
      for (const std::string_view field : split(shape.attribute("points").value(), ",;"))
        coordinates.push_back(parse_coordinate(std::string(field), shape, "points"));
      box = compute_bounding_box(coordinates);
      result.kind = AnnotatedBox::Kind::polygon;
    } else {
      result.kind = AnnotatedBox::Kind::not_a_box;
    }
    return result;
  }

  Path path_;
  std::string text_;
  pugi::xml_document document_;
  XmlLabelFile file_;
};

}  // namespace

XmlLabelFile read_voc_file(const Path& path) { return XmlLabelReader(path).read_voc(); }
XmlLabelFile read_cvat_file(const Path& path) { return XmlLabelReader(path).read_cvat(); }

std::optional<UltralyticsConfig> read_ultralytics_config(const Path& path) try {
  // Other YAML files, such as a model's or a tool's configuration, need not be valid.
  const std::string text = read_text(InputFile(path), max_list_bytes);
  if (!text.contains("names")) return std::nullopt;
  const YAML::Node root = YAML::Load(text);
  if (!root.IsMap() || !root["names"]) return std::nullopt;
  const auto read_list = [&](const char* key) {
    const YAML::Node node = root[key];
    if (!node || node.IsNull()) return std::vector<std::string>();
    if (node.IsScalar()) return std::vector{node.as<std::string>()};
    if (node.IsSequence()) return node.as<std::vector<std::string>>();
    // The remaining case is a mapping from class index to name.
    std::vector<std::string> items(node.size());
    for (const auto& entry : node) {
      const auto class_id = entry.first.as<std::size_t>();
      if (class_id >= items.size() || !items[class_id].empty())
        throw YAML::Exception(entry.first.Mark(), "class indices must be unique and consecutive from 0");
      if (entry.second.IsNull()) throw YAML::Exception(entry.first.Mark(), "this class has no name");
      items[class_id] = entry.second.as<std::string>();
    }
    return items;
  };
  return UltralyticsConfig{
      .dataset_root = root["path"] && root["path"].IsScalar() ? root["path"].as<std::string>() : "",
      .class_names = read_list("names"),
      .split_paths = {{Split::train, read_list("train")},
                      {Split::valid, read_list(root["val"] ? "val" : "valid")},
                      {Split::test, read_list("test")}},
      .has_keypoints = root["kpt_shape"].IsDefined()};
} catch (const YAML::Exception& error) {
  throw Error({.file = path.string(), .line = error.mark.line + 1}, "not a valid data.yaml: {}", error.msg);
}

}  // namespace nightjar
