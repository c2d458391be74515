#pragma once

#include "data/data_file.hpp"
#include "data/dataset.hpp"
#include "model/graph.hpp"

namespace nightjar {

/// The dataset on which a model is evaluated.
struct ValidationSet {
  Dataset dataset;
  Dataset difficult;  // empty, or for each image the "difficult" boxes, which mAP ignores
};

/// Returns `options` with class_count set from `graph` and, for a classifier, classifier_labels from `data_file`.
DatasetOptions apply_class_options(DatasetOptions options, const Graph& graph, DataFile& data_file);

/// Reads the .data file's `valid` list, or its `train` list if `valid` is not set.
ValidationSet read_validation_set(DataFile& data_file, const DatasetOptions& options);

}  // namespace nightjar
