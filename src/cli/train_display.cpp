#include "cli/train_display.hpp"

#include <future>
#include <print>

#include "base/input_registry.hpp"
#include "cli/console.hpp"
#include "cli/train_dashboard.hpp"
#include "detect/sample_grid.hpp"
#include "image/opencv.hpp"
#include "train/chart.hpp"
#include "train/checkpoint_store.hpp"

namespace nightjar::cli {
namespace {

constexpr int chart_save_interval = 100;  // iterations
constexpr double chart_refresh_seconds = .5;
constexpr int max_saved_sample_count = 64;

/// Reports training progress: Darknet's log lines, the loss chart, the dashboard and the progress bar.
class TrainDisplay final : public TrainObserver {
 public:
  TrainDisplay(TrainDisplayOptions options, EvalOptions eval_options)
      : options_(std::move(options)), eval_options_(std::move(eval_options)) {}

  void log_info(std::string_view message) override {
    progress_bar_.clear();
    print_info(message);
  }

  void log_warning(std::string_view message) override {
    progress_bar_.clear();
    print_warning(message);
  }

  void on_train_begin(const RunInfo& run) override {
    const auto& [graph, class_names, iterations_per_step, history, chart_path] = run;
    backup_chart_path_ = chart_path;
    iterations_per_step_ = iterations_per_step;
    class_names_.assign_range(class_names);
    run_name_ = get_run_name(graph);
    recipe_ = graph.training_config.recipe;
    max_batches_ = graph.training_config.lr_schedule.max_batches;
    chart_ = std::make_unique<Chart>(run_name_, max_batches_, graph.training_config.max_chart_loss);
    // The image from -chart already shows the history.
    for (const auto& [iteration, value, is_map] : options_.chart_path.empty() ? history : history.first(0)) {
      if (is_map) chart_->add_map_point(iteration, value);
      if (!is_map) chart_->add_loss_point(iteration, static_cast<float>(value));
    }
    if (!options_.chart_path.empty() && !chart_->resume_from_image(read_image(options_.chart_path, 3)))
      log_warning(format_text("{}: not a chart written by this program; starting a new chart", options_.chart_path));
    unregister_input(options_.chart_path);
    if (options_.preview.has_any_port())
      dashboard_ = std::make_unique<TrainDashboard>(options_.preview, run_name_, max_batches_, print_info);
    if (dashboard_) dashboard_->publish_chart(chart_->render(""));
  }

  void on_worker_stats(std::span<const WorkerStats> worker_stats) override {
    if (dashboard_) dashboard_->set_worker_stats(worker_stats);
  }

  void on_sample_loaded(const std::function<Sample()>& read_sample) override {
    if (!options_.show_imgs || saved_sample_count_ == max_saved_sample_count) return;
    write_image(format_text("aug_{:02}.jpg", saved_sample_count_++), draw_sample(read_sample(), class_names_));
    if (saved_sample_count_ == 1)
      log_info(format_text("Writing the first {} samples to aug_00.jpg, aug_01.jpg, ...", max_saved_sample_count));
  }

  void on_micro_batch_end(const Layer& layer, const HeadLoss& loss, int batch_size) override {
    const DetectionHead& head = *layer.as<DetectionHead>();
    if (!head.params.show_details && !options_.verbose) return;
    const YoloParams& params = head.params;
    const LossSums& loss_sums = loss.sums;
    if (params.use_task_aligned_loss) return print_loss_terms(layer, loss_sums, static_cast<float>(batch_size));
    const float total_loss = loss_sums.get_grad_squares() / static_cast<float>(batch_size);
    const float class_loss = params.obj_normalizer * loss_sums.score_grad_squares / static_cast<float>(batch_size);
    progress_bar_.clear();
    std::print(
        stderr,
        "v3 ({} loss, Normalizer: (iou: {:.2f}, obj: {:.2f}, cls: {:.2f}) Region {} Avg (IOU: {:f}), count: {:.0f}, "
        "class_loss = {:f}, iou_loss = {:f}, total_loss = {:f} \n",
        std::ranges::find(box_metrics, params.iou_loss, &Named<BoxMetric>::value)->name, params.iou_normalizer,
        params.obj_normalizer, params.cls_normalizer, layer.section_index,
        loss_sums.iou_sum / std::max(loss_sums.match_count, 1.F), std::max(loss_sums.match_count, 1.F), class_loss,
        total_loss - class_loss, total_loss);
  }

  void on_iteration_end(const TrainingProgress& progress) override {
    progress_ = progress;
    progress_bar_.clear();
    const std::string line =
        format_text(" {}: {:f}, {:f} avg loss, {:f} rate, {:f} seconds, {} images, {:f} hours left", progress.iteration,
                    progress.loss, progress.average_loss, progress.learning_rate, progress.step_seconds,
                    progress.images_seen, progress.remaining_seconds / 3600);
    if (recipe_ == Recipe::darknet) {
      std::println("\n{}", line);
    } else {
      std::println("{}, epoch {:.2f}", line, progress.epoch);
    }
    static_cast<void>(std::fflush(stdout));
    if (chart_write_.valid() && chart_write_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
      wait_for_writes();
    chart_->add_loss_point(progress.iteration, progress.average_loss);
    if (progress.iteration % chart_save_interval < iterations_per_step_ || progress.iteration >= progress.end_iteration)
      save_chart();
    if (dashboard_) dashboard_->set_progress(progress);
    if (chart_refresh_stopwatch_.get_elapsed_seconds() > chart_refresh_seconds) show_chart();
    progress_bar_.update(std::min(progress.iteration, progress.end_iteration), progress.end_iteration,
                         progress.remaining_seconds);
  }

  void on_evaluation_end(int iteration, const Metrics& metrics, double best_map) override {
    const bool is_detector = std::holds_alternative<DetectionMetrics>(metrics);
    const double primary_metric = get_primary_metric(metrics);
    progress_bar_.clear();
    print_metrics(metrics, eval_options_, class_names_);
    if (is_detector)
      std::print("\n mean_average_precision (mAP@{:.2f}) = {:f} \n", eval_options_.iou_threshold, primary_metric);
    static_cast<void>(std::fflush(stdout));
    map_caption_ =
        format_text(", {} {:.1f}% (best {:.1f}%)", is_detector ? "mAP" : "top 1", 100 * primary_metric, 100 * best_map);
    chart_->add_map_point(iteration, primary_metric);
    if (dashboard_) dashboard_->set_map(primary_metric, best_map);
    save_chart();
  }

  void wait_for_writes() override {
    try {
      if (chart_write_.valid()) chart_write_.get();
    } catch (const Error& error) {
      log_warning(error.what());  // a failed chart write must not stop training
    }
  }

  void on_train_end() override { progress_bar_.clear(); }

 private:
  void print_loss_terms(const Layer& head, const LossSums& sums, float batch_size) {
    progress_bar_.clear();
    std::println(stderr,
                 "Head {}: {:.0f} positives, mean IoU {:f}, box loss {:f}, objectness loss {:f}, class loss {:f}",
                 head.section_index, sums.match_count, sums.iou_sum / std::max(sums.match_count, 1.F),
                 sums.box_loss / batch_size, sums.objectness_loss / batch_size, sums.class_loss / batch_size);
  }

  const Image& render_chart() {
    return chart_->render(format_text("iteration {}, average loss {:.4f}{}, {} left", progress_.iteration,
                                      progress_.average_loss, map_caption_,
                                      format_duration(progress_.remaining_seconds)));
  }

  void show_chart() {
    if (dashboard_) dashboard_->publish_chart(render_chart());
    if (!options_.dont_show)
      options_.dont_show =
          opencv::show_image("chart_" + run_name_, render_chart(), /*wait_for_key=*/false) != opencv::WindowState::open;
    chart_refresh_stopwatch_ = {};
  }

  /// Encodes and writes a copy of the chart in the background, after the previous write has finished.
  void save_chart() {
    wait_for_writes();
    chart_write_ = std::async(std::launch::async, [image = render_chart(), backup_path = backup_chart_path_] {
      const std::string png = encode_png(image);
      for (const Path& path : {backup_path, backup_path.filename(), Path("chart.png")}) write_file(path, png);
    });
  }

  TrainDisplayOptions options_;
  EvalOptions eval_options_;
  std::vector<std::string> class_names_;
  std::string run_name_, map_caption_;
  Path backup_chart_path_;
  int max_batches_ = 0, iterations_per_step_ = 1, saved_sample_count_ = 0;
  Recipe recipe_ = Recipe::darknet;
  TrainingProgress progress_;
  std::unique_ptr<Chart> chart_;
  std::future<void> chart_write_;
  std::unique_ptr<TrainDashboard> dashboard_;
  ProgressBar progress_bar_;
  Stopwatch chart_refresh_stopwatch_;
};

}  // namespace

std::unique_ptr<TrainObserver> make_train_display(const TrainDisplayOptions& options, const EvalOptions& eval_options) {
  return std::make_unique<TrainDisplay>(options, eval_options);
}

}  // namespace nightjar::cli
