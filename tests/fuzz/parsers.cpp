#include "parsers.hpp"

#include <algorithm>
#include <array>
#include <cmath>
#include <fstream>
#include <numeric>

#include "base/text.hpp"
#include "data/calibration_file.hpp"
#include "data/data_file.hpp"
#include "data/dataset.hpp"
#include "data/import/dataset_import.hpp"
#include "data/labels.hpp"
#include "image/image.hpp"
#include "model/weights.hpp"
#include "train/checkpoint_state.hpp"

namespace nightjar::test {
namespace {

void discard_message(std::string_view /*message*/) {}

void check_invariant(bool condition) {
  if (!condition) throw std::logic_error("a parser returned an invalid result");
}

Path write_input_file(const Path& directory, const char* file_name, std::string_view bytes) {
  // Truncating an existing file would make ext4 flush it to disk when it is closed.
  std::filesystem::remove(directory / file_name);
  std::ofstream(directory / file_name, std::ios::binary) << bytes;
  return directory / file_name;
}

void check_targets(std::span<const GroundTruth> targets, std::size_t class_count) {
  for (const auto& [box, class_id] : targets)
    check_invariant(class_id >= 0 && std::cmp_less(class_id, class_count) && box.w > 0 && box.h > 0 &&
                    std::abs(box.x) + std::abs(box.y) + box.w + box.h < 4.5F);
}

std::string create_cfg_sample() {
  std::string text =
      "[net] width=16 height=12 channels=3 batch=4 policy=steps steps=1,2 scales=.1,.1 [conv] filters=4 size=3 pad=1 "
      "stride=2 "
      "antialiasing=1 batch_normalize=1 activation=elu [maxpool] size=2 [shortcut] from=-2 weights_type=per_channel "
      "[reorg] stride=2 "
      "[upsample] [route] layers=-1,0 groups=2 [avgpool] [scale_channels] from=-2 [dropout] [conv] filters=12 [yolo] "
      "classes=1 num=2 "
      "mask=0,1 anchors=1,2,3,4 ";
  std::ranges::replace(text, ' ', '\n');
  return text;
}

void fuzz_cfg(const Path& directory, std::string_view bytes) {
  const Graph graph = read_graph(write_input_file(directory, "a.cfg", bytes), discard_message);
  for (int i = 0; i < graph.size(); ++i) {
    check_invariant(graph.layers[i].shape.c > 0 && graph.layers[i].shape.h > 0 && graph.layers[i].shape.w > 0);
    for (const int input : graph.layers[i].inputs) check_invariant(input >= network_input && input < i);
  }
}

void fuzz_data_file(const Path& directory, std::string_view bytes) {
  write_input_file(directory, "a.names", "cat\ndog\n");
  DataFile data_file(write_input_file(directory, "a.data", bytes), discard_message);
  check_invariant(data_file.read_class_names(2).size() == 2);
}

void write_test_image(const Path& directory) {
  static const std::string jpeg = encode_jpeg(Image(40, 30, 3));
  write_input_file(directory, "a.jpg", jpeg);
}

void fuzz_image_list(const Path& directory, std::string_view bytes) {
  write_test_image(directory);
  write_input_file(directory, "a.txt", "0 .5 .5 .1 .1");
  const Dataset dataset =
      read_dataset(write_input_file(directory, "list", bytes), {.class_count = 1, .warn = discard_message});
  check_invariant(dataset.size() > 0 && dataset.targets.size() == dataset.image_paths.size());
}

void fuzz_labels(const Path& directory, std::string_view bytes) {
  const Labels labels = read_labels(write_input_file(directory, "a.txt", bytes), 2);
  check_targets(labels.targets, 2);
  report_validation_issues("list", std::span(&labels.issues, 1), /*skip_bad=*/false, discard_message);
}

const Graph& get_sample_graph() {
  static const Graph graph = parse_graph(split_lines(create_cfg_sample()), "a.cfg", discard_message);
  return graph;
}

/// A 20-byte header of version 0.2.0, followed by zero weights.
std::string create_weights_sample() {
  return std::string("\0\0\0\0\2", 5) + std::string(15 + 4 * get_sample_graph().parameter_count, 0);
}

void fuzz_weights(const Path& directory, std::string_view bytes) {
  check_invariant(
      find_first_non_finite_layer(
          get_sample_graph(),
          read_weights_or_backbone(get_sample_graph(), write_input_file(directory, "a.weights", bytes), 1).values) < 0);
}

std::string create_calibration_sample() {
  return serialize_calibration(get_sample_graph(), Calibration::make_uniform(get_sample_graph()),
                               compute_digest(std::vector<float>(get_sample_graph().parameter_count)));
}

void fuzz_calibration(const Path& directory, std::string_view bytes) {
  write_input_file(directory, "a.weights.int8.json", bytes);
  const Calibration calibration =
      read_calibration(get_sample_graph(), write_input_file(directory, "a.weights", create_weights_sample()));
  check_invariant(calibration.ranges.size() == list_calibrated_layers(get_sample_graph()).size());
  for (const auto [min, max] : calibration.ranges) check_invariant(min <= 0 && max >= 0 && std::isfinite(max - min));
}

std::string create_state_sample() {
  const std::array momentum{1.F, 2.F};
  return std::format(
      R"(nightjar state 1
{{"weights_digest":0,"images_seen":0,"seed":1,"steps":1,"images_per_pass":2,"images_asked":2,"next_map":0,"average_loss":1.5,"best_map":-1,)"
      R"("best_digest":0,"scaling":{{"scale":128,"clean_steps":0,"skipped_in_a_row":0}},"updates":1,"averaged_updates":0,)"
      R"("momentum":{{"count":2,"digest":{}}},"second_moment":{{"count":0,"digest":0}},"average":{{"count":0,"digest":0}}}}
{})",
      compute_digest(momentum), std::string_view(reinterpret_cast<const char*>(momentum.data()), sizeof momentum));
}

void fuzz_state_file(const Path& directory, std::string_view bytes) {
  if (const auto state = read_checkpoint_state(write_input_file(directory, "a.state", bytes), 0, 0))
    check_invariant(4 * state->optimizer.momentum.size() < bytes.size());
}

/// The first byte selects the annotation format: '0' is Ultralytics, '1' is COCO, '2' is VOC and '3' is CVAT.
void fuzz_importer(const Path& directory, std::string_view bytes) {
  constexpr std::array file_names{"a.yaml", "a.json", "a.xml", "a.xml"};
  const std::size_t format_index = bytes.empty() ? 0 : static_cast<std::uint8_t>(bytes[0]) % file_names.size();
  write_test_image(directory);
  write_input_file(directory, "a.txt", "0 .5 .5 .1 .1");
  write_input_file(directory, file_names[format_index], bytes.substr(bytes.empty() ? 0 : 1));
  const ImportedDataset imported =
      import_dataset(directory, {.format = std::string(label_formats[format_index]), .warn = discard_message});
  for (const ImportedDataset::Item& item : imported.items) check_targets(item.targets, imported.class_names.size());
}

Image create_gradient_image() {
  Image image(9, 7, 3);
  std::ranges::iota(image.bytes, 0);
  return image;
}

void fuzz_image(const Path& /*directory*/, std::string_view bytes) {
  constexpr Index max_pixels = 1 << 16;
  for (const int channels : {1, 3}) {
    const Image image = decode_image({reinterpret_cast<const std::uint8_t*>(bytes.data()), bytes.size()}, channels,
                                     "image", max_pixels);
    check_invariant(image.c == channels && image.w > 0 && image.h > 0 && Index{image.w} * image.h <= max_pixels);
  }
}

using namespace std::string_literals;

// The BMP and GIF samples are 2x2 pixels.
std::string create_bmp_sample() {
  return "BM\x46\0\0\0\0\0\0\0\x36\0\0\0\x28\0\0\0\2\0\0\0\2\0\0\0\1\0\x18\0"s + std::string(24, 0) +
         std::string(16, 'x');
}

std::string create_gif_sample() { return "GIF89a\2\0\2\0\x80\0\0abcxyz,\0\0\0\0\2\0\2\0\0\2\3\x44\x02\5\0;"s; }

constexpr auto all_parsers = std::to_array<Parser>({
    {.name = "cfg", .create_sample = create_cfg_sample, .parse = fuzz_cfg},
    {.name = "data",
     .create_sample = [] { return std::string("classes = 2\nnames = \"a.names\" # mine\ntrain=a\\b\n"); },
     .parse = fuzz_data_file},
    {.name = "list", .create_sample = [] { return std::string("a.jpg\r\n\n\"a.jpg\"\n"); }, .parse = fuzz_image_list},
    {.name = "labels",
     .create_sample = [] { return std::string("0 .5 0,5 1e-1 0.25\r\n1.0\t.1 .2 .3 .4"); },
     .parse = fuzz_labels},
    {.name = "weights", .create_sample = create_weights_sample, .parse = fuzz_weights},
    {.name = "calibration", .create_sample = create_calibration_sample, .parse = fuzz_calibration},
    {.name = "state", .create_sample = create_state_sample, .parse = fuzz_state_file},
    {.name = "image", .create_sample = [] { return encode_jpeg(create_gradient_image()); }, .parse = fuzz_image},
    {.name = "image", .create_sample = [] { return encode_png(create_gradient_image()); }, .parse = fuzz_image},
    {.name = "image",
     .create_sample = [] { return "P6\n# a comment\n2 1\n1023\n\1a\2b\3c\1d\2e\3f"s; },
     .parse = fuzz_image},
    {.name = "image", .create_sample = create_bmp_sample, .parse = fuzz_image},
    {.name = "image", .create_sample = create_gif_sample, .parse = fuzz_image},
    {.name = "importers",
     .create_sample = [] { return std::string("0val: []\npath: .\nnames:\n  0: cat\n  1: dog\n"); },
     .parse = fuzz_importer},
    {.name = "importers",
     .create_sample =
         [] {
           return std::string(
               R"(1{"images":[{"id":1,"file_name":"a.jpg","width":40,"height":30}],"categories":[{"id":7,"name":"cat"}],)"
               R"("annotations":[{"image_id":1,"category_id":7,"bbox":[1,2,10,20],"iscrowd":0,"segmentation":[[1,2]]}]})");
         },
     .parse = fuzz_importer},
    {.name = "importers",
     .create_sample =
         [] {
           return std::string(
               "2<annotation><size><width>40</width><height>30</height></size><object><name>cat</name><bndbox><xmin>2</"
               "xmin>"
               "<ymin>3</ymin><xmax>20</xmax><ymax>21.5</ymax></bndbox></object></annotation>");
         },
     .parse = fuzz_importer},
    {.name = "importers",
     .create_sample =
         [] {
           return std::string(
               R"(3<annotations><image name="a.jpg" width="40" height="30"><polygon label="cat" points="1,2;9,3;4,8"/>)"
               R"(<box label="dog" xtl="2" ytl="3" xbr="20" ybr="21.5" rotation="10"/></image></annotations>)");
         },
     .parse = fuzz_importer},
});

}  // namespace

std::span<const Parser> get_parsers() { return all_parsers; }

}  // namespace nightjar::test
