// Darknet-compatible API: loading a network, inference and box decoding.

#include <algorithm>
#include <atomic>
#include <set>

#include "api/boundary.hpp"
#include "api/darknet_types.hpp"
#include "api/prediction_cache.hpp"
#include "api/shared_network.hpp"
#include "base/plural.hpp"
#include "base/text.hpp"
#include "data/data_file.hpp"

using namespace nightjar;
using namespace nightjar::api;

/// What a `network` is a view of. The mutex of `shared_network` guards the other members.
struct nightjar_network_state {
  SharedNetwork shared_network;
  std::vector<layer> layers;
  int batch_size = 0;  // copies of the `network` may have an outdated `batch`
  std::set<int> skipped_classes;
  PredictionCache prediction_cache;
};

namespace {

// Set by cuda_set_device(). They are global because Darknet's load functions have no device parameter.
std::atomic<int> process_gpu_index = 0;
thread_local std::optional<int> thread_gpu_index;

/// Darknet programs select GPU 0 without checking that it exists, and expect any index to be ignored without a GPU.
DeviceRequest make_device_request() {
  const int gpu_index = thread_gpu_index.value_or(process_gpu_index);
  if (gpu_index < 0) return {.device = "cpu"};
  return gpu_index > 0 && selects_gpu({}) ? DeviceRequest{.gpu_index = gpu_index} : DeviceRequest{};
}

nightjar_network_state& get_state(const network* net) {
  if (!require_non_null(net, "net")->state) throw Error("the network has been freed");
  return *net->state;
}

/// The network must be locked. Nothing is written if the value is unchanged, because other threads may read the fields.
void store_batch_size(network& net, int batch_size) {
  if (net.batch != batch_size) net.batch = batch_size;
  if (std::exchange(net.state->batch_size, batch_size) == batch_size) return;
  for (layer& entry : net.state->layers) entry.batch = batch_size;
}

/// Without `batch_size`, the engine is built for one image per forward pass: the cfg's batch size is for training, and
/// is rarely the one that the caller uses for inference. `names_path` is only validated, and may be null.
network* create_network(const char* cfg_path, const char* weights_path, std::optional<int> batch_size,
                        const char* names_path = nullptr) {
  require_non_null(weights_path, "weights_path");
  const std::vector<std::string> cfg_lines = read_lines(require_non_null(cfg_path, "cfg_path"));
  std::unique_ptr<nightjar_network_state> state(
      new nightjar_network_state{.shared_network = {parse_graph(cfg_lines, cfg_path, log_warning), weights_path,
                                                    make_device_request(), batch_size.value_or(1)}});
  const Graph& graph = state->shared_network.get_graph();
  if (names_path && *names_path != '\0') read_names_file(names_path, graph.get_class_count());
  const std::vector<Section> sections = parse_sections(cfg_lines, cfg_path, [](std::string_view /*duplicate*/) {});
  state->layers = to_darknet_layers(graph, std::span(sections).subspan(1));
  auto* net = allocate_for_caller<network>(1);
  *net = {.n = static_cast<int>(state->layers.size()),
          .layers = state->layers.data(),
          .inputs = static_cast<int>(graph.input_shape.get_element_count()),
          .outputs = state->layers.back().outputs,
          .h = graph.input_shape.h,
          .w = graph.input_shape.w,
          .c = graph.input_shape.c,
          .letter_box = graph.letter_box ? 1 : 0,
          .state = state.release()};
  const TrainingConfig& config = graph.training_config;
  store_batch_size(*net, batch_size.value_or(std::max(1, config.batch / config.subdivisions)));
  return net;
}

/// Calls function(state) with the network locked.
template <class Function>
void update_state(network* net, const Function& function) {
  run_darknet_call(
      [&] { get_state(net).shared_network.run_locked([&](Network& /*engine*/) { function(*net->state); }); });
}

/// Runs inference on `image_count` NCHW images of the network's input size, and calls
/// on_micro_batch_done(first_index, micro_batch_size) after each forward pass. The micro-batches run in reverse order,
/// so that the network holds the outputs of image 0 afterward.
template <class Callback>
void run_micro_batches(Network& engine, const float* input, int image_count, const Callback& on_micro_batch_done) {
  const Index input_element_count = engine.get_graph().input_shape.get_element_count();
  for (int first_index = (image_count - 1) / engine.get_batch_size() * engine.get_batch_size(); first_index >= 0;
       first_index -= engine.get_batch_size()) {
    const int micro_batch_size = std::min(engine.get_batch_size(), image_count - first_index);
    engine.set_input(std::span(input + first_index * input_element_count, micro_batch_size * input_element_count));
    engine.forward(micro_batch_size);
    on_micro_batch_done(first_index, micro_batch_size);
  }
}

/// Calls function(Network&, output) with the network locked, and records the result as this thread's prediction.
template <class Function>
float* run_prediction(network* net, const Function& function) {
  return get_state(net).shared_network.run_locked([&](Network& engine) {
    return net->state->prediction_cache.record_prediction(
        engine, [&](std::vector<float>& output) { function(engine, output); });
  });
}

float* predict_image(network* net, const image& im, bool letterbox) {
  return run_prediction(net, [&](Network& engine, std::vector<float>& output) {
    const ImageView view = to_image_view(im);
    engine.set_input(0, view, compute_content_rect(engine.get_graph().input_shape, view.w, view.h, letterbox));
    engine.forward(1);
    output.resize(engine.get_graph().layers.back().shape.get_element_count());
    engine.read_output(output);
    store_batch_size(*net, 1);  // as in Darknet, this also applies to later calls of network_predict_ptr()
  });
}

/// The box parameters of get_network_boxes() and network_predict_batch(). w x h is the original image size.
struct BoxDecodeOptions {
  int w, h;
  float threshold;
  bool is_relative, letterbox;
  bool allocate_only = false;  // leaves the boxes and scores zero

  [[nodiscard]] det_num_pair decode(const nightjar_network_state& state, HeadOutputs heads) const {
    const Graph& graph = state.shared_network.get_graph();
    if ((w <= 0 || h <= 0) && (letterbox || !is_relative))
      throw Error("the image size must be positive, not {}x{}", w, h);
    Detections detections =
        decode_heads(graph, heads, compute_content_rect(graph.input_shape, w, h, letterbox), threshold);
    if (!graph.get_last_head().params.traits.reports_objectness)
      for (Candidate& candidate : detections.candidates) candidate.objectness = 1;
    std::erase_if(detections.scores,
                  [&](const ClassScore& score) { return state.skipped_classes.contains(score.class_id); });
    if (allocate_only) detections = {.candidates = std::vector<Candidate>(detections.candidates.size())};
    return {.num = static_cast<int>(detections.candidates.size()),
            .dets = to_darknet_detections(detections, graph.get_last_head().params.classes,
                                          is_relative ? 1 : static_cast<float>(w),
                                          is_relative ? 1 : static_cast<float>(h))};
  }
};

detection* decode_last_prediction(network* net, const BoxDecodeOptions& options, int* detection_count) {
  const det_num_pair decoded = run_darknet_call([&] {
    nightjar_network_state& state = get_state(net);
    return state.shared_network.run_locked([&](Network& engine) {
      return options.decode(state, state.prediction_cache.get_head_candidates(engine, options.threshold));
    });
  });
  if (detection_count) *detection_count = decoded.num;
  return decoded.dets;
}

}  // namespace

void cuda_set_device(int gpu_index) { process_gpu_index = thread_gpu_index.emplace(gpu_index); }
void darknet_set_gpu_index(int gpu_index) { cuda_set_device(gpu_index); }

network* load_network(const char* cfg_path, const char* weights_path, int /*clear*/) {
  return run_darknet_call([&] { return create_network(cfg_path, weights_path, std::nullopt); });
}

network* load_network_custom(const char* cfg_path, const char* weights_path, int /*clear*/, int batch_size) {
  return run_darknet_call([&] {
    return create_network(cfg_path, weights_path, batch_size > 0 ? std::optional(batch_size) : std::nullopt);
  });
}

network* darknet_load_neural_network(const char* cfg_path, const char* names_path, const char* weights_path) {
  return run_darknet_call([&] { return create_network(cfg_path, weights_path, /*batch_size=*/1, names_path); });
}

void free_network_ptr(network* net) {
  if (net) run_darknet_call([&] { delete std::exchange(*net, {}).state; });
}

void free_network(network net) { free_network_ptr(&net); }

void darknet_free_neural_network(network** net) {
  if (!net) return;
  free_network_ptr(*net);
  std::free(std::exchange(*net, nullptr));
}

void darknet_get_input_shape(network* net, int* w, int* h, int* c) {
  const Shape shape = run_darknet_call([&] { return get_state(net).shared_network.get_graph().input_shape; });
  if (w) *w = shape.w;
  if (h) *h = shape.h;
  if (c) *c = shape.c;
}

void darknet_network_dimensions(network* net, int* w, int* h, int* c) {
  select_extended_detection();
  darknet_get_input_shape(net, w, h, c);
}

int network_width(network* net) {
  return run_darknet_call([&] { return get_state(net).shared_network.get_graph().input_shape.w; });
}

int network_height(network* net) {
  return run_darknet_call([&] { return get_state(net).shared_network.get_graph().input_shape.h; });
}

layer* get_network_layer(network* net, int index) {
  return run_darknet_call([&] {
    std::vector<layer>& layers = get_state(net).layers;
    if (index < 0 || index >= std::ssize(layers))
      throw Error("layer index {} is out of range for {}", index, format_count(layers.size(), "layer"));
    return &layers[index];
  });
}

void set_batch_network(network* net, int batch_size) {
  update_state(net, [&](nightjar_network_state& /*state*/) {
    validate_batch_size(batch_size);
    store_batch_size(*net, batch_size);
  });
}

void darknet_add_skipped_class(network* net, int class_id) {
  update_state(net, [&](nightjar_network_state& state) { state.skipped_classes.insert(class_id); });
}

void darknet_del_skipped_class(network* net, int class_id) {
  update_state(net, [&](nightjar_network_state& state) { state.skipped_classes.erase(class_id); });
}

void darknet_clear_skipped_classes(network* net) {
  update_state(net, [](nightjar_network_state& state) { state.skipped_classes.clear(); });
}

float* network_predict(network net, const float* input) { return network_predict_ptr(&net, input); }

float* network_predict_ptr(network* net, const float* input) {
  return run_darknet_call([&] {
    return run_prediction(net, [&](Network& engine, std::vector<float>& output) {
      const Index output_element_count = engine.get_graph().layers.back().shape.get_element_count();
      output.resize(net->state->batch_size * output_element_count);
      run_micro_batches(
          engine, require_non_null(input, "input"), net->state->batch_size, [&](int first_index, int micro_batch_size) {
            engine.read_output(
                std::span(output).subspan(first_index * output_element_count, micro_batch_size * output_element_count));
          });
    });
  });
}

float* network_predict_image(network* net, image im) {
  return run_darknet_call([&] { return predict_image(net, im, /*letterbox=*/false); });
}

float* network_predict_image_letterbox(network* net, image im) {
  return run_darknet_call([&] { return predict_image(net, im, /*letterbox=*/true); });
}

detection* get_network_boxes(network* net, int w, int h, float thresh, float /*hier*/, const int* /*map*/, int relative,
                             int* detection_count, int letterbox) {
  return decode_last_prediction(
      net, {.w = w, .h = h, .threshold = thresh, .is_relative = relative != 0, .letterbox = letterbox != 0},
      detection_count);
}

detection* make_network_boxes(network* net, float thresh, int* detection_count) {
  return decode_last_prediction(net, {.w = 1, .h = 1, .threshold = thresh, .allocate_only = true}, detection_count);
}

det_num_pair* network_predict_batch(network* net, image im, int batch_size, int w, int h, float thresh, float /*hier*/,
                                    const int* /*map*/, int relative, int letterbox) {
  const BoxDecodeOptions decode_options{
      .w = w, .h = h, .threshold = thresh, .is_relative = relative != 0, .letterbox = letterbox != 0};
  return run_darknet_call([&] {
    validate_batch_size(batch_size);
    const auto deleter = [&](det_num_pair* pairs) { free_batch_detections(pairs, batch_size); };
    std::unique_ptr<det_num_pair[], decltype(deleter)> pairs(allocate_for_caller<det_num_pair>(batch_size), deleter);
    run_prediction(net, [&](Network& engine, std::vector<float>& /*output*/) {
      const Shape input_shape = engine.get_graph().input_shape;
      if (const ImageView view = to_image_view(im); Index{view.w} * view.h * view.c < input_shape.get_element_count())
        throw Error("batch images must have the network's input size, {}x{}x{}, not {}x{}x{}", input_shape.w,
                    input_shape.h, input_shape.c, im.w, im.h, im.c);
      run_micro_batches(engine, im.data, batch_size, [&](int first_index, int micro_batch_size) {
        const auto candidates = engine.find_batch_candidates(thresh);
        for (int i = 0; i < micro_batch_size; ++i)
          pairs[first_index + i] = decode_options.decode(*net->state, candidates[i]);
      });
    });
    return pairs.release();
  });
}
