#include "cli/image_inputs.hpp"

#include <algorithm>
#include <map>

#include "base/input_registry.hpp"
#include "data/dataset.hpp"
#include "data/directory_walk.hpp"
#include "image/image.hpp"

namespace nightjar::cli {
namespace {

namespace fs = std::filesystem;

/// Distinguishes an output directory inside an input directory from a directory of the user's own images.
constexpr const char* output_marker_name = ".nightjar-output";

bool is_directory_path(const Path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

Path to_normal_path(const Path& path) { return fs::absolute(path).lexically_normal(); }

bool is_under_directory(const Path& path, const Path& directory) {
  return std::ranges::mismatch(directory, path).in1 == directory.end();
}

}  // namespace

std::vector<Path> list_input_images(std::span<const Path> arguments, const Path& excluded_file) {
  std::error_code ignored;
  const auto is_output_directory = [&](const Path& path) { return fs::exists(path / output_marker_name, ignored); };
  std::vector<Path> image_paths;
  for (const Path& argument : arguments) {
    if (!is_directory_path(argument)) {
      image_paths.push_back(argument);
      continue;
    }
    const std::size_t previous_count = image_paths.size();
    for (Path& path : list_files_recursively(argument, is_output_directory))
      if ((has_image_extension(path) || has_unsupported_image_extension(path)) &&
          !fs::equivalent(path, excluded_file, ignored))
        image_paths.push_back(std::move(path));
    if (image_paths.size() == previous_count) throw Error("{}: contains no images", argument.string());
  }
  return image_paths;
}

OutputPathMapper::OutputPathMapper(Path output_directory, std::span<const Path> inputs,
                                   std::span<const Path> image_paths)
    : output_directory_(std::move(output_directory)) {
  for (const Path& input : inputs) {
    // The parent of "directory/" is the directory.
    const Path directory = to_normal_path(is_directory_path(input) ? input / "" : input).parent_path();
    if (input_root_.empty()) input_root_ = directory;
    while (input_root_.has_relative_path() && !is_under_directory(directory, input_root_))
      input_root_ = input_root_.parent_path();
  }
  std::map<std::string, const Path*> inputs_by_output;
  for (const Path& image_path : image_paths) {
    const Path output_path = get_output_path(image_path);
    require_not_input(output_path);
    const Path& first_input = *inputs_by_output.emplace(output_path.string(), &image_path).first->second;
    if (to_normal_path(first_input) != to_normal_path(image_path))
      throw Error("{} and {} would both be drawn in {}; rename one of them", first_input.string(), image_path.string(),
                  output_path.string());
  }
  create_writable_directory(output_directory_);
  const auto contains_output_directory = [&](const Path& input) {
    return is_directory_path(input) && is_under_directory(fs::canonical(output_directory_), fs::canonical(input));
  };
  if (fs::is_empty(output_directory_) && std::ranges::any_of(inputs, contains_output_directory))
    write_file(output_directory_ / output_marker_name, "");
}

Path OutputPathMapper::get_output_path(const Path& image_path) const {
  Path path =
      output_directory_ / to_normal_path(image_path)
                              .relative_path()
                              .lexically_relative(input_root_.has_relative_path() ? input_root_.relative_path() : ".");
  if (!has_writable_image_extension(path)) path += ".jpg";
  return path;
}

}  // namespace nightjar::cli
