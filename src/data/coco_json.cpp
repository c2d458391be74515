#include "data/coco_json.hpp"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/error.hpp"
#include "base/text.hpp"

namespace nightjar {
namespace {

/// The fields that are read from an image, category, annotation or result object.
struct CocoRecord {
  std::string id, image_id, category_id, name, supercategory, class_name;
  double w = 0, h = 0, area = NAN, score = NAN, is_crowd = 0;
  std::vector<double> bbox;
};

/// SAX parser that calls `on_record` for each object of a top-level array, or of each array in a top-level object,
/// whose key is then passed as `array_name`. A DOM of COCO's training annotations would take gigabytes.
class CocoRecordReader final : public nlohmann::json_sax<nlohmann::json> {
 public:
  using RecordCallback = std::function<void(const std::string& array_name, CocoRecord&)>;

  /// Returns whether the file is an array of objects.
  static bool read(const Path& path, RecordCallback on_record) {
    constexpr std::size_t max_file_bytes = std::size_t{4} << 30;
    CocoRecordReader reader;
    reader.on_record_ = std::move(on_record);
    if (nlohmann::json::sax_parse(read_text(InputFile(path), max_file_bytes), &reader)) return reader.is_record_list_;
    const std::string message = format_text("{}: not valid JSON: {}", path.string(), reader.error_.substr(0, 300));
    if (reader.has_coco_array_) throw Error("{}", message);
    throw NoCocoBoxesError("{}", message);
  }

  bool null() override { return true; }
  bool binary(binary_t& /*bytes*/) override { return true; }
  bool boolean(bool value) override { return store_number(value ? 1 : 0); }
  bool number_integer(number_integer_t value) override { return store_integer(value); }
  bool number_unsigned(number_unsigned_t value) override { return store_integer(value); }
  bool number_float(number_float_t value, const string_t& /*text*/) override {
    return value == std::floor(value) && std::abs(value) < 1e18 ? store_integer(static_cast<std::int64_t>(value))
                                                                : store_number(value);
  }

  bool string(string_t& value) override {
    if (std::string* field = find_string_field()) *field = value;
    return store_number(parse_number(value).value_or(NAN));
  }

  bool key(string_t& name) override {
    if (depth_ == 1) array_name_ = name;
    if (depth_ == record_depth_) key_ = name;
    return true;
  }

  bool start_array(std::size_t /*count*/) override {
    if (depth_ == 0) record_depth_ = 2;
    if (depth_ <= 1) is_record_list_ = depth_ == 0;
    ++depth_;
    if (depth_ == 2 && (array_name_ == "images" || array_name_ == "annotations")) has_coco_array_ = true;
    return true;
  }

  bool start_object(std::size_t /*count*/) override { return ++depth_ > 0; }
  bool end_array() override { return --depth_ >= 0; }

  bool end_object() override {
    if (depth_-- != record_depth_) return true;
    on_record_(array_name_, record_);
    record_ = {};
    return true;
  }

  bool parse_error(std::size_t /*at*/, const std::string& /*token*/, const nlohmann::json::exception& error) override {
    error_ = error.what();
    return false;
  }

 private:
  std::string* find_string_field() {
    if (depth_ != record_depth_) return nullptr;
    return key_ == "image_id"                      ? &record_.image_id
           : key_ == "category_id"                 ? &record_.category_id
           : key_ == "supercategory"               ? &record_.supercategory
           : key_ == "class_name"                  ? &record_.class_name
           : key_ == "id"                          ? &record_.id
           : key_ == "name" || key_ == "file_name" ? &record_.name
                                                   : nullptr;
  }

  bool store_integer(auto value) {
    if (std::string* field = find_string_field()) *field = std::to_string(value);
    return store_number(static_cast<double>(value));
  }

  bool store_number(double value) {
    if (depth_ == 1) is_record_list_ = false;
    if (depth_ == record_depth_ + 1 && key_ == "bbox") record_.bbox.push_back(value);
    if (depth_ != record_depth_) return true;
    if (key_ == "score") record_.score = value;
    if (key_ == "area") record_.area = value;
    if (key_ == "width") record_.w = value;
    if (key_ == "height") record_.h = value;
    if (key_ == "iscrowd") record_.is_crowd = value;
    return true;
  }

  RecordCallback on_record_;
  bool has_coco_array_ = false, is_record_list_ = false;
  int depth_ = 0;
  int record_depth_ = 3;  // the nesting depth inside a record: 3 in {"key": [{}]}, and 2 in [{}]
  std::string array_name_, key_, error_;
  CocoRecord record_;
};

/// Validates records and converts them to CocoBox, resolving image and category ids to indices into a CocoFile.
class CocoBoxConverter {
 public:
  CocoBoxConverter(const CocoFile& file, const Path& path) : file_name_(path.string()) {
    for (int i = 0; i < std::ssize(file.images); ++i) image_indices_[file.images[i].id] = i;
    for (int i = 0; i < std::ssize(file.categories); ++i) category_indices_[file.categories[i].id] = i;
  }

  CocoBox operator()(const CocoRecord& record) {
    ++box_count_;
    const std::vector<double>& bbox = record.bbox;
    if (bbox.size() != 4 || !std::isfinite(bbox[0] + bbox[1] + bbox[2] + bbox[3]))
      throw Error("{}: box number {} needs a bbox of four numbers", file_name_, box_count_);
    return {.image_index = find_index(image_indices_, "image_id", record.image_id),
            .category_index = !record.class_name.empty() && !std::isnan(record.score)
                                  ? -1
                                  : find_index(category_indices_, "category_id", record.category_id),
            .x = bbox[0],
            .y = bbox[1],
            .w = bbox[2],
            .h = bbox[3],
            .area = std::isnan(record.area) ? bbox[2] * bbox[3] : record.area,
            .score = record.score,
            .is_crowd = record.is_crowd != 0};
  }

 private:
  using IndexById = std::unordered_map<std::string, int>;

  [[nodiscard]] int find_index(const IndexById& indices, std::string_view key, const std::string& id) const {
    const auto entry = indices.find(id);
    if (entry == indices.end())
      throw Error("{}: box number {} has the {} '{}', which the annotations file does not define", file_name_,
                  box_count_, key, id.substr(0, 100));
    return entry->second;
  }

  std::string file_name_;
  IndexById image_indices_, category_indices_;
  int box_count_ = 0;
};

}  // namespace

CocoFile read_coco_file(const Path& path) {
  CocoFile file;
  std::vector<CocoRecord> annotation_records;
  CocoRecordReader::read(path, [&](const std::string& array_name, CocoRecord& record) {
    if (array_name == "annotations")
      annotation_records.push_back(std::move(record));
    else if (array_name == "images" || array_name == "categories")
      (array_name == "images" ? file.images : file.categories)
          .push_back({.id = record.id,
                      .name = record.name,
                      .supercategory = record.supercategory,
                      .w = record.w,
                      .h = record.h});
  });
  if (file.images.empty() || file.categories.empty()) return {};
  const auto has_no_bbox = [](const CocoRecord& record) { return record.bbox.empty(); };
  if (!annotation_records.empty() && std::ranges::all_of(annotation_records, has_no_bbox))
    throw NoCocoBoxesError("{}: none of its annotations has a bbox", path.string());
  // Sorting by length first orders decimal ids numerically.
  for (auto* items : {&file.images, &file.categories})
    std::ranges::stable_sort(
        *items, {}, [](const CocoFile::Item& item) { return std::pair(item.id.size(), std::string_view(item.id)); });
  CocoBoxConverter to_box(file, path);
  for (const CocoRecord& record : annotation_records) file.annotations.push_back(to_box(record));
  return file;
}

void read_coco_results(const Path& path, const CocoFile& ground_truth, const CocoResultCallback& on_result) {
  const auto make_format_error = [&] {
    return Error("{}: results must be a list of objects with image_id, category_id, bbox and score", path.string());
  };
  CocoBoxConverter to_box(ground_truth, path);
  const auto on_record = [&](const std::string& array_name, CocoRecord& record) {
    if (!array_name.empty()) throw make_format_error();
    record.area = NAN;  // as in pycocotools, a result's area is always that of its bbox
    const CocoBox box = to_box(record);
    if (!std::isfinite(box.score)) throw make_format_error();
    on_result(box, record.class_name, record.category_id);
  };
  if (!CocoRecordReader::read(path, on_record)) throw make_format_error();
}

}  // namespace nightjar
