// Native C API: loading models and detection.

#include <algorithm>
#include <ranges>

#include "api/boundary.hpp"
#include "api/input_image.hpp"
#include "api/shared_network.hpp"
#include "config/build_config.hpp"
#include "data/coco_names.hpp"
#include "data/data_file.hpp"
#include "model/shapes.hpp"
#include "zoo/download.hpp"

using namespace nightjar;
using namespace nightjar::api;

struct nightjar_model {
  SharedNetwork shared_network;
  int thread_count;
  std::vector<std::string> class_names;
  std::vector<const char*> class_name_pointers;
  std::string device_description;
  nightjar_info info;
  FrameAverager frame_averager;  // guarded by the mutex of shared_network
};

namespace {

constexpr int max_mean_frames = 64;

DeviceRequest to_device_request(const nightjar_options& options) {
  if (options.gpu < 0) throw Error("invalid GPU index {}; to use the CPU, set device to \"cpu\"", options.gpu);
  return {.device = options.device ? options.device : "",
          .precision = options.precision ? options.precision : "",
          .gpu_index = options.gpu > 0 ? std::optional(options.gpu) : std::nullopt,
          .thread_count = options.threads};
}

Shape to_input_size(const nightjar_options& options) {
  const auto [min_side, max_side] = std::minmax(options.width, options.height);
  if ((min_side != 0 || max_side != 0) && (min_side < 1 || max_side > max_spatial_size))
    throw Error("width and height must both be 0, or from 1 to {}, not {} and {}", max_spatial_size, options.width,
                options.height);
  return {.h = options.height, .w = options.width};
}

/// Returns the paths of the cfg and the weights. Without `weights_path`, `cfg_path` is the name of a model to download.
std::pair<Path, Path> resolve_model_paths(const char* cfg_path, const char* weights_path) {
  require_non_null(cfg_path, "cfg_path");
  if (weights_path || std::string_view(cfg_path).ends_with(".cfg"))
    return {cfg_path, require_non_null(weights_path, "weights_path")};
  const PretrainedModel& model = get_pretrained_model(cfg_path);
  require_complete_model(model);
  download_model(model, {.log_info = log_info});
  return {model.get_cfg_path(), model.get_weights_path()};
}

void initialize_model_info(nightjar_model& model, const char* names_path, bool is_pretrained) {
  const Graph& graph = model.shared_network.get_graph();
  const int class_count = graph.get_last_head().params.classes;
  if (is_pretrained) model.class_names = get_coco_names();
  if (names_path) model.class_names = read_names_file(names_path, class_count);
  for (auto i = std::ssize(model.class_names); i < class_count; ++i) model.class_names.push_back(std::to_string(i));
  model.class_name_pointers.assign_range(model.class_names | std::views::transform(&std::string::c_str));
  model.shared_network.run_locked([&](Network& engine) {
    model.device_description = engine.get_backend().get_description();
    model.info = {.width = graph.input_shape.w,
                  .height = graph.input_shape.h,
                  .channels = graph.input_shape.c,
                  .classes = class_count,
                  .names = model.class_name_pointers.data(),
                  .device = model.device_description.c_str(),
                  .cuda_context = engine.get_backend().get_native_context()};
  });
}

/// A threshold of 0 is valid, so it means the default only beside a zero-initialized `nms`.
nightjar_settings apply_default_settings(nightjar_settings settings) {
  if (settings.nms != 0) return settings;
  settings.nms = nightjar_default_settings().nms;
  if (settings.threshold == 0) settings.threshold = nightjar_default_settings().threshold;
  return settings;
}

DetectOptions to_detect_options(const nightjar_settings& settings, nightjar_model& model) {
  for (const auto& [name, value] : {std::pair("threshold", settings.threshold), std::pair("nms", settings.nms)})
    if (std::isnan(value) || value < 0 || value > 1) throw Error("{} must be from 0 to 1, not {}", name, value);
  if (settings.fit < 0 || settings.fit > NIGHTJAR_LETTERBOX) throw Error("invalid fit value {}", settings.fit);
  if (settings.mean_frames < 0 || settings.mean_frames > max_mean_frames)
    throw Error("mean_frames must be from 0 to {}, not {}", max_mean_frames, settings.mean_frames);
  if (settings.class_count < 0) throw Error("class_count must not be negative, but is {}", settings.class_count);
  const std::span class_ids(settings.class_count > 0 ? require_non_null(settings.class_ids, "class_ids") : nullptr,
                            settings.class_count);
  for (const int class_id : class_ids)
    if (class_id < 0 || class_id >= model.info.classes)
      throw Error("a class index must be from 0 to {}, not {}", model.info.classes - 1, class_id);
  return {.score_threshold = settings.threshold,
          .nms_threshold = settings.nms,
          .force_letterbox = settings.fit == NIGHTJAR_LETTERBOX,
          .force_stretch = settings.fit == NIGHTJAR_STRETCH,
          .force_standard_nms = settings.plain_nms != 0,
          .frame_averager = settings.mean_frames > 1 ? &model.frame_averager : nullptr,
          .mean_frames = settings.mean_frames,
          .use_agnostic_nms = settings.agnostic_nms != 0,
          .class_ids = class_ids,
          .tiling = settings.tile != 0 && !model.shared_network.get_graph().uses_tiles()
                        ? std::optional(Tiling::multi_scale)
                        : std::nullopt};
}

/// Accumulates the results of nightjar_detect(), one image at a time.
class ResultBuilder {
 public:
  ResultBuilder(std::span<const std::string> class_names, bool best_class_only)
      : class_names_(class_names), best_class_only_(best_class_only) {}

  void add_image(Detections detections, const ImageView& image) {
    std::erase_if(detections.scores,
                  [&](const ClassScore& score) { return is_hidden_class(class_names_[score.class_id]); });
    std::ranges::stable_sort(detections.scores, std::ranges::greater{}, &ClassScore::value);
    const auto w = static_cast<float>(image.w);
    const auto h = static_cast<float>(image.h);
    nightjar_result& result = results_.emplace_back(nightjar_result{.width = image.w, .height = image.h});
    std::vector<char> is_emitted(detections.candidates.size());
    for (const ClassScore& score : detections.scores) {
      if (std::exchange(is_emitted[score.candidate_index], 1) != 0 && best_class_only_) continue;
      const Box& box = detections.get_box(score);
      boxes_.push_back({.left = box.get_left() * w,
                        .top = box.get_top() * h,
                        .width = box.w * w,
                        .height = box.h * h,
                        .score = score.value,
                        .class_id = score.class_id});
      ++result.count;
    }
  }

  /// Returns one allocation that holds the result array followed by all boxes.
  [[nodiscard]] nightjar_result* copy_for_caller() const {
    // The extra byte keeps the allocation non-empty if there are no images.
    auto* results =
        allocate_for_caller<nightjar_result>(1, std::span(results_).size_bytes() + std::span(boxes_).size_bytes() + 1);
    auto* boxes = reinterpret_cast<nightjar_box*>(std::ranges::copy(results_, results).out);
    std::ranges::copy(boxes_, boxes);
    for (nightjar_result& result : std::span(results, results_.size()))
      result.boxes = std::exchange(boxes, boxes + result.count);
    return results;
  }

 private:
  std::span<const std::string> class_names_;
  bool best_class_only_;
  std::vector<nightjar_result> results_;
  std::vector<nightjar_box> boxes_;
};

/// nightjar_result has no status field, so an unreadable image fails the whole call.
ImageSource make_caller_source(std::span<const nightjar_image> images, int thread_count) {
  return {.image_count = std::ssize(images),
          .decoder_thread_count = std::ranges::all_of(images, &nightjar_image::pixels) ? 0 : thread_count,
          .load_image = [images](Index image_index,
                                 int channel_count) { return load_input_image(images[image_index], channel_count); },
          .on_unreadable =
              [images](Index image_index, const Error& error) {
                if (images.size() == 1 || images[image_index].path) throw Error("{}", error.what());
                throw Error("image {}: {}", image_index, error.what());
              }};
}

}  // namespace

const char* nightjar_version() { return nightjar::build_config::version; }

nightjar_model* nightjar_open(const char* cfg_path, const char* weights_path, const char* names_path,
                              const nightjar_options* options) {
  return run_guarded([&] {
    const nightjar_options effective_options = options ? *options : nightjar_options{};
    const DeviceRequest device_request = to_device_request(effective_options);
    const Shape input_size = to_input_size(effective_options);
    const auto [cfg_file, weights_file] = resolve_model_paths(cfg_path, weights_path);
    std::unique_ptr<nightjar_model> model(new nightjar_model{
        .shared_network = {read_graph(cfg_file, log_warning, input_size), weights_file, device_request,
                           effective_options.batch != 0 ? effective_options.batch : 1},
        .thread_count = get_host_thread_count(device_request)});
    initialize_model_info(*model, names_path, /*is_pretrained=*/!weights_path);
    return model.release();
  });
}

void nightjar_close(nightjar_model* model) {
  run_guarded([&] { delete model; });
}

const nightjar_info* nightjar_describe(const nightjar_model* model) {
  return run_guarded([&] { return &require_non_null(model, "model")->info; });
}

nightjar_settings nightjar_default_settings() {
  return {.threshold = DetectOptions().score_threshold, .nms = DetectOptions().nms_threshold};
}

nightjar_result* nightjar_detect(nightjar_model* model, const nightjar_image* images, int image_count,
                                 const nightjar_settings* settings) {
  return run_guarded([&] {
    if (image_count < 0) throw Error("image_count must not be negative, but is {}", image_count);
    const nightjar_settings effective_settings = apply_default_settings(settings ? *settings : nightjar_settings{});
    const DetectOptions options = to_detect_options(effective_settings, *require_non_null(model, "model"));
    ResultBuilder result_builder(model->class_names, effective_settings.best_class_only != 0);
    if (image_count > 0)
      model->shared_network.detect_images(
          make_caller_source(std::span(require_non_null(images, "images"), image_count), model->thread_count), options,
          [&](DetectionResult result) {
            result_builder.add_image(std::move(result.prediction), result.image.get_view());
          });
    return result_builder.copy_for_caller();
  });
}

void nightjar_free_results(nightjar_result* results) { std::free(results); }
