// Every failure is reported through a return value and nightjar_last_error(), and leaves the library usable.

#include <atomic>
#include <cstdlib>

#include "image/image.hpp"
#include "small_model.hpp"
#include "yolo_v2_class.hpp"

namespace {

/// Decremented by each allocation. The allocation that brings it to 0 throws std::bad_alloc.
std::atomic<long> allocations_until_failure = -1;

}  // namespace

#ifndef __SANITIZE_THREAD__  // TSan defines these operators itself
void* operator new(std::size_t bytes) {
  void* block = --allocations_until_failure == 0 ? nullptr : std::malloc(bytes);
  if (!block) throw std::bad_alloc();
  return block;
}

[[gnu::noinline]] void operator delete(void* block) noexcept { std::free(block); }
[[gnu::noinline]] void operator delete(void* block, std::size_t /*bytes*/) noexcept { std::free(block); }
#endif

namespace nightjar::test {
namespace {

using testing::HasSubstr;

/// The library has no function that clears the last error, so this replaces it with one that no test expects.
void reset_last_error() {
  get_metadata("stale");
  ASSERT_THAT(nightjar_last_error(), testing::StartsWith("stale: "));
}

/// Returns the last error and resets it, so that it cannot be mistaken for the error of a later call.
std::string take_last_error() {
  std::string message = nightjar_last_error();
  reset_last_error();
  return message;
}

template <class Result>
std::string get_error_message(const Result& result) {
  return result ? "no error" : take_last_error();
}

struct ErrorHandling : testing::Test {
  SmallModel model_files;
  ModelPtr model = model_files.open_model();
  NetworkPtr net = model_files.load_net();
  std::vector<float> chw_input = make_random_input(1);
  nightjar_image valid_image{.pixels = chw_input.data(), .width = 30, .height = 20};
  std::string jpeg = encode_jpeg(Image(40, 40, 3, 90));

  ErrorHandling() {
    nightjar_set_log([](int, const char*, void*) {}, nullptr);  // keeps the expected errors off stderr
    reset_last_error();
  }

  ~ErrorHandling() override {
    EXPECT_FALSE(detect_flattened(model, valid_image).empty());
    EXPECT_TRUE(network_predict_image(net.get(), make_image_view(chw_input)));
    nightjar_set_log(nullptr, nullptr);
  }

  std::string get_detect_error(const nightjar_image& input, const nightjar_settings* settings = nullptr) {
    return get_error_message(!detect_flattened(model, std::span(&input, 1), settings).empty());
  }
};

TEST_F(ErrorHandling, MissingAndTruncatedFiles) {
  const char* cfg_path = model_files.cfg_path.c_str();
  EXPECT_THAT(get_error_message(load_network("absent.cfg", "absent.weights", 0)), HasSubstr("absent.cfg: cannot open"));
  EXPECT_THAT(get_error_message(nightjar_open(cfg_path, model_files.weights_path.c_str(), "absent.names", nullptr)),
              HasSubstr("absent.names"));
  EXPECT_THAT(get_error_message(get_metadata("absent.data").names), HasSubstr("absent.data"));
  EXPECT_THAT(get_error_message(init(cfg_path, "absent.weights", 0, 1)), HasSubstr("absent.weights"));
  std::filesystem::resize_file(model_files.weights_path, 1001);
  EXPECT_THAT(get_error_message(model_files.load_net()), HasSubstr("is truncated"));
  EXPECT_THROW(Detector(model_files.cfg_path, model_files.weights_path), std::runtime_error);
  reset_last_error();
  const std::string truncated_path =
      model_files.directory.create_file("truncated.jpg", jpeg.substr(0, jpeg.size() - 20));
  EXPECT_THAT(get_error_message(load_image_color(truncated_path.c_str(), 0, 0).data),
              HasSubstr("truncated.jpg: the JPEG file is truncated"));
  EXPECT_THAT(get_detect_error({.encoded = jpeg.data(), .encoded_size = 300}), HasSubstr("the encoded image"));
  EXPECT_THROW(Detector::load_image(truncated_path), std::runtime_error);
  const std::array images{valid_image, nightjar_image{.encoded = "text", .encoded_size = 4}, valid_image};
  EXPECT_THAT(get_error_message(!detect_flattened(model, images).empty()), HasSubstr("image 1: "));
}

TEST_F(ErrorHandling, NullPointers) {
  int detection_count = 5;
  for (const std::string& message :
       {get_error_message(load_network(nullptr, nullptr, 0)),
        get_error_message(load_network(model_files.cfg_path.c_str(), nullptr, 0)),
        get_error_message(network_width(nullptr)),
        get_error_message(network_height(nullptr)),
        get_error_message(get_network_layer(nullptr, 0)),
        get_error_message(detection_to_json(nullptr, 0, 2, nullptr, 1, nullptr)),
        get_error_message(network_predict_ptr(net.get(), nullptr)),
        get_error_message(network_predict_image(nullptr, make_image_view(chw_input))),
        get_error_message(make_network_boxes(nullptr, 0, &detection_count)),
        get_error_message(network_predict_batch(nullptr, make_image_view(chw_input), 1, 1, 1, 0, 0, nullptr, 1, 0)),
        get_error_message(load_image_color(nullptr, 0, 0).data),
        get_error_message(get_metadata(nullptr).names),
        get_error_message(nightjar_open(nullptr, nullptr, nullptr, nullptr)),
        get_error_message(nightjar_describe(nullptr)),
        get_error_message(nightjar_detect(nullptr, &valid_image, 1, nullptr)),
        get_error_message(nightjar_detect(model.get(), nullptr, 1, nullptr)),
        get_error_message(nightjar_draw(&valid_image, nullptr, nullptr, 0, nullptr)),
        get_error_message(nightjar_save(&valid_image, nullptr)),
        get_error_message(nightjar_planes(&valid_image, nullptr, nullptr, 3)),
        get_error_message(init(nullptr, nullptr, 0, 1)),
        get_error_message(detect_image("a.jpg", nullptr) >= 0),
        get_error_message(send_json_custom(nullptr, 1, 0))})
    EXPECT_THAT(message, HasSubstr("must not be null"));
  EXPECT_EQ(detection_count, 0);
  copy_image_from_bytes(make_image_view(chw_input), nullptr);
  EXPECT_THAT(take_last_error(), HasSubstr("pdata"));
  do_nms_sort(nullptr, 3, 2, .5F);
  EXPECT_THAT(take_last_error(), HasSubstr("dets"));
  free_network_ptr(nullptr);
  free_detections(nullptr, 3);
  free_batch_detections(nullptr, 3);
  free_ptrs(nullptr, 3);
  free_image({});
  nightjar_close(nullptr);
  nightjar_free_results(nullptr);
}

TEST_F(ErrorHandling, EmptyAndInvalidImages) {
  EXPECT_THAT(get_error_message(get_network_boxes(net.get(), 1, 1, 0, 0, nullptr, 1, nullptr, 0)),
              HasSubstr("before the first"));
  ASSERT_TRUE(network_predict_image(net.get(), make_image_view(chw_input)));
  EXPECT_THAT(get_error_message(network_predict_image(net.get(), {})), HasSubstr("empty"));
  EXPECT_THAT(get_error_message(get_network_boxes(net.get(), 1, 1, 0, 0, nullptr, 1, nullptr, 0)),
              HasSubstr("prediction failed"));
  EXPECT_THAT(get_error_message(network_predict_image(net.get(), {.w = 4, .h = 4, .c = 1, .data = chw_input.data()})),
              HasSubstr("channels"));
  EXPECT_THAT(get_error_message(make_image(0, 5, 3).data), HasSubstr("empty"));
  EXPECT_THAT(get_error_message(make_image(1 << 14, 1 << 14, 1 << 30).data), HasSubstr("out of memory"));
  EXPECT_THAT(get_error_message(letterbox_image(make_image_view(chw_input), -1, 5).data), HasSubstr("empty"));
  EXPECT_THAT(get_detect_error({}), HasSubstr("one of path"));
  EXPECT_THAT(get_detect_error({.encoded = ""}), HasSubstr("empty"));
  EXPECT_THAT(get_detect_error({.pixels = chw_input.data(), .width = 5}), HasSubstr("empty"));
  EXPECT_THAT(get_detect_error({.pixels = chw_input.data(), .width = 1 << 20, .height = 1 << 20}), HasSubstr("limit"));
  EXPECT_THAT(get_detect_error({.pixels = chw_input.data(), .width = 5, .height = 5, .stride = 5}),
              HasSubstr("stride"));
  EXPECT_THAT(get_detect_error({.pixels = chw_input.data(), .width = 5, .height = 5, .format = 9}),
              HasSubstr("format"));
  const nightjar_settings percent_threshold{.threshold = 25};
  EXPECT_THAT(get_detect_error(valid_image, &percent_threshold), HasSubstr("threshold must be from 0 to 1"));
  EXPECT_THAT(get_error_message(model_files.open_model({.device = "tpu"})), HasSubstr("unknown device"));
}

TEST_F(ErrorHandling, OutOfMemoryAtEachAllocation) {
  const std::string image_path = model_files.directory.create_file("image.jpg", jpeg);
  const std::array images{nightjar_image{.path = image_path.c_str()}, valid_image};
  // The test's own code must not allocate in run_workload, because only the library handles the injected failure.
  const auto run_workload = [&] {
    const ModelPtr new_model = model_files.open_model({.threads = 2});
    nightjar_result* results = new_model ? nightjar_detect(new_model.get(), images.data(), 2, nullptr) : nullptr;
    nightjar_free_results(results);
    const NetworkPtr new_net = results ? model_files.load_net() : nullptr;
    if (!new_net || !network_predict_image(new_net.get(), make_image_view(chw_input))) return false;
    detection* boxes = get_network_boxes(new_net.get(), 9, 9, .2F, 0, nullptr, 0, nullptr, 0);
    free_detections(boxes, 0);
    return boxes != nullptr;
  };
  ASSERT_TRUE(run_workload());
  const Index initial_heap_usage = get_heap_usage();
  int failure_count = 0;
  for (long failing_allocation = 1;; ++failing_allocation) {
    allocations_until_failure = failing_allocation;
    const bool succeeded = run_workload();
    if (allocations_until_failure.exchange(-1) > 0) break;
    if (succeeded) continue;  // the standard library tolerates some failed allocations, such as a sort buffer
    ++failure_count;
    ASSERT_EQ(take_last_error(), "out of memory") << failing_allocation;
  }
  EXPECT_GT(failure_count, 500);
  EXPECT_LT(get_heap_usage() - initial_heap_usage, 100'000);
}

}  // namespace
}  // namespace nightjar::test
