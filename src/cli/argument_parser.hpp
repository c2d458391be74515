#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "device/device.hpp"
#include "zoo/catalog.hpp"

namespace CLI {  // NOLINT(readability-identifier-naming): CLI11's namespace
class App;
}

namespace nightjar::cli {

using ArgumentList = std::span<const std::string>;

struct ModelNameOptions {
  /// Whether a model's name can also replace the `data` argument before `cfg`, which is then empty.
  bool can_omit_data = false;
  /// If not null, receives whether the arguments name a model.
  bool* is_named = nullptr;
};

/// Parses one command's arguments in Darknet's syntax: long flags have a single dash and may appear in any position.
/// Every spelling with the same get_flag_key() is accepted. A Darknet flag that the command lacks is ignored with a
/// warning.
class ArgumentParser {
 public:
  ArgumentParser(const std::string& command, const std::string& summary);
  ArgumentParser(const ArgumentParser&) = delete;
  ArgumentParser& operator=(const ArgumentParser&) = delete;
  ~ArgumentParser();

  void add_positional(const std::string& name, std::string& value, const std::string& help);
  void add_optional_positional(const std::string& name, std::string& value, const std::string& help);
  /// Takes all remaining positional arguments.
  void add_positional_list(const std::string& name, std::vector<std::string>& values, const std::string& help);
  /// Adds `cfg` and `weights`. The name of a pretrained model can replace both, and parse() then downloads it.
  void add_model_positionals(std::string& cfg_path, std::string& weights_path, ModelNameOptions options = {});
  void add_flag(const std::string& name, bool& value, const std::string& help);
  void add_string_option(const std::string& name, std::string& value, const std::string& help);
  /// The help shows the initial `value` as the default, unless it is below `min_value`, which means unset.
  void add_int_option(const std::string& name, int& value, int min_value, int max_value, const std::string& help);
  /// Accepts a number from 0 to 1. A negative initial `value` means unset.
  void add_fraction_option(const std::string& name, float& value, const std::string& help);
  /// Adds the device, precision and thread flags. If `gpu_indices` is not null, -gpus accepts a list, stored there.
  void add_device_options(DeviceRequest& request, std::vector<int>* gpu_indices = nullptr);
  void add_thread_option(DeviceRequest& request);
  /// Accepts a number from 0.001 to `max_value`.
  void add_factor_option(const std::string& name, std::optional<float>& value, const std::string& help,
                         float max_value = 1000);

  /// Returns false if --help was passed and the help text has been printed. Throws UsageError.
  bool parse(ArgumentList args);
  /// The parsed arguments, with each flag spelled as in the help, and without the ignored Darknet flags.
  [[nodiscard]] const std::vector<std::string>& get_canonical_args() const { return canonical_args_; }

 private:
  /// Appends the first argument to `canonical_args_`, and returns the number of arguments that it has consumed.
  std::size_t canonicalize_first_argument(ArgumentList args);
  [[nodiscard]] int count_positionals() const;
  /// The indices in `canonical_args_` of the arguments that are neither flags nor their values.
  [[nodiscard]] std::vector<std::size_t> find_positional_indices() const;
  /// If the `cfg` argument names a pretrained model, replaces it with that model's paths, and returns the model.
  const PretrainedModel* expand_model_name();
  [[noreturn]] void throw_usage_error(std::string_view message) const;

  std::unique_ptr<CLI::App> app_;
  std::vector<std::string> canonical_args_;
  std::optional<int> cfg_position_;  // among the positional arguments
  ModelNameOptions model_name_options_;
  int list_position_ = 0;
  std::vector<std::string>* list_values_ = nullptr;
  std::string log_path_;
  std::vector<std::string> ignored_flags_;
};

struct UsageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

}  // namespace nightjar::cli
