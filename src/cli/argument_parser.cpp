#include "cli/argument_parser.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <print>
#include <ranges>

#include "base/text.hpp"
#include "cli/console.hpp"
#include "cli/flag_syntax.hpp"
#include "cli/model_download.hpp"
#include "cli/output_log.hpp"

namespace nightjar::cli {
namespace {

/// Prints long flags with a single dash, as Darknet spells them.
class SingleDashFormatter final : public CLI::Formatter {
 public:
  std::string make_option_name(const CLI::Option* option, bool is_positional) const override {
    return is_positional ? option->get_name(true) : "-" + option->get_lnames().front();
  }

  std::string make_option_opts(const CLI::Option* option) const override {
    if (option->get_positional() || option->get_expected_min() == 0) return "";
    return " " + (option->get_default_str().empty() ? option->get_type_name() : option->get_default_str());
  }
};

}  // namespace

ArgumentParser::ArgumentParser(const std::string& command, const std::string& summary)
    : app_(std::make_unique<CLI::App>(summary, "darknet " + command)) {
  app_->formatter(std::make_shared<SingleDashFormatter>());
  app_->get_formatter()->column_width(24);
  app_->set_help_flag("--help", "Print this help");
  app_->allow_windows_style_options(false);  // otherwise "/path" is parsed as an option on Windows
}

ArgumentParser::~ArgumentParser() = default;

void ArgumentParser::add_positional(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help)->required();
}

void ArgumentParser::add_optional_positional(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option(name, value, help);
}

void ArgumentParser::add_positional_list(const std::string& name, std::vector<std::string>& values,
                                         const std::string& help) {
  list_position_ = count_positionals();
  list_values_ = &values;
  app_->add_option(name)->description(help);  // only for the help: CLI11 would split an argument of the form [a,b]
}

void ArgumentParser::add_model_positionals(std::string& cfg_path, std::string& weights_path, ModelNameOptions options) {
  model_name_options_ = options;
  cfg_position_ = count_positionals();
  add_positional("cfg", cfg_path, "Network .cfg file, or a name from 'darknet download' in place of cfg and weights");
  add_positional("weights", weights_path, "Trained weights file");
}

void ArgumentParser::add_flag(const std::string& name, bool& value, const std::string& help) {
  app_->add_flag("--" + name, value, help);
}

void ArgumentParser::add_string_option(const std::string& name, std::string& value, const std::string& help) {
  app_->add_option("--" + name, value, help);
}

void ArgumentParser::add_int_option(const std::string& name, int& value, int min_value, int max_value,
                                    const std::string& help) {
  const auto parse_value = [=, &value](const std::string& text) {
    const double parsed = parse_number(text).value_or(min_value - 1.);
    if (parsed < min_value || parsed > max_value || parsed != std::floor(parsed))
      throw UsageError(format_text("-{} must be an integer from {} to {}, not '{}'", name, min_value, max_value, text));
    value = static_cast<int>(parsed);
  };
  app_->add_option_function<std::string>("--" + name, parse_value, help)
      ->type_name("N")
      ->default_str(value >= min_value ? std::to_string(value) : "");
}

void ArgumentParser::add_fraction_option(const std::string& name, float& value, const std::string& help) {
  const auto parse_value = [=, &value](const std::string& text) {
    const double parsed = parse_number(text).value_or(-1);
    if (parsed < 0 || parsed > 1)
      throw UsageError(format_text("-{} must be a number from 0 to 1, such as 0.25, not '{}'", name, text));
    value = static_cast<float>(parsed);
  };
  app_->add_option_function<std::string>("--" + name, parse_value, help)
      ->type_name("X")
      ->default_str(value >= 0 ? format_text("{}", value) : "");
}

void ArgumentParser::add_factor_option(const std::string& name, std::optional<float>& value, const std::string& help,
                                       float max_value) {
  const auto parse_value = [=, &value](const std::string& text) {
    const double parsed = parse_number(text).value_or(0);
    if (parsed < 1e-3 || parsed > max_value)
      throw UsageError(format_text("-{} must be a number from 0.001 to {:.0f}, not '{}'", name, max_value, text));
    value = static_cast<float>(parsed);
  };
  app_->add_option_function<std::string>("--" + name, parse_value, help)->type_name("X");
}

void ArgumentParser::add_device_options(DeviceRequest& request, std::vector<int>* gpu_indices) {
  const auto parse_gpus = [&request, gpu_indices](const std::string& text) {
    std::vector<int> parsed_indices;
    for (const std::string_view token : split(text, ", ")) {
      const double parsed = parse_number(token).value_or(.5);  // a non-number fails the integer check
      if (std::abs(parsed) > 1024 || parsed != std::floor(parsed))
        throw UsageError(format_text("a GPU index must be an integer, such as 0, not '{}'", token));
      parsed_indices.push_back(static_cast<int>(parsed));
    }
    if (parsed_indices.empty() || text.ends_with(',') ||
        (parsed_indices.size() > 1 && std::ranges::min(parsed_indices) < 0))
      throw UsageError(
          format_text("GPU indices must be separated by commas without spaces, such as 0,1, not '{}'", text));
    if (parsed_indices.size() > 1 && !gpu_indices)
      throw UsageError("only training supports multiple GPUs; specify one");
    if (parsed_indices[0] < 0) {
      request.device = "cpu";  // in Darknet, a negative GPU index selects the CPU
      return;
    }
    request.gpu_index = parsed_indices[0];
    if (gpu_indices) *gpu_indices = parsed_indices;
  };
  app_->add_option_function<std::string>("--i", parse_gpus, "GPU index")->type_name("N");
  app_->add_option_function<std::string>("--gpus", parse_gpus,
                                         gpu_indices ? "GPU indices, with one worker per GPU" : "Alias of -i")
      ->type_name(gpu_indices ? "N,N..." : "N");
  app_->add_flag_callback("--nogpu", [&request] { request.device = "cpu"; }, "Alias of -device cpu");
  add_string_option("device", request.device, "cpu or cuda");
  add_string_option("precision", request.precision, "float, half, or int8 after 'darknet calibrate'");
  add_flag("debug_sync", request.debug_sync,
           "Synchronize after each GPU kernel, so that errors report the failing layer");
  add_thread_option(request);
}

void ArgumentParser::add_thread_option(DeviceRequest& request) {
  add_int_option("threads", request.thread_count, 1, 1024,
                 "CPU thread count (default: the cores available to this process)");
}

void ArgumentParser::throw_usage_error(std::string_view message) const {
  throw UsageError(format_text("{}\nSee '{} --help'", message, app_->get_name()));
}

std::size_t ArgumentParser::canonicalize_first_argument(ArgumentList args) {
  const std::string& arg = args[0];
  if (!is_flag(arg)) {
    canonical_args_.push_back(arg);
    return 1;
  }
  const std::string spelling = arg.substr(0, arg.find('='));
  const std::string inline_value = arg.substr(spelling.size());  // with its '='
  const bool has_next_word = inline_value.empty() && args.size() > 1 && !is_flag(args[1]);

  std::vector<std::string> known_flags;
  for (const CLI::Option* option : std::as_const(*app_).get_options())
    for (const std::string& name : option->get_lnames()) known_flags.push_back("-" + name);
  if (const auto flag = std::ranges::find(known_flags, get_flag_key(arg), get_flag_key); flag != known_flags.end()) {
    canonical_args_.push_back(*flag + inline_value);
    // Many scripts have "-clear 1". Darknet skips the number, so it also clears with "-clear 0".
    if (*flag != "-clear" || !has_next_word || !parse_number(args[1])) return 1;
    if (args[1] != "1")
      throw_usage_error(format_text("'-clear {}' is ambiguous; use -clear alone, or omit it", args[1]));
    return 2;
  }

  const DarknetFlagKind kind = classify_darknet_flag(arg);
  if (kind == DarknetFlagKind::unknown)
    throw_usage_error(
        format_text("unknown flag {}{}", spelling,
                    format_suggestion(spelling, std::vector<std::string_view>(std::from_range, known_flags))));
  if (kind != DarknetFlagKind::implied_switch) ignored_flags_.push_back(spelling);
  if (kind != DarknetFlagKind::value_flag || !inline_value.empty()) return 1;
  if (!has_next_word) throw_usage_error(format_text("{} needs a value", spelling));
  return 2;
}

int ArgumentParser::count_positionals() const {
  return static_cast<int>(std::ranges::count_if(std::as_const(*app_).get_options(), &CLI::Option::get_positional));
}

std::vector<std::size_t> ArgumentParser::find_positional_indices() const {
  std::vector<std::size_t> positional_indices;
  for (std::size_t i = 0; i < canonical_args_.size(); ++i)
    if (!is_flag(canonical_args_[i])) {
      positional_indices.push_back(i);
    } else if (const CLI::Option* option = app_->get_option_no_throw("-" + canonical_args_[i]);
               option && option->get_expected_min() > 0) {
      ++i;  // the flag's value
    }
  return positional_indices;
}

const PretrainedModel* ArgumentParser::expand_model_name() {
  std::vector<std::size_t> positional_indices = find_positional_indices();
  if (cfg_position_ == 1 && !positional_indices.empty() &&
      find_model_unless_file_exists(canonical_args_[positional_indices[0]])) {
    if (!model_name_options_.can_omit_data) throw_usage_error("a .data file is required before the model's name");
    canonical_args_.insert(canonical_args_.begin() + static_cast<Index>(positional_indices[0]), "");
    positional_indices = find_positional_indices();
  }
  if (!cfg_position_ || std::ssize(positional_indices) <= *cfg_position_) return nullptr;
  const auto cfg_arg = canonical_args_.begin() + static_cast<Index>(positional_indices[*cfg_position_]);
  const PretrainedModel* model = find_model_unless_file_exists(*cfg_arg);
  if (!model) {
    std::error_code ignored;
    if (const std::string suggestion = suggest_model_name(*cfg_arg);
        !suggestion.empty() && !cfg_arg->contains('.') && !std::filesystem::exists(*cfg_arg, ignored))
      throw_usage_error(format_text("there is no file or pretrained model '{}'{}", *cfg_arg, suggestion));
    return nullptr;
  }
  if (model_name_options_.is_named) *model_name_options_.is_named = true;
  if (std::ssize(positional_indices) > *cfg_position_ + 1 &&
      canonical_args_[positional_indices[*cfg_position_ + 1]].ends_with(".weights"))
    throw_usage_error(format_text(
        "the name {0} replaces both cfg and weights; for your own weights, give a cfg file, such as cfg/{1}.cfg",
        model->name, model->network_name));
  require_complete_model(*model);
  *cfg_arg = model->get_weights_path().string();
  canonical_args_.insert(cfg_arg, model->get_cfg_path().string());
  return model;
}

bool ArgumentParser::parse(ArgumentList args) {
  add_string_option("log", log_path_, "Also append the console output to this file");
  while (!args.empty()) args = args.subspan(canonicalize_first_argument(args));
  const PretrainedModel* named_model = expand_model_name();

  std::vector<std::string> cli11_args = canonical_args_;
  if (list_values_)
    for (const std::size_t index : find_positional_indices() | std::views::drop(list_position_)) {
      const auto arg = cli11_args.begin() + static_cast<Index>(index - list_values_->size());
      list_values_->push_back(std::move(*arg));
      cli11_args.erase(arg);
    }
  for (std::string& arg : cli11_args)
    if (is_flag(arg)) arg.insert(0, "-");
  std::ranges::reverse(cli11_args);  // CLI11 consumes the vector from its end
  try {
    app_->parse(cli11_args);
  } catch (const CLI::CallForHelp&) {
    std::print("{}", app_->help());
    return false;
  } catch (const CLI::ParseError& error) {
    const std::string_view message = error.what();
    // The message quotes unexpected arguments, and a camera URL may contain a password, so redact it after "://".
    const std::size_t scheme_end = message.find("://");
    const std::string_view redacted_message = message.substr(0, scheme_end).substr(message.starts_with("--") ? 1 : 0);
    throw_usage_error(format_text("{}{}", redacted_message, scheme_end < message.size() ? "://..." : ""));
  }
  if (!log_path_.empty()) start_output_log(log_path_);
  for (const std::string& flag : ignored_flags_)
    print_warning(format_text("'{}' does not use {}, so it is ignored", app_->get_name(), flag));
  if (named_model) download_with_progress(*named_model);
  return true;
}

}  // namespace nightjar::cli
