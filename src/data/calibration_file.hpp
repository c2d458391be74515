#pragma once

#include "model/calibration.hpp"

namespace nightjar {

/// The calibration file is beside the weights.
Path get_calibration_path(const Path& weights_path);

/// Returns the JSON text of the file. `weights_digest` is compute_digest() of all parameters.
std::string serialize_calibration(const Graph& graph, const Calibration& calibration, std::uint64_t weights_digest);

/// Throws an Error with the command to run if the file is missing, is corrupt, or was made for other weights or another
/// cfg.
Calibration read_calibration(const Graph& graph, const Path& weights_path);

}  // namespace nightjar
