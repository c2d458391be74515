#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <vector>

#include "analyzer_model.hpp"
#include "backend/backend.hpp"
#include "model/graph.hpp"

namespace nightjar::test {

/// The CPU backend with each instruction set that the host supports, and with several thread counts.
std::vector<BackendFactory> get_optimized_backends(DataType precision = DataType::f32);

/// Parses `cfg`, in which spaces and newlines both separate lines. Error messages name the file test.cfg.
Graph parse_inline_cfg(std::string_view cfg);

/// A small cfg for each rarely used layer type or option. Each starts with two convolutions.
std::vector<std::string> get_rare_layer_cfgs();

/// Initial weights with noise added to the biases and batch-norm parameters, so that every array affects the output.
std::vector<float> make_random_parameters(const Graph& graph, std::uint64_t seed);
/// Uniformly distributed from -1 to 1.
std::vector<float> make_random_values(Index count, std::uint64_t seed);

/// The L2 norm of `actual - expected` divided by that of `expected`. Infinity if the sizes differ.
double compute_relative_error(std::span<const float> actual, std::span<const float> expected);

/// Returns the message of the Error that `function` throws, or "no error".
std::string capture_error_message(const std::function<void()>& function);

void ignore_warning(std::string_view message);

class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  [[nodiscard]] const Path& get_path() const { return path_; }
  /// Writes the file, creating its parent directories, and returns its full path.
  Path create_file(const Path& relative_path, std::string_view content);

 private:
  Path path_;
};

}  // namespace nightjar::test
