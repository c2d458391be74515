#include <print>

#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "cli/model_arguments.hpp"
#include "eval/anchors.hpp"
#include "eval/dataset_statistics.hpp"
#include "model/anchor_text.hpp"
#include "model/shapes.hpp"

namespace nightjar::cli {

int run_calc_anchors(ArgumentParser& parser, ArgumentList args) {
  // A -width up to this value is interpreted as the grid width of a [region] head, and a larger one as pixels.
  constexpr int max_grid_size = 32;
  std::string data_path;
  DatasetOptions dataset_options{.thread_count = get_host_thread_count({}), .warn = print_warning};
  int anchor_count = 5;
  int width = 0;
  int height = 0;
  int seed = 0;
  parser.add_positional("data", data_path, "The .data file");
  parser.add_int_option("num_of_clusters", anchor_count, 1, 256, "Number of anchors");
  parser.add_int_option("width", width, 1, max_spatial_size,
                        "Network input width, or the grid width for a [region] head");
  parser.add_int_option("height", height, 1, max_spatial_size,
                        "Network input height, or the grid height for a [region] head");
  parser.add_int_option("seed", seed, 0, Section::no_limit, "Random seed for the k-means initialization");
  add_skip_bad_flag(parser, dataset_options.skip_bad);
  if (!parser.parse(args)) return 0;
  if (width == 0 || height == 0) throw UsageError("specify the network input size, such as -width 416 -height 416");

  DataFile data_file(data_path, print_warning);
  dataset_options.class_count =
      data_file.contains("classes")
          ? data_file.get_entries().get_int("classes", 0, 1, max_channel_count)
          : static_cast<int>(read_names_file(data_file.get_names_path(), std::nullopt).size());
  const Dataset train_dataset = read_dataset(data_file.get_input_path("train"), dataset_options);
  const std::vector<Anchor> box_sizes = get_box_sizes(train_dataset.targets, width, height);
  const std::vector<Anchor> anchors = fit_anchors(box_sizes, anchor_count, seed);
  const std::string formatted_anchors = format_anchors(anchors, /*in_grid_cells=*/width <= max_grid_size);
  const std::string counts_line =
      format_text("counters_per_class = {:n}\n", count_examples_per_class(train_dataset, dataset_options.class_count));
  write_file("anchors.txt", formatted_anchors);
  write_file("counters_per_class.txt", counts_line);
  std::println("{}{}\nanchors = {}", counts_line, format_anchor_fit(box_sizes, anchors), formatted_anchors);
  return 0;
}

}  // namespace nightjar::cli
