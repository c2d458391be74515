#include <print>

#include "cli/commands.hpp"
#include "cli/model_download.hpp"

namespace nightjar::cli {

int run_download(ArgumentParser& parser, ArgumentList args) {
  std::string name;
  parser.add_optional_positional("name", name, "Pretrained model or backbone (default: list them)");
  if (!parser.parse(args)) return 0;
  if (!name.empty()) {
    const PretrainedModel& model = get_pretrained_model(name);
    download_with_progress(model);
    std::println("{}", model.get_weights_path().string());
    return 0;
  }
  constexpr std::string_view row_format = "{:<21}{:<10}{:>7}  {:<30}{}\n";
  std::print("{}", format_text(row_format, "name", "kind", "MB", "license", "source"));
  for (const PretrainedModel& model : get_pretrained_models())
    std::print("{}", format_text(row_format, model.name, model.is_backbone() ? "backbone" : "COCO",
                                 format_text("{:.1f}", static_cast<double>(model.compute_file_size()) / 1e6),
                                 model.license, format_text("{}/{}", model.base_url, model.file_name)));
  return 0;
}

}  // namespace nightjar::cli
