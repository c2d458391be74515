// Darknet-compatible C++ API, for C++17 and later. It is header-only and wraps the C API, so it does not depend on the
// compiler's C++ ABI. Failures throw std::runtime_error. A Detector is thread-safe, except for tracking_id() and its
// public fields.
#ifndef YOLO_V2_CLASS_HPP
#define YOLO_V2_CLASS_HPP

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <deque>
#include <iostream>
#include <limits>
#include <locale>
#include <map>
#include <memory>
#include <sstream>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

#include "nightjar.h"

#ifdef OPENCV
#include <opencv2/opencv.hpp>
#endif
#if __has_include(<opencv2/core.hpp>)
#include <opencv2/core.hpp>
#define NIGHTJAR_HAS_MAT 1
#endif
#if __has_include(<opencv2/imgproc.hpp>)
#include <opencv2/imgproc.hpp>
#define NIGHTJAR_HAS_DRAWING 1
#endif

#define C_SHARP_MAX_OBJECTS 1000

struct bbox_t {
  unsigned int x, y, w, h;  // in pixels; (x, y) is the top-left corner, clamped at 0
  float prob;
  unsigned int obj_id;          // class index
  unsigned int track_id;        // 0 unless tracked
  unsigned int frames_counter;  // number of frames in which the object has been tracked
  float x_3d, y_3d, z_3d;       // always NaN
};

/// CHW floats in [0, 1], in RGB order.
struct image_t {
  int h, w, c;
  float* data;
};

struct bbox_t_container {
  bbox_t candidates[C_SHARP_MAX_OBJECTS];
};

// One global detector, for language bindings. These functions never throw; nightjar_last_error() returns the error.
extern "C" {
/// Return 1 on success and 0 on failure.
LIB_API int init(const char* cfg_path, const char* weights_path, int gpu_index, int batch_size);
LIB_API int dispose();
/// Return the box count, or -1 on failure. `container` receives at most the 1000 highest-scoring boxes.
LIB_API int detect_image(const char* filename, bbox_t_container* container);
LIB_API int detect_mat(const uint8_t* data, size_t length, bbox_t_container* container);  // contents of an image file
/// Returns -1 in a build without CUDA.
LIB_API int get_device_count();
/// Returns 1, or -1 if the GPU does not exist. `name` must be a buffer of at least 256 bytes.
LIB_API int get_device_name(int gpu_index, char* name);
LIB_API bool built_with_cuda();
LIB_API bool built_with_cudnn();
LIB_API bool built_with_opencv();
/// Appends `text` to the JSON array streamed at http://127.0.0.1:port. It never blocks, so `timeout` is ignored.
LIB_API bool send_json_custom(const char* text, int port, int timeout);
}

inline int detect_image(const char* filename, bbox_t_container& container) {
  return detect_image(filename, &container);
}

inline int detect_mat(const uint8_t* data, size_t length, bbox_t_container& container) {
  return detect_mat(data, length, &container);
}

namespace nightjar_detail {

template <class T>
T check_result(T result) {
  if (!result) throw std::runtime_error(nightjar_last_error());
  return result;
}

inline bbox_t bbox_of(const nightjar_box& box, double x_scale = 1, double y_scale = 1) {
  const auto to_unsigned = [](double coordinate) {
    return coordinate > 0 ? static_cast<unsigned>((std::min)(coordinate, 1e9)) : 0U;
  };
  const float not_a_number = std::numeric_limits<float>::quiet_NaN();
  return {to_unsigned(box.left * x_scale),
          to_unsigned(box.top * y_scale),
          to_unsigned(box.width * x_scale),
          to_unsigned(box.height * y_scale),
          box.score,
          static_cast<unsigned>(box.class_id),
          0,
          0,
          not_a_number,
          not_a_number,
          not_a_number};
}

inline std::vector<nightjar_box> to_nightjar_boxes(const std::vector<bbox_t>& bboxes) {
  std::vector<nightjar_box> boxes(bboxes.size());
  std::transform(bboxes.begin(), bboxes.end(), boxes.begin(), [](const bbox_t& bbox) {
    return nightjar_box{static_cast<float>(bbox.x),
                        static_cast<float>(bbox.y),
                        static_cast<float>(bbox.w),
                        static_cast<float>(bbox.h),
                        1,
                        static_cast<int>(bbox.obj_id)};
  });
  return boxes;
}

/// Returns `bbox` with the coordinates of `box`, rounded to integers.
inline bbox_t with_coordinates(bbox_t bbox, const nightjar_box& box) {
  const auto round_to_unsigned = [](float coordinate) {
    return static_cast<unsigned>(std::lround(std::clamp(coordinate, 0.F, 1e9F)));
  };
  bbox.x = round_to_unsigned(box.left);
  bbox.y = round_to_unsigned(box.top);
  bbox.w = round_to_unsigned(box.width + (std::min)(box.left, 0.F));
  bbox.h = round_to_unsigned(box.height + (std::min)(box.top, 0.F));
  return bbox;
}

#ifdef NIGHTJAR_HAS_MAT
inline nightjar_image make_image_view(const cv::Mat& mat) {
  if (mat.empty()) throw std::runtime_error("the image is empty");
  if (mat.dims != 2 || (mat.type() != CV_8UC1 && mat.type() != CV_8UC3 && mat.type() != CV_8UC4))
    throw std::runtime_error("the image must have 1, 3 or 4 channels of type uint8");
  nightjar_image input{};
  input.pixels = mat.data;
  input.width = mat.cols;
  input.height = mat.rows;
  input.stride = static_cast<ptrdiff_t>(mat.step[0]);
  input.format = mat.channels() == 1 ? NIGHTJAR_GREY : mat.channels() == 3 ? NIGHTJAR_BGR : NIGHTJAR_BGRA;
  return input;
}

#endif

}  // namespace nightjar_detail

class Detector {
 public:
  const int cur_gpu_id;
  float nms = .4F;           // IoU threshold; 0 disables NMS
  bool wait_stream = false;  // ignored: every call is synchronous

  /// Uses the CPU if `gpu_id` is negative or there is no GPU.
  Detector(const std::string& cfg_filename, const std::string& weight_filename, int gpu_id = 0, int batch_size = 1)
      : cur_gpu_id(gpu_id) {
    nightjar_options options{};
    options.device = gpu_id < 0 ? "cpu" : nullptr;
    options.gpu = gpu_id > 0 && get_device_count() > 0 ? gpu_id : 0;
    options.batch = batch_size;
    model_.reset(
        nightjar_detail::check_result(nightjar_open(cfg_filename.c_str(), weight_filename.c_str(), nullptr, &options)),
        nightjar_close);
    info_ = nightjar_describe(model_.get());
  }

  /// Returns each box once, with its highest-scoring class, sorted by descending score. The image is stretched, never
  /// letterboxed. With `use_mean`, the network's output is averaged over the last three calls that set it.
  std::vector<bbox_t> detect(const nightjar_image& input, float thresh = .2F, bool use_mean = false) {
    return run({input}, 0, 0, thresh, nms, use_mean)[0];
  }

  std::vector<bbox_t> detect(const std::string& image_filename, float thresh = .2F, bool use_mean = false) {
    nightjar_image input{};
    input.path = image_filename.c_str();
    return detect(input, thresh, use_mean);
  }

  std::vector<bbox_t> detect(image_t img, float thresh = .2F, bool use_mean = false) {
    return detect(make_image_view(img), thresh, use_mean);
  }

  /// For an image that was resized from init_w x init_h. Boxes are scaled to that original size.
  std::vector<bbox_t> detect_resized(image_t img, int init_w, int init_h, float thresh = .2F, bool use_mean = false) {
    return run({make_image_view(img)}, init_w, init_h, thresh, nms, use_mean)[0];
  }

  /// `img.data` holds `batch_size` images at the network's input size. Boxes are scaled to width x height.
  std::vector<std::vector<bbox_t>> detectBatch(image_t img, int batch_size, int width, int height, float thresh,
                                               bool make_nms = true) {
    const size_t image_element_count = static_cast<size_t>(info_->width) * info_->height * info_->channels;
    if (!img.data || 1. * img.w * img.h * img.c < static_cast<double>(image_element_count))
      throw std::runtime_error("batch images must have the network's input size");
    std::vector<nightjar_image> inputs(static_cast<size_t>((std::max)(batch_size, 0)));
    for (size_t i = 0; i < inputs.size(); ++i)
      inputs[i] =
          make_image_view(image_t{info_->height, info_->width, info_->channels, img.data + i * image_element_count});
    return run(inputs, width, height, thresh, make_nms ? nms : 0, false);
  }

  static image_t load_image(const std::string& image_filename) {
    nightjar_image input{};
    input.path = image_filename.c_str();
    image_t loaded_image{0, 0, 3, nullptr};
    loaded_image.data =
        nightjar_detail::check_result(nightjar_planes(&input, &loaded_image.w, &loaded_image.h, loaded_image.c));
    return loaded_image;
  }

  static void free_image(image_t img) { nightjar_free_planes(img.data); }

  int get_net_width() const { return info_->width; }
  int get_net_height() const { return info_->height; }
  int get_net_color_depth() const { return info_->channels; }
  /// Returns a CUcontext, or null on the CPU.
  void* get_cuda_context() const { return info_->cuda_context; }

  /// Assigns each box the track ID of the nearest box of its class whose center is within `max_dist`, and averages the
  /// two sizes. The last `frames_story` frames are searched, newest first. Unmatched boxes get new IDs, which start at
  /// 1 in each class.
  std::vector<bbox_t> tracking_id(std::vector<bbox_t> boxes, bool change_history = true, int frames_story = 5,
                                  int max_dist = 40) {
    for (bbox_t& bbox : boxes) bbox.track_id = 0;
    for (const std::vector<bbox_t>& previous_boxes : history_) inherit_ids(previous_boxes, boxes, max_dist);
    for (bbox_t& bbox : boxes)
      if (bbox.track_id == 0) bbox.track_id = ++last_ids_[bbox.obj_id];
    if (change_history) history_.push_front(boxes);
    history_.resize((std::min)(history_.size(), static_cast<size_t>((std::max)(frames_story, 0))));
    return boxes;
  }

  /// Sends a frame's boxes through send_json_custom().
  bool send_json_http(const std::vector<bbox_t>& boxes, const std::vector<std::string>& obj_names, int frame_id,
                      const std::string& filename = std::string(), int timeout = 400000, int port = 8070) const {
    std::ostringstream json;
    json.imbue(std::locale::classic());
    json << std::fixed << "{\n \"frame_id\":" << frame_id << ", \n";
    if (!filename.empty()) json << " \"filename\":" << json_string(filename) << ", \n";
    json << " \"objects\": [ \n";
    for (const bbox_t& bbox : boxes)
      json << (&bbox == boxes.data() ? "" : ", \n") << "  {\"class_id\":" << bbox.obj_id
           << ", \"name\":" << json_string(bbox.obj_id < obj_names.size() ? obj_names[bbox.obj_id] : "")
           << ", \"absolute_coordinates\":{\"center_x\":" << bbox.x + bbox.w / 2
           << ", \"center_y\":" << bbox.y + bbox.h / 2 << ", \"width\":" << bbox.w << ", \"height\":" << bbox.h
           << "}, \"confidence\":" << bbox.prob << "}";
    json << "\n ] \n}";
    return send_json_custom(json.str().c_str(), port, timeout);
  }

#ifdef NIGHTJAR_HAS_MAT
  /// Accepts 8-bit grayscale, BGR or BGRA, and does not copy the pixels.
  std::vector<bbox_t> detect(const cv::Mat& mat, float thresh = .2F, bool use_mean = false) {
    return detect(nightjar_detail::make_image_view(mat), thresh, use_mean);
  }

  /// Converts to RGB, or to one channel if `mat` is grayscale.
  static std::shared_ptr<image_t> mat_to_image(const cv::Mat& mat) { return to_planar_image(mat, mat.cols, mat.rows); }

  /// Like mat_to_image(), but resized to the network's input size. Returns null if `mat` is empty.
  std::shared_ptr<image_t> mat_to_image_resize(const cv::Mat& mat) const {
    return mat.empty() ? nullptr : to_planar_image(mat, info_->width, info_->height);
  }
#endif

 private:
  nightjar_image make_image_view(const image_t& img) const {
    if (!img.data) throw std::runtime_error("the image is empty");
    if (img.c != info_->channels)
      throw std::runtime_error("the network expects " + std::to_string(info_->channels) +
                               " channels, but the image has " + std::to_string(img.c));
    nightjar_image input{};
    input.pixels = img.data;
    input.width = img.w;
    input.height = img.h;
    input.format = NIGHTJAR_PLANAR_FLOAT;
    return input;
  }

#ifdef NIGHTJAR_HAS_MAT
  static std::shared_ptr<image_t> to_planar_image(const cv::Mat& mat, int w, int h) {
    const nightjar_image input = nightjar_detail::make_image_view(mat);
    const int c = mat.channels() == 1 ? 1 : 3;
    std::shared_ptr<image_t> planar_image(new image_t{h, w, c, nullptr}, [](image_t* img) {
      free_image(*img);
      delete img;
    });
    planar_image->data = nightjar_detail::check_result(nightjar_planes(&input, &w, &h, c));
    return planar_image;
  }
#endif

  /// Boxes are scaled to width x height. If `width` is 0, they are in the pixels of each input image.
  std::vector<std::vector<bbox_t>> run(const std::vector<nightjar_image>& inputs, int width, int height, float thresh,
                                       float nms_threshold, bool use_mean) {
    nightjar_settings settings = nightjar_default_settings();
    settings.threshold = thresh;
    settings.nms = nms_threshold > 0 ? nms_threshold : 1;
    settings.fit = NIGHTJAR_STRETCH;
    settings.plain_nms = settings.best_class_only = 1;
    settings.mean_frames = use_mean ? 3 : 1;
    const std::unique_ptr<nightjar_result[], void (*)(nightjar_result*)> results(
        nightjar_detail::check_result(
            nightjar_detect(model_.get(), inputs.data(), static_cast<int>(inputs.size()), &settings)),
        nightjar_free_results);
    std::vector<std::vector<bbox_t>> boxes_per_image(inputs.size());
    for (size_t i = 0; i < boxes_per_image.size(); ++i) {
      const nightjar_result& result = results[i];
      const double x_scale = width > 0 ? 1. * width / result.width : 1;
      const double y_scale = width > 0 ? 1. * height / result.height : 1;
      for (const nightjar_box* result_box = result.boxes; result_box != result.boxes + result.count; ++result_box)
        boxes_per_image[i].push_back(nightjar_detail::bbox_of(*result_box, x_scale, y_scale));
    }
    return boxes_per_image;
  }

  /// Greedy matching by ascending center distance. Each track ID is assigned at most once per class.
  static void inherit_ids(const std::vector<bbox_t>& previous_boxes, std::vector<bbox_t>& boxes, int max_dist) {
    std::vector<std::tuple<double, const bbox_t*, bbox_t*>> candidate_pairs;
    for (const bbox_t& previous : previous_boxes)
      for (bbox_t& bbox : boxes) {
        if (previous.obj_id != bbox.obj_id || bbox.track_id != 0) continue;
        const double distance = std::hypot(previous.x + previous.w / 2. - bbox.x - bbox.w / 2.,
                                           previous.y + previous.h / 2. - bbox.y - bbox.h / 2.);
        if (distance < max_dist) candidate_pairs.emplace_back(distance, &previous, &bbox);
      }
    std::sort(candidate_pairs.begin(), candidate_pairs.end());
    for (const auto& pair : candidate_pairs) {
      const bbox_t& previous = *std::get<1>(pair);
      bbox_t& bbox = *std::get<2>(pair);
      const auto uses_track_id = [&](const bbox_t& other) {
        return other.obj_id == previous.obj_id && other.track_id == previous.track_id;
      };
      if (bbox.track_id != 0 || std::any_of(boxes.begin(), boxes.end(), uses_track_id)) continue;
      bbox.track_id = previous.track_id;
      bbox.frames_counter = previous.frames_counter + 1;
      bbox.w = (bbox.w + previous.w) / 2;
      bbox.h = (bbox.h + previous.h) / 2;
    }
  }

  static std::string json_string(const std::string& text) {
    std::string quoted = "\"";
    for (const char c : text) {
      const auto code = static_cast<unsigned char>(c);
      if (code >= 32 && c != '"' && c != '\\') {
        quoted += c;
      } else {
        quoted += {'\\', 'u', '0', '0', "01234567"[code / 16], "0123456789abcdef"[code % 16]};
      }
    }
    return quoted + '"';
  }

  std::shared_ptr<nightjar_model> model_;
  const nightjar_info* info_;
  std::deque<std::vector<bbox_t>> history_;  // newest frame first
  std::map<unsigned, unsigned> last_ids_;    // class index -> last assigned track ID
};

/// Assigns persistent track IDs with nightjar_follow(). Call correct() or predict() once per frame.
class track_kalman_t {
 public:
  /// A box has track_id 0 until it has been detected in `min_frames` frames. The other arguments are ignored: the
  /// object count is unlimited, and the matching distance depends on each object's size and velocity.
  template <class Size = int>
  explicit track_kalman_t(int /*max_objects*/ = 1000, int min_frames = 3, float /*max_dist*/ = 40, Size /*image*/ = {})
      : tracker_(nightjar_detail::check_result(nightjar_open_tracker(0, 30)), nightjar_close_tracker),
        min_frames_(min_frames) {
    nightjar_set_min_frames(tracker_.get(), 1);  // correct() applies min_frames itself
  }

  /// Returns `detections` with track_id and frames_counter set.
  std::vector<bbox_t> correct(std::vector<bbox_t> detections) {
    std::vector<nightjar_box> boxes = nightjar_detail::to_nightjar_boxes(detections);
    const nightjar_result result{0, 0, static_cast<int>(boxes.size()), boxes.data()};
    for (bbox_t& bbox : detections) bbox.track_id = bbox.frames_counter = 0;
    last_.clear();
    for (const nightjar_track& track : update_tracker(&result)) {
      bbox_t& bbox = detections[static_cast<size_t>(track.index)];
      bbox.track_id = track.frames >= min_frames_ ? static_cast<unsigned>(track.id) : 0;
      bbox.frames_counter = static_cast<unsigned>(track.frames);
      last_.push_back(bbox);
    }
    return detections;
  }

  /// Returns the predicted boxes of the tracks with a nonzero track_id, for a frame without a detection pass.
  std::vector<bbox_t> predict() {
    const std::vector<nightjar_track> tracks = update_tracker(nullptr);
    std::vector<bbox_t> predicted_boxes;
    for (size_t i = 0; i < tracks.size(); ++i)
      if (last_[i].track_id != 0) predicted_boxes.push_back(nightjar_detail::with_coordinates(last_[i], tracks[i].box));
    return predicted_boxes;
  }

 private:
  std::vector<nightjar_track> update_tracker(const nightjar_result* detections) {
    int track_count = 0;
    const std::unique_ptr<nightjar_track, void (*)(nightjar_track*)> tracks(
        nightjar_detail::check_result(nightjar_follow(tracker_.get(), detections, &track_count)), nightjar_free_tracks);
    return {tracks.get(), tracks.get() + track_count};
  }

  std::unique_ptr<nightjar_tracker, void (*)(nightjar_tracker*)> tracker_;
  int min_frames_;
  std::vector<bbox_t> last_;
};

#ifdef NIGHTJAR_HAS_MAT
/// Propagates boxes from frame to frame by optical flow, with nightjar_carry().
class Tracker_optflow {
 public:
  std::vector<bbox_t> cur_bbox_vec;

  /// Darknet's parameters are ignored.
  explicit Tracker_optflow(int /*unused*/ = 0, int /*unused*/ = 0, int /*unused*/ = 0, int /*unused*/ = 0,
                           int /*unused*/ = 0) {}

  void update_cur_bbox_vec(std::vector<bbox_t> boxes) { cur_bbox_vec = std::move(boxes); }

  /// Resets the tracker to `frame` and its `boxes`.
  void update_tracking_flow(const cv::Mat& frame, std::vector<bbox_t> boxes) {
    frame.copyTo(last_frame_);
    cur_bbox_vec = std::move(boxes);
  }

  /// Returns the boxes propagated to `frame`. Boxes that cannot be tracked are removed.
  std::vector<bbox_t> tracking_flow(const cv::Mat& frame, bool /*check_error*/ = true) {
    if (last_frame_.size() == frame.size())
      propagate_boxes(nightjar_detail::make_image_view(last_frame_), nightjar_detail::make_image_view(frame));
    frame.copyTo(last_frame_);
    return cur_bbox_vec;
  }

 private:
  void propagate_boxes(const nightjar_image& previous_frame, const nightjar_image& current_frame) {
    std::vector<nightjar_box> boxes = nightjar_detail::to_nightjar_boxes(cur_bbox_vec);
    // Rounding would lose subpixel motion, so reuse the float coordinates of each box that the caller has not modified.
    for (size_t i = 0; i < (std::min)(boxes.size(), subpixel_boxes_.size()); ++i)
      if (const bbox_t &bbox = cur_bbox_vec[i], rounded = nightjar_detail::with_coordinates(bbox, subpixel_boxes_[i]);
          std::tie(rounded.x, rounded.y, rounded.w, rounded.h) == std::tie(bbox.x, bbox.y, bbox.w, bbox.h))
        boxes[i] = subpixel_boxes_[i];
    nightjar_result result{current_frame.width, current_frame.height, static_cast<int>(boxes.size()), boxes.data()};
    nightjar_detail::check_result(nightjar_carry(&previous_frame, &current_frame, &result));
    std::vector<bbox_t> tracked_boxes;
    subpixel_boxes_.clear();
    for (size_t i = 0; i < boxes.size(); ++i) {
      if (boxes[i].score == 0) continue;
      tracked_boxes.push_back(nightjar_detail::with_coordinates(cur_bbox_vec[i], boxes[i]));
      subpixel_boxes_.push_back(boxes[i]);
    }
    cur_bbox_vec = std::move(tracked_boxes);
  }

  cv::Mat last_frame_;
  std::vector<nightjar_box> subpixel_boxes_;
};
#endif

#ifdef NIGHTJAR_HAS_DRAWING
/// A row of thumbnails, one per tracked object. An object keeps its position until it has been absent for 30 frames.
class preview_boxes_t {
 public:
  /// The top of the row is `bottom_offset` pixels above the bottom of the frame. With `keep_first_crop`, an object's
  /// thumbnail is not updated after its first frame.
  explicit preview_boxes_t(size_t thumbnail_size = 100, size_t bottom_offset = 100, bool keep_first_crop = false)
      : side_(static_cast<int>(thumbnail_size)),
        bottom_offset_(static_cast<int>(bottom_offset)),
        first_only_(keep_first_crop) {}

  void set(const cv::Mat& frame, const std::vector<bbox_t>& boxes) {
    for (Thumbnail& thumbnail : row_) thumbnail.frames_left = (std::max)(thumbnail.frames_left - 1, 0);
    for (const bbox_t& bbox : boxes) {
      const cv::Rect crop_rect =
          cv::Rect(cv::Rect_<unsigned>(bbox.x, bbox.y, bbox.w, bbox.h)) & cv::Rect({}, frame.size());
      if (crop_rect.empty()) continue;
      auto thumbnail = std::find_if(row_.begin(), row_.end(), [&](const Thumbnail& other) {
        return other.frames_left > 0 && other.box.obj_id == bbox.obj_id && other.box.track_id == bbox.track_id;
      });
      const bool has_thumbnail = thumbnail != row_.end();
      if (!has_thumbnail)
        thumbnail = std::find_if(row_.begin(), row_.end(), [](const auto& other) { return !other.frames_left; });
      if (thumbnail == row_.end()) thumbnail = row_.emplace(thumbnail);
      if (!has_thumbnail || !first_only_) cv::resize(frame(crop_rect), thumbnail->pixels, {side_, side_});
      thumbnail->box = bbox;
      thumbnail->frames_left = 30;
    }
  }

  /// Draws the thumbnails that fit in `frame`. With `draw_ids`, each is labeled with its track_id.
  void draw(cv::Mat frame, bool draw_ids = false) const {
    cv::Rect destination(0, frame.rows - bottom_offset_, side_, side_);
    for (const Thumbnail& thumbnail : row_) {
      if (thumbnail.frames_left > 0 && (destination & cv::Rect({}, frame.size())) == destination) {
        thumbnail.pixels.copyTo(frame(destination));
        cv::rectangle(frame, destination, cv::Scalar::all(255));
        if (draw_ids)
          cv::putText(frame, std::to_string(thumbnail.box.track_id), destination.tl() + cv::Point(3, 14),
                      cv::FONT_HERSHEY_PLAIN, 1, cv::Scalar::all(255));
      }
      destination.x += side_;
    }
  }

 private:
  struct Thumbnail {
    cv::Mat pixels;
    bbox_t box{};
    int frames_left = 0;
  };

  int side_, bottom_offset_;
  bool first_only_;
  std::vector<Thumbnail> row_;
};
#endif

#endif
