#include <array>
#include <print>

#include "base/plural.hpp"
#include "benchmark/benchmark.hpp"
#include "benchmark/loader_benchmark.hpp"
#include "cli/commands.hpp"
#include "cli/console.hpp"
#include "data/calibration_file.hpp"
#include "engine/inference_plan.hpp"
#include "engine/plan_dump.hpp"
#include "engine/training_plan.hpp"
#include "model/weights.hpp"
#include "train/memory_budget.hpp"

namespace nightjar::cli {
namespace {

/// Training FLOPs relative to inference: each convolution runs forward, dgrad and wgrad.
constexpr double training_flops_factor = 3;

std::string describe_layer(const Layer& layer) {
  static constexpr std::array layer_type_names{"conv",          "maxpool",   "route",      "shortcut", "upsample",
                                               "dropout",       "head",      "activation", "filter",   "avgpool",
                                               "maxpool depth", "reshape",   "reorg",      "mul",      "crop",
                                               "dropblock",     "batchnorm", "implicit",   "softmax",  "cost"};
  static_assert(layer_type_names.size() == std::variant_size_v<Layer::Op>);
  const Conv* conv = layer.as<Conv>();
  if (!conv) return layer_type_names[layer.op.index()];
  const auto& [window, groups] = conv->geometry;
  return format_text("conv {0}x{0}/{1}{2}", window.size, window.stride, groups > 1 ? format_text(" g{}", groups) : "");
}

std::string format_peak_percentage(double flops, double seconds, double peak_flops) {
  return flops > 0 && seconds > 0 && peak_flops > 0 ? format_text("{:.0f}%", 100 * flops / seconds / peak_flops) : "";
}

void print_report(const Graph& graph, const BenchmarkResult& inference_timing,
                  const std::optional<BenchmarkResult>& training_timing, double peak_flops) {
  std::println("{:>5}  {:<18}{:>16}{:>9}{:>11}{:>6}{:>11}{:>6}", "layer", "type", "output", "GFLOP", "infer ms", "peak",
               "train ms", "peak");
  double total_flops = 0;
  for (int i = 0; i < graph.size(); ++i) {
    const Layer& layer = graph.layers[i];
    const double flops = count_layer_flops(layer);
    total_flops += flops;
    std::print("{:>5}  {:<18}{:>16}{:>9.3f}{:>11.3f}{:>6}", layer.section_index, describe_layer(layer),
               format_text("{}x{}x{}", layer.shape.w, layer.shape.h, layer.shape.c), flops / 1e9,
               1000 * inference_timing.layer_seconds[i],
               format_peak_percentage(flops, inference_timing.layer_seconds[i], peak_flops));
    if (training_timing)
      std::print("{:>11.3f}{:>6}", 1000 * training_timing->layer_seconds[i],
                 format_peak_percentage(training_flops_factor * training_timing->batch_size * flops,
                                        training_timing->layer_seconds[i], peak_flops));
    std::println("");
  }
  std::println("\n{:.3f} GFLOP per image, {:.1f} MiB of parameters, peak {:.0f} GFLOP/s", total_flops / 1e9,
               static_cast<double>(graph.parameter_count * sizeof(float)) / (1 << 20), peak_flops / 1e9);
  const auto print_summary = [&](std::string_view label, const BenchmarkResult& timing, double flops_factor) {
    std::println(
        "{}: {:.3f} ms for batch size {}, {:.1f} images/s, {} of peak, {:.1f} MiB of activations", label,
        1000 * timing.median_seconds, timing.batch_size, timing.batch_size / timing.median_seconds,
        format_peak_percentage(flops_factor * timing.batch_size * total_flops, timing.median_seconds, peak_flops),
        static_cast<double>(timing.activation_bytes) / (1 << 20));
  };
  print_summary("Inference", inference_timing, 1);
  if (training_timing) print_summary("Training", *training_timing, training_flops_factor);
}

/// A negative `requested_batch_size` selects the micro-batch size that training would use.
int resolve_training_batch_size(const Graph& graph, Backend& backend, int requested_batch_size) {
  if (requested_batch_size >= 0) return requested_batch_size;
  return graph.training_config.batch > graph.training_config.subdivisions
             ? find_max_micro_batch_size(graph, backend, {}, /*with_validation=*/false, print_warning)
             : 1;
}

void print_plans(const Graph& graph, const Backend& backend, const InferenceOptions& options, int training_batch_size) {
  const auto print_plan = [&](std::string_view label, const auto& plan) {
    std::print("\n{} plan: {} ops, {} bytes of activations\n{}", label, plan.execution.get_op_count(),
               plan.activation_bytes, format_plan(plan.execution, graph));
  };
  print_plan("Inference", build_unbound_inference_plan(graph, backend, 1, options));
  if (training_batch_size > 0) print_plan("Training", build_unbound_training_plan(graph, backend, training_batch_size));
}

void report_loader_benchmark(const Graph& graph, const Path& list_path, int thread_count, int budget_seconds) {
  const std::vector<Path> image_paths = read_image_list(list_path);
  if (image_paths.empty()) throw Error("{}: contains no images", list_path.string());
  const LoaderBenchmarkResult result =
      benchmark_loader(graph, image_paths, thread_count, budget_seconds, print_warning);
  std::println("Host CPU time for one {}x{} sample, with {}", graph.input_shape.w, graph.input_shape.h,
               format_count(thread_count, "loader thread"));
  const auto print_row = [](std::string_view label, double seconds) {
    std::println("{:<32}{:>9.3f} ms", label, 1000 * seconds);
  };
  print_row("One full-size decode", result.decode_seconds);
  print_row("GPU training, device cache", result.gpu_cached_seconds);
  print_row("GPU training, first epoch", result.gpu_first_epoch_seconds);
  print_row("GPU training, no cache", result.gpu_uncached_seconds);
  print_row("CPU training, cached", result.cpu_cached_seconds);
}

}  // namespace

int run_bench(ArgumentParser& parser, ArgumentList args) {
  std::string cfg_path;
  std::string weights_path;
  std::string loader_list_path;
  DeviceRequest device_request;
  int batch_size = -1;
  int budget_seconds = 2;
  bool dump_plan = false;
  parser.add_positional("cfg", cfg_path, "Network .cfg file");
  parser.add_optional_positional("weights", weights_path, "Weights file (default: random weights)");
  parser.add_device_options(device_request);
  parser.add_int_option("batch", batch_size, 0, 1 << 16,
                        "Training micro-batch size; 0 benchmarks inference only (default: as in training)");
  parser.add_int_option("seconds", budget_seconds, 0, 3600, "Measurement time for each of inference and training");
  parser.add_flag("dump_plan", dump_plan,
                  "Print the execution plans of inference and training, and exit without timing");
  parser.add_string_option("loader", loader_list_path,
                           "Time the training data loader on this image list or directory, instead of the network");
  if (!parser.parse(args)) return 0;
  if (!loader_list_path.empty()) {
    report_loader_benchmark(read_graph(cfg_path, print_warning), loader_list_path,
                            get_host_thread_count(device_request), budget_seconds);
    return 0;
  }

  std::unique_ptr<Backend> backend = open_device_and_log(device_request, print_info, print_warning);
  const Graph graph = read_graph(cfg_path, print_warning);
  InferenceOptions options;
  if (backend->get_precision().arithmetic == Arithmetic::int8) {
    options.calibration =
        weights_path.empty() ? Calibration::make_uniform(graph) : read_calibration(graph, weights_path);
    batch_size = 0;  // INT8 is only for inference
  }
  if (dump_plan) {
    print_plans(graph, *backend, options, resolve_training_batch_size(graph, *backend, batch_size));
    return 0;
  }
  const std::vector<float> parameters =
      (weights_path.empty() ? make_initial_weights(graph, /*seed=*/1) : read_weights(graph, weights_path)).values;
  const double peak_flops = backend->get_peak_flops();
  const BenchmarkResult inference_timing =
      benchmark_inference(graph, parameters, std::move(backend), options, budget_seconds);
  std::optional<BenchmarkResult> training_timing;
  if (batch_size != 0) {
    backend = open_device(device_request);
    batch_size = resolve_training_batch_size(graph, *backend, batch_size);
    training_timing = benchmark_training(graph, parameters, std::move(backend), batch_size, budget_seconds);
  }
  print_report(graph, inference_timing, training_timing, peak_flops);
  return 0;
}

}  // namespace nightjar::cli
