#include "eval/result_files.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "data/json_output.hpp"
#include "eval/coco_categories.hpp"

namespace nightjar {
namespace {

using ResultRecord = nlohmann::ordered_json;

enum class ResultFormat : std::uint8_t { voc, coco, imagenet, kitti, bdd };

/// A box in pixels, clipped to the image.
struct BoxCorners {
  float left, top, right, bottom;

  /// `origin` is the coordinate of the first pixel: 1 for Pascal VOC, and otherwise 0.
  BoxCorners(const Box& box, const ImageView& image, float origin = 0)
      : left(std::max(box.get_left() * static_cast<float>(image.w), 0.F) + origin),
        top(std::max(box.get_top() * static_cast<float>(image.h), 0.F) + origin),
        right(std::min(box.get_right() * static_cast<float>(image.w) + origin, static_cast<float>(image.w))),
        bottom(std::min(box.get_bottom() * static_cast<float>(image.h) + origin, static_cast<float>(image.h))) {}
};

/// COCO file names end in the numeric image id. Any other stem becomes a JSON string, which pycocotools also accepts.
ResultRecord to_coco_image_id(const std::string& stem) {
  const std::string suffix = stem.substr(stem.starts_with("COCO_") ? stem.rfind('_') + 1 : 0);
  constexpr std::size_t max_int64_digits = 18;
  if (suffix.empty() || suffix.size() > max_int64_digits || suffix.find_first_not_of("0123456789") != std::string::npos)
    return stem;
  return std::stoll(suffix);
}

void require_unique_image_ids(std::span<const Path> image_paths, ResultFormat format) {
  if (format == ResultFormat::imagenet) return;  // identifies images by their index
  std::map<std::string, const Path*> paths_by_id;
  for (const Path& path : image_paths) {
    std::string id = path.stem().string();
    if (format == ResultFormat::coco) id = serialize_json(to_coco_image_id(id));
    if (const auto [entry, is_inserted] = paths_by_id.emplace(id, &path); !is_inserted)
      throw Error("{} and {} would have the same image id in the results, {}; rename or remove one of them",
                  entry->second->string(), path.string(), id);
  }
}

/// Pascal VOC: a text file for each class.
class VocResultWriter final : public ResultWriter {
 public:
  VocResultWriter(Path output_directory, const std::string& stem, std::vector<std::string> class_names)
      : output_directory_(std::move(output_directory)) {
    for (std::string& class_name : class_names) {
      std::ranges::replace(class_name, '/', '_');
      text_by_class_.push_back(&text_by_path_[output_directory_ / (stem + class_name + ".txt")]);
    }
  }

  void add_result(const Path& image_path, const DetectionResult& result) override {
    const std::string image_id = image_path.stem().string();
    for (const ClassScore& score : result.prediction.scores) {
      const auto [left, top, right, bottom] =
          BoxCorners(result.prediction.get_box(score), result.image.get_view(), /*origin=*/1);
      *text_by_class_[score.class_id] +=
          format_text("{} {:f} {:f} {:f} {:f} {:f}\n", image_id, score.value, left, top, right, bottom);
    }
  }

  Path finish() override {
    for (const auto& [path, text] : text_by_path_) write_file(path, text);
    return output_directory_;
  }

 private:
  Path output_directory_;
  std::map<Path, std::string> text_by_path_;
  std::vector<std::string*> text_by_class_;  // points into text_by_path_; classes with the same name share a file
};

/// KITTI: a text file for each image, in the subdirectory `stem`.
class KittiResultWriter final : public ResultWriter {
 public:
  KittiResultWriter(Path output_directory, const std::string& stem, std::vector<std::string> class_names)
      : output_directory_(std::move(output_directory)),
        subdirectory_(output_directory_ / stem),
        class_names_(std::move(class_names)) {
    create_writable_directory(subdirectory_);
    for (std::string& class_name : class_names_) std::ranges::replace(class_name, ' ', '_');
  }

  void add_result(const Path& image_path, const DetectionResult& result) override {
    std::string& text = text_by_path_[subdirectory_ / (image_path.stem().string() + ".txt")];
    for (const ClassScore& score : result.prediction.scores) {
      const auto [left, top, right, bottom] = BoxCorners(result.prediction.get_box(score), result.image.get_view());
      // The negative values are KITTI's placeholders for truncation, occlusion, observation angle and the 3D box.
      text += format_text("{} -1 -1 -10 {:f} {:f} {:f} {:f} -1 -1 -1 -1000 -1000 -1000 -10 {:f}\n",
                          class_names_[score.class_id], left, top, right, bottom, score.value);
    }
  }

  Path finish() override {
    for (const auto& [path, text] : text_by_path_) write_file(path, text);
    return output_directory_;
  }

 private:
  Path output_directory_, subdirectory_;
  std::vector<std::string> class_names_;
  std::map<Path, std::string> text_by_path_;
};

/// ImageNet: one text file, which identifies an image by its 1-based position in the image list.
class ImageNetResultWriter final : public ResultWriter {
 public:
  explicit ImageNetResultWriter(Path path) : path_(std::move(path)) {}

  void add_result(const Path& /*image_path*/, const DetectionResult& result) override {
    for (const ClassScore& score : result.prediction.scores) {
      const auto [left, top, right, bottom] = BoxCorners(result.prediction.get_box(score), result.image.get_view());
      text_ += format_text("{} {} {:f} {:f} {:f} {:f} {:f}\n", result.image_index + 1, score.class_id + 1, score.value,
                           left, top, right, bottom);
    }
  }

  Path finish() override {
    write_file(path_, text_);
    return path_;
  }

 private:
  Path path_;
  std::string text_;
};

/// A JSON array with a record for each detection. Records are serialized as they are added, since a document tree of
/// COCO's 500,000 detections would need several times the memory of its text.
class JsonResultWriter : public ResultWriter {
 public:
  explicit JsonResultWriter(Path path) : path_(std::move(path)) {}

  Path finish() final {
    write_file(path_, "[\n" + records_text_ + "\n]\n");
    return path_;
  }

 protected:
  /// Sets the "bbox" and "score" of `record`, and appends it. Callers reuse `record`, which avoids reallocating it.
  void append_record(ResultRecord& record, const std::array<float, 4>& bbox, float score) {
    constexpr int decimal_count = 6;
    ResultRecord& bbox_values = record["bbox"];
    for (std::size_t i = 0; i < bbox.size(); ++i) bbox_values[i] = round_to_decimals(bbox[i], decimal_count);
    record["score"] = round_to_decimals(score, decimal_count);
    if (!records_text_.empty()) records_text_ += ",\n";
    records_text_ += serialize_json(record);
  }

 private:
  Path path_;
  std::string records_text_;
};

class CocoResultWriter final : public JsonResultWriter {
 public:
  CocoResultWriter(Path path, std::vector<std::string> class_names)
      : JsonResultWriter(std::move(path)), class_names_(std::move(class_names)) {}

  void add_result(const Path& image_path, const DetectionResult& result) override {
    ResultRecord record;
    record["image_id"] = to_coco_image_id(image_path.stem().string());
    for (const ClassScore& score : result.prediction.scores) {
      const auto [left, top, right, bottom] = BoxCorners(result.prediction.get_box(score), result.image.get_view());
      record["category_id"] = to_coco_category_id(score.class_id);
      record["class_name"] = class_names_[score.class_id];
      append_record(record, {left, top, right - left, bottom - top}, score.value);
    }
  }

 private:
  std::vector<std::string> class_names_;
};

/// BDD100K (Berkeley DeepDrive).
class BddResultWriter final : public JsonResultWriter {
 public:
  BddResultWriter(Path path, std::vector<std::string> class_names)
      : JsonResultWriter(std::move(path)), class_names_(std::move(class_names)) {}

  void add_result(const Path& image_path, const DetectionResult& result) override {
    ResultRecord record;
    record["name"] = image_path.stem().string();
    for (const ClassScore& score : result.prediction.scores) {
      const auto [left, top, right, bottom] = BoxCorners(result.prediction.get_box(score), result.image.get_view());
      record["category"] = class_names_[score.class_id];
      append_record(record, {left, top, right, bottom}, score.value);
    }
  }

 private:
  std::vector<std::string> class_names_;
};

}  // namespace

std::unique_ptr<ResultWriter> make_result_writer(DataFile& data_file, std::vector<std::string> class_names,
                                                 std::span<const Path> image_paths, const std::string& stem) {
  static constexpr Named<ResultFormat> formats[] = {{.name = "voc", .value = ResultFormat::voc},
                                                    {.name = "coco", .value = ResultFormat::coco},
                                                    {.name = "imagenet", .value = ResultFormat::imagenet},
                                                    {.name = "kitti", .value = ResultFormat::kitti},
                                                    {.name = "bdd", .value = ResultFormat::bdd}};
  data_file.get_entries().reject_unsupported_keys({"map"}, "none");
  const auto format = data_file.get_entries().get_choice("eval", "voc", formats);
  require_unique_image_ids(image_paths, format);
  const Path directory = data_file.get_output_directory("results");
  // KittiResultWriter creates its own subdirectory, together with the parents.
  if (format != ResultFormat::kitti) create_writable_directory(directory);
  const auto get_stem = [&](const std::string& default_stem) { return stem.empty() ? default_stem : stem; };
  switch (format) {
    case ResultFormat::voc:
      return std::make_unique<VocResultWriter>(directory, get_stem("comp4_det_test_"), std::move(class_names));
    case ResultFormat::coco:
      return std::make_unique<CocoResultWriter>(directory / (get_stem("coco_results") + ".json"),
                                                std::move(class_names));
    case ResultFormat::imagenet:
      return std::make_unique<ImageNetResultWriter>(directory / (get_stem("imagenet-detection") + ".txt"));
    case ResultFormat::kitti:
      return std::make_unique<KittiResultWriter>(directory, get_stem("kitti_results"), std::move(class_names));
    case ResultFormat::bdd:
      return std::make_unique<BddResultWriter>(directory / (get_stem("bdd_results") + ".json"), std::move(class_names));
  }
  std::unreachable();
}

}  // namespace nightjar
