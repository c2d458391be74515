// The functions and struct fields of darknet.h that language bindings use.

#include <cstddef>

#include "base/text.hpp"
#include "small_model.hpp"

namespace nightjar::test {
namespace {

using testing::ElementsAre;
using testing::FloatNear;
using testing::HasSubstr;
using testing::Pointwise;

/// Returns the values of `im`, and frees it.
std::vector<float> take_pixels(image im) {
  std::vector<float> values(im.data, im.data + Index{im.w} * im.h * im.c);
  free_image(im);
  return values;
}

TEST(DarknetApi, FieldsHaveDarknetsOffsets) {
  EXPECT_THAT(
      (std::array{offsetof(network, n), offsetof(network, batch), offsetof(network, layers), offsetof(network, inputs),
                  offsetof(network, outputs), offsetof(network, h), offsetof(network, w), offsetof(network, c),
                  offsetof(network, letter_box), offsetof(network, state)}),
      ElementsAre(0, 4, 104, 260, 264, 276, 280, 284, 348, 456));
  EXPECT_THAT((std::array{offsetof(layer, type), offsetof(layer, batch), offsetof(layer, outputs), offsetof(layer, h),
                          offsetof(layer, out_h), offsetof(layer, n), offsetof(layer, classes),
                          offsetof(layer, nms_kind), offsetof(layer, beta_nms)}),
              ElementsAre(0, 88, 108, 132, 144, 156, 396, 1016, 1020));
}

TEST(DarknetApi, FieldsDescribeTheCfgSections) {
  // The antialiased maxpool is lowered to two layers of the graph.
  const SmallModel model_files(3, "letter_box=1 [maxpool] size=2 stride=2 antialiasing=1",
                               "nms_kind=diounms beta_nms=.7");
  const NetworkPtr net = model_files.load_net(2);
  EXPECT_THAT((std::array{net->n, net->batch, net->w, net->h, net->c, net->inputs, net->outputs, net->letter_box}),
              ElementsAre(9, 2, 32, 24, 3, 2304, 84, 1));
  std::vector<std::array<int, 10>> rows;
  for (const layer& l : std::span(net->layers, net->n))
    rows.push_back({l.type, l.w, l.h, l.c, l.out_w, l.out_h, l.out_c, l.outputs, l.n, l.classes});
  EXPECT_EQ(rows, (std::vector<std::array<int, 10>>{{MAXPOOL, 32, 24, 3, 16, 12, 3, 576, 0, 0},
                                                    {CONVOLUTIONAL, 16, 12, 3, 8, 6, 8, 384, 8, 0},
                                                    {CONVOLUTIONAL, 8, 6, 8, 4, 3, 8, 96, 8, 0},
                                                    {CONVOLUTIONAL, 4, 3, 8, 4, 3, 7, 84, 7, 0},
                                                    {YOLO, 4, 3, 7, 4, 3, 7, 84, 1, 2},
                                                    {ROUTE, 8, 6, 8, 8, 6, 8, 384, 0, 0},
                                                    {MAXPOOL, 8, 6, 8, 4, 3, 8, 96, 0, 0},
                                                    {CONVOLUTIONAL, 4, 3, 8, 4, 3, 7, 84, 7, 0},
                                                    {YOLO, 4, 3, 7, 4, 3, 7, 84, 1, 2}}));
  const layer* head = get_network_layer(net.get(), 8);
  EXPECT_EQ(std::tuple(head->batch, head->nms_kind, head->beta_nms), std::tuple(2, DIOU_NMS, .7F));
  EXPECT_FALSE(get_network_layer(net.get(), 9));
  EXPECT_STREQ(nightjar_last_error(), "layer index 9 is out of range for 9 layers");
}

TEST(DarknetApi, NetworksArePassedByValueAndTheCallerFreesTheStruct) {
  const SmallModel model_files;
  network* net = model_files.load_net().release();
  fuse_conv_batchnorm(*net);
  calculate_binary_weights(*net);
  const std::vector<float> input = make_random_input(1, 2);
  const float* output = network_predict_ptr(net, input.data() + net->inputs);
  const std::vector<float> expected(output, output + net->outputs);
  set_batch_network(net, 2);
  set_batch_network(net, 0);
  EXPECT_THAT(nightjar_last_error(), HasSubstr("batch size"));
  EXPECT_EQ(std::pair(net->batch, net->layers[3].batch), std::pair(2, 2));
  EXPECT_THAT(std::span(network_predict(*net, input.data()) + net->outputs, net->outputs),
              testing::ElementsAreArray(expected));
  free_network(*net);
  std::free(net);

  net = model_files.load_net().release();
  free_network_ptr(net);
  EXPECT_FALSE(network_predict_ptr(net, input.data()));
  EXPECT_STREQ(nightjar_last_error(), "the network has been freed");
  std::free(net);
}

TEST(DarknetApi, ImageFunctions) {
  std::array<float, 12> values{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11};
  const image im{.w = 3, .h = 2, .c = 2, .data = values.data()};
  EXPECT_THAT(take_pixels(crop_image(im, -1, 1, 3, 2)), ElementsAre(3, 3, 4, 3, 3, 4, 9, 9, 10, 9, 9, 10));
  EXPECT_THAT(take_pixels(crop_image(im, 2, -5, 2, 1)), ElementsAre(2, 2, 8, 8));
  EXPECT_THAT(take_pixels(resize_image(im, 2, 3)), ElementsAre(0, 2, 1.5, 3.5, 3, 5, 6, 8, 7.5, 9.5, 9, 11));
  EXPECT_EQ(resize_min(im, 2).data, im.data);
  const image enlarged = resize_min(im, 3);
  EXPECT_EQ(std::pair(enlarged.w, enlarged.h), std::pair(4, 3));
  EXPECT_EQ(take_pixels(enlarged), take_pixels(resize_image(im, 4, 3)));
  make_image_red(im);
  EXPECT_THAT(values, ElementsAre(6, 8, 10, 12, 14, 16, 0, 0, 0, 0, 0, 0));
  std::array intensities{0.F, .1F};
  quantize_image({.w = 2, .h = 1, .c = 1, .data = intensities.data()});
  EXPECT_THAT(intensities, Pointwise(FloatNear(1e-7F), {.5F / 255, 25.5F / 255}));
}

TEST(DarknetApi, TopKPadsWithMinusOne) {
  std::array<int, 4> indices{};
  top_k(std::array{.2F, .7F, .5F}.data(), 3, 4, indices.data());
  EXPECT_THAT(indices, ElementsAre(1, 2, 0, -1));
}

TEST(DarknetApi, DiouNmsUsesTheKindAndTheExponent) {
  // The IoU is 0.6, and the squared center distance is 1 / 41 of the squared diagonal of the enclosing box.
  const auto is_suppressed = [](NMS_KIND kind, float beta) {
    std::array scores{.8F, .9F};
    std::array dets{detection{.bbox = {.x = 10, .y = 10, .w = 4, .h = 4}, .prob = scores.data(), .objectness = 1},
                    detection{.bbox = {.x = 11, .y = 10, .w = 4, .h = 4}, .prob = &scores[1], .objectness = 1}};
    diounms_sort(dets.data(), 2, 1, .5F, kind, beta);
    EXPECT_EQ(*dets[0].prob, .9F);
    return scores[0] == 0;
  };
  EXPECT_TRUE(is_suppressed(DEFAULT_NMS, .1F));
  EXPECT_TRUE(is_suppressed(CORNERS_NMS, .1F));
  EXPECT_FALSE(is_suppressed(GREEDY_NMS, 1));  // 0.6 - 41^-0.6 = 0.492
  EXPECT_TRUE(is_suppressed(DIOU_NMS, 1));     // 0.6 - 41^-1 = 0.576
  EXPECT_FALSE(is_suppressed(DIOU_NMS, .5F));
}

TEST(DarknetApi, JsonEscapesNamesAndOmitsHiddenClasses) {
  std::array scores{.004F, .5F, .9F};
  const detection det{.bbox = {.x = .5F, .y = .25F, .w = .125F, .h = 1}, .classes = 3, .prob = scores.data()};
  std::array<std::string, 3> names{"low", "6\" nail", "dont_show_me"};
  char* json =
      detection_to_json(&det, 1, 3, std::array{names[0].data(), names[1].data(), names[2].data()}.data(), 7, "a\\b");
  EXPECT_STREQ(json,
               "{\n \"frame_id\":7, \n \"filename\":\"a\\\\b\", \n \"objects\": [ \n"
               R"(  {"class_id":1, "name":"6\" nail", "relative_coordinates":{"center_x":0.500000, )"
               R"("center_y":0.250000, "width":0.125000, "height":1.000000}, "confidence":0.500000})"
               "\n ] \n}");
  std::free(json);
}

TEST(DarknetApi, MetadataComesFromACfgFileWithANamesLine) {
  TemporaryDirectory directory;
  directory.create_file("fruit.names", "pear\nplum\n");
  const metadata meta = get_metadata(
      directory.create_file("net.cfg", "[net]\nwidth=8\n[yolo]\nclasses=2\n\nnames = fruit.names\n").c_str());
  EXPECT_THAT(std::vector<std::string>(meta.names, meta.names + meta.classes), ElementsAre("pear", "plum"));
  free_ptrs(reinterpret_cast<void**>(meta.names), meta.classes);
}

TEST(DarknetApi, Darknet5LoadsANetworkAndSkipsClasses) {
  SmallModel files;
  const auto load = [&](std::string_view names) {
    return darknet_load_neural_network(files.cfg_path.c_str(), files.directory.create_file("names", names).c_str(),
                                       files.weights_path.c_str());
  };
  EXPECT_FALSE(load("a\nb\nc\n"));
  const NetworkPtr net(load("a\nb\n"));
  int width = 0;
  int channel_count = 0;
  darknet_network_dimensions(net.get(), &width, nullptr, &channel_count);
  EXPECT_THAT((std::array{width, channel_count, net->batch}), ElementsAre(32, 3, 1));
  ASSERT_TRUE(network_predict_ptr(net.get(), make_random_input(1).data()));
  const std::vector<float> all_classes = get_flattened_boxes(net);
  std::vector<float> first_class = all_classes;
  for (std::size_t i = 6; i < first_class.size(); i += 7) first_class[i] = 0;
  ASSERT_NE(first_class, all_classes);
  darknet_add_skipped_class(net.get(), 0);
  darknet_add_skipped_class(net.get(), 1);
  darknet_del_skipped_class(net.get(), 0);
  EXPECT_EQ(get_flattened_boxes(net), first_class);
  darknet_clear_skipped_classes(net.get());
  EXPECT_EQ(get_flattened_boxes(net), all_classes);
}

TEST(DarknetApi, ErrorsGoToTheCallbackOrElseToStderr) {
  const auto capture_stderr = [](const auto& function) {
    testing::internal::CaptureStderr();
    function();
    return testing::internal::GetCapturedStderr();
  };
  const auto fail_darknet_call = [] { network_width(nullptr); };
  EXPECT_EQ(capture_stderr(fail_darknet_call), "darknet: error: 'net' must not be null\n");
  EXPECT_EQ(capture_stderr([] { nightjar_open("absent.cfg", "absent.weights", nullptr, nullptr); }), "");
  EXPECT_EQ(capture_stderr([] { free_image(make_image(1, 1, 1)); }), "");
  std::string log;
  nightjar_set_log([](int, const char* message, void* text) { *static_cast<std::string*>(text) += message; }, &log);
  EXPECT_EQ(capture_stderr(fail_darknet_call), "");
  nightjar_set_log(nullptr, nullptr);
  EXPECT_EQ(log, "'net' must not be null");
}

TEST(DarknetApi, VerboseOutputGoesToTheOutputStream) {
  const SmallModel model_files;
  const Path log_path = model_files.directory.get_path() / "output.log";
  darknet_set_output_stream(log_path.c_str());
  darknet_show_version_info();
  ASSERT_TRUE(model_files.load_net());
  darknet_set_verbose(true);
  ASSERT_TRUE(model_files.open_model());
  ASSERT_TRUE(model_files.load_net());
  darknet_set_verbose(false);
  darknet_set_output_stream(nullptr);
  EXPECT_THAT(read_lines(log_path), ElementsAre(std::string("Nightjar ") + darknet_version_short(), HasSubstr("CPU")));
}

TEST(NativeSettings, ZeroMeansTheDefault) {
  const SmallModel model_files;
  const ModelPtr model = model_files.open_model();
  const std::vector<std::uint8_t> pixels = make_random_bytes(Index{30} * 20 * 3, 1);
  const auto detect = [&](float threshold, float nms) {
    const nightjar_settings settings{.threshold = threshold, .nms = nms};
    return detect_flattened(model, {.pixels = pixels.data(), .width = 30, .height = 20}, &settings);
  };
  EXPECT_EQ(detect(0, 0), detect(.25F, .45F));
  EXPECT_EQ(detect(.1F, 0), detect(.1F, .45F));
  EXPECT_LT(detect(.1F, 1e-6F).size(), detect(.1F, 0).size());
  EXPECT_EQ(detect(0, 1).size(), (8 * 6 + 4 * 3) * 2 * 6);  // every cell of both heads, for both classes
}

}  // namespace
}  // namespace nightjar::test
