#include "eval/validation_set.hpp"

#include <ranges>

#include "base/plural.hpp"

namespace nightjar {

DatasetOptions apply_class_options(DatasetOptions options, const Graph& graph, DataFile& data_file) {
  options.class_count = graph.get_class_count();
  if (graph.is_classifier()) options.classifier_labels = data_file.read_classifier_labels(options.class_count);
  return options;
}

ValidationSet read_validation_set(DataFile& data_file, const DatasetOptions& options) {
  const bool use_train_list = !data_file.contains("valid") && data_file.contains("train");
  if (use_train_list)
    options.warn(format_text("{}: has no 'valid' list, so mAP is measured on the training images",
                             data_file.get_entries().get_location().to_string()));
  ValidationSet validation{.dataset =
                               read_dataset(data_file.get_input_path(use_train_list ? "train" : "valid"), options)};
  if (!data_file.contains("difficult")) return validation;
  // The entries of the `difficult` list only locate label files, so those images need not exist.
  validation.difficult = read_label_list(data_file.get_input_path("difficult"), options);
  // Both lists are indexed by image, so remove the entries of the validation samples that -skip_bad dropped.
  auto& difficult_targets = validation.difficult.targets;
  for (const int skipped_index : validation.dataset.skipped_indices | std::views::reverse)
    if (skipped_index < std::ssize(difficult_targets))
      difficult_targets.erase(difficult_targets.begin() + skipped_index);
  validation.difficult.image_paths.resize(difficult_targets.size());
  if (validation.difficult.size() != validation.dataset.size())
    throw Error(data_file.get_entries().get_location("difficult"),
                "this list has {}, but needs one for each validation image, and the validation set has {}",
                format_count(validation.difficult.size(), "entry", "entries"),
                format_count(validation.dataset.size(), "image"));
  return validation;
}

}  // namespace nightjar
