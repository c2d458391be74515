#include "benchmark/synthetic_trainer.hpp"

#include <cmath>
#include <limits>
#include <utility>

#include "backend/reference/reference_backend.hpp"
#include "base/random.hpp"
#include "base/text.hpp"
#include "model/weights.hpp"

namespace nightjar {

SyntheticTrainer::SyntheticTrainer(const Graph& graph, std::span<const float> parameters,
                                   std::unique_ptr<Backend> backend, int batch_size)
    : network_(graph, parameters, std::move(backend), batch_size), optimizer_(network_, batch_size) {
  constexpr int targets_per_image = 4;
  Random random(/*seed=*/1);
  for (int batch_index = 0; batch_index < batch_size; ++batch_index) {
    for (std::uint8_t& byte : images_.emplace_back(graph.input_shape.get_element_count()))
      byte = random.sample_index(256);
    std::vector<ClassTarget>& class_targets = class_targets_.emplace_back();
    for (GroundTruth& target : targets_.emplace_back(targets_per_image)) {
      target.box = {.x = random.sample_uniform(.2F, .8F),
                    .y = random.sample_uniform(.2F, .8F),
                    .w = random.sample_uniform(.1F, .4F),
                    .h = random.sample_uniform(.1F, .4F)};
      target.class_id = random.sample_index(graph.get_loss_indices().empty() ? 1 : graph.get_class_count());
      class_targets.push_back({.class_id = target.class_id, .weight = 1.F / targets_per_image});
    }
  }
  upload_batch();
}

void SyntheticTrainer::upload_batch() {
  const Shape input_shape = network_.get_graph().input_shape;
  for (int batch_index = 0; batch_index < std::ssize(images_); ++batch_index)
    network_.set_input(batch_index,
                       ImageView::from_hwc(images_[batch_index].data(), input_shape.w, input_shape.h, input_shape.c),
                       targets_[batch_index], class_targets_[batch_index]);
}

float SyntheticTrainer::run_step(float learning_rate) {
  const Graph& graph = network_.get_graph();
  network_.forward(++iteration_);
  network_.backward();
  optimizer_.step(iteration_, learning_rate);
  upload_batch();
  float total_loss = 0;
  for (const HeadLoss& loss : network_.read_losses())
    total_loss += loss.compute_reported_loss(graph.layers[loss.layer]);
  return total_loss;
}

// The activations are smooth and ignore_thresh=1 ignores no prediction, so rounding cannot flip a branch and make two
// correct runs diverge.
Graph make_synthetic_graph() {
  constexpr std::string_view cfg_text =
      "[net] width=24 height=16 channels=3 momentum=.9 decay=.0005 "
      "[conv] filters=16 size=3 stride=2 pad=1 batch_normalize=1 activation=mish "
      "[conv] filters=16 size=3 pad=1 groups=16 batch_normalize=1 activation=swish "
      "[conv] filters=16 batch_normalize=1 activation=linear [dropout] probability=.1 [shortcut] from=0 "
      "[conv] filters=24 size=3 stride=2 pad=1 batch_normalize=1 activation=mish [upsample] [route] layers=-1,4 "
      "[maxpool] size=2 stride=2 [conv] filters=14 activation=linear "
      "[yolo] classes=2 num=2 anchors=4,3,8,6 ignore_thresh=1";
  std::vector<std::string> lines;
  for (const std::string_view token : split(cfg_text, " ")) lines.emplace_back(token);
  return parse_graph(lines, "synthetic", {});
}

bool TrainingDeviation::is_within_tolerance(DataType dtype) const {
  switch (dtype) {
    case DataType::f32: return loss_error < 1e-4 && weight_error < 1e-4;
    case DataType::u8:
    case DataType::f16: return loss_error < .01 && weight_error < .02;
  }
  std::unreachable();
}

TrainingDeviation measure_training_deviation(std::unique_ptr<Backend> backend, int step_count) {
  constexpr int batch_size = 2;
  constexpr float learning_rate = .001F;
  const Graph graph = make_synthetic_graph();
  const std::vector<float> initial_parameters = make_initial_weights(graph, /*seed=*/1).values;
  SyntheticTrainer trainer(graph, initial_parameters, std::move(backend), batch_size);
  SyntheticTrainer reference_trainer(graph, initial_parameters, make_reference_backend(), batch_size);
  TrainingDeviation deviation;
  for (int step = 0; step < step_count; ++step) {
    const double relative_error =
        std::abs(trainer.run_step(learning_rate) / reference_trainer.run_step(learning_rate) - 1);
    deviation.loss_error = std::isfinite(relative_error) ? std::max(deviation.loss_error, relative_error)
                                                         : std::numeric_limits<double>::infinity();
  }
  const std::vector<float> actual = trainer.get_network().get_parameters().read();
  const std::vector<float> expected = reference_trainer.get_network().get_parameters().read();
  double squared_error = 0;
  double squared_update = 0;
  for (int layer = 0; layer < graph.size(); ++layer)
    if (const ParameterOffsets* offsets = graph.find_parameter_offsets(layer))
      for (Index i = offsets->weights; i < offsets->weights + offsets->weight_count; ++i) {
        squared_error += std::pow(actual[i] - expected[i], 2);
        squared_update += std::pow(initial_parameters[i] - expected[i], 2);
      }
  deviation.weight_error = std::sqrt(squared_error / squared_update);
  return deviation;
}

}  // namespace nightjar
