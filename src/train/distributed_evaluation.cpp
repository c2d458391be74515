#include "train/distributed_evaluation.hpp"

#include <algorithm>
#include <ranges>

#include "base/plural.hpp"
#include "eval/cached_image_source.hpp"

namespace nightjar {
namespace {

int get_first_validation_index(const TrainingRun& run, int rank) {
  return static_cast<int>(Index{run.datasets.validation.dataset.size()} * rank / run.group.get_world_size());
}

/// `shard_results` holds every rank's ShardEvaluation::serialized_result.
Metrics merge_shard_results(const TrainingRun& run, std::span<const std::string> shard_results) {
  if (run.graph.is_classifier()) {
    AccuracyAccumulator accumulator(run.graph.get_class_count(), run.top_k);
    for (const std::string& bytes : shard_results) accumulator.merge_serialized(bytes);
    return accumulator.get_metrics();
  }
  MeanApAccumulator accumulator(run.graph.get_class_count(), run.options.eval_options);
  for (const std::string& bytes : shard_results) accumulator.merge_serialized(bytes);
  return accumulator.compute_metrics();
}

std::vector<CocoOutcome> all_gather_outcomes(ProcessGroup& group, std::span<const CocoOutcome> local_outcomes) {
  std::vector<CocoOutcome> outcomes;
  for (const std::string& bytes : group.all_gather(
           std::string(reinterpret_cast<const char*>(local_outcomes.data()), local_outcomes.size_bytes()))) {
    const std::size_t offset = outcomes.size();
    outcomes.resize(offset + bytes.size() / sizeof(CocoOutcome));
    bytes.copy(reinterpret_cast<char*>(outcomes.data() + offset), bytes.size());
  }
  return outcomes;
}

}  // namespace

DistributedEvaluator::DistributedEvaluator(const TrainingRun& run, std::size_t cache_bytes)
    : run_(run), first_index_(get_first_validation_index(run, run.group.get_rank())) {
  const int image_count = get_first_validation_index(run, run.group.get_rank() + 1) - first_index_;
  const auto image_paths = std::span(run.datasets.validation.dataset.image_paths).subspan(first_index_, image_count);
  source_ = make_cached_source(make_evaluation_source(image_paths, run.thread_count, run.warn), cache_bytes);
}

void DistributedEvaluator::load_network(std::span<const float> parameters, int ranks_on_device) {
  if (network_) {
    network_->load_parameters(parameters);
    return;
  }
  std::unique_ptr<Backend> backend = open_device(run_.options.device);
  const int batch_size =
      run_.options.eval_batch_size > 0
          ? run_.options.eval_batch_size
          : Network::select_batch_size(run_.graph, *backend, backend->get_available_memory() / ranks_on_device);
  network_ = std::make_unique<Network>(run_.graph, parameters, std::move(backend), batch_size, run_.warn);
}

DistributedEvaluator::ShardEvaluation DistributedEvaluator::evaluate_shard(std::span<const float> parameters) {
  const int ranks_on_device = run_.group.count_ranks_on_device(*run_.backend);  // collective
  const ValidationSet& validation = run_.datasets.validation;
  ShardEvaluation shard;
  const auto on_image_done = [&](const auto&...) {
    ++shard.evaluated_count;
    run_.supervisor.report_progress();
  };
  try {
    load_network(parameters, ranks_on_device);
    if (run_.graph.is_classifier()) {
      shard.serialized_result =
          evaluate_classifier(*network_, source_, validation.dataset, first_index_, run_.top_k, on_image_done)
              .serialize();
    } else {
      shard.serialized_result = evaluate_detector(*network_, source_, validation, first_index_,
                                                  run_.options.eval_options, on_image_done, &shard.coco_outcomes)
                                    .serialize();
    }
  } catch (const Error& error) {
    network_.reset();
    shard.error_message = error.what();
  }
  return shard;
}

Metrics DistributedEvaluator::evaluate_on_all_ranks(std::span<const float> parameters) {
  const ShardEvaluation shard = evaluate_shard(parameters);
  for (const std::string& message : run_.group.all_gather(shard.error_message))
    if (!message.empty()) throw FatalTrainingError(message);
  if (std::ranges::max(run_.group.all_gather_values(shard.evaluated_count)) == 0)
    throw FatalTrainingError(format_text("none of the {} could be read",
                                         format_count(run_.datasets.validation.dataset.size(), "validation image")));
  Metrics metrics = merge_shard_results(run_, run_.group.all_gather(shard.serialized_result));
  if (auto* detection = std::get_if<DetectionMetrics>(&metrics)) {
    const std::vector target_counts(std::from_range,
                                    detection->per_class | std::views::transform(&ClassMetrics::target_count));
    detection->coco_ap = compute_coco_ap(all_gather_outcomes(run_.group, shard.coco_outcomes), target_counts);
  }
  return metrics;
}

}  // namespace nightjar
