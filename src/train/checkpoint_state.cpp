// State file format: a header line with the version, a line of JSON, and arrays of little-endian floats. Version 2 adds
// the cfg's name, the loss history, the replica states, the step scales and the optional scalars.

#include "train/checkpoint_state.hpp"

#include <algorithm>
#include <bit>
#include <nlohmann/json.hpp>

namespace nightjar {
namespace {

constexpr std::string_view version_1_header = "nightjar state 1", version_2_header = "nightjar state 2";
constexpr std::size_t max_line_length = 8192;

/// The arrays of `state` with their JSON keys, in file order.
template <class State>
auto get_arrays(State& state, bool is_version_1 = false) {
  std::vector arrays{std::pair<const char*, decltype(&state.replicas.base)>("momentum", &state.optimizer.momentum)};
  arrays.emplace_back("second_moment", &state.optimizer.second_moment);
  arrays.emplace_back("average", &state.optimizer.ema);
  if (is_version_1) return arrays;
  arrays.emplace_back("loss_history", &state.loss_history);
  arrays.emplace_back("replica_base", &state.replicas.base);
  arrays.emplace_back("replica_arrays", &state.replicas.arrays);
  arrays.emplace_back("step_scales", &state.optimizer.step_scales);
  return arrays;
}

/// Calls `visit(json_pointer, member)` for each scalar of `state`. The keys are part of the file format.
template <class State, class Visitor>
void visit_scalars(State& state, const Visitor& visit) {
  visit("/weights_digest", state.training.weights_digest);
  visit("/images_seen", state.training.images_seen);
  visit("/seed", state.training.seed);
  visit("/steps", state.training.step_count);
  visit("/images_per_pass", state.training.micro_batch_size);
  visit("/images_asked", state.training.requested_micro_batch_size);
  visit("/next_map", state.training.next_eval_iteration);
  visit("/average_loss", state.training.average_loss);
  visit("/scaling/scale", state.training.loss_scaler.scale);
  visit("/scaling/clean_steps", state.training.loss_scaler.growth_tracker);
  visit("/scaling/skipped_in_a_row", state.training.loss_scaler.consecutive_skip_count);
  visit("/best_map", state.training.best_map);
  visit("/best_digest", state.training.best_digest);
  visit("/updates", state.optimizer.step_count);
  visit("/averaged_updates", state.optimizer.ema_step_count);
}

/// Like visit_scalars(), for the keys that a file may omit, in which case the member has its default value.
template <class State, class Visitor>
void visit_optional_scalars(State& state, const Visitor& visit) {
  visit("best_score", state.training.best_score);
  visit("evaluations_without_gain", state.training.evaluations_without_gain);
  visit("recipe", state.training.recipe);
  visit("end_iteration", state.training.end_iteration);
  visit("elapsed_seconds", state.training.elapsed_seconds);
}

std::string read_line(InputFile& file) {
  std::string line;
  for (std::byte byte{}; line.size() < max_line_length;) {
    file.read(std::span(&byte, 1));
    if (byte == std::byte{'\n'}) break;
    line += static_cast<char>(byte);
  }
  return line;
}

/// nlohmann::json would silently cast a fractional or very large number to an integer.
void check_integer_fields(const nlohmann::json& json) {
  constexpr auto float_keys = std::to_array<std::string_view>(
      {"/average_loss", "/best_map", "/best_score", "/elapsed_seconds", "/scaling/scale"});
  const nlohmann::json leaves = json.flatten();
  for (const auto& leaf : leaves.items())
    if (leaf.value().is_number_float() && !std::ranges::contains(float_keys, leaf.key()))
      throw Error("a count is not an integer");
}

}  // namespace

void write_checkpoint_state(OutputFile& file, const CheckpointState& state) {
  nlohmann::json json;
  visit_scalars(state, [&](const char* key, const auto& value) { json[nlohmann::json::json_pointer(key)] = value; });
  visit_optional_scalars(state, [&](const char* key, const auto& value) { json[key] = value; });
  json["world_size"] = state.replicas.world_size;
  json["cfg_name"] = state.cfg_name;
  for (const auto& [key, array] : get_arrays(state))
    json[key] = {{"count", array->size()}, {"digest", compute_digest(*array)}};
  file.write(format_text("{}\n{}\n", version_2_header, json.dump()));
  for (const auto& [key, array] : get_arrays(state)) file.write(std::as_bytes(std::span(*array)));
}

std::optional<CheckpointState> read_checkpoint_state(const Path& path, std::uint64_t weights_digest,
                                                     std::uint64_t images_seen) {
  if (!std::filesystem::exists(path)) return std::nullopt;
  InputFile file(path);
  try {
    const std::string header = read_line(file);
    if (header != version_1_header && header != version_2_header) throw Error("it is corrupt, or from a later release");
    const auto json = nlohmann::json::parse(read_line(file));
    check_integer_fields(json);
    CheckpointState state;
    visit_scalars(state,
                  [&](const char* key, auto& value) { json.at(nlohmann::json::json_pointer(key)).get_to(value); });
    visit_optional_scalars(state, [&](const char* key, auto& value) { value = json.value(key, value); });
    if (!std::ranges::contains(recipes, state.training.recipe, &Named<Recipe>::value))
      throw Error("its recipe is unknown");
    if (header == version_2_header) {
      state.replicas.world_size = json.at("world_size");
      state.cfg_name = json.at("cfg_name");
    }
    if (state.training.weights_digest != weights_digest || state.training.images_seen != images_seen)
      return std::nullopt;
    for (const auto& [key, array] : get_arrays(state, header == version_1_header)) {
      if (key == std::string_view("step_scales") && !json.contains(key)) continue;  // it is optional
      array->resize(std::min(json.at(key).at("count").get<std::uint64_t>(), file.size() / sizeof(float)));
      file.read(std::as_writable_bytes(std::span(*array)));
      if (compute_digest(*array) != json.at(key).at("digest")) throw Error("its {} array is corrupt", key);
    }
    return state;
  } catch (const std::exception& error) {
    throw Error("{}: cannot resume from this state file ({}). Delete it to resume from the weights alone",
                path.string(), error.what());
  }
}

}  // namespace nightjar
